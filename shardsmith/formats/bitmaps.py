"""Masks that a labelling tool gives as a picture, or as an outline with holes."""

import math
from collections.abc import Sequence

import numpy as np

from shardsmith.formats.layout import ReaderContext
from shardsmith.images import masks, pixels, strokes
from shardsmith.model.samples import Box, Polygon, RleMask

Parts = Sequence[Polygon | RleMask]
TOO_LARGE = "its outline and its holes pass limits.image_megapixels or limits.outline_pixels"


def painted_pixels(picture: bytes, context: ReaderContext) -> np.ndarray | None:
    """A picture's opaque pixels or, if all are opaque, its light ones. None if it is too large or cannot be decoded."""
    try:
        image = pixels.opened(picture)
        if image.width * image.height > context.most_pixels:
            return None
        grey, alpha = map(np.asarray, image.convert("RGBA").convert("LA").split())
    except pixels.DAMAGE:
        return None
    is_opaque = alpha.min() == alpha.max() > 0
    levels = grey if is_opaque and (np.ptp(grey) or not image.has_transparency_data) else alpha
    return np.asarray(levels > levels.max() // 2)


def without(parts: Parts, holes: Parts, box: Box, context: ReaderContext) -> RleMask | None:
    """What is left of the parts, which lie in `box`, once the holes are cut out. None if they cannot be drawn."""
    size = max(1, math.ceil(box.x_max)), max(1, math.ceil(box.y_max))
    polygons = [one for one in (*parts, *holes) if not isinstance(one, RleMask)]
    if (
        math.prod(size) > context.most_pixels
        or any(max(map(abs, one), default=0) > context.limits.outline_pixels for one in polygons)
        or sum(map(masks.length_of, polygons)) > context.limits.outline_pixels
    ):
        return None
    bitmap, left, top = strokes.patch_of(masks.strokes_of(parts, *size))
    if not bitmap.size:
        return RleMask((1,), 1, 1, (0, 0))
    columns, tops, bottoms = masks.strokes_of(holes, left + bitmap.shape[1], top + len(bitmap))
    inside = (columns >= left) & (bottoms > top)
    strokes.paint(bitmap, (columns[inside] - left, np.maximum(tops[inside] - top, 0), bottoms[inside] - top), 0)
    return masks.rle_of(bitmap, (left, top))
