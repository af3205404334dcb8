"""Opens a HEIC, the format in which phones save photographs."""

import io
from collections.abc import Iterator

from PIL import ImageFile

_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def is_heic(content: bytes) -> bool:
    """Whether a file is a HEIC and not an AVIF, which has the same container and may have the same first brand."""
    brands = content[8 : min(int.from_bytes(content[:4]), 256)]
    return content[4:8] == b"ftyp" and brands[:4] in _BRANDS and b"avif" not in brands and b"avis" not in brands


def opened(content: bytes) -> ImageFile.ImageFile:
    """Opens a HEIC with Pillow.

    The decoder turns the picture as the file's boxes say, and resets the EXIF orientation, which repeats them.
    """
    import pi_heif  # The reader distribution does without it.

    # The library crashes the whole process on an item whose type is not text.
    if not all(kind.isascii() for kind in _item_types(memoryview(content))):
        raise ValueError("its list of items is garbled")
    image: ImageFile.ImageFile = pi_heif.HeifImageFile(io.BytesIO(content))
    return image


def _item_types(content: memoryview) -> Iterator[bytes]:
    """Each item's type, with its MIME type if it has one. A box's first byte is its version, which sets the layout."""
    for meta in _boxes(content, b"meta"):
        for items in _boxes(meta[4:], b"iinf"):
            for item in _boxes(items[8 if items[0] else 6 :], b"infe"):
                entry = bytes(item[10 if item[0] > 2 else 8 :])
                yield entry[:4] + entry[4:].partition(b"\0")[2]  # The item's own name lies between the two.


def _boxes(content: memoryview, kind: bytes) -> Iterator[memoryview]:
    """The content of each box of one kind."""
    while len(content) >= 8:
        size, start = int.from_bytes(content[:4]) or len(content), 8
        if size == 1:
            size, start = int.from_bytes(content[8:16]), 16
        if content[4:8] == kind:
            yield content[start:size]
        content = content[max(size, start) :]
