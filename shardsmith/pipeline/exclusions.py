"""The entries of `exclude`, and the samples of `limit`."""

import functools
import heapq
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

from msgspec import msgpack
from msgspec.structs import replace

from shardsmith import storage
from shardsmith.config.model import Config
from shardsmith.config.values import sample_key
from shardsmith.errors import ConfigError, DataError
from shardsmith.records import order
from shardsmith.rules.base import RuleSettings
from shardsmith.samples import PairedSample
from shardsmith.text import decode

_MOST_IN_SPEC = 100


def listed_exclusions(config: Config) -> list[str]:
    if not isinstance(config.exclude, str):
        return sorted(config.exclude)
    if storage.find(config.exclude) is None:
        raise ConfigError(f"exclude: there is no file {config.exclude}. Name a file, or list samples as [a, b].")
    try:
        lines = decode(storage.read(config.exclude), "utf-8", config.exclude).splitlines()
    except DataError as error:
        raise ConfigError(str(error)) from error
    return sorted({sample_key(line) for line in map(str.strip, lines) if line and not line.startswith("# ")})


def exclusions_for(config: Config, scratch: str) -> Set[str]:
    """A long list goes to the workers as a file, since every step of a job's graph holds a copy of the spec."""
    if len(entries := listed_exclusions(config)) <= _MOST_IN_SPEC:
        return frozenset(entries)
    digest = storage.write(uri := f"{scratch}/exclude", [msgpack.encode(entries)])
    return _StoredSet(uri, digest.xxh3)


@dataclass(frozen=True)
class _StoredSet(Set[str]):
    uri: str
    digest: str

    def __contains__(self, entry: object) -> bool:
        return entry in _loaded(self.uri, self.digest)

    def __iter__(self) -> Iterator[str]:
        return iter(_loaded(self.uri, self.digest))

    def __len__(self) -> int:
        return len(_loaded(self.uri, self.digest))


@functools.lru_cache(1)
def _loaded(uri: str, digest: str) -> frozenset[str]:
    return frozenset(msgpack.decode(storage.read(uri)))


def trial_keys(samples: Iterable[PairedSample], rules: RuleSettings) -> list[int]:
    """A trial takes the samples with the least of these keys, of those that are likely to be written."""
    return [
        order.trial_key(one.id)
        for one in samples
        if one.image and (one.annotation or one.is_background) and (one.splits or not one.needs_list)
        if one.id not in rules.exclude
    ]


def least_keys(batches: Iterable[list[int]], limit: int) -> list[int]:
    return heapq.nsmallest(limit, (key for batch in batches for key in batch))


def within_limit(samples: Iterable[PairedSample], taken: list[int]) -> list[PairedSample]:
    last = taken[-1] if taken else 1 << 64
    return [replace(one, is_beyond_limit=True) if order.trial_key(one.id) > last else one for one in samples]
