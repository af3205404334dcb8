"""Rules on which samples belong in the dataset at all."""

from collections.abc import Collection

from shardsmith.rules.registry import anew, finding, flag, rule
from shardsmith.samples import Action, Finding, Sample


@rule(Action.SKIPPED)
def excluded(sample: Sample, exclude: Collection[str]) -> Sample:
    """The config leaves the sample out.

    `exclude` names its sample id or the SHA-256 of its image or, in classification, `labels.ignore` names its class.
    """
    if exclusion_of(sample, exclude):
        return flag(anew(sample), excluded, "named in `exclude`")
    return sample


def exclusion_of(sample: Sample, exclude: Collection[str]) -> str | None:
    keys = (sample.id, sample.facts.sha256 if sample.facts else "")
    return next((key for key in keys if key in exclude), None)


@rule(Action.SKIPPED)
def annotation_missing(sample: Sample) -> Sample:
    """An image has no annotation file.

    It is not known to be free of objects, so it is not written. To train on it as background, give it an annotation
    with no objects.
    """
    if sample.image and not sample.annotation:
        return flag(sample, annotation_missing, "no annotation labels it")
    return sample


@rule(Action.SKIPPED)
def not_in_split(sample: Sample) -> Sample:
    """The source has split lists, and none names the sample.

    Add it to a list, or set the source's `split` to put every sample in one split.
    """
    if not sample.splits:
        return flag(anew(sample), not_in_split, "no split list names it")
    return sample


@rule(Action.QUARANTINED)
def annotation_unreadable(sample: Sample, max_objects: int) -> Sample:
    """An image's annotation file is empty, cut short, too large or in an encoding that it does not declare.

    Export the file again. For an undeclared encoding, set the source's `encoding`.
    """
    fault = sample.fault
    if len(sample.objects) > max_objects:
        fault = f"its {len(sample.objects):,} objects pass limits.objects_per_image"
    return flag(sample, annotation_unreadable, fault, sample.annotation) if fault else sample


@rule(Action.NOTED)
def split_missing(split: str, file: str, listed: int) -> Finding:
    """The source lists a split, and has none of its images or annotations.

    The dataset is built without it. Add the files if the split is wanted.
    """
    return finding(split_missing, f"none of the {listed:,} samples listed for {split} is in the source", file)
