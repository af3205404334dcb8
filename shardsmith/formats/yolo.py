"""YOLO, for Ultralytics and Darknet: one text file for each image, with one object on each line, in fractions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.config.values import SixthColumn
from shardsmith.formats import values, yolo_columns
from shardsmith.formats.folder_pairs import FileKind, find_pairs
from shardsmith.formats.layout import Layout, ReaderContext, digest_of
from shardsmith.formats.per_image import ForeignFileError, PerImageLayout, shared_fields
from shardsmith.formats.split_lists import Lists, find_lists
from shardsmith.formats.yolo_project import ClassFile, describe
from shardsmith.io.files import read_range
from shardsmith.model import geometry
from shardsmith.model.samples import Annotation, ClassTable, Entry, File, ListedSample, Object, Units
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import decode, decode_head, quoted

_HEAD_BYTES = 64 << 10


@dataclass(frozen=True, kw_only=True)
class YoloLayout(PerImageLayout):
    classes_for: dict[str, ClassFile]  # By folder of labels.
    split_folders: dict[str, tuple[str, ...]]  # Folders of images, and the splits that `data.yaml` puts them in.
    labelled_folders: frozenset[str]
    sixth_column: SixthColumn | None

    def image(self, file: File) -> ListedSample:
        sample = self.with_folder_split(super().image(file))
        is_described = sample.needs_list and not self._labelled_splits.isdisjoint(sample.splits)
        return replace(sample, is_background=is_described or names.folder_of(file.path) in self.labelled_folders)

    @cached_property
    def _labelled_splits(self) -> frozenset[str]:
        """The splits that have a folder of labels. Images of other splits are unlabelled, and not background."""
        samples = (ListedSample(self.source.name, names.join(folder, "a.jpg")) for folder in self.labelled_folders)
        return frozenset(split for sample in samples for split in self.with_folder_split(sample).splits)

    def with_folder_split(self, sample: ListedSample) -> ListedSample:
        above = names.lineage(names.folder_of(sample.filename))
        splits = next((self.split_folders[folder] for folder in above if folder in self.split_folders), ())
        if splits:
            return replace(sample, splits=splits, needs_list=True)
        sample = super().with_folder_split(sample)
        # A `test` folder that data.yaml forgot is still the test split, but no other folder joins the training data.
        is_left_out = bool(self.split_folders) and (not sample.split or sample.split in self._described_splits)
        return replace(sample, splits=(), needs_list=True) if is_left_out else sample

    def annotation_key_parts(self, path: str) -> object:
        return (
            super().annotation_key_parts(path),
            self.at_expected_image(path),
            self.sixth_column,
            self._class_digests[self.classes_for[names.folder_of(path)].file],
        )

    @cached_property
    def _described_splits(self) -> set[str]:
        return {split for splits in self.split_folders.values() for split in splits}

    @cached_property
    def _class_digests(self) -> dict[str, str]:
        by_file = {classes.file: classes for classes in self.classes_for.values()}
        return {file: digest_of(classes) for file, classes in by_file.items()}

    def parse(self, file: File) -> Iterator[Entry]:
        for entry in super().parse(file):
            found = entry.annotation if isinstance(entry, ListedSample) else None
            if found and not found.fault and not self.classes_for[names.folder_of(file.path)].names:
                yield ClassTable("", {0: "0"} | {int(item.label): item.label for item in found.objects if item.label})
            yield entry

    def annotation(self, content: bytes, file: File) -> Annotation:
        classes = self.classes_for[names.folder_of(file.path)]
        text = decode(content, self.source.encoding, file.path)
        rows = enumerate(map(str.split, text.splitlines()), 1)
        objects = tuple(
            self._object(fields, str(line), classes) for line, fields in rows if fields and fields[0][0] != "#"
        )
        if objects and all(item.fault for item in objects) and not re.match(r"\s*[-+.\d]", text):
            raise ForeignFileError("it is not a file of YOLO labels")
        return Annotation(file.path, objects, Units.FRACTIONS)

    def _object(self, fields: list[str], line: str, classes: ClassFile) -> Object:
        # Fields are set apart by spaces, so a comma inside one can only be a decimal comma.
        row, fault = values.read_numbers({f"field {at}": text.replace(",", ".") for at, text in enumerate(fields, 1)})
        if fault or not (row[0].is_integer() and 0 <= row[0] < 1 << 30):
            return values.boxed("", line, None, fault or f"the class is {quoted(fields[0])}, not a number from 0")
        index, rest = int(row[0]), row[1:]
        label, undeclared = classes.names.get(index, str(index)), bool(classes.names) and index not in classes.names
        points, depth = classes.keypoints
        fields_of: dict[str, Any] = {"undeclared": undeclared}
        end = 4 + points * depth if points and len(rest) > 5 else 4
        if (more := self._extra_fields(rest, end)) is not None:
            fields_of |= more
            if end > 4:
                # With two values for each point there is no visibility, and 0 0 stands for an unlabelled point.
                poses = (rest[at : at + depth] for at in range(4, end, depth))
                fields_of["keypoints"] = tuple(value for pose in poses for value in (*pose, 2.0 * (max(pose) > 0))[:3])
                fields_of["pose"] = classes.poses.get(index) or classes.poses.get(None)
            return values.boxed(label, line, geometry.centred(*rest[:4]), **fields_of)
        if len(rest) == 5 or (len(rest) == 6 and not points and self._is_angle(rest)):
            fault = f"{quoted(' '.join(fields[5:]))} after its box may be an angle; see the source's `sixth_column`"
            return values.boxed(label, line, None, fault)
        is_pose = len(rest) % 3 == 1 and 2 in rest[6::3] and set(rest[6::3]) <= {0, 1, 2}  # Visibility flags.
        if self.sixth_column == "score" and len(rest) % 2:
            fields_of["score"] = rest.pop()
        if not points and not is_pose and len(rest) >= 6 and len(rest) % 2 == 0:
            corners = tuple(rest) * geometry.is_parallelogram(rest)
            fields_of |= self.context.outline(tuple(rest))
            return values.boxed(
                label, line, geometry.envelope([rest]), "", corners, may_be_polygon=bool(corners), **fields_of
            )
        wanted = "a pose of this `kpt_shape`" if points else "a polygon; for poses, set `kpt_shape` in data.yaml"
        return values.boxed(label, line, None, f"its {len(fields)} fields are neither a box nor {wanted}")

    def _extra_fields(self, row: list[float], end: int) -> dict[str, Any] | None:
        """The Object arguments from the numbers after a box or a pose that ends at `end`. None if they do not fit."""
        extra = row[end:]
        if len(row) == end:
            return {}
        if end > 4 and len(extra) == 1:  # After a pose comes a score, or the id of a track.
            is_id = self.sixth_column == "ignore" or (extra[0] > 1 and extra[0].is_integer())
            return {} if is_id else yolo_columns.after_box(extra, None)
        return yolo_columns.after_box(extra, self.sixth_column) if end == 4 and len(extra) in (1, 2) else None

    def _is_angle(self, row: list[float]) -> bool:
        """Whether six numbers are a box and an angle, not a triangle: by `sixth_column`, or by the last pair."""
        if self.sixth_column in (None, "score", "ignore"):
            return min(row[4:]) < -0.1 and yolo_columns.is_on_circle(row)
        return self.sixth_column != "polygon"


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    widths: set[int] = set()

    def sniff(head: bytes) -> str | None:
        text = decode_head(head, source.encoding)
        widths.update(len(line.split()) for line in text.splitlines())
        return (
            "" if re.search(r"(?:^|[\r\n])[ \t]*\d[\d.e+]*(?:[ \t]+[-+.,\deE]+){4,}[ \t]*(?:[\r\n]|$)", text) else None
        )

    kind = FileKind("YOLO", "txt", sniff, usual=("labels", "images"), usual_is_enough=False)
    if (pairs := find_pairs(tree, kind)) is None:
        return None
    project = describe(tree, source, context, pairs)
    has_splits = project.split_folders or project.lists
    lists = Lists(project.lists) if has_splits else find_lists(tree, source, pairs.folders)
    fields = shared_fields(kind, pairs, lists, source, context)
    fields["scope"] |= frozenset(project.split_folders)
    fields["notes"] += project.notes
    tables = {classes.file: ClassTable(classes.file, classes.names) for classes in project.classes_for.values()}
    meaning = source.sixth_column
    if not meaning and max(widths, default=0) > 5:
        plain = (folder for folder, classes in project.classes_for.items() if not classes.keypoints[0])
        examples = (file for folder in plain for file in tree.folders[folder].examples["txt"] if not file.link_fault)
        meaning = yolo_columns.sixth_column({file.path: _first_rows(file, source) for file in examples}, pairs.labelled)
        if meaning == "ignore":
            fields["notes"] += ("Left unused: the ids of tracks after the boxes. If they are not, set `sixth_column`.",)
    return YoloLayout(
        **fields,
        tables=tuple(table for table in tables.values() if table.names),
        side_files=project.side_files,
        sixth_column=meaning,
        faults=project.missing_splits,
        classes_for=project.classes_for,
        split_folders=project.split_folders,
        labelled_folders=frozenset(pairs.folders.values()),
    )


def _first_rows(file: File, source: Source) -> list[yolo_columns.Row]:
    lines = decode_head(read_range(file, 0, _HEAD_BYTES), source.encoding).replace(",", ".").splitlines()
    whole = lines[:-1] if file.size > _HEAD_BYTES else lines
    return [row[1:] for line in whole if (row := values.numbers(line.split()))]
