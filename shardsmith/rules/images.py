"""Rules on an image's bytes, its orientation and its size."""

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.images import ranges
from shardsmith.model.samples import (
    SIZE_TOLERANCE,
    Action,
    CheckedSample,
    File,
    ImageFacts,
    Levels,
    Object,
    Repair,
    RleMask,
    Size,
    Status,
    size_difference,
)
from shardsmith.model.units import scaled
from shardsmith.rules.base import Outcome, RuleContext, SampleOutcomes, sample_rule
from shardsmith.strings.names import IMAGE_FORMATS, extension_of
from shardsmith.strings.text import counted


@sample_rule(Action.QUARANTINED)
def image_too_large(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image passes `limits.image_megapixels` or `limits.image_bytes`, or is more than TensorFlow decodes.

    It is judged by its header, and not decoded. Cut it into tiles, or raise the limit. Pillow does not open an image of
    179 megapixels by default, so set `output.max_side` along with a higher limit.
    """
    if sample.facts.excess:
        yield Outcome(sample.facts.excess)


@sample_rule(Action.QUARANTINED)
def image_undecodable(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image is empty, cut short or not an image, or has lost data although some decoders would go on.

    Copy it again from where it came from, or name it in `exclude`.
    """
    if sample.facts.damage:
        yield Outcome(sample.facts.damage)


@sample_rule(Action.NOTED)
def image_wrong_extension(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image's name says one format and its content another.

    Nothing needs doing: `image/format` tells the truth.
    """
    if isinstance(sample.image, File) and IMAGE_FORMATS.get(extension_of(sample.filename)) != sample.facts.format:
        yield Outcome(f"its content is {sample.facts.format}")


@sample_rule(Action.REPAIRED)
def image_converted(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image is neither JPEG nor PNG, or is CMYK, deep or partly transparent, which trainers misread.

    WebP, GIF, BMP, TIFF, AVIF, HEIC, PPM and JPEG 2000 are read.
    It is stored in 8 bits: a JPEG as a JPEG of quality 95, anything else as a PNG. Transparent parts become white.
    A deep image, which has floats or more than 8 bits, is mapped from its source's `pixel_range`.
    """
    if sample.facts.unusual:
        message = f"it is {sample.facts.unusual}; stored as an 8-bit {sample.facts.record_format}"
        message += f", from the range {ranges.shown(sample.pixel_range)}" if sample.pixel_range else ""
        yield Outcome(message, replace(sample, repair=Repair.CONVERT))


@sample_rule(Action.QUARANTINED, can_keep=True)
def image_clipped(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """A deep image has values beyond its source's range, which would all become black or white.

    No-data values, a few hot or dead pixels, and values within 5% of the range do not count. Set the source's
    `pixel_range` as the finding says, which converts all its deep images again. If the range is a window that is meant
    to clip, set this rule to `keep`.
    """
    levels, used = sample.facts.levels, sample.pixel_range
    if levels and used and ranges.is_clipped(levels.low, levels.high, used):
        own = ranges.around(levels.low, levels.high)
        wider = own[0] if levels.low < used[0] else used[0], own[1] if levels.high > used[1] else used[1]
        yield Outcome(
            f"{_values(levels)} pass the source's range {ranges.shown(used)}; "
            f"set `pixel_range: {ranges.shown(wider)}` to cover them"
        )


@sample_rule(Action.QUARANTINED, can_keep=True)
def image_flattened(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """A deep image uses so little of its source's range that fewer than 8 greys would be left of it.

    Set a narrower `pixel_range`, or make the images of each sensor a source of their own. If the image is meant to be
    nearly blank, set this rule to `keep`.
    """
    levels, used = sample.facts.levels, sample.pixel_range
    if not (levels and used) or ranges.is_clipped(levels.low, levels.high, used):
        return
    if ranges.is_flattened(levels.low, levels.high, levels.is_whole, used):
        yield Outcome(
            f"{_values(levels)} would be nearly one grey in the source's range {ranges.shown(used)}; "
            f"they need about `pixel_range: {ranges.shown(ranges.around(levels.low, levels.high))}`"
        )


@sample_rule(Action.QUARANTINED, can_keep=True)
def image_blank(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image is one flat colour, as from a failed camera or a failed conversion.

    A few stars, a faint gradient or one line of text are enough for it not to be blank. An image under 16 pixels a side
    is not judged. Copy it again from where it came from. If blank images are meant as background, set this to `keep`.
    """
    if sample.facts.is_blank and sample.status is Status.WRITTEN:
        yield Outcome("it is one flat colour")


@sample_rule(Action.NOTED)
def image_bands_dropped(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has more bands than a record holds, such as infrared beside red, green and blue.

    The first three are stored as red, green and blue, or the first of two as grey. A band that is marked as alpha
    counts as data if it is nowhere opaque, or is mostly neither opaque nor clear. To train on other bands, save those
    as the images.
    """
    if count := sample.facts.dropped_bands:
        yield Outcome(f"it has {counted(count, 'further band')} of data, which the record does not hold")


@sample_rule(Action.NOTED)
def image_pages_dropped(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has several pages or frames, and a record holds one.

    The first is stored, or a HEIC's primary one. Thumbnails and overviews do not count. To train on the others, save
    each as an image of its own.
    """
    if count := sample.facts.dropped_pages:
        yield Outcome(f"it has {count + 1:,} pages or frames, and the record holds only one")


@sample_rule(Action.REPAIRED)
def image_exif_orientation(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has an EXIF orientation, which labelling tools apply and TensorFlow ignores.

    If the boxes were drawn on the displayed picture, the pixels are turned; if on the stored one, only the tag is
    removed. The source's `exif_frame` decides; else, for a quarter turn, the size that the annotation declares;
    else the displayed picture is assumed.
    """
    if (orientation := sample.facts.orientation) == 1:
        return
    untagged = replace(sample, repair=sample.repair or Repair.UNTAG)
    declared = None if context.annotation.is_on_displayed else context.annotation.declared_size
    if orientation == 0:  # No viewer turns the picture for a value that is not valid.
        yield Outcome(repaired=untagged)
    elif _is_labelled_as_stored(sample.facts, declared, context.source):
        yield Outcome(f"orientation {orientation}, but labelled as stored; the tag was removed", untagged)
    else:
        turned = replace(sample, size=sample.facts.displayed_size, repair=Repair.TURN)
        yield Outcome(f"orientation {orientation}; the pixels were turned to match the labels", turned)


@sample_rule(Action.REPAIRED)
def image_metadata_removed(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has metadata for which Pillow or OpenCV would refuse or misread it.

    That is a PNG's colour profile or compressed text of over 1 MiB, a chunk of over 8 MB, the frames of an animated
    PNG, or a malformed chunk or segment. It is removed, and no pixel changes.
    """
    if fault := sample.facts.bad_metadata:
        yield Outcome(f"{fault}; stored without it", replace(sample, repair=sample.repair or Repair.STRIP))


@sample_rule(Action.REPAIRED)
def size_missing(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """A VOC or COCO annotation's image size is absent, zero or negative.

    The decoded size is used.
    """
    if context.annotation.must_declare_size and min(context.annotation.declared_size or (0, 0)) <= 0:
        yield Outcome(f"it gives no size; the image's {_shown(sample.size)} is used", file=sample.annotation_file)


@sample_rule(Action.QUARANTINED)
def size_mismatch(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An annotation declares another size than the image has, or a class mask has one.

    Up to 2 pixels off, the decoded size is used. Beyond that the boxes may belong to another copy of the picture:
    set the source's `on_size_mismatch` to `rescale` if the images were resized after labelling, or to `trust-image`
    if only the declared size is wrong. A class mask must have exactly the image's size, unless `rescale` is set: each
    pixel then takes the nearest.
    """
    declared, size, file = context.annotation.declared_size, sample.size, sample.annotation_file
    if sample.class_mask:
        if sample.class_mask.size != size:
            fact = f"the mask is {_shown(sample.class_mask.size)}, but the image is {_shown(size)}"
            if context.source.on_size_mismatch == "rescale":
                yield Outcome(f"{fact}; the mask was rescaled", None, Action.REPAIRED, file)
            else:
                yield Outcome(f"{fact}; if it shows the whole picture, --set on_size_mismatch=rescale", file=file)
        return
    if not declared or min(declared) <= 0 or declared in (size, sample.facts.displayed_size, sample.facts.stored_size):
        return
    fact = f"it declares {_shown(declared)}, but the image is {_shown(size)}"
    if sample.facts.has_size(declared) or context.source.on_size_mismatch == "trust-image":
        yield Outcome(f"{fact}; the image's size is used", None, Action.REPAIRED, file)
    elif context.source.on_size_mismatch == "rescale":
        objects = tuple(_rescaled(item, size[0] / declared[0], size[1] / declared[1]) for item in sample.objects)
        yield Outcome(f"{fact}; the boxes were rescaled", replace(sample, objects=objects), Action.REPAIRED, file)
    else:
        yield Outcome(f"{fact}; if it was resized after labelling, --set on_size_mismatch=rescale", file=file)


def _is_labelled_as_stored(facts: ImageFacts, declared: Size | None, source: Source) -> bool:
    stored, displayed = facts.stored_size, facts.displayed_size
    if source.exif_frame or not declared:
        return source.exif_frame == "stored"
    if source.on_size_mismatch == "rescale" and not facts.has_size(declared):
        return stored != displayed and (declared[0] > declared[1]) == (stored[0] > stored[1])
    difference = size_difference(declared, stored)
    return difference <= SIZE_TOLERANCE and difference < size_difference(declared, displayed)


def _rescaled(item: Object, across: float, down: float) -> Object:
    """The object scaled by these factors, unless a correction has changed it.

    An RLE mask that covers only a part of the image cannot be scaled, so the object then counts as having no mask.
    """
    if item.correction:
        return item
    has_patch = any(isinstance(part, RleMask) and part.origin is not None for part in item.mask)
    return scaled(replace(item, mask=()) if has_patch else item, across, down)


def _values(levels: Levels) -> str:
    return f"its values of {levels.low:.7g} to {levels.high:.7g}"


def _shown(size: Size) -> str:
    return f"{size[0]:g}x{size[1]:g}"
