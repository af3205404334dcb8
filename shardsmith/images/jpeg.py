"""Checks that a JPEG is whole, with libjpeg at its strictest."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

SIGNATURE = b"\xff\xd8\xff"

_JFIF, _APP1, _ADOBE, _SCAN, _END = 0xE0, 0xE1, 0xEE, 0xDA, 0xD9
_APPLICATION = range(0xE0, 0xF0)
_WHOLE_BYTES = 16  # A shorter JFIF or Adobe segment is cut short.
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_HARMLESS = ("extraneous bytes", "Invalid SOS parameters", "unknown JFIF revision", "bad ICC marker")


class Header(NamedTuple):
    width: int
    height: int
    channels: int
    is_plain: bool  # 8-bit and Huffman-coded, which every decoder takes.
    has_metadata: bool  # It has metadata other than JFIF, or stray bytes, so Pillow has to look at it.


class _Segment(NamedTuple):
    marker: int
    start: int
    end: int


def header(content: bytes) -> Header:
    frame, has_metadata, position = None, False, 2
    for marker, start, end in _segments(content):
        is_jfif = marker == _JFIF and end - start >= _WHOLE_BYTES
        has_metadata |= start != position or (marker in _APPLICATION and not is_jfif)
        position = end
        if marker in _FRAMES and end - start >= 10:
            frame = content[start:end]
        elif marker == _SCAN and frame:
            is_plain = frame[1] in (*_SEQUENTIAL, _PROGRESSIVE) and frame[4] == 8
            return Header(int.from_bytes(frame[7:9]), int.from_bytes(frame[5:7]), frame[9], is_plain, has_metadata)
    raise ValueError("it ends before its picture begins")


def thumbnail(content: bytes, channels: int) -> np.ndarray | None:
    """A small grey copy. Raises ValueError if any of the picture is lost; None means that this decoder cannot tell."""
    try:
        return _decode(content, channels)
    except ValueError as error:
        if "Could not determine subsampling" in str(error):
            return None
        if not any(warning in str(error) for warning in _HARMLESS):
            raise
        # libjpeg stops at its first warning, and a harmless one may hide a loss. So a tidied copy is decoded. Padding
        # looks like the scan's own last zeros, so each likely length is tried.
        for zeros in (0, 1):
            with suppress(ValueError):
                return _decode(_tidied(content, zeros), channels)
        return _decode(_tidied(content, 2), channels)


def without_metadata(content: bytes) -> bytes:
    """The same JPEG, bit for bit, without its EXIF and XMP."""
    kept, position = [], 0
    for marker, start, end in _segments(content):
        if marker == _SCAN:
            break
        if marker == _APP1:
            kept.append(content[position:start])
            position = end
    return b"".join([*kept, content[position:]])


def stripped(content: bytes) -> bytes:
    """The same picture, with only the metadata that says how to show it: EXIF, and a whole JFIF or Adobe segment."""
    kept = [content[:2]]
    for marker, start, end in _segments(content):
        if marker == _SCAN:
            return b"".join([*kept, content[start:]])
        if marker not in _APPLICATION or (marker in (_JFIF, _APP1, _ADOBE) and end - start >= _WHOLE_BYTES):
            kept.append(content[start:end])
    return content


def _decode(content: bytes, channels: int) -> np.ndarray:
    import simplejpeg  # The reader distribution does without it.

    # At an eighth of the size and in grey, all the data is still read, but little of it is turned into pixels.
    small = simplejpeg.decode_jpeg(
        content, "CMYK" if channels == 4 else "GRAY", min_height=32, min_width=32, min_factor=8
    )
    return np.asarray(small[..., 0])


def _segments(content: bytes) -> Iterator[_Segment]:
    position = 2
    while match := _MARKER.search(content, position):
        start = match.start()
        if content[start + 1] == _END:
            yield _Segment(_END, start, start + 2)
            return
        position = start + 2 + max(2, int.from_bytes(content[start + 2 : start + 4]))
        if position > len(content):
            return
        yield _Segment(content[start + 1], start, position)


def _tidied(content: bytes, zeros: int) -> bytes:
    parts, scan_start, is_sequential = [content[:2]], None, False
    for marker, start, end in _segments(content):
        if scan_start is not None:
            scan = content[scan_start:start].rstrip(b"\xff")
            data = scan.rstrip(b"\x00\xff")
            # FF 00 is one byte of data, and may be the scan's last.
            stuffed = re.compile(rb"(?:\xff\x00)*").match(scan, len(data))
            padding = scan[stuffed.end() if stuffed else len(data) :]
            parts.append(scan[: len(scan) - len(padding)] + padding[:zeros].partition(b"\xff")[0])
        scan_start = end if marker == _SCAN else None
        is_sequential |= marker in _SEQUENTIAL
        if marker == _SCAN and is_sequential:
            parts.append(content[start : end - 3] + b"\x00\x3f\x00")
        elif marker not in _APPLICATION or marker == _ADOBE:
            parts.append(content[start:end])
    if scan_start is not None:
        parts.append(content[scan_start:])
    return b"".join(parts)
