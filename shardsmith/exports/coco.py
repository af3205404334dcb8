"""COCO: `annotations/instances_<split>.json` or `captions_<split>.json`, and the images in `<split>/`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shardsmith.exports.base import (
    Context,
    ExportedFile,
    ExportedObject,
    ExportSpec,
    Fields,
    Item,
    as_rle,
    as_segmentation,
    lost_flags,
    lost_labelled,
)
from shardsmith.io.paths import Shard
from shardsmith.records import order
from shardsmith.strings.text import counted
from shardsmith.tasks.base import Task

PACKS_SHARDS = False
_LONG_IDS = "long ids"
_compact = json.JSONEncoder(separators=(",", ":")).encode


def takes(task: Task) -> bool:
    return task.has_boxes or not task.has_classes


def files(shard: Shard, items: Iterable[Item], spec: ExportSpec, context: Context) -> Iterator[ExportedFile]:
    """Yields the images.

    Each sample adds to `context.labels` its entry in `images`, and then its annotations without their ids.
    """
    for item in items:
        if not spec.export.labels_only:
            yield f"{shard.split}/{item.file_name}", [item.image]
        image = {"id": item.source_id, "file_name": item.file_name, "width": item.size[0], "height": item.size[1]}
        labels = [(_annotation(one), one.fields) for one in item.objects]
        labels += [({"caption": text}, item.fields_at(at)) for at, text in enumerate(item.texts)]
        annotations = ({"image_id": item.source_id} | _with_attributes(*one) for one in labels)
        image |= {"sample_id": item.sample_id}
        # A field that has the name of one of COCO's own keys goes among the attributes.
        clashing = {name: item.fields[name] for name in item.fields if name in (*image, "attributes", "path")}
        image |= {name: value for name, value in item.fields.items() if name not in clashing}
        context.labels += map(_compact, (_with_attributes(image, clashing), *annotations))
        if item.source_id >= order.EXACT_IDS:
            context.counts[_LONG_IDS] += 1


def index_files(spec: ExportSpec, labels: Mapping[str, list[list[str]]]) -> Iterator[ExportedFile]:
    for split in spec.splits:
        kind = "instances" if spec.schema.task.has_classes else "captions"
        yield f"annotations/{kind}_{split}.json", map(str.encode, _document(labels[split], spec))


def notes(spec: ExportSpec, counts: Counter[str]) -> Iterator[str]:
    yield from lost_flags(counts, "is_crowd")
    yield from lost_labelled(spec)
    if spec.schema.oriented:
        yield "This format cannot hold corners, so each box is upright."
    if count := counts[_LONG_IDS]:
        yield (
            f"The source gives {counted(count, 'image')} an id of 2^53 or more, which JavaScript and pandas change. "
            "Set output.source_id to hash for ids that they keep."
        )


def _with_attributes(entry: dict[str, Any], fields: Fields) -> dict[str, Any]:
    return entry | {"attributes": dict(fields)} if fields else entry


def _annotation(item: ExportedObject) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "category_id": item.class_id,
        "bbox": item.box,
        "area": item.area,
        "iscrowd": int(item.flags["is_crowd"]),
    }
    if item.outline:
        fields["segmentation"] = as_segmentation(item.outline)
    elif item.mask:
        fields["segmentation"] = as_rle(item.mask)
    if item.keypoints:
        fields |= {"keypoints": item.keypoints, "num_keypoints": sum(map(bool, item.keypoints[2::3]))}
    return fields


def _document(labels: list[list[str]], spec: ExportSpec) -> Iterator[str]:
    """The file of one split. It is ASCII, since pycocotools opens it in the locale's encoding."""
    summary = spec.summary
    poses = {
        label: {"keypoints": one.names, "skeleton": one.skeleton} | ({"flip_idx": one.flip_idx} if one.flip_idx else {})
        for label, one in spec.poses.items()
    }
    head = {
        "info": {"description": summary.name, "version": summary.version},
        "licenses": [],
        "categories": [
            {"id": one.id, "name": one.name, "supercategory": "", **poses.get(one.name, {})} for one in summary.classes
        ],
    }
    annotations = enumerate((one for sample in labels for one in sample[1:]), 1)
    sections = {
        "images": (sample[0] for sample in labels),
        "annotations": (f'{{"id":{number},{one[1:]}' for number, one in annotations),
    }
    yield json.dumps(head)[:-1]
    for section, entries in sections.items():
        yield f',\n"{section}": ['
        yield from (f",\n{entry}" if at else entry for at, entry in enumerate(entries))
        yield "]"
    yield "}\n"
