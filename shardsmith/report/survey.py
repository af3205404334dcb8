"""Counts each shard's samples for the report, and chooses those to show. No choice depends on the workers' order."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from shardsmith.counting import in_turn
from shardsmith.pipeline.plan import Part
from shardsmith.records import order
from shardsmith.report.material import BOX_SIDES, CENTRE_CELLS, IMAGE_SIDES, OBJECT_COUNTS, Figures, ListedFinding
from shardsmith.samples import CheckedSample, Finding

GALLERY = 24
MOST_MARKS = 60
_LISTED, _LISTED_PER_RULE = 1500, 200
_CASES, _CASES_PER_RULE = 120, 4
_TEXT = 300


class PicturedFinding(NamedTuple):
    finding: Finding
    sample: CheckedSample  # With only the objects that are drawn.


class GalleryItem(NamedTuple):
    key: int
    sample_id: str
    label: str


class Survey(Struct):
    figures: Figures = field(default_factory=Figures)
    findings: list[ListedFinding] = []
    pictured: list[PicturedFinding] = []
    gallery: list[GalleryItem] = []


def of_part(part: Part, seed: int) -> Survey:
    written = part.written
    found = [PicturedFinding(finding, sample) for sample in part.samples for finding in sample.findings]
    # An excluded image is never shown, since someone may have asked to have it erased.
    shown = _pictured(
        one for one in found if one.sample.image and all(other.rule != "excluded" for other in one.sample.findings)
    )
    candidates = list(itertools.islice((one for one in written if one.kept_objects), GALLERY * 10)) or written[:GALLERY]
    listed = [
        *(ListedFinding(one, "") for one in part.findings),
        *(ListedFinding(one.finding, one.sample.id) for one in found),
    ]
    return Survey(
        _figures(written),
        [one._replace(finding=_short(one.finding)) for one in _findings(listed)],
        [PicturedFinding(_short(finding), _slim(sample, finding)) for finding, sample in shown],
        _gallery(GalleryItem(order.order_key(one.id, seed), one.id, _rarest_label(one)) for one in candidates),
    )


def merged(surveys: Iterable[Survey]) -> Survey:
    total = Survey()
    for one in surveys:
        total.figures.absorb(one.figures)
        total.findings = _findings([*total.findings, *one.findings])
        total.pictured = _pictured([*total.pictured, *one.pictured])
        total.gallery = _gallery([*total.gallery, *one.gallery])
    return total


def _figures(samples: Sequence[CheckedSample]) -> Figures:
    figures = Figures(sizes=Counter(sample.size for sample in samples))
    for sample in samples:
        (width, height), boxes = sample.size, [one.box for one in sample.kept_objects if one.box]
        figures.object_counts[bisect.bisect(OBJECT_COUNTS, len(boxes))] += 1
        figures.image_sides[bisect.bisect(IMAGE_SIDES, max(width, height))] += 1
        for box in boxes:
            figures.box_sides[bisect.bisect(BOX_SIDES, math.sqrt(box.area / width / height))] += 1
            column = int((box.x_min + box.x_max) / width * CENTRE_CELLS / 2)
            figures.centres[int((box.y_min + box.y_max) / height * CENTRE_CELLS / 2) * CENTRE_CELLS + column] += 1
    return figures


def _findings(findings: Iterable[ListedFinding]) -> list[ListedFinding]:
    return in_turn(sorted(findings), lambda one: (one.finding.rule, one.finding.action), _LISTED_PER_RULE)[:_LISTED]


def _pictured(pictured: Iterable[PicturedFinding]) -> list[PicturedFinding]:
    """Chooses the findings to picture. A sample, or a pair of copies, is shown once for each rule."""
    distinct: dict[Any, PicturedFinding] = {}
    for one in sorted(pictured, key=lambda one: (one.finding, one.sample.id)):
        distinct.setdefault((one.finding.rule, frozenset((one.sample.id, one.finding.twin))), one)
    return in_turn(distinct.values(), lambda one: (one.finding.rule, one.finding.action), _CASES_PER_RULE)[:_CASES]


def _gallery(candidates: Iterable[GalleryItem]) -> list[GalleryItem]:
    return in_turn(sorted(candidates), lambda one: one.label, GALLERY)[:GALLERY]


def _rarest_label(sample: CheckedSample) -> str:
    counts = Counter(item.label for item in sample.kept_objects)
    return min(counts, key=counts.__getitem__, default="")


def _short(finding: Finding) -> Finding:
    return replace(finding, message=finding.message[:_TEXT])


def _slim(sample: CheckedSample, finding: Finding) -> CheckedSample:
    objects = sorted(sample.objects, key=lambda item: item.location != finding.location)[:MOST_MARKS]
    return replace(sample, objects=tuple(replace(item, mask=()) for item in objects), class_mask=None, findings=())
