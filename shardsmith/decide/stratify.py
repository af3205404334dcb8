"""Evens out the classes among the splits, by moving new samples away from the split that their hash gives."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_IN_EVERY_SPLIT = 10  # A class with at least this many images gets a sample in every split.


class NewUnit(NamedTuple):
    """Samples that stay together, and have no split yet."""

    point: float  # The hash of its name, from 0 to 1.
    name: str
    hashed_split: str
    images: Counter[str]  # By class.


def stratified(new: Iterable[NewUnit], placed: Counter[tuple[str, str]], shares: Mapping[str, float]) -> dict[str, str]:
    """The split of each new unit, by name. `placed` counts the images that already have a split, by class and split."""
    return _Stratifier(new, placed, shares).run()


class _Stratifier:
    """Goes through the classes from the rarest, and gives each of their units to a split that is short of the class."""

    def __init__(self, new: Iterable[NewUnit], placed: Counter[tuple[str, str]], shares: Mapping[str, float]) -> None:
        self.shares = dict(sorted(shares.items(), key=lambda one: (-one[1], one[0])))
        self.placed, self.totals, self.chosen = Counter(placed), Counter[str](), dict[str, str]()
        self.units: dict[str, list[NewUnit]] = defaultdict(list)
        for (name, _), count in self.placed.items():
            self.totals[name] += count
        for unit in sorted(new):
            self.totals.update(unit.images)
            for name in unit.images:
                self.units[name].append(unit)

    def run(self) -> dict[str, str]:
        classes = sorted(self.units, key=lambda name: (self.totals[name], name))
        for name in (name for name in classes if self.totals[name] >= _IN_EVERY_SPLIT):
            for split in (split for split in self.shares if not self.placed[name, split]):
                # The unit that is taken has the commonest other classes, so that a rare one is not lost to training.
                if unit := max(self._unplaced(name), key=self._rarest_total, default=None):
                    self._place(unit, split)
        for name in classes:
            for unit in self._unplaced(name):
                if self._shortfall(name, unit.hashed_split) >= unit.images[name]:
                    self._place(unit, unit.hashed_split)
            for unit in self._unplaced(name):
                self._place(unit, max(self.shares, key=functools.partial(self._shortfall, name)))
        return self.chosen

    def _unplaced(self, name: str) -> list[NewUnit]:
        return [unit for unit in self.units[name] if unit.name not in self.chosen]

    def _rarest_total(self, unit: NewUnit) -> tuple[int, int]:
        return min(self.totals[name] for name in unit.images), -unit.images.total()

    def _shortfall(self, name: str, split: str) -> float:
        return self.totals[name] * self.shares[split] - self.placed[name, split]

    def _place(self, unit: NewUnit, split: str) -> None:
        self.chosen[unit.name] = split
        self.placed.update({(name, split): count for name, count in unit.images.items()})
