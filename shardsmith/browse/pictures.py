"""The SVG pictures that are served at their own URLs: a sample's tile, and an object's crop."""

import numpy as np
from msgspec.structs import replace
from starlette.datastructures import QueryParams

from shardsmith.browse import assessed
from shardsmith.browse.site import Site
from shardsmith.browse.version import NotFoundError
from shardsmith.formats import values
from shardsmith.pictures import rasters, svg
from shardsmith.pictures.scene import Mark, Scene, colours_for
from shardsmith.pictures.states import TILE, NoPictureError
from shardsmith.records.manifest import EDGES

_TILE_SIDE, _CROP_SIDE = 260, 240
_CONTEXT = 0.15  # How much of its surroundings a crop has on each side.


def tile(site: Site, parameters: QueryParams) -> str:
    own = site.for_version(parameters.get("version", ""))
    part, states, _ = site.sample(parameters.get("id", ""), parameters.get("part"), own)
    scene = states.current(TILE)
    if run := parameters.get("run"):
        scene = assessed.with_predictions(site, scene, states.row, part, run)[0]
    if states.row["width"] and len(box := values.numbers(parameters.get("box", "").split(",")) or ()) == len(EDGES):
        scene = replace(
            scene, marks=(*scene.marks, Mark("wrong", assessed.box_in(dict(zip(EDGES, box, strict=True)), states.row)))
        )
    return svg.drawn(scene, _TILE_SIDE)


def crop(site: Site, parameters: QueryParams) -> str:
    """One object with a little of its surroundings. A label of the whole image gives the whole image."""
    states = site.sample(parameters.get("id", ""), parameters.get("part")).states
    if not (
        item := next((one for one in states.objects if str(one["object_index"]) == parameters.get("object")), None)
    ):
        raise NotFoundError("The sample has no such object.")
    if item["raw_xmin"] is None and item["xmin"] is None:
        scene = states.current(TILE)
        return svg.drawn(
            replace(scene, overlays=tuple(one for one in scene.overlays if one.label == item["label"])), _TILE_SIDE
        )
    scene = Scene(states.row["sample_id"], classes=colours_for([(item["class_id"], item["label"])]))
    try:
        content, turn = states.image()
    except NoPictureError as error:
        return svg.drawn(replace(scene, notice=str(error)), _CROP_SIDE)
    key = "raw_" * (item["xmin"] is None)
    extent = max(abs(item[f"{key}xmax"] - item[f"{key}xmin"]), abs(item[f"{key}ymax"] - item[f"{key}ymin"]), 1)
    longest = max(states.row["width"] or 0, states.row["height"] or 0)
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
