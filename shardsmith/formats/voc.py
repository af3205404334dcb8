"""Pascal VOC: one XML file for each image, and split lists."""

import math
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import values, xml
from shardsmith.formats.fields import fields_of
from shardsmith.formats.folder_pairs import FileKind, find_pairs
from shardsmith.formats.layout import Layout, ReaderContext
from shardsmith.formats.per_image import ForeignFileError, PerImageLayout, image_name, shared_fields
from shardsmith.formats.split_lists import find_lists
from shardsmith.model import geometry
from shardsmith.model.fields import Fields
from shardsmith.model.samples import Annotation, Box, File, Object, Polygon
from shardsmith.sources.tree import Tree
from shardsmith.strings.text import decode_head, normal_name, normal_path

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_CORNERS = tuple(f"{axis}_{one}" for one in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy")
_OF_AN_IMAGE = {"folder", "filename", "path", "size", "segmented", "object", "objects"}
_OF_AN_OBJECT = {"name", "bndbox", "robndbox", "polygon", "difficult", "truncated", "score", "confidence", "part"}
_UNSET = ("Unspecified", "Unknown")  # What labelImg writes for a pose and for a database.


@dataclass(frozen=True, kw_only=True)
class VocLayout(PerImageLayout):
    def annotation(self, content: bytes, file: File) -> Annotation:
        root = xml.parse(content, self.source.encoding, file.path, self.context.limits.nesting)
        if xml.tag_of(root) != "annotation":
            raise ForeignFileError(f"its root element is <{xml.tag_of(root)}>, not <annotation>")
        fields, name = xml.children_of(root), ""
        with suppress(DataError):  # The XML file's own name usually finds the image without it.
            name = image_name(xml.text_of(fields.get("filename")))
        sides = xml.children_of(fields.get("size"))
        size = values.size(xml.text_of(sides.get("width")), xml.text_of(sides.get("height")))
        annotation = Annotation(file.path, tuple(_objects(root)), fields=_fields(fields, _OF_AN_IMAGE))
        return replace(annotation, declared_size=size, must_declare_size=True, image_name=name)


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    def sniff(head: bytes) -> str | None:
        text = decode_head(head, source.encoding)
        if xml.root_tag(text) != "annotation":
            return None
        return normal_path(match[1].strip()) if (match := re.search("<filename>([^<]*)<", text)) else ""

    kind = FileKind("Pascal VOC", "xml", sniff, usual=("annotations", "jpegimages"))
    if (pairs := find_pairs(tree, kind)) is None:
        return None
    return VocLayout(**shared_fields(kind, pairs, find_lists(tree, source, pairs.folders), source, context))


def _objects(root: xml.Element) -> Iterator[Object]:
    """The objects in a file: every element that holds a box, however nested. A `<part>` is marked as dropped."""
    for tag, element in xml.tagged(root.iter(), "object", "bndbox"):
        if tag == "object" and (len(element) or element.attrib or xml.text_of(element)):
            children = xml.tagged(element, "name", "bndbox")
            boxes = [child for kind, child in children if kind == "bndbox"]
            if len(children) - len(boxes) > 1:
                yield Object("", str(element.sourceline), fault="the object has several <name> tags")
            else:
                yield from (_object(element, box) for box in boxes) if boxes else [_object(element, None)]
        elif tag == "bndbox":
            holder = element.getparent()
            if holder is not None and xml.tag_of(holder) == "part":
                name = normal_name(xml.text_of(xml.children_of(holder).get("name")))
                yield Object(name, str(holder.sourceline), ignored=True, dropped=True)
            elif holder is not None and xml.tag_of(holder) != "object":
                yield _object(holder, element)


def _object(element: xml.Element, bndbox: xml.Element | None) -> Object:
    fields, edges = xml.children_of(element), xml.children_of(bndbox)
    found, fault = values.read_numbers({edge: xml.text_of(edges.get(edge)) for edge in _EDGES})
    box = Box(*found) if found else None
    corners = geometry.turned(box, _rotation(fields.get("attributes"))) if box else ()
    if bndbox is None:
        corners, fault = _turned(fields["robndbox"]) if "robndbox" in fields else ((), "the object has no <bndbox>")
    return values.boxed(
        normal_name(xml.text_of(fields.get("name"))),
        str(element.sourceline),
        box,
        fault,
        corners,
        difficult=values.flag(xml.text_of(fields.get("difficult"))),
        truncated=values.flag(xml.text_of(fields.get("truncated"))),
        score=values.number(xml.text_of(fields.get("score")) or xml.text_of(fields.get("confidence"))),
        has_outline=bool(outline := xml.children_of(fields.get("polygon"))),
        mask=_polygon(outline) if outline else (),
        fields=_fields(fields, _OF_AN_OBJECT | {"type"} if "robndbox" in fields else _OF_AN_OBJECT),
    )


def _fields(children: Mapping[str, xml.Element], used: Set[str]) -> Fields:
    """The fields of an image or an object: its tags that are not `used`, and the attributes that CVAT lists."""
    further = {tag: _content(children[tag]) for tag in sorted(children.keys() - used - {"attributes"})}
    for one in map(xml.children_of, children.get("attributes", ())):
        if "name" in one and "value" in one and one["name"].text not in ("rotation", "keyframe"):
            further[one["name"].text or ""] = _content(one["value"])
    return fields_of(further, is_untyped=True) if any(further.values()) else ()


def _content(element: xml.Element) -> object:
    """An element's text or, if it has children, theirs. One that holds objects has no content of its own."""
    if not len(element):
        return "" if element.text in _UNSET else element.text
    children = xml.children_of(element)
    if "object" in children or "bndbox" in children:
        return None
    return {tag: content for tag, child in sorted(children.items()) if (content := _content(child))}


def _polygon(fields: Mapping[str, xml.Element]) -> tuple[Polygon, ...]:
    """The outline that Roboflow writes as `<x1>`, `<y1>`, `<x2>` and so on."""
    keys = (f"{axis}{number}" for number in range(1, (len(fields) + 1) // 2 + 1) for axis in "xy")
    found = values.numbers([xml.text_of(fields.get(key)) for key in keys])
    return (tuple(found),) if found else ()


def _turned(robndbox: xml.Element) -> tuple[Polygon, str]:
    """The corners of a turned box, or a fault. DIOR-R gives corners; roLabelImg a centre, a size and radians."""
    fields = xml.children_of(robndbox)
    keys = _CORNERS if _CORNERS[0] in fields else ("cx", "cy", "w", "h", "angle")
    found, fault = values.read_numbers({key: xml.text_of(fields.get(key)) for key in keys})
    if fault or keys is _CORNERS:
        return tuple(found), fault
    return geometry.rotated(
        geometry.corners(geometry.centred(*found[:4])), found[0], found[1], math.degrees(found[4] % math.tau)
    ), ""


def _rotation(attributes: xml.Element | None) -> float | None:
    """The box's angle, if it has one. CVAT exports a turned box upright, with its angle among the attributes."""
    for fields in map(xml.children_of, () if attributes is None else attributes):
        if "name" in fields and fields["name"].text == "rotation":
            return values.number(xml.text_of(fields.get("value")))
    return None
