"""Reads an image once, and finds its format, its size, its digests and any damage."""

import hashlib
import math
import re
import zlib
from collections.abc import Callable

import numpy as np
import xxhash
from msgspec.structs import replace
from PIL import Image, UnidentifiedImageError

from shardsmith.config.model import Limits
from shardsmith.images import bands, jpeg, levels, pixels, png, png_metadata, signatures
from shardsmith.images.fetch import read_image
from shardsmith.images.quality import quality_of
from shardsmith.model.samples import ImageFacts, ImageRef, Pixels

# TensorFlow refuses a JPEG of this many values in three channels, and libpng a longer side.
_TENSORFLOW_VALUES = 1 << 29
_TENSORFLOW_SIDE = 1_000_000
_USUAL_BANDS = 4  # `limits.image_megapixels` allows for so many values in a pixel.
_THUMBNAIL_SIDE = 64
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# A blank picture's values lie within these ranges, of 255: in its thumbnail, and at its full size with all its noise.
_BLANK_THUMBNAIL, _BLANK_PIXELS = 3, 12
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}|II[*+]\0|MM\0[*+]|"
    rb".{4}(ftyp(avif|hei[cx]|mif1)|jP  )|P[56]\s+[\d#]",
    re.DOTALL,
)


def begins_as_image(head: bytes) -> bool:
    return _SIGNATURE.match(head) is not None


def inspect(image: ImageRef, encoding: str, limits: Limits) -> ImageFacts:
    if isinstance(image, Pixels):
        planes = np.frombuffer(image.planes, np.uint8).reshape(-1, image.height, image.width)
        facts = ImageFacts(hashlib.sha256(image.planes).hexdigest(), "", "PNG", image.width, image.height)
        grey = planes[0] if len(planes) == 1 else (_LUMA @ planes.reshape(3, -1)).reshape(planes.shape[1:])
        return _with_thumbnail(facts, grey, facts.stored_size, lambda: planes.transpose(1, 2, 0))
    if image.cached_facts:
        return image.cached_facts
    if image.size > limits.image_bytes:
        return ImageFacts(excess=f"its {image.size:,} bytes pass limits.image_bytes")
    content = read_image(image, encoding, limits)
    with pixels.DECODING:
        return probe(content, limits)


def probe(content: bytes, limits: Limits) -> ImageFacts:
    facts = ImageFacts(hashlib.sha256(content).hexdigest(), xxhash.xxh3_128_hexdigest(content))
    # Known even if the rest is damaged, so that a message can say what the file was meant to be.
    kind = "JPEG" if content.startswith(jpeg.SIGNATURE) else "PNG" if content.startswith(png.SIGNATURE) else ""
    facts = replace(facts, format=kind)
    if not content:
        return replace(facts, damage="the file is empty")
    try:
        return (_probe_jpeg if kind == "JPEG" else _probe_other)(content, facts, limits)
    except UnidentifiedImageError:
        return replace(facts, damage=f"not an image that can be read; it begins with {content[:16]!r}")
    except pixels.DAMAGE as error:
        return replace(facts, damage=f"damaged: {str(error).rstrip('.')}")


def _probe_jpeg(content: bytes, facts: ImageFacts, limits: Limits) -> ImageFacts:
    header = jpeg.header(content)
    facts = _sized(facts, "JPEG", header.width, header.height, limits)
    if facts.excess:
        return facts
    small = jpeg.thumbnail(content, header.channels)
    if header.has_metadata:
        try:
            opened = pixels.opened(content)
        except pixels.DAMAGE:
            opened = pixels.opened(content := jpeg.stripped(content))
            facts = replace(facts, bad_metadata="Pillow cannot read its metadata")
        facts = replace(facts, orientation=pixels.orientation_of(opened))
    if header.channels == 4 or not header.is_plain:
        facts = replace(facts, unusual="a CMYK JPEG" if header.channels == 4 else "a JPEG in a rare coding")
    # An image that will be repaired is decoded with Pillow now, so that the repair cannot fail later.
    if small is None or facts.unusual or facts.orientation > 1:
        return _with_picture(facts, pixels.in_eight_bits(pixels.opened(content)))
    # libjpeg scales by eighths and rounds up, so the last row and column may be partly padding.
    scale = round(8 * max(small.shape) / max(header.width, header.height) - 0.2) / 8
    extent = min(small.shape[1], header.width * scale), min(small.shape[0], header.height * scale)
    return _with_thumbnail(facts, small, extent, lambda: pixels.opened(content).convert("RGB"))


