"""The records of an epoch that has a filter or repeats."""

from typing import NamedTuple

import numpy as np


class Chosen(NamedTuple):
    numbers: np.ndarray  # Of the records, in their order.
    repeats: np.ndarray | None = None  # How often each comes on average, which is at least once.
    by_value: np.ndarray | None = None  # Their places, sorted by the value that they are balanced by.

    @property
    def total(self) -> int:
        return len(self.numbers) if self.repeats is None else round(float(self.repeats.sum()))

    def listed(self, chance: float) -> np.ndarray:
        """Every record, then those that come twice, and so on. `chance`, from 0 to 1, says whose repeats round up."""
        if self.repeats is None or self.by_value is None:
            return self.numbers
        whole = np.floor(self.repeats + 1e-9).astype(np.int64)
        # Evenly spaced points on the line of all fractions give each value its share, to within one sample.
        order = self.by_value
        ends, left = np.cumsum((self.repeats - whole).clip(0)[order]), self.total - int(whole.sum())
        rounded_up = np.searchsorted(ends, (np.arange(left) + chance) * ends[-1] / max(left, 1), "right")
        counts = whole + np.bincount(order[rounded_up.clip(0, len(ends) - 1)], minlength=len(whole))
        turns = np.arange(self.total) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.asarray(np.repeat(self.numbers, counts)[np.argsort(turns, kind="stable")])
