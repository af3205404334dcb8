"""What each gate measures: shares of this build, and how it compares with the current version."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from shardsmith.config.model import Labels
from shardsmith.errors import DamagedFileError, MissingFileError
from shardsmith.names import is_evaluation
from shardsmith.pipeline.counts import BuildResult
from shardsmith.samples import Status
from shardsmith.tasks.registry import task_named
from shardsmith.text import counted, quoted, some
from shardsmith.versions import tables
from shardsmith.versions.summary import SourceSummary, Summary

Objects = dict[str, Counter[str]]
"""Numbers of objects by class, and then by split."""


COMPARING = ("max_shrink", "max_object_loss", "max_new_classes", "max_class_drift")
"""The gates that compare a build with the current version."""


class Measurement(NamedTuple):
    measured: float
    fact: str
    advice: str


def of_this_build(result: BuildResult) -> dict[str, Measurement | None]:
    """Each gate is measured on the source or the split that does worst."""
    checked, copies = result.checked, result.copies
    return {
        "max_quarantined": _worst(
            checked.quarantined + copies.quarantined,
            dict(sorted(checked.labelled.items())),
            "labelled samples of source {} are quarantined",
            "Mend them or name them in `exclude`",
        ),
        "max_far_outside": _worst(
            checked.far_outside,
            dict(sorted(checked.boxes.items())),
            "boxes of source {} lose over a fifth of their area to clipping",
            "Check that they are corners in pixels of these images",
        ),
        "max_leaked": _worst(
            copies.leaked,
            {split: count for split, count in sorted(copies.candidates.items()) if is_evaluation(split)},
            "samples of {} are also in another split",
            "Take the copies out of one split",
        ),
    }


def compare_versions(
    current: Summary, new: Summary, labels: Labels, declared: Collection[str], *, by_split: bool = True
) -> dict[str, Measurement | None]:
    """Compares two versions. The config's `rename` and `ignore` are intended, so they are applied to both."""
    if not by_split:
        current, new = _as_one_split(current), _as_one_split(new)
    now = {one.name: Counter(one.objects) for one in new.classes if one.objects}
    before, ignored = _as_configured(current, new, labels)
    # Each split and each source is measured, so that neither can shrink behind the totals of the others.
    records, objects = Counter(current.splits), _by_split(before)
    records_now, objects_now, lost = Counter(new.splits), _by_split(now), _by_split(ignored)
    for old, source in _shared_sources(current, new):
        key = f"source {source.name}"
        lost[key] = sum(count for name, count in old.objects.items() if name in ignored)
        records[key], objects[key] = old.records or 0, sum(old.objects.values()) - lost[key]
        records_now[key], objects_now[key] = source.records or 0, sum(source.objects.values())
    if task_named(new.task).has_one_label:  # Its objects are its records, so ignoring a class removes records.
        records, objects = records - lost, Counter()
    shrink = _vanished([split for split in current.splits if records[split]], before, new, now)
    shrink, object_loss = shrink or _shrink(records, records_now), _object_loss(objects, objects_now)
    return dict(
        zip(COMPARING, (shrink, object_loss, _new_classes(current, new, declared), _drift(before, now)), strict=True)
    )


def compare_source_totals(
    current: Summary, new: Summary, declared: Collection[str], *, by_split: bool
) -> dict[str, Measurement | None]:
    """Compares two versions whose configs select differently, by what their sources hold. The mix is not compared."""
    records, records_now, objects, objects_now = (Counter[str]() for _ in range(4))
    for old, source in _shared_sources(current, new, always=True):
        key = f"source {source.name}"
        records[key], records_now[key] = ((one.records or 0) + one.excluded for one in (old, source))
        objects[key], objects_now[key] = old.annotations or 0, source.annotations or 0
    excluded = sum(one.excluded for one in new.sources)
    for split, count in current.splits.items() if by_split else ():
        records[split], records_now[split] = count, new.splits.get(split, 0) + excluded
    if {one.name for one in current.sources} - {one.name for one in new.sources}:
        records["all sources"] = sum(current.splits.values()) + sum(one.excluded for one in current.sources)
        records_now["all sources"] = sum(new.splits.values()) + excluded
    found = (
        _shrink(records, records_now),
        _object_loss(objects, objects_now),
        _new_classes(current, new, declared),
        None,
    )
    return dict(zip(COMPARING, found, strict=True))


def _shrink(before: Counter[str], now: Counter[str]) -> Measurement | None:
    advice = "Check that the source is whole, and that the findings do not explain it"
    return _worst(before - now, before, "records of {} are gone since the current version", advice)


def _object_loss(before: Counter[str], now: Counter[str]) -> Measurement | None:
    advice = "Check that the annotations were exported whole"
    return _worst(before - now, before, "objects of {} are gone since the current version", advice)


