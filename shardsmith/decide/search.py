"""The compare job: finds the pairs of pictures whose signatures are near each other, in any turn or mirror image.

Each of several trees halves the pictures again and again, across the line between two of them. Those that end in one
leaf are compared. Since the cuts follow the data, a crowd of look-alike pictures fills no leaf and takes no longer.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import field

from shardsmith.images import signatures
from shardsmith.io import storage
from shardsmith.io.parquet import parquet_bytes
from shardsmith.io.scratch import Pages
from shardsmith.model.counting import Counts

RADIUS = 0.75
MATCHES = pa.schema({"picture": pa.uint64(), "other": pa.uint64(), "distance": pa.float32()})

_TREES = 8
_LEAF = 128
_BUCKET = 250_000
_LOW = 6  # The number of frequencies on each axis that the cuts use. The lowest change least in a copy.
_IS_EVEN = (np.indices((_LOW, _LOW)) % 2).sum(axis=0) == 0
_ROW = np.dtype([("picture", "<u8"), ("state", "u1"), ("signature", "i1", signatures.SIZE)])


class State(IntEnum):
    NEW = 0  # It is compared with all the others.
    ALONE = 1  # The last search found nothing near it, so only a new picture can be.
    GONE = 2  # Only the output's memory has it.
    GONE_FROM_TRAINING = 3


class SearchSpec(NamedTuple):
    pictures: Pages  # With the columns `picture`, `state` and `signature`.
    folder: str


class Matches(Counts):
    files: list[str] = field(default_factory=list)  # Each has a table of `MATCHES`.


def by_bucket(number: int, pictures: Pages) -> Iterator[tuple[tuple[int, int], bytes | int]]:
    """Sends a page's pictures to a bucket of each tree. One worker takes a bucket, so the first cuts are fixed ones.

    If each tree has only one bucket, just the page's number is sent, which is quicker than shuffling all its rows.
    """
    if not (bits := (pictures.rows // _BUCKET).bit_length()):
        yield from (((tree, 0), number) for tree in range(_trees(pictures.rows)))
        return
    low = _low_frequencies(rows := _rows_of(pictures.page(number)))
    even = (low + low.swapaxes(1, 2))[:, _IS_EVEN]  # No turn changes these, and either sign is as likely.
    for tree in range(_TREES):
        cuts = np.random.default_rng(tree).normal(size=(even.shape[1], bits))
        buckets = (even @ cuts > 0) @ (1 << np.arange(bits))
        ordered = np.argsort(buckets, kind="stable")
        numbers, starts = np.unique(buckets[ordered], return_index=True)
        for bucket, places in zip(numbers.tolist(), np.split(ordered, starts[1:]), strict=True):
            yield (tree, bucket), rows[places].tobytes()


def save_matches(bucket: tuple[int, int], pieces: Iterable[bytes | int], spec: SearchSpec) -> Matches:
    rows = (_rows_of(spec.pictures.page(one)) if isinstance(one, int) else np.frombuffer(one, _ROW) for one in pieces)
    if not len(found := _matches(bucket[0], np.concatenate(list(rows)), spec.pictures.rows)):
        return Matches()
    storage.write(uri := f"{spec.folder}/matches-{bucket[0]}-{bucket[1]}.parquet", [parquet_bytes(found)])
    return Matches([uri])


def matches_among(pictures: pa.Table) -> pa.Table:
    """The matches in a table that one worker can hold, without a job. Some may come from several trees."""
    rows = _rows_of(pictures)
    return pa.concat_tables(_matches(tree, rows, len(rows)) for tree in range(_trees(len(rows))))


def _trees(total: int) -> int:
    """The number of trees to search. A small dataset needs one, since all its pictures are compared with each other."""
    return 1 if total <= _TREES * _LEAF else _TREES


def _rows_of(page: pa.Table) -> np.ndarray:
    rows = np.zeros(len(page), _ROW)
    rows["picture"], rows["state"] = page["picture"].to_numpy(), page["state"].to_numpy()
    rows["signature"] = signatures.array_of(page["signature"])
    return rows


def _matches(tree: int, rows: np.ndarray, total: int) -> pa.Table:
    """The matches in one bucket. If a picture is gone, it is the `other`."""
    rows = rows.take(np.argsort(rows["picture"]))
    leaves = [np.arange(len(rows))] if _trees(total) == 1 else _leaves(rows, np.random.default_rng(tree))
    found = [match for leaf in leaves for match in _in_leaf(rows.take(leaf))]
    if not found:
        return MATCHES.empty_table()
    return pa.table([np.concatenate(column) for column in zip(*found, strict=True)], schema=MATCHES)


def _low_frequencies(rows: np.ndarray) -> np.ndarray:
    squares = rows["signature"].reshape(-1, signatures.FREQUENCIES, signatures.FREQUENCIES)
    return np.asarray(squares[:, :_LOW, :_LOW], np.float32)


def _leaves(rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yields the row indexes of each leaf that has a new picture."""
    low = _low_frequencies(rows)
    low = np.where(_IS_EVEN, low, np.abs(low))
    across = low.swapaxes(1, 2)
    # These values are the same for every turn and mirror image of a picture.
    points = np.where(np.tri(_LOW, dtype=bool), np.maximum(low, across), np.minimum(low, across)).reshape(len(rows), -1)
    is_new = rows["state"] == State.NEW
    # The branches are numbered as in a heap, so that the leaves do not depend on which branches are passed over.
    draws = random.integers(1 << 62, size=(4 * len(rows) // _LEAF + 2, 2)).tolist()
    waiting = [(np.arange(len(rows)), 1)]
    while waiting:
        places, branch = waiting.pop()
        if not is_new.take(places).any():
            continue
        if len(places) <= _LEAF:
            yield places
            continue
        own, (first, second), half = points.take(places, axis=0), draws[branch], len(places) // 2
        # The sums are of whole numbers, and so are exact on every machine.
        sides = np.einsum("ij,j->i", own, own[first % len(own)] - own[second % len(own)]).astype(np.int64)
        ordered = np.sort(sides << 32 | places) & 0xFFFFFFFF
        waiting += [(ordered[:half], 2 * branch), (ordered[half:], 2 * branch + 1)]


def _in_leaf(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    vectors, states, keys = signatures.unit_vectors(rows["signature"]), rows["state"], rows["picture"]
    new = np.flatnonzero(states == State.NEW)
    apart = signatures.distances(vectors[new], vectors)
    apart[np.arange(len(new)), new] = np.inf
    if not (is_near := apart <= RADIUS).any():
        return
    for state in (State.GONE, State.GONE_FROM_TRAINING):  # Of each kind, the nearest is enough.
        if (close := np.flatnonzero((is_near & (states == state)).any(axis=1))).size:
            nearest = np.where(states == state, apart[close], np.inf).argmin(axis=1)
            yield keys[new[close]], keys[nearest], apart[close, nearest]
    ones, others = np.nonzero(is_near & (states <= State.ALONE))
    if len(ones) <= 2 * len(rows):
        yield keys[new[ones]], keys[others], apart[ones, others]
        return
    close = np.union1d(new[ones], others)
    apart = apart[:, close] if np.array_equal(close, new) else signatures.distances(vectors[close], vectors[close])
    ones, others, lengths = _spanning_tree(apart)
    is_kept = lengths <= RADIUS
    yield keys[close[ones[is_kept]]], keys[close[others[is_kept]]], lengths[is_kept]


def _spanning_tree(apart: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The minimum spanning tree, by Prim's method. Under any limit on length, it connects what all the pairs would."""
    count, latest = len(apart), 0
    nearest, lengths = np.zeros(count, np.int64), np.full(count, np.inf, np.float32)
    is_waiting = np.ones(count, bool)
    for _ in range(count - 1):
        is_waiting[latest] = False
        is_nearer = is_waiting & (apart[latest] < lengths)
        nearest[is_nearer], lengths[is_nearer] = latest, apart[latest, is_nearer]
        latest = int(np.where(is_waiting, lengths, np.inf).argmin())
    return np.arange(count), nearest, lengths
