"""A split as a `tf.data.Dataset` of batches."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardsmith.errors import ConfigError
from shardsmith.loaders.epochs import Epoch, SampleFormat
from shardsmith.loaders.fields import LoadedField
from shardsmith.loaders.order import host_records
from shardsmith.loaders.records import Records
from shardsmith.model.samples import IGNORE
from shardsmith.system.allocator import keep_freed_memory
from shardsmith.tasks.base import Count, Feature, Kind

try:
    import tensorflow as tf
except ModuleNotFoundError as missing:
    raise ConfigError("TensorFlow is not installed. Install it, or use `samples` or `torch_loader`.") from missing

Tensors = dict[str, Any]

_RECORDS_AT_ONCE = 64


def dataset(epoch: Epoch, records: Records, number: int | None, step: int) -> Any:
    """The `tf.data.Dataset` of a host's batches. With no epoch `number` and no `step`, each pass is the next epoch."""
    numbers = itertools.count() if number is None and not step else itertools.repeat(number or 0)
    _, step = epoch.checked_place(0 if number is None else number, step)

    def payloads() -> Iterator[np.ndarray]:
        # As a generator starts, TensorFlow lowers glibc's trim threshold to 128 kB. Each image would then be decoded
        # into fresh pages, and an epoch would take over half as long again.
        keep_freed_memory()
        stream = records.stream(host_records(epoch, next(numbers), step))
        while some := list(itertools.islice(stream, _RECORDS_AT_ONCE)):
            yield np.array(some, object)

    # TensorFlow's own reader could not resume, or check a digest. Nor can it read S3.
    serialized = tf.data.Dataset.from_generator(payloads, output_signature=tf.TensorSpec([None], tf.string)).unbatch()
    samples = serialized.map(lambda record: _decoded(record, epoch), tf.data.AUTOTUNE, deterministic=True)
    shapes = {name: _padded_shape(name, spec.shape, epoch) for name, spec in samples.element_spec.items()}
    if epoch.blanks and step < epoch.steps:
        blank = {name: _blank(name, spec, epoch) for name, spec in samples.element_spec.items()}
        samples = samples.concatenate(tf.data.Dataset.from_tensors(blank).repeat(epoch.blanks))
    is_static = epoch.remainder != "keep"
    if epoch.form.per_object:
        batches = samples.padded_batch(epoch.batch_size, shapes, drop_remainder=is_static)
    else:
        batches = samples.batch(epoch.batch_size, drop_remainder=is_static)
    batches = batches.apply(tf.data.experimental.assert_cardinality(epoch.steps - step))
    return _for_strategies(batches, epoch).prefetch(tf.data.AUTOTUNE)


def _for_strategies(batches: Any, epoch: Epoch) -> Any:
    """Sets up the batches so that a `tf.distribute` strategy loses no record."""
    is_in_cluster = tf.DeviceSpec.from_string(tf.constant(0).device).job not in (None, "localhost")
    if epoch.num_hosts > 1 and is_in_cluster:
        # A strategy spreads each of a host's batches over several steps. If Keras knew the number of batches, it would
        # end the epoch after that many steps. A filter hides the number.
        batches = batches.filter(lambda _: True)
    # A strategy must not divide a host's part again. It divides the whole split by rows, since dividing it by files
    # loses records when there is padding, and fails when there are more workers than files.
    options, policy = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if epoch.num_hosts > 1 else policy.DATA
    return batches.with_options(options)


def _blank(name: str, spec: Any, epoch: Epoch) -> Any:
    """One array of a row of padding, which has no objects."""
    shape = [side or 0 for side in spec.shape]
    if name == "image":
        shape[:2] = epoch.blank_size
    elif name in epoch.form.arrays and epoch.form.arrays[name][0].kind in (Kind.MASK, Kind.CLASS_MASK):
        shape[-2:] = epoch.blank_size
    value = epoch.form.padding(name)
    return tf.fill(shape, tf.constant(value, spec.dtype)) if value else tf.zeros(shape, spec.dtype)


class _Frame:
    """Where an image lies in the tensor that holds it. Each pair is a height and a width."""

    def __init__(self, image: Any, form: SampleFormat) -> None:
        self.size, self.is_letterbox = form.image_size, form.fit == "letterbox"
        self.content: Any = self.size
        if self.is_letterbox:
            sides = tf.stack(form.sides_to_fill(*tf.unstack(tf.shape(image, tf.int64)[:2])))
            self.content = tf.cast(tf.clip_by_value(sides, 1, tf.constant(self.size, tf.int64)), tf.int32)
            self.corner = (self.size - self.content) // 2

    def padded(self, pixels: Any, value: int) -> Any:
        if not self.is_letterbox:
            return pixels
        margins = tf.stack([self.corner, self.size - self.content - self.corner], 1)
        return tf.pad(pixels, tf.concat([margins, [[0, 0]]], 0), constant_values=value)

    def mask(self, content: Any, padding: int) -> Any:
        pixels = tf.io.decode_png(content, 1)
        return (self.padded(tf.image.resize(pixels, self.content, "nearest"), padding) if self.size else pixels)[..., 0]

    def moved(self, points: Any, features: list[Feature]) -> Any:
        """Turns fractions of the image into fractions of the tensor. An unlabelled keypoint stays at 0."""
        if not self.is_letterbox:
            return points
        axes = [{Kind.Y: 0, Kind.X: 1}.get(one.kind, 2) for one in features]
        scale, shift = (
            tf.gather(tf.concat([tf.cast(pair / self.size, tf.float32), [other]], 0), axes)
            for pair, other in ((self.content, 1.0), (self.corner, 0.0))
        )
        return points * scale + shift * (tf.sign(points[:, -1:]) if axes[-1] == 2 else 1)


