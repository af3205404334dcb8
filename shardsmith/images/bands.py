"""Decodes the images of which Pillow would lose bits or bands, and tells an alpha band from a band of data."""

import io
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from shardsmith.images import levels, png_metadata
from shardsmith.model.samples import Levels, PixelRange

if TYPE_CHECKING:
    import tifffile

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_NEARLY = 0.02  # Alpha within this share of its ends counts as clear or opaque.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_THUMBNAIL_OR_MASK = 0b101
_ORIENTATION, _GDAL_NO_DATA = 274, 42113
_CODESTREAM = b"\xff\x4f\xff\x51"
_CODESTREAM_DEPTH = 42  # The offset of the first band's number of bits, less one.

# tifffile logs each odd tag. What is wrong with an image is reported as a finding instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Bands(NamedTuple):
    """An image's values as the file stores them."""

    values: np.ndarray  # By row, column and band. It has one band or three.
    alpha: np.ndarray | None = None  # From 0 to 1, if any part is transparent.
    dropped: int = 0  # How many of the file's bands are left out, not counting one of transparency.
    no_data: float | None = None
    white_is_low: bool = False

    @property
    def is_deep(self) -> bool:
        return bool(self.values.dtype != np.uint8)

    def measured(self) -> Levels:
        return levels.levels_of(self.values, self._has_data())

    def picture(self, pixel_range: PixelRange | None) -> Image.Image:
        """The image in 8 bits, over white where it is transparent. Without a range, a deep one is given its own."""
        values = self.values
        if self.is_deep:
            values = levels.in_range(values, self._has_data(), pixel_range or levels.own_range(self.measured()))
        if self.white_is_low:
            values = 255 - values
        if self.alpha is not None:
            values = (255 - (255 - values) * self.alpha[..., None]).round().astype(np.uint8)
        return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)

    def _has_data(self) -> np.ndarray:
        has_data: np.ndarray = np.isfinite(self.values)
        if self.no_data is not None:
            with np.errstate(over="ignore"):
                has_data &= self.values != self.no_data
        return has_data if self.alpha is None else has_data & (self.alpha > 0)[..., None]


class Tiff(NamedTuple):
    """What the tags of a TIFF say."""

    page: "tifffile.TiffPage"  # The first that is no thumbnail.
    pages: int
    orientation: int
    needs_bands: bool  # Pillow would refuse it, or lose bits or bands of it.


def is_transparency(alpha: np.ndarray, colours: np.ndarray, is_tiff: bool) -> bool:
    """Whether a band that is marked as alpha looks like it. Infrared and depth are often saved under that mark.

    A cut-out is opaque but for its edges. A drawing may have wide soft parts, but then still more of it is clear.
    In a TIFF that proves nothing, since a map's tiles are 0 in every band beyond the survey.
    """
    full = _full(alpha)
    opaque, clear = np.count_nonzero(alpha >= full * (1 - _NEARLY)), np.count_nonzero(alpha <= full * _NEARLY)
    if opaque and opaque + (0 if is_tiff else clear) >= alpha.size - opaque - clear:
        return True
    return bool(alpha.min() < alpha.max() and (colours == colours[0, 0]).all())  # The whole picture is in its alpha.


def tiff_of(content: bytes) -> Tiff | None:
    """Reads a TIFF's tags. None if the content is no TIFF, or if its tags are unreadable, which Pillow then reports."""
    if not content.startswith(TIFF_SIGNATURES):
        return None
    import tifffile  # The reader distribution does without it.

    with suppress(ValueError, LookupError, TypeError, AttributeError):
        # Microscopes' own kinds of TIFF are read as plain ones, page by page.
        every = list(tifffile.TiffFile(io.BytesIO(content), is_lsm=False, is_ndpi=False, is_scanimage=False).pages)
        pages = [page for page in every if not page.subfiletype & _THUMBNAIL_OR_MASK] or every[:1]
        page, colours = pages[0], 3 if pages[0].photometric == _RGB else 1
        has_more = page.samplesperpixel > colours + _ends_in_alpha(page) or page.imagedepth > 1
        is_deep = page.dtype is not None and page.dtype.kind in "uif" and page.dtype != np.uint8
        is_plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        needs_bands = is_plain and (is_deep or (page.bitspersample == 8 and (has_more or page is not every[0])))
        orientation = page.tags.valueof(_ORIENTATION, 1)
        count = len(pages) - 1 + page.imagedepth
        return Tiff(page, count, int(orientation) if orientation in range(1, 9) else 0, needs_bands)
    return None


