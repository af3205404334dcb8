"""Maps the labels in a source to classes: spellings are merged, and then `rename` and `ignore` are applied."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith.samples import Object


@dataclass(frozen=True, slots=True)
class LabelPolicy:
    """What is known of the classes before any source is read."""

    declared: frozenset[str]  # Those that the config lists.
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

    def named(self, item: Object) -> Object:
        """The object under the name of its class. An ignored one is dropped."""
        spelled, name = self.spelling.get(item.label, item.label), self.class_of(item.label)
        if name is None:
            return replace(item, label=spelled, ignored=True, dropped=True)
        is_mapped = spelled != item.label or spelled in self.policy.rename
        return replace(item, label=name, undeclared=False) if is_mapped else item


def settle_spellings(counts: Mapping[str, int], tables: Sequence[Collection[str]], policy: LabelPolicy) -> Vocabulary:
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


def _by_case(names: Iterable[str]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for name in names:
        groups[name.lower()].add(name)
    return dict(groups)
