"""Counts the written samples of a part for the report's charts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.model.samples import Status
from shardsmith.records.manifest import EDGES
from shardsmith.report.material import BOX_SIDES, CENTRE_CELLS, IMAGE_SIDES, MOST_SIZES, OBJECT_COUNTS, Figures


def figures_of(samples: pa.Table, objects: pa.Table) -> Figures:
    """The chart counts for a part's tables of samples and objects. An object's `position` is its sample's row."""
    is_written = pc.equal(samples["status"], Status.WRITTEN.value).to_numpy()
    width, height = (samples[side].fill_null(1).to_numpy() for side in ("width", "height"))
    boxes = objects.filter(pc.and_not(pc.is_valid(objects["xmin"]), objects["dropped"]))
    left, top, right, bottom = (boxes[edge].to_numpy() for edge in EDGES)
    own = boxes["position"].to_numpy()
    sides = np.sqrt((right - left) * (bottom - top) / width[own] / height[own])
    columns = ((left + right) / width[own] * CENTRE_CELLS / 2).astype(int)
    rows = ((top + bottom) / height[own] * CENTRE_CELLS / 2).astype(int)
    sizes, counts = np.unique(np.stack([width, height], axis=1)[is_written], axis=0, return_counts=True)
    return Figures(
        box_sides=_binned(BOX_SIDES, sides),
        centres=_counted(rows * CENTRE_CELLS + columns),
        object_counts=_binned(OBJECT_COUNTS, np.bincount(own, minlength=len(samples))[is_written]),
        image_sides=_binned(IMAGE_SIDES, np.maximum(width, height)[is_written]),
        sizes=Counter(dict(zip(map(tuple, sizes[: MOST_SIZES + 1].tolist()), counts.tolist(), strict=False))),
    )


def _binned(ends: Sequence[float], values: np.ndarray) -> Counter[int]:
    return _counted(np.searchsorted(ends, values, "right"))


def _counted(numbers: np.ndarray) -> Counter[int]:
    return +Counter(dict(enumerate(np.bincount(numbers).tolist())))
