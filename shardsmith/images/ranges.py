"""Chooses the one range of values that all deep images of a source share, and tells which images it would spoil."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from shardsmith.model.samples import Levels, PixelRange

Values = np.ndarray | float
"""A value of one image, or of each of many."""

_LEAST_GREYS, _GOOD_GREYS = 8, 32
_CONTRAST_WEIGHT = 1 / 20  # One image is given up only if that gives more than 20 others a good contrast.
_TOLERANCE = 0.05  # The share of a range by which an image may pass it.
_MARGIN = 0.1  # Room for the images that come later.
_USUAL_HIGHS = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16)))


def is_clipped(low: Values, high: Values, pixel_range: PixelRange) -> np.ndarray:
    slack = _TOLERANCE * (pixel_range[1] - pixel_range[0])
    return np.asarray((low < pixel_range[0] - slack) | (high > pixel_range[1] + slack))


def is_flattened(low: Values, high: Values, is_whole: Values, pixel_range: PixelRange) -> np.ndarray:
    """Whether the range would leave an image too few greys.

    A blank image has no contrast to lose, and one of whole numbers needs no more greys than it has values.
    """
    needed = np.where(is_whole, np.minimum(_LEAST_GREYS, high - low), _LEAST_GREYS)
    return np.asarray((low < high) & (greys(low, high, pixel_range) < needed))


def greys(low: Values, high: Values, pixel_range: PixelRange) -> np.ndarray:
    """How many of the 256 greys lie between two values."""
    inside = np.clip(high, *pixel_range) - np.clip(low, *pixel_range)
    return np.asarray(inside * 256 / (pixel_range[1] - pixel_range[0]))


def range_for(images: Sequence[Levels]) -> PixelRange:
    """The range that keeps the most images. It covers them all, unless a few lie so far out that it spoils the rest."""
    rows = [(one.low, one.high, one.is_whole) for one in images if one.low <= one.high]
    lows, highs, is_whole = np.array(rows or [(0, 65535, True)], np.float64).T

    def merit(candidate: PixelRange) -> tuple[float, float, float]:
        kept = ~(is_clipped(lows, highs, candidate) | is_flattened(lows, highs, is_whole, candidate))
        good = kept & (greys(lows, highs, candidate) >= _GOOD_GREYS)
        return float(kept.sum() + _CONTRAST_WEIGHT * good.sum()), candidate[1] - candidate[0], candidate[0]

    left_out = [0, *(2**power for power in range((len(lows) // 2).bit_length()))]
    ends = itertools.product(np.sort(lows)[left_out].tolist(), np.sort(highs)[::-1][left_out].tolist())
    return max({around(low, high) for low, high in ends if low <= high}, key=merit)


def around(low: float, high: float) -> PixelRange:
    """A range that covers the values from `low` to `high`.

    It is a sensor's usual range, if they fill half of one. Otherwise it is their own, with a margin and rounded.
    """
    for usual in _USUAL_HIGHS:
        if low >= 0 and high <= usual and (high - low >= usual / 2 or (low == high and usual > 1)):
            return 0.0, float(usual)
    margin = _MARGIN * (high - low or abs(high))
    digits = 1 - math.floor(math.log10(margin))
    return max(round(low - margin, digits), 0.0 if low >= 0 else -math.inf), round(high + margin, digits)


def shown(pixel_range: PixelRange) -> str:
    """A range as a config spells it."""
    return "[{:.15g}, {:.15g}]".format(*pixel_range)
