"""Does what a trainer's input pipeline would: decodes an image, and draws a crop around its boxes."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from shardsmith.images.class_masks import count_numbers
from shardsmith.model.samples import IGNORE, Values
from shardsmith.tasks.base import Kind, Schema
from shardsmith.verify.records import cause_of


def decoding_faults(records: Sequence[Values], schema: Schema) -> list[list[str]]:
    """The faults of each record. One call decodes them all, since a call costs more than a small image does."""
    if not records:
        return []
    boxes = [list(zip(*schema.columns("boxes", one), strict=True)) for one in records]
    starts = np.cumsum([0, *map(len, boxes)], dtype=np.int32)
    edges = np.array([box for listed in boxes for box in listed], np.float32).reshape(-1, 4)[:, [1, 0, 3, 2]]
    try:
        images = tf.constant([one["image/encoded"][0] for one in records])
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):  # It halves a small image's cost.
            shapes = _cropped_shapes(images, edges, starts).numpy().tolist()
        return [list(_faults(one, tuple(shape), schema)) for one, shape in zip(records, shapes, strict=True)]
    except tf.errors.InvalidArgumentError as error:
        if len(records) == 1:
            return [[f"TensorFlow rejects it: {cause_of(error)}"]]
        return [decoding_faults([one], schema)[0] for one in records]


@tf.function(  # type: ignore[untyped-decorator]
    input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.int32)],
    autograph=False,
)
def _cropped_shapes(images: Any, boxes: Any, starts: Any) -> Any:
    def shape_of(at: Any) -> Any:
        shape = tf.shape(tf.raw_ops.DecodeImage(contents=images[at], channels=3, expand_animations=False))
        own_boxes = boxes[None, starts[at] : starts[at + 1]]
        crop = tf.image.sample_distorted_bounding_box(shape, own_boxes, use_image_if_no_bounding_boxes=True)
        with tf.control_dependencies(crop):
            return tf.identity(shape)

    # One at a time: a small file can hold a gigabyte of pixels.
    return tf.map_fn(shape_of, tf.range(tf.size(images)), parallel_iterations=1)


def _faults(values: Values, shape: tuple[int, ...], schema: Schema) -> Iterator[str]:
    if hashlib.sha256(values["image/encoded"][0]).hexdigest().encode() != values["image/key/sha256"][0]:
        yield "image/key/sha256 is not the image's digest"
    encoded = (mask for one in schema.features if one.kind is Kind.MASK for mask in values[one.key])
    masks = (tf.io.decode_png(mask).numpy() for mask in encoded)
    if not all(mask.shape == (*shape[:2], 1) and mask.max() <= 1 for mask in masks):
        yield "a mask is not a one-channel picture of 0 and 1, as large as the image"
    if shape != (declared := (values["image/height"][0], values["image/width"][0], 3)):
        yield f"the image decodes to the shape {shape}, not {declared}"


def class_mask_faults(values: Values, schema: Schema) -> Iterator[str]:
    """The faults of a record's class mask. Every mask is decoded, since a value that is no class stops a trainer."""
    for content in (column[0] for column in schema.columns("mask", values)):
        try:
            mask = np.asarray(tf.raw_ops.DecodePng(contents=content))
        except tf.errors.InvalidArgumentError as error:
            yield f"TensorFlow rejects its mask: {cause_of(error)}"
            return
        if mask.shape != (values["image/height"][0], values["image/width"][0], 1):
            yield f"its mask decodes to the shape {mask.shape}, and not to one channel as large as the image"
        elif (found := count_numbers(mask).keys() - {IGNORE}) != set(listed := values[schema.labels.key]):
            yield f"its mask has the class ids {sorted(found)}, and the record lists {sorted(listed)}"
