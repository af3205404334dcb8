"""The part of an image that is embedded for an object."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

_CONTEXT, _MARGIN = 1.2, 8


def square_of(image: Image.Image, box: Sequence[float] | None, side: int) -> np.ndarray:
    """A square picture of the whole image, or of a box with its surroundings.

    An oblong box is made square partly by stretching it, and partly by taking in more of its surroundings.
    """
    region = None
    if box:
        left, top, right, bottom = box
        longer = max(right - left, bottom - top)
        x, y = (left + right) / 2, (top + bottom) / 2
        across, down = ((math.sqrt(one * longer) * _CONTEXT + _MARGIN) / 2 for one in (right - left, bottom - top))
        region = (max(0, x - across), max(0, y - down), min(image.width, x + across), min(image.height, y + down))
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC, region, reducing_gap=3))
