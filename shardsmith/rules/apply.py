"""Applies the rules on single samples, in their order, for every format."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith.config.model import Limits, Source
from shardsmith.images.inspect import inspect
from shardsmith.rules import boxes, images, selection
from shardsmith.rules.labels import Vocabulary, name_classes
from shardsmith.rules.pairing import image_ambiguous
from shardsmith.rules.registry import anew, flag
from shardsmith.samples import ImageFacts, Sample, Status, Task


@dataclass(frozen=True, slots=True)
class Rulebook:
    task: Task
    sources: Mapping[str, Source]
    exclude: frozenset[str]
    limits: Limits


def examine(sample: Sample, book: Rulebook, words: Vocabulary) -> list[Sample]:
    """A paired sample with its verdict, and one more for each rival image. An image that is skipped is not opened."""
    return [_judged(candidate, book, words) for candidate in (_decided(sample, book) if sample.rivals else [sample])]


def _decided(sample: Sample, book: Rulebook) -> list[Sample]:
    """Lets the declared size choose among images that share a stem."""
    candidates = [replace(sample, rivals=())]
    candidates += [replace(sample, filename=file.path, image=file, rivals=()) for file in sample.rivals]
    wanted = [one for one in candidates if one.id not in book.exclude]
    unwanted = [one for one in candidates if one.id in book.exclude]
    if len(wanted) < 2 or not sample.splits:
        return candidates
    wanted = [replace(one, facts=one.image and inspect(one.image, book.limits)) for one in wanted]
    fitting = [one for one in wanted if one.facts and images.is_declared_size(sample.declared_size, one.facts)]
    if len(fitting) == 1:
        others = [
            Sample(one.source, one.filename, one.image, facts=one.facts) for one in wanted if one is not fitting[0]
        ]
        return [*fitting, *others, *unwanted]
    why = f"it may mean {' or '.join(one.filename for one in wanted)}"
    return [*(image_ambiguous(one, why) for one in wanted), *unwanted]


def _judged(sample: Sample, book: Rulebook, words: Vocabulary) -> Sample:
    if (sample := selection.excluded(sample, book.exclude)).status is Status.SKIPPED:
        return sample
    if (sample := selection.annotation_missing(sample)).status is Status.SKIPPED:
        return sample
    if (sample := selection.not_in_split(sample)).status is Status.SKIPPED:
        return sample
    sample = selection.annotation_unreadable(sample, book.limits.objects_per_image)
    if len(sample.objects) > book.limits.objects_per_image:
        sample = replace(sample, objects=(), fault="too many objects")
    sample = boxes.object_unreadable(name_classes(sample, words))
    if sample.image is None:
        return sample
    if book.task is Task.CLASSIFICATION and not sample.fault and not sample.kept_objects:
        return flag(anew(sample), selection.excluded, "its class is named in `labels.ignore`")
    facts = sample.facts or inspect(sample.image, book.limits)
    if (sample := selection.excluded(replace(sample, facts=facts), book.exclude)).status is Status.SKIPPED:
        return sample
    sample = images.image_undecodable(images.image_too_large(sample, facts), facts)
    return _mended(sample, facts, book) if sample.status is Status.WRITTEN else sample


def _mended(sample: Sample, facts: ImageFacts, book: Rulebook) -> Sample:
    source = book.sources[sample.source]
    sample = images.image_converted(images.image_wrong_extension(sample, facts), facts)
    sample = images.image_exif_orientation(sample, facts, source)
    if book.task is Task.CLASSIFICATION or sample.size is None:
        return sample
    size = sample.size
    if source.one_based:
        sample = boxes.from_one_based(sample)
    sample = images.size_mismatch(images.size_missing(sample, size), size, facts, source)
    if sample.status is not Status.WRITTEN:
        return sample
    return boxes.many_objects(boxes.no_objects_left(boxes.mend_boxes(sample, size)))
