"""What an address asks for: a filter, an order and a page."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from shardsmith.browse.index import SIZES, Coded, Index

Page = tuple[str, dict[str, Any]]
"""A template's name and its values."""

ORDERS = {
    "": "As stored",
    "name": "Name",
    "objects": "Most objects",
    "findings": "Most findings",
    "largest": "Largest",
    "smallest": "Smallest",
}


@dataclass(frozen=True)
class Query:
    q: str = ""
    split: str = ""
    label: str = ""
    source: str = ""
    status: str = ""
    rule: str = ""
    action: str = ""
    size: str = ""
    sort: str = ""
    page: str = ""

    @classmethod
    def of(cls, parameters: Mapping[str, str]) -> "Query":
        return cls(**{one.name: parameters.get(one.name, "")[:10_000] for one in fields(cls)})

    def text(self, **changes: object) -> str:
        """As it stands in an address."""
        return urlencode({name: value for name, value in (vars(self) | changes).items() if value})

    @property
    def is_filtered(self) -> bool:
        return replace(self, sort="", page="") != Query()

    @property
    def page_number(self) -> int:
        return max(1, int(self.page)) if self.page.isascii() and self.page.isdecimal() else 1


class Paging(NamedTuple):
    number: int
    last: int
    total: int
    items: slice

    @classmethod
    def of(cls, query: Query, total: int, each: int) -> "Paging":
        count = max(1, -(-total // each))
        number = min(query.page_number, count)
        return cls(number, count, total, slice((number - 1) * each, number * each))


class Selection:
    """The samples that a query's filter lets through. A class and a size are those of one object."""

    def __init__(self, index: Index, query: Query) -> None:
        self._index, self._query = index, query
        self._tests = {
            name: column.equals(value) for name, column in index.samples.items() if (value := getattr(query, name))
        }
        if query.q.strip():
            self._tests["q"] = index.searched(query.q.strip())
        self._objects = self._object_numbers()
        if self._objects is not None:
            self._tests["objects"] = index.having(index.object_rows[self._objects])
        if query.rule or query.action:
            self._tests["findings"] = index.having(index.finding_rows[self._findings()])

    def rows(self) -> np.ndarray:
        index, order, passes = self._index, self._query.sort, self._passing()
        if order == "name":
            return np.asarray(index.by_name[passes[index.by_name]])
        rows = np.flatnonzero(passes)
        keys: dict[str, Callable[[], np.ndarray]] = {
            "objects": lambda: -index.object_counts[rows],
            "findings": lambda: -np.bincount(index.finding_rows, minlength=len(index))[rows],
            "largest": lambda: -index.pixels[rows].astype(np.int64),
            "smallest": lambda: index.pixels[rows],
        }
        return _sorted(rows, keys[order]()) if order in keys else rows

    def objects(self) -> np.ndarray:
        """The numbers of the objects of the query's class, in the samples that pass."""
        index, order = self._index, self._query.sort
        numbers = np.zeros(0, int) if self._objects is None else self._objects
        numbers = numbers[self._passing()[index.object_rows[numbers]]]
        if order in ("largest", "smallest"):
            return _sorted(numbers, index.sizes[numbers].astype(np.int32) * (-1 if order == "largest" else 1))
        return np.asarray(numbers)

    def counts(self) -> dict[str, dict[str, int]]:
        """For each filter, how many samples each of its choices would give, with the other filters as they are."""
        index = self._index
        counts = {name: column.counts(self._passing(but=name)) for name, column in index.samples.items()}
        chosen = np.repeat(self._passing(but="objects"), index.object_counts)
        counts["label"] = index.labels.counts(chosen & index.is_first_of_class)  # Of any size, which is quicker.
        chosen = self._passing(but="findings")[index.finding_rows]
        for name, column in index.findings.items():
            counts[name] = _samples_by_name(column, index.finding_rows, chosen & self._findings(but=name), len(index))
        return counts

    def _passing(self, but: str = "") -> np.ndarray:
        passes = np.ones(len(self._index), bool)
        for name in self._tests.keys() - {but}:
            passes &= self._tests[name]
        return passes

    def _object_numbers(self) -> np.ndarray | None:
        index, query = self._index, self._query
        if not query.label:
            return np.flatnonzero(self._has_size(index.sizes)) if query.size else None
        numbers = np.flatnonzero(index.labels.equals(query.label))
        return numbers[self._has_size(index.sizes[numbers])] if query.size else numbers

    def _has_size(self, sides: np.ndarray) -> np.ndarray:
        ends = dict(zip(SIZES, itertools.pairwise([0, *SIZES.values()]), strict=True))
        low, high = ends.get(self._query.size, (0, 0))
        return np.asarray((sides > low) & (sides <= min(high, 65_535)))

    def _findings(self, but: str = "") -> np.ndarray:
        passes = np.ones(len(self._index.finding_rows), bool)
        for name, column in self._index.findings.items():
            if name != but and (value := getattr(self._query, name)):
                passes &= column.equals(value)
        return passes


def _sorted(numbers: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Sorting one array that holds both is several times as quick as a stable `argsort`."""
    return np.asarray(np.sort(keys.astype(np.int64) << 32 | numbers) & 0xFFFFFFFF)


def _samples_by_name(column: Coded, rows: np.ndarray, chosen: np.ndarray, samples: int) -> dict[str, int]:
    pairs = np.sort(column.codes[chosen].astype(np.int64) * samples + rows[chosen])
    return Coded(pairs[np.diff(pairs, prepend=-1) > 0] // max(samples, 1), column.names).counts()
