"""Semantic segmentation: each pixel has a class, or is ignored."""

from collections.abc import Collection, Iterator

from shardsmith.model.samples import IGNORE, LabelKind, Values
from shardsmith.tasks.base import IMAGE_FEATURES, Count, Feature, Kind, RecordData, Schema, Task

_PREFIX = "image/segmentation/class"
CLASS_MASK = f"{_PREFIX}/encoded"


class Segmentation(Task):
    name = "segmentation"
    label_kinds = (LabelKind.MASKS, LabelKind.SHAPES)
    has_class_mask = True
    last_class_id = IGNORE - 1
    features = (
        *IMAGE_FEATURES,
        Feature(
            CLASS_MASK,
            Kind.CLASS_MASK,
            Count.ONE,
            lambda data: [data.class_mask],
            "An 8-bit grey PNG with no palette, as large as the image. A pixel is a class id, and 255 means ignore",
            "mask",
        ),
        Feature(f"{_PREFIX}/format", Kind.TEXT, Count.ONE, lambda data: [b"png"], "`png`"),
        Feature(f"{_PREFIX}/label", Kind.CLASS_ID, Count.PER_CLASS, RecordData.class_ids, "The ids in the mask"),
        Feature(f"{_PREFIX}/text", Kind.CLASS_NAME, Count.PER_CLASS, RecordData.class_names, "Their names"),
    )

    def built_from(self, kinds: Collection[LabelKind]) -> Task:
        return SegmentationFromShapes() if LabelKind.SHAPES in kinds else self

    def record_faults(self, values: Values, schema: Schema) -> Iterator[str]:
        if not values[schema.labels.key]:
            yield "every pixel of the mask is ignored"


class SegmentationFromShapes(Segmentation):
    """Shapes are drawn over a background, so the classes of the source count from 1."""

    first_class_id = 1
    background = "background"
