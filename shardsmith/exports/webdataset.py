"""WebDataset: a tar for each shard. A sample's members are named after its `source_id`.

All samples have the same members, since Hugging Face's `datasets` reads no others. So the masks of objects are in the
JSON member, and a PNG among JPEGs is called `.jpg` too. Decoders go by an image's content.
"""

import json
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shardsmith.exports.base import Context, ExportedFile, ExportSpec, Item, as_rle, lost_outlines, pose_files
from shardsmith.io.paths import Shard
from shardsmith.model.samples import FLAGS
from shardsmith.tasks.base import Task
from shardsmith.tfrecord import label_maps

PACKS_SHARDS = True


def takes(task: Task) -> bool:
    return True


def files(shard: Shard, items: Iterable[Item], spec: ExportSpec, context: Context) -> Iterator[ExportedFile]:
    def blocks() -> Iterator[bytes]:
        for item in items:
            for extension, content in _members(item, spec):
                member = tarfile.TarInfo(f"{item.source_id}.{extension}")
                member.size = len(content)
                yield from (member.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % tarfile.BLOCKSIZE))
        yield bytes(2 * tarfile.BLOCKSIZE)

    yield f"{shard.split}-{shard.number:05}.tar", blocks()


def index_files(spec: ExportSpec, labels: Mapping[str, list[list[str]]]) -> Iterator[ExportedFile]:
    if spec.schema.task.has_classes:
        yield "label_map.csv", [label_maps.render(spec.schema.class_ids)["label_map.csv"]]
    yield from pose_files(spec)


def notes(spec: ExportSpec, counts: Counter[str]) -> Iterator[str]:
    return lost_outlines(spec)


def _members(item: Item, spec: ExportSpec) -> Iterator[tuple[str, bytes]]:
    task = item.schema.task
    labels: dict[str, Any] = {"sample_id": item.sample_id, "width": item.size[0], "height": item.size[1]}
    labels |= {"labels": item.class_ids, "names": item.class_names} if task.has_classes else {"captions": item.texts}
    if spec.labelled:
        labels["labelled"] = spec.labelled[item.source]
    if names := spec.summary.field_types("samples"):
        labels["fields"] = {name: item.fields.get(name) for name in names}
    if names := spec.summary.field_types("objects"):
        labels["object_fields"] = {name: [one.get(name) for one in item.label_fields] for name in names}
    if task.has_boxes:
        labels |= {"boxes": [one.box for one in item.objects], "area": [one.area for one in item.objects]}
        labels |= {flag: [one.flags[flag] for one in item.objects] for flag in FLAGS}
    for name in (name for name in ("corners", "keypoints") if name in item.schema.arrays):
        labels[name] = [getattr(one, name) for one in item.objects]
    if "masks" in item.schema.arrays:
        labels["masks"] = [as_rle(one.mask) for one in item.objects if one.mask]
    if not spec.export.labels_only:
        yield "jpg" if spec.has_jpeg else "png", item.image
    yield "json", json.dumps(labels).encode()
    if not task.has_classes:  # OpenCLIP and others take a sample's one caption from this member.
        yield "txt", item.texts[0].encode()
    if task.has_one_label:
        yield "cls", b"%d" % item.class_ids[0]
    if task.has_class_mask:
        yield "mask.png", item.class_mask
