"""Counts each shard's samples for the report, and chooses those to show. No choice depends on the workers' order."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from shardsmith.pipeline.plan import Part
from shardsmith.records import order
from shardsmith.report.material import BOX_SIDES, CENTRE_CELLS, IMAGE_SIDES, OBJECT_COUNTS, Figures
from shardsmith.samples import Finding, Sample

T = TypeVar("T")

GALLERY = 24
MOST_MARKS = 60
_LISTED, _LISTED_PER_RULE = 1500, 200
_CASES, _CASES_PER_RULE = 120, 4
_MOST_SIZES = 10
_TEXT = 300


class Exhibit(NamedTuple):
    finding: Finding
    sample: Sample  # With only the objects that are drawn.


class Ordinary(NamedTuple):
    key: int
    sample_id: str
    label: str


class Survey(Struct):
    figures: Figures = field(default_factory=Figures)
    findings: list[Finding] = []
    exhibits: list[Exhibit] = []
    gallery: list[Ordinary] = []


def of_part(part: Part, seed: int) -> Survey:
    written = part.written
    found = [Exhibit(finding, sample) for sample in part.samples for finding in sample.findings]
    # What the config excludes may be what someone has asked to have erased.
    shown = _exhibits(
        one for one in found if one.sample.image and all(other.rule != "excluded" for other in one.sample.findings)
    )
    ordinary = list(itertools.islice((one for one in written if one.kept_objects), GALLERY * 10)) or written[:GALLERY]
    return Survey(
        _figures(written),
        list(map(_short, _findings([*part.findings, *(one.finding for one in found)]))),
        [Exhibit(_short(finding), _slim(sample, finding)) for finding, sample in shown],
        _gallery(Ordinary(order.order_key(one.id, seed), one.id, _rarest_label(one)) for one in ordinary),
    )


def merged(surveys: Iterable[Survey]) -> Survey:
    total = Survey()
    for one in surveys:
        ours, theirs = total.figures, one.figures
        for name in ("box_sides", "centres", "object_counts", "image_sides"):
            setattr(ours, name, dict(Counter(getattr(ours, name)) + Counter(getattr(theirs, name))))
        is_few = ours.sizes is not None and theirs.sizes is not None
        ours.sizes = _if_few(Counter(ours.sizes) + Counter(theirs.sizes)) if is_few else None
        total.findings = _findings([*total.findings, *one.findings])
        total.exhibits = _exhibits([*total.exhibits, *one.exhibits])
        total.gallery = _gallery([*total.gallery, *one.gallery])
    return total


def _figures(samples: Sequence[Sample]) -> Figures:
    sizes = Counter(sample.size for sample in samples if sample.size)
    box_sides: Counter[int] = Counter()
    centres: Counter[int] = Counter()
    object_counts: Counter[int] = Counter()
    for sample in samples:
        (width, height), boxes = sample.size or (1, 1), [one.box for one in sample.kept_objects if one.box]
        object_counts[bisect.bisect(OBJECT_COUNTS, len(boxes))] += 1
        for box in boxes:
            box_sides[bisect.bisect(BOX_SIDES, math.sqrt(box.area / width / height))] += 1
            column = int((box.x_min + box.x_max) / width * CENTRE_CELLS / 2)
            centres[int((box.y_min + box.y_max) / height * CENTRE_CELLS / 2) * CENTRE_CELLS + column] += 1
    image_sides: Counter[int] = Counter()
    for size, count in sizes.items():
        image_sides[bisect.bisect(IMAGE_SIDES, max(size))] += count
    return Figures(dict(box_sides), dict(centres), dict(object_counts), dict(image_sides), _if_few(sizes))


def _if_few(sizes: Counter[tuple[int, int]]) -> dict[tuple[int, int], int] | None:
    return dict(sizes) if len(sizes) <= _MOST_SIZES else None


def _findings(findings: Iterable[Finding]) -> list[Finding]:
    return _in_turn(sorted(findings), lambda one: (one.rule, one.action), _LISTED_PER_RULE, _LISTED)


def _exhibits(exhibits: Iterable[Exhibit]) -> list[Exhibit]:
    """A sample shows each rule once, and so does a pair of samples."""
    distinct: dict[Any, Exhibit] = {}
    for one in sorted(exhibits, key=lambda one: (one.finding, one.sample.id)):
        distinct.setdefault((one.finding.rule, frozenset((one.sample.id, one.finding.twin))), one)
    return _in_turn(distinct.values(), lambda one: (one.finding.rule, one.finding.action), _CASES_PER_RULE, _CASES)


def _gallery(candidates: Iterable[Ordinary]) -> list[Ordinary]:
    return _in_turn(sorted(candidates), lambda one: one.label, GALLERY, GALLERY)


def _in_turn(items: Iterable[T], group_of: Callable[[T], Hashable], each: int, most: int) -> list[T]:
    """The first of every group, then the second of every group, and so on."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        if len(group := groups[group_of(item)]) < each:
            group.append(item)
    rounds = itertools.chain.from_iterable(itertools.zip_longest(*groups.values()))
    return [item for item in rounds if item is not None][:most]


def _rarest_label(sample: Sample) -> str:
    counts = Counter(item.label for item in sample.kept_objects)
    return min(counts, key=counts.__getitem__, default="")


def _short(finding: Finding) -> Finding:
    return replace(finding, message=finding.message[:_TEXT])


def _slim(sample: Sample, finding: Finding) -> Sample:
    objects = sorted(sample.objects, key=lambda item: item.location != finding.location)[:MOST_MARKS]
    return replace(sample, objects=tuple(replace(item, mask=()) for item in objects), findings=())
