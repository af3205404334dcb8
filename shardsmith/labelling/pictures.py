"""A sample's image and its labels in the same coordinates, ready to be sent to a labeller."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from shardsmith.browse.version import Sample, Version
from shardsmith.corrections.stored import sizes_of, stored_objects
from shardsmith.exports.base import Item
from shardsmith.images import masks, pixels
from shardsmith.model import geometry
from shardsmith.model.samples import Action, Object, Repair, RleMask, Status
from shardsmith.pictures import rasters
from shardsmith.pictures.states import NoPictureError
from shardsmith.rules.registry import RULES

_MENDED_BY_LABELS = ("label-unknown", "label-conflict", "no-objects-left", "mask-unreadable")


class Picture(NamedTuple):
    content: bytes  # It has no EXIF orientation, so every tool shows it the same way up.
    extension: str
    size: tuple[int, int]
    objects: dict[int, Object]  # By their indexes, and in pixels of that size.


def picture_of(sample: Sample, version: Version) -> Picture:
    """The picture to send for a sample. Raises NoPictureError, with the reason, if a labeller could not mend it."""
    row, task = sample.states.row, version.schema.task
    if row["status"] == Status.SKIPPED or not row["source_sha256"]:
        raise NoPictureError("The build has skipped it, or has not opened its image")
    for rule in (one["rule"] for one in sample.findings if one["action"] == Action.QUARANTINED):
        if rule in RULES and RULES[rule].action is Action.QUARANTINED and rule not in _MENDED_BY_LABELS:
            raise NoPictureError(f"New labels would not mend {rule}")
    if not sample.states.record and task.has_class_mask:
        raise NoPictureError("Only a mask that has been published can be corrected")
    picture = _of_record(sample, version) if sample.states.record else _of_source(sample, version)
    objects = {at: item for at, item in picture.objects.items() if item.label or item.text}
    return picture._replace(objects={at: _with_one_shape(item, picture.size) for at, item in objects.items()})


def _of_record(sample: Sample, version: Version) -> Picture:
    assert sample.states.record
    record, row = Item(sample.states.record, version.schema, ""), sample.states.row
    stored = stored_objects({**row, "source_width": None, "source_height": None}, sample.states.objects)
    objects = {at: item for at, item in enumerate(stored) if not item.dropped}
    if version.schema.task.has_class_mask:
        ids, classes = np.asarray(pixels.opened_record(record.class_mask)), version.schema.class_ids
        objects = {at: replace(item, mask=(masks.rle_of(ids == classes[item.label]),)) for at, item in objects.items()}
    for at, one in zip(objects, record.objects, strict=False):
        objects[at] = replace(objects[at], corners=tuple(one.corners))
    return Picture(record.image, record.extension, record.size, objects)


def _of_source(sample: Sample, version: Version) -> Picture:
    if (checked := version.cached.find(sample.states.row, sample.states.objects)) is None:
        raise NoPictureError("It has no record, and the cache no longer has its labels. Build again")
    has_geometry, size = version.schema.task.has_geometry, sizes_of(sample.states.row)[0]
    is_turned = checked.repair is Repair.TURN or not has_geometry
    if not (found := rasters.decoded(sample.states.image()[0], 2 * max(size), turn=is_turned)):
        raise NoPictureError("The image cannot be decoded")
    image = found[0].resize(size) if has_geometry else found[0]
    objects = {
        at: item for at, item in enumerate(checked.objects) if not item.dropped and (item.box or not has_geometry)
    }
    return Picture(rasters.as_jpeg(image, 1 << 30), "jpg", image.size, objects)


def _with_one_shape(item: Object, size: tuple[int, int]) -> Object:
    """The object with at most one polygon or mask. Several polygons become a mask, as neither tool has that shape."""
    parts = () if masks.drawing_fault(item.mask, size) else item.mask
    if parts[1:] or any(isinstance(part, RleMask) for part in parts):
        parts = (masks.resized(parts, size, size),)
    parts = () if parts and masks.is_blank(parts, *size) else parts
    return replace(item, mask=parts, corners=() if parts or geometry.is_upright(item.corners) else item.corners)
