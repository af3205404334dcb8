"""Plain folders: `<split>/<class>/` with images or objects' crops, or `images/<split>/` and `masks/<split>/`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from shardsmith.exports.base import Context, ExportedFile, ExportSpec, Item, lost_fields, lost_labelled
from shardsmith.images import pixels
from shardsmith.io.paths import Shard
from shardsmith.strings.text import counted, quoted, some
from shardsmith.tasks.base import Task
from shardsmith.tfrecord import label_maps

PACKS_SHARDS = False
_CROWDS = "crowds"


def takes(task: Task) -> bool:
    return task.has_one_label or task.has_geometry


def files(shard: Shard, items: Iterable[Item], spec: ExportSpec, context: Context) -> Iterator[ExportedFile]:
    folders = spec.class_folders
    for item in items:
        if item.schema.task.has_class_mask:
            yield f"masks/{shard.split}/{item.stem}.png", [item.class_mask]
        if item.schema.task.has_boxes:
            yield from _crops(shard, item, spec, context)
        elif not spec.export.labels_only:
            folder = (
                f"images/{shard.split}"
                if item.schema.task.has_class_mask
                else f"{shard.split}/{folders[item.class_ids[0]]}"
            )
            yield f"{folder}/{item.file_name}", [item.image]


def _crops(shard: Shard, item: Item, spec: ExportSpec, context: Context) -> Iterator[ExportedFile]:
    """Yields a crop of each object, except crowds and groups.

    A crop has every pixel that its box touches. It is a PNG, so that it loses no more quality.
    """
    image = pixels.opened_record(item.image).convert("RGB") if item.objects else None
    for at, one in enumerate(item.objects):
        if one.flags["is_crowd"] or one.flags["group_of"]:
            context.counts[_CROWDS] += 1
        elif image:
            left, top = (min(math.floor(round(one.box[axis], 2)), item.size[axis] - 1) for axis in (0, 1))
            right, bottom = (math.ceil(round(one.box[axis] + one.box[axis + 2], 2)) for axis in (0, 1))
            crop = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
            yield (
                f"{shard.split}/{spec.class_folders[one.class_id]}/{item.stem}-{at}.png",
                [pixels.encoded(crop, "PNG")],
            )


def index_files(spec: ExportSpec, labels: Mapping[str, list[list[str]]]) -> Iterator[ExportedFile]:
    if (schema := spec.schema).task.has_class_mask:
        yield "label_map.csv", [label_maps.render(schema.class_ids)["label_map.csv"]]


def notes(spec: ExportSpec, counts: Counter[str]) -> Iterator[str]:
    yield from lost_fields(spec)
    yield from () if spec.schema.task.has_boxes else lost_labelled(spec)
    if counts[_CROWDS]:
        yield f"Left out {counted(counts[_CROWDS], 'box', 'boxes')} around a crowd or a group."
    if spec.schema.task.has_class_mask:
        return
    folders, classes = spec.class_folders, spec.summary.classes
    if changed := [
        f"{quoted(one.name)} is {quoted(folders[one.id])}" for one in classes if folders[one.id] != one.name
    ]:
        yield f"Some classes cannot be the name of a folder: {some(changed)}."
    present = [[one.id for one in classes if one.objects.get(split)] for split in spec.splits]
    if any(sorted(ids, key=folders.__getitem__) != list(range(len(classes))) for ids in present):
        yield "This format cannot hold class ids. ImageFolder gives other numbers, by each split's folder names."
