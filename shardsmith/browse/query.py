"""Parses the filter, the order and the page number in a URL, and selects the samples that they ask for."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
from starlette.datastructures import QueryParams

from shardsmith.browse.index import SIZES, Coded, Index
from shardsmith.model.samples import Status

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
SAMPLES_PER_PAGE = 48
_MOST_CELLS = 100_000_000
WITHHELD = "withheld"
"""A value of the status filter that stands for every status but `written`."""


def local_address(address: str) -> str:
    """The address if it is one of this app's pages, or else "/", so that going back never leads to another site."""
    return address if re.match(r"/(\w*)([?#]|$)", address) else "/"


@dataclass(frozen=True)
class Query:
    """The parameters of a page's URL. A sample passes a filter if it has any of the filter's values."""

    q: str = ""
    split: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    source: tuple[str, ...] = ()
    status: tuple[str, ...] = ()
    rule: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    size: tuple[str, ...] = ()
    sort: str = ""
    page: str = ""

    @classmethod
    def of(cls, parameters: QueryParams) -> "Query":
        given: dict[str, Any] = {name: parameters.get(name, "")[:10_000].strip() for name in ("q", "sort", "page")}
        for name in [one.name for one in fields(cls) if one.name not in given]:
            given[name] = tuple(filter(None, parameters.getlist(name)))
        return cls(**given)

    def text(self, **changes: object) -> str:
        """The URL's query string, with these changes."""
        return urlencode({name: value for name, value in (vars(self) | changes).items() if value}, doseq=True)

    @property
    def is_filtered(self) -> bool:
        return replace(self, sort="", page="") != Query()

    @property
    def page_number(self) -> int:
        # Python refuses to convert thousands of digits. Any number this long means the last page.
        return max(1, int(self.page[:20])) if self.page.isascii() and self.page.isdecimal() else 1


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
    """The samples that pass a query's filters. If it names a class and a size, one object must have both."""

    def __init__(self, index: Index, query: Query) -> None:
        self._index, self._query = index, query
        self._tests = {
            name: column.is_in(values) for name, column in index.samples.items() if (values := getattr(query, name))
        }
        if WITHHELD in query.status:
            self._tests["status"] |= ~index.samples["status"].is_in([Status.WRITTEN])
        if query.q:
            self._tests["q"] = index.searched(query.q)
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
        """The numbers of the objects of the query's class that pass, and are neither dropped nor excluded."""
        index, order = self._index, self._query.sort
        numbers = np.zeros(0, int) if self._objects is None else self._objects
        is_excluded = index.having(index.finding_rows[index.findings["rule"].is_in(["excluded"])])
        numbers = numbers[(self._passing() & ~is_excluded)[index.object_rows[numbers]]]
        is_written = index.samples["status"].is_in([Status.WRITTEN])  # A withheld sample has only dropped objects.
        numbers = numbers[~(index.is_dropped[numbers] & is_written[index.object_rows[numbers]])]
        if order in ("largest", "smallest"):
            return _sorted(numbers, index.sizes[numbers].astype(np.int32) * (-1 if order == "largest" else 1))
        return np.asarray(numbers)

    def counts(self) -> dict[str, dict[str, int]]:
        """For each filter, how many samples each of its choices would give, with the other filters as they are."""
        index = self._index
        counts = {name: column.counts(self._passing(but=name)) for name, column in index.samples.items()}
        if withheld := sum(count for status, count in counts["status"].items() if status != Status.WRITTEN):
            counts["status"][WITHHELD] = withheld
        chosen = np.repeat(self._passing(but="objects"), index.object_counts)
        if self._query.size:
            chosen &= self._has_size(index.sizes, self._query.size)
            counts["label"] = _samples_by_name(index.labels, index.object_rows, chosen, len(index))
        else:
            counts["label"] = index.labels.counts(chosen & index.is_first_of_class)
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
            return np.flatnonzero(self._has_size(index.sizes, query.size)) if query.size else None
        numbers = np.flatnonzero(index.labels.is_in(query.label))
        return numbers[self._has_size(index.sizes[numbers], query.size)] if query.size else numbers

    @staticmethod
    def _has_size(sides: np.ndarray, sizes: Iterable[str]) -> np.ndarray:
        ends, found = (
            dict(zip(SIZES, itertools.pairwise([0, *SIZES.values()]), strict=True)),
            np.zeros(len(sides), bool),
        )
        for low, high in (ends[size] for size in ends.keys() & sizes):
            found |= (sides > low) & (sides <= min(high, 65_535))
        return found

    def _findings(self, but: str = "") -> np.ndarray:
        passes = np.ones(len(self._index.finding_rows), bool)
        for name, column in self._index.findings.items():
            if name != but and (value := getattr(self._query, name)):
                passes &= column.is_in(value)
        return passes


def _sorted(numbers: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`numbers` sorted by `keys`. Packing both into one array is several times as quick as a stable `argsort`."""
    return np.asarray(np.sort(keys.astype(np.int64) << 32 | numbers) & 0xFFFFFFFF)


def _samples_by_name(column: Coded, rows: np.ndarray, chosen: np.ndarray, samples: int) -> dict[str, int]:
    if len(column.names) * samples <= _MOST_CELLS:  # Marking cells is several times as quick as sorting.
        cells = np.zeros((len(column.names) + 1, samples), bool)
        cells[(column.codes + 1) * chosen, rows] = True
        counts = zip(column.names, np.count_nonzero(cells[1:], axis=1).tolist(), strict=True)
        return {name: count for name, count in counts if name and count}
    pairs = np.sort(column.codes[chosen].astype(np.int64) * samples + rows[chosen])
    return Coded(pairs[np.diff(pairs, prepend=-1) > 0] // max(samples, 1), column.names).counts()
