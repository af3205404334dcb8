"""Instance masks: runs and polygons on the way in, one PNG an object on the way out."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from shardsmith.images import pixels
from shardsmith.samples import Box, Polygon, Runs

_MAX_RUN_BITS = 40


def runs_of(bitmap: np.ndarray, origin: tuple[int, int] | None = None) -> Runs:
    flat = (bitmap != 0).ravel(order="F")
    edges = np.flatnonzero(np.diff(flat, prepend=False))
    return Runs(tuple(np.diff([0, *edges, flat.size]).tolist()), bitmap.shape[1], bitmap.shape[0], origin)


def runs_from_png(content: bytes, max_pixels: float, origin: tuple[int, int] | None = None) -> Runs | None:
    try:
        image = pixels.opened(content)
        if image.width * image.height > max_pixels:
            return None
        values = np.asarray(image)
    except pixels.DAMAGE:
        return None
    return runs_of(values if values.ndim == 2 else values[..., 0], origin)


def expanded(text: str) -> tuple[int, ...] | None:
    """The run lengths in COCO's compressed form: five bits a character, and from the fourth run on, differences.

    pycocotools does not give them out, and decodes runs that fall short of the image into uninitialised memory.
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


def is_whole(runs: Runs) -> bool:
    sides = (runs.width, runs.height)
    return min(sides) > 0 and min(runs.counts, default=-1) >= 0 and sum(runs.counts) == sides[0] * sides[1] < 1 << 32


def bitmap_of(runs: Runs) -> np.ndarray:
    values = (np.arange(len(runs.counts)) & 1).astype(np.uint8)
    return np.repeat(values, runs.counts).reshape(runs.width, runs.height).T


def envelope_of(runs: Runs) -> Box:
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


def as_png(parts: Sequence[Polygon | Runs], width: int, height: int) -> bytes:
    """The union of the parts, as a one-channel picture of 0 and 1 that is as large as the image."""
    from pycocotools import mask as coco  # Only datasets with masks need its import time.

    canvas = np.zeros((height, width), np.uint8)
    # pycocotools walks each edge pixel by pixel, so a wild coordinate would take all memory.
    reach = 2 * max(width, height)
    polygons = [
        np.clip(part, -reach, reach).tolist() for part in parts if not isinstance(part, Runs) and len(part) >= 6
    ]
    if polygons:
        canvas |= coco.decode(coco.merge(coco.frPyObjects(polygons, height, width)))
    for part in parts:
        if isinstance(part, Runs):
            left, top = part.origin or (0, 0)
            patch = bitmap_of(part)[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
            left, top = max(0, left), max(0, top)
            canvas[top : top + patch.shape[0], left : left + patch.shape[1]] |= patch
    return pixels.encoded(Image.fromarray(canvas), "PNG")
