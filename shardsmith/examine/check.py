"""Turns `PairedSample`s into `CheckedSample`s. It opens the images, so that the rules need no I/O."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from shardsmith.corrections.lines import Correction, Result
from shardsmith.examine.class_masks import with_class_areas
from shardsmith.examine.correcting import corrected_objects, with_corrected_mask, with_results
from shardsmith.examine.scaling import with_mask_areas, within_side
from shardsmith.images.inspect import inspect
from shardsmith.io import storage
from shardsmith.model.samples import (
    NO_ANNOTATION,
    NOT_INSPECTED,
    CheckedSample,
    File,
    ImageFacts,
    ImageRef,
    Levels,
    PairedSample,
    PixelRange,
    Status,
)
from shardsmith.model.vocabulary import Vocabulary
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records import order
from shardsmith.records.content import details_key
from shardsmith.rules.apply import check_annotation, check_class_mask, check_image, check_scaled, enforce_quarantine
from shardsmith.rules.base import RuleContext
from shardsmith.rules.selection import BEYOND_LIMIT, NAMED


class Estimates(NamedTuple):
    """Values that depend on the whole dataset. A sample that was checked with a wrong estimate is checked again."""

    pixel_ranges: Mapping[str, PixelRange]  # For deep images, by source.
    last_trial_key: int | None  # A build with `limit` takes the samples up to this key. None in a full build.


class CheckState(NamedTuple):
    """A sample on its way through the rules, with what the remaining steps need."""

    key: int  # The key of the group in which the sample was paired.
    sample: CheckedSample
    context: RuleContext
    needs_image: bool
    trial_key: int | None
    levels: Levels | None = None  # For the source's pixel range. Only a deep image that no rule withholds has them.


def check_samples(
    batch: Iterable[tuple[int, PairedSample]], spec: BuildSpec, vocabulary: Vocabulary, estimates: Estimates
) -> list[CheckState]:
    """Applies the rules on annotations, inspects the images that are still wanted, and applies the rules on those."""

    def with_annotation_checked(item: tuple[int, PairedSample]) -> list[CheckState]:
        key, paired = item[0], _with_source_split(item[1], spec)
        trial_key = None if estimates.last_trial_key is None else order.trial_key(paired.id)
        if trial_key is not None and trial_key > (estimates.last_trial_key or 0):
            paired = replace(paired, is_beyond_limit=True)
        chosen = _choose_image(paired, spec)
        return [CheckState(key, *_check_annotation(*one, spec, vocabulary), trial_key) for one in chosen]

    found = storage.read_ahead(with_annotation_checked, batch, remote=spec.is_remote)
    inspected = storage.read_ahead(
        lambda one: _inspected(one, spec),
        [one for states in found for one in states],
        remote=spec.is_remote,
        size=lambda one: one.sample.image_bytes,
        file=lambda one: _file_to_open(one, spec),
    )
    # Decode all images first: the rules run three times as fast if no decoder evicts them from the processor's cache.
    return [_with_image_checked(one, spec, estimates) for one in list(inspected)]


def _with_image_checked(state: CheckState, spec: BuildSpec, estimates: Estimates) -> CheckState:
    own, results = spec.corrections.by_image.get(state.sample.facts.sha256), list[Result]()
    if own:
        state, results = _with_corrected_objects(state, own.lines, spec)
    sample, context, rules = state.sample, state.context, spec.rules
    if state.needs_image and sample.facts.levels:
        is_sound = enforce_quarantine(check_image(sample, context), rules).status is Status.WRITTEN
        state = state._replace(levels=sample.facts.levels if is_sound else None)
        sample = replace(sample, pixel_range=estimates.pixel_ranges.get(sample.source))
    if state.needs_image:
        sample = check_image(sample, context)
        if sample.status is Status.WRITTEN:
            has_outlines = rules.task.has_boxes and any(item.mask for item in sample.objects)
            sample = within_side(with_mask_areas(sample) if has_outlines else sample, rules.output.max_side)
            sample = check_scaled(sample, context) if has_outlines else sample
        if rules.task.has_class_mask and sample.status is Status.WRITTEN:
            sample = check_class_mask(with_class_areas(sample, context.vocabulary, spec), context)
    if own:
        if rules.task.has_class_mask and state.needs_image and sample.status is Status.WRITTEN:
            sample, results = with_corrected_mask(sample, context, own.lines, spec)
        sample = with_results(sample, own.lines, results)
    return state._replace(sample=enforce_quarantine(sample, rules))


def _with_corrected_objects(
    state: CheckState, lines: list[Correction], spec: BuildSpec
) -> tuple[CheckState, list[Result]]:
    """Applies the corrections to a sample's objects, and then runs the rules on its annotation again.

    Corrections are looked up by the image's digest, which is not known when those rules first run.
    """
    context = state.context
    objects, results = corrected_objects(state.sample, context, lines)
    paired = replace(context.paired, annotation=replace(context.annotation, objects=objects))
    is_excluded = any(line.action == "exclude" for line in lines)
    sample, context, needs_image = _check_annotation(paired, state.sample.facts, spec, context.vocabulary, is_excluded)
    sample = replace(sample, details_key=state.sample.details_key)
    if sample.coarse_label is not None and any(item.correction for item in objects):
        sample = replace(
            sample, coarse_label=-1
        )  # The superclass was that of the old label. TFDS takes -1 for unknown.
    return state._replace(sample=sample, context=context, needs_image=needs_image), results


def _with_source_split(paired: PairedSample, spec: BuildSpec) -> PairedSample:
    """Applies the source's `split` and `resplit` settings, which override the splits that its files claim."""
    source = spec.sources[paired.source].layout.source
    if source.resplit is True or (source.resplit and paired.splits and set(paired.splits) <= set(source.resplit)):
        return replace(paired, splits=(), needs_list=False, conflicting_splits=())
    if source.resplit:
        return replace(paired, splits=tuple(split for split in paired.splits if split not in source.resplit))
    return replace(paired, splits=(source.split,)) if source.split else paired