def from_tiff(tiff: Tiff) -> Bands:
    page = tiff.page
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > page.parent.filehandle.size:
        raise ValueError("it is cut short")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # By plane, row, column and sample.
    values = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    found = _split(values, has_alpha=_ends_in_alpha(page), is_tiff=True)
    if found.alpha is not None and page.extrasamples[-1] == _PREMULTIPLIED:
        straight = found.values / np.maximum(found.alpha, _NEARLY)[..., None]
        straight = straight if values.dtype.kind == "f" else straight.clip(max=_full(values))
        found = found._replace(values=straight.astype(values.dtype))
    with suppress(ValueError):
        found = found._replace(no_data=float(str(page.tags.valueof(_GDAL_NO_DATA)).replace(",", ".")))
    return found._replace(white_is_low=page.photometric == _WHITE_IS_ZERO)


def from_deep(content: bytes, opened: Image.Image) -> Bands | None:
    """The values of an image that Pillow has opened, or None if 8 bits hold them."""
    if opened.format == "PNG" and content[24] == 16:
        import imagecodecs  # The reader distribution does without it.

        return _split(imagecodecs.png_decode(png_metadata.stripped(content)[0]))
    if opened.format == "JPEG2000" and content[content.index(_CODESTREAM) + _CODESTREAM_DEPTH] & 0x7F >= 8:
        import imagecodecs

        return _split(imagecodecs.jpeg2k_decode(content))
    if content.startswith((b"P5", b"P6")):
        decoder, _, offset, arguments = opened.tile[0]  # type: ignore[attr-defined]
        if opened.mode == "I" or (decoder == "ppm" and arguments[-1] > 255):
            shape = opened.height, opened.width, len(opened.getbands())
            return _split(np.frombuffer(content, ">u2", int(np.prod(shape)), offset).astype(np.uint16).reshape(shape))
    return from_grey(opened)


def from_grey(image: Image.Image) -> Bands | None:
    """The values of an image in one of Pillow's deep modes, all of which are grey."""
    return _split(np.asarray(image)) if image.mode.startswith(("I", "F")) else None


def _split(values: np.ndarray, *, has_alpha: bool = True, is_tiff: bool = False) -> Bands:
    """Keeps three bands as red, green and blue, or else one as grey. Only a second or a fourth can be alpha."""
    values = np.atleast_3d(values)
    count = values.shape[2]
    colours, last = values[..., : 3 if count >= 3 else 1], values[..., -1]
    if not (has_alpha and count in (2, 4) and is_transparency(last, colours, is_tiff)):
        return Bands(colours, None, count - colours.shape[2])
    alpha = np.nan_to_num(last.astype(np.float32) / _full(last)).clip(0, 1)
    return Bands(colours, alpha if alpha.min() < 1 else None)


def _ends_in_alpha(page: "tifffile.TiffPage") -> bool:
    return bool(page.extrasamples) and page.extrasamples[-1] in (_PREMULTIPLIED, _ALPHA)


def _full(alpha: np.ndarray) -> int:
    """The value of an opaque pixel. GDAL writes 255 into bands of any type."""
    if alpha.max() == 255:
        return 255
    return 1 if alpha.dtype.kind == "f" else int(np.iinfo(alpha.dtype).max)
