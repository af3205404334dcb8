"""Rules on which samples belong in the dataset at all."""

from collections.abc import Collection

from msgspec.structs import replace

from shardsmith.rules.base import Outcome, RuleContext, SampleOutcomes, sample_rule
from shardsmith.samples import Action, CheckedSample, Status


@sample_rule(Action.SKIPPED, choices=("fail",))
def excluded(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """The config leaves the sample out.

    `exclude` names its sample id or the SHA-256 of its image or, in classification, `labels.ignore` names its class.
    """
    if exclusion_of(sample, context.settings.exclude):
        yield Outcome("named in `exclude`", _without_findings(sample))
    elif context.settings.task.has_one_label and sample.objects and not sample.kept_objects:
        yield Outcome("its class is named in `labels.ignore`", _without_findings(sample))


@sample_rule(Action.SKIPPED, can_keep=True)
def annotation_missing(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has no annotation file, no row or entry in one, and no class folder.

    It is not known to be free of objects, so it is not written. In YOLO, where a missing file means just that, it is
    written as background and noted; `keep` does the same for any detection dataset.
    """
    has_one_label = context.settings.task.has_one_label
    has_no_label = has_one_label and not sample.objects and not context.annotation.fault
    if sample.image and (has_no_label or not sample.annotation_file):
        is_background = context.paired.is_background or context.settings.overrides.get("annotation-missing") == "keep"
        if is_background and not has_one_label:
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


def exclusion_of(sample: CheckedSample, exclude: Collection[str]) -> str | None:
    """The entry of `exclude` that names the sample, if there is one."""
    return next((key for key in (sample.id, sample.facts.sha256) if key in exclude), None) if exclude else None


def _without_findings(sample: CheckedSample) -> CheckedSample:
    """The other faults of a sample do not matter if it is left out on purpose."""
    return replace(sample, status=Status.WRITTEN, findings=())
