"""The records of an epoch that has a filter or repeats."""

from typing import NamedTuple

import numpy as np


class Chosen(NamedTuple):
    numbers: np.ndarray  # The numbers of the selected records, in ascending order.
    repeats: np.ndarray | None = None  # How often each record appears on average, which is at least once.
    by_value: np.ndarray | None = None  # Indexes into `numbers`, sorted by repeats and then by the balanced value.

    @property
    def total(self) -> int:
        return len(self.numbers) if self.repeats is None else round(float(self.repeats.sum()))

    def listed(self, chance: float) -> np.ndarray:
        """The epoch's record numbers: every record once, then those that appear twice, and so on.

        `chance`, from 0 to 1, decides which records have their fractional repeats rounded up.
        """
        if self.repeats is None or self.by_value is None:
            return self.numbers
        whole = np.floor(self.repeats + 1e-9).astype(np.int64)
        # Systematic sampling of the fractional repeats gives each value its share, to within one sample.
        order = self.by_value
        ends, left = np.cumsum((self.repeats - whole).clip(0)[order]), self.total - int(whole.sum())
        rounded_up = np.searchsorted(ends, (np.arange(left) + chance) * ends[-1] / max(left, 1), "right")
        counts = whole + np.bincount(order[rounded_up.clip(0, len(ends) - 1)], minlength=len(whole))
        turns = np.arange(self.total) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.asarray(np.repeat(self.numbers, counts)[np.argsort(turns, kind="stable")])