def _as_one_split(summary: Summary) -> Summary:
    name = "the dataset"
    classes = [one.amended(objects={name: sum(one.objects.values())} if one.objects else {}) for one in summary.classes]
    return summary.amended(splits={name: sum(summary.splits.values())}, classes=classes)


def _shared_sources(
    current: Summary, new: Summary, *, always: bool = False
) -> list[tuple[SourceSummary, SourceSummary]]:
    """Each source of both versions, before and after. If a summary lacks the counts, they come from the manifest."""
    if len(current.sources) < 2 and len(new.sources) < 2 and not always:
        return []
    before = {one.name: one for one in current.sources}
    if any(one.records is None for one in current.sources):
        with suppress(MissingFileError, DamagedFileError):
            rows = (row for _, rows in tables.samples_by_part(current, ["source", "status"]) for row in rows)
            counts = Counter(row["source"] for row in rows if row["status"] == Status.WRITTEN)
            before = {name: one.amended(records=counts[name]) for name, one in before.items()}
    return [(before[one.name], one) for one in new.sources if one.name in before]


def _worst(parts: Counter[str], wholes: Mapping[str, int], fact: str, advice: str) -> Measurement | None:
    shares = {key: parts[key] / whole for key, whole in wholes.items() if whole}
    if (key := max(shares, key=shares.__getitem__, default=None)) is None:
        return None
    return Measurement(shares[key], f"{parts[key]:,} of {wholes[key]:,} {fact.format(key)}", advice)


def _as_configured(current: Summary, new: Summary, labels: Labels) -> tuple[Objects, Objects]:
    """The current version's objects under this build's names, and those of the ignored classes under their own."""
    by_id = {one.id: one for one in new.classes}
    rename = {old.lower(): target for old, target in labels.rename.items()}
    ignore = {name.lower() for name in labels.ignore}
    objects: Objects = {}
    ignored: Objects = {}
    for old in (one for one in current.classes if one.objects):
        same = by_id.get(old.id, old)  # A renamed class keeps its id. A merged one keeps its name, and is empty.
        name = same.name if same.objects else rename.get(same.name.lower(), same.name)
        is_ignored = not same.objects and not ignore.isdisjoint((name.lower(), same.name.lower()))
        (ignored.setdefault(old.name, Counter()) if is_ignored else objects.setdefault(name, Counter())).update(
            old.objects
        )
    return objects, ignored


def _by_split(objects: Objects) -> Counter[str]:
    return sum(objects.values(), Counter())


def _vanished(had: list[str], before: Objects, new: Summary, now: Objects) -> Measurement | None:
    if splits := [split for split in had if split not in new.splits]:
        return Measurement(1, f"No record is left in {some(splits)}", "Check that the split's list or folder is there")
    if classes := [name for name in before if name not in now]:
        advice = "If that is intended, say so in labels.rename or labels.ignore"
        return Measurement(1, f"No object is left of {some(map(quoted, classes))}", advice)
    return None


def _new_classes(current: Summary, new: Summary, declared: Collection[str]) -> Measurement:
    known, meant = {one.id for one in current.classes}, {name.lower() for name in declared}
    found = [one for one in new.classes if one.id not in known and one.name.lower() not in meant and one.objects]
    listed = some(f"{quoted(one.name)} ({counted(sum(one.objects.values()), 'object')})" for one in found)
    fact = f"{listed or 'No class'} {'are' if found[1:] else 'is'} undeclared and new since the current version"
    return Measurement(
        len(found), fact, "Mend a typo in the source or with labels.rename, or declare it in labels.classes"
    )


def _drift(before: Objects, now: Objects) -> Measurement | None:
    """The Jensen-Shannon distance in bits, which runs from 0 to 1."""
    if not before or not now:
        return None
    old, new = _shares(before), _shares(now)
    pairs = {name: (old.get(name, 0), new.get(name, 0)) for name in sorted({*old, *new})}
    divergence = sum(one * math.log2(2 * one / sum(pair)) for pair in pairs.values() for one in pair if one) / 2
    name = max(pairs, key=lambda name: abs(pairs[name][0] - pairs[name][1]))
    fact = f"The mix of classes has moved, most for {quoted(name)} ({pairs[name][0]:.1%} to {pairs[name][1]:.1%})"
    distance = math.sqrt(min(max(divergence, 0), 1))
    advice = "Check that no labels were swapped, and that no part of the source is missing"
    return Measurement(distance, fact if old != new else "The mix of classes is the same", advice)


def _shares(objects: Objects) -> dict[str, float]:
    total = _by_split(objects).total()
    return {name: counts.total() / total for name, counts in objects.items()}
