"""The shapes of an image in CVAT's XML."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardsmith.formats import groups, values, xml
from shardsmith.formats.fields import fields_of
from shardsmith.formats.layout import ReaderContext
from shardsmith.images import masks
from shardsmith.model import geometry
from shardsmith.model.samples import Box, Object, Polygon, Pose, RleMask
from shardsmith.strings.text import normal_name

_MOST_LAYERS = 1 << 31  # CVAT keeps `z_order` in 32 bits.

_Shape = tuple[Box | None, Polygon | RleMask | None, str]


def object_of(shape: xml.Element, known: set[str], poses: Mapping[str, Pose], context: ReaderContext) -> Object:
    label, line = normal_name(shape.get("label", "")), str(shape.sourceline)
    attributes = attributes_of(shape)
    fields = groups.flags_of({"score": shape.get("score")} | attributes)
    fields |= {"undeclared": bool(known and label) and label not in known}
    occluded = {"occluded": values.flag(shape.get("occluded"))} if shape.get("occluded") else {}
    fields["fields"] = fields_of(occluded | attributes, is_untyped=True)
    if "\ufffd" in label + "".join(one.get("label", "") for one in shape):
        fault = "its label is not in the expected encoding; name the source's `encoding:`"
        return values.boxed(label, line, None, fault, **fields)
    if shape.tag == "polyline":
        return Object(label, line, no_area="polyline")
    if shape.tag == "points":
        return groups.points(label, line, "points", _points(shape), _visibility(shape))
    if shape.tag == "skeleton":
        nodes = [
            (normal_name(one.get("label", "")), _points(one), _visibility(one)) for one in shape.iterfind("points")
        ]
        return groups.skeleton(label, line, nodes, poses.get(label), **fields)
    box, mask, fault = (None, None, "") if shape.tag == "tag" else _shape(shape, context)
    corners = geometry.turned(box, values.number(shape.get("rotation"))) if box and shape.tag == "box" else ()
    if isinstance(mask, RleMask) and box and not box.area:
        return Object(label, line, no_area="blank mask")
    layer = int(values.number(shape.get("z_order")) or 0)
    layer = max(-_MOST_LAYERS, min(layer, _MOST_LAYERS))
    return values.boxed(label, line, box, fault, corners, layer=layer, **context.outline(mask), **fields)


def _shape(shape: xml.Element, context: ReaderContext) -> _Shape:
    def read(*keys: str) -> tuple[list[float], str]:
        return values.read_numbers({key: shape.get(key, "0" if key == "rotation" else "") for key in keys})

    match shape.tag:
        case "box":
            found, fault = read("xtl", "ytl", "xbr", "ybr", "rotation")
            return (None, None, fault) if fault else (Box(*found[:4]), None, "")
        case "ellipse":
            found, fault = read("cx", "cy", "rx", "ry", "rotation")
            return (None, None, fault) if fault else (*geometry.ellipse(*found), "")
        case "polygon":
            if not (points := _points(shape)):
                return None, None, "its `points` are not pairs of numbers"
            return geometry.envelope([points]), points, ""
        case "cuboid":
            found, fault = read(
                *(f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "tr", "bl", "br") for axis in "xy")
            )
            return geometry.envelope([found]), None, fault
        case "mask":
            found, fault = read("left", "top", "width", "height")
            return (None, None, fault) if fault else _mask(context, shape.get("rle", ""), *map(int, found))
    return None, None, f"<{xml.tag_of(shape)}> is not a known shape"


def _mask(context: ReaderContext, rle: str, left: int, top: int, width: int, height: int) -> _Shape:
    # CVAT counts runs row by row, and RleMask column by column. So these runs describe the transposed mask.
    turned = RleMask(tuple(map(int, values.numbers(rle.split(",")) or ())), height, width)
    if not masks.is_whole(turned) or max(width * height, abs(left), abs(top)) > context.most_pixels:
        return None, None, "its `rle` does not fill its `width` and `height`"
    runs = masks.rle_of(np.transpose(masks.bitmap_of(turned)), (left, top))
    return masks.envelope_of(runs), runs, ""


def _points(shape: xml.Element) -> Polygon:
    """The shape's `points` as a polygon. It is empty unless they are pairs of numbers."""
    found = values.numbers(re.split("[;,]", shape.get("points", "").strip().rstrip(";"))) or ()
    return () if len(found) % 2 else tuple(found)


def attributes_of(shape: xml.Element) -> dict[str, Any]:
    return {one.get("name", ""): one.text for one in shape.iterfind("attribute")}


def _visibility(shape: xml.Element) -> int:
    if values.flag(shape.get("outside")):
        return groups.UNLABELLED
    return groups.HIDDEN if values.flag(shape.get("occluded")) else groups.VISIBLE


def group_of(shape: xml.Element) -> str:
    """The shape's group id, or "" if it has none. CVAT writes 0 for no group."""
    return "" if (group := shape.get("group_id", "").strip()) == "0" else group
