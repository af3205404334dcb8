"""Rules on what an object is made of, before its box is judged: its units, its kind of shape and its mask."""

from msgspec.structs import replace

from shardsmith.rules.registry import finding, rule, with_findings
from shardsmith.samples import Action, Box, Object, Runs, Sample, Size, Units

# A box may pass the edge by a wide margin and still be in fractions, but not by the image's whole width.
_MOST_AS_FRACTION = 2


def scaled(item: Object, across: float, down: float) -> Object:
    """The object's box, outline and keypoints, stretched. A mask of runs cannot be, and stays."""

    def stretched(points: tuple[float, ...], step: int) -> tuple[float, ...]:
        return tuple(value * (across, down, 1)[at % step] for at, value in enumerate(points))

    box = item.box and Box(*stretched((item.box.x_min, item.box.y_min, item.box.x_max, item.box.y_max), 2))
    mask = tuple(part if isinstance(part, Runs) else stretched(part, 2) for part in item.mask)
    return replace(item, box=box, mask=mask, keypoints=stretched(item.keypoints, 3), area=None)


def is_in_pixels(box: Box) -> bool:
    """Of a box that should be in fractions. One wild coordinate does not make it so."""
    across, down = max(box.x_min, box.x_max), max(box.y_min, box.y_max)
    return max(across, down) > _MOST_AS_FRACTION and min(across, down) > 1


@rule(Action.QUARANTINED)
def box_in_pixels(sample: Sample, size: Size) -> Sample:
    """A box is in pixels, where its format has fractions of the image.

    In a TFRecord the box is divided by the image's size. Elsewhere the image is withheld, since the numbers might be
    corners, or a centre and a size. If the whole source is in pixels, set its `units: pixels`.
    """
    objects, findings = [], []
    for item in sample.objects:
        if item.box and not item.dropped and is_in_pixels(item.box):
            is_known = sample.units is Units.CORNER_FRACTIONS
            message = f"{item.box} is in pixels" + ("; divided by the size" if is_known else ", not fractions")
            action = Action.REPAIRED if is_known else None
            findings.append(finding(box_in_pixels, message, sample.annotation, item.location, action))
        elif item.box:
            item = scaled(item, *size)
            item = replace(item, raw=item.box)
        objects.append(item)
    return with_findings(replace(sample, objects=tuple(objects), units=Units.PIXELS), *findings)


@rule(Action.DROPPED)
def shape_unsupported(sample: Sample) -> Sample:
    """A shape is a point or a line, which marks no area.

    The shape is dropped, and the image is kept. To drop such shapes without a finding, name their class in
    `labels.ignore`.
    """
    if not (shapes := [item for item in sample.objects if item.no_area and not item.ignored]):
        return sample
    objects = tuple(replace(item, dropped=True) if item.no_area else item for item in sample.objects)
    findings = (
        finding(shape_unsupported, f"a {one.no_area} shape marks no area", sample.annotation, one.location)
        for one in shapes
    )
    return with_findings(replace(sample, objects=objects), *findings)


@rule(Action.REPAIRED)
def box_from_polygon(sample: Sample) -> Sample:
    """A COCO annotation has a polygon or a mask, and an empty `bbox`.

    The envelope of the shape is used.
    """
    derived = [item for item in sample.kept_objects if item.from_polygon]
    findings = (
        finding(box_from_polygon, f"its bbox is empty; {one.raw} is used", sample.annotation, one.location)
        for one in derived
    )
    return with_findings(sample, *findings) if derived else sample


@rule(Action.QUARANTINED)
def mask_unreadable(sample: Sample, size: Size) -> Sample:
    """With `output.masks`, an object has no mask, only polygons of under three points, or an RLE of another size.

    Draw its outline, or build without masks.
    """
    findings = []
    for item in sample.kept_objects:
        whole = [part for part in item.mask if isinstance(part, Runs) and part.origin is None]
        if not item.mask:
            fault = "the object has no mask that can be read"
        elif wrong := [part for part in whole if (part.width, part.height) != size]:
            fault = f"its mask is {wrong[0].width}x{wrong[0].height}, and the image {size[0]:g}x{size[1]:g}"
        elif all(not isinstance(part, Runs) and len(part) < 6 for part in item.mask):
            fault = "its polygons have under three points"
        else:
            continue
        findings.append(finding(mask_unreadable, fault, sample.annotation, item.location))
    return with_findings(sample, *findings)
