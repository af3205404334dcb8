"""Applies a sample's corrections: to its objects before the rules, and to its class mask and findings after them."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from shardsmith.corrections.lines import APPLIED, STALE, Correction, Result, for_manifest
from shardsmith.corrections.objects import ObjectEditor
from shardsmith.corrections.pixels import MaskEditor
from shardsmith.errors import ConfigError
from shardsmith.examine.class_masks import stored_mask
from shardsmith.images import masks, pixels
from shardsmith.model.samples import CheckedSample, ClassMask, Finding, Object, Status
from shardsmith.model.vocabulary import ClassGuesser, SourceLabels, Vocabulary
from shardsmith.prepare.spec import BuildSpec
from shardsmith.rules.apply import STATUS_BY_ACTION, as_labelled
from shardsmith.rules.base import RuleContext
from shardsmith.strings.text import quoted


def class_named(vocabulary: Vocabulary, name: str) -> str | None:
    """The class that a correction means by `name`, following any rename that the config has made since."""
    is_class = name in vocabulary.policy.rename.values() and name not in vocabulary.policy.ignore
    return name if is_class else vocabulary.class_of(name)


def _class_in_source(context: RuleContext, name: str) -> str | None:
    """As `class_named`, after the source's own `rename` and `ignore`."""
    source, vocabulary = context.source, context.vocabulary
    is_class = name in (*source.rename.values(), *vocabulary.policy.rename.values())
    own = name if is_class else SourceLabels(source.rename, source.ignore).name_of(name)
    return own and class_named(vocabulary, own)


def check_classes(spec: BuildSpec, vocabulary: Vocabulary, labels: Iterable[str]) -> None:
    """Raises ConfigError if a correction names an undeclared class, or a likely misspelling of a known one.

    Such a class would otherwise get a permanent id.
    """
    policy, by_image = vocabulary.policy, spec.corrections.by_image
    if not (by_image and spec.rules.task.has_classes):
        return
    read = filter(None, map(vocabulary.class_of, {*labels, *vocabulary.in_sources}))
    known = policy.declared or {*read, *policy.issued, *policy.rename.values(), spec.rules.task.background or ""}
    renamed = {name for one in spec.sources.values() for name in (*one.layout.source.rename, *one.layout.source.ignore)}
    guesser = ClassGuesser(known)
    for number, line in sorted(one for own in by_image.values() for one in zip(*own, strict=True)):
        name = line.label and class_named(vocabulary, line.label)
        if (
            name
            and name not in known
            and name not in renamed
            and ((guess := guesser.class_for(name)) or policy.declared)
        ):
            raise ConfigError(
                f"{spec.corrections.file}:{number}: {quoted(name)} is not a class"
                + f"; the nearest is {quoted(guess)}" * bool(guess)
                + ". Mend the line, or list the class in labels.classes."
            )


def corrected_objects(
    sample: CheckedSample, context: RuleContext, lines: Sequence[Correction]
) -> tuple[tuple[Object, ...], list[Result]]:
    """The annotation's objects after the corrections, and the result of each correction.

    Only the corrected objects have been converted to pixels and classes. The others are as the source gives them.
    """
    given, task = context.annotation.objects, context.settings.task
    if task.has_class_mask or sample.facts.damage or sample.facts.excess:
        reason = "the sample is withheld" if task.has_class_mask else "the image cannot be read"
        return given, [Result(APPLIED) if _changes_no_label(line) else Result(STALE, reason) for line in lines]
    labelled = as_labelled(sample, context)
    editor = ObjectEditor(labelled.objects, labelled.size, task, functools.partial(_class_in_source, context))
    results = editor.apply_all(lines)
    return tuple(item if item.correction else given[at] for at, item in enumerate(editor.objects)), results


def with_corrected_mask(
    sample: CheckedSample, context: RuleContext, lines: Sequence[Correction], spec: BuildSpec
) -> tuple[CheckedSample, list[Result]]:
    """Applies the corrections to the sample's class mask. A changed mask is stored as one shape for each class."""
    names = dict(enumerate(item.label for item in sample.kept_objects))
    content = stored_mask(sample, {name: number for number, name in names.items()}, spec)
    ids = np.asarray(pixels.opened_record(content))
    editor = MaskEditor.of(ids, names, sample.source_size, functools.partial(_class_in_source, context))
    results = list(map(editor.apply, lines))
    if not editor.touched:
        return sample, results
    runs = {name: masks.rle_of(editor.pixels == number) for number, name in enumerate(editor.names)}
    areas = {name: area for name, one in runs.items() if (area := masks.area_of(one))}
    shapes = tuple(Object(name, "", mask=(runs[name],)) for name in areas)
    classes = (Object(name, "", area=area, correction=editor.touched.get(name, "")) for name, area in areas.items())
    objects = (*classes, *(item for item in sample.objects if item.dropped))
    mask = ClassMask(sample.annotation_file, size=sample.size, shapes=shapes)
    return replace(sample, class_mask=mask, objects=objects), results


def with_results(sample: CheckedSample, lines: Sequence[Correction], results: Sequence[Result]) -> CheckedSample:
    """Removes the findings that a correction accepts, and stores the result of each correction in the sample."""
    findings, final = list(sample.findings), list(results)
    for at, (line, result) in enumerate(zip(lines, results, strict=True)):
        if line.action == "accept" and result.outcome == APPLIED and sample.status is not Status.SKIPPED:
            meant = [one for one in findings if _is_meant(one, line, result, sample)]
            findings = [one for one in findings if one not in meant or one.action in STATUS_BY_ACTION]
            if line.rule and any(one.action in STATUS_BY_ACTION for one in meant):
                final[at] = Result(STALE, f"{line.rule} withholds the sample, so it has to be mended")
    return replace(sample, findings=tuple(findings), corrections=for_manifest(zip(lines, final, strict=True)))


def _is_meant(finding: Finding, line: Correction, result: Result, sample: CheckedSample) -> bool:
    if line.rule not in ("", finding.rule) or line.box:
        return False
    if result.object_index is None or result.object_index >= len(sample.objects):
        return True
    item = sample.objects[result.object_index]
    equals = [one for one in sample.objects if (one.label, one.box) == (item.label, item.box)]
    # A file may have all its objects on one line. The message then tells them apart.
    is_shared = any(one.location == finding.location and one not in equals for one in sample.objects)
    is_named = any(str(box) in finding.message for box in (item.box, item.raw) if box)
    return finding.location in {one.location for one in equals} and (is_named or not is_shared)


def _changes_no_label(line: Correction) -> bool:
    return line.action in ("exclude", "accept")
