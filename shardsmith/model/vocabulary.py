"""Maps the labels in a source to classes: spellings are merged, and then `rename` and `ignore` are applied."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from shardsmith.model.samples import Object
from shardsmith.strings.text import nearest

_NEIGHBOURS = 3


@dataclass(frozen=True, slots=True)
class LabelPolicy:
    """What is known of the classes before any source is read."""

    declared: frozenset[str]  # The classes that the config lists.
    issued: frozenset[str]  # The classes that have an id.
    rename: Mapping[str, str]
    ignore: frozenset[str]
    merges_variants: bool = True
    keep: frozenset[str] = frozenset()  # If there are any, all other classes are ignored.


class ClassGuesser:
    """Finds the class that an unknown label may be a typo for, in a time that does not grow with the classes."""

    def __init__(self, classes: Iterable[str]) -> None:
        self._by_case = {name.lower(): name for name in sorted(classes) if not name.isdigit()}
        self._by_letters = {self._letters(name): name for name in reversed(self._by_case)}
        self._forwards, self._backwards = sorted(self._by_case), sorted(name[::-1] for name in self._by_case)
        self._guesses: dict[str, str] = {}

    def class_for(self, label: str) -> str:
        """A class that is nearly the same, or has the same letters in another order. It is "" if there is none."""
        if (label := label.lower()) not in self._guesses:
            # A typo leaves the start or the end of a name as it is.
            near = {
                *self._around(label, self._forwards),
                *(one[::-1] for one in self._around(label[::-1], self._backwards)),
            }
            self._guesses[label] = nearest(label, near, 0.8) or self._by_letters.get(self._letters(label), "")
        return self._by_case.get(self._guesses[label], "")

    @staticmethod
    def _around(name: str, ordered: list[str]) -> list[str]:
        at = bisect.bisect(ordered, name)
        return ordered[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]

    @staticmethod
    def _letters(name: str) -> str:
        return name[:1] + "".join(sorted(name))


@dataclass(frozen=True)
class Vocabulary:
    """The policy, once the labels in the data and the classes that the sources declare are known."""

    policy: LabelPolicy
    spelling: Mapping[str, str]  # For each variant, the spelling that it is merged into.
    in_sources: frozenset[str]

    @cached_property
    def guesser(self) -> ClassGuesser:
        return ClassGuesser(self.policy.declared or self.in_sources)

    def class_of(self, label: str) -> str | None:
        """The class that a label of the source stands for. None if it is ignored."""
        spelled = self.spelling.get(label, label)
        name = self.policy.rename.get(spelled, spelled)
        is_kept = not self.policy.keep or name in self.policy.keep or is_background(name)
        return name if is_kept and self.policy.ignore.isdisjoint((spelled, name)) else None

    def named(self, objects: tuple[Object, ...]) -> tuple[Object, ...]:
        """The objects under the names of their classes. An ignored one is dropped."""
        has_effect = self.spelling or self.policy.rename or self.policy.ignore or self.policy.keep
        return tuple(map(self._named, objects)) if has_effect else objects

    def _named(self, item: Object) -> Object:
        if item.ignored or item.correction:
            return item
        spelled, name = self.spelling.get(item.label, item.label), self.class_of(item.label)
        if name is None and (item.label or not item.fault):  # An unreadable label may be of a kept class.
            return replace(item, label=spelled, ignored=True, dropped=True)
        is_mapped = spelled != item.label or spelled in self.policy.rename
        return _renamed(item, name) if is_mapped and name else item


class SourceLabels:
    """A source's own `rename` and `ignore`. They match a label in any letter case, unless it has one letter."""

    def __init__(self, rename: Mapping[str, str], ignore: Iterable[str]) -> None:
        self._exact: dict[str, str | None] = {**rename, **dict.fromkeys(ignore)}
        self._by_case = {label.lower(): name for label, name in self._exact.items() if len(label) > 1}

    def __bool__(self) -> bool:
        return bool(self._exact)

    def named(self, item: Object) -> Object:
        if (name := self.name_of(item.label)) is None:
            return replace(item, ignored=True, dropped=True)
        return item if name == item.label else _renamed(item, name)

    def table(self, classes: Mapping[int, str]) -> dict[int, str]:
        return {number: name for number, label in classes.items() if (name := self.name_of(label))}

    def name_of(self, label: str) -> str | None:
        """The label after the source's `rename`. None if it is ignored."""
        return self._exact.get(label, self._by_case.get(label.lower(), label))


def is_background(name: str) -> bool:
    """Whether a name is one that stands in for a model's class 0."""
    return name.strip("_").lower() == "background"


def settle_spellings(counts: Mapping[str, int], tables: Sequence[Collection[str]], policy: LabelPolicy) -> Vocabulary:
    """Settles the spelling of each label, given how often each occurs and the names in each file of classes."""
    configured, in_sources = {*policy.rename, *policy.ignore}, frozenset().union(*tables)
    known = ({*policy.declared, *policy.rename.values()}, configured, policy.issued, policy.keep, *tables)
    tiers = [_by_case(tier) for tier in known]
    tiers.append({key: {max(group, key=lambda name: (counts[name], name))} for key, group in _by_case(counts).items()})
    groups = {key: group for tier in reversed(tiers) for key, group in tier.items()}  # The earliest tier wins.
    apart = {name for table in tables for group in _by_case(table).values() if len(group) > 1 for name in group}
    spelling = {}
    for label in (counts.keys() | in_sources) - configured - apart if policy.merges_variants else ():
        group = groups[label.lower()]
        if len(label) > 1 and len(group) == 1 and label not in group:
            [spelling[label]] = group
    return Vocabulary(policy, spelling, in_sources)


def _renamed(item: Object, name: str) -> Object:
    return replace(item, label=name, raw_label=item.raw_label or item.label, undeclared=False)


def _by_case(names: Iterable[str]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for name in names:
        groups[name.lower()].add(name)
    return dict(groups)
