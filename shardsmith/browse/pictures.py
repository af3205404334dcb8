"""The pictures that have an address of their own, and the picture of a mask as its source has it."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace
from PIL import Image

from shardsmith.browse import assessed
from shardsmith.browse.site import Site
from shardsmith.browse.version import NotFoundError, Version
from shardsmith.config.model import Limits
from shardsmith.formats import values
from shardsmith.images import class_masks, pixels
from shardsmith.model.samples import MaskReading
from shardsmith.pictures import rasters, svg
from shardsmith.pictures.scene import COLOURS, Mark, Scene, colours_for
from shardsmith.pictures.states import TILE, NoPictureError, Row
from shardsmith.records.manifest import EDGES

_TILE_SIDE, _CROP_SIDE, _MASK_SIDE = 260, 240, 1400
_CONTEXT = 0.15  # How much of its surroundings a crop has on each side.


def tile(site: Site, parameters: Mapping[str, str]) -> str:
    version = site.version_named(parameters.get("version", ""))
    states = version.sample(parameters.get("part", ""), parameters.get("id", "")).states
    scene = states.current(TILE)
    if run := parameters.get("run"):
        scene = assessed.with_predictions(site, scene, states.row, parameters["part"], run)[0]
    if states.row["width"] and len(box := values.numbers(parameters.get("box", "").split(",")) or ()) == len(EDGES):
        scene = replace(
            scene, marks=(*scene.marks, Mark("wrong", assessed.box_in(dict(zip(EDGES, box, strict=True)), states.row)))
        )
    return svg.drawn(scene, 400 if "version" in parameters else _TILE_SIDE)


def crop(site: Site, parameters: Mapping[str, str]) -> str:
    """One object with a little of its surroundings. A label of the whole image gives the whole image."""
    states = site.version.sample(parameters.get("part", ""), parameters.get("id", "")).states
    if not (
        item := next((one for one in states.objects if str(one["object_index"]) == parameters.get("object")), None)
    ):
        raise NotFoundError("The sample has no such object.")
    if item["raw_xmin"] is None:
        scene = states.current(TILE)
        return svg.drawn(
            replace(scene, overlays=tuple(one for one in scene.overlays if one.label == item["label"])), _TILE_SIDE
        )
    scene = Scene(states.row["sample_id"], classes=colours_for([(item["class_id"], item["label"])]))
    try:
        content, turn = states.image()
    except NoPictureError as error:
        return svg.drawn(replace(scene, notice=str(error)), _CROP_SIDE)
    extent = max(abs(item["raw_xmax"] - item["raw_xmin"]), abs(item["raw_ymax"] - item["raw_ymin"]), 1)
    longest = max(
        states.row["source_width"] or states.row["width"] or 0, states.row["source_height"] or states.row["height"] or 0
    )
    if not (found := rasters.decoded(content, round((longest or 4000) * min(2, _CROP_SIDE / extent)) + 1, turn=turn)):
        return svg.drawn(replace(scene, notice="The image cannot be decoded"), _CROP_SIDE)
    image, size = found
    edges = np.clip(states.edges(item, size, is_raw=item["xmin"] is None) or (), 0, 1).reshape(2, 2) * image.size
    side = max(np.ptp(edges, axis=0).max() * (1 + 2 * _CONTEXT), 8)
    start, end = np.floor((edges.mean(0) - side / 2).clip(0)), np.ceil(np.minimum(edges.mean(0) + side / 2, image.size))
    image = image.crop((*start, *end))
    image.thumbnail((_CROP_SIDE, _CROP_SIDE))
    mark = Mark("other", tuple(((edges - start) / (end - start)).ravel().tolist()))
    return svg.drawn(
        replace(scene, image=rasters.as_jpeg(image, TILE.most_bytes), size=image.size, marks=(mark,)), _CROP_SIDE
    )


def source_mask(version: Version, row: Row) -> Scene:
    """A mask file as it is now, with a colour for each of its commonest values."""
    scene = Scene(row["annotation"], title="The values in the mask file, as it is now")
    try:
        found = class_masks.decoded(
            version.source_file(row, row["annotation"]), MaskReading.INDEXES, Limits(image_megapixels=40)
        )
    except NoPictureError:
        return replace(scene, notice="The mask is no longer where it was in the source")
    except pixels.DAMAGE:
        return replace(scene, notice="The mask cannot be decoded")
    size = (found.numbers.shape[1], found.numbers.shape[0])
    scale = min(1, _MASK_SIDE / max(size))
    numbers = class_masks.nearest(found.numbers, (max(1, round(size[0] * scale)), max(1, round(size[1] * scale))))
    common = sorted(number for number, _ in class_masks.count_numbers(numbers).most_common(len(COLOURS)))
    masks = {class_masks.shown(found.value_of(number)): numbers == number for number in common}
    colours = colours_for(enumerate(masks))
    black = pixels.encoded(Image.new("L", (1, 1)), "PNG")
    return replace(scene, image=black, size=size, classes=colours, overlays=tuple(rasters.overlays(masks, colours)))
