"""Writes a job: the images of some samples, written or withheld, with their labels and the text of each problem."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from shardsmith.browse.version import Sample, Version
from shardsmith.corrections.lines import as_outline
from shardsmith.corrections.objects import edges_of
from shardsmith.corrections.stored import sizes_of, stored_objects
from shardsmith.errors import ConfigError
from shardsmith.exports.base import Item
from shardsmith.exports.marker import check_apart
from shardsmith.images import masks, pixels
from shardsmith.io import paths, storage
from shardsmith.labelling import cvat, label_studio
from shardsmith.labelling.sent import Label, Sent, Shown, as_text, file_name_for, remember
from shardsmith.model import geometry
from shardsmith.model.samples import Object, RleMask, Status
from shardsmith.model.units import scaled
from shardsmith.model.vocabulary import is_background
from shardsmith.pictures import rasters
from shardsmith.pictures.states import NoPictureError, Row
from shardsmith.records import manifest, outlines
from shardsmith.strings.names import EXPORT_MARKER, is_hidden_or_system
from shardsmith.strings.text import counted, quoted, some
from shardsmith.versions.assessments import Assessments
from shardsmith.versions.filters import matching_ids
from shardsmith.versions.summary import Summary

TOOLS = {"cvat": cvat, "label-studio": label_studio}
MOST_IMAGES = 50_000


class Job(NamedTuple):
    splits: dict[str, int]
    notes: list[str]


def write_job(summary: Summary, tool: str, to: str, places: list[tuple[str, str]]) -> Job:
    """`places` has the part and the id of each sample."""
    version, assessments = Version(summary), Assessments.of(summary)
    check_apart(to, list(paths.owned_folders(assessments.out)))
    if storage.find(to) or not all(map(is_hidden_or_system, storage.children(to))):
        raise ConfigError(f"{to} is not empty, and a job there may have been worked on. Choose a new folder.")
    suspects, left_out, splits = assessments.suspects(), defaultdict[str, list[str]](list), Counter[str]()
    every_sent, every_shown = list[Sent](), list[Shown]()

    def images() -> Iterator[tuple[str, list[bytes]]]:
        for part, sample_id in places:
            try:
                content, extension, size = _picture(sample := version.sample(part, sample_id), version)
            except NoPictureError as error:
                left_out[str(error)].append(sample_id)
                continue
            if sample.states.row["source_sha256"] in seen:
                left_out["A copy of the image is in the job, and a correction goes for every copy"].append(sample_id)
                continue
            seen.add(sample.states.row["source_sha256"])
            splits[sample.states.row["split"] or "in no split"] += 1
            every_sent.append(sent := _sent(sample, version, size))
            every_shown.append(shown := _shown(sent, file_name_for(sent, extension), sample, suspects))
            yield f"images/{shown.file_name}", [content]

    seen: set[str] = set()
    list(storage.write_all(to, images()))
    notes = [f"Left out {some(ids)}. {reason}." for reason, ids in left_out.items()]
    if not every_sent:
        raise ConfigError(" ".join(["No sample can be sent.", *notes]))
    remember(assessments.out, every_sent)
    names = [one.name for one in summary.classes] + sorted(
        {one.label for own in every_sent for one in own.labels} - {""}
    )
    files = TOOLS[tool].files(every_shown, list(dict.fromkeys(map(as_text, names))), version.schema.task)
    marker = json.dumps({"format": tool, "dataset": summary.name, "version": summary.version})
    list(
        storage.write_all(
            to, ((name, [content]) for name, content in {**files, EXPORT_MARKER: marker.encode()}.items())
        )
    )
    return Job(dict(splits), notes + ["A job has no keypoints. They stay as they are."] * bool(summary.keypoints))


def chosen_samples(
    summary: Summary, named: Collection[str] | None, where: str | None, splits: Collection[str]
) -> list[tuple[str, str]]:
    """The part and the id of each sample that is named and passes the filter. A name may lack its source."""
    parts = sorted(manifest.parts_of(summary.folder, "samples"))
    passing = dict(matching_ids(summary, where, parts)) if where is not None else None
    found, unknown = [], set(named or ())
    for part in parts:
        wanted = None if passing is None else set(passing[part]["sample_id"].to_pylist() if part in passing else ())
        for row in manifest.read_rows(summary.folder, "samples", part, ["sample_id", "source_sha256", "split"]):
            keys = {row["sample_id"], row["sample_id"].partition("/")[2], row["source_sha256"]}
            unknown -= keys
            is_named = named is None or any(key in named for key in keys)
            if is_named and (wanted is None or row["sample_id"] in wanted) and (not splits or row["split"] in splits):
                found.append((part, row["sample_id"]))
    if unknown:
        raise ConfigError(f"--samples: version {summary.version} has no sample {some(map(quoted, sorted(unknown)))}.")
    if not 0 < len(found) <= MOST_IMAGES:
        raise ConfigError(f"That chooses {counted(len(found), 'sample')}, and a job has from 1 to {MOST_IMAGES:,}.")
    return found


def _picture(sample: Sample, version: Version) -> tuple[bytes, str, tuple[int, int]]:
    """It has no EXIF orientation, so that every tool shows it as the labels have it."""
    states, row = sample.states, sample.states.row
    if row["status"] == Status.SKIPPED or not row["source_sha256"]:
        raise NoPictureError("The build has skipped it, or has not opened its image")
    if states.record:
        item = Item(states.record, version.schema, "")
        return item.image, item.extension, item.size
    if version.schema.task.has_class_mask:
        raise NoPictureError("Only a mask that has been published can be corrected")
    content, size = states.image()[0], sizes_of(row)[1]
    for turn in () if any(one["rule"] == "image-undecodable" for one in sample.findings) else (True, False):
        if (found := rasters.decoded(content, 2 * max(size), turn=turn)) and found[0].size == size:
            return rasters.as_jpeg(found[0], 1 << 30), "jpg", size
    raise NoPictureError("The image cannot be decoded")


def _sent(sample: Sample, version: Version, size: tuple[int, int]) -> Sent:
    states, row, task = sample.states, sample.states.row, version.schema.task
    sent = Sent(row["source_sha256"], row["sample_id"], task.name, size, sizes_of(row)[1], [])
    item = states.record and Item(states.record, version.schema, "")
    if item and task.has_class_mask:
        ids, classes = np.asarray(pixels.opened_record(item.class_mask)), version.schema.class_ids
        runs = {name: masks.rle_of(ids == classes[name]) for name in item.class_names}
        background = next((name for name in classes if is_background(name) or name == "0"), "")
        return replace(
            sent, labels=[Label(name, outline=as_outline([one])) for name, one in runs.items()], background=background
        )
    kept = [
        pair for pair in zip(stored_objects(row, states.objects), states.objects, strict=True) if not pair[0].dropped
    ]
    corners = [tuple(one.corners) for one in item.objects] if item and task.has_boxes else [()] * len(kept)
    labels = [_label(*pair, turned, sent) for pair, turned in zip(kept, corners, strict=True)]
    return replace(sent, labels=[one for one in labels if (one.box or not task.has_boxes) and (one.label or one.text)])


def _label(item: Object, row: Row, corners: tuple[float, ...], sent: Sent) -> Label:
    """Neither tool has a shape of several polygons, so that becomes a mask."""
    label = Label(item.label, item.text, edges_of(item))
    if item.mask[1:]:
        parts = [tuple(one) for one in outlines.decoded(row["outline"])]  # type: ignore[union-attr]
        return replace(label, outline=as_outline([masks.resized(parts, sent.size, sent.size)]))
    if item.mask or not corners or geometry.is_upright(corners):
        return replace(label, outline=as_outline(item.mask))
    across, down = (source / side for source, side in zip(sent.source_size, sent.size, strict=True))
    return replace(label, corners=scaled(replace(item, corners=corners), across, down).corners)


def _shown(sent: Sent, file_name: str, sample: Sample, suspects: pa.Table) -> Shown:
    rows, across, down = (
        sample.states.objects,
        *(side / source for side, source in zip(sent.size, sent.source_size, strict=True)),
    )
    items, problems = stored_objects(sample.states.row, rows), list[tuple[str, set[int]]]()
    for one in sample.findings:
        meant = {row["object_index"] for row in rows if one["location"] and row["location"] == one["location"]}
        problems.append((f"{one['rule']}: {one['message']}".replace("`", ""), meant if sent.task.has_boxes else set()))
    for one in manifest.rows_for(suspects, [sent.sample_id]):
        name = f"{quoted(one['label'])}, " if one["label"] else ""
        problems.append((f"{one['rule']}: {name}{one['message']}", {one["object_index"]} - {None}))
    by_place = defaultdict(list)
    for text, meant in problems:
        for item in (items[at] for at in meant):
            by_place[item.label, edges_of(item)].append(text)
    objects = [
        (_drawn(scaled(one.as_object, across, down)), as_text("; ".join(by_place[one.label, one.box])))
        for one in sent.labels
        if one.label != sent.background or not sent.background
    ]
    return Shown(file_name, sent.size, as_text("\n".join(text for text, _ in problems)), objects)


def _drawn(item: Object) -> Object:
    """A turned box is sent as a polygon."""
    mask: tuple[tuple[float, ...] | RleMask, ...] = item.mask or ((item.corners,) if item.corners else ())
    return replace(
        item, label=as_text(item.label), text=as_text(item.text), mask=mask, box=item.box and item.box.ordered()
    )
