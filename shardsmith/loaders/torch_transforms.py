"""Applies a caller's transform to one sample, in the tensor types that torchvision's v2 transforms expect."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from shardsmith.loaders.epochs import SampleFormat

Transform = Callable[[dict[str, Any]], Any]
_POINTS = ("keypoints", "corners")


class _Labels(torch.Tensor):  # type: ignore[misc]
    """Remembers which objects a transform keeps. `SanitizeBoundingBoxes` filters only the labels, boxes and masks."""

    rows: Any = None

    def __getitem__(self, index: Any) -> Any:
        kept = super().__getitem__(index)
        if self.rows is not None:
            kept.rows = self.rows[index]
        return kept


def transformed(sample: dict[str, Any], transform: Transform, form: SampleFormat) -> Any:
    """Applies a transform to a sample.

    The transform gets coordinates in pixels, with boxes as xyxy. Its result is converted back to `box_format`.
    """
    given = _converted(sample, form, to_pixels=True)
    if "keypoints" in given:
        given["visibility"], given["keypoints"] = given["keypoints"][..., 2], given["keypoints"][..., :2]
    if "boxes" in given:
        given["labels"] = given["labels"].as_subclass(_Labels)
        given["labels"].rows = torch.arange(len(given["boxes"]))
    if not isinstance(result := transform(_wrapped(given)), dict):
        return result
    rows = getattr(result.get("labels"), "rows", None)
    result = {name: one.as_subclass(torch.Tensor) if torch.is_tensor(one) else one for name, one in result.items()}
    if "boxes" in result:
        result["num_objects"] = torch.tensor(count := len(result["boxes"]))
        for name in ("visibility", *form.per_object):
            if name in result and len(own := result[name]) != count and rows is not None:
                result[name] = [own[row] for row in rows.tolist()] if isinstance(own, list) else own[rows]
    if "visibility" in result:  # A point that has left the image is no longer labelled.
        points, seen = result["keypoints"], result.pop("visibility")[..., None]
        is_inside = ((points >= 0) & (points <= points.new_tensor(result["image"].shape[:-3:-1]))).all(-1, keepdim=True)
        result["keypoints"] = torch.cat([points, seen], -1) * (is_inside & (seen > 0))
    return _converted(result, form, to_pixels=False)


def _converted(sample: dict[str, Any], form: SampleFormat, *, to_pixels: bool) -> dict[str, Any]:
    sample, (height, width) = dict(sample), sample["image"].shape[-2:]
    for name in (name for name in ("boxes", *_POINTS) if name in sample):
        points = sample[name]
        is_swapped = name == "boxes" and form.box_format.endswith("yx")
        points = points[..., [1, 0, 3, 2]] if is_swapped and to_pixels else points
        if form.box_format.startswith("rel_"):
            sides = points.new_tensor(
                [width, height, 1] if name == "keypoints" else [width, height] * (points.shape[-1] // 2)
            )
            points = points * sides if to_pixels else points / sides
        sample[name] = points[..., [1, 0, 3, 2]] if is_swapped and not to_pixels else points
    return sample


def _wrapped(sample: dict[str, Any]) -> dict[str, Any]:
    """Wraps a sample's tensors in torchvision's `tv_tensors` types. Without torchvision, they stay plain."""
    if importlib.util.find_spec("torchvision") is None:
        return sample
    from torchvision import tv_tensors

    size = tuple(sample["image"].shape[-2:])
    wrappers: dict[str, Callable[[Any], Any]] = {
        "image": tv_tensors.Image,
        "boxes": lambda boxes: tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
        **dict.fromkeys(("mask", "masks"), tv_tensors.Mask),
        **dict.fromkeys(_POINTS, lambda points: tv_tensors.KeyPoints(points, canvas_size=size)),
    }
    return {name: wrappers[name](value) if name in wrappers else value for name, value in sample.items()}
