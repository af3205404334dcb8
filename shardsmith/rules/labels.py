"""Rules on whether an annotation could be read, and on its class names."""

from msgspec.structs import replace

from shardsmith.model.samples import Action, CheckedSample, Object
from shardsmith.rules.base import ObjectOutcomes, Outcome, RuleContext, SampleOutcomes, object_rule, sample_rule
from shardsmith.strings.text import quoted, some


@sample_rule(Action.QUARANTINED)
def annotation_unreadable(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image's annotation file is empty, cut short, too large or in an encoding that it does not declare.

    Export the file again. For an undeclared encoding, set the source's `encoding`. This is also the finding for an
    image with too many objects, or with too long a path, id or split name.
    """
    if len(sample.objects) > context.settings.limits.objects_per_image:
        message = f"its {len(sample.objects):,} objects pass limits.objects_per_image"
        yield Outcome(message, replace(sample, objects=()), file=sample.annotation_file)
    elif context.annotation.fault:
        yield Outcome(context.annotation.fault, file=sample.annotation_file)


@object_rule(Action.QUARANTINED)
def object_unreadable(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """An object's name or a coordinate is missing, not a number or past a limit; or a record's lists differ in length.

    The whole image is withheld, since without the object it would teach the model that it is background. Mend the
    value in the annotation, or raise the limit that the finding names.
    """
    settings = context.settings
    if fault := (
        item.fault
        or ("it has no box" if settings.task.has_boxes and not (item.box or item.no_area) else "")
        or (item.outline_fault if settings.draws_outlines else "")
        or (item.keypoint_fault if settings.output.keypoints else "")
    ):
        yield Outcome(fault)


@sample_rule(Action.DROPPED, choices=("fail",))
def score_low(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """A label has a score below its source's `min_score`.

    The label is dropped. An image that has no other is skipped, since it is not known to be background; with
    `no-objects-left: keep` it is written as background, where the task allows that.
    """
    if (least := context.source.min_score) is None:
        return
    objects, file = list(sample.objects), sample.annotation_file
    low = [at for at, item in enumerate(objects) if item.score is not None and item.score < least and not item.dropped]
    low = [at for at in low if not objects[at].correction]  # A person has looked at it.
    for at in low:
        objects[at] = item = replace(objects[at], dropped=True)
        message = f"{quoted(item.label)} has the score {item.score:g}, and `min_score` is {least:g}"
        yield Outcome(message, file=file, location=item.location)
    if low:
        yield Outcome(repaired=replace(sample, objects=tuple(objects)))
        may_be_empty = context.settings.overrides.get("no-objects-left") == "keep"
        if all(item.dropped for item in objects) and (context.settings.task.has_one_label or not may_be_empty):
            yield Outcome("`min_score` leaves it no label", action=Action.SKIPPED, file=file)


@sample_rule(Action.REPAIRED, can_keep=True)
def label_variant(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """A label differs from a class only in letter case.

    It is merged into the declared spelling, else the one already published, else the most frequent. One-letter
    names are never merged. To keep two spellings apart, list both in `labels.classes`; `keep` merges none.
    """
    for item in context.annotation.objects if sample.objects and context.vocabulary.spelling else ():
        if not item.correction and (spelled := context.vocabulary.spelling.get(item.label)):
            message = f"{quoted(item.label)} was merged into {quoted(spelled)}"
            yield Outcome(message, file=sample.annotation_file, location=item.location)


@object_rule(Action.QUARANTINED)
def label_unknown(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A label is not among the declared classes, or over 1% of a mask's pixels have values that stand for none.

    Add it to `labels.classes` or to the source's `mask_values`, or name it in `labels.rename` or
    `labels.ignore`.
    """
    declared = context.vocabulary.policy.declared
    if (item.label not in declared if declared else item.undeclared) and item.label and not item.no_area:
        guess = (
            f"; the nearest is {quoted(found)}" if (found := context.vocabulary.guesser.class_for(item.label)) else ""
        )
        yield Outcome(f"{quoted(item.label)} is not a declared class{guess}")


@sample_rule(Action.QUARANTINED)
def label_conflict(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """In classification, an image has several labels.

    A record has one. If images may have several, set `task: multilabel`. Otherwise remove the wrong label, or merge the
    classes with `labels.rename`.
    """
    task = context.settings.task
    if task.has_geometry or not task.has_classes or len(kept := sample.kept_objects) < 2:
        return
    firsts = {item.label: item for item in reversed(kept)}
    if task.has_one_label and len(firsts) > 1:
        yield Outcome(f"it is labelled {some(map(quoted, sorted(firsts)))}", file=sample.annotation_file)
    elif len(firsts) < len(kept):  # The same label twice is one label.
        objects = tuple(one if firsts.get(one.label) is one else replace(one, dropped=True) for one in sample.objects)
        yield Outcome(repaired=replace(sample, objects=objects))
