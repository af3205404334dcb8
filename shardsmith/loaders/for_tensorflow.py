"""A split as a `tf.data.Dataset` of batches."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

# Quiet, unless the user has chosen otherwise or has loaded it already.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow as tf

from shardsmith import storage
from shardsmith.errors import DataError
from shardsmith.loaders.epochs import FLAGS, Epoch, Form, Stretch
from shardsmith.paths import VersionFolder
from shardsmith.records import keys, tfds
from shardsmith.records.lookup import read_index
from shardsmith.tfrecord.reading import records_in

Tensors = dict[str, Any]

_SHUFFLE_BYTES = 256 << 20
_SHARDS_AT_ONCE = 8
_BLOCK_BYTES = 4 << 20
_RECORDS_A_CALL = 32


def dataset(epoch: Epoch) -> Any:
    summary = epoch.form.summary
    records = _records(epoch)
    if epoch.shuffle:
        fitting = _SHUFFLE_BYTES * summary.splits[epoch.split] // summary.shard_bytes[epoch.split]
        records = records.shuffle(max(1, min(fitting, len(epoch.records))), seed=epoch.seed)
    if epoch.remainder == "drop":
        records = records.take(epoch.steps * epoch.batch_size)
    samples = records.map(lambda record: _decoded(record, epoch), num_parallel_calls=tf.data.AUTOTUNE)
    shapes = {name: _padded_shape(name, spec.shape, epoch) for name, spec in samples.element_spec.items()}
    if epoch.blanks:
        specs = samples.element_spec.items()
        blank = {name: tf.zeros([side or 0 for side in spec.shape], spec.dtype) for name, spec in specs}
        samples = samples.concatenate(tf.data.Dataset.from_tensors(blank).repeat(epoch.blanks))
    is_static = epoch.remainder != "keep"
    if epoch.form.has_objects:
        batches = samples.padded_batch(epoch.batch_size, shapes, drop_remainder=is_static)
    else:
        batches = samples.batch(epoch.batch_size, drop_remainder=is_static)
    return batches.prefetch(tf.data.AUTOTUNE)


def _records(epoch: Epoch) -> Any:
    folder = epoch.form.summary.folder
    counts = tfds.shard_lengths(folder)[epoch.split]
    stretches = epoch.stretches(counts)
    columns = [(folder.shard(one.shard), one.first, one.length) for one in stretches]
    names, firsts, lengths = (
        tf.constant([row[at] for row in columns], kind) for at, kind in enumerate((tf.string, tf.int64, tf.int64))
    )

    def from_disk(at: Any) -> Any:
        return tf.data.TFRecordDataset(names[at]).skip(firsts[at]).take(lengths[at])

    def from_store(at: Any) -> Any:
        # TensorFlow has no S3, and its own gs:// would go by other credentials than the rest of Shardsmith.
        return tf.data.Dataset.from_generator(
            lambda number: _fetched(folder, stretches[number], counts),
            output_signature=tf.TensorSpec([None], tf.string),
            args=(at,),
        ).unbatch()

    order, read = tf.data.Dataset.range(len(stretches)), from_disk if storage.is_local(folder.uri) else from_store
    if epoch.shuffle and stretches:
        order = order.shuffle(len(stretches), seed=epoch.seed)
    records = order.interleave(read, _SHARDS_AT_ONCE if epoch.shuffle else 1, num_parallel_calls=tf.data.AUTOTUNE)
    # This also makes an error of a shard that is cut between two records, which TensorFlow reads without one.
    return records.apply(tf.data.experimental.assert_cardinality(len(epoch.records)))


def _fetched(folder: VersionFolder, stretch: Stretch, counts: list[int]) -> Iterator[np.ndarray]:
    uri, index = folder.shard(stretch.shard), read_index(folder, stretch.shard, counts[stretch.shard.number])
    start, end = int(index[stretch.first, 0]), int(index[stretch.first + stretch.length - 1].sum())
    blocks = (storage.read(uri, at, min(_BLOCK_BYTES, end - at)) for at in range(start, end, _BLOCK_BYTES))
    records = records_in(blocks, uri, end)
    while some := list(itertools.islice(records, _RECORDS_A_CALL)):
        if not all(record.is_intact for record in some):
            raise DataError(f"{uri} has a damaged record. Run `shardsmith validate` on the version.")
        yield np.array([record.payload for record in some], object)


def _decoded(record: Any, epoch: Epoch) -> Tensors:
    form = epoch.form
    values = tf.io.parse_single_example(record, _features(form))
    image = tf.raw_ops.DecodeImage(contents=values["image/encoded"], channels=3, expand_animations=False)
    image.set_shape([None, None, 3])
    if form.image_size:
        image = tf.cast(tf.image.resize(image, form.image_size) + 0.5, tf.uint8)
    image.set_shape([*(epoch.image_size or (None, None)), 3])
    sample = {"image": image, "sample_id": values["image/sample_id"], "valid": tf.constant(True)}
    if not form.has_objects:
        return sample | {"label": values["image/class/label"]}
    size = tf.cast(tf.shape(image), tf.float32)
    scale = {"x": size[1], "y": size[0]}
    boxes, labels = tf.stack([values[key] for key in form.edge_keys], 1), values["image/object/class/label"]
    sample |= {
        "boxes": boxes * [scale[axis] for axis in form.box_format] if form.is_in_pixels else boxes,
        "labels": labels,
        **{flag: values[f"image/object/{flag}"] > 0 for flag in FLAGS},
        "num_objects": tf.size(labels, tf.int64),
    }
    if form.summary.masks:
        sample["masks"] = _masks(values[keys.MASK], image, form)
    if count := form.summary.keypoints:
        points = tf.stack([tf.cast(values[key], tf.float32) for key in keys.KEYPOINTS], 1)
        sample["keypoints"] = tf.reshape(points * [*scale.values(), 1] if form.is_in_pixels else points, [-1, count, 3])
    return sample


def _features(form: Form) -> Tensors:
    single = {"image/encoded": tf.string, "image/sample_id": tf.string}
    if not form.has_objects:
        return {
            key: tf.io.FixedLenFeature([], kind) for key, kind in (single | {"image/class/label": tf.int64}).items()
        }
    listed = dict.fromkeys(form.edge_keys, keys.FLOATS)
    listed |= {f"image/object/{name}": keys.INTS for name in ("class/label", *FLAGS)}
    listed |= keys.shapes(form.summary.masks, form.summary.keypoints)
    return {key: tf.io.FixedLenFeature([], kind) for key, kind in single.items()} | {
        key: tf.io.FixedLenSequenceFeature([], tf.as_dtype(keys.DTYPES[kind]), allow_missing=True)
        for key, kind in listed.items()
    }


def _masks(encoded: Any, image: Any, form: Form) -> Any:
    def mask(content: Any) -> Any:
        pixels = tf.io.decode_png(content, 1)
        return (tf.image.resize(pixels, form.image_size, "nearest") if form.image_size else pixels)[..., 0]

    shape = tf.concat([tf.shape(encoded), tf.shape(image)[:2]], 0)
    masks = tf.cond(
        tf.size(encoded) > 0,
        lambda: tf.map_fn(mask, encoded, fn_output_signature=tf.uint8),
        lambda: tf.zeros(shape, tf.uint8),
    )
    return tf.ensure_shape(masks, [None, *image.shape[:2]])


def _padded_shape(name: str, shape: Any, epoch: Epoch) -> Any:
    return shape if name == "image" or not shape.rank else tf.TensorShape([epoch.object_slots, *shape[1:]])
