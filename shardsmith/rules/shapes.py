"""Rules on what an object is made of: its units, its kind of shape and its mask."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from shardsmith.images import masks
from shardsmith.model.samples import Action, CheckedSample, Object, RleMask, Units
from shardsmith.rules.base import ObjectOutcomes, Outcome, RuleContext, SampleOutcomes, object_rule, sample_rule
from shardsmith.strings.text import quoted, some

_ROUNDING = 1e-5  # of a side
_CORNER_REACH = 10  # Times the longer side.
_MOST_MASK_PIXELS = 5e11  # A PNG takes at least a byte for each 1,000 pixels, and a record holds under 2 GiB.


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


@sample_rule(Action.QUARANTINED)
def shapes_too_large(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image's shapes are too large to draw or to store.

    Its polygons are to be drawn, and are together longer than `limits.outline_pixels`; or, with `output.masks`, its
    masks have over 500,000 megapixels in all; or a turned box has a corner ten times the image's size away. Simplify
    or mend the shapes, or cut the image into tiles.
    """
    output, file = context.settings.output, sample.annotation_file
    if context.settings.draws_outlines and (fault := _length_fault(sample.objects, sample, context)):
        yield Outcome(fault, file=file)
    if output.masks:
        count, scale = len(sample.kept_objects), min(1, (output.max_side or math.inf) / max(sample.size))
        if count * math.prod(sample.size) * scale**2 > _MOST_MASK_PIXELS:
            yield Outcome(f"{count:,} masks of the image's size do not fit in one record", file=file)
    has_corners = context.settings.task.has_boxes and output.oriented is not False
    for item in [item for item in sample.objects if item.corners and not item.dropped] if has_corners else ():
        is_shown = item.box and item.box.ordered().clipped(sample.size).area  # Any other is dropped.
        if is_shown and (far := max(map(abs, item.corners), default=0)) > _CORNER_REACH * max(sample.size):
            yield Outcome(f"a corner has a coordinate of {far:g}", file=file, location=item.location)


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
    if needs_mask and not (item.fault or item.outline_fault) and (fault := masks.drawing_fault(item.mask, sample.size)):
        yield Outcome(fault)


@sample_rule(Action.REPAIRED)
def outline_unusable(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An object's polygon or mask cannot be read or drawn, or passes a limit, and the records need no masks.

    The box is written, and the manifest and the exports have no outline for it. Export the outline again, or draw it.
    """
    if context.settings.draws_outlines:
        return
    outlined = {at: item for at, item in enumerate(sample.objects) if item.has_outline or item.mask}
    # Polygons that share an object with a mask have to be drawn, to be stored as one outline.
    mixed = {at: item for at, item in outlined.items() if item.mask[1:] and len({*map(type, item.mask)}) > 1}
    too_long, repaired = _length_fault(mixed.values(), sample, context), {}
    for at, item in outlined.items():
        if fault := item.outline_fault or masks.drawing_fault(item.mask, sample.size) or too_long * (at in mixed):
            repaired[at] = replace(item, mask=())
            if not item.dropped:
                yield Outcome(f"{fault}; only its box is kept", file=sample.annotation_file, location=item.location)
    if repaired:
        yield Outcome(repaired=replace(sample, objects=tuple(repaired.get(*one) for one in enumerate(sample.objects))))


@sample_rule(Action.NOTED)
def mask_blank(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An object's mask has no pixel at the size at which its image is stored.

    The object is written, with its box and a blank mask. Scaling erases a mask that is thinner than a pixel of the
    smaller image: raise `output.max_side`, or set this rule to `quarantine`.
    """
    for item in sample.objects:
        is_drawn = item.mask and (context.settings.output.masks or isinstance(item.mask[0], RleMask))
        if is_drawn and not item.dropped and masks.is_blank(item.mask, *sample.size):
            message = f"the mask of {quoted(item.label)} has no pixel at {sample.size[0]}x{sample.size[1]}"
            yield Outcome(message, file=sample.annotation_file, location=item.location)


@object_rule(Action.REPAIRED)
def keypoints_unusable(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """An object's keypoints cannot be read, or pass a limit.

    The box is written, and its keypoints count as unlabelled. With `output.keypoints: true`, the finding is
    `object-unreadable` instead. Mend the keypoints in the annotation.
    """
    if item.keypoint_fault and not context.settings.output.keypoints:
        yield Outcome(f"{item.keypoint_fault}; only its box is kept")


@object_rule(Action.REPAIRED)
def keypoint_outside_image(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A labelled keypoint lies outside the image.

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


def _length_fault(objects: Iterable[Object], sample: CheckedSample, context: RuleContext) -> str:
    drawn = (item.mask for item in objects if item.mask and not masks.drawing_fault(item.mask, sample.size))
    length = sum(masks.length_of(part) for parts in drawn for part in parts if not isinstance(part, RleMask))
    if length > context.settings.limits.outline_pixels:
        return f"its polygons are {length:,.0f} pixels long, which passes limits.outline_pixels"
    return ""
