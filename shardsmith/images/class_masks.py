"""Class masks: reads the values of their pixels, and encodes them as class ids.

A value is a grey level, a palette's index, or a colour with the bit `_COLOUR` set. A grey colour is its grey level.
"""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from msgspec.structs import replace
from PIL import Image, UnidentifiedImageError

from shardsmith.config.model import Limits
from shardsmith.images import jpeg, masks, pixels, png, strokes
from shardsmith.model import geometry
from shardsmith.model.samples import IGNORE, ClassMask, Embedded, File, MaskReading

WHITE = 255
_COLOUR = 1 << 24
_NOISE = 32  # How far JPEG's noise takes a grey from black or from white.
_TINT = 8
_BLOCK = 1 << 22  # pixels
_MOST_VALUES = 4096
_SOLID_PIXELS = 4


class Decoded(NamedTuple):
    """A mask as it is displayed."""

    numbers: np.ndarray  # One for each pixel.
    value_of: Callable[[int], int]  # The value that each number stands for.
    has_palette: bool = False
    is_lossy: bool = False
    is_plain: bool = False
    soft_pixels: int = 0

    def counts(self) -> Counter[int]:
        return _by_value(count_numbers(self.numbers), self.value_of)

    def values(self) -> np.ndarray:
        """The value of each pixel."""
        numbers = np.arange(256) if self.numbers.dtype == np.uint8 else np.unique(self.numbers)
        table = np.array([self.value_of(number) for number in numbers.tolist()], np.uint32)
        return np.asarray(
            table[self.numbers if self.numbers.dtype == np.uint8 else np.searchsorted(numbers, self.numbers)]
        )

    def solid_counts(self) -> Counter[int]:
        """The counts of the values that fill regions. Noise and soft edges do not, and nor does a photograph."""
        centre, whole = self.numbers[1:-1, 1:-1], self.counts()
        neighbours = (self.numbers[:-2, 1:-1], self.numbers[2:, 1:-1], self.numbers[1:-1, :-2], self.numbers[1:-1, 2:])
        is_inner = np.logical_and.reduce([centre == one for one in neighbours])
        inner = _by_value(count_numbers(centre[is_inner]), self.value_of)
        if len(whole) <= 2 or (self.has_palette and len(whole) < WHITE // 2):  # Thin lines are then no noise.
            return whole
        return Counter({value: whole[value] for value, n in inner.items() if n >= max(_SOLID_PIXELS, whole[value] / 4)})


def colour_value(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else _COLOUR | red << 16 | green << 8 | blue


def is_colour(value: int) -> bool:
    return value >= _COLOUR


def as_black_or_white(value: int) -> int:
    """A colour that is all but black or white becomes that, since a GIF's palette may have neither."""
    channels = (value - _COLOUR).to_bytes(3, "big") if is_colour(value) else b"\x80"
    return 0 if max(channels) <= _TINT else WHITE if min(channels) >= WHITE - _TINT else value


def shown(value: int) -> str:
    """A value as `mask_values` spells it."""
    return f"#{value - _COLOUR:06x}" if is_colour(value) else str(value)


def parsed(text: str) -> int:
    """Raises ValueError if the text is neither a grey value nor `#rrggbb`."""
    if text.startswith("#") and len(text) == 7:
        return colour_value(*bytes.fromhex(text[1:]))
    if not 0 <= int(text) < _COLOUR:
        raise ValueError(text)
    return int(text)


def measured(
    content: bytes,
    picture: File | Embedded,
    file: str,
    reading: MaskReading,
    limits: Limits,
    wrong_size: tuple[int, int] | None = None,
) -> ClassMask:
    """What a mask's picture holds, or why it cannot be read. One that is known to have a wrong size is not decoded."""
    mask = ClassMask(file, picture=picture, xxh3=xxhash.xxh3_128_hexdigest(content), reading=reading)
    if wrong_size:
        return replace(mask, size=wrong_size)
    try:
        with pixels.DECODING:
            found = decoded(content, reading, limits)
            counts = found.counts()
    except UnidentifiedImageError:
        return replace(mask, fault="the mask is not a picture that can be read" if content else "the mask is empty")
    except pixels.DAMAGE as error:
        return replace(mask, fault=f"the mask cannot be read: {str(error).rstrip('.')}")
    return replace(
        mask,
        size=(found.numbers.shape[1], found.numbers.shape[0]),
        pixels_xxh3=xxhash.xxh3_128_hexdigest(np.ascontiguousarray(found.numbers).data),
        pixels=dict(sorted(counts.items())),
        soft_pixels=found.soft_pixels,
        is_plain=found.is_plain,
    )


def decoded(content: bytes, reading: MaskReading, limits: Limits) -> Decoded:
    """Raises one of `pixels.DAMAGE` if the picture is damaged or too large."""
    opened = pixels.opened(content)
    if opened.width * opened.height > limits.image_megapixels * 1e6:
        raise ValueError(f"its {opened.width}x{opened.height} pixels pass limits.image_megapixels")
    if is_png := content.startswith(png.SIGNATURE):
        png.check(content)
        opened.load()  # Its EXIF may follow the pixels.
    if is_lossy := content.startswith(jpeg.SIGNATURE):
        jpeg.thumbnail(content, jpeg.header(content).channels)
    orientation = pixels.orientation_of(opened) if opened.info.keys() - {"transparency"} else 1
    image = pixels.as_stored(opened, orientation)
    if orientation in pixels.TURNS:
        image = image.transpose(pixels.TURNS[orientation])
    found = _numbered(image, reading, is_lossy)
    if reading is MaskReading.THRESHOLD:
        return _thresholded(found)
    is_bare = is_png and png.header(content).depth == 8 and orientation not in pixels.TURNS
    return found._replace(is_plain=is_bare and image.mode in ("L", "P") and found.value_of is int)


def joined(contents: Sequence[bytes], reading: MaskReading, limits: Limits) -> bytes:
    """Merges an image's masks, whose background is 0, into one PNG. Raises one of `pixels.DAMAGE` if they clash."""
    with pixels.DECODING:
        try:
            whole = decoded(contents[0], reading, limits).values()
            for content in contents[1:]:
                part = decoded(content, reading, limits).values()
                if part.shape != whole.shape:
                    raise ValueError("their sizes differ")
                if ((part != whole) & (part != 0) & (whole != 0)).any():
                    raise ValueError("they give a pixel two classes")
                whole = np.maximum(whole, part)
        except UnidentifiedImageError:
            raise ValueError("one of them is not a picture that can be read") from None
    if is_colour(largest := int(whole.max())):
        channels = [np.where(whole >= _COLOUR, whole >> shift, whole) for shift in (16, 8, 0)]
        picture = Image.fromarray(np.dstack(channels).astype(np.uint8))
    else:
        picture = Image.fromarray(whole.astype(np.uint8 if largest <= WHITE else np.uint16))
    picture.save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def count_numbers(array: np.ndarray) -> Counter[int]:
    """How often each number occurs in an array. It counts runs, since a mask has far fewer runs than pixels."""
    counts: Counter[int] = Counter()
    for block in _blocks(array):
        starts = np.concatenate([[0], np.flatnonzero(block[1:] != block[:-1]) + 1])
        lengths = np.diff(starts, append=block.size)
        if block.dtype == np.uint8:
            totals = np.bincount(block[starts], lengths)
            totals = totals[numbers := np.flatnonzero(totals)]
        else:
            numbers, at = np.unique(block[starts], return_inverse=True)
            totals = np.bincount(at, lengths)
        # Numbers beyond the commonest `_MOST_VALUES` have no class anyway. They count as the rest of the mask.
        kept = np.argsort(-totals, kind="stable")[:_MOST_VALUES]
        counts.update(dict(zip(numbers[kept].tolist(), totals[kept].astype(int).tolist(), strict=True)))
    return counts


def resized(found: Decoded, size: tuple[int, int]) -> Decoded:
    return found._replace(numbers=nearest(found.numbers, size))


def nearest(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes a mask to a width and a height, by nearest neighbour."""
    if mask.shape == size[::-1]:
        return mask
    rows, columns = map(masks.nearest_indexes, mask.shape, size[::-1])
    return np.asarray(mask[rows[:, None], columns])


def encoded(content: bytes, mask: ClassMask, ids: Mapping[int, int], size: tuple[int, int], limits: Limits) -> bytes:
    """The PNG that a record holds. `ids` has the class id of each value, and other values are ignored."""
    if mask.is_plain and mask.size == size and all(ids.get(value, IGNORE) == value for value in mask.pixels):
        return png.as_grey(content)
    with pixels.DECODING:
        found = resized(decoded(content, mask.reading, limits), size)
        numbers = np.array(sorted(count_numbers(found.numbers)) if found.numbers.dtype != np.uint8 else range(256))
        table = np.array([ids.get(found.value_of(number), IGNORE) for number in numbers.tolist()] + [IGNORE], np.uint8)
        if found.numbers.dtype == np.uint8:
            return png.from_mask(np.asarray(Image.fromarray(found.numbers).point(table[:256].tolist())))
        blocks = []
        for block in _blocks(found.numbers):
            at = np.minimum(np.searchsorted(numbers, block), len(numbers) - 1)
            blocks.append(table[np.where(numbers[at] == block, at, -1)])
        return png.from_mask(np.concatenate(blocks).reshape(found.numbers.shape))


def painted(mask: ClassMask, ids: Mapping[str, int], size: tuple[int, int], kind: type = np.uint8) -> np.ndarray:
    """Draws a mask's shapes in their order. Crowds, and classes that have no id, are ignored."""
    canvas: np.ndarray = np.full(size[::-1], ids.get(mask.background, IGNORE), kind, order="F")
    for shape in mask.shapes:
        value = IGNORE if shape.is_crowd or shape.ignored else ids.get(shape.label, IGNORE)
        is_drawable = not masks.drawing_fault(shape.mask, size)  # No rule has looked at an ignored shape.
        box = [geometry.corners(shape.box.ordered().clipped(size))] if shape.box else []
        strokes.paint(canvas, masks.strokes_of(shape.mask if is_drawable else box, *size), value)
    return canvas


def _numbered(image: Image.Image, reading: MaskReading, is_lossy: bool) -> Decoded:
    if image.mode == "P":
        if reading is MaskReading.INDEXES:
            return Decoded(np.asarray(image), int, has_palette=True)
        palette = (image.getpalette() or []) + [0] * 768
        return Decoded(np.asarray(image), lambda at: colour_value(*palette[3 * at : 3 * at + 3]), has_palette=True)
    if image.mode in ("1", "L"):
        return Decoded(np.asarray(image.convert("L") if image.mode == "1" else image), int, is_lossy=is_lossy)
    if image.mode.startswith(("I", "F")):
        numbers = np.nan_to_num(np.asarray(image))
        if (numbers % 1).any():
            raise ValueError("its pixels are not whole numbers")
        # In 16 bits, the largest number is white, and a negative one means ignore.
        return Decoded(np.where((numbers < 0) | (numbers >= 0xFFFF), WHITE, numbers).astype(np.uint16), int)
    packed = np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
    numbers = packed & 0xFFFFFF
    if packed.min() >> 24 < WHITE:  # What is transparent is black, unless the transparency is all that was drawn.
        if not numbers.any():
            return Decoded((packed >> 24).astype(np.uint8), int)
        numbers[packed >> 31 == 0] = 0
    if is_lossy and np.ptp(np.asarray(image.convert("RGB")), axis=2).max() <= _NOISE:
        return Decoded(np.asarray(image.convert("L")), int, is_lossy=True)
    return Decoded(numbers, lambda number: colour_value(*number.to_bytes(3, "little")), is_lossy=is_lossy)


def _thresholded(found: Decoded) -> Decoded:
    """Thresholds a mask to black and white, at half the range.

    A colour, or a grey that fills a region, is not a soft edge and keeps its value.
    """
    counts = found.counts()
    if counts.keys() <= {0, WHITE}:
        return found
    kept = {value for value in found.solid_counts() if _NOISE * found.is_lossy < value < WHITE - _NOISE}
    if max(counts) < _NOISE and not found.is_lossy:  # These are class indexes.
        kept |= counts.keys()

    def cut(value: int) -> int:
        return as_black_or_white(value) if value in kept or value > WHITE else WHITE * (value > WHITE // 2)

    soft = sum(count for value, count in counts.items() if cut(value) != value)
    return found._replace(value_of=lambda number: cut(found.value_of(number)), soft_pixels=soft)


def _by_value(counts: Mapping[int, int], value_of: Callable[[int], int]) -> Counter[int]:
    total: Counter[int] = Counter()
    for number, count in counts.items():
        total[value_of(number)] += count
    return total


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = array.ravel()
    return (flat[start : start + _BLOCK] for start in range(0, flat.size, _BLOCK))
