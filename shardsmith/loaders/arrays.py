"""Records as NumPy arrays, and batches of them. It needs neither TensorFlow nor PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shardsmith.errors import ConfigError
from shardsmith.images.pixels import encoded, opened_record
from shardsmith.loaders.epochs import Epoch, SampleFormat
from shardsmith.model.samples import IGNORE, Values
from shardsmith.strings.text import some
from shardsmith.tasks.base import Count, Feature, Kind

Arrays = dict[str, Any]


class _Frame(NamedTuple):
    """Where an image lies in the array that holds it."""

    size: tuple[int, int]  # The array's width and height.
    content: tuple[int, int]
    corner: tuple[int, int]

    @classmethod
    def of(cls, size: tuple[int, int], form: SampleFormat) -> "_Frame":
        outer = content = (form.image_size[1], form.image_size[0]) if form.image_size else size
        if form.fit == "letterbox":
            height, width = form.sides_to_fill(size[1], size[0])
            content = max(1, min(width, outer[0])), max(1, min(height, outer[1]))
        return cls(outer, content, ((outer[0] - content[0]) // 2, (outer[1] - content[1]) // 2))

    def pixels(self, image: Image.Image, method: Image.Resampling, padding: int = 0) -> np.ndarray:
        image = image.resize(self.content, method) if image.size != self.content else image
        if self.content != self.size:
            image, inner = Image.new(image.mode, self.size, padding), image
            image.paste(inner, self.corner)
        return np.array(image)

    def moved(self, points: np.ndarray, features: list[Feature]) -> np.ndarray:
        """Turns fractions of the image into fractions of the array. An unlabelled keypoint stays at 0."""
        if self.content == self.size:
            return points
        axes = [{Kind.X: 0, Kind.Y: 1}.get(one.kind) for one in features]
        scale = [1 if axis is None else self.content[axis] / self.size[axis] for axis in axes]
        shift = [0 if axis is None else self.corner[axis] / self.size[axis] for axis in axes]
        is_labelled = points[:, -1:] > 0 if axes[-1] is None else 1
        return np.asarray(points * scale + np.multiply(shift, is_labelled), np.float32)


def decoded(values: Values, form: SampleFormat) -> Arrays:
    content, nearest = values["image/encoded"][0], Image.Resampling.NEAREST
    frame = _Frame.of((values["image/width"][0], values["image/height"][0]), form)
    image = content if form.encoded else frame.pixels(_in_colour(content), Image.Resampling.BILINEAR)
    sample, (width, height) = {"image": image, "sample_id": values["image/sample_id"][0].decode()}, frame.size
    array: np.ndarray
    for name, features in form.arrays.items():
        first = features[0]
        if first.kind is Kind.CLASS_MASK:
            array = frame.pixels(opened_record(values[first.key][0]), nearest, IGNORE)[None]
        elif first.count is Count.PER_CLASS:
            array = np.isin(np.arange(form.schema.num_classes), values[first.key]).astype(np.float32)
        elif first.kind is Kind.MASK:
            masks = [frame.pixels(opened_record(mask), nearest) for mask in values[first.key]]
            array = np.array(masks, np.uint8).reshape(len(masks), height, width)
        elif first.kind is Kind.TEXT:
            sample[name] = [text.decode() for text in values[first.key]]
            continue
        elif len(features) > 1:
            scale = np.array(form.scale(features, width, height), np.float32)
            array = frame.moved(np.array([values[one.key] for one in features], np.float32).T, features) * scale
        else:
            array = np.array(values[first.key], bool if first.kind is Kind.FLAG else first.dtype)
        if first.count in (Count.PER_KEYPOINT, Count.PER_CORNER):
            array = array.reshape(-1, form.schema.per_object(first), len(features))
        sample[name] = array[0] if first.count is Count.ONE else array
    if form.schema.task.has_boxes:
        sample["num_objects"] = np.int64(len(values[form.schema.labels.key]))
    for field in form.loaded_fields:
        sample |= field.arrays(values)
    if form.labelled:
        sample["labelled"] = np.zeros(form.schema.num_classes, bool)
        sample["labelled"][form.labelled.get(sample["sample_id"].partition("/")[0], [])] = True
    return sample


def _in_colour(content: bytes) -> Image.Image:
    image = opened_record(content)
    return image if image.mode == "RGB" else image.convert("RGB")  # Converting would copy the pixels.


def is_text(value: Any) -> bool:
    """Whether a value is a string or a list of strings. These never become arrays, in samples or in batches."""
    return isinstance(value, str | list)


def batched(samples: Sequence[Arrays | None], epoch: Epoch, transform: Callable[[Arrays], Arrays]) -> Arrays:
    """Stacks samples into a batch. None stands for a row of padding."""
    real = {row: transform(sample) for row, sample in enumerate(samples) if sample is not None}
    model = next(iter(real.values()), None) or transform(_blank(epoch))
    if len(shapes := {sample["image"].shape for sample in real.values()}) > 1:
        raise ConfigError(f"The transform gives images of the shapes {some(map(str, shapes))}. A batch needs one size.")
    slots = epoch.object_slots
    if slots is None:
        slots = max((len(one[name]) for one in real.values() for name in epoch.form.per_object[:1]), default=0)
    batch: Arrays = {"valid": np.array([sample is not None for sample in samples])}
    for name, value in model.items():
        if is_text(value):
            batch[name] = [real[row][name] if row in real else value[:0] for row in range(len(samples))]
            continue
        shape = (slots, *value.shape[1:]) if name in epoch.form.per_object else value.shape
        if name == "image":  # It lies in memory channel by channel, so that PyTorch need not copy it again.
            batch[name] = np.moveaxis(np.zeros((len(samples), shape[-1], *shape[:-1]), value.dtype), 1, -1)
        else:
            batch[name] = np.full((len(samples), *shape), epoch.form.padding(name), value.dtype)
        for row, sample in real.items():
            batch[name][(row, *map(slice, sample[name].shape))] = sample[name]
    return batch


def _blank(epoch: Epoch) -> Arrays:
    """A sample with the right shapes, for a batch that is all padding."""
    pixel = encoded(Image.new("L", (1, 1)), "PNG")
    blanks: dict[Kind, bytes] = {Kind.IMAGE: pixel, Kind.MASK: pixel, Kind.CLASS_MASK: pixel, Kind.TEXT: b""}
    values = {one.key: [blanks.get(one.kind, 0)] * (one.count is Count.ONE) for one in epoch.form.schema.features}
    values["image/width"] = values["image/height"] = [1]
    values |= {one.key: [b""] * (not one.is_per_object) for one in epoch.form.loaded_fields}
    return decoded(values, replace(epoch.form, image_size=epoch.blank_size, fit="stretch"))
