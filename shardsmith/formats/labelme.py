"""LabelMe: one JSON file for each image, with shapes and perhaps the image itself."""

import math
import re
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shardsmith import geometry
from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import values
from shardsmith.formats.folder_pairs import FileKind, find_pairs
from shardsmith.formats.layout import Layout, ReaderContext
from shardsmith.formats.per_image import ForeignFileError, PerImageLayout, image_name, shared_fields
from shardsmith.formats.split_lists import find_lists
from shardsmith.images import masks
from shardsmith.images.fetch import from_base64
from shardsmith.parsing import load_json
from shardsmith.samples import Annotation, Box, Embedded, File, Object, Polygon, RleMask
from shardsmith.sources.tree import Tree
from shardsmith.text import decode_head, quoted

_NO_AREA = ("point", "points", "line", "linestrip")
_TURNED = ("rotation", "oriented_rectangle")
_POLYGONS = ("polygon", "quadrilateral", *_TURNED)


@dataclass(frozen=True, kw_only=True)
class LabelMeLayout(PerImageLayout):
    def annotation(self, content: bytes, file: File) -> Annotation:
        document = load_json(content, self.source.encoding, file.path, self.context.limits.nesting)
        if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
            is_ours = isinstance(document, dict) and ("imagePath" in document or "shapes" in document)
            raise (DataError if is_ours else ForeignFileError)("it has no list of `shapes`")
        groups: dict[object, list[Object]] = {}
        for number, shape in enumerate(document["shapes"]):
            fields = shape if isinstance(shape, dict) else {}
            item, group = self._shape(fields, f"shapes[{number}]"), values.name(fields.get("group_id"))
            groups.setdefault((item.label, group) if group and item.box else number, []).append(item)
        data = document.get("imageData")
        return Annotation(
            file.path,
            image_name=image_name(values.name(document.get("imagePath"))),
            embedded=Embedded(file, len(data) * 3 // 4) if data and isinstance(data, str) else None,
            declared_size=values.size(document.get("imageWidth"), document.get("imageHeight")),
            objects=tuple(map(_joined, groups.values())),
        )

    def _shape(self, shape: dict[str, Any], location: str) -> Object:
        label, kind = values.name(shape.get("label")), values.name(shape.get("shape_type")) or "polygon"
        if kind in _NO_AREA:
            return Object(label, location, no_area=kind)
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
        return values.boxed(label, location, box, "", corners, **self.context.outline(mask))


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    def sniff(head: bytes) -> str | None:
        # With sorted keys, the embedded image comes before the shapes.
        return "" if re.search(r'"(shapes|imageData|imagePath)"\s*:', decode_head(head, source.encoding)) else None

    kind = FileKind("LabelMe", "json", sniff, embeds_images=True)
    if (pairs := find_pairs(tree, kind)) is None:
        return None
    return LabelMeLayout(**shared_fields(kind, pairs, find_lists(tree, source, pairs.folders), source, context))


def _joined(parts: list[Object]) -> Object:
    if len(parts) == 1:
        return parts[0]
    box = geometry.envelope(geometry.corners(part.box) for part in parts if part.box)
    mask = tuple(piece for part in parts for piece in part.mask) if all(part.mask for part in parts) else ()
    return replace(parts[0], raw=box, box=box, mask=mask, corners=())
