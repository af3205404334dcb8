"""Every rule, in the order in which they run. `apply.py` has the steps between the groups."""

from shardsmith.rules import (
    boxes,
    class_masks,
    dataset,
    doubtful_boxes,
    images,
    labels,
    pairing,
    quality,
    selection,
    shapes,
    texts,
)
from shardsmith.rules.base import ObjectCheck, SampleCheck

Checks = tuple[ObjectCheck | SampleCheck, ...]

# `excluded` runs three times, since it can go by the sample's id, by its class and by its image's digest.
SELECTION: Checks = (
    pairing.name_conflict,
    pairing.image_ambiguous,
    pairing.listed_in_two_splits,
    pairing.filename_mismatch,
    pairing.image_missing,
    selection.excluded,
    selection.annotation_missing,
    selection.not_in_split,
)
LABELS: Checks = (
    labels.annotation_unreadable,
    class_masks.picture_unreadable,
    labels.score_low,
    labels.label_variant,
    labels.label_unknown,
    labels.object_unreadable,
    selection.excluded,
    labels.label_conflict,
)
TEXTS: Checks = (texts.caption_too_long, texts.caption_empty, texts.caption_repeated)
FIELDS: Checks = (texts.field_too_long,)
DECODING: Checks = (selection.excluded, images.image_too_large, images.image_undecodable)
IMAGE: Checks = (
    images.image_wrong_extension,
    images.image_converted,
    images.image_clipped,
    images.image_flattened,
    images.image_blank,
    images.image_bands_dropped,
    images.image_pages_dropped,
    images.image_exif_orientation,
    images.image_metadata_removed,
)
SIZE: Checks = (shapes.box_in_pixels, images.size_missing, images.size_mismatch, shapes.shapes_too_large)
OBJECTS: Checks = (
    shapes.shape_unsupported,
    # These two come before the repairs, so that a box that is dropped is not also reported as repaired.
    boxes.box_empty,
    boxes.box_duplicate,
    boxes.box_corners_swapped,
    boxes.box_outside_image,
    shapes.box_from_polygon,
    boxes.no_objects_left,
    shapes.mask_unreadable,
    shapes.outline_unusable,
    shapes.keypoints_unusable,
    shapes.keypoint_outside_image,
    doubtful_boxes.box_conflict,
    doubtful_boxes.box_near_duplicate,
    doubtful_boxes.box_tiny,
    boxes.many_objects,
)


# Rules that plain boxes cannot break. Most images have only those, and one test is much quicker than these calls.
NOT_PLAIN = (
    *(shapes.shape_unsupported, shapes.box_from_polygon, shapes.mask_unreadable, shapes.keypoint_outside_image),
    shapes.keypoints_unusable,
    *(boxes.box_empty, boxes.box_duplicate, boxes.box_corners_swapped, boxes.box_outside_image),
    *(doubtful_boxes.box_conflict, doubtful_boxes.box_near_duplicate, doubtful_boxes.box_tiny),
)
PLAIN_BOXES = tuple(check for check in OBJECTS if check not in NOT_PLAIN)

OUTLINES: Checks = (shapes.shape_unsupported, boxes.no_objects_left, shapes.mask_unreadable)

SCALED: Checks = (shapes.mask_blank,)

PIXELS: Checks = (
    class_masks.mask_thresholded,
    class_masks.values_unknown,
    class_masks.mask_stray_pixels,
    class_masks.class_erased,
    class_masks.mask_empty,
)
METADATA = (dataset.metadata_missing,)
FILTER = (dataset.filtered_out,)
SPLIT_NAMES = (dataset.split_misspelled,)
QUALITY = (quality.image_blurred, quality.image_dark, quality.image_bright)
HELD_OUT = (dataset.held_out_relative,)
COPIES = (dataset.duplicate_image, dataset.split_leak)
SIMILAR = (dataset.near_duplicate,)
CORRECTIONS = (dataset.correction_stale,)
FAULTS = (dataset.annotation_orphan, dataset.link_broken, dataset.split_missing, dataset.metadata_orphan)

_ON_SAMPLES = (*SELECTION, *LABELS, *TEXTS, *FIELDS, *DECODING, *IMAGE, *SIZE, *OBJECTS, *OUTLINES, *SCALED, *PIXELS)
_IN_DECIDE = (*METADATA, *FILTER, *SPLIT_NAMES, *QUALITY, *HELD_OUT, *COPIES, *SIMILAR, *CORRECTIONS)
RULES = {check.rule.name: check.rule for check in (*_ON_SAMPLES, *_IN_DECIDE, *FAULTS)}
