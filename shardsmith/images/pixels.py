"""Decodes images with Pillow, and encodes those that cannot pass through as they are."""

import io
import struct
import threading
import zlib
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, PngImagePlugin

from shardsmith.images import bands, heic, jpeg, png, png_metadata
from shardsmith.model.samples import ImageFacts, PixelRange, Pixels, Repair

# What Pillow's decoders raise on bad bytes. They read from memory, so an OSError never comes from a store.
DAMAGE = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError),
    *(struct.error, zlib.error),
)

DECODING = threading.RLock()
"""Lets one thread decode at a time, since a small file can hold a gigabyte of pixels.

It is reentrant, because drawing a sample of a refused build repairs its image on the way.
"""

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
_JPEG_QUALITY = 95
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def opened(content: bytes) -> ImageFile.ImageFile:
    """Reads an image's header. This lifts Pillow's limits for the whole process, so the loaders must not call it."""
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors leave megabytes of history in one.
    Image.MAX_IMAGE_PIXELS = None  # limits.image_megapixels takes the place of Pillow's own guard.
    if content.startswith(png.SIGNATURE):
        with suppress(ValueError):  # Its header may still be whole.
            content = png_metadata.stripped(content, keep_exif=True)[0]
    if heic.is_heic(content):
        return heic.opened(content)
    return Image.open(io.BytesIO(content), formats=_FORMATS)


def opened_record(content: bytes) -> ImageFile.ImageFile:
    """Opens a JPEG or a sound PNG. This goes around Pillow's limits, since changing them would affect the caller."""
    if content.startswith(png.SIGNATURE):
        return PngImagePlugin.PngImageFile(io.BytesIO(png.without_metadata(content)))
    return JpegImagePlugin.JpegImageFile(io.BytesIO(content))


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. 0 means a tag that no viewer follows: one that is not valid, or is only in XMP."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        if value != 1 and image.format != "TIFF" and "Raw profile type exif" not in image.info:
            exif = Image.Exif()
            exif.load(image.info.get("exif", b""))
            value = exif.get(ExifTags.Base.Orientation, 0)
    except DAMAGE:
        return 0
    return int(value) if value in range(1, 9) else 0


def as_stored(image: Image.Image, orientation: int) -> Image.Image:
    """Decodes the pixels in the frame in which the file stores them."""
    image.load()
    if image.format == "TIFF" and orientation in TURNS:  # The one format that Pillow turns by itself.
        return image.transpose(TURNS[{6: 8, 8: 6}.get(orientation, orientation)])
    return image


def has_alpha(image: Image.Image) -> bool:
    """Whether any pixel is marked as less than opaque."""
    return image.has_transparency_data and bool(np.asarray(image.convert("RGBA").getchannel("A")).min() < 255)


def has_data_as_alpha(image: Image.Image, *, is_tiff: bool) -> bool:
    """Whether the band that is marked as alpha holds something else, such as infrared."""
    if image.mode not in ("RGBA", "LA"):
        return False
    values = np.asarray(image)
    return not bands.is_transparency(values[..., -1], values[..., :-1], is_tiff)


def in_eight_bits(image: Image.Image, *, is_tiff: bool = False) -> Image.Image:
    """The picture in grey or RGB, over white where it is transparent. A deep one is shown in its own range."""
    if deep := bands.from_grey(image):
        return deep.picture(None)
    if has_alpha(image) and not has_data_as_alpha(image, is_tiff=is_tiff):
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")


def repaired(
    content: bytes, facts: ImageFacts, repair: Repair, size: tuple[int, int], pixel_range: PixelRange | None
) -> bytes:
    """The image's bytes after a repair. A JPEG stays a JPEG; anything else becomes a PNG, which is lossless."""
    if facts.bad_metadata:
        content = jpeg.stripped(content) if facts.format == "JPEG" else png_metadata.stripped(content)[0]
    if repair is Repair.STRIP:
        return content
    if repair is Repair.UNTAG and facts.format == "JPEG":
        return jpeg.without_metadata(content)
    if (tiff := bands.tiff_of(content)) and tiff.needs_bands:
        image = bands.from_tiff(tiff).picture(pixel_range)
    elif deep := bands.from_deep(content, image := opened(content)):
        image = deep.picture(pixel_range)
    else:
        image = in_eight_bits(as_stored(image, facts.orientation), is_tiff=facts.format == "TIFF")
    if repair is Repair.TURN:
        image = image.transpose(TURNS[facts.orientation])
    if image.size != size:
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    return encoded(image, facts.record_format)


def as_png(pixels: Pixels) -> bytes:
    """Encodes bare pixels as a PNG. It calls Pillow's encoder directly, since `save` is slow for a tiny picture."""
    planes = np.frombuffer(pixels.planes, np.uint8).reshape(-1, pixels.height, pixels.width)
    mode = "L" if len(planes) == 1 else "RGB"
    image = Image.frombytes(mode, (pixels.width, pixels.height), planes.transpose(1, 2, 0).tobytes())
    # For a tiny picture, run lengths alone are as small and quicker.
    rows = image.tobytes("zip", mode, False, zlib.Z_DEFAULT_COMPRESSION, zlib.Z_RLE)
    return png.from_rows(rows, *image.size, is_grey=mode == "L")


def encoded(image: Image.Image, kind: str) -> bytes:
    image.info = {}  # Otherwise Pillow would carry the old orientation, transparency and profile over.
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=_JPEG_QUALITY, subsampling=0)
    return buffer.getvalue()
