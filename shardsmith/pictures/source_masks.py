"""A class mask as its source has it, over its image."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace
from PIL import Image, ImageFilter

from shardsmith.pictures import rasters
from shardsmith.pictures.scene import BEFORE, Scene, colours_for

_UNKNOWN = "no class"


def with_mask(
    scene: Scene, masks: Mapping[str, np.ndarray], unknown: np.ndarray, class_ids: Mapping[str, int]
) -> Scene:
    """The scene with the masks drawn on it. Pixels with no class are red, and widened so that a single one shows."""
    colours = colours_for((class_ids.get(name), name) for name in masks)
    overlays = list(rasters.overlays(masks, colours))
    if unknown.any():
        wider = Image.fromarray(unknown.astype(np.uint8)).filter(
            ImageFilter.MaxFilter(3 + 2 * (max(unknown.shape) // 400))
        )
        overlays.append(replace(rasters.highlight(np.asarray(wider), BEFORE), label=_UNKNOWN))
        colours[_UNKNOWN] = BEFORE
    return replace(scene, classes=colours, overlays=tuple(overlays), marks=())
