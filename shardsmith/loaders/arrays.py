"""Records as NumPy arrays, and batches of them. It needs neither TensorFlow nor PyTorch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from shardsmith.images.pixels import encoded, opened_from_record
from shardsmith.loaders.epochs import FLAGS, Epoch, Form
from shardsmith.records import keys
from shardsmith.tfrecord.reading import Values

Arrays = dict[str, Any]

_PER_OBJECT = ("boxes", "labels", *FLAGS, "masks", "keypoints")


def decoded(values: Values, form: Form) -> Arrays:
    image = _pixels(opened_from_record(values["image/encoded"][0]).convert("RGB"), form, Image.Resampling.BILINEAR)
    sample = {"image": image, "sample_id": values["image/sample_id"][0].decode()}
    if not form.has_objects:
        return sample | {"label": np.int64(values["image/class/label"][0])}
    height, width = image.shape[:2]
    scale = {"x": width, "y": height} if form.is_in_pixels else {"x": 1, "y": 1}
    edges = np.array([values[key] for key in form.edge_keys], np.float32).T
    sample |= {
        "boxes": edges * np.array([scale[axis] for axis in form.box_format[-4:]], np.float32),
        "labels": np.array(values["image/object/class/label"], np.int64),
        **{flag: np.array(values[f"image/object/{flag}"], bool) for flag in FLAGS},
        "num_objects": np.int64(len(edges)),
    }
    if form.summary.masks:
        masks = [_pixels(opened_from_record(mask), form, Image.Resampling.NEAREST) for mask in values[keys.MASK]]
        sample["masks"] = np.array(masks, np.uint8).reshape(len(edges), height, width)
    if count := form.summary.keypoints:
        points = np.array([values[key] for key in keys.KEYPOINTS], np.float32).T.reshape(len(edges), count, 3)
        sample["keypoints"] = points * np.array([scale["x"], scale["y"], 1], np.float32)
    return sample


def batched(samples: Sequence[Arrays | None], epoch: Epoch) -> Arrays:
    """None stands for a row of padding."""
    real = {row: sample for row, sample in enumerate(samples) if sample is not None}
    model = next(iter(real.values()), None) or _blank(epoch)
    slots = epoch.object_slots
    if slots is None:
        slots = max(sample.get("num_objects", 0) for sample in real.values())
    batch: Arrays = {
        "sample_id": [sample["sample_id"] if sample else "" for sample in samples],
        "valid": np.array([sample is not None for sample in samples]),
    }
    for name, value in ((name, value) for name, value in model.items() if name != "sample_id"):
        shape = (slots, *value.shape[1:]) if name in _PER_OBJECT else value.shape
        batch[name] = np.zeros((len(samples), *shape), value.dtype)
        for row, sample in real.items():
            batch[name][(row, *map(slice, sample[name].shape))] = sample[name]
    return batch


def _blank(epoch: Epoch) -> Arrays:
    """A sample with the right shapes, for a batch that is all padding."""
    values: Values = defaultdict(list, {"image/sample_id": [b""], "image/class/label": [0]})
    values["image/encoded"] = [encoded(Image.new("L", (1, 1)), "PNG")]
    return decoded(values, Form(epoch.form.summary, epoch.image_size, epoch.form.box_format))


def _pixels(image: Image.Image, form: Form, method: Image.Resampling) -> np.ndarray:
    return np.array(image.resize(form.image_size[::-1], method) if form.image_size else image)
