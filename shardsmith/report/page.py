"""Renders the report as one HTML page, which makes no request."""

import base64
import functools
import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from shardsmith.report.material import (
    BOX_SIDES,
    CENTRE_CELLS,
    COLOURS,
    IMAGE_SIDES,
    MOST_SIZES,
    OBJECT_COUNTS,
    Case,
    Mark,
    ReportContent,
)
from shardsmith.rules.base import Rule
from shardsmith.rules.reference import rule_named
from shardsmith.samples import Action, Finding
from shardsmith.text import counted, file_size, place_of, printable
from shardsmith.versions.summary import ClassCount, RuleCount, Summary

_MOST_CLASSES = 24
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
    findings: list[Finding]


def render(summary: Summary, material: ReportContent) -> str:
    """Renders the page. If unusually long names make it too large, it shows fewer examples."""
    files = resources.files(__package__)
    script, figures = files.joinpath("filter.js").read_text("utf-8"), material.figures
    splits = list(summary.splits)[:_MOST_SPLITS]
    for halvings in range(len(material.findings).bit_length() + 1):
        page: str = _template().render(
            summary=summary,
            has_boxes="boxes" in summary.record_schema.arrays,
            style=files.joinpath("report.css").read_text("utf-8"),
            script=script,
            script_digest=_base64(hashlib.sha256(script.encode()).digest()),
            counted=counted,
            place_of=place_of,
            splits=splits,
            colours=COLOURS,
            unused=[one.name for one in summary.classes if not one.objects],
            objects={split: sum(one.objects.get(split, 0) for one in summary.classes) for split in splits},
            classes=_classes(summary),
            sections=_sections(summary, material, halvings),
            gallery=material.gallery,
            box_sides=_bars(figures.box_sides, _ranges([round(side * 100) for side in BOX_SIDES], "%", 0)),
            object_counts=_bars(figures.object_counts, _ranges(OBJECT_COUNTS, "", 1)),
            image_sizes=_image_sizes(material),
            has_exact_sizes=len(figures.sizes) <= MOST_SIZES,
            centres=[figures.centres.get(cell, 0) for cell in range(CENTRE_CELLS**2)],
        )
        if len(page.encode()) < _MOST_BYTES:
            break
    return page


@functools.cache
def _template() -> Any:
    import jinja2  # A build that finds nothing changed should not wait for it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": _text, "number": "{:,}".format, "size": file_size, "base64": _base64, "at": _at}
    return environment.get_template("report.html")


def _sections(summary: Summary, material: ReportContent, halvings: int) -> list[RuleSection]:
    cases = material.cases[: len(material.cases) >> halvings]
    findings = material.findings[: len(material.findings) >> halvings]
    return [
        RuleSection(
            rule_named(total.rule),
            total,
            [one for one in cases if (one.finding.rule, one.finding.action) == key],
            [one for one in findings if (one.rule, one.action) == key],
        )
        for total in sorted(summary.rules, key=lambda one: (_BY_SEVERITY.index(Action(one.action)), -one.count))
        if (key := (total.rule, total.action))
    ]


def _classes(summary: Summary) -> list[tuple[ClassCount, int] | None]:
    """The classes with their counts, the commonest first. None marks where the middle of a long list is cut."""
    rows = sorted(((one, sum(one.objects.values())) for one in summary.classes if one.objects), key=lambda row: -row[1])
    third = _MOST_CLASSES // 3
    return [*rows] if len(rows) <= _MOST_CLASSES + 1 else [*rows[: 2 * third], None, *rows[-third:]]


def _image_sizes(material: ReportContent) -> list[Bar]:
    if len(sizes := material.figures.sizes) > MOST_SIZES:
        return _bars(material.figures.image_sides, _ranges(IMAGE_SIDES, "", 1))
    by_count = sorted(sizes.items(), key=lambda item: (-item[1], item[0]))
    return [Bar(f"{width} \N{MULTIPLICATION SIGN} {height}", count) for (width, height), count in by_count]


def _bars(counts: Mapping[int, int], labels: Sequence[str]) -> list[Bar]:
    return [Bar(labels[at], counts.get(at, 0)) for at in range(min(counts), max(counts) + 1)] if counts else []


def _ranges(ends: Sequence[int], unit: str, gap: int) -> list[str]:
    """The names of the bins that end at these values. Whole numbers leave a gap of 1 between two bins."""
    spans = ((low, high - gap) for low, high in itertools.pairwise((0, *ends)))
    names = [f"{low}{unit}" if low == high else f"{low}\N{EN DASH}{high}{unit}" for low, high in spans]
    return [*names, f"{ends[-1]}{unit} +"]


def _text(value: object, most: int = 200) -> str:
    text = printable(str(value))
    return text if len(text) <= most else f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - most // 2 :]}"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _at(mark: Mark) -> str:
    """A box's place as CSS. One that is far outside its picture is drawn only as far as the frame could show it."""
    left, top, right, bottom = (100 * min(max(edge, -0.5), 1.5) if math.isfinite(edge) else 0 for edge in mark.edges)
    place = (min(left, right), min(top, bottom), abs(right - left), abs(bottom - top))
    return "left:{:.1f}%;top:{:.1f}%;width:{:.1f}%;height:{:.1f}%".format(*place)
