"""Rules on an image's bytes, its orientation and its size."""

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.names import IMAGE_FORMATS, extension_of
from shardsmith.rules.registry import flag, rule
from shardsmith.rules.shapes import scaled
from shardsmith.samples import Action, File, ImageFacts, Polygon, Repair, Runs, Sample, Size

_SIZE_TOLERANCE = 2  # pixels
_QUARTER_TURNS = (5, 6, 7, 8)


def is_declared_size(declared: Size | None, facts: ImageFacts) -> bool:
    """Whether an annotation's size is the image's, in either frame if EXIF turns it."""
    return declared is not None and (
        _close(declared, (facts.width, facts.height))
        or (facts.orientation in _QUARTER_TURNS and _close(declared, (facts.height, facts.width)))
    )


@rule(Action.QUARANTINED)
def image_too_large(sample: Sample, facts: ImageFacts) -> Sample:
    """An image passes `limits.image_megapixels` or `limits.image_bytes`, or is more than TensorFlow decodes.

    It is judged by its header, and not decoded. Cut it into tiles, or raise the limit.
    """
    return flag(sample, image_too_large, facts.excess) if facts.excess else sample


@rule(Action.QUARANTINED)
def image_undecodable(sample: Sample, facts: ImageFacts) -> Sample:
    """An image is empty, cut short or not an image, or has lost data although some decoders would go on.

    Copy it again from where it came from, or name it in `exclude`.
    """
    return flag(sample, image_undecodable, facts.damage) if facts.damage else sample


@rule(Action.NOTED)
def image_wrong_extension(sample: Sample, facts: ImageFacts) -> Sample:
    """An image's name says one format and its content another.

    Nothing needs doing: `image/format` tells the truth.
    """
    if isinstance(sample.image, File) and IMAGE_FORMATS.get(extension_of(sample.filename)) != facts.format:
        return flag(sample, image_wrong_extension, f"its content is {facts.format}")
    return sample


@rule(Action.REPAIRED)
def image_converted(sample: Sample, facts: ImageFacts) -> Sample:
    """An image is neither JPEG nor PNG, or is CMYK, 16-bit or partly transparent, which trainers misread.

    WebP, GIF, BMP, TIFF, AVIF, PPM and JPEG 2000 are read.
    It is stored in 8 bits: a JPEG as a JPEG of quality 95, anything else as a PNG. Transparent parts become white,
    and an animation gives its first frame.
    """
    if not facts.unusual:
        return sample
    message = f"it is {facts.unusual}; stored as an 8-bit {'JPEG' if facts.format == 'JPEG' else 'PNG'}"
    return flag(replace(sample, repair=Repair.CONVERT), image_converted, message)


@rule(Action.REPAIRED)
def image_exif_orientation(sample: Sample, facts: ImageFacts, source: Source) -> Sample:
    """An image has an EXIF orientation, which labelling tools apply and TensorFlow ignores.

    If the boxes were drawn on the displayed picture, the pixels are turned; if on the stored one, only the tag is
    removed. The source's `exif_frame` decides; else, for a quarter turn, the size that the annotation declares;
    else the displayed picture is assumed.
    """
    stored = (facts.width, facts.height)
    sample = replace(sample, size=stored)
    if facts.orientation == 1:
        return sample
    untagged = replace(sample, repair=sample.repair or Repair.UNTAG)
    if facts.orientation == 0:  # No viewer turns the picture for a value that is not valid.
        return untagged
    displayed = (facts.height, facts.width) if facts.orientation in _QUARTER_TURNS else stored
    declared = sample.declared_size
    fits_stored = declared and _close(declared, stored) and _distance(declared, stored) < _distance(declared, displayed)
    if declared and source.on_size_mismatch == "rescale" and not is_declared_size(declared, facts):
        fits_stored = stored != displayed and (declared[0] > declared[1]) == (stored[0] > stored[1])
    if source.exif_frame == "stored" or (source.exif_frame is None and fits_stored):
        message = f"orientation {facts.orientation}, but labelled as stored; the tag was removed"
        return flag(untagged, image_exif_orientation, message)
    message = f"orientation {facts.orientation}; the pixels were turned to match the labels"
    return flag(replace(sample, size=displayed, repair=Repair.TURN), image_exif_orientation, message)


@rule(Action.REPAIRED)
def size_missing(sample: Sample, size: Size) -> Sample:
    """A VOC or COCO annotation's image size is absent, zero or negative.

    The decoded size is used.
    """
    if not sample.owes_size or (sample.declared_size and min(sample.declared_size) > 0):
        return sample
    return flag(sample, size_missing, f"it gives no size; the image's {_shown(size)} is used", sample.annotation)


@rule(Action.QUARANTINED)
def size_mismatch(sample: Sample, size: Size, facts: ImageFacts, source: Source) -> Sample:
    """An annotation declares another size than the image has.

    Up to 2 pixels off, the decoded size is used. Beyond that the boxes may belong to another copy of the picture:
    set the source's `on_size_mismatch` to `rescale` if the images were resized after labelling, or to `trust-image`
    if only the declared size is wrong.
    """
    declared = sample.declared_size
    if not declared or min(declared) <= 0 or declared == size:
        return sample
    if facts.orientation in _QUARTER_TURNS and declared == size[::-1]:
        return sample
    fact = f"it declares {_shown(declared)}, but the image is {_shown(size)}"
    if is_declared_size(declared, facts) or source.on_size_mismatch == "trust-image":
        return flag(sample, size_mismatch, f"{fact}; the image's size is used", sample.annotation, Action.REPAIRED)
    if source.on_size_mismatch == "rescale":
        # A mask of runs cannot follow, and counts as missing.
        objects = tuple(scaled(item, size[0] / declared[0], size[1] / declared[1]) for item in sample.objects)
        objects = tuple(replace(item, mask=()) if any(map(_is_patch, item.mask)) else item for item in objects)
        message = f"{fact}; the boxes were rescaled"
        return flag(replace(sample, objects=objects), size_mismatch, message, sample.annotation, Action.REPAIRED)
    return flag(sample, size_mismatch, f"{fact}; see `on_size_mismatch`", sample.annotation)


def _is_patch(part: Polygon | Runs) -> bool:
    return isinstance(part, Runs) and part.origin is not None


def _distance(one: Size, other: Size) -> float:
    return max(abs(one[0] - other[0]), abs(one[1] - other[1]))


def _close(one: Size, other: Size) -> bool:
    return _distance(one, other) <= _SIZE_TOLERANCE


def _shown(size: Size) -> str:
    return f"{size[0]:g}x{size[1]:g}"
