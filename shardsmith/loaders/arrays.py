"""Records as NumPy arrays, and batches of them. It needs neither TensorFlow nor PyTorch."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from shardsmith.images import png
from shardsmith.images.pixels import encoded
from shardsmith.loaders.epochs import Epoch, SampleFormat
from shardsmith.samples import Values
from shardsmith.tasks.base import Count, Kind

Arrays = dict[str, Any]


def decoded(values: Values, form: SampleFormat) -> Arrays:
    image = _pixels(_opened(values["image/encoded"][0]).convert("RGB"), form, Image.Resampling.BILINEAR)
    sample = {"image": image, "sample_id": values["image/sample_id"][0].decode()}
    height, width = image.shape[:2]
    array: np.ndarray
    for name, features in form.arrays.items():
        first = features[0]
        if first.kind is Kind.CLASS_MASK:
            array = _pixels(_opened(values[first.key][0]), form, Image.Resampling.NEAREST)[None]
        elif first.count is Count.PER_CLASS:
            array = np.isin(np.arange(form.schema.num_classes), values[first.key]).astype(np.float32)
        elif first.kind is Kind.MASK:
            masks = [_pixels(_opened(mask), form, Image.Resampling.NEAREST) for mask in values[first.key]]
            array = np.array(masks, np.uint8).reshape(len(masks), height, width)
        elif len(features) > 1:
            scale = np.array(form.scale(features, width, height), np.float32)
            array = np.array([values[one.key] for one in features], np.float32).T * scale
        else:
            array = np.array(values[first.key], bool if first.kind is Kind.FLAG else first.dtype)
        if first.count in (Count.PER_KEYPOINT, Count.PER_CORNER):
            array = array.reshape(-1, form.schema.per_object(first), len(features))
        sample[name] = array[0] if first.count is Count.ONE else array
    if form.schema.class_id.is_per_object:
        sample["num_objects"] = np.int64(len(values[form.schema.class_id.key]))
    return sample


def batched(samples: Sequence[Arrays | None], epoch: Epoch) -> Arrays:
    """Stacks samples into a batch. None stands for a row of padding."""
    real = {row: sample for row, sample in enumerate(samples) if sample is not None}
    model = next(iter(real.values()), None) or _blank(epoch)
    slots = epoch.object_slots
    if slots is None:
        slots = max(sample.get("num_objects", 0) for sample in real.values())
    batch: Arrays = {
        "sample_id": [sample["sample_id"] if sample else "" for sample in samples],
        "valid": np.array([sample is not None for sample in samples]),
    }
    per_object = [name for name, features in epoch.form.arrays.items() if features[0].is_per_object]
    for name, value in ((name, value) for name, value in model.items() if name != "sample_id"):
        shape = (slots, *value.shape[1:]) if name in per_object else value.shape
        batch[name] = np.full((len(samples), *shape), epoch.form.padding(name), value.dtype)
        for row, sample in real.items():
            batch[name][(row, *map(slice, sample[name].shape))] = sample[name]
    return batch


def _blank(epoch: Epoch) -> Arrays:
    """A sample with the right shapes, for a batch that is all padding."""
    pixel = encoded(Image.new("L", (1, 1)), "PNG")
    blanks: dict[Kind, bytes] = {Kind.IMAGE: pixel, Kind.MASK: pixel, Kind.CLASS_MASK: pixel, Kind.TEXT: b""}
    values = {one.key: [blanks.get(one.kind, 0)] * (one.count is Count.ONE) for one in epoch.form.schema.features}
    return decoded(values, SampleFormat(epoch.form.summary, epoch.image_size, epoch.form.box_format))


def _opened(content: bytes) -> Image.Image:
    """The build has accepted the image, so this goes around Pillow's limits. Changing them would affect the caller."""
    if content.startswith(png.SIGNATURE):
        return PngImagePlugin.PngImageFile(io.BytesIO(png.without_metadata(content)))
    return JpegImagePlugin.JpegImageFile(io.BytesIO(content))


def _pixels(image: Image.Image, form: SampleFormat, method: Image.Resampling) -> np.ndarray:
    return np.array(image.resize(form.image_size[::-1], method) if form.image_size else image)
