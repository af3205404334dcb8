"""Draws polygons and RLE as strokes down the columns of an image, so that the cost follows the shape's size."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.model.samples import RleMask


class Strokes(NamedTuple):
    """Each stroke covers one column from a top row to just above a bottom row. Strokes may overlap."""

    columns: np.ndarray
    tops: np.ndarray
    bottoms: np.ndarray


class Patch(NamedTuple):
    """The part of a mask that has all its set pixels."""

    bitmap: np.ndarray
    left: int
    top: int


def of_runs(runs: RleMask) -> Strokes:
    edges = np.cumsum(runs.counts, dtype=np.int64)
    starts, ends = edges[:-1:2], edges[1::2]
    starts, ends = starts[starts < ends], ends[starts < ends]
    widths = (ends - 1) // runs.height - starts // runs.height + 1  # A run may go on in the next columns.
    run = np.repeat(np.arange(len(starts)), widths)
    columns = starts[run] // runs.height + np.arange(len(run)) - (np.cumsum(widths) - widths)[run]
    tops, bottoms = (np.clip(edge[run] - columns * runs.height, 0, runs.height) for edge in (starts, ends))
    left, top = runs.origin or (0, 0)
    return Strokes(columns + left, tops + top, bottoms + top)


def inside(masks: Iterable[RleMask], width: int, height: int) -> Strokes:
    """The strokes of all these masks, cut to an image of that size."""
    found = [np.stack(of_runs(runs)) for runs in masks]
    columns, tops, bottoms = np.concatenate([np.zeros((3, 0), np.int64), *found], axis=1)
    tops, bottoms = np.maximum(tops, 0), np.minimum(bottoms, height)
    shown = (columns >= 0) & (columns < width) & (tops < bottoms)
    return Strokes(columns[shown], tops[shown], bottoms[shown])


def paint(canvas: np.ndarray, strokes: Sequence[np.ndarray], value: int) -> None:
    """Sets the strokes' pixels to `value`. It is quickest on a canvas that is stored column by column."""
    for column, top, bottom in zip(*(one.tolist() for one in strokes), strict=True):
        canvas[top:bottom, column] = value


def patch_of(strokes: Strokes) -> Patch:
    columns, tops, bottoms = strokes
    if not columns.size:
        return Patch(np.zeros((0, 0), np.uint8), 0, 0)
    left, top = int(columns.min()), int(tops.min())
    bitmap = np.zeros((bottoms.max() - top, columns.max() + 1 - left), np.uint8, order="F")
    paint(bitmap, (columns - left, tops - top, bottoms - top), 1)
    return Patch(bitmap, left, top)


def whole_runs(patch: Patch, width: int, height: int) -> RleMask:
    """The runs of a whole image that has this patch and nothing else."""
    columns, rows = np.nonzero(np.diff(patch.bitmap.T != 0, prepend=False, append=False))
    edges, repeats = np.unique((columns + patch.left) * height + rows + patch.top, return_counts=True)
    edges = edges[(repeats == 1) & (edges < width * height)]  # An edge comes twice if a run goes on in the next column.
    return RleMask(tuple(np.diff(edges, prepend=0, append=width * height).tolist()), width, height)
