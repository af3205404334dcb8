"""Reads TFRecord files, whoever wrote them, without TensorFlow."""

import gzip
import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from shardsmith.errors import DataError
from shardsmith.io.files import check_expansion, read_blocks, read_range
from shardsmith.model.samples import File, Values
from shardsmith.strings.names import extension_of
from shardsmith.tfrecord.framing import HEAD_BYTES, TAIL_BYTES, masked_crc
from shardsmith.tfrecord.messages import Example

_GZIP = b"\x1f\x8b\x08"
_SNIFF_BYTES = 4096
_BLOCK = 1 << 20


class Record(NamedTuple):
    start: int  # The payload's offset in the uncompressed file.
    payload: bytes
    is_intact: bool


def begins_as_records(head: bytes) -> bool:
    """Whether bytes begin with a record's length and the checksum of that length, gzipped or not."""
    if _begins_as_gzip(head):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head[:_SNIFF_BYTES], HEAD_BYTES)
        except zlib.error:
            return False
    return head[8:HEAD_BYTES] == masked_crc(head[:8])


def holds_records(file: File) -> bool:
    return begins_as_records(read_range(file, 0, _SNIFF_BYTES))


def is_named_as_records(path: str) -> bool:
    return extension_of(path).startswith(("tfrec", "record"))


def is_gzipped(file: File) -> bool:
    return _begins_as_gzip(read_range(file, 0, HEAD_BYTES))


def plain_blocks(file: File, max_expansion: int) -> Iterator[bytes]:
    """Streams a file's content, unzipped if it is gzipped."""
    if not is_gzipped(file):
        yield from read_blocks(file)
        return
    try:
        with gzip.open(_stream(read_blocks(file))) as stream:
            while block := stream.read(_BLOCK):
                check_expansion(file.path, file.size, stream.tell(), max_expansion)
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{file.path} cannot be unzipped: {error}. Copy it again.") from error


def records_in(blocks: Iterable[bytes], file: str, max_bytes: int) -> Iterator[Record]:
    """Streams the records, and marks any with a damaged payload. A damaged length is a DataError."""
    stream, start, number = _stream(blocks), 0, 0
    while head := stream.read(HEAD_BYTES):
        number += 1
        place = f"{file}: record {number:,}, at byte {start:,},"
        if len(head) == HEAD_BYTES and head[8:] != masked_crc(head[:8]):
            raise DataError(f"{place} has a damaged length, so the rest cannot be read. Copy the file again.")
        [length] = struct.unpack("<Q", head[:8].ljust(8, b"\0"))
        if len(head) == HEAD_BYTES and length > max_bytes:
            raise DataError(f"{place} has {length:,} bytes, which passes limits.image_bytes.")
        payload = stream.read(length) if len(head) == HEAD_BYTES else b""
        if len(tail := stream.read(TAIL_BYTES)) < TAIL_BYTES:
            raise DataError(f"{place} is cut short. Copy the file again, or write it again and close the writer.")
        yield Record(start + HEAD_BYTES, payload, tail == masked_crc(payload))
        start += HEAD_BYTES + length + TAIL_BYTES


def values_of(payload: bytes) -> Values | None:
    """A `tf.train.Example` as lists by key, or None if the bytes are not one."""
    try:
        features = Example.FromString(payload).features.feature
    except DecodeError:
        return None
    return {
        key: list(getattr(one, kind).value) if (kind := one.WhichOneof("kind")) else [] for key, one in features.items()
    }


def image_in(values: Values) -> bytes:
    found = values.get("image/encoded") or values.get("image") or [b""]
    return found[0] if isinstance(found[0], bytes) else b""


def records_as_text_cause(file: str) -> str:
    return (
        f"{file} holds TFRecords, and is not a label map. Records are binary, so reading them as text fails with a "
        "UnicodeDecodeError; a converter was probably given this name as its output path, and wrote over the label map."
    )


def records_as_text_advice(file: str) -> str:
    return (
        f"{records_as_text_cause(file)} Rename the file, say to train.tfrecord, and run `shardsmith build "
        "train.tfrecord --out FOLDER`, which mends the records and writes a real label_map.pbtxt."
    )


def _begins_as_gzip(head: bytes) -> bool:
    """Whether bytes begin as gzip, and not as a record whose length happens to spell gzip's signature."""
    return head.startswith(_GZIP) and head[8:HEAD_BYTES] != masked_crc(head[:8])


class _Blocks(io.RawIOBase):
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _stream(blocks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Blocks(blocks))