def _choose_image(paired: PairedSample, spec: BuildSpec) -> list[tuple[PairedSample, ImageFacts]]:
    """Makes a sample of each image that competes for one annotation, with the image's facts if it was inspected.

    If exactly one image has the size that the annotation declares, that image gets the annotation.
    """
    if not paired.rivals:
        return [(paired, NOT_INSPECTED)]
    every = [paired, *(replace(paired, filename=file.path, image=file) for file in paired.rivals)]
    wanted = [one for one in every if one.id not in spec.rules.exclude and one.filename not in spec.rules.exclude]
    if len(wanted) < 2 or paired.is_beyond_limit or (paired.needs_list and not paired.splits):
        return [(one, NOT_INSPECTED) for one in every]
    results = [(one, NOT_INSPECTED) for one in every if one not in wanted]
    facts = [_facts(one.source, one.image, spec) for one in wanted]
    fits = [one.has_size((paired.annotation or NO_ANNOTATION).declared_size) for one in facts]
    reason = f"it may mean {' or '.join(one.filename for one in wanted)}"
    for one, found, is_fitting in zip(wanted, facts, fits, strict=True):
        if sum(fits) != 1:
            one = replace(one, ambiguities=(*one.ambiguities, reason))
        elif not is_fitting:
            one = PairedSample(one.source, one.filename, (), one.image)
        results.append((one, found))
    return results


def _check_annotation(
    paired: PairedSample, facts: ImageFacts, spec: BuildSpec, vocabulary: Vocabulary, is_excluded: bool = False
) -> tuple[CheckedSample, RuleContext, bool]:
    """Applies the rules on annotations. Returns the sample, its rules' context, and whether its image is needed."""
    annotation = paired.annotation or NO_ANNOTATION
    context = RuleContext(
        paired, annotation, spec.sources[paired.source].layout.source, spec.rules, vocabulary, is_excluded
    )
    sample = CheckedSample(
        *(paired.source, paired.filename, paired.splits, paired.image),
        annotation_file=annotation.file,
        stored_filename=annotation.record_filename or paired.filename,
        coarse_label=annotation.coarse_label,
        objects=annotation.objects,
        class_mask=annotation.class_mask,
        units=annotation.units,
        fields=annotation.fields,
        facts=facts,
        size=facts.stored_size,
        details_key=details_key(annotation),
    )
    sample = check_annotation(sample, context)
    # A damaged record has an empty image, which needs no finding of its own.
    has_image = paired.image is not None and (paired.image.size > 0 or not annotation.fault)
    has_image &= not (isinstance(paired.image, File) and paired.image.link_fault)
    return sample, context, has_image and sample.status is not Status.SKIPPED


def _inspected(state: CheckState, spec: BuildSpec) -> CheckState:
    sample = state.sample
    # A correction may bring back a sample that was skipped because of its labels.
    is_named = sample.id in spec.corrections.sample_ids and sample.status is Status.SKIPPED
    is_named = is_named and not any(one.message in (NAMED, BEYOND_LIMIT) for one in sample.findings)
    if not (state.needs_image or is_named) or sample.facts.sha256:
        return state
    facts = _facts(sample.source, sample.image, spec)
    return state._replace(sample=replace(sample, facts=facts, size=facts.stored_size))


def _facts(source: str, image: ImageRef | None, spec: BuildSpec) -> ImageFacts:
    if image is None or (isinstance(image, File) and image.link_fault):
        return NOT_INSPECTED
    return inspect(image, spec.sources[source].layout.source.encoding, spec.rules.limits)


def _file_to_open(state: CheckState, spec: BuildSpec) -> str | None:
    image = state.sample.image
    if state.needs_image and isinstance(image, File) and not image.cached_facts:
        return image.uri if image.size <= spec.rules.limits.image_bytes else None
    return None
