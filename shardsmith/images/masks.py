"""Instance masks: reads them as RLE or polygons, and writes one PNG for each object."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from shardsmith.images import pixels, png, strokes
from shardsmith.model.samples import Box, Polygon, RleMask

_MAX_RUN_BITS = 40
_POLYGON_REACH = 10  # Times the longer side. pycocotools walks each edge, so a wild corner would take all memory.
_SMALL_IMAGE = 1 << 19  # pixels


def rle_of(bitmap: np.ndarray, origin: tuple[int, int] | None = None) -> RleMask:
    flat = (bitmap != 0).ravel(order="F")
    edges = np.flatnonzero(np.diff(flat, prepend=False))
    return RleMask(tuple(np.diff([0, *edges, flat.size]).tolist()), bitmap.shape[1], bitmap.shape[0], origin)


def rle_from_png(content: bytes, max_pixels: float, origin: tuple[int, int] | None = None) -> RleMask | None:
    try:
        image = pixels.opened(content)
        if image.width * image.height > max_pixels:
            return None
        values = np.asarray(image)
    except pixels.DAMAGE:
        return None
    return rle_of(values if values.ndim == 2 else values[..., 0], origin)


def expanded(text: str) -> tuple[int, ...] | None:
    """Decodes COCO's compressed RLE, which has five bits in a character, and differences from the fourth run on.

    pycocotools does not expose the run lengths, and it leaves memory uninitialised if they fall short of the image.
    """
    counts: list[int] = []
    value = shift = 0
    for code in (ord(char) - ord("0") for char in text):
        if not 0 <= code < 64 or shift > _MAX_RUN_BITS:
            return None
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (code >> 4 & 1) << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return None if shift else tuple(counts)


def is_whole(runs: RleMask) -> bool:
    sides = (runs.width, runs.height)
    return min(sides) > 0 and min(runs.counts, default=-1) >= 0 and sum(runs.counts) == sides[0] * sides[1] < 1 << 32


def bitmap_of(runs: RleMask) -> np.ndarray:
    values = (np.arange(len(runs.counts)) & 1).astype(np.uint8)
    return np.repeat(values, runs.counts).reshape(runs.width, runs.height).T


def envelope_of(runs: RleMask) -> Box:
    """The box around the set pixels, without drawing them."""
    ends = np.cumsum(runs.counts)
    first, last = ends[:-1:2], ends[1::2] - 1
    first, last = first[first <= last], last[first <= last]
    left, top = runs.origin or (0, 0)
    if not first.size:
        return Box(left, top, left, top)
    wraps = bool((first // runs.height != last // runs.height).any())
    upper, lower = (0, runs.height - 1) if wraps else ((first % runs.height).min(), (last % runs.height).max())
    edges = (left + first[0] // runs.height, top + upper, left + last[-1] // runs.height + 1, top + lower + 1)
    return Box(*map(float, edges))


def area_of(part: Polygon | RleMask) -> float:
    if isinstance(part, RleMask):
        return sum(part.counts[1::2])
    xs, ys = part[::2], part[1::2]
    return abs(sum(xs[at - 1] * ys[at] - xs[at] * ys[at - 1] for at in range(len(ys)))) / 2


def length_of(polygon: Polygon) -> float:
    """The number of pixels along a polygon's edges, on which the time and the memory for drawing it depend."""
    xs, ys = polygon[::2], polygon[1::2]
    return sum(max(abs(xs[at] - xs[at - 1]), abs(ys[at] - ys[at - 1])) for at in range(len(ys)))


def as_png(parts: Sequence[Polygon | RleMask], width: int, height: int) -> bytes:
    """The union of the parts, as 0 and 1 in a picture that is as large as the image."""
    bitmap, left, top = strokes.patch_of(strokes_of(parts, width, height))
    rows = np.zeros((len(bitmap), width), np.uint8)
    rows[:, left : left + bitmap.shape[1]] = bitmap
    if width * height > _SMALL_IMAGE:
        return png.from_band(rows, top, height)
    # Pillow encodes every row, but makes a smaller file.
    return pixels.encoded(Image.fromarray(np.pad(rows, ((top, height - top - len(rows)), (0, 0)))), "PNG")


def strokes_of(parts: Sequence[Polygon | RleMask], width: int, height: int) -> strokes.Strokes:
    """What the parts cover of an image of that size."""
    from pycocotools import mask as coco  # Only datasets with masks need its import time.

    polygons = [list(part) for part in parts if not isinstance(part, RleMask) and len(part) >= 6]
    encoded = coco.frPyObjects(polygons, height, width) if polygons else []
    drawn = [RleMask(expanded(one["counts"].decode()) or (), width, height) for one in encoded]
    return strokes.inside([*drawn, *(part for part in parts if isinstance(part, RleMask))], width, height)


def is_blank(parts: Sequence[Polygon | RleMask], width: int, height: int) -> bool:
    """Whether the parts cover no pixel of an image of that size."""
    from pycocotools import mask as coco

    polygons = [list(part) for part in parts if not isinstance(part, RleMask) and len(part) >= 6]
    if polygons and coco.area(coco.merge(coco.frPyObjects(polygons, height, width))):
        return False
    return not strokes.inside([part for part in parts if isinstance(part, RleMask)], width, height).columns.size


def resized(parts: Sequence[Polygon | RleMask], old: tuple[int, int], new: tuple[int, int]) -> RleMask:
    """The union of the parts, resized by nearest neighbour to an image of the `new` size."""
    bitmap, left, top = strokes.patch_of(strokes_of(parts, *old))
    columns, rows = nearest_indexes(old[0], new[0]) - left, nearest_indexes(old[1], new[1]) - top
    (first_column, end_column), (first_row, end_row) = (
        np.searchsorted(indexes, (0, side)).tolist()
        for indexes, side in ((columns, bitmap.shape[1]), (rows, len(bitmap)))
    )
    smaller = bitmap[rows[first_row:end_row, None], columns[first_column:end_column]]
    return strokes.whole_runs(strokes.Patch(smaller, first_column, first_row), *new)


def nearest_indexes(old: int, new: int) -> np.ndarray:
    """For each pixel along a side of the new length, the nearest one along the old."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


def drawing_fault(parts: Sequence[Polygon | RleMask], size: tuple[int, int]) -> str:
    """Why a mask cannot be drawn on an image of that size, if it cannot."""
    whole = [part for part in parts if isinstance(part, RleMask) and part.origin is None]
    polygons = [part for part in parts if not isinstance(part, RleMask) and part]
    if not parts:
        return "the object has no mask that can be read"
    if wrong := [part for part in whole if (part.width, part.height) != size]:
        return f"its mask is {wrong[0].width}x{wrong[0].height}, and the image {size[0]}x{size[1]}"
    if all(not isinstance(part, RleMask) and len(part) < 6 for part in parts):
        return "its polygons have under three points"
    if (far := max((max(map(abs, one)) for one in polygons), default=0)) > _POLYGON_REACH * max(size):
        return f"its polygon has a coordinate of {far:g}, far outside the {size[0]}x{size[1]} image"
    return ""


def outer_points(runs: RleMask) -> Polygon:
    """The corners of the first and the last set pixel in each column. Their hull is that of the mask."""
    every, tops, bottoms = strokes.of_runs(runs)
    columns, firsts, counts = np.unique(every, return_index=True, return_counts=True)
    ends = tops[firsts], bottoms[firsts + counts - 1]
    points = np.concatenate([np.stack([columns + step, rows], 1) for step in (0, 1) for rows in ends])
    return tuple(points.ravel().tolist())
