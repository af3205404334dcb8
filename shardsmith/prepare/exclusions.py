"""The entries of `exclude`."""

import functools
from collections.abc import Iterator, Set
from dataclasses import dataclass

from msgspec import msgpack

from shardsmith.config.model import Config
from shardsmith.config.values import sample_key
from shardsmith.errors import ConfigError, DataError
from shardsmith.io import storage
from shardsmith.strings.text import decode

_MOST_IN_SPEC = 100


def listed_exclusions(config: Config) -> list[str]:
    if not isinstance(config.exclude, str):
        return sorted(config.exclude)
    return sorted(keys_in(config.exclude, "exclude"))


def keys_in(file: str, setting: str) -> set[str]:
    """The samples that a file names, one on each line."""
    if storage.find(file) is None:
        hint = ", or list samples as [a, b]" * (setting == "exclude")
        raise ConfigError(f"{setting}: there is no file {file}. Name a file{hint}.")
    try:
        lines = decode(storage.read(file), "utf-8", file).splitlines()
    except DataError as error:
        raise ConfigError(str(error)) from error
    return {sample_key(line) for line in map(str.strip, lines) if line and not line.startswith("# ")}


def exclusions_for(config: Config, scratch: str) -> Set[str]:
    """The entries of `exclude`, as a set for the spec.

    A long list goes to the workers as a file, since every step of a job's graph holds a copy of the spec.
    """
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
