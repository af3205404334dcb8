"""Caches embeddings by model and image content, and gathers a version's embeddings into one array on disk."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardsmith.audit.model import Model
from shardsmith.errors import DamagedFileError, MissingFileError
from shardsmith.io import storage
from shardsmith.io.parquet import parquet_bytes, read_table
from shardsmith.io.scratch import Pages


class EmbedSpec(NamedTuple):
    pages: Pages
    model: Model
    version: str  # The version's folder.
    cache: str


def save_embeddings(cache: str, keys: np.ndarray, vectors: np.ndarray) -> None:
    table = pa.table({"key": keys, "vector": pa.array(map(bytes, vectors), pa.binary(vectors[0].nbytes))})
    storage.write(f"{cache}/{xxhash.xxh3_128_hexdigest(keys.tobytes())}.parquet", [parquet_bytes(table)])


class Embeddings:
    """The embeddings of the sorted `keys`, one row each. `is_missing` marks those not yet found in the cache."""

    def __init__(self, cache: str, keys: np.ndarray, file: str) -> None:
        self._cache, self._keys, self._file = cache, keys, file
        self._seen: set[str] = set()
        self._mostly_stale: list[str] = []
        self.vectors: np.ndarray = np.zeros((0, 0), np.float16)
        self.is_missing = np.ones(len(keys), bool)

    def gather(self) -> None:
        """Copies embeddings into `vectors` from the cache files that are new since the last call."""
        listed = {entry.uri for entry in storage.walk(self._cache) if entry.uri.endswith(".parquet")}
        for uri, keys, vectors in self._read(sorted(listed - self._seen)):
            if not self.vectors.size:
                self.vectors = np.memmap(self._file, np.float16, "w+", shape=(len(self._keys), vectors.shape[1]))
            places, is_used = self._places(keys)
            self.vectors[places[is_used]], self.is_missing[places[is_used]] = vectors[is_used], False
            self._seen.add(uri)
            if is_used.mean() <= 0.5:
                self._mostly_stale.append(uri)

    def compact(self) -> None:
        for uri, keys, vectors in self._read(self._mostly_stale):
            if (is_used := self._places(keys)[1]).any():
                save_embeddings(self._cache, keys[is_used], vectors[is_used])
            storage.remove_file(uri)

    def _places(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return places, self._keys[places] == keys

    def _read(self, uris: list[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yields each cache file's URI, keys and vectors. A missing or damaged file is dropped and embedded again."""

        def read(uri: str) -> tuple[str, np.ndarray, np.ndarray] | None:
            with suppress(MissingFileError, DamagedFileError):
                table = read_table(uri, ["key", "vector"])
                vectors = np.frombuffer(b"".join(table["vector"].to_pylist()), np.float16).reshape(len(table), -1)
                return uri, table["key"].to_numpy(), vectors
            storage.remove_file(uri)
            return None

        return filter(None, storage.read_ahead(read, uris, remote=not storage.is_local(self._cache)))


class Vectors:
    """A lazy view of some rows of an array on disk."""

    def __init__(self, whole: np.ndarray, rows: np.ndarray) -> None:
        self._whole, self._rows = whole, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(self._whole[self._rows[places]], np.float32)


def in_batches(places: np.ndarray, size: int = 2048) -> Iterator[np.ndarray]:
    return (places[start : start + size] for start in range(0, len(places), size))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9))
