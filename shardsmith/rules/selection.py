"""Rules on which samples belong in the dataset at all."""

from collections.abc import Collection

from msgspec.structs import replace

from shardsmith.rules.registry import anew, finding, flag, rule
from shardsmith.samples import Action, Finding, Sample


@rule(Action.SKIPPED, choices=("fail",))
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


@rule(Action.SKIPPED, can_keep=True)
def annotation_missing(sample: Sample, as_background: bool) -> Sample:
    """An image has no annotation file, no row or entry in one, and no class folder.

    It is not known to be free of objects, so it is not written. In YOLO, where a missing file means just that, it is
    written as background and noted; `keep` does the same for any detection dataset.
    """
    if as_background:
        message = "no annotation labels it; written as background"
        return flag(replace(sample, is_background=True), annotation_missing, message, action=Action.NOTED)
    return flag(sample, annotation_missing, "no annotation labels it")


@rule(Action.SKIPPED, can_keep=True)
def not_in_split(sample: Sample, keep: bool) -> Sample:
    """The source has split lists, and none names the sample.

    Add it to a list, or set the source's `split` to put every sample in one split. With `keep` it goes to `train`, or
    where `splits` puts it.
    """
    if keep:
        return flag(sample, not_in_split, "no split list names it", action=Action.NOTED)
    return flag(anew(sample), not_in_split, "no split list names it")


@rule(Action.QUARANTINED)
def annotation_unreadable(sample: Sample, max_objects: int) -> Sample:
    """An image's annotation file is empty, cut short, too large or in an encoding that it does not declare.

    Export the file again. For an undeclared encoding, set the source's `encoding`.
    """
    if len(sample.objects) > max_objects:
        sample = replace(sample, objects=(), fault=f"its {len(sample.objects):,} objects pass limits.objects_per_image")
    return flag(sample, annotation_unreadable, sample.fault, sample.annotation) if sample.fault else sample


@rule(Action.DROPPED, choices=("fail",))
def annotation_orphan(why: str, file: str, location: str) -> Finding:
    """A COCO annotation or a CSV row names no image of its file.

    It is dropped. If images were removed from the file on purpose, nothing needs doing.
    """
    return finding(annotation_orphan, why, file, location)


@rule(Action.NOTED, choices=("keep", "fail"))
def split_missing(why: str, file: str) -> Finding:
    """The source lists a split, and has none of its images.

    The dataset is built without it. Add the files if the split is wanted.
    """
    return finding(split_missing, why, file)
