"""The regions of a Label Studio annotation. Their coordinates are percent of the image, and become fractions."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from shardsmith.formats import bitmaps, groups, values
from shardsmith.formats.layout import ReaderContext
from shardsmith.images import masks, strokes
from shardsmith.images.fetch import from_base64
from shardsmith.model import geometry
from shardsmith.model.samples import Box, Object, Size
from shardsmith.model.units import scaled

GEOMETRY = ("x", "points", "rle", "imageDataURL", "vertices")
"""Each kind of region has one of these keys."""

_CHANNELS = 4
_HEAD_BITS = 53


def is_region(value: dict[str, Any]) -> bool:
    return not value.keys().isdisjoint(GEOMETRY)


def is_point(value: dict[str, Any]) -> bool:
    return "x" in value and value.keys().isdisjoint(("height", "radiusX", "rectanglelabels"))


def region_object(
    label: str, location: str, value: dict[str, Any], size: Size | None, context: ReaderContext
) -> Object:
    """The object for a region, in fractions. It is computed in pixels if the size is known, as rotation needs that."""
    if is_point(value):
        position, fault = values.read_numbers({axis: value.get(axis) for axis in "xy"})
        point = groups.points(label, location, "point", [percent / 100 for percent in position])
        return replace(point, fault=fault)
    if "vertices" in value:
        return values.boxed(label, location, None, "a vector is not a known shape")
    if size is None and ("rle" in value or "imageDataURL" in value or values.number(value.get("rotation"))):
        return values.boxed(label, location, None, "it needs `original_width` and `original_height`")
    width, height = size or (100, 100)
    if "rle" in value:
        item = _brush(label, location, value["rle"], int(width), int(height), context)
    elif "imageDataURL" in value:
        item = _bitmask(label, location, value["imageDataURL"], int(width), int(height), context)
    elif "points" in value:
        item = _polygon(label, location, value["points"], width / 100, height / 100, context)
    else:
        item = _rectangle_or_ellipse(label, location, value, width / 100, height / 100, context)
    item = scaled(item, 1 / width, 1 / height)
    return replace(item, raw=item.box)


def _rectangle_or_ellipse(
    label: str, location: str, value: dict[str, Any], across: float, down: float, context: ReaderContext
) -> Object:
    sides = ("radiusX", "radiusY") if "radiusX" in value else ("width", "height")
    given = {key: value.get(key) for key in ("x", "y", *sides)} | {"rotation": value.get("rotation") or 0}
    found, fault = values.read_numbers(given)
    if fault:
        return values.boxed(label, location, None, fault)
    x, y, width, height, degrees = (
        found[0] * across,
        found[1] * down,
        found[2] * across,
        found[3] * down,
        found[4] % 360,
    )
    if "radiusX" in value:  # Its x and y are the centre.
        box, outline = geometry.ellipse(x, y, width, height, degrees)
        return values.boxed(label, location, box, **context.outline(outline))
    box = Box(x, y, x + width, y + height)
    return values.boxed(
        label, location, box, "", geometry.rotated(geometry.corners(box), x, y, degrees) if degrees else ()
    )


def _polygon(label: str, location: str, pairs: Any, across: float, down: float, context: ReaderContext) -> Object:
    if not (points := values.points(pairs)):
        return values.boxed(label, location, None, "its `points` are not pairs of numbers")
    outline = tuple(value * (across, down)[at % 2] for at, value in enumerate(points))
    return values.boxed(label, location, geometry.envelope([outline]), **context.outline(outline))


def _brush(label: str, location: str, rle: Any, width: int, height: int, context: ReaderContext) -> Object:
    if width * height > context.most_pixels:
        return values.boxed(label, location, None, f"its {width}x{height} pixels pass limits.image_megapixels")
    try:
        alpha, top = _alpha(bytes(rle if isinstance(rle, list) else ()), width, height)
    except (ValueError, TypeError):
        return values.boxed(label, location, None, f"its `rle` is not a mask of {width}x{height} pixels")
    return _painted(label, location, strokes.Patch(alpha > alpha.max(initial=0) // 2, 0, top), width, height, context)


def _bitmask(label: str, location: str, address: Any, width: int, height: int, context: ReaderContext) -> Object:
    painted = bitmaps.painted_pixels(from_base64(address), context)
    if painted is None or painted.shape != (height, width):
        return values.boxed(label, location, None, f"its `imageDataURL` is not a bitmask of {width}x{height} pixels")
    return _painted(label, location, strokes.Patch(painted, 0, 0), width, height, context)


def _painted(
    label: str, location: str, patch: strokes.Patch, width: int, height: int, context: ReaderContext
) -> Object:
    if not patch.bitmap.any():
        return Object(label, location, no_area="blank mask")
    runs = strokes.whole_runs(patch, width, height)
    return values.boxed(label, location, masks.envelope_of(runs), **context.outline(runs))


def _alpha(packed: bytes, width: int, height: int) -> tuple[np.ndarray, int]:
    """Unpacks the last channel of RGBA pixels: the rows that are drawn on, and the number of the first.

    Raises ValueError if the pixels do not fill that size.

    A header gives the number of values, their bits, and four widths for a run's length. Each run then has a bit that
    says whether it repeats one value, the number of its width, its length less one, and its value or values.
    """
    bits = f"{int.from_bytes(packed):0{8 * len(packed)}b}"
    total, word = int(bits[:32], 2), int(bits[32:37], 2) + 1
    widths = [int(bits[start : start + 4], 2) + 1 for start in range(37, _HEAD_BITS, 4)]
    if total != width * height * _CHANNELS or word > 8:
        raise ValueError
    drawn, at, done = [], _HEAD_BITS, 0
    while done < total:
        start = at + 3 + widths[int(bits[at + 1 : at + 3], 2)]
        repeats, length = bits[at] == "1", int(bits[at + 3 : start], 2) + 1
        if (at := start + word * (1 if repeats else length)) > len(bits):
            raise ValueError
        first, end = done // _CHANNELS, min(done + length, total) // _CHANNELS
        starts = (start + word * (pixel * _CHANNELS + _CHANNELS - 1 - done) for pixel in range(first, end))
        value = int(bits[start:at], 2) if repeats else [int(bits[one : one + word], 2) for one in starts]
        if value and first < end:
            drawn.append((first, end, value))
        done += length
    top, bottom = (drawn[0][0] // width, -(-drawn[-1][1] // width)) if drawn else (0, 0)
    alpha = np.zeros((bottom - top) * width, np.uint8)
    for first, end, value in drawn:
        alpha[first - top * width : end - top * width] = value
    return alpha.reshape(-1, width), top