def _decoded(record: Any, epoch: Epoch) -> Tensors:
    form = epoch.form
    values = tf.io.parse_single_example(record, _features(form))
    image = tf.raw_ops.DecodeImage(contents=values["image/encoded"], channels=3, expand_animations=False)
    image.set_shape([None, None, 3])
    frame = _Frame(image, form)
    if form.image_size:
        image = frame.padded(tf.cast(tf.image.resize(image, frame.content) + 0.5, tf.uint8), 0)
    image.set_shape([*(epoch.image_size or (None, None)), 3])
    sample = {"image": image, "sample_id": values["image/sample_id"], "valid": tf.constant(True)}
    for name, features in form.arrays.items():
        first = features[0]
        if first.kind is Kind.CLASS_MASK:
            array = tf.ensure_shape(frame.mask(values[first.key], IGNORE), image.shape[:2])
        elif first.count is Count.PER_CLASS:
            ids = values[first.key]
            array = tf.scatter_nd(ids[:, None], tf.ones_like(ids, tf.float32), [form.schema.num_classes])
        elif first.kind is Kind.MASK:
            array = _masks(values[first.key], image, frame)
        elif len(features) > 1:
            size = tf.cast(tf.shape(image), tf.float32)
            array = tf.stack([tf.cast(values[one.key], tf.float32) for one in features], 1)
            array = frame.moved(array, features) * tf.stack(form.scale(features, size[1], size[0]))
        else:
            array = values[first.key] > 0 if first.kind is Kind.FLAG else values[first.key]
        has_points = first.count in (Count.PER_KEYPOINT, Count.PER_CORNER)
        sample[name] = tf.reshape(array, [-1, form.schema.per_object(first), len(features)]) if has_points else array
    if form.schema.task.has_boxes:
        sample["num_objects"] = tf.size(values[form.schema.labels.key], tf.int64)
    for field in form.loaded_fields:
        sample |= _field_arrays(values[field.key], field)
    if form.labelled:
        sources, table = list(form.labelled), np.zeros((len(form.labelled), form.schema.num_classes), bool)
        for row, ids in zip(table, form.labelled.values(), strict=True):
            row[ids] = True
        source = tf.strings.split(values["image/sample_id"], "/", maxsplit=1)[0]
        sample["labelled"] = tf.gather(table, tf.argmax(tf.cast(tf.constant(sources) == source, tf.int32)))
    return sample


def _field_arrays(texts: Any, field: LoadedField) -> Tensors:
    is_there, array = tf.strings.length(texts) > 0, texts
    if field.dtype != "string":
        kind = tf.float64 if field.dtype == "float64" else tf.int64
        array = tf.cast(tf.strings.to_number(tf.where(is_there, texts, field.missing), kind), tf.as_dtype(field.dtype))
    return {field.array: array, f"has_{field.array}": is_there}


def _features(form: SampleFormat) -> Tensors:
    wanted = (one for one in form.schema.features if one.array or one.key in ("image/encoded", "image/sample_id"))
    features = [(one.key, one.dtype, one.count is Count.ONE) for one in wanted]
    features += [(one.key, "string", not one.is_per_object) for one in form.loaded_fields]
    return {
        key: tf.io.FixedLenFeature([], tf.as_dtype(dtype))
        if is_single
        else tf.io.FixedLenSequenceFeature([], tf.as_dtype(dtype), allow_missing=True)
        for key, dtype, is_single in features
    }


def _masks(encoded: Any, image: Any, frame: _Frame) -> Any:
    shape = tf.concat([tf.shape(encoded), tf.shape(image)[:2]], 0)
    masks = tf.cond(
        tf.size(encoded) > 0,
        lambda: tf.map_fn(lambda content: frame.mask(content, 0), encoded, fn_output_signature=tf.uint8),
        lambda: tf.zeros(shape, tf.uint8),
    )
    return tf.ensure_shape(masks, [None, *image.shape[:2]])


def _padded_shape(name: str, shape: Any, epoch: Epoch) -> Any:
    return tf.TensorShape([epoch.object_slots, *shape[1:]]) if name in epoch.form.per_object else shape
