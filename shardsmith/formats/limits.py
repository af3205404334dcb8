"""Applies the limits on names and shapes to what any reader yields, so that no later step meets a huge value."""

from collections.abc import Mapping

import xxhash
from msgspec.structs import replace

from shardsmith.config.model import Limits
from shardsmith.model.samples import (
    Annotation,
    ClassTable,
    Entry,
    ListedSample,
    ListEntry,
    Object,
    RleMask,
    SourceFault,
)
from shardsmith.strings.text import quoted

LONGEST_PATH = 4096  # characters
_KEPT = 200  # characters
_CUT = "...#"


def shortened(text: str, most: int = LONGEST_PATH) -> str:
    """The text, cut if it is longer than `most`. A cut text ends in a digest, so that different texts still differ."""
    if len(text) <= most:
        return text
    return f"{text[:_KEPT]}{_CUT}{xxhash.xxh3_64_hexdigest(text.encode(errors='replace'))}"


def name_fault(noun: str, name: str, limits: Limits) -> str:
    """The fault for a name that is too long, or ""."""
    if len(name) <= limits.name_length:
        return ""
    return f"the {noun} {quoted(name)} is longer than limits.name_length ({limits.name_length:,} characters)"


def usable_classes(classes: Mapping[int, str], limits: Limits) -> dict[int, str]:
    """The classes without those whose names are too long. The samples that have such a class are quarantined."""
    return {number: name for number, name in classes.items() if len(name) <= limits.name_length}


def within_limits(entry: Entry, limits: Limits) -> Entry:
    """The entry, with a fault in place of each value that passes a limit."""
    if isinstance(entry, ListedSample):
        return _sample(entry, limits)
    if isinstance(entry, ClassTable):
        return replace(entry, names=usable_classes(entry.names, limits))
    if isinstance(entry, ListEntry) and len(path := "/".join(entry.steps)) > LONGEST_PATH:
        return replace(entry, steps=(shortened(path),))
    if isinstance(entry, SourceFault):
        return replace(entry, message=shortened(entry.message), location=shortened(entry.location))
    return entry


def _sample(sample: ListedSample, limits: Limits) -> ListedSample:
    if len(sample.filename) > LONGEST_PATH:
        given = sample.annotation or Annotation(sample.filename)
        annotation = Annotation(given.file, fault=f"the image's path is longer than {LONGEST_PATH:,} characters")
        sample = replace(sample, filename=shortened(sample.filename), annotation=annotation)
    return replace(sample, annotation=_annotation(sample.annotation, limits)) if sample.annotation else sample


def _annotation(annotation: Annotation, limits: Limits) -> Annotation:
    fault = annotation.fault or name_fault("image id", annotation.native_id, limits)
    if len(annotation.record_filename) > LONGEST_PATH:
        fault = fault or f"the image's name is longer than {LONGEST_PATH:,} characters"
    return replace(
        annotation,
        file=shortened(annotation.file),
        objects=tuple([_object(item, limits) for item in annotation.objects]),
        fault=shortened(fault),
        image_name=shortened(annotation.image_name),
        native_id=shortened(annotation.native_id, limits.name_length),
        record_filename=shortened(annotation.record_filename),
    )


def _object(item: Object, limits: Limits) -> Object:
    if len(item.label) > limits.name_length:
        item = replace(item, label="", fault=name_fault("class name", item.label, limits))
    if len(item.text) > limits.text_length:  # One more character tells the rule that it is too long.
        item = replace(item, text=item.text[: limits.text_length + 1])
    if item.mask and (fault := _outline_fault(item, limits)):
        item = replace(item, mask=(), outline_fault=fault)
    if (keypoints := len(item.keypoints) // 3) > limits.keypoints_per_object:
        fault = f"its {keypoints:,} keypoints pass limits.keypoints_per_object"
        item = replace(item, keypoints=(), keypoint_names=(), pose=None, keypoint_fault=fault)
    names = item.pose.names if item.pose else item.keypoint_names
    if names and (fault := name_fault("keypoint name", max(names, key=len), limits)):
        item = replace(item, keypoints=(), keypoint_names=(), pose=None, keypoint_fault=fault)
    if len(item.location) + len(item.fault) > LONGEST_PATH:
        item = replace(item, location=shortened(item.location), fault=shortened(item.fault))
    return item


def _outline_fault(item: Object, limits: Limits) -> str:
    points = sum(len(part) // 2 for part in item.mask if not isinstance(part, RleMask))
    runs = sum(len(part.counts) for part in item.mask if isinstance(part, RleMask))
    if points > limits.points_per_object:
        return f"the {points:,} points of its outline pass limits.points_per_object"
    if runs > limits.runs_per_object:
        return f"the {runs:,} runs of its mask pass limits.runs_per_object"
    return ""
