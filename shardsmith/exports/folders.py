"""Plain folders: `<split>/<class>/` for classification, or `images/<split>/` and `masks/<split>/` for segmentation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from shardsmith.exports.base import Context, ExportedFile, ExportSpec, Item, lost_fields, lost_labelled
from shardsmith.io.paths import Shard
from shardsmith.strings.text import quoted, some
from shardsmith.tasks.base import Task
from shardsmith.tfrecord import label_maps

PACKS_SHARDS = False


def takes(task: Task) -> bool:
    return task.has_one_label or task.has_class_mask


def files(shard: Shard, items: Iterable[Item], spec: ExportSpec, context: Context) -> Iterator[ExportedFile]:
    folders = spec.class_folders
    for item in items:
        if item.schema.task.has_class_mask:
            yield f"masks/{shard.split}/{item.stem}.png", [item.class_mask]
        if not spec.export.labels_only:
            folder = (
                f"images/{shard.split}"
                if item.schema.task.has_class_mask
                else f"{shard.split}/{folders[item.class_ids[0]]}"
            )
            yield f"{folder}/{item.file_name}", [item.image]


def index_files(spec: ExportSpec, labels: Mapping[str, list[list[str]]]) -> Iterator[ExportedFile]:
    if (schema := spec.schema).task.has_class_mask:
        yield "label_map.csv", [label_maps.render(schema.class_ids)["label_map.csv"]]


def notes(spec: ExportSpec, counts: Counter[str]) -> Iterator[str]:
    yield from (*lost_fields(spec), *lost_labelled(spec))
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
