"""Counts the pixels of each class in a sample's class mask, and later makes the mask that its record holds."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import xxhash
from msgspec.structs import replace
from PIL import Image

from shardsmith.config.model import Limits
from shardsmith.images import class_masks, masks, pixels, png
from shardsmith.images.fetch import file_of, read_image
from shardsmith.io.files import changed, read_file
from shardsmith.model.samples import IGNORE, CheckedSample, ClassMask, Object
from shardsmith.model.vocabulary import Vocabulary
from shardsmith.prepare.spec import BuildSpec


def with_class_areas(sample: CheckedSample, vocabulary: Vocabulary, spec: BuildSpec) -> CheckedSample:
    """The sample with one object for each class in its mask. Dropped objects stay, so that the manifest has them."""
    mask = sample.class_mask or _from_shapes(sample, vocabulary.class_of(spec.rules.task.background) or "")
    areas: Counter[str] = Counter()
    values: dict[str, tuple[int, ...]] = {}
    if mask.picture:
        if mask.size != sample.size:
            content = _content(mask, spec.rules.limits)
            with pixels.DECODING:
                found = class_masks.resized(class_masks.decoded(content, mask.reading, spec.rules.limits), sample.size)
                mask = replace(mask, pixels=dict(sorted(found.counts().items())))
        for item in sample.kept_objects:
            areas[item.label] += sum(mask.pixels.get(value, 0) for value in item.pixel_values)
            values[item.label] = (*values.get(item.label, ()), *item.pixel_values)
    else:
        labels = dict.fromkeys(filter(None, (mask.background, *(item.label for item in sample.kept_objects))))
        numbers = {label: number for number, label in enumerate(labels, IGNORE + 1)}  # Classes have no ids yet.
        counts = class_masks.count_numbers(class_masks.painted(mask, numbers, sample.size, np.uint32).T)
        areas.update({label: counts[number] for label, number in numbers.items()})
    classes = (Object(label, "", area=area, pixel_values=values.get(label, ())) for label, area in (+areas).items())
    return replace(sample, class_mask=mask, objects=(*classes, *(item for item in sample.objects if item.dropped)))


def stored_mask(sample: CheckedSample, class_ids: Mapping[str, int], spec: BuildSpec) -> bytes:
    """The PNG for the sample's record, if its task has one."""
    if (mask := sample.class_mask) is None:
        return b""
    if mask.picture is None:
        return png.from_mask(class_masks.painted(mask, class_ids, sample.size))
    ids = {value: class_ids[item.label] for item in sample.kept_objects for value in item.pixel_values}
    return class_masks.encoded(_content(mask, spec.rules.limits), mask, ids, sample.size, spec.rules.limits)


def source_masks(sample: CheckedSample, limits: Limits, side: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Boolean masks, scaled to fit within `side`: one for each class, and one of the pixels with unknown values.

    The sample may be withheld. Raises ValueError if it has no mask that can be read.
    """
    mask, scale = sample.class_mask or _from_shapes(sample, ""), min(1, side / max(*sample.size, 1))
    size = max(1, round(sample.size[0] * scale)), max(1, round(sample.size[1] * scale))
    if mask.fault or sample.size[0] * sample.size[1] > limits.image_megapixels * 1e6:
        raise ValueError(mask.fault)
    values: dict[str, list[int]] = defaultdict(list)
    if mask.picture:
        found = class_masks.decoded(_content(mask, limits), mask.reading, limits).values()
        for item in sample.kept_objects:
            values[item.label] += item.pixel_values
        known = [*mask.ignored_values, *(value for item in sample.objects for value in item.pixel_values)]
        # Scaling must not lose a stray pixel.
        unknown = (
            np.asarray(Image.fromarray(~np.isin(found, known) * np.float32(1)).resize(size, Image.Resampling.BOX)) > 0
        )
    else:
        labels = dict.fromkeys(filter(None, (mask.background, *(item.label for item in mask.shapes))))
        values |= {label: [number] for number, label in enumerate(labels, IGNORE + 1)}
        found = class_masks.painted(mask, {label: own[0] for label, own in values.items()}, sample.size, np.uint32)
        unknown = np.zeros(size[::-1], bool)
    smaller = class_masks.nearest(found, size)
    return {label: np.isin(smaller, own) for label, own in values.items() if own}, unknown


def _from_shapes(sample: CheckedSample, background: str) -> ClassMask:
    """A class mask made of the sample's shapes, in drawing order.

    Within a layer, crowds are drawn first. Larger shapes come before smaller ones, so that they do not hide them.
    """
    shapes = [item for item in sample.objects if item.box and (item.ignored or not item.dropped)]
    shapes.sort(key=lambda item: (item.layer, not item.is_crowd, -sum(map(masks.area_of, item.mask))))
    return ClassMask(sample.annotation_file, size=sample.size, shapes=tuple(shapes), background=background)


def _content(mask: ClassMask, limits: Limits) -> bytes:
    assert mask.picture
    content = read_image(mask.picture, "utf-8", limits)
    if mask.parts:
        content = class_masks.joined([content, *map(read_file, mask.parts)], mask.reading, limits)
    if xxhash.xxh3_128_hexdigest(content) != mask.xxh3:
        raise changed(file_of(mask.picture))
    return content
