"""The pixels of a scene: a small copy of an image, and masks in their classes' colours."""

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from PIL import Image, ImageColor, ImageFile

from shardsmith.images import jpeg, pixels, png
from shardsmith.model.vocabulary import is_background
from shardsmith.pictures.scene import Overlay

MOST_PIXELS = 40_000_000  # The limit after decoding. A JPEG can be decoded at as little as an eighth of its size.
_END_OF_JPEG = b"\xff\xd9"


def reduced(content: bytes, side: int, most_bytes: int, *, turn: bool = False) -> tuple[bytes, tuple[int, int]] | None:
    """A JPEG at most `side` pixels a side, and the original's size. None if the image is unreadable or too large."""
    if found := decoded(content, side, turn=turn):
        found[0].thumbnail((side, side), Image.Resampling.BILINEAR)
        return as_jpeg(found[0], most_bytes), found[1]
    return None


def decoded(content: bytes, side: int, *, turn: bool = False) -> tuple[Image.Image, tuple[int, int]] | None:
    """The image, perhaps reduced to about `side` pixels, and its original size. None if unreadable or too large.

    A truncated JPEG is decoded as far as it goes.
    """
    with suppress(*pixels.DAMAGE):
        opened = _opened(content + _END_OF_JPEG * content.startswith(jpeg.SIGNATURE))
        size, orientation = opened.size, pixels.orientation_of(opened)
        opened.draft("RGB", tuple(max(1, one * side * 3 // 4 // max(size)) for one in size))  # type: ignore[arg-type]
        if opened.width * opened.height <= MOST_PIXELS:
            image = pixels.in_eight_bits(pixels.as_stored(opened, orientation)).convert("RGB")
            if turn and orientation in pixels.TURNS:
                image = image.transpose(pixels.TURNS[orientation])
            width, height = sorted(size, reverse=image.width > image.height)
            return image, (width, height)
    return None


def _opened(content: bytes) -> ImageFile.ImageFile:
    """Opens an image. A JPEG or a PNG leaves Pillow's global limits as they are, since notebooks draw records too."""
    return (
        pixels.opened_record(content) if content.startswith((jpeg.SIGNATURE, png.SIGNATURE)) else pixels.opened(content)
    )


def as_jpeg(image: Image.Image, most_bytes: int) -> bytes:
    for quality in (95, 85, 70, 50, 30, 15, 5)[max(image.size) > 200 :]:
        image.save(buffer := io.BytesIO(), "JPEG", quality=quality, comment=b"")
        if buffer.tell() <= most_bytes:
            break
    return buffer.getvalue()


def mask_pixels(content: bytes, side: int) -> np.ndarray:
    mask = _opened(content)
    scale = min(1, side / max(mask.size))
    return np.asarray(mask.resize([max(1, round(one * scale)) for one in mask.size], Image.Resampling.NEAREST))


def overlays(masks: Mapping[str, np.ndarray], colours: Mapping[str, str]) -> Iterator[Overlay]:
    for label, mask in masks.items():
        image = Image.frombytes("P", mask.shape[::-1], mask.astype(np.uint8).tobytes())
        image.putpalette([0, 0, 0, *ImageColor.getrgb(colours[label])])
        image.save(buffer := io.BytesIO(), "PNG", transparency=0, bits=1)
        yield Overlay(label, buffer.getvalue(), is_background(label) or label == "0")


def highlight(mask: np.ndarray, colour: str) -> Overlay:
    [overlay] = overlays({"": mask}, {"": colour})
    return Overlay("", overlay.png, is_strong=True)
