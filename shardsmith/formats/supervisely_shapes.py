"""The objects of a Supervisely annotation. Whole coordinates are pixel indexes, so a box includes its last pixel."""

import math
import zlib
from contextlib import suppress
from typing import Any

from shardsmith.formats import bitmaps, groups, values
from shardsmith.formats.layout import ReaderContext
from shardsmith.formats.values import listed, mapping
from shardsmith.images import masks
from shardsmith.images.fetch import from_base64
from shardsmith.model import geometry
from shardsmith.model.samples import Box, Object, Polygon, RleMask
from shardsmith.strings.text import quoted

_NOT_POINTS = "its `points` are not pairs of numbers"


def shape_object(
    label: str, location: str, kind: str, given: dict[str, Any], node_names: dict[str, str], context: ReaderContext
) -> Object:
    """The object for one shape. `node_names` has the name for each id of a graph's nodes."""
    points = given.get("points")
    exterior = values.points(points.get("exterior") if isinstance(points, dict) else points)
    match kind:
        case "point":
            return groups.points(label, location, kind, exterior)
        case "line":
            return Object(label, location, no_area=kind)
        case "graph":
            nodes = [
                (node_names.get(key) or key, _position(node), 0 if mapping(node).get("disabled") else groups.VISIBLE)
                for key, node in mapping(given.get("nodes")).items()
            ]
            return groups.skeleton(label, location, nodes, None)
        case "bitmap" | "alpha_mask":
            return _bitmap(label, location, mapping(given.get("bitmap")), context)
        case "polygon" | "multipolygon":
            return _polygons(label, location, [points] if kind == "polygon" else listed(given.get("parts")), context)
        case "cuboid_2d":
            exterior = values.points([mapping(one).get("loc") for one in mapping(given.get("vertices")).values()])
        case "rectangle" | "oriented_bbox" | "cuboid":
            exterior = exterior if len(exterior) == 4 or kind == "cuboid" else ()
        case _:
            return values.boxed(label, location, None, f"{quoted(kind)} is not a known shape")
    if not (box := _box(exterior)):
        return values.boxed(label, location, None, _NOT_POINTS)
    radians, fault = values.read_numbers({"angle": given.get("angle") or 0})
    return values.boxed(
        label, location, box, fault, () if fault else geometry.turned(box, math.degrees(radians[0] % math.tau))
    )


def _position(node: Any) -> Polygon:
    return values.points([mapping(node).get("loc")])


def _box(points: Polygon) -> Box | None:
    if not (box := geometry.envelope([points])) or any(value % 1 for value in points):
        return box
    return Box(box.x_min, box.y_min, box.x_max + 1, box.y_max + 1)


def _polygons(label: str, location: str, parts: list[Any], context: ReaderContext) -> Object:
    outlines: list[Polygon | RleMask] = []
    corners: list[float] = []
    for part in map(mapping, parts or [None]):
        exterior, holes = values.points(part.get("exterior")), list(map(values.points, listed(part.get("interior"))))
        if not (box := _box(exterior)) or not all(holes):
            return values.boxed(label, location, None, _NOT_POINTS)
        if not (outline := bitmaps.without([exterior], holes, box, context) if holes else exterior):
            return values.boxed(label, location, None, bitmaps.TOO_LARGE)
        outlines.append(outline)
        corners += geometry.corners(box)
    return values.boxed(label, location, geometry.envelope([corners]), **context.outline(*outlines))


def _bitmap(label: str, location: str, given: dict[str, Any], context: ReaderContext) -> Object:
    origin, picture = values.points([given.get("origin")]), from_base64(given.get("data"))
    if not origin or max(map(abs, origin)) > context.most_pixels:
        return values.boxed(label, location, None, "its `origin` is not a place in the image")
    with suppress(zlib.error):  # Some exports have the PNG as it is.
        picture = zlib.decompressobj().decompress(picture, context.limits.annotation_bytes)
    if (painted := bitmaps.painted_pixels(picture, context)) is None:
        return values.boxed(label, location, None, "its `bitmap` is not a picture within limits.image_megapixels")
    if not painted.any():
        return Object(label, location, no_area="blank mask")
    runs = masks.rle_of(painted, (int(origin[0]), int(origin[1])))
    return values.boxed(label, location, masks.envelope_of(runs), **context.outline(runs))
