"""Reads an image once, and says what it is."""

import hashlib

import xxhash
from msgspec.structs import replace
from PIL import UnidentifiedImageError

from shardsmith.config.model import Limits
from shardsmith.images import jpeg, pixels, png
from shardsmith.samples import File, ImageFacts, Pixels
from shardsmith.sources.listing import read_file

# TensorFlow refuses a JPEG of this many values in three channels, and libpng a longer side.
_TENSORFLOW_VALUES = 1 << 29
_TENSORFLOW_SIDE = 1_000_000


def inspect(image: File | Pixels, limits: Limits) -> ImageFacts:
    if isinstance(image, Pixels):
        return ImageFacts(hashlib.sha256(image.planes).hexdigest(), "", "PNG", image.width, image.height)
    if image.size > limits.image_bytes:
        return ImageFacts(excess=f"its {image.size:,} bytes pass limits.image_bytes")
    return probe(read_file(image), limits)


def probe(content: bytes, limits: Limits) -> ImageFacts:
    facts = ImageFacts(hashlib.sha256(content).hexdigest(), xxhash.xxh3_128_hexdigest(content))
    if not content:
        return replace(facts, damage="the file is empty")
    try:
        return (_probe_jpeg if content.startswith(jpeg.SIGNATURE) else _probe_other)(content, facts, limits)
    except UnidentifiedImageError:
        return replace(facts, damage=f"not an image that can be read; it begins with {content[:16]!r}")
    except pixels.DAMAGE as error:
        return replace(facts, damage=f"damaged: {str(error).rstrip('.')}")


def _probe_jpeg(content: bytes, facts: ImageFacts, limits: Limits) -> ImageFacts:
    header = jpeg.header(content)
    facts = _sized(facts, "JPEG", header.width, header.height, limits)
    if facts.excess:
        return facts
    jpeg.check(content, header.channels)
    if header.has_metadata:
        facts = replace(facts, orientation=pixels.orientation_of(pixels.opened(content)))
    if header.channels == 4 or not header.is_plain:
        facts = replace(facts, unusual="a CMYK JPEG" if header.channels == 4 else "a JPEG in a rare coding")
    if facts.unusual or facts.orientation > 1:
        pixels.opened(content).load()  # A repair must not be the first to find that it cannot.
    return facts


def _probe_other(content: bytes, facts: ImageFacts, limits: Limits) -> ImageFacts:
    if content.startswith(png.SIGNATURE):
        header = png.header(content)
        if (facts := _sized(facts, "PNG", header.width, header.height, limits)).excess:
            return facts
        png.check(content)
        facts = replace(facts, unusual="a 16-bit PNG" if header.depth == 16 else "")
    opened = pixels.opened(content)
    kind = str(opened.format)
    if (facts := _sized(facts, kind, opened.width, opened.height, limits)).excess:
        return facts
    if kind == "PNG":
        opened.load()  # Its EXIF may follow the pixels, and an error there is the picture's own.
    orientation = pixels.orientation_of(opened)
    image = pixels.as_stored(opened, orientation)
    unusual = facts.unusual or (f"in {kind} format" if kind != "PNG" else "")
    if not unusual and pixels.is_transparent(image):
        unusual = "partly transparent"
    if unusual:
        pixels.in_eight_bits(image)
    return replace(facts, width=image.width, height=image.height, orientation=orientation, unusual=unusual)


def _sized(facts: ImageFacts, kind: str, width: int, height: int, limits: Limits) -> ImageFacts:
    excess = ""
    if width * height > limits.image_megapixels * 1e6:
        excess = f"its {width}x{height} pixels pass limits.image_megapixels ({limits.image_megapixels:g})"
    elif max(width, height) > _TENSORFLOW_SIDE or width * height * (3 if kind == "JPEG" else 1) >= _TENSORFLOW_VALUES:
        excess = f"its {width}x{height} pixels are more than TensorFlow decodes"
    return replace(facts, format=kind, width=width, height=height, excess=excess)
