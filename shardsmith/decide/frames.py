"""Finds the neighbouring frames of a video, among pictures in the order of their names.

Two neighbours are frames if they are at most half as far apart as each is from a picture some places away, and if that
holds for several in a row. So frames may differ more than near-duplicates do, and are found among look-alikes too.
"""

from collections.abc import Iterable

import numpy as np

from shardsmith.images.signatures import FREQUENCIES, unit_vectors

_LOW = 5  # The number of frequencies compared on each axis. The lowest change least when the camera moves.
_LAG = 16
_LEAST_LINKS = 3
_ALWAYS_FEW = 12
_PIECES = 20


def frame_links(signatures: Iterable[np.ndarray]) -> np.ndarray:
    """The indexes of the pictures whose next picture is a neighbouring frame. The signatures come in batches."""
    steps, strides = _distances(signatures)
    if not len(strides):
        return np.zeros(0, np.int64)
    places = np.arange(len(steps))
    before, after = (strides[np.clip(at, 0, len(strides) - 1)] for at in (places - _LAG, places + 1))
    is_link = 2 * steps < (before + after) / 2
    edges = np.flatnonzero(np.diff(is_link, prepend=False, append=False)).reshape(-1, 2)
    for start, end in edges.tolist():
        if end - start < _LEAST_LINKS:
            is_link[start:end] = False
        elif end - start > max(_ALWAYS_FEW, len(steps) / 2):
            # One video is most of the dataset, which could then not be split. It is cut where the most changes.
            for piece in np.array_split(places[start:end], min(_PIECES, (end - start) // _LEAST_LINKS)):
                is_link[piece[steps[piece].argmax()]] = False
    return np.flatnonzero(is_link)


def _distances(signatures: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distances from each picture to the next, and to the one that is `_LAG` places later."""
    steps, strides, earlier = [np.zeros(0)], [np.zeros(0)], None
    for whole in signatures:
        low = whole.reshape(-1, FREQUENCIES, FREQUENCIES)[:, :_LOW, :_LOW].reshape(-1, _LOW**2).astype(np.float32)
        low[:, 0] = 1  # This frequency is always 0, and a fine pattern may have none of the others.
        batch = unit_vectors(low)
        vectors = batch if earlier is None else np.concatenate([earlier, batch])
        for found, lag in ((steps, 1), (strides, _LAG)):
            own = vectors[-len(batch) - lag :]
            found.append(np.sqrt(np.maximum(2 - 2 * np.einsum("ij,ij->i", own[lag:], own[:-lag]), 0)))
        earlier = vectors[-_LAG:]
    return np.concatenate(steps), np.concatenate(strides)
