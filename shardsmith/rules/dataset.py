"""Rules that compare samples with one another, and rules on faults that belong to no sample."""

from collections.abc import Iterator

from shardsmith.rules.base import DatasetEvidence, DatasetOutcome, dataset_rule
from shardsmith.samples import Action, BrokenLink, MissingSplit, OrphanAnnotation, Sample


@dataset_rule(Action.NOTED)
def duplicate_image(evidence: DatasetEvidence) -> Iterator[DatasetOutcome]:
    """The same image is in one split twice.

    Both are written. If their labels differ, one of them is probably wrong: name it in `exclude`.
    """
    for copy, first in evidence.copies:
        if copy.split == first.split:
            labels = "agree" if copy.labels_digest == first.labels_digest else "differ"
            yield _about(copy, first, f"the same image as {_name(first, copy)}; their labels {labels}")


@dataset_rule(Action.DUPLICATE, can_keep=True)
def split_leak(evidence: DatasetEvidence) -> Iterator[DatasetOutcome]:
    """The same image is in two splits, which would flatter the evaluation.

    The copy in `test`, else the one in `val`, is written, and the others are withheld; with `keep` all are
    written. A sample that two split lists name is always written once, by the same order. The gate `max_leaked` counts
    the leak either way.
    """
    for copy, first in evidence.copies:
        if copy.split != first.split:
            yield _about(copy, first, f"in {copy.split}, and the same image as {_name(first, copy)} in {first.split}")


@dataset_rule(Action.NOTED, choices=("keep", "fail"))
def near_duplicate(evidence: DatasetEvidence) -> Iterator[DatasetOutcome]:
    """Nearly the same picture is in two splits: a resized or re-saved copy, or a neighbouring video frame.

    Both are written, and each gets one finding. It flatters the evaluation as a leak does: name one in `exclude`, or
    keep such pictures together with `split_group`. The search is best effort. It leaves out images under 64 pixels a
    side, and does not find cropped or mirrored copies.
    """
    for sample, other in evidence.similar:
        yield _about(sample, other, f"nearly the same picture as {_name(other, sample)} in {other.split}")


@dataset_rule(Action.DROPPED, choices=("fail",))
def annotation_orphan(evidence: DatasetEvidence) -> Iterator[DatasetOutcome]:
    """A COCO annotation or a CSV row names no image of its file.

    It is dropped. If images were removed from the file on purpose, nothing needs doing.
    """
    return (
        DatasetOutcome(one.message, one.file, one.location) for one in evidence.faults if type(one) is OrphanAnnotation
    )


@dataset_rule(Action.NOTED, choices=("keep", "fail"))
def link_broken(evidence: DatasetEvidence) -> Iterator[DatasetOutcome]:
    """A symbolic link leads nowhere, and does not seem to be an image, an annotation or a folder of the dataset.

    The dataset is built without it. If it should hold data, mount or restore its target.
    """
    return (DatasetOutcome(one.message, one.file) for one in evidence.faults if type(one) is BrokenLink)


@dataset_rule(Action.NOTED, choices=("keep", "fail"))
def split_missing(evidence: DatasetEvidence) -> Iterator[DatasetOutcome]:
    """The source lists a split, and has none of its images.

    The dataset is built without it. Add the files if the split is wanted.
    """
    return (DatasetOutcome(one.message, one.file) for one in evidence.faults if type(one) is MissingSplit)


def _about(sample: Sample, twin: Sample, message: str) -> DatasetOutcome:
    return DatasetOutcome(message, sample.filename, sample=sample, twin=twin.id)


def _name(twin: Sample, sample: Sample) -> str:
    """A message names the twin's source only if it is not the sample's own."""
    return twin.filename if twin.source == sample.source else twin.id
