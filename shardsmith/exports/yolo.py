"""YOLO, as Ultralytics reads it: `data.yaml`, `images/<split>/` and `labels/<split>/`."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import xxhash
import yaml

from shardsmith.exports.base import (
    Context,
    ExportedFile,
    ExportedObject,
    ExportSpec,
    Item,
    lost_fields,
    lost_flags,
    lost_labelled,
    renumbered,
)
from shardsmith.exports.outlines import joined, outline_of
from shardsmith.images import pixels, strokes
from shardsmith.io import storage
from shardsmith.io.paths import Shard
from shardsmith.model import geometry
from shardsmith.model.samples import Box, RleMask
from shardsmith.records.outlines import Runs
from shardsmith.strings.text import counted
from shardsmith.tasks.base import Task

_CLIPPED = "Turned boxes with corners outside the image, which were moved to its edge"
_CLIPPED_POLYGONS = "Polygons with points outside the image, which were moved to its edge"
_BARE = "Objects without an outline, whose box is written as a polygon like the other lines"


PACKS_SHARDS = False
_MOST_BLANK_LINES = 256
_NUMPY = b"\x93NUMPY"


def takes(task: Task) -> bool:
    return task.has_boxes


def files(shard: Shard, items: Iterable[Item], spec: ExportSpec, context: Context) -> Iterator[ExportedFile]:
    indexes, kind, counts = spec.class_indexes, spec.shape_kinds[0], context.counts
    for item in items:
        if not spec.export.labels_only:
            yield f"images/{shard.split}/{item.file_name}", [item.image]
        lines = (
            " ".join([str(indexes[one.class_id]), *(f"{value:.7g}" for value in _row(one, kind, item.size, counts))])
            for one in item.objects
            if not one.flags["is_crowd"]
        )
        name, content = f"labels/{shard.split}/{item.stem}.txt", "".join(f"{line}\n" for line in lines).encode()
        if _is_cached(f"{spec.export.to}/labels/{shard.split}.cache", spec.summary.version):
            content = _padded(content, context.earlier.get(name), spec.summary.version)
        yield name, [content]


def index_files(spec: ExportSpec, labels: Mapping[str, list[list[str]]]) -> Iterator[ExportedFile]:
    """Yields `data.yaml`. Ultralytics needs the keys `train` and `val`, and without `path` uses the file's folder."""
    settings: dict[str, object] = {"train": None, "val": None} | {split: f"images/{split}" for split in spec.splits}
    if spec.shape_kinds[0] == "keypoints":
        settings["kpt_shape"] = [spec.summary.keypoints, 3]
        settings |= {key: found[0] for key, found in _declared(spec).items() if len(found) == 1}
        if any(one.names for one in spec.summary.poses):
            settings["kpt_names"] = dict(enumerate(one.names for one in spec.poses.values()))
    settings["names"] = dict(enumerate(one.name for one in spec.summary.classes))
    yield "data.yaml", [yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode()]


def notes(spec: ExportSpec, counts: Counter[str]) -> Iterator[str]:
    yield from (*lost_fields(spec), *lost_labelled(spec))
    if crowds := counts["is_crowd"]:
        yield f"This format cannot hold crowds, so it leaves out {counted(crowds, 'object')}."
    yield from lost_flags(counts, "is_crowd")
    kind, *others = spec.shape_kinds
    others = [one for one in others if (kind, one) != ("outlines", "corners")]  # Four corners are a polygon too.
    if others[:-1]:
        yield f"A YOLO line holds one kind of shape, so this export has {kind}, and no {' or '.join(others[:-1])}."
    yield from (f"{fact}: {counts[fact]:,}." for fact in (_CLIPPED, _CLIPPED_POLYGONS, _BARE) if counts[fact])
    for key in (key for key, found in _declared(spec).items() if found[1:] and kind == "keypoints"):
        yield f"data.yaml has one `{key}` for all classes, and these classes differ in it, so it is left out."
    if "val" not in spec.splits:
        yield "Ultralytics trains only with a `val` split. Set `splits` in the config to get one."
    yield from renumbered(spec)


@functools.lru_cache(16)
def _is_cached(cache: str, version: str | None) -> bool:
    """Whether Ultralytics has cached a split's labels. The answer is kept for one version's export."""
    return storage.find(cache) is not None and storage.read(cache, 0, len(_NUMPY)) == _NUMPY


def _padded(content: bytes, earlier: storage.Digest | None, version: str | None) -> bytes:
    """Adds blank lines to a changed label file, until it is longer than before.

    Ultralytics trains on its cache for as long as the files' names and total size are the same, and that file is not
    ours to remove. A file that is new or has come back gets a number of blank lines that depends on the version.
    """
    if earlier is None:
        return content + b"\n" * (1 + xxhash.xxh3_64_intdigest(str(version).encode()) % _MOST_BLANK_LINES)
    as_long = content.ljust(earlier.size, b"\n")
    return as_long if xxhash.xxh3_128_hexdigest(as_long) == earlier.xxh3 else as_long + b"\n"


def _declared(spec: ExportSpec) -> dict[str, list[list[object]]]:
    """The distinct values of `flip_idx` and of `skeleton` among the classes."""
    flips = {tuple(one.flip_idx) for one in spec.poses.values() if one.flip_idx}
    skeletons = {tuple(one.skeleton) for one in spec.poses.values() if one.skeleton}
    return {"flip_idx": [[*one] for one in flips], "skeleton": [[*map(list, one)] for one in skeletons]}


def _polygon(item: ExportedObject) -> list[float]:
    """The object's outline as one polygon. It is empty if there is none, or if the mask is blank."""
    if isinstance(item.outline, Runs):
        patch = strokes.patch_of(strokes.of_runs(RleMask(item.outline.counts, *item.outline.size[::-1])))
        points = outline_of(patch.bitmap) + np.array([patch.left, patch.top])
    elif item.outline:
        points = joined(np.reshape(polygon, (-1, 2)) for polygon in item.outline)
    else:
        points = outline_of(np.asarray(pixels.opened(item.mask))) if item.mask else np.zeros(0)
    return list(points.ravel().tolist())


def _row(item: ExportedObject, kind: str, size: tuple[int, int], counts: Counter[str]) -> list[float]:
    x, y, width, height = item.box
    if kind in ("corners", "masks", "outlines"):
        polygon = item.corners if kind == "corners" else _polygon(item)
        if not polygon:
            counts[_BARE] += 1
        fractions = _fractions(polygon or item.corners or geometry.corners(Box(x, y, x + width, y + height)), size)
        is_box = kind == "corners" or (item.corners and len(fractions) == 8)
        counts[_CLIPPED if is_box else _CLIPPED_POLYGONS] += not all(0 <= one <= 1 for one in fractions)
        return [min(max(one, 0), 1) for one in fractions]
    points = [value / (*size, 1)[at % 3] for at, value in enumerate(item.keypoints)]
    return _fractions((x + width / 2, y + height / 2, width, height), size) + points


def _fractions(points: Sequence[float], size: tuple[int, int]) -> list[float]:
    return [value / size[at % 2] for at, value in enumerate(points)]
