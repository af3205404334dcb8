"""Rules that compare samples with one another, and rules on faults that belong to no sample."""

from shardsmith.model.samples import Action, BrokenLink, MissingSplit, OrphanAnnotation, OrphanMetadata, SourceFault
from shardsmith.rules.base import PairOutcome, fault_rule, pair_rule


@pair_rule(Action.NOTED)
def duplicate_image() -> PairOutcome:
    """The same image is in one split twice.

    Both are written. If their labels differ, one of them is probably wrong: name it in `exclude`.
    """
    labels = "CASE WHEN labels_agree THEN 'agree' ELSE 'differ' END"
    return PairOutcome("split = twin_split", f"format('the same image as {{}}; their labels {{}}', twin, {labels})")


@pair_rule(Action.DUPLICATE, can_keep=True)
def split_leak() -> PairOutcome:
    """The same image is in two splits, which would flatter the evaluation.

    The copy in `test`, else the one in `val`, is written, and the others are withheld; with `keep` all are written. If
    the image has been published for training, that copy is the one that stays. A sample that two split lists name is
    always written once, in `test` or else in `val`. The gate `max_leaked` counts the leak either way.
    """
    return PairOutcome(
        "split != twin_split", "format('in {}, and the same image as {} in {}', split, twin, twin_split)"
    )


@pair_rule(Action.NOTED, choices=("keep", "withhold", "fail"))
def near_duplicate() -> PairOutcome:
    """Relatives are in two splits: near-duplicates, frames of a video, an exporter's siblings or one `split_group`.

    It flatters the evaluation as a leak does. Both are written, each gets one finding, and the gate `max_related`
    counts them. With `withhold`, only those in `test`, else those in `val`, are written.
    """
    relation = """CASE relation WHEN 'near-duplicate' THEN 'nearly the same picture as' WHEN 'similar' THEN 'much like'
        WHEN 'sibling' THEN 'exported from the same picture as' WHEN 'frame' THEN 'a neighbouring frame of'
        WHEN 'group' THEN 'in one `split_group` with' ELSE 'related, through other pictures, to' END"""
    return PairOutcome("true", f"format('{{}} {{}} in {{}}', {relation}, twin, twin_split)")


@pair_rule(Action.DUPLICATE, choices=("fail",))
def held_out_relative() -> PairOutcome:
    """A new sample is related to an evaluation split that cannot take it.

    That split is frozen, or only a source fills it, or the sample would tie it to training. The sample is withheld,
    since it would leak the split from any other. Nothing needs doing.
    """
    verb = "CASE WHEN is_gone THEN 'was' ELSE 'is' END"
    return PairOutcome("true", f"format('related to {{}}, which {{}} in {{}}', twin, {verb}, twin_split)")


@fault_rule(Action.DROPPED, choices=("fail",))
def annotation_orphan(fault: SourceFault) -> bool:
    """A COCO annotation or a CSV row names no image of its file.

    It is dropped. If images were removed from the file on purpose, nothing needs doing.
    """
    return type(fault) is OrphanAnnotation


@fault_rule(Action.NOTED, choices=("keep", "fail"))
def link_broken(fault: SourceFault) -> bool:
    """A symbolic link leads nowhere, and does not seem to be an image, an annotation or a folder of the dataset.

    The dataset is built without it. If it should hold data, mount or restore its target.
    """
    return type(fault) is BrokenLink


@fault_rule(Action.NOTED, choices=("keep", "fail"))
def split_missing(fault: SourceFault) -> bool:
    """The source lists a split, and has none of its images.

    The dataset is built without it. Add the files if the split is wanted.
    """
    return type(fault) is MissingSplit


@pair_rule(Action.QUARANTINED, choices=("keep", "fail"))
def split_misspelled() -> PairOutcome:
    """The sample's split looks like a misspelling of a usual one, as `trian` does of `train`.

    The name is one letter off or cut short, and its source has one or two such samples, or at most a quarter as many
    as of the usual split. Names that the config has, and those such as `test2` and `testA`, do not count. Correct the
    name in the source. With `keep` it is a split of its own.
    """
    return PairOutcome(
        "true", "format('its split is called {}, which looks like a misspelling of {}', split, usual_split)"
    )


@fault_rule(Action.NOTED, choices=("fail",))
def metadata_orphan(fault: SourceFault) -> bool:
    """A row of a source's `metadata` names no image of that source.

    Check the name, or remove the row.
    """
    return isinstance(fault, OrphanMetadata)


@pair_rule(Action.NOTED, choices=("fail",))
def metadata_missing() -> PairOutcome:
    """A source's `metadata` has no row for an image.

    The sample is written without those fields. If `split_group` names one of them, it gets its split on its own.
    """
    return PairOutcome("true", "side_table || ' has no row for it'")


@pair_rule(Action.SKIPPED, choices=("fail",))
def filtered_out() -> PairOutcome:
    """The sample does not pass the config's `where`.

    A comparison with a field that the sample lacks is not true. To take such samples, add `OR field IS NULL`.
    """
    return PairOutcome("true", "'it does not pass `where`'")


@pair_rule(Action.NOTED, choices=("fail",))
def correction_stale() -> PairOutcome:
    """A line of the corrections no longer fits: its image is gone, or its object has moved or has another class.

    The line changes nothing. Look at the sample: delete the line if the source is right by now, or else make it anew.
    """
    return PairOutcome("true", "reason")
