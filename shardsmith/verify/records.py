"""Reads records with TensorFlow's own reader and parser, and finds what would break a trainer."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from shardsmith.model.samples import Values
from shardsmith.tasks.base import Schema

_BATCH_BYTES = 4 << 20
_MAX_BATCH = 512
_SIGNATURES = {b"jpeg": b"\xff\xd8\xff", b"png": b"\x89PNG"}


class ParsedRecord(NamedTuple):
    """One record. If TensorFlow could not read or parse it, `fault` says why and the values are empty."""

    payload: bytes
    values: Values
    fault: str = ""


def read_batches(path: str, schema: Schema, record_bytes: int) -> Iterator[list[ParsedRecord]]:
    """The records of a local file, up to the first that fails its checksum. `record_bytes` is a typical size."""
    done, batch_size = 0, max(1, min(_MAX_BATCH, _BATCH_BYTES // max(record_bytes, 1)))
    while True:
        try:
            for batch in tf.data.TFRecordDataset(path, buffer_size=1 << 20).skip(done).batch(batch_size).prefetch(1):
                yield list(_parsed(batch, {one.key: one.dtype for one in schema.features}))
                done += len(batch)
            return
        except (tf.errors.DataLossError, tf.errors.ResourceExhaustedError):
            if batch_size == 1:
                yield [ParsedRecord(b"", {}, "TensorFlow cannot read it: it is cut short, or fails its checksum")]
                return
            batch_size = 1  # To find which record of the batch it was.


def record_faults(record: ParsedRecord, schema: Schema, class_names: Mapping[int, str]) -> Iterator[str]:
    values = record.values
    if wrong := [key for key in schema.single_keys if len(values[key]) != 1]:
        yield f"{wrong[0]} has {len(values[wrong[0]])} values, not one"
        return
    lengths = {len(values[key]) / each for key, each in schema.list_keys.items()}
    if len(lengths) > 1:
        yield "its per-object lists differ in length"
        return
    if lengths == {0}:  # The parser does not tell an empty list from a missing one.
        stored = tf.train.Example.FromString(record.payload).features.feature
        lists = (one for one in schema.features if one.key in schema.list_keys)
        lacking = (one.key for one in lists if one.key not in stored or not stored[one.key].HasField(one.list_name))
        yield from (f"{key} is missing, or has no type" for key in lacking)
    yield from schema.task.record_faults(values, schema)
    for number, name in schema.classes_in(values):
        if number not in class_names or number < schema.task.first_class_id:
            yield f"the label map lacks class id {number}"
        elif class_names[number] != name:
            yield f"class id {number} is {class_names[number]!r} in the label map, but {name!r} here"
    if not (source_id := values["image/source_id"][0]).isdigit() or len(source_id) > 19 or int(source_id) >> 63:
        yield "image/source_id is not a decimal below 2^63"
    signature = _SIGNATURES.get(values["image/format"][0])
    if signature is None or not values["image/encoded"][0].startswith(signature):
        yield "image/encoded is not the JPEG or PNG that image/format says"


def text_of(value: bytes) -> str:
    return value.decode(errors="replace")


def _parsed(batch: Any, dtypes: Mapping[str, str]) -> Iterator[ParsedRecord]:
    try:
        # The operation behind tf.io.parse_example, whose Python wrapper takes longer than the parsing.
        parsed = tf.raw_ops.ParseExampleV2(
            serialized=batch,
            ragged_keys=tf.constant(list(dtypes)),
            ragged_value_types=[tf.as_dtype(dtype) for dtype in dtypes.values()],
            ragged_split_types=[tf.int64] * len(dtypes),
            num_sparse=0,
            **dict.fromkeys(("names", "sparse_keys", "dense_keys"), tf.constant([], tf.string)),
            **{name: [] for name in ("sparse_types", "dense_defaults", "dense_shapes")},
        )
    except tf.errors.InvalidArgumentError as error:
        if len(batch) == 1:
            yield ParsedRecord(batch.numpy()[0], {}, f"TensorFlow cannot parse it: {cause_of(error)}")
        else:
            for number in range(len(batch)):
                yield from _parsed(batch[number : number + 1], dtypes)
        return
    columns = [
        (key, values.numpy().tolist(), splits.numpy().tolist())
        for key, values, splits in zip(dtypes, parsed.ragged_values, parsed.ragged_row_splits, strict=True)
    ]
    for number, payload in enumerate(batch.numpy()):
        yield ParsedRecord(
            payload, {key: values[splits[number] : splits[number + 1]] for key, values, splits in columns}
        )


def cause_of(error: Any) -> str:
    """An error's message without the description of the graph, which comes first and ends at a blank line."""
    message = re.sub(r"\[Op:.*|\[\[.*", "", error.message, flags=re.DOTALL).strip().rpartition("\n\n")[2]
    return " ".join(re.sub(r"\{\{.*?\}\}", "", message).split())[:200]