def _with_picture(facts: ImageFacts, image: Image.Image) -> ImageFacts:
    step = max(1, min(image.size) // _THUMBNAIL_SIDE)
    grey = np.asarray(image.convert("L").reduce(step))
    return _with_thumbnail(facts, grey, (image.width / step, image.height / step), lambda: image.convert("RGB"))


def _with_thumbnail(
    facts: ImageFacts, grey: np.ndarray, extent: tuple[float, float], whole: Callable[[], Image.Image | np.ndarray]
) -> ImageFacts:
    """Adds the signature, the quality and whether it is blank. The `whole` is decoded only if the thumbnail is flat."""
    if min(facts.width, facts.height) < signatures.MIN_SIDE:
        return facts
    if grey.max() - grey.min() <= _BLANK_THUMBNAIL and np.ptp(np.asarray(whole()), axis=(0, 1)).max() <= _BLANK_PIXELS:
        return replace(facts, is_blank=True)
    return replace(facts, signature=signatures.signature_of(grey, extent, facts.orientation), quality=quality_of(grey))


def _probe_other(content: bytes, facts: ImageFacts, limits: Limits) -> ImageFacts:
    if content.startswith(png.SIGNATURE):
        header = png.header(content)
        if (facts := _sized(facts, "PNG", header.width, header.height, limits)).excess:
            return facts
        if rows := png.check(content):  # Opening the file would take longer than decoding so small a picture does.
            mode = "RGB" if header.colour else "L"
            return _with_picture(facts, Image.frombytes(mode, facts.stored_size, zlib.compress(rows, 0), "zip", mode))
        facts = replace(facts, bad_metadata=png_metadata.stripped(content)[1])
    if (tiff := bands.tiff_of(content)) and tiff.needs_bands:
        return _probe_tiff_bands(tiff, facts, limits)
    opened = pixels.opened(content)
    kind = str(opened.format)
    if (facts := _sized(facts, kind, opened.width, opened.height, limits)).excess:
        return facts
    # The further frames of a PNG are removed with its metadata, which has its own finding.
    pages = tiff.pages if tiff else getattr(opened, "n_frames", 1) if kind != "TIFF" else 1
    if kind == "PNG":
        opened.load()  # Its EXIF may follow the pixels, and an error there is the picture's own.
    facts = replace(facts, orientation=pixels.orientation_of(opened), dropped_pages=pages - 1)
    if deep := bands.from_deep(content, opened):
        return _with_bands(facts, deep)
    image = pixels.as_stored(opened, facts.orientation)
    has_alpha = pixels.has_alpha(image)
    has_data = has_alpha and pixels.has_data_as_alpha(image, is_tiff=kind == "TIFF")
    unusual = "a PNG with data in its alpha band" if has_data else "partly transparent" if has_alpha else ""
    unusual = unusual if kind == "PNG" else f"in {kind} format"
    facts = replace(facts, width=image.width, height=image.height, unusual=unusual, dropped_bands=int(has_data))
    return _with_picture(facts, pixels.in_eight_bits(image, is_tiff=kind == "TIFF") if unusual else image)


def _probe_tiff_bands(tiff: bands.Tiff, facts: ImageFacts, limits: Limits) -> ImageFacts:
    page = tiff.page
    facts = _sized(facts, "TIFF", page.imagewidth, page.imagelength, limits)
    most = _USUAL_BANDS * limits.image_megapixels * 1e6
    if not facts.excess and (count := max(page.size, math.prod(page.chunks))) > most:
        facts = replace(facts, excess=f"its {count:,} values pass {_USUAL_BANDS} times limits.image_megapixels")
    if facts.excess:
        return facts
    facts = replace(facts, orientation=tiff.orientation, dropped_pages=tiff.pages - 1)
    return _with_bands(facts, bands.from_tiff(tiff))


def _with_bands(facts: ImageFacts, found: bands.Bands) -> ImageFacts:
    if found.values.shape[:2] != (facts.height, facts.width) or not found.values.size:
        raise ValueError("its data does not fit its size")
    kind, measured = found.values.dtype, found.measured() if found.is_deep else None
    depth = f"{8 * kind.itemsize}-bit" + " float" * (kind.kind == "f")
    unusual = f"a {depth} {facts.format}" if measured else f"in {facts.format} format"
    facts = replace(facts, unusual=unusual, levels=measured, dropped_bands=found.dropped)
    return _with_picture(facts, found.picture(levels.own_range(measured) if measured else None))


def _sized(facts: ImageFacts, kind: str, width: int, height: int, limits: Limits) -> ImageFacts:
    faults = []
    if width * height > limits.image_megapixels * 1e6:
        faults.append(f"pass limits.image_megapixels ({limits.image_megapixels:g})")
    if max(width, height) > _TENSORFLOW_SIDE or width * height * (3 if kind == "JPEG" else 1) >= _TENSORFLOW_VALUES:
        faults.append("are more than TensorFlow decodes")
    excess = f"its {width}x{height} pixels {' and '.join(faults)}" if faults else ""
    return replace(facts, format=kind, width=width, height=height, excess=excess)
