"""Turns a mask, or several polygons, into one polygon."""

from collections.abc import Iterable

import numpy as np

_MOST_COMPARED = 64


def outline_of(mask: np.ndarray) -> np.ndarray:
    """The x and y of each corner of one polygon along the edges of the mask's pixels, with its holes and parts."""
    padded = np.pad(mask.astype(bool), 1)
    ys, xs = np.nonzero(padded[:-1, :-1] ^ padded[1:, :-1] ^ padded[:-1, 1:] ^ padded[1:, 1:])
    points = np.stack([xs, ys], 1)
    if not len(points):
        return points
    return joined(points[loop] for loop in _loops(xs, ys))


def joined(loops: Iterable[np.ndarray]) -> np.ndarray:
    """Joins polygons into one, by linking each to the one with the most corners through a bridge of no area."""
    main, *others = sorted(loops, key=len, reverse=True)
    detours: dict[int, list[np.ndarray]] = {}
    for loop in others:
        ours, theirs = (np.arange(0, len(one), -(-len(one) // _MOST_COMPARED)) for one in (main, loop))
        distances = np.abs(main[ours, None] - loop[theirs]).sum(2)
        at, start = ours[distances.argmin() // len(theirs)], theirs[distances.argmin() % len(theirs)]
        bend = (main[at, 0], loop[start, 1])
        detours.setdefault(int(at), []).append(np.vstack([bend, np.roll(loop, -start, 0), loop[start], bend, main[at]]))
    pieces = np.split(main, [at + 1 for at in sorted(detours)])
    longer = (np.vstack([piece, *detours[at]]) for piece, at in zip(pieces, sorted(detours), strict=False))
    return np.vstack([*longer, pieces[-1]])


def _loops(xs: np.ndarray, ys: np.ndarray) -> list[list[int]]:
    """Traces the closed loops of an outline, each as a list of indexes into its corners.

    The corners in a row pair up into edges, the first with the second and so on. So do those in a column.
    """
    by_column = np.lexsort((ys, xs))
    below_or_above = np.empty_like(by_column)
    below_or_above[by_column] = by_column[np.arange(len(xs)) ^ 1]
    partners, is_seen, loops = below_or_above.tolist(), [False] * len(xs), []
    for at in range(len(xs)):
        loop = []
        while not is_seen[at]:
            is_seen[at] = is_seen[at ^ 1] = True
            loop += [at, at ^ 1]
            at = partners[at ^ 1]
        loops += [loop] if loop else []
    return loops
