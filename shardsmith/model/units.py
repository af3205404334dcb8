"""Converts the coordinates of objects to pixel edges, which are all that the rules and the records know."""

import itertools
import operator

from msgspec.structs import replace

from shardsmith.model.samples import Box, Object, RleMask, Size

# A box in fractions may pass the edge by a wide margin, but not by the image's whole width.
_LARGEST_FRACTION = 2


def from_one_based(item: Object) -> Object:
    """Converts a box from 1-based pixel numbers with inclusive maxima, as in Pascal VOC, to pixel edges."""
    if not (box := item.box):
        return item
    x, y = box.x_min <= box.x_max, box.y_min <= box.y_max
    return replace(item, box=Box(box.x_min - x, box.y_min - y, box.x_max - (not x), box.y_max - (not y)))


def from_fractions(item: Object, size: Size) -> Object:
    """Converts fractions of an image of that size. A box that is in pixels already is only marked."""
    if not item.box:
        return item
    if not item.dropped and is_in_pixels(item.box):
        return replace(item, wrong_units=True)
    item = scaled(item, *size)
    return replace(item, raw=item.box)


def scaled(item: Object, across: float, down: float) -> Object:
    """Scales an object's box, corners, polygons and keypoints. An RLE mask cannot be scaled, and stays as it is."""

    def stretched(points: tuple[float, ...], step: int) -> tuple[float, ...]:
        return tuple(map(operator.mul, points, itertools.cycle((across, down, 1)[:step])))

    box = item.box and Box(*stretched((item.box.x_min, item.box.y_min, item.box.x_max, item.box.y_max), 2))
    mask = tuple(part if isinstance(part, RleMask) else stretched(part, 2) for part in item.mask)
    corners, keypoints = stretched(item.corners, 2), stretched(item.keypoints, 3)
    return replace(item, box=box, mask=mask, corners=corners, keypoints=keypoints, area=None)


def is_in_pixels(box: Box) -> bool:
    """Whether a box that should be in fractions is in pixels. One wild coordinate is not enough to say so."""
    across, down = max(box.x_min, box.x_max), max(box.y_min, box.y_max)
    return max(across, down) > _LARGEST_FRACTION and min(across, down) > 1
