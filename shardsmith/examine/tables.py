"""The tables in which the cache keeps what has been read and examined.

No row is ever changed. A row's key covers all that the row depends on, so it is valid while a build has that key.
"""

import json
from collections.abc import Callable
from typing import Any, Literal

import msgspec
import pyarrow as pa
import xxhash
from msgspec import Struct

from shardsmith.model.samples import QUALITY
from shardsmith.records import manifest

_TEXT, _INT, _HASH, _FLAG, _FLOAT, _BYTES = pa.string(), pa.int64(), pa.uint64(), pa.bool_(), pa.float64(), pa.binary()
_TEXTS = pa.list_(_TEXT)
# The fields of a sample, and of each `object` by its index. `is_kept` is false for those of a dropped object.
_FIELDS = pa.list_(pa.struct({"object": pa.int32(), "is_kept": _FLAG, "name": _TEXT, "type": _TEXT, "text": _TEXT}))

CONTENT = "content"
"""The column of an encoded entry or sample. It is large, so it has a file of its own, which queries do not read."""

Table = Literal[
    "files", "readings", "entries", "labels", "classes", "faults", "groups", "samples", "objects", "findings", "images"
]

SCHEMAS: dict[Table, pa.Schema] = {
    # What a layout makes of each listed file. `reading` is a digest of all that the file's entries depend on, or null
    # if the file is not used.
    "files": pa.schema(
        {
            **dict.fromkeys(("source", "path", "fingerprint"), _TEXT),
            "size": _INT,
            "layout": _HASH,
            "reading": _BYTES,
            "has_labels": _FLAG,
        }
    ),
    # The files that have been read. The next four tables have what was in them.
    "readings": pa.schema({"reading": _BYTES, "is_reusable": _FLAG}),
    "entries": pa.schema(
        {
            "reading": _BYTES,
            "key": _HASH,  # The key of the group in which the entry is paired.
            "other_key": _HASH,  # The key of the image that it names, if that is in another group.
            "digest": _HASH,
            "size": _INT,  # The size of the content, in bytes.
            "image_key": _BYTES,
            "image_bytes": _INT,  # Null unless the entry is an input image.
            "uses_file": _FLAG,  # It refers to the file that it was read from, which is left out of the content.
            CONTENT: pa.large_binary(),
        }
    ),
    # The number of objects by label and band of scores, with the lowest of those scores and its place.
    "labels": pa.schema(
        {"reading": _BYTES, "label": _TEXT, "band": _TEXT, "objects": _INT, "score": _FLOAT, "place": _TEXT}
    ),
    "classes": pa.schema({"reading": _BYTES, "file": _TEXT, "id": _TEXT, "name": _TEXT}),
    "faults": pa.schema([("reading", _BYTES), *manifest.SCHEMAS["findings"]]),
    # The groups that have been examined, each with a digest of the entries that its samples depend on.
    "groups": pa.schema({"key": _HASH, "digest": _HASH}),
    "samples": pa.schema(
        {
            "key": _HASH,
            "number": _INT,  # Unique within its group. Two samples may share an id, if one has no image.
            **dict.fromkeys(("sample_id", "source", "filename", "status", "annotation", "source_sha256"), _TEXT),
            **dict.fromkeys(("repair", "content_xxh3", "details_xxh3"), _TEXT),
            **dict.fromkeys(("source_bytes", "width", "height", "source_id"), _INT),
            "native_id": _TEXT,
            "corrections": _TEXT,  # As in the manifest.
            "corrections_digest": _TEXT,  # A digest of its image's corrections. If they change, it is checked again.
            "rows_digest": _HASH,  # A digest of its manifest rows, as far as they are known before `decide`.
            "order_key": _HASH,
            "claims": _TEXTS,  # The splits that its source puts it in, in the order of precedence.
            "needs_split": _FLAG,
            "split_group": _TEXT,
            "split_point": _FLOAT,
            "is_sound_image": _FLAG,
            "list_file": _TEXT,  # The split list that names it, if it has neither an image nor an annotation.
            "labels": _TEXTS,  # The labels of its written objects.
            "labels_digest": _HASH,  # A digest of those objects' classes and boxes.
            "signature": _BYTES,
            "fields": _FIELDS,
            **dict.fromkeys(QUALITY, _FLOAT),
            "exclusions": _TEXTS,  # The entries of `exclude` that name it.
            "ignored_labels": _TEXTS,  # The labels that its format, or its source's `ignore`, leaves out.
            "poses": _TEXTS,  # As JSON: each class with its declared pose, or else with the names of its keypoints.
            "keypoints": _INT,  # The largest number of keypoints that one of its objects has.
            **dict.fromkeys(("boxes", "far_outside", "outlined", "posed"), _INT),
            **dict.fromkeys(("turned", "turned_polygons", "other_polygons"), _INT),
            "is_embedded": _FLAG,  # The image exists only inside its annotation file.
            "was_opened": _FLAG,
            # Two things are known only once all samples are: which ones `limit` takes, and the range of deep images.
            "trial_key": _HASH,
            **dict.fromkeys(("suits_trial", "is_beyond_limit", "is_deep"), _FLAG),
            "levels": pa.list_(_FLOAT),  # The range of values of a deep image that no other rule withholds.
            "pixel_range": pa.list_(_FLOAT),
            CONTENT: pa.large_binary(),
        }
    ),
    "objects": pa.schema([("key", _HASH), *manifest.SCHEMAS["objects"]]),
    "findings": pa.schema([("key", _HASH), ("number", _INT), *manifest.SCHEMAS["findings"]]),
    # The facts found by inspecting each image. They stay valid when the rules' settings change.
    "images": pa.schema({"image_key": _BYTES, "facts": _BYTES}),
}


def key_of(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode("utf-8", "replace"))


def digest_of(*values: object) -> bytes:
    return xxhash.xxh3_128_digest(msgspec.json.encode(values))


def encoded(value: Struct) -> bytes:
    """The value as MessagePack, or as JSON if it holds a file name that is not UTF-8 or a number too large for that."""
    try:
        return msgspec.msgpack.encode(value)
    except (UnicodeError, OverflowError):
        return json.dumps(msgspec.to_builtins(value, str_keys=True)).encode()


def decoder(kind: Any) -> Callable[[bytes], Any]:
    """The reverse of `encoded`, for one type."""
    unpack = msgspec.msgpack.Decoder(kind).decode

    def decoded(content: bytes) -> Any:
        return msgspec.convert(json.loads(content), kind, str_keys=True) if content[:1] == b"{" else unpack(content)

    return decoded
