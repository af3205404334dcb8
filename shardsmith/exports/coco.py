"""COCO: `annotations/instances_<split>.json`, and the images in `<split>/`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardsmith import storage
from shardsmith.exports.base import WORK, ExportCounts, ExportedFile, ExportedObject, ExportSpec, Item, lost_flags
from shardsmith.images import pixels
from shardsmith.paths import Shard
from shardsmith.tasks.base import Task

_OBJECTS_PER_SHARD = 1 << 32  # Annotation ids stay below 2^53, since COCO's evaluation keeps them as floats.


def takes(task: Task) -> bool:
    return task.has_boxes


def shard_files(shard: Shard, items: Iterable[Item], spec: ExportSpec, counts: ExportCounts) -> Iterator[ExportedFile]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for item in items:
        if not spec.export.labels_only:
            yield f"{shard.split}/{item.file_name}", [item.image]
        images.append(
            {"id": item.source_id, "file_name": item.file_name, "width": item.size[0], "height": item.size[1]}
        )
        for one in item.objects:
            number = shard.number * _OBJECTS_PER_SHARD + len(annotations) + 1
            annotations.append({"id": number, "image_id": item.source_id, **_annotation(one)})
    for section, listed in (("images", images), ("annotations", annotations)):
        yield f"{WORK}/{section}-{shard.name}", [json.dumps(listed, separators=(",", ":")).encode()[1:-1]]


def last_files(spec: ExportSpec) -> Iterator[ExportedFile]:
    for split in spec.splits:
        yield f"annotations/instances_{split}.json", _document(split, spec)


def notes(spec: ExportSpec, counts: ExportCounts) -> Iterator[str]:
    yield from lost_flags(counts, "is_crowd")
    if spec.summary.record_schema.oriented:
        yield "This format cannot hold corners, so each box is upright."


def _annotation(item: ExportedObject) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "category_id": item.class_id,
        "bbox": item.box,
        "area": item.area,
        "iscrowd": int(item.flags["is_crowd"]),
    }
    if item.mask:
        from pycocotools import mask as coco

        rle = coco.encode(np.asfortranarray(pixels.opened(item.mask)))
        fields["segmentation"] = {"size": list(map(int, rle["size"])), "counts": rle["counts"].decode()}
    if item.keypoints:
        fields |= {"keypoints": item.keypoints, "num_keypoints": sum(map(bool, item.keypoints[2::3]))}
    return fields


def _document(split: str, spec: ExportSpec) -> Iterator[bytes]:
    """Joins the pieces that each shard has left. It is ASCII, since pycocotools opens it in the locale's encoding."""
    summary = spec.summary
    pose = {"keypoints": [str(at) for at in range(summary.keypoints)], "skeleton": []} if summary.keypoints else {}
    head = {
        "info": {"description": summary.name, "version": summary.version},
        "licenses": [],
        "categories": [{"id": one.id, "name": one.name, "supercategory": "", **pose} for one in summary.classes],
    }
    yield json.dumps(head).encode()[:-1]
    for section in ("images", "annotations"):
        yield f',\n"{section}": ['.encode()
        pieces = (storage.read(f"{spec.scratch}/{section}-{one.name}") for one in spec.shards if one.split == split)
        for at, piece in enumerate(filter(None, pieces)):
            yield b",\n" * (at > 0) + piece
        yield b"]"
    yield b"}\n"
