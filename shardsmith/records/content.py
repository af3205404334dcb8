"""A digest of a record's content: the sample's image, its labels and their shapes, but not its name.

Versions are compared by this key, so it must stay the same from release to release. It is made of plain values in a
fixed order, and never of a type whose fields may change. `test_content_key_is_pinned` holds it to that.
"""

from collections.abc import Iterable

import msgspec
import xxhash

from shardsmith.model.keypoints import keypoint_names
from shardsmith.model.samples import Annotation, CheckedSample, ClassMask, Object, RleMask, Size


def content_key(sample: CheckedSample) -> str:
    repair = sample.repair and sample.repair.value
    image = sample.facts.sha256, repair, sample.size, sample.pixel_range
    objects = [_object(item, sample.size) for item in sample.objects if not item.dropped]
    mask = sample.class_mask and _class_mask(sample.class_mask, sample.size)
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode((image, objects, sample.coarse_label, mask)))


def details_key(annotation: Annotation) -> str | None:
    """A key of the flags, outlines, keypoints, texts and mask as the source gives them, if it gives any."""
    details = [
        msgspec.msgpack.encode(
            (*_shapes(item), _flags(item), item.text or (item.pixel_values and (item.raw_label or item.label)))
        )
        for item in annotation.objects
        if item.mask or item.corners or item.keypoints or item.pixel_values or item.text or any(_flags(item))
    ]
    if mask := annotation.class_mask:
        details.append(msgspec.msgpack.encode((mask.pixels_xxh3, sorted(mask.pixels.items()))))
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(details))) if details else None


def _object(item: Object, size: Size) -> tuple[object, ...]:
    box, area = item.box, item.area_in(size)
    edges = box and (float(box.x_min), float(box.y_min), float(box.x_max), float(box.y_max))
    plain = item.text or item.label, edges, area and float(area), _flags(item)
    return (*plain, *_shapes(item)) if item.mask or item.corners or item.keypoints or item.pixel_values else plain


def _flags(item: Object) -> tuple[bool, ...]:
    return item.is_crowd, item.difficult, item.truncated, item.group_of


def _shapes(item: Object) -> tuple[object, ...]:
    outline = [
        (part.counts, part.width, part.height, part.origin) if isinstance(part, RleMask) else _floats(part)
        for part in item.mask
    ]
    return outline, _floats(item.corners), _floats(item.keypoints), keypoint_names(item), item.pixel_values


def _class_mask(mask: ClassMask, size: Size) -> tuple[object, ...]:
    shapes = [(_object(item, size), item.ignored) for item in mask.shapes]
    return mask.xxh3, mask.reading.value, mask.ignored_values, shapes, mask.background


def _floats(values: Iterable[float]) -> list[float]:
    return list(map(float, values))
