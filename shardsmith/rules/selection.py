"""Rules on which samples belong in the dataset at all."""

from collections.abc import Set

from msgspec.structs import replace

from shardsmith.model.samples import Action, CheckedSample, Status
from shardsmith.model.vocabulary import is_background
from shardsmith.rules.base import Outcome, RuleContext, SampleOutcomes, sample_rule
from shardsmith.strings.text import normal_path, place_of, printable

# The gates tell by these messages why a sample is excluded.
NAMED, BEYOND_LIMIT = "named in `exclude`", "not among the samples that `limit` takes"
CORRECTED = "excluded by a correction"


@sample_rule(Action.SKIPPED, choices=("fail",))
def excluded(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """The config leaves the sample out.

    `exclude` names its sample id, the SHA-256 of its image, or its place as a finding prints it; or a correction
    excludes it; or it is not among the samples of `--limit`; or all its labels are ignored, in classification or with
    `labels.drop_empty`.
    """
    if exclusions_of(sample, context):
        yield Outcome(NAMED, _without_findings(sample))
    elif context.is_excluded:
        yield Outcome(CORRECTED, _without_findings(sample))
    elif context.paired.is_beyond_limit:
        yield Outcome(BEYOND_LIMIT, _without_findings(sample))
    elif (context.settings.task.has_one_label or context.settings.drop_empty) and _is_emptied(sample):
        yield Outcome("`keep` or `ignore` leaves it no label", _without_findings(sample))


@sample_rule(Action.SKIPPED, choices=("keep", "skip", "quarantine", "fail"))
def annotation_missing(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has no annotation file, no row or entry in one, and no class folder.

    It is not known to be free of objects, so it is not written. In YOLO, where a missing file means just that, it is
    written as background and noted, unless its whole split has no labels. `keep` does the same wherever an image may
    have no label, and `skip` leaves it out in YOLO too. Either one settles the gate `max_unlabelled`.
    """
    task = context.settings.task
    can_be_empty = not task.has_one_label and bool(task.background or not task.has_class_mask)
    has_no_label = task.has_one_label and not sample.objects and not context.annotation.fault
    if sample.image and (has_no_label or not (sample.annotation_file or sample.objects)):
        choice = context.settings.overrides.get("annotation-missing")
        is_background = choice == "keep" or (context.paired.is_background and choice != "skip")
        if is_background and can_be_empty:
            yield Outcome("no annotation labels it; written as background", action=Action.NOTED)
        else:
            yield Outcome("no annotation labels it", action=Action.SKIPPED)


@sample_rule(Action.SKIPPED, can_keep=True)
def not_in_split(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """The source has split lists, and none names the sample.

    Add it to a list, or set the source's `split` to put every sample in one split. With `keep` it goes to `train`, or
    where `splits` puts it.
    """
    if context.paired.needs_list and not sample.splits:
        yield Outcome("no split list names it", _without_findings(sample))


def exclusions_of(sample: CheckedSample, context: RuleContext) -> Set[str]:
    """The entries of `exclude` that name the sample. A file that labels many images needs a line or a location."""
    if not (exclude := context.settings.exclude):
        return frozenset()
    annotation, line = context.annotation, context.paired.list_entry
    places = [sample.filename, *(place_of(annotation.file, one.location) for one in annotation.objects if one.location)]
    places += [annotation.file] if annotation.is_own_file else [f"{line.file}:{line.line}"] if line else []
    places += [normal_path(printable(place)) for place in places if not place.isprintable()]
    keys = (sample.facts.sha256, *places, *(f"{sample.source}/{place}" for place in places))
    return {key for key in keys if key in exclude}


def _is_emptied(sample: CheckedSample) -> bool:
    present = (item for item in sample.objects if "remove" not in item.correction)
    is_left = (not (item.ignored or (item.pixel_values and is_background(item.label))) for item in present)
    return any(item.ignored for item in sample.objects) and not any(is_left)


def _without_findings(sample: CheckedSample) -> CheckedSample:
    """The sample with its findings and status reset, since its faults do not matter if it is left out on purpose."""
    return replace(sample, status=Status.WRITTEN, findings=())
