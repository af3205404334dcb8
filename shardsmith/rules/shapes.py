"""Rules on what an object is made of: its units, its kind of shape and its mask."""

from msgspec.structs import replace

from shardsmith.images import masks
from shardsmith.rules.base import ObjectOutcomes, Outcome, RuleContext, object_rule
from shardsmith.samples import Action, CheckedSample, Object, Units
from shardsmith.text import some

_ROUNDING = 1e-5  # of a side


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
    """A class mask does not decode; or an object has no mask that can be drawn, although the build needs one.

    Objects need one in segmentation and with `output.masks`. A box is not a mask, and nor is a polygon with under three
    points or with a corner far outside the image, or an RLE of another size than the image. Export the mask again, or
    draw the outline.
    """
    needs_mask = context.settings.output.masks or (context.settings.task.has_class_mask and not sample.class_mask)
    if needs_mask and (fault := masks.drawing_fault(item.mask, sample.size)):
        yield Outcome(fault)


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
