"""LabelMe: one JSON file for each image, with shapes or flags, and perhaps the image itself."""

import math
import re
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import bitmaps, groups, values
from shardsmith.formats.fields import fields_of
from shardsmith.formats.folder_pairs import FileKind, find_pairs
from shardsmith.formats.label_kinds import Found, labels_in
from shardsmith.formats.layout import Layout, ReaderContext
from shardsmith.formats.per_image import ForeignFileError, PerImageLayout, image_name, shared_fields
from shardsmith.formats.split_lists import find_lists
from shardsmith.formats.values import listed, mapping
from shardsmith.images import masks
from shardsmith.images.fetch import from_base64
from shardsmith.model import geometry
from shardsmith.model.samples import Annotation, Box, Embedded, File, LabelKind, Object, Polygon, RleMask
from shardsmith.sources.tree import Tree
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import decode_head, quoted

_BACKGROUND = ("_background_", "__background__")
_IGNORE = "__ignore__"
_TURNED = ("rotation", "oriented_rectangle")
_POLYGONS = ("polygon", "quadrilateral", *_TURNED)
_OF_AN_IMAGE = (
    *("version", "flags", "shapes", "imagePath", "imageData", "imageWidth", "imageHeight", "lineColor", "fillColor"),
)
_OF_A_SHAPE = (
    *("label", "points", "shape_type", "flags", "attributes", "group_id", "mask", "difficult", "direction"),
    *("line_color", "fill_color"),
)


