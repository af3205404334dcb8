"""Turns a sample into the bytes of one record."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import google_crc32c

from shardsmith.records import keys, order
from shardsmith.records.messages import Example
from shardsmith.samples import Sample, Task

HEAD_BYTES, TAIL_BYTES = 12, 4

_KINDS = {
    **keys.PER_IMAGE[Task.CLASSIFICATION],
    **keys.PER_OBJECT[Task.DETECTION],
    keys.COARSE_LABEL: keys.INTS,
}


class StoredImage(NamedTuple):
    content: bytes
    format: str
    width: int
    height: int
    sha256: str
    xxh3: str


def serialized(sample: Sample, image: StoredImage, class_ids: Mapping[str, int], task: Task) -> bytes:
    objects = sample.kept_objects
    prefix = "image/object/class" if task is Task.DETECTION else "image/class"
    values: dict[str, Sequence[bytes | float]] = {
        "image/encoded": [image.content],
        "image/format": [image.format.encode()],
        "image/height": [image.height],
        "image/width": [image.width],
        "image/filename": [sample.filename.encode()],
        "image/sample_id": [sample.id.encode()],
        "image/key/sha256": [image.sha256.encode()],
        "image/source_id": [b"%d" % order.source_id(sample.id)],
        f"{prefix}/label": [class_ids[item.label] for item in objects],
        f"{prefix}/text": [item.label.encode() for item in objects],
    }
    if task is Task.DETECTION:
        boxes = [item.box for item in objects if item.box]
        edges = [box.fractions((image.width, image.height)) for box in boxes]
        values |= {key: [box[number] for box in edges] for number, key in enumerate(keys.EDGES)}
        values["image/object/area"] = [box.area for box in boxes]
        values |= {f"image/object/{flag}": [int(getattr(item, flag)) for item in objects] for flag in keys.FLAGS}
    if sample.coarse_label is not None:
        values[keys.COARSE_LABEL] = [sample.coarse_label]
    example = Example()
    features = example.features.feature
    for key, value in values.items():
        listed = getattr(features[key], _KINDS[key])
        listed.SetInParent()
        listed.value.extend(value)
    return bytes(example.SerializeToString(deterministic=True))


def framed(record: bytes) -> tuple[bytes, bytes, bytes]:
    """A record as a TFRecord file holds it: its length and the length's checksum, itself, and its checksum."""
    length = struct.pack("<Q", len(record))
    return length + _masked_crc(length), record, _masked_crc(record)


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
