"""The type of a gate's measurement, and the measurements that need only totals and class counts."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from shardsmith.config.model import Gates
from shardsmith.decide.baseline import Comparison
from shardsmith.decide.counts import Totals
from shardsmith.strings.names import is_evaluation
from shardsmith.strings.text import counted, quoted, some
from shardsmith.versions.summary import GateExample, Summary

EXAMPLES = 6
_SMALL_DATASET = 100


class Measurement(NamedTuple):
    measured: float
    fact: str
    advice: str
    key: str = ""  # The split, the source or the class that does worst.
    examples: Sequence[GateExample] = ()


class Slack(NamedTuple):
    """The few samples by which a build may pass a gate's limit. In a small dataset or split, they are a large share."""

    limit: float
    records: int  # The dataset's size. It is 0 if the limit is stricter than its default, which leaves no slack.

    @classmethod
    def of(cls, gate: str, limits: Gates, current: Summary) -> "Slack":
        lost = (count for key, count in current.losses.records.items() if key not in current.splits)
        limit, records = getattr(limits, gate), sum(current.splits.values()) + sum(lost)
        return cls(limit, records if limit >= getattr(Gates(), gate) else 0)

    @property
    def few(self) -> int:
        return min(3, self.records // 6)

    def excuses(self, part: int, whole: int) -> bool:
        """Whether a share passes the limit, but is only a few samples, and not all."""
        return self.limit * whole < part <= min(self.few, whole - 1)

    def excuses_changes(self, part: int, whole: int) -> bool:
        return self.limit * whole < part <= max(self.few, min(8, 2 * self.records // 5, whole // 2))


def worst(parts: Counter[str], wholes: Mapping[str, int], fact: str, advice: str) -> Measurement | None:
    shares = {key: parts[key] / whole for key, whole in wholes.items() if whole}
    if (key := max(shares, key=shares.__getitem__, default=None)) is None:
        return None
    return Measurement(shares[key], f"{parts[key]:,} of {wholes[key]:,} {fact.format(key)}", advice, key)


def examples_in(rows: Iterable[Sequence[str]]) -> list[GateExample]:
    return [GateExample(sample_id=sample_id, message=message) for sample_id, message in rows]


def of_this_build(totals: Totals) -> dict[str, Measurement | None]:
    """Measures the gates that need only this build's totals, each on the source or the split that does worst."""
    counts = totals.by_source
    return {
        "max_quarantined": worst(
            counts["quarantined"],
            counts["labelled"],
            "labelled samples of source {} are quarantined",
            "Mend them or name them in `exclude`",
        ),
        "max_far_outside": worst(
            counts["far_outside"],
            counts["boxes"],
            "boxes of source {} lose over a fifth of their area to clipping",
            "Check that they are corners in pixels of these images",
        ),
        "max_leaked": worst(
            Counter({split: leaked for split, (leaked, _) in totals.leaks.items()}),
            {split: count for split, (_, count) in totals.leaks.items() if is_evaluation(split)},
            "samples of {} are also in another split",
            "Take the copies out of one split",
        ),
    }


def new_classes(current: Summary, new: Summary, totals: Comparison, declared: Collection[str]) -> Measurement:
    known = {one.id for one in current.classes}
    meant = {name.lower() for name in declared} | {name.lower() for name in totals.seen}
    found = [one for one in new.classes if one.id not in known and one.name.lower() not in meant and one.objects]
    found = [one for one in found if one.name not in totals.before.classes]  # Such a class was merged into another.
    listed = some(f"{quoted(one.name)} ({counted(sum(one.objects.values()), 'object')})" for one in found)
    fact = f"{listed or 'No class'} {'are' if found[1:] else 'is'} undeclared and new since the current version"
    return Measurement(
        len(found), fact, "Mend a typo in the source or with labels.rename, or declare it in labels.classes"
    )


def drift(totals: Comparison, new: Summary, slack: Slack) -> Measurement | None:
    """How far the mix of classes has moved, as the Jensen-Shannon distance in bits, which runs from 0 to 1."""
    if not totals.before.classes or not totals.now.classes:
        return None
    old, now = _shares(totals.before.classes), _shares(totals.now.classes)
    pairs = {name: (old.get(name, 0), now.get(name, 0)) for name in sorted({*old, *now})}
    divergence = sum(one * math.log2(2 * one / sum(pair)) for pair in pairs.values() for one in pair if one) / 2
    name = max(pairs, key=lambda name: abs(pairs[name][0] - pairs[name][1]))
    fact = f"The mix of classes has moved, most for {quoted(name)} ({pairs[name][0]:.1%} to {pairs[name][1]:.1%})"
    distance = math.sqrt(min(max(divergence, 0), 1))
    if distance > slack.limit and new.changes and 0 < slack.records < _SMALL_DATASET:
        # So few images are a poor sample of their classes, and one crowded picture moves the mix.
        most = max(new.changes.added, new.changes.removed, new.changes.changed)
        if most <= min(8, slack.records // 3):
            return None
    advice = "Check that no labels were swapped, and that no part of the source is missing"
    return Measurement(distance, fact if old != now else "The mix of classes is the same", advice, name)


def _shares(classes: Counter[str]) -> dict[str, float]:
    total = classes.total()
    return {name: count / total for name, count in classes.items()}
