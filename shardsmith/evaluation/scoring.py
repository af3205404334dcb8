"""What the scorers of all tasks share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np
import pyarrow as pa

from shardsmith.evaluation.truth import Row
from shardsmith.versions.assessments import Measures

CONFIDENT = 0.7
"""From this score on, a prediction that disagrees with a label makes that label a suspect."""

Pairs = Counter[tuple[str | None, str | None]]
"""Counts by label and predicted class. None stands for no object."""

MATCH = 0.5
"""A box matches an object if their intersection over union is at least this."""


class Scorer(Protocol):
    outcomes: list[Row]
    suspects: list[Row]
    confusion: Pairs
    further_tables: Mapping[str, pa.Table]

    def check(self) -> None:
        """Refuses predictions that seem to be meant for something else."""

    def measures(self, samples: np.ndarray) -> tuple[Measures, dict[str, Measures]]:
        """The overall measures and those of each class, for the samples that are marked as true."""


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def mean(values: Iterable[float | None]) -> float | None:
    known = [one for one in values if one is not None]
    return ratio(sum(known), len(known))
