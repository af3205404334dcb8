"""Instance masks: reads them as RLE or polygons, and writes one PNG for each object."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from shardsmith.images import pixels
from shardsmith.samples import Box, Polygon, RleMask

_MAX_RUN_BITS = 40
_POLYGON_REACH = 10  # Times the longer side. pycocotools walks each edge, so a wild corner would take all memory.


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


def as_png(parts: Sequence[Polygon | RleMask], width: int, height: int) -> bytes:
    return pixels.encoded(Image.fromarray(drawn(parts, width, height)), "PNG")


def drawn(parts: Sequence[Polygon | RleMask], width: int, height: int) -> np.ndarray:
    """The union of the parts, as 0 and 1 in an array that is as large as the image."""
    from pycocotools import mask as coco  # Only datasets with masks need its import time.

    polygons = [list(part) for part in parts if not isinstance(part, RleMask) and len(part) >= 6]
    canvas: np.ndarray = (
        coco.decode(coco.merge(coco.frPyObjects(polygons, height, width)))
        if polygons
        else np.zeros((height, width), np.uint8, order="F")
    )
    for part in parts:
        if isinstance(part, RleMask):
            left, top = part.origin or (0, 0)
            patch = bitmap_of(part)[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
            left, top = max(0, left), max(0, top)
            canvas[top : top + patch.shape[0], left : left + patch.shape[1]] |= patch
    return canvas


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
    bitmap = bitmap_of(runs)
    columns = np.flatnonzero(bitmap.any(0))
    top, bottom = bitmap.argmax(0)[columns], runs.height - bitmap[::-1].argmax(0)[columns]
    points = np.concatenate([np.stack([columns + step, rows], 1) for step in (0, 1) for rows in (top, bottom)])
    return tuple((points + (runs.origin or (0, 0))).ravel().tolist())
