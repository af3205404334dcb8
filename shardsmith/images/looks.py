"""Tells by its pixels whether a picture could be a class mask, or is a photograph."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from shardsmith.config.model import Limits
from shardsmith.images import pixels

_SIDE = 256  # A larger picture is sampled down to this many pixels.
_FEW_VALUES = 16
_MANY_VALUES = 64
_MANY_REGIONS = 48
_NOISE = 32  # How far JPEG's noise takes a grey from black or from white.


class Look(NamedTuple):
    """Whether a picture is flat like a mask or shaded like a photograph. A handwritten digit, say, is neither."""

    size: tuple[int, int]
    is_blank: bool  # It has one value.
    is_flat: bool  # It has few values, or regions of one value, or is black and white.
    is_shaded: bool  # What it shows is shaded, although its background may be plain.
    is_shaded_all_over: bool


def look_of(content: bytes, limits: Limits) -> Look | None:
    """How a picture looks, or None if it is damaged or too large."""
    try:
        with pixels.DECODING:
            image: Image.Image = pixels.opened(content)
            if (size := image.size)[0] * size[1] > limits.image_megapixels * 1e6:
                return None
            image.draft(None, (4 * _SIDE, 4 * _SIDE))
            image = image.resize((min(size[0], _SIDE), min(size[1], _SIDE)), Image.Resampling.NEAREST)
            is_deep = image.mode.startswith(("I", "F"))
            numbers = np.asarray(image) if is_deep else np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
            greys = None if is_deep else np.asarray(image.convert("RGB")).max(axis=2)
    except pixels.DAMAGE:
        return None
    values, counts = np.unique(numbers, return_counts=True)
    is_even = (numbers[1:, 1:] == numbers[1:, :-1]) & (numbers[1:, 1:] == numbers[:-1, 1:])
    is_drawn = numbers[1:, 1:] != values[counts.argmax()]
    ink = 0.0 if greys is None else _share_of_pure_ink(greys)
    has_regions = bool((is_even & is_drawn).sum() >= 0.6 * is_drawn.sum())
    # A mask of very many regions has a background. A coarse or enlarged photograph has none.
    is_mosaic = len(np.unique(numbers[1:, 1:][is_even])) >= _MANY_REGIONS and 4 * counts.max() < numbers.size
    is_flat = len(values) <= _FEW_VALUES or (has_regions and not is_mosaic) or ink >= 0.75
    is_flat |= bool(counts.max() >= 0.97 * numbers.size)  # A small spot with a soft edge is mostly edge.
    is_all_over = len(values) >= _MANY_VALUES and 4 * int(is_even.sum()) < is_even.size
    return Look(size, len(values) == 1, is_flat, not is_flat and ink < 0.3, not is_flat and is_all_over)


def _share_of_pure_ink(greys: np.ndarray) -> float:
    """In a picture that is mostly black and white: the share of what is drawn that is not grey. Otherwise 0."""
    black, white = int((greys <= _NOISE).sum()), int((greys >= 255 - _NOISE).sum())
    if black + white < 0.75 * greys.size:
        return 0
    return min(black, white) / max(1, greys.size - max(black, white))
