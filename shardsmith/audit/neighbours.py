"""Finds each picture's nearest neighbours with Faiss, and from them the related pictures and the outliers."""

from typing import NamedTuple

import faiss
import numpy as np

from shardsmith.audit.cache import Vectors, in_batches, unit

NEIGHBOURS = 12
_EXACT_UP_TO = 20_000
_INDEXED_AT_ONCE = 1_000_000  # An index takes about 0.7 kB a picture.
_RELATED = 0.45
_LEAST_PICTURES = 2 * NEIGHBOURS


class Neighbours(NamedTuple):
    """A row of neighbours for each picture, the nearest first. Short rows are padded with id -1 and distance 2."""

    others: np.ndarray
    distances: np.ndarray  # 1 minus the cosine similarity.


def nearest(vectors: Vectors, asked: np.ndarray, among: np.ndarray, count: int) -> Neighbours:
    def wholes(places: np.ndarray) -> np.ndarray:
        return unit(np.hsplit(vectors[places], 2)[0])

    found = Neighbours(np.full((len(asked), count), -1, np.int32), np.full((len(asked), count), 2, np.float32))
    for indexed in in_batches(among, _INDEXED_AT_ONCE):
        sample = wholes(indexed[:: 1 + len(indexed) // _EXACT_UP_TO])
        index = faiss.index_factory(sample.shape[1], "Flat" if len(indexed) <= _EXACT_UP_TO else "HNSW32,SQ8")
        index.train(sample)
        if isinstance(index, faiss.IndexHNSW):
            index.hnsw.efSearch = 64
        for batch in in_batches(indexed):
            index.add(wholes(batch))
        for rows in in_batches(np.arange(len(asked))):
            squares, places = index.search(wholes(asked[rows]), count + 1)
            others = np.where((places < 0) | (indexed[places] == asked[rows, None]), -1, indexed[places])
            distances = np.hstack([found.distances[rows], np.where(others < 0, 2, squares.clip(0, 4) / 2)])
            best = np.argsort(distances, axis=1, kind="stable")[:, :count]
            found.others[rows] = np.take_along_axis(np.hstack([found.others[rows], others]), best, axis=1)
            found.distances[rows] = np.take_along_axis(distances, best, axis=1)
    return found


def related_within(neighbours: Neighbours) -> np.ndarray:
    """For each picture, the distance within which another picture is taken to show the same scene.

    It is a share of the distance to the last neighbour, so it is short among look-alike pictures. A burst of shots
    fills a picture's whole neighbourhood, so the dataset's median distance sets a floor.
    """
    last = np.where(neighbours.others >= 0, neighbours.distances, 0).max(axis=1)
    return np.asarray(_RELATED * np.maximum(last, np.median(last) / 2))


def outlier_scores(neighbours: Neighbours) -> np.ndarray:
    """A score from 0 to 1 for each picture. Above 0.5, it is unusually far from its neighbours for this dataset."""
    if len(neighbours.others) < _LEAST_PICTURES:
        return np.zeros(len(neighbours.others))
    distances = np.maximum(neighbours.distances.mean(axis=1), 1e-6)
    lower, median, upper = np.quantile(distances, [0.25, 0.5, 0.75])
    fence = max(2 * upper - lower, median + 0.25)
    return np.asarray(distances / (distances + fence), np.float64)
