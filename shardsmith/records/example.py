"""Turns a sample into the bytes of one record."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import xxhash
from msgspec.structs import replace

from shardsmith.config.model import Output
from shardsmith.images import masks
from shardsmith.records import keys, order
from shardsmith.samples import Object, Sample, Task
from shardsmith.tfrecord.messages import Example

_KINDS = {
    **keys.PER_IMAGE[Task.CLASSIFICATION],
    **keys.PER_OBJECT[Task.DETECTION],
    **keys.OPTIONAL,
    **keys.SSD,
}


class StoredImage(NamedTuple):
    content: bytes
    format: str
    width: int
    height: int
    sha256: str
    xxh3: str


class Schema(NamedTuple):
    """What all the records of a version share."""

    task: Task
    class_ids: Mapping[str, int]
    output: Output
    keypoints: int  # For each object.


def serialized(sample: Sample, image: StoredImage, schema: Schema) -> bytes:
    task, class_ids, output, _ = schema
    objects = sample.kept_objects
    prefix = "image/object/class" if task is Task.DETECTION else "image/class"
    values: dict[str, Sequence[bytes | float]] = {
        "image/encoded": [image.content],
        "image/format": [image.format.encode()],
        "image/height": [image.height],
        "image/width": [image.width],
        "image/filename": [sample.stored_filename.encode()],
        "image/sample_id": [sample.id.encode()],
        "image/key/sha256": [image.sha256.encode()],
        "image/source_id": [
            b"%d" % (int(sample.native_id) if output.source_id == "native" else order.source_id(sample.id))
        ],
        f"{prefix}/label": [class_ids[item.label] for item in objects],
        f"{prefix}/text": [item.label.encode() for item in objects],
    }
    if task is Task.DETECTION:
        boxes = [item.box for item in objects if item.box]
        edges = [box.fractions((image.width, image.height)) for box in boxes]
        values |= {key: [box[number] for box in edges] for number, key in enumerate(keys.EDGES)}
        values["image/object/area"] = [_area(item, image) for item in objects]
        values |= {f"image/object/{flag}": [int(getattr(item, flag)) for item in objects] for flag in keys.FLAGS}
        if output.masks:
            values[keys.MASK] = [masks.as_png(item.mask, image.width, image.height) for item in objects]
        if output.keypoints:
            points = [point for item in objects for point in _keypoints(item, image, schema.keypoints)]
            values |= {key: [point[number] for point in points] for number, key in enumerate(keys.KEYPOINTS)}
        if output.profile == "ssd":
            values |= keys.ssd_values(values)
    if sample.coarse_label is not None:
        values[keys.COARSE_LABEL] = [sample.coarse_label]
    example = Example()
    features = example.features.feature
    for key, value in values.items():
        listed = getattr(features[key], _KINDS[key])
        listed.SetInParent()
        listed.value.extend(value)
    return bytes(example.SerializeToString(deterministic=True))


def recipe(samples: Iterable[Sample], schema: Schema) -> str:
    """A digest of all that `serialized` goes by, with no image read. Equal recipes give equal records."""
    output = schema.output
    hasher = xxhash.xxh3_128(
        repr((schema.task, output.profile, output.masks, output.keypoints, schema.keypoints)).encode()
    )
    for one in samples:
        image = (one.facts and one.facts.sha256, one.repair, one.size)
        names = (one.id, one.stored_filename, output.source_id == "native" and one.native_id)
        objects = [(schema.class_ids[item.label], replace(item, location="", raw=None)) for item in one.kept_objects]
        hasher.update(msgspec.json.encode((image, names, objects, one.coarse_label)))
    return hasher.hexdigest()


def _area(item: Object, image: StoredImage) -> float:
    """The source's own measure of the object, by which COCO's evaluation sorts it; else that of its box."""
    is_measured = item.area is not None and 0 < item.area <= image.width * image.height
    return item.area if item.area and is_measured else item.box.area if item.box else 0


def _keypoints(item: Object, image: StoredImage, count: int) -> Iterator[tuple[float, float, int]]:
    padded = item.keypoints + (0,) * (3 * count - len(item.keypoints))
    for x, y, visibility in zip(padded[::3], padded[1::3], padded[2::3], strict=True):
        if visibility > 0:
            yield min(max(x / image.width, 0), 1), min(max(y / image.height, 0), 1), min(math.ceil(visibility), 2)
        else:
            yield 0, 0, 0
