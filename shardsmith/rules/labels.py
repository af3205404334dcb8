"""Rules on class names."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith.rules.registry import finding, flag, rule, with_findings
from shardsmith.samples import Action, Finding, Sample
from shardsmith.text import nearest, quoted, some


@dataclass(frozen=True, slots=True)
class LabelPolicy:
    """What is known of the classes before any source is read."""

    declared: frozenset[str]  # By the config.
    issued: frozenset[str]  # Those that have an id.
    rename: Mapping[str, str]
    ignore: frozenset[str]
    merges_variants: bool = True


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The policy, once the labels in the data and the classes that the sources declare are known."""

    policy: LabelPolicy
    spelling: Mapping[str, str]  # For each variant, the spelling that it is merged into.
    in_sources: frozenset[str]

    def class_of(self, label: str) -> str | None:
        """The class that a label of the source stands for. None if it is ignored."""
        spelled = self.spelling.get(label, label)
        name = self.policy.rename.get(spelled, spelled)
        return None if spelled in self.policy.ignore or name in self.policy.ignore else name


def vocabulary(counts: Mapping[str, int], tables: Sequence[Collection[str]], policy: LabelPolicy) -> Vocabulary:
    """Settles the spelling of each label, given how often each occurs and the names in each file of classes."""
    configured, in_sources = {*policy.rename, *policy.ignore}, frozenset().union(*tables)
    known = ({*policy.declared, *policy.rename.values()}, configured, policy.issued, *tables)
    tiers = [_by_case(tier) for tier in known]
    tiers.append({key: {max(group, key=lambda name: (counts[name], name))} for key, group in _by_case(counts).items()})
    apart = {name for table in tables for group in _by_case(table).values() if len(group) > 1 for name in group}
    spelling = {}
    for label in (counts.keys() | in_sources) - configured - apart if policy.merges_variants else ():
        group = next(tier[label.lower()] for tier in tiers if label.lower() in tier)
        if len(label) > 1 and len(group) == 1 and label not in group:
            [spelling[label]] = group
    return Vocabulary(policy, spelling, in_sources)


def name_classes(sample: Sample, words: Vocabulary) -> Sample:
    """Gives each object its class: variants merged, then `rename` and `ignore` applied."""
    objects = []
    findings: list[Finding] = []
    for item in sample.objects:
        spelled, name = words.spelling.get(item.label, item.label), words.class_of(item.label)
        if spelled != item.label:
            findings.append(label_variant(item.label, spelled, sample.annotation, item.location))
        if name is None:
            item, name = replace(item, ignored=True, dropped=True), spelled
        elif name and not item.no_area:
            declared, is_mended = words.policy.declared, spelled in words.policy.rename or spelled != item.label
            if name not in declared if declared else item.undeclared and not is_mended:
                findings.append(label_unknown(name, declared or words.in_sources, sample.annotation, item.location))
        objects.append(item if name == item.label else replace(item, label=name))
    return with_findings(replace(sample, objects=tuple(objects)), *findings)


@rule(Action.REPAIRED, can_keep=True)
def label_variant(label: str, spelled: str, file: str, location: str) -> Finding:
    """A label differs from a class only in letter case.

    It is merged into the declared spelling, else the one already published, else the most frequent. One-letter
    names are never merged. To keep two spellings apart, list both in `labels.classes`; `keep` merges none.
    """
    return finding(label_variant, f"{quoted(label)} was merged into {quoted(spelled)}", file, location)


@rule(Action.QUARANTINED)
def label_unknown(label: str, classes: frozenset[str], file: str, location: str) -> Finding:
    """A label is not among the classes that the config or the source declares.

    Add it to `labels.classes`, or name it in `labels.rename` or `labels.ignore`.
    """
    guess = f"; the nearest is {quoted(_nearest(label, classes))}" if classes else ""
    return finding(label_unknown, f"{quoted(label)} is not a declared class{guess}", file, location)


@rule(Action.QUARANTINED)
def label_conflict(sample: Sample) -> Sample:
    """In classification, an image has several labels.

    A record has one. Remove the wrong label, or merge the classes with `labels.rename`.
    """
    labels = sorted({item.label for item in sample.kept_objects})
    if len(labels) > 1:
        return flag(sample, label_conflict, f"it is labelled {some(map(quoted, labels))}", sample.annotation)
    first = next(iter(sample.kept_objects), None)  # The same label twice is one label.
    return replace(
        sample, objects=tuple(item if item is first else replace(item, dropped=True) for item in sample.objects)
    )


@functools.lru_cache(maxsize=4096)
def _nearest(label: str, classes: frozenset[str]) -> str:
    return nearest(label, classes, 0) or ""


def _by_case(names: Iterable[str]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for name in names:
        groups[name.lower()].add(name)
    return dict(groups)
