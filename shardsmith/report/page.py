"""Renders the report as one self-contained HTML page, which makes no network request."""

import base64
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardsmith.model.samples import Action
from shardsmith.report.material import (
    BOX_SIDES,
    CENTRE_CELLS,
    IMAGE_SIDES,
    MOST_SIZES,
    OBJECT_COUNTS,
    Case,
    ListedFinding,
    ReportContent,
)
from shardsmith.report.templates import asset, environment
from shardsmith.rules.base import Rule
from shardsmith.rules.reference import rule_named
from shardsmith.versions.summary import RuleCount, Summary

_MOST_CLASSES = 5000
_MOST_SPLITS = 8
_MOST_BYTES = 9_500_000
_BY_SEVERITY = (Action.QUARANTINED, Action.DUPLICATE, Action.DROPPED, Action.REPAIRED, Action.SKIPPED, Action.NOTED)


class Bar(NamedTuple):
    label: str
    value: int


class RuleSection(NamedTuple):
    rule: Rule
    total: RuleCount
    cases: list[Case]
    findings: list[ListedFinding]


def render(summary: Summary, material: ReportContent) -> str:
    """Renders the page. If unusually long names make it too large, it shows fewer examples."""
    script, figures, splits = asset("report/report.js"), material.figures, list(summary.splits)[:_MOST_SPLITS]
    classes = sorted(summary.classes, key=lambda one: -sum(one.objects.values()))
    for halvings in range(max(len(material.findings), _MOST_CLASSES).bit_length() + 1):
        page: str = (
            environment()
            .get_template("report/report.html")
            .render(
                summary=summary,
                has_boxes=summary.record_schema.task.has_boxes,
                style=asset("report/common.css", "report/report.css"),
                script=script,
                script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
                splits=splits,
                objects=summary.objects_by_split,
                classes=classes[: _MOST_CLASSES >> halvings],
                gaps=class_gaps(summary),
                sections=_sections(summary, material, halvings),
                gallery=material.gallery,
                examples=material.examples,
                box_sides=_bars(figures.box_sides, _ranges([round(side * 100) for side in BOX_SIDES], "%", 0)),
                object_counts=_bars(figures.object_counts, _ranges(OBJECT_COUNTS, "", 1)),
                image_sizes=_image_sizes(material),
                has_exact_sizes=len(figures.sizes) <= MOST_SIZES,
                centres=[figures.centres.get(cell, 0) for cell in range(CENTRE_CELLS**2)],
            )
        )
        if len(page.encode()) < _MOST_BYTES:
            break
    return page


def class_gaps(summary: Summary) -> dict[str, list[str]]:
    """For each split, the classes that it lacks although another split has them."""
    used = [one for one in summary.classes if one.objects]
    gaps = {split: [one.name for one in used if not one.objects.get(split)] for split in summary.splits}
    return {split: lacking for split, lacking in gaps.items() if lacking}


def _sections(summary: Summary, material: ReportContent, halvings: int) -> list[RuleSection]:
    cases = material.cases[: len(material.cases) >> halvings]
    findings = material.findings[: len(material.findings) >> halvings]
    return [
        RuleSection(
            rule_named(total.rule),
            total,
            [one for one in cases if (one.finding.rule, one.finding.action) == key],
            [one for one in findings if (one.finding.rule, one.finding.action) == key],
        )
        for total in sorted(summary.rules, key=lambda one: (_BY_SEVERITY.index(Action(one.action)), -one.count))
        if (key := (total.rule, total.action))
    ]


def _image_sizes(material: ReportContent) -> list[Bar]:
    if len(sizes := material.figures.sizes) > MOST_SIZES:
        return _bars(material.figures.image_sides, _ranges(IMAGE_SIDES, "", 1))
    by_count = sorted(sizes.items(), key=lambda item: (-item[1], item[0]))
    return [Bar(f"{width} \N{MULTIPLICATION SIGN} {height}", count) for (width, height), count in by_count]


def _bars(counts: Mapping[int, int], labels: Sequence[str]) -> list[Bar]:
    return [Bar(labels[at], counts.get(at, 0)) for at in range(min(counts), max(counts) + 1)] if counts else []


def _ranges(ends: Sequence[int], unit: str, gap: int) -> list[str]:
    """The labels of the bins that end at these values. `gap` is 1 for whole numbers, so that ranges do not overlap."""
    spans = ((low, high - gap) for low, high in itertools.pairwise((0, *ends)))
    names = [f"{low}{unit}" if low == high else f"{low}\N{EN DASH}{high}{unit}" for low, high in spans]
    return [*names, f"{ends[-1]}{unit} +"]
