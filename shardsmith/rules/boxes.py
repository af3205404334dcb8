"""Rules on an image's objects. Only what marks nothing is dropped: a lost object would be learned as background."""

from array import array
from collections.abc import Callable

from msgspec.structs import replace

from shardsmith.rules.registry import finding, flag, rule, with_findings
from shardsmith.samples import Action, Box, Finding, Object, Sample, Size
from shardsmith.text import quoted

_ROUNDING = 1e-5  # of a side
_FAR_OUTSIDE = 0.2  # of a box's area
_MANY_OBJECTS = 100


def from_one_based(sample: Sample) -> Sample:
    """Turns pixel numbers that count from 1, with the maxima inside the box, into edges."""

    def shifted(box: Box) -> Box:
        x, y = box.x_min <= box.x_max, box.y_min <= box.y_max
        return Box(box.x_min - x, box.y_min - y, box.x_max - (not x), box.y_max - (not y))

    return replace(sample, objects=tuple(replace(item, box=item.box and shifted(item.box)) for item in sample.objects))


def mend_boxes(sample: Sample, size: Size, keep_duplicates: bool) -> Sample:
    """Applies the rules on single boxes, each to what the one before has left."""
    objects: list[Object] = []
    findings: list[Finding] = []
    seen: set[tuple[str, Box]] = set()
    for item in sample.objects:
        if item.box and not item.dropped:
            ordered, swapped = box_corners_swapped(item.box)
            box, outside = box_outside_image(ordered, size)
            faults: dict[Callable[..., object], str | None]
            empty, twice = box_empty(ordered, box, size), box_duplicate(item.label, box, seen)
            if twice and keep_duplicates:
                findings.append(finding(box_duplicate, twice, sample.annotation, item.location, Action.NOTED))
                twice = None
            if empty:
                faults = {box_empty: empty}
            elif twice:
                faults = {box_duplicate: twice}
            else:
                faults = {box_corners_swapped: swapped, box_outside_image: outside}
                seen.add((item.label, box))
            findings += [
                finding(broken, why, sample.annotation, item.location) for broken, why in faults.items() if why
            ]
            is_far = box is not ordered and box.area < ordered.area * (1 - _FAR_OUTSIDE)
            if box is not item.box or empty or twice:
                item = replace(item, box=box, far_outside=is_far, dropped=bool(empty or twice))
        objects.append(item)
    return with_findings(replace(sample, objects=tuple(objects)), *findings)


@rule(Action.QUARANTINED)
def object_unreadable(sample: Sample) -> Sample:
    """An object's name or a coordinate is missing, NaN or not a number; or a record's lists differ in length.

    The whole image is withheld, since without the object it would teach the model that it is background. Mend the
    value in the annotation.
    """
    faulty = [item for item in sample.objects if item.fault and not item.ignored]
    findings = (finding(object_unreadable, item.fault, sample.annotation, item.location) for item in faulty)
    return with_findings(sample, *findings) if faulty else sample


@rule(Action.REPAIRED)
def box_corners_swapped(box: Box) -> tuple[Box, str | None]:
    """A box's minimum is above its maximum, as when it was dragged backwards.

    The corners are sorted.
    """
    if box.x_min <= box.x_max and box.y_min <= box.y_max:
        return box, None
    (left, right), (top, bottom) = sorted((box.x_min, box.x_max)), sorted((box.y_min, box.y_max))
    ordered = Box(left, top, right, bottom)
    return ordered, f"{box} has a minimum above its maximum; sorted to {ordered}"


@rule(Action.REPAIRED)
def box_outside_image(box: Box, size: Size) -> tuple[Box, str | None]:
    """A box passes an edge of the image, which makes TensorFlow's crop operations fail.

    It is clipped, and the `objects` table keeps the original in its `raw_` columns.
    """
    width, height = size
    if box.x_min >= 0 and box.y_min >= 0 and box.x_max <= width and box.y_max <= height:
        return box, None
    edges = {"xmin": box.x_min, "ymin": box.y_min, "xmax": box.x_max, "ymax": box.y_max}
    clipped, faults = [], []
    for (name, value), (side, length) in zip(edges.items(), [("width", width), ("height", height)] * 2, strict=True):
        clipped.append(float(min(max(value, 0), length)))
        if abs(value - clipped[-1]) > _ROUNDING * length:
            fact = "is below 0" if value < 0 else f"is beyond the {side} of {length:g}"
            faults.append(f"{name} {value:g} {fact}; clipped to {clipped[-1]:g}")
    return Box(*clipped), "; ".join(faults) or None


@rule(Action.DROPPED)
def box_empty(box: Box, clipped: Box, size: Size) -> str | None:
    """A box has no area: a stray click, or a box wholly outside the image.

    The box is dropped, and the image is kept.
    """
    left, top, right, bottom = array("f", clipped.fractions(size))  # As a record stores them.
    if left < right and top < bottom:
        return None
    return f"{box} lies outside the image" if box.area and not clipped.area else f"{box} has no area"


@rule(Action.DROPPED, can_keep=True)
def box_duplicate(label: str, box: Box, seen: set[tuple[str, Box]]) -> str | None:
    """An image has the same box of the same class twice.

    The first is written, or with `keep` both.
    """
    return f"{quoted(label)} at {box} is there already" if (label, box) in seen else None


@rule(Action.QUARANTINED, can_keep=True)
def no_objects_left(sample: Sample, keep: bool) -> Sample:
    """Every object of an image was dropped as faulty.

    Someone saw an object there, so the image is not written as background unless the rule is set to `keep`. Draw its
    boxes again.
    """
    wanted = [item for item in sample.objects if not item.ignored]
    if wanted and all(item.dropped for item in wanted):
        return flag(
            sample, no_objects_left, "all its boxes were dropped", sample.annotation, Action.NOTED if keep else None
        )
    return sample


@rule(Action.NOTED)
def many_objects(sample: Sample) -> Sample:
    """An image has over 100 objects, where trainers cut the list by default.

    Raise the trainer's limit: `max_number_of_boxes` in the Object Detection API, `max_num_instances` in Model Garden.
    """
    if (count := len(sample.kept_objects)) > _MANY_OBJECTS:
        return flag(sample, many_objects, f"it has {count:,} objects; trainers keep 100 by default", sample.annotation)
    return sample
