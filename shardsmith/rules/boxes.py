"""Rules on boxes. Only a box that marks nothing is dropped, since a lost object would be learned as background."""

from array import array

from msgspec.structs import astuple, replace

from shardsmith.model.samples import Action, CheckedSample, Object, Size
from shardsmith.rules.base import ObjectOutcomes, Outcome, RuleContext, SampleOutcomes, object_rule, sample_rule
from shardsmith.strings.text import quoted

_ROUNDING = 1e-5  # of a side
_FAR_OUTSIDE = 0.2  # of a box's area
_MANY_OBJECTS = 100
_EDGES = (("xmin", "width"), ("ymin", "height"), ("xmax", "width"), ("ymax", "height"))


@object_rule(Action.DROPPED)
def box_empty(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A box has no area: a stray click, or a box wholly outside the image.

    The box is dropped, and the image is kept.
    """
    if item.box:
        box = item.box.ordered()
        clipped = box.clipped(sample.size)
        left, top, right, bottom = array("f", clipped.fractions(sample.size))  # As a record stores them.
        if not (left < right and top < bottom):
            fault = "lies outside the image" if box.area and not clipped.area else "has no area"
            yield Outcome(f"{box} {fault}", _fitted(item, sample.size, dropped=True))


@sample_rule(Action.DROPPED, can_keep=True)
def box_duplicate(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has the same box of the same class twice.

    The first is written, or with `keep` both. Objects whose corners, outlines or keypoints differ are not the same.
    """
    seen, objects = set(), list(sample.objects)
    for index, item in enumerate(sample.objects):
        if item.box and not item.dropped:
            box = item.box.ordered().clipped(sample.size)
            corners = () if context.settings.output.oriented is False else item.corners
            key = (item.label, box, corners, item.keypoints, () if item.corners else item.mask)
            if key in seen:
                objects[index] = _fitted(item, sample.size, dropped=True)
                message = f"{quoted(item.label)} at {box} is there already"
                yield Outcome(message, file=sample.annotation_file, location=item.location)
            seen.add(key)
    if len(seen) < len(objects):
        yield Outcome(repaired=replace(sample, objects=tuple(objects)))


@object_rule(Action.REPAIRED)
def box_corners_swapped(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A box's minimum is above its maximum, as when it was dragged backwards.

    The corners are sorted.
    """
    if item.box and (ordered := item.box.ordered()) is not item.box:
        yield Outcome(f"{item.box} has a minimum above its maximum; sorted to {ordered}", replace(item, box=ordered))


@object_rule(Action.REPAIRED)
def box_outside_image(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A box passes an edge of the image, which makes TensorFlow's crop operations fail.

    It is clipped, and the `objects` table keeps the original in its `raw_` columns.
    """
    if not item.box or (clipped := item.box.clipped(sample.size)) is item.box:
        return
    faults = []
    for (edge, side), was, now, length in zip(
        _EDGES, astuple(item.box), astuple(clipped), sample.size * 2, strict=True
    ):
        if abs(was - now) > _ROUNDING * length:
            fact = "is below 0" if was < 0 else f"is beyond the {side} of {length:g}"
            faults.append(f"{edge} {was:g} {fact}; clipped to {now:g}")
    yield Outcome("; ".join(faults), _fitted(item, sample.size, dropped=False))


@sample_rule(Action.QUARANTINED, can_keep=True)
def no_objects_left(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """Every object of an image was dropped as faulty.

    Someone saw an object there, so the image is not written as background unless the rule is set to `keep`. Draw its
    boxes again.
    """
    if not sample.kept_objects and not all(item.ignored or "remove" in item.correction for item in sample.objects):
        yield Outcome("all its boxes were dropped", file=sample.annotation_file)


@sample_rule(Action.NOTED)
def many_objects(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has over 100 objects, where trainers cut the list by default.

    Raise the trainer's limit: `max_number_of_boxes` in the Object Detection API, `max_num_instances` in Model Garden.
    """
    if (count := len(sample.kept_objects)) > _MANY_OBJECTS:
        yield Outcome(f"it has {count:,} objects; trainers keep 100 by default", file=sample.annotation_file)


def _fitted(item: Object, size: Size, *, dropped: bool) -> Object:
    """The object with its box ordered and clipped. The gate `max_far_outside` counts dropped boxes too."""
    assert item.box
    box = item.box.ordered()
    clipped = box.clipped(size)
    return replace(item, box=clipped, far_outside=clipped.area < box.area * (1 - _FAR_OUTSIDE), dropped=dropped)
