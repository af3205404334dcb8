"""What the module of an export format works with. `formats.Exporter` says what it provides."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shardsmith.config.model import Export
from shardsmith.exports import file_names
from shardsmith.images import pixels
from shardsmith.io.paths import Shard, shards_of
from shardsmith.io.storage import Digest
from shardsmith.model.fields import FieldValue
from shardsmith.model.samples import FLAGS, Values
from shardsmith.records import order
from shardsmith.records.outlines import Outline, Runs
from shardsmith.strings.text import counted, quoted, some
from shardsmith.tasks.base import Kind, Schema
from shardsmith.versions.summary import ClassPose, Summary

ExportedFile = tuple[str, Iterable[bytes]]
"""A path inside the export, and the file's content."""

Fields = Mapping[str, FieldValue]

_DIGITS = 3  # Decimal places of a pixel. A record's float32 fractions are no more exact than this.
_SETTINGS = {"corners": "oriented", "masks": "masks", "keypoints": "keypoints"}


@dataclass(frozen=True)
class ExportSpec:
    summary: Summary
    export: Export
    has_jpeg: bool = True  # Whether any of the exported images is a JPEG.
    passing: Mapping[str, int] | None = None  # By split, how many records pass the export's filter, if it has one.

    @property
    def counts(self) -> dict[str, int]:
        """The number of records to export, for each split that is asked for."""
        asked = (split for split in self.summary.splits if split in (self.export.splits or self.summary.splits))
        return {split: (self.summary.splits if self.passing is None else self.passing)[split] for split in asked}

    @property
    def splits(self) -> list[str]:
        return [split for split, count in self.counts.items() if count]

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits for shard in shards_of(split, self.summary.shards[split])]

    @cached_property
    def schema(self) -> Schema:
        return self.summary.record_schema

    @cached_property
    def class_indexes(self) -> dict[int, int]:
        """For a format that counts its classes from 0 with no gaps: the index of each class id."""
        return {one.id: index for index, one in enumerate(self.summary.classes)}

    @cached_property
    def poses(self) -> dict[str, ClassPose]:
        """For each class, a name for every keypoint of the records. One that the source did not name has its index."""
        count, given = self.summary.keypoints, {one.label: one for one in self.summary.poses}
        poses = (given.get(one.name) or ClassPose(label=one.name) for one in self.summary.classes if count)
        return {
            one.label: one.amended(
                names=[*one.names, *map(str, range(len(one.names), count))],
                flip_idx=[*one.flip_idx, *range(len(one.flip_idx), count)] if one.flip_idx else [],
            )
            for one in poses
        }

    @cached_property
    def shape_kinds(self) -> list[str]:
        """The version's kinds of shape, in order of preference for a format that can hold only one.

        Those that the config asks for come first.
        """
        # The plan asks for this before the spec is pickled for the job, and a cached `schema` cannot be pickled.
        output, arrays = self.summary.config["output"], self.summary.record_schema.arrays
        asked = [kind for kind, setting in _SETTINGS.items() if output.get(setting)]
        kinds = dict.fromkeys((*asked, "keypoints", "outlines", "corners", "boxes"))
        has_outlines = self.summary.outlines and "masks" not in arrays
        return [kind for kind in kinds if kind in arrays or (kind == "outlines" and has_outlines)]

    @cached_property
    def labelled(self) -> dict[str, list[int]]:
        """The classes that each source labels. It is empty if every source labels all."""
        return self.summary.labelled if self.summary.is_partly_labelled else {}

    @cached_property
    def class_folders(self) -> dict[int, str]:
        return file_names.apart({one.id: one.name for one in self.summary.classes})


@dataclass
class Context:
    """What a format is told, and what it notes, while it makes the files of one sample or one shard."""

    earlier: Mapping[str, Digest]  # The files that the export already has for this sample or shard.
    counts: Counter[str] = field(
        default_factory=Counter
    )  # How many objects have each flag, and the format's own counts.
    labels: list[str] = field(default_factory=list)  # What this sample or shard adds to an index file.


class ExportedObject(NamedTuple):
    """One object of a record, with its coordinates in pixels."""

    class_id: int
    label: str
    box: tuple[float, ...]  # x, y, width and height.
    area: float  # The pixels of its RLE or, without an outline, of its drawn mask. Otherwise the record's.
    flags: dict[str, bool]
    mask: bytes | None
    corners: list[float]  # x and y of each.
    keypoints: list[float]  # x, y and visibility of each.
    outline: Outline | None
    fields: Fields


