"""Removes the optional chunks of a PNG for which Pillow or OpenCV, with their defaults, refuse or misread all of it."""

import zlib

from shardsmith.images import png

_MOST_INFLATED = 1 << 20  # Pillow's limit for one compressed chunk.
_MOST_TEXT = 64 << 20  # Pillow's limit for all the text.
_LARGEST_CHUNK = 8_000_000 - 12  # OpenCV's limit, less a chunk's length, name and checksum.
_TEXT = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_ANIMATION = (b"acTL", b"fcTL", b"fdAT")  # OpenCV may show another frame than TensorFlow and Pillow do.
_LENGTHS = {b"gAMA": (4,), b"cHRM": (32,), b"sRGB": (1,), b"pHYs": (9,), b"bKGD": (1, 2, 6)}
_TRANSPARENCY_LENGTHS = {0: (2,), 2: (6,), 3: range(257)}  # By colour type.
# Pillow keeps a PNG's text in the same mapping as these facts about its pixels.
_RESERVED_KEYS = (b"bbox", b"interlace", b"transparency", b"default_image")
_EXIF_KEYS = (b"exif", b"Raw profile type exif")


def stripped(content: bytes, *, keep_exif: bool = False) -> tuple[bytes, str]:
    """The PNG without those chunks, and what was wrong with the first. Raises ValueError if it is cut short."""
    lengths = {**_LENGTHS, b"tRNS": _TRANSPARENCY_LENGTHS.get(png.header(content).colour, range(257))}
    view, start, room, first_fault = memoryview(content), len(png.SIGNATURE), _MOST_TEXT, ""
    kept = [view[:start]]
    for kind, data in png.chunks(content, check=False):
        fault, key = "", bytes(data[:80]).partition(b"\0")[0] if kind in _TEXT else b""
        if kind[:1].isupper():
            pass
        elif kind in _ANIMATION:
            fault = "belongs to an animation"
        elif kind[2:3].islower() or key in _RESERVED_KEYS:
            fault = "has a reserved name"
        elif kind in lengths and len(data) not in lengths[kind]:
            fault = "has the wrong length"
        elif len(data) > _LARGEST_CHUNK and kind != b"tEXt":
            fault = "is too large for OpenCV"
        elif kind in _TEXT:
            fault, size = _text_fault(kind, bytes(data), room)
            room -= size
        if not fault or (keep_exif and (kind == b"eXIf" or key in _EXIF_KEYS)):
            kept.append(view[start : start + 12 + len(data)])
        elif not first_fault:
            first_fault = f"its {kind.decode()} chunk {fault}"
        start += 12 + len(data)
    return b"".join(kept) if first_fault else content, first_fault


def _text_fault(kind: bytes, data: bytes, room: int) -> tuple[str, int]:
    """Why Pillow would refuse a chunk of text or a colour profile, if it would, and the chunk's size in memory."""
    too_large, text = "is too large for Pillow", data.partition(b"\0")[2]
    if room <= 0:
        return too_large, 0
    if kind == b"tEXt" or (kind == b"iTXt" and text[:1] == b"\0"):
        return too_large * (len(text) > room), len(text)
    if kind != b"iTXt" and text[:1] != b"\0":
        return "names no known compression", 0
    inflater = zlib.decompressobj()
    try:
        size = len(inflater.decompress(text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[1:], _MOST_INFLATED))
    except zlib.error:  # Every decoder passes over it.
        return "", 0
    return too_large * (bool(inflater.unconsumed_tail) or size > room), size