@dataclass(frozen=True, kw_only=True)
class LabelMeLayout(PerImageLayout):
    def annotation(self, content: bytes, file: File) -> Annotation:
        document = load_json(content, self.source.encoding, file.path, self.context.limits.nesting)
        if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
            is_ours = isinstance(document, dict) and ("imagePath" in document or "shapes" in document)
            raise (DataError if is_ours else ForeignFileError)("it has no list of `shapes`")
        if self.label_kind is LabelKind.TAGS:
            objects = tuple(_ignored(Object(flag, "flags")) for flag in _set_flags(document))
        else:
            objects = self._objects(list(map(mapping, document["shapes"])))
        data = document.get("imageData")
        flags = {} if self.label_kind is LabelKind.TAGS else mapping(document.get("flags"))
        return Annotation(
            file.path,
            image_name=image_name(values.name(document.get("imagePath"))),
            embedded=Embedded(file, len(data) * 3 // 4) if data and isinstance(data, str) else None,
            declared_size=values.size(document.get("imageWidth"), document.get("imageHeight")),
            objects=objects,
            fields=fields_of(flags | document, _OF_AN_IMAGE),
        )

    def _objects(self, shapes: list[dict[str, Any]]) -> tuple[Object, ...]:
        """The objects for the shapes. These are drawn in order, so background and ignore cover only earlier ones."""
        items, layer = [], 0
        for number, shape in enumerate(shapes):
            item = self._shape(shape, f"shapes[{number}]")
            flags = groups.flags_of(
                {key: shape.get(key) for key in ("score", "difficult")} | mapping(shape.get("flags"))
            )
            fields = fields_of(shape | mapping(shape.get("attributes")) | mapping(shape.get("flags")), _OF_A_SHAPE)
            items.append(_ignored(replace(item, layer=layer + (item.label == _IGNORE), fields=fields, **flags)))
            layer += 2 * (item.label == _IGNORE)
        members, holes = [], list[Object]()
        for shape, item in zip(reversed(shapes), reversed(items), strict=True):
            if item.label in _BACKGROUND and item.box and len(items) <= self.context.limits.objects_per_image:
                holes.append(item)
            else:
                item = self._cut(item, holes) if holes else item
                members.append((values.name(shape.get("group_id")), replace(item, **self.context.outline(*item.mask))))
        return groups.objects_of(reversed(members), self.context)

    def _cut(self, item: Object, holes: list[Object]) -> Object:
        """The shape without the holes. A plain box stays as it is, since it does not say which pixels it means."""
        if not (box := item.box) or not (item.mask or item.ignored):
            return item
        if not (
            over := [part for hole in holes if hole.box and geometry.overlap(box, hole.box) for part in _area(hole)]
        ):
            return item
        whole, left = (bitmaps.without(_area(item), parts, box, self.context) for parts in ((), over))
        if whole is None or left is None:
            return values.boxed(item.label, item.location, None, bitmaps.TOO_LARGE)
        if left == whole:
            return item
        if not (rest := masks.envelope_of(left)).area:
            return replace(item, raw=None, box=None, mask=(), corners=(), no_area="blank mask")
        if rest == masks.envelope_of(whole):
            return replace(item, mask=(left,))
        return replace(item, raw=rest, box=rest, mask=(left,), corners=())

    def _shape(self, shape: dict[str, Any], location: str) -> Object:
        label, kind = values.name(shape.get("label")), values.name(shape.get("shape_type")) or "polygon"
        if kind in ("line", "linestrip"):
            return Object(label, location, no_area=kind)
        if kind in ("point", "points"):
            visibility = groups.HIDDEN if values.flag(mapping(shape.get("flags")).get("occluded")) else groups.VISIBLE
            return groups.points(label, location, kind, values.points(shape.get("points")), visibility)
        if not (points := values.points(shape.get("points"))):
            return values.boxed(label, location, None, "its `points` are not pairs of numbers")
        box: Box | None
        mask: Polygon | RleMask | None = None
        if kind == "circle" and len(points) == 4:
            radius = math.dist(points[:2], points[2:])
            box, mask = geometry.ellipse(points[0], points[1], radius, radius)
        elif kind == "mask" and len(points) == 4:
            origin = (int(min(points[::2])), int(min(points[1::2])))
            limit = self.context.most_pixels
            mask = (
                masks.rle_from_png(from_base64(shape.get("mask")), limit, origin)
                if max(map(abs, origin)) < limit
                else None
            )
            if mask is None:
                return values.boxed(label, location, None, "its `mask` is not a picture")
            if not (box := masks.envelope_of(mask)).area:
                return Object(label, location, no_area="blank mask")
        elif kind == "rectangle" or kind in _POLYGONS:
            box, mask = geometry.envelope([points]), points if kind in _POLYGONS else None
        else:
            return values.boxed(
                label, location, None, f"a {quoted(kind)} of {len(points) // 2} points is not a known shape"
            )
        corners = points if kind in _TURNED and len(points) == 8 else ()
        return values.boxed(label, location, box, "", corners, mask=(mask,) if mask else ())


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    has_flags = False

    def sniff(head: bytes) -> str | None:
        nonlocal has_flags
        # With sorted keys, the embedded image comes before the shapes.
        if not re.search(r'"(shapes|imageData|imagePath)"\s*:', text := decode_head(head, source.encoding)):
            return None
        has_flags |= bool(re.search(r'"flags"\s*:\s*\{\s*"|"shapes"\s*:\s*\[\s*\]', text))
        return ""

    kind = FileKind("LabelMe", "json", sniff, embeds_images=True)
    if (pairs := find_pairs(tree, kind)) is None:
        return None
    found = labels_in(tree, pairs.folders, _labels_of, source, context) if has_flags else {}
    if (label_kind := context.best_kind(found)) is LabelKind.TAGS:
        notes = ["Left unused: the shapes. They are for --task detection."] * (LabelKind.SHAPES in found)
    else:
        notes = ["The flags of images are fields. For --task multilabel, they are the classes."] * (
            LabelKind.TAGS in found
        )
    pairs = pairs._replace(notes=(*pairs.notes, *notes))
    fields = shared_fields(kind, pairs, find_lists(tree, source, pairs.folders), source, context)
    fields["label_kind"] = label_kind
    return LabelMeLayout(**fields)


def _labels_of(document: dict[str, Any]) -> Found:
    yield from ((LabelKind.TAGS, flag) for flag in _set_flags(document))
    yield from [(LabelKind.SHAPES, "")] if listed(document.get("shapes")) else []


def _set_flags(owner: dict[str, Any]) -> list[str]:
    return [
        name for key, value in mapping(owner.get("flags")).items() if values.flag(value) and (name := values.name(key))
    ]


def _ignored(item: Object) -> Object:
    """Marks an item that has LabelMe's label for what is to be ignored."""
    return replace(item, ignored=True, dropped=True) if item.label == _IGNORE and not item.fault else item


def _area(item: Object) -> bitmaps.Parts:
    return item.mask or ([geometry.corners(item.box)] if item.box else [])
