"""Rules on class names."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith.rules.registry import finding, rule, with_findings
from shardsmith.samples import Action, Finding, Sample
from shardsmith.text import nearest, quoted


@dataclass(frozen=True, slots=True)
class LabelPolicy:
    """What is known of the classes before any annotation is read."""

    declared: frozenset[str]  # By the config.
    by_source: Mapping[str, frozenset[str]]  # By each source, before renaming.
    issued: frozenset[str]  # Those that have an id.
    rename: Mapping[str, str]
    ignore: frozenset[str]


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The policy, once the labels in the data are known."""

    policy: LabelPolicy
    spelling: Mapping[str, str]  # For each variant, the spelling that it is merged into.
    allowed: Mapping[str, frozenset[str]]  # By source. Empty where any class is.


def vocabulary(counts: Mapping[str, int], policy: LabelPolicy) -> Vocabulary:
    """Settles the spelling of each label, given how often each occurs."""
    configured = {*policy.rename, *policy.ignore}
    in_sources = frozenset().union(*policy.by_source.values())
    tiers = [_by_case(tier) for tier in ({*policy.declared, *policy.rename.values()}, in_sources, policy.issued)]
    tiers.append(_by_case(configured))
    commonest = {key: {max(group, key=lambda name: (counts[name], name))} for key, group in _by_case(counts).items()}
    declared_apart = {
        name
        for names in policy.by_source.values()
        for group in _by_case(names).values()
        if len(group) > 1
        for name in group
    }
    spelling = {}
    for label in counts.keys() - configured - declared_apart:
        group = next(tier[label.lower()] for tier in (*tiers, commonest) if label.lower() in tier)
        if len(label) > 1 and len(group) == 1 and label not in group:
            [spelling[label]] = group
    allowed = {
        source: policy.declared
        or frozenset(policy.rename.get(name, name) for name in (spelling.get(n, n) for n in names))
        for source, names in policy.by_source.items()
    }
    return Vocabulary(policy, spelling, allowed)


def name_classes(sample: Sample, words: Vocabulary) -> Sample:
    """Gives each object its class: variants merged, then `rename` and `ignore` applied."""
    objects = []
    findings: list[Finding] = []
    for item in sample.objects:
        spelled = words.spelling.get(item.label, item.label)
        name = words.policy.rename.get(spelled, spelled)
        if spelled != item.label:
            findings.append(label_variant(item.label, spelled, sample.annotation, item.location))
        if spelled in words.policy.ignore or name in words.policy.ignore:
            item = replace(item, ignored=True, dropped=True)
        elif name and (allowed := words.allowed[sample.source]) and name not in allowed:
            findings.append(label_unknown(name, allowed, sample.annotation, item.location))
        objects.append(item if name == item.label else replace(item, label=name))
    return with_findings(replace(sample, objects=tuple(objects)), *findings)


@rule(Action.REPAIRED)
def label_variant(label: str, spelled: str, file: str, location: str) -> Finding:
    """A label differs from a class only in letter case.

    It is merged into the declared spelling, else the one already published, else the most frequent. One-letter
    names are never merged. To keep two spellings apart, list both in `labels.classes`.
    """
    return finding(label_variant, f"{quoted(label)} was merged into {quoted(spelled)}", file, location)


@rule(Action.QUARANTINED)
def label_unknown(label: str, classes: Collection[str], file: str, location: str) -> Finding:
    """A label is not among the classes that the config or the source declares.

    Add it to `labels.classes`, or name it in `labels.rename` or `labels.ignore`.
    """
    message = f"{quoted(label)} is not a declared class; the nearest is {quoted(nearest(label, classes, 0) or '')}"
    return finding(label_unknown, message, file, location)


def _by_case(names: Iterable[str]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for name in names:
        groups[name.lower()].add(name)
    return dict(groups)
