"""Runs the rules of the registry, and turns their outcomes into findings. Nothing here reads a file."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from shardsmith.images import masks
from shardsmith.model import geometry
from shardsmith.model.samples import Action, CheckedSample, Finding, Object, RleMask, Size, SourceFault, Status, Units
from shardsmith.model.units import from_fractions
from shardsmith.rules import registry
from shardsmith.rules.base import Outcome, Rule, RuleContext, RuleSettings, SampleCheck
from shardsmith.rules.doubtful_boxes import close_pairs

T = TypeVar("T")

STATUS_BY_ACTION = {Action(status.value): status for status in Status if status is not Status.WRITTEN}
"""The actions that withhold a sample."""


def check_annotation(sample: CheckedSample, context: RuleContext) -> CheckedSample:
    """Applies the rules that need no image, so that the image of a skipped sample is never opened."""
    sample = _apply(registry.SELECTION, sample, context)
    if sample.status is Status.SKIPPED:
        return sample
    sample = _apply(registry.LABELS, _with_classes(sample, context), context)
    if sample.fields or any(item.fields for item in sample.objects):
        sample = _apply(registry.FIELDS, sample, context)
    return sample if context.settings.task.has_classes else _apply(registry.TEXTS, sample, context)


def as_labelled(sample: CheckedSample, context: RuleContext) -> CheckedSample:
    """An inspected sample with the objects as a correction names them: by their classes, and in pixels of the image."""
    sample = replace(sample, objects=context.annotation.objects, status=Status.WRITTEN)
    sample = _fitted_to_image(_with_classes(sample, context), context)
    if context.settings.output.oriented:
        return replace(
            sample, objects=tuple(_with_corners(one, sample.size) if one.mask else one for one in sample.objects)
        )
    return sample


def check_image(sample: CheckedSample, context: RuleContext) -> CheckedSample:
    """Applies the rules that need `sample.facts`, as far as the sample's other faults leave them anything to judge."""
    sample = _apply(registry.DECODING, sample, context)
    if not _can_be_judged(sample, context):
        return sample
    sample = _fitted_to_image(sample, context)
    if not (context.settings.task.has_geometry and _can_be_judged(sample, context)):
        return sample
    if not context.settings.task.has_boxes:
        return _apply(registry.OUTLINES, sample, context)
    sample = _apply(registry.PLAIN_BOXES if _has_plain_boxes(sample, context) else registry.OBJECTS, sample, context)
    if context.settings.output.oriented and sample.status is Status.WRITTEN:
        return replace(sample, objects=tuple(_with_corners(item, sample.size) for item in sample.objects))
    return sample


def check_scaled(sample: CheckedSample, context: RuleContext) -> CheckedSample:
    """Applies the rules that need the objects at the size at which they are stored."""
    return _apply(registry.SCALED, sample, context)


def check_class_mask(sample: CheckedSample, context: RuleContext) -> CheckedSample:
    """Applies the rules that need the pixels of each class to have been counted."""
    return _apply(registry.PIXELS, sample, context)


def fault_finding(fault: SourceFault) -> Finding:
    """The finding for a fault that belongs to no sample. No setting changes what is done about one."""
    [rule] = (rule for rule, applies_to in registry.FAULTS if applies_to(fault))
    return Finding(fault.file, fault.location, rule.name, rule.action, fault.message)


def action_of(rule: Rule, settings: RuleSettings) -> Action:
    """What a rule on pairs of samples does, under the config's `rules`."""
    actions = {"keep": Action.NOTED, "withhold": Action.DUPLICATE, "quarantine": Action.QUARANTINED}
    return actions.get(settings.overrides.get(rule.name, ""), rule.action)


def enforce_quarantine(sample: CheckedSample, settings: RuleSettings) -> CheckedSample:
    """Quarantines a sample that breaks a rule that the config sets to `quarantine`, once all rules have seen it."""
    strict = {one.rule for one in sample.findings if settings.overrides.get(one.rule) == "quarantine"}
    if not strict:
        return sample
    findings = (replace(one, action=Action.QUARANTINED) if one.rule in strict else one for one in sample.findings)
    return replace(sample, status=Status.QUARANTINED, findings=tuple(findings))


def with_findings(sample: CheckedSample, findings: Sequence[Finding]) -> CheckedSample:
    """Adds findings to a sample. The first that withholds the sample sets its status."""
    status = sample.status
    if status is Status.WRITTEN:
        status = next((STATUS_BY_ACTION[one.action] for one in findings if one.action in STATUS_BY_ACTION), status)
    return replace(sample, status=status, findings=(*sample.findings, *findings))


def _with_classes(sample: CheckedSample, context: RuleContext) -> CheckedSample:
    objects: Iterable[Object] = context.vocabulary.named(sample.objects)
    if not context.settings.task.has_geometry:  # Of a shape, only the class counts.
        objects = (replace(item, raw=None, box=None, area=None, no_area="", mask=(), corners=()) for item in objects)
    if context.settings.output.keypoints is False or not context.settings.task.has_boxes:
        objects = map(_without_keypoints, objects)
    return replace(sample, objects=tuple(objects))


