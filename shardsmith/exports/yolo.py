"""YOLO, as Ultralytics reads it: `data.yaml`, `images/<split>/` and `labels/<split>/`."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import yaml

from shardsmith import geometry
from shardsmith.exports.base import ExportCounts, ExportedFile, ExportedObject, ExportSpec, Item, lost_flags, renumbered
from shardsmith.exports.outlines import outline_of
from shardsmith.images import pixels
from shardsmith.paths import Shard
from shardsmith.samples import Box
from shardsmith.tasks.base import Schema, Task
from shardsmith.text import counted

_CLIPPED = "Turned boxes with corners outside the image, which were moved to its edge"


def takes(task: Task) -> bool:
    return task.has_boxes


def shard_files(shard: Shard, items: Iterable[Item], spec: ExportSpec, counts: ExportCounts) -> Iterator[ExportedFile]:
    indexes, kind = spec.class_indexes, _kinds(spec.summary.record_schema)[0]
    for item in items:
        if not spec.export.labels_only:
            yield f"images/{shard.split}/{item.file_name}", [item.image]
        lines = (
            " ".join([str(indexes[one.class_id]), *(f"{value:.7g}" for value in _row(one, kind, item.size, counts))])
            for one in item.objects
            if not one.flags["is_crowd"]
        )
        yield f"labels/{shard.split}/{item.stem}.txt", ["".join(f"{line}\n" for line in lines).encode()]


def last_files(spec: ExportSpec) -> Iterator[ExportedFile]:
    """With no `path`, Ultralytics starts at the file's own folder. It wants the keys `train` and `val`."""
    settings: dict[str, object] = {"train": None, "val": None} | {split: f"images/{split}" for split in spec.splits}
    if _kinds(spec.summary.record_schema)[0] == "keypoints":
        settings["kpt_shape"] = [spec.summary.keypoints, 3]
    settings["names"] = dict(enumerate(one.name for one in spec.summary.classes))
    yield "data.yaml", [yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode()]


def notes(spec: ExportSpec, counts: ExportCounts) -> Iterator[str]:
    if crowds := counts.flags["is_crowd"]:
        yield f"This format cannot hold crowds, so it leaves out {counted(crowds, 'object')}."
    yield from lost_flags(counts, "is_crowd")
    kind, *others = _kinds(spec.summary.record_schema)
    if others[:-1]:
        yield f"A YOLO line holds one kind of shape, so this export has {kind}, and no {' or '.join(others[:-1])}."
    if counts.clipped_boxes:
        yield f"{_CLIPPED}: {counts.clipped_boxes:,}."
    if "val" not in spec.splits:
        yield "Ultralytics trains only with a `val` split. Name one in data.yaml, or set `splits` in the config."
    yield from renumbered(spec)


def _kinds(schema: Schema) -> list[str]:
    """The kinds of shape that the records have. The first is exported."""
    return [name for name in ("corners", "masks", "keypoints", "boxes") if name in schema.arrays]


def _row(item: ExportedObject, kind: str, size: tuple[int, int], counts: ExportCounts) -> list[float]:
    x, y, width, height = item.box
    if kind == "corners":
        corners = _fractions(item.corners, size)
        counts.clipped_boxes += not all(0 <= one <= 1 for one in corners)
        return [min(max(one, 0), 1) for one in corners]
    if item.mask:
        outline = outline_of(np.asarray(pixels.opened(item.mask))).ravel().tolist()
        return _fractions(outline or geometry.corners(Box(x, y, x + width, y + height)), size)
    points = [value / (*size, 1)[at % 3] for at, value in enumerate(item.keypoints)]
    return _fractions((x + width / 2, y + height / 2, width, height), size) + points


def _fractions(points: Sequence[float], size: tuple[int, int]) -> list[float]:
    return [value / size[at % 2] for at, value in enumerate(points)]
