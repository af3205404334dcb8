"""The name of every file under an output root."""

import glob
from dataclasses import dataclass

SHARD_EXTENSION = ".tfrecord"
WITHHELD = "not-written"
"""Takes a split's place in the names of the manifest parts of withheld samples. No split's name has a dash."""


def catalog_file(out: str) -> str:
    return f"{out}/catalog.json"


def archive_cache(out: str) -> str:
    return f"{out}/cache/archives"


def scratch_folder(out: str, version: str) -> str:
    return f"{out}/cache/builds/{version}"


def owned_folders(out: str) -> tuple[str, str]:
    return f"{out}/versions", f"{out}/cache"


def part_name(split: str, index: int, count: int) -> str:
    """What a shard, its index and its manifest parts are all called."""
    return f"{split}-{index:05}-of-{count:05}"


def shard_name(part: str) -> str:
    return part + SHARD_EXTENSION


@dataclass(frozen=True, slots=True)
class VersionFolder:
    uri: str

    @classmethod
    def of(cls, out: str, version: str) -> "VersionFolder":
        return cls(f"{out}/versions/{version}")

    @property
    def summary(self) -> str:
        return self.file("summary.json")

    @property
    def indexes(self) -> str:
        return self.file("index")

    def file(self, name: str) -> str:
        return f"{self.uri}/{name}"

    def shard_pattern(self, split: str) -> str:
        return f"{glob.escape(self.uri)}/{shard_name(f'{split}-*')}"

    def index(self, part: str) -> str:
        return f"{self.indexes}/{part}.idx"

    def table(self, name: str) -> str:
        return self.file(f"manifest/{name}")

    def table_part(self, name: str, part: str) -> str:
        return f"{self.table(name)}/{part}.parquet"
