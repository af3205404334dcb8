"""Rules on captions, and on the text of fields."""

from msgspec.structs import replace

from shardsmith.model.fields import Fields, FieldType
from shardsmith.model.samples import Action, CheckedSample, Object
from shardsmith.rules.base import ObjectOutcomes, Outcome, RuleContext, SampleOutcomes, object_rule, sample_rule
from shardsmith.strings.text import quoted


@object_rule(Action.QUARANTINED)
def caption_too_long(item: Object, sample: CheckedSample, context: RuleContext) -> ObjectOutcomes:
    """A caption has more characters than `limits.text_length`.

    It is often a whole document, or several rows that an unclosed quote has joined. Shorten it, or raise the limit.
    """
    if len(item.text) > (most := context.settings.limits.text_length):
        yield Outcome(f"the caption {quoted(item.text)} passes limits.text_length ({most:,} characters)")


@sample_rule(Action.DROPPED)
def caption_empty(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """A caption is blank, or an image's annotation has none.

    A blank caption is dropped. An image that is left with none is quarantined. Write its caption, or exclude it.
    """
    blank = [item for item in sample.kept_objects if not (item.text or item.fault)]
    if sample.annotation_file and not context.annotation.fault and len(blank) == len(sample.kept_objects):
        location = blank[0].location if blank else ""
        yield Outcome("it has no caption", action=Action.QUARANTINED, file=sample.annotation_file, location=location)
    elif blank:
        yield from (Outcome("a caption is blank", file=sample.annotation_file, location=one.location) for one in blank)
        objects = (item if item.text or item.fault else replace(item, dropped=True) for item in sample.objects)
        yield Outcome(repaired=replace(sample, objects=tuple(objects)))


@sample_rule(Action.DROPPED, can_keep=True)
def caption_repeated(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """An image has the same caption twice, apart from letter case and spaces.

    The later one is dropped, since it would count double in training.
    """
    seen, objects = set[str](), list(sample.objects)
    for at, item in enumerate(sample.objects):
        if item.text and not item.dropped:
            if (key := " ".join(item.text.casefold().split())) in seen:
                objects[at] = replace(item, dropped=True)
                yield Outcome(f"{quoted(item.text)} comes again", file=sample.annotation_file, location=item.location)
            seen.add(key)
    yield Outcome(repaired=replace(sample, objects=tuple(objects)))


@sample_rule(Action.DROPPED)
def field_too_long(sample: CheckedSample, context: RuleContext) -> SampleOutcomes:
    """The value or the name of a field passes a limit.

    That value is left out, and the sample is written. Raise the limit, or name the field in `fields.drop`.
    """
    for location, fields in (
        ("", sample.fields),
        *((one.location, one.fields) for one in sample.objects if one.fields),
    ):
        for field in _too_long(fields):
            yield Outcome(field.text, file=sample.annotation_file, location=location)


def _too_long(fields: Fields) -> Fields:
    return tuple([field for field in fields if field.type is FieldType.TOO_LONG])
