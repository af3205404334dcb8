"""The chunks of a PNG. Pillow accepts faults in them that libpng, and so TensorFlow, does not."""

import functools
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_PALETTE = 3
_UP_FILTER, _LAST_FILTER = 2, 4
_SMALL_BYTES = 16 << 10
_PIECE_BYTES = 64 << 10
_ADLER_MODULUS = 65521
_MOST_ZEROS = 1 << 22
_FULL_WINDOW = 32 << 10
_PLAIN = ((8, 0, 0, 0, 0), (8, 2, 0, 0, 0))  # Grey and RGB, not interlaced.
_CHANNELS = {0: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}
# The first column, first row and steps of each pass of an interlaced picture.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


class Header(NamedTuple):
    width: int
    height: int
    depth: int
    colour: int
    compression: int
    filter: int
    interlace: int


def header(content: bytes) -> Header:
    if content[8:16] != b"\0\0\0\rIHDR" or len(content) < 33:
        raise ValueError("it has no PNG header")
    return Header(*struct.unpack_from(">2I5B", content, 16))


def check(content: bytes) -> bytes:
    """Raises ValueError or zlib.error if a chunk is missing or damaged, or if rows are lost.

    If the image is small, and holds nothing but valid and opaque 8-bit pixels, this returns its filtered rows.
    """
    head = header(content)
    if head.colour not in _CHANNELS or head.compression or head.filter or head.interlace > 1:
        raise ValueError("its header is not valid")
    inflater, left, step = zlib.decompressobj(wbits=0), (size := _raw_size(head)), 0
    critical, previous, rows, is_bare = [], b"", b"", head[2:] in _PLAIN and left <= _SMALL_BYTES
    for kind, data in chunks(content):
        is_bare &= kind in (b"IHDR", b"IDAT", b"IEND")
        if kind[:1].isupper() and not kind == previous == b"IDAT":
            critical.append(kind)
        previous = kind
        if kind == b"PLTE" and (not data or (head.colour == _PALETTE and len(data) % 3)):
            raise ValueError("its palette is not valid")
        for start in range(0, len(data), _PIECE_BYTES) if kind == b"IDAT" else ():
            piece, step = data[start : start + _PIECE_BYTES], step or _inflating_step(head, size, data[0])
            while piece and left >= 0 and not inflater.eof:
                left -= len(block := inflater.decompress(piece, step))
                rows += block if is_bare else b""
                piece = memoryview(inflater.unconsumed_tail)
    with_palette, without = [b"IHDR", b"PLTE", b"IDAT", b"IEND"], [b"IHDR", b"IDAT", b"IEND"]
    if critical != with_palette and (critical != without or head.colour == _PALETTE):
        raise ValueError("its chunks are missing or out of order")
    if left >= 0:
        left -= len(inflater.flush())
    if left or not inflater.eof:
        raise ValueError("its data does not fit its size")
    is_valid = is_bare and len(rows) == size > 0 and max(rows[:: len(rows) // head.height]) <= _LAST_FILTER
    return rows if is_valid else b""


def without_metadata(content: bytes) -> bytes:
    """A sound PNG without its text and its colour profile, on whose size Pillow has a limit."""
    kept, start = [SIGNATURE], len(SIGNATURE)
    for kind, data in chunks(content):
        end = start + 12 + len(data)
        kept += [] if kind in (b"tEXt", b"zTXt", b"iTXt", b"iCCP") else [content[start:end]]
        start = end
    return b"".join(kept)


def chunks(content: bytes, *, check: bool = True) -> Iterator[tuple[bytes, memoryview]]:
    """The name and the data of each chunk. Without `check`, the checksums are passed over."""
    view, start = memoryview(content), len(SIGNATURE)
    while True:
        end = start + 8 + int.from_bytes(view[start : start + 4])
        if end + 4 > len(content):
            raise ValueError("it is cut short")
        kind = content[start + 4 : start + 8]
        if not kind.isalpha() or (check and zlib.crc32(view[start + 4 : end]) != int.from_bytes(view[end : end + 4])):
            raise ValueError(f"the chunk at byte {start:,} fails its checksum")
        yield kind, view[start + 8 : end]
        if kind == b"IEND":
            return
        start = end + 4


def _inflating_step(head: Header, size: int, first_byte: int) -> int:
    """How many bytes to inflate at once.

    libpng inflates a row at a time, and so notices data that reaches beyond the window that the first byte declares.
    If that window is small enough for this to happen, the step is one row too.
    """
    if 256 << (first_byte >> 4) >= min(size, _FULL_WINDOW):
        return 1 << 20
    return 1 + head.width * head.depth * _CHANNELS[head.colour] // 8 // (8 if head.interlace else 1)


def _raw_size(head: Header) -> int:
    bits, size = head.depth * _CHANNELS[head.colour], 0
    for left, top, across, down in _ADAM7 if head.interlace else [(0, 0, 1, 1)]:
        columns, rows = len(range(left, head.width, across)), len(range(top, head.height, down))
        size += rows * (1 + (columns * bits + 7) // 8) if columns else 0
    return size


def as_grey(content: bytes) -> bytes:
    """A sound PNG of one byte a pixel, as grey and with no other chunks. A palette's indexes become the greys."""
    head = header(content)
    return _assembled(head._replace(colour=0), b"".join(data for kind, data in chunks(content) if kind == b"IDAT"))


def from_mask(mask: np.ndarray) -> bytes:
    """Encodes an array of bytes as grey. Pillow tries every filter on each row, which takes several times as long."""
    deflater = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return from_rows(deflater.compress(_filtered(mask).data) + deflater.flush(), *mask.shape[::-1], is_grey=True)


def from_band(band: np.ndarray, top: int, height: int) -> bytes:
    """Encodes a grey picture that is 0 above and below some rows. Only those rows have to be compressed."""
    rows, width = _filtered(band).tobytes(), band.shape[1]
    above, below = top * (1 + width), (height - top - len(band)) * (1 + width)
    # Each zero leaves the first sum of Adler-32 as it is, and adds that to the second.
    second, first = divmod(zlib.adler32(rows, above % _ADLER_MODULUS << 16 | 1), 1 << 16)
    checksum = (second + below * first) % _ADLER_MODULUS << 16 | first
    start_and_end = zlib.compress(b"")
    blocks = (start_and_end[:2], *_zeros(above), _blocks(rows), *_zeros(below), start_and_end[2:-4])
    return from_rows(b"".join(blocks) + checksum.to_bytes(4), width, height, is_grey=True)


def _filtered(mask: np.ndarray) -> np.ndarray:
    rows = np.full((len(mask), 1 + mask.shape[1]), _UP_FILTER, np.uint8)
    rows[:, 1:] = mask
    rows[1:, 1:] -= mask[:-1]
    return rows


def _blocks(content: bytes) -> bytes:
    """Deflate blocks that can stand anywhere in a stream."""
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return deflater.compress(content) + deflater.flush(zlib.Z_FULL_FLUSH)


def _zeros(count: int) -> list[bytes]:
    """Deflate blocks for that many zeros, in pieces whose lengths are powers of two."""
    whole, rest = divmod(count, _MOST_ZEROS)
    lengths = [_MOST_ZEROS] * whole + [1 << bit for bit in range(rest.bit_length()) if rest >> bit & 1]
    return list(map(_zero_blocks, lengths))


@functools.cache
def _zero_blocks(count: int) -> bytes:
    return _blocks(bytes(count))


def from_rows(compressed: bytes, width: int, height: int, *, is_grey: bool) -> bytes:
    """A grey or an RGB picture, from rows of 8-bit values that are already filtered and compressed."""
    return _assembled(Header(width, height, 8, 0 if is_grey else 2, 0, 0, 0), compressed)


def _assembled(head: Header, data: bytes) -> bytes:
    parts = (b"IHDR" + struct.pack(">2I5B", *head), b"IDAT" + data, b"IEND")
    return SIGNATURE + b"".join((len(one) - 4).to_bytes(4) + one + zlib.crc32(one).to_bytes(4) for one in parts)
