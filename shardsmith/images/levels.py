"""Measures which values a deep image uses, and maps a range of values to 8 bits."""

import math

import numpy as np

from shardsmith.model.samples import Levels, PixelRange

_STRAY_SHARE = 100  # At most one pixel in so many is left out at each end.
_SPOT_PIXELS, _SPOT_SHARE = 16, 10_000  # A spot of hot pixels has up to 16, or one in 10,000 if that is more.
# Tools fill gaps with these values without declaring them. The second kind may also be a real black or white.
_FILLS = (-9999, -32767, -32768, -99999, -(2**31), 2**31 - 1, 2**32 - 1)
_POSSIBLE_FILLS = (0, -1, -999, 32767, 65535)
_HUGE = 1e30
_FAR = 8  # A possible fill counts as a fill if it lies this many times the other values' span away from them.


def levels_of(values: np.ndarray, has_data: np.ndarray) -> Levels:
    """The lowest and the highest value over all bands. Both arrays have a row, a column and a band."""
    ends = [_ends(values[..., band], has_data[..., band]) for band in range(values.shape[2])]
    return Levels(min(low for low, _ in ends), max(high for _, high in ends), values.dtype.kind != "f")


def in_range(values: np.ndarray, has_data: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """Divides the range into 256 equal steps. A pixel without data becomes black."""
    low, high = pixel_range
    result = np.zeros(values.shape, np.uint8)
    for band in range(values.shape[2]):
        kept = values[..., band][has_data[..., band]].astype(np.float64).clip(low, high)
        result[..., band][has_data[..., band]] = np.minimum((kept - low) * 256 / (high - low), 255)
    return result


def own_range(levels: Levels) -> PixelRange:
    """The range that shows one image best, for its preview and its perceptual hash."""
    return (levels.low, levels.high) if levels.low < levels.high else (0, 65535)


def _ends(band: np.ndarray, has_data: np.ndarray) -> tuple[float, float]:
    """A band's lowest and highest value, without fills and hot or dead pixels.

    A small dark or bright object still counts, since its pixels lie together.
    """
    counts = _without_fills(band, has_data)
    if not (values := band[counts]).size:
        return math.inf, -math.inf
    stray = values.size // _STRAY_SHARE
    low, high = _ranked(values, stray), _ranked(values, -1 - stray)
    whole = _over_squares(np.logical_and, counts)
    if (spot := max(_SPOT_PIXELS, values.size // _SPOT_SHARE)) < np.count_nonzero(whole):
        least, most = (_over_squares(combine, band)[whole] for combine in (np.minimum, np.maximum))
        # One stray pixel inside such an object lies in four squares.
        if (dark := least[most < low]).size > spot:
            low = _ranked(dark, max(4, dark.size // _STRAY_SHARE))
        if (bright := most[least > high]).size > spot:
            high = _ranked(bright, -1 - max(4, bright.size // _STRAY_SHARE))
    return low, high


def _without_fills(band: np.ndarray, has_data: np.ndarray) -> np.ndarray:
    counts = has_data & ~np.isin(band, _FILLS, kind="sort") if band.dtype.str[1:] != "u2" else has_data
    if band.dtype.kind == "f":
        counts = counts & (np.abs(band) < np.float64(_HUGE))
    is_possible = np.isin(band, _POSSIBLE_FILLS, kind="sort") & counts
    if is_possible.any() and (others := band[counts & ~is_possible]).size:
        stray = others.size // _STRAY_SHARE
        low, high = _ranked(others, stray), _ranked(others, -1 - stray)
        far = [fill for fill in _POSSIBLE_FILLS if 0 < _FAR * (high - low) < max(low - fill, fill - high)]
        counts = counts & ~np.isin(band, far, kind="sort")
    return counts


def _over_squares(combine: np.ufunc, band: np.ndarray) -> np.ndarray:
    """Combines the pixels of every square of two by two."""
    rows = combine(band[1:], band[:-1])
    return np.asarray(combine(rows[:, 1:], rows[:, :-1]))


def _ranked(values: np.ndarray, rank: int) -> float:
    return float(np.partition(values, rank)[rank])
