"""Captions: each image has one or more texts, and the dataset has no classes."""

from collections.abc import Iterator

from shardsmith.model.samples import LabelKind, Values
from shardsmith.tasks.base import IMAGE_FEATURES, Count, Feature, Kind, RecordData, Schema, Task

CAPTIONS = "image/captions"


class Captions(Task):
    name = "captions"
    label_kinds = (LabelKind.TEXTS,)
    features = (
        *IMAGE_FEATURES,
        Feature(CAPTIONS, Kind.TEXT, Count.PER_OBJECT, RecordData.texts, "The captions, in UTF-8", "captions"),
    )

    def record_faults(self, values: Values, schema: Schema) -> Iterator[str]:
        if not values[CAPTIONS] or not all(values[CAPTIONS]):
            yield "it has no caption, or an empty one"
        if any(text.decode(errors="ignore").encode() != text for text in values[CAPTIONS]):
            yield "a caption is not UTF-8"