@dataclass(frozen=True)
class Item:
    """One record to export, with its outlines and fields from the manifest."""

    values: Values
    schema: Schema
    stem: str  # A name for its files that no other record of its split has.
    outlines: Sequence[Outline | None] = ()  # From the manifest, if the format holds outlines and any object has one.
    fields: Fields = field(default_factory=dict)  # From the manifest too, without those that have no value.
    label_fields: Sequence[Fields] = ()  # Those of each object, tag or caption, if the version has such fields.

    @property
    def image(self) -> bytes:
        return bytes(self.values["image/encoded"][0])

    @property
    def extension(self) -> str:
        return "jpg" if self.values["image/format"][0] == b"jpeg" else "png"

    @property
    def file_name(self) -> str:
        return f"{self.stem}.{self.extension}"

    @property
    def size(self) -> tuple[int, int]:
        return self.values["image/width"][0], self.values["image/height"][0]

    @property
    def source_id(self) -> int:
        """The record's `image/source_id`.

        Releases before 0.3 stored a longer hash. That is cut to the id that the sample's next record will have.
        """
        stored = int(self.values["image/source_id"][0])
        return order.source_id(self.sample_id) if stored == order.sample_hash(self.sample_id) else stored

    @property
    def sample_id(self) -> str:
        return str(self.values["image/sample_id"][0].decode())

    @property
    def class_ids(self) -> list[int]:
        return [number for number, _ in self.schema.classes_in(self.values)]

    @property
    def class_names(self) -> list[str]:
        return [name for _, name in self.schema.classes_in(self.values)]

    @property
    def texts(self) -> list[str]:
        return self.schema.texts_in(self.values)

    @property
    def source(self) -> str:
        return self.sample_id.partition("/")[0]

    def fields_at(self, index: int) -> Fields:
        return self.label_fields[index] if self.label_fields else {}

    @property
    def class_mask(self) -> bytes:
        return bytes(self.schema.columns("mask", self.values)[0][0])

    @cached_property
    def objects(self) -> list[ExportedObject]:
        if not self.schema.task.has_boxes:
            return []
        masks = next(iter(self.schema.columns("masks", self.values)), None)
        outlines = self.outlines or [None] * len(self.class_ids)
        points = zip(self._pixels("boxes"), self._pixels("corners"), self._pixels("keypoints"), strict=True)
        return [
            ExportedObject(
                number,
                label,
                (left, top, round(right - left, _DIGITS), round(bottom - top, _DIGITS)),
                _mask_area(outlines[at], masks[at] if masks else None)
                or round(self.values["image/object/area"][at], _DIGITS),
                {flag: bool(self.values[f"image/object/{flag}"][at]) for flag in FLAGS},
                masks[at] if masks else None,
                corners,
                keypoints,
                outlines[at],
                self.fields_at(at),
            )
            for at, (number, label, ((left, top, right, bottom), corners, keypoints)) in enumerate(
                zip(self.class_ids, self.class_names, points, strict=True)
            )
        ]

    def _pixels(self, array: str) -> list[list[Any]]:
        """For each object, the values of an array with their columns interleaved."""
        sides = {Kind.X: self.size[0], Kind.Y: self.size[1]}
        columns = [
            [round(value * sides[one.kind], _DIGITS) for value in self.values[one.key]]
            if one.kind in sides
            else self.values[one.key]
            for one in self.schema.arrays.get(array, ())
        ]
        flat, count = (
            [value for row in zip(*columns, strict=True) for value in row],
            len(self.values[self.schema.labels.key]),
        )
        return [flat[at * len(flat) // count : (at + 1) * len(flat) // count] for at in range(count)]


def _mask_area(outline: Outline | None, mask: bytes | None) -> float:
    if isinstance(outline, Runs):
        return float(sum(outline.counts[1::2]))
    return float(np.count_nonzero(np.asarray(pixels.opened(mask)))) if mask and not outline else 0


def lost_flags(counts: Counter[str], *held: str) -> Iterator[str]:
    for flag in (flag for flag in FLAGS if counts[flag] and flag not in held):
        yield f"This format cannot hold `{flag}`, which is set on {counted(counts[flag], 'object')}."


def as_rle(mask: bytes) -> dict[str, Any]:
    """A mask's PNG as COCO's compressed run lengths."""
    from pycocotools import mask as coco

    rle = coco.encode(np.asfortranarray(pixels.opened(mask)))
    return {"size": list(map(int, rle["size"])), "counts": rle["counts"].decode()}


def as_segmentation(outline: Outline) -> object:
    """An outline as COCO's polygons, or as its compressed run lengths."""
    from pycocotools import mask as coco

    if not isinstance(outline, Runs):
        return outline
    rle = coco.frPyObjects({"size": list(outline.size), "counts": list(outline.counts)}, *outline.size)
    return {"size": outline.size, "counts": rle["counts"].decode()}


def pose_files(spec: ExportSpec) -> Iterator[ExportedFile]:
    """Yields `keypoints.json`, for a format with no place for the keypoints' names, skeleton and `flip_idx`."""
    if spec.summary.poses:
        poses = {label: pose.model_dump(exclude={"label"}) for label, pose in spec.poses.items()}
        yield "keypoints.json", [json.dumps(poses).encode()]


def lost_outlines(spec: ExportSpec) -> Iterator[str]:
    if "outlines" in spec.shape_kinds:
        yield "This format has the objects' outlines only as drawn masks. Build with output.masks to get those."


def lost_fields(spec: ExportSpec) -> Iterator[str]:
    if names := [quoted(one.name) for one in spec.summary.fields]:
        listed = some(dict.fromkeys(names))
        yield f"This format cannot hold fields, so it lacks {listed}. `shardsmith query` gives them."


def lost_labelled(spec: ExportSpec) -> Iterator[str]:
    if spec.labelled and not spec.schema.task.has_one_label:
        yield (
            "This format cannot hold which classes each source labels, so a trainer takes an unlabelled object for "
            "background. The formats huggingface and webdataset hold that as `labelled`."
        )


def renumbered(spec: ExportSpec) -> Iterator[str]:
    if any(number != index for number, index in spec.class_indexes.items()):
        yield "The classes were numbered again from 0 with no gaps, in the order of the version's ids."
