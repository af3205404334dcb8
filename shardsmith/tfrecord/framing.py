"""How a TFRecord file holds a record: its length, the length's checksum, the record, and the record's checksum."""

import struct

import google_crc32c

HEAD_BYTES, TAIL_BYTES = 12, 4


def framed(record: bytes) -> tuple[bytes, bytes, bytes]:
    length = struct.pack("<Q", len(record))
    return length + masked_crc(length), record, masked_crc(record)


def masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
