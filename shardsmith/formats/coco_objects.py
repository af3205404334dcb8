"""One annotation of a COCO file, as an object."""

from collections.abc import Callable, Iterator
from typing import Any

from shardsmith.formats import values
from shardsmith.formats.coco_sections import PlainBox, fields_in
from shardsmith.images import masks
from shardsmith.model import geometry
from shardsmith.model.samples import Box, Object, Polygon, Pose, RleMask
from shardsmith.strings.text import quoted

USED = ("category_id", "bbox", "segmentation", "area", "iscrowd", "keypoints", "num_keypoints", "score")
"""The keys of an annotation that the reader uses itself, and so does not store as fields."""


def shape(
    annotation: dict[str, Any], label: str, location: str, undeclared: bool, pose_of: Callable[[int], Pose | None]
) -> Object:
    """The object for an annotation of a shape. `pose_of` gives its category's pose for a number of keypoints."""
    given, outline = annotation.get("bbox"), annotation.get("segmentation")
    bbox, box, fault = values.numbers(given), None, ""
    is_empty = given is None or bbox == [] or (bbox is not None and not any(bbox))
    parts, corners = _segmentation(outline), Polygon()
    if is_empty and parts:
        box = geometry.envelope(
            geometry.corners(masks.envelope_of(one)) if isinstance(one, RleMask) else one for one in parts
        )
        if box and not box.area and isinstance(parts[0], RleMask):
            return Object(label, location, no_area="blank mask")
    elif bbox and len(bbox) == 4:
        box = Box(bbox[0], bbox[1], bbox[0] + bbox[2], bbox[1] + bbox[3])
        if corners := geometry.turned(box, _rotation(annotation)):
            parts = (corners,) * bool(parts)
    else:
        fault = "it has no `bbox`" if is_empty else f"its `bbox` is {quoted(str(given))}, not four numbers"
    keypoints, keypoint_fault = values.numbers(annotation.get("keypoints") or []), ""
    if keypoints is None or len(keypoints) % 3:
        keypoints, keypoint_fault = [], "its `keypoints` are not numbers in threes"
    return values.boxed(
        label,
        location,
        box,
        fault,
        corners,
        undeclared=undeclared,
        from_polygon=is_empty and bool(parts),
        has_outline=bool(outline) and outline != [[]],
        mask=parts,
        keypoints=tuple(keypoints),
        keypoint_fault=keypoint_fault,
        pose=pose_of(len(keypoints) // 3) if keypoints else None,
        score=score_of(annotation),
        area=values.number(annotation.get("area")),
        is_crowd=values.flag(annotation.get("iscrowd")),
        fields=fields_in(annotation, USED),
    )


def score_of(annotation: dict[str, Any]) -> float | None:
    """The annotation's score, if it has one. CVAT keeps it among the attributes."""
    return values.number(annotation.get("score", values.mapping(annotation.get("attributes")).get("score")))


def plain_objects(boxes: list[PlainBox], locations: list[str], classes: dict[str, str]) -> Iterator[Object]:
    """The objects for plain boxes. This is a faster way to the result that `shape` would give."""
    for plain, location in zip(boxes, locations, strict=True):
        (x, y, width, height), category = plain.bbox, str(plain.category_id)
        box = Box(x, y, x + width, y + height)
        yield Object(
            classes.get(category, category),
            location,
            box,
            box,
            undeclared=category not in classes,
            has_outline=bool(plain.segmentation),
            mask=plain.segmentation or (),
            score=plain.score,
            area=plain.area,
            is_crowd=plain.iscrowd > 0,
        )


def _rotation(annotation: dict[str, Any]) -> float | None:
    """The box's angle, which CVAT exports as an attribute. None if there is none, or the outline is already turned."""
    attributes = annotation.get("attributes")
    if not isinstance(attributes, dict) or not (degrees := values.number(attributes.get("rotation"))):
        return None
    parts = _segmentation(annotation.get("segmentation"))
    is_upright = all(isinstance(one, tuple) and geometry.is_upright(one) for one in parts)
    return degrees if is_upright else None


def _segmentation(given: object) -> tuple[Polygon | RleMask, ...]:
    """The parts of a mask, or none if any cannot be read."""
    if isinstance(given, dict):
        counts, size = given.get("counts"), values.numbers(given.get("size")) or []
        lengths = masks.expanded(counts) if isinstance(counts, str) else values.numbers(counts)
        runs = RleMask(tuple(map(int, lengths)), int(size[1]), int(size[0])) if lengths and len(size) == 2 else None
        return (runs,) if runs and masks.is_whole(runs) else ()
    if not isinstance(given, list) or not given:
        return ()
    polygons = [values.numbers(one) for one in (given if isinstance(given[0], list) else [given])]
    is_readable = all(polygon is not None and len(polygon) % 2 == 0 for polygon in polygons)
    return tuple(tuple(polygon) for polygon in polygons if polygon) if is_readable else ()
