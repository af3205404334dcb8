"""Rules on what an object is made of: its units, its kind of shape and its mask."""

from msgspec.structs import replace

from shardsmith.rules.base import ObjectOutcomes, Outcome, RuleContext, object_rule
from shardsmith.samples import Action, CheckedSample, Object, RleMask, Units
from shardsmith.text import some

_ROUNDING = 1e-5  # of a side
_POLYGON_REACH = 10  # Times the longer side. pycocotools walks each edge, so a wild corner would take all memory.


@object_rule(Action.QUARANTINED)
def box_in_pixels(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A box is in pixels, where its format has fractions of the image.

    In a TFRecord the box is divided by the image's size. Elsewhere the image is withheld, since the numbers might be
    corners, or a centre and a size. If the whole source is in pixels, set its `units: pixels`.
    """
    if item.wrong_units and context.annotation.units is Units.CORNER_FRACTIONS:
        yield Outcome(f"{item.box} is in pixels; divided by the size", action=Action.REPAIRED)
    elif item.wrong_units:
        yield Outcome(f"{item.box} is in pixels, not fractions")


@object_rule(Action.DROPPED)
def shape_unsupported(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A shape is a point, a line or a blank mask, which marks no area.

    The shape is dropped, and the image is kept. To drop such shapes without a finding, name their class in
    `labels.ignore`.
    """
    if item.no_area:
        yield Outcome(f"a {item.no_area} shape marks no area", replace(item, dropped=True))


@object_rule(Action.REPAIRED)
def box_from_polygon(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A COCO annotation has a polygon or a mask, and an empty `bbox`.

    The envelope of the shape is used.
    """
    if item.from_polygon:
        yield Outcome(f"its bbox is empty; {item.raw} is used")


@object_rule(Action.QUARANTINED)
def mask_unreadable(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """With `output.masks`, an object has no mask, or one that cannot be drawn.

    Its polygons have under three points, or a corner far outside the image; or its RLE has another size than the image.
    Draw its outline, or build without masks.
    """
    if not context.settings.output.masks:
        return
    whole = [part for part in item.mask if isinstance(part, RleMask) and part.origin is None]
    polygons = [part for part in item.mask if not isinstance(part, RleMask) and part]
    if not item.mask:
        yield Outcome("the object has no mask that can be read")
    elif wrong := [part for part in whole if (part.width, part.height) != sample.size]:
        yield Outcome(
            f"its mask is {wrong[0].width}x{wrong[0].height}, and the image {sample.size[0]}x{sample.size[1]}"
        )
    elif all(not isinstance(part, RleMask) and len(part) < 6 for part in item.mask):
        yield Outcome("its polygons have under three points")
    elif (far := max((max(map(abs, one)) for one in polygons), default=0)) > _POLYGON_REACH * max(sample.size):
        yield Outcome(
            f"its polygon has a coordinate of {far:g}, far outside the {sample.size[0]}x{sample.size[1]} image"
        )


@object_rule(Action.REPAIRED)
def keypoint_outside_image(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """With `output.keypoints`, a labelled keypoint lies outside the image.

    It is written as unlabelled, since a point on the edge would teach a wrong position.
    """
    points, faults = list(item.keypoints), []
    for at in range(0, len(points), 3):
        x, y, visibility = points[at : at + 3]
        if visibility > 0 and not all(
            -_ROUNDING <= one <= 1 + _ROUNDING for one in (x / sample.size[0], y / sample.size[1])
        ):
            faults.append(f"keypoint {at // 3} at ({x:g}, {y:g})")
            points[at : at + 3] = 0, 0, 0
    if faults:
        yield Outcome(f"{some(faults)}: outside the image; now unlabelled", replace(item, keypoints=tuple(points)))
