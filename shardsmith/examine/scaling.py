"""The sizes of a checked sample's labels: their areas, and their scale under `output.max_side`."""

import math

from msgspec.structs import replace

from shardsmith.images import masks
from shardsmith.model.samples import CheckedSample, Object, Repair, RleMask
from shardsmith.model.units import scaled


def with_mask_areas(sample: CheckedSample) -> CheckedSample:
    """Sets each object's area to that of its mask, unless the source gives an area that differs from the box's."""

    def with_area(item: Object) -> Object:
        if not (item.mask and item.box):
            return item
        area, boxes = item.area_in(sample.size) or 0, (item.box, item.raw or item.box)
        if not any(math.isclose(area, box.area, rel_tol=1e-3, abs_tol=0.5) for box in boxes):
            return item
        return replace(item, area=min(sum(map(masks.area_of, item.mask)), item.box.area))

    return replace(sample, objects=tuple(map(with_area, sample.objects)))


def within_side(sample: CheckedSample, side: int | None) -> CheckedSample:
    """Scales the sample's size and labels down to a longest side of `side`. The shard writer scales the pixels."""
    if side is None or (longest := max(sample.size)) <= side:
        return sample
    width, height = (max(1, (2 * one * side + longest) // (2 * longest)) for one in sample.size)
    objects = tuple(_scaled(item, sample.size, (width, height)) for item in sample.objects)
    repair = Repair.SCALE if sample.repair in (None, Repair.STRIP, Repair.UNTAG) else sample.repair
    return replace(sample, size=(width, height), objects=objects, repair=repair)


def _scaled(item: Object, old: tuple[int, int], new: tuple[int, int]) -> Object:
    across, down, area = new[0] / old[0], new[1] / old[1], item.area_in(old)
    mask = () if masks.drawing_fault(item.mask, old) else item.mask
    if any(isinstance(part, RleMask) for part in mask):
        mask = (masks.resized(mask, old, new),)
    item = scaled(replace(item, mask=mask), across, down)
    return replace(item, box=item.box and item.box.clipped(new), area=area * across * down if area else None)