def _can_be_judged(sample: CheckedSample, context: RuleContext) -> bool:
    """Whether further rules run on a sample.

    They still do after a fault in one object, so that the other boxes' faults are found and all can be mended at once.
    """
    if sample.status is Status.WRITTEN:
        return True
    withholding = {one.rule for one in sample.findings if one.action in STATUS_BY_ACTION}
    return context.settings.task.has_boxes and withholding <= {"label-unknown", "object-unreadable"}


def _fitted_to_image(sample: CheckedSample, context: RuleContext) -> CheckedSample:
    sample = _apply(registry.IMAGE, sample, context)
    if not context.settings.task.has_geometry:
        return sample
    sample = _in_pixels(sample, context.annotation.declared_size)
    if context.source.sixth_column:
        sample = replace(sample, objects=tuple(map(_turned, sample.objects)))
    return _apply(registry.SIZE, sample, context)


def _apply(checks: registry.Checks, sample: CheckedSample, context: RuleContext) -> CheckedSample:
    findings: list[Finding] = []
    for check in checks:
        if isinstance(check, SampleCheck):
            for outcome in check.function(sample, context):
                sample = _apply_outcome(outcome, check.rule, context, findings, sample.filename, "") or sample
        else:
            repaired = {}
            for index, item in enumerate(sample.objects):
                for found in () if item.dropped else check.function(item, sample, context):
                    if new := _apply_outcome(
                        found, check.rule, context, findings, sample.annotation_file, item.location
                    ):
                        repaired[index] = new
            if repaired:
                sample = replace(sample, objects=tuple(repaired.get(*one) for one in enumerate(sample.objects)))
        if findings:
            sample, findings = with_findings(sample, findings), []
            if sample.status is Status.SKIPPED:
                break
    return sample


def _apply_outcome(
    outcome: Outcome[T], rule: Rule, context: RuleContext, findings: list[Finding], file: str, location: str
) -> T | None:
    """Appends the outcome's finding to `findings`, and returns its repair unless the config says `keep`."""
    is_set_to_keep = outcome.action is None and context.settings.overrides.get(rule.name) == "keep"
    if outcome.message:
        action = Action.NOTED if is_set_to_keep else outcome.action or rule.action
        file, location, message = (
            outcome.file or file or context.paired.filename,
            outcome.location or location,
            outcome.message,
        )
        if file == context.annotation.file and not (location or context.annotation.is_own_file):
            image = context.paired.filename  # The file labels many images, so it does not tell which is meant.
            message = message if image in message else f"{image}: {message}"
        findings.append(Finding(file, location, rule.name, action, message))
    return None if is_set_to_keep else outcome.repaired


def _has_plain_boxes(sample: CheckedSample, context: RuleContext) -> bool:
    """Whether every object is just a box, inside the image and unlike the others. Those break none of `NOT_PLAIN`."""
    width, height = sample.size
    plain = {
        box
        for item in sample.objects
        if (box := item.box)
        and 0 <= box.x_min <= box.x_max - 2 <= width - 2
        and 0 <= box.y_min <= box.y_max - 2 <= height - 2
        and not (item.no_area or item.from_polygon or item.keypoints or item.keypoint_fault)
    }
    return len(plain) == len(sample.objects) and not context.settings.output.masks and not any(close_pairs(sample))


def _without_keypoints(item: Object) -> Object:
    if item.keypoints or item.keypoint_fault:
        return replace(item, keypoints=(), keypoint_names=(), pose=None, keypoint_fault="")
    return item


def _in_pixels(sample: CheckedSample, declared: Size | None) -> CheckedSample:
    """Converts the objects from fractions to pixels. Readers cannot: only the image tells its size and orientation."""
    if sample.units is Units.PIXELS:
        return sample
    is_other_size = declared and min(declared) > 0 and not sample.facts.has_size(declared)
    size = declared if declared and is_other_size else sample.size
    objects = tuple(item if item.correction else from_fractions(item, size) for item in sample.objects)
    return replace(sample, objects=objects, units=Units.PIXELS)


def _turned(item: Object) -> Object:
    """Applies the angle of an object that is in pixels. In fractions, the same turn would skew the box."""
    corners = geometry.turned(item.box, item.degrees) if item.box else ()
    return replace(item, box=geometry.envelope([corners]), corners=corners, degrees=0) if corners else item


def _with_corners(item: Object, size: tuple[int, int]) -> Object:
    """The object with four corners.

    An outline gives its smallest rectangle, whose envelope becomes the box. A plain box gives its own corners.
    """
    if item.corners or item.dropped or not item.box:
        return item
    parts = () if masks.drawing_fault(item.mask, size) else item.mask
    corners = geometry.smallest_rectangle(masks.outer_points(one) if isinstance(one, RleMask) else one for one in parts)
    if (box := geometry.envelope([corners])) and min(box.clipped(size).area, item.box.area) >= 1:
        return replace(item, corners=corners, box=box.clipped(size))
    return replace(item, corners=geometry.corners(item.box))
