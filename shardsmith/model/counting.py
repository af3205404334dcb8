"""Counts that travel through a job as data, and are added up at its end."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Self, TypeVar

from msgspec import Struct, field

T = TypeVar("T")


class Counts(Struct):
    """The base of results that can be merged. Numbers and Counters are added; sets, dicts and lists are joined."""

    def absorb(self, other: Self) -> None:
        for name in self.__struct_fields__:
            ours, theirs = getattr(self, name), getattr(other, name)
            if isinstance(ours, int):
                setattr(self, name, ours + theirs)
            elif isinstance(ours, list):
                ours.extend(theirs)
            else:
                ours.update(theirs)

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        total = cls()
        for part in parts:
            total.absorb(part)
        return total


def counter() -> Any:
    """The default of a field that is a Counter."""
    return field(default_factory=Counter)


def interleaved(items: Iterable[T], group_of: Callable[[T], Hashable], each: int) -> list[T]:
    """The first item of every group, then the second of every group, and so on up to `each`."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        if len(group := groups[group_of(item)]) < each:
            group.append(item)
    return [item for row in itertools.zip_longest(*groups.values()) for item in row if item is not None]
