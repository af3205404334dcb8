"""The name of every file under an output root."""

import glob
import posixpath
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

SHARD_EXTENSION = ".tfrecord"
WITHHELD = "not-written"
"""Stands in for the split in the manifest file names of withheld samples. No real split's name has a dash."""

_VERSION_ID = re.compile(r"(\d{8}-\d{6})-[0-9a-f]{6}")
_CACHE_KEY = re.compile(r"[0-9a-f]{32}(-\d+)?")
_PART = r"\w+(-written)?-\d{5,}-of-\d{5,}"
_STEM = r"(\w+-\d{5,}-of-\d{5,}|[\w-]*_\w+_\d{5,})"
_SUBFOLDER = r"(index|manifest(/(samples|objects|findings|shards))?)"
_IN_VERSION = re.compile(
    rf"{_STEM}\.tfrecord|index/{_STEM}\.idx|"
    rf"manifest/((samples|objects|findings|shards)/{_PART}|findings/sources)\.parquet|label_map\.(pbtxt|csv)"
    r"|manifest/verification\.parquet"
    r"|(image(\.\w+)?\.class\.label\.)?labels\.txt|(summary|dataset_info|features)\.json|report\.html"
    rf"|({_SUBFOLDER}/)?\.[0-9a-f]{{32}}\.draft"
)


class Shard(NamedTuple):
    split: str
    number: int
    parts: int  # The number of shards in the split.

    @property
    def name(self) -> str:
        """The name of its files in the manifests."""
        return f"{self.split}-{self.number:05}-of-{self.parts:05}"


def shards_of(split: str, count: int) -> Iterator[Shard]:
    return (Shard(split, number, count) for number in range(count))


def shard_in_group(split: str, groups: Sequence[int], group: int, index: int) -> Shard:
    """The shard at `index` in one group of a split. `groups` has the number of shards in each group."""
    return Shard(split, sum(groups[:group]) + index, sum(groups))


def shard_stem_in(name: str) -> str | None:
    """The file's name without its extension, if the path is that of a shard, its index or its part of a manifest."""
    stem = posixpath.basename(name).partition(".")[0]
    return stem if re.fullmatch(_STEM, stem) else None


def is_of_split(stem: str, split: str) -> bool:
    return re.fullmatch(rf"{split}-\d+-of-\d+|.*_{split}_\d+", stem) is not None


def ssd_prefix(dataset: str) -> str:
    return re.sub(r"[^\w-]", "_", dataset) + "_"


def new_version_id(now: datetime) -> str:
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def start_of(name: str) -> datetime | None:
    """The time at which the build with this id began. None if the name is not a version id."""
    try:
        match = _VERSION_ID.fullmatch(name)
        return datetime.strptime(match[1], "%Y%m%d-%H%M%S").replace(tzinfo=UTC) if match else None
    except ValueError:
        return None


def is_cache_key(name: str) -> bool:
    """Whether a folder in the cache has a name that a build would give it."""
    return _CACHE_KEY.fullmatch(name) is not None


def catalog_file(out: str) -> str:
    return f"{out}/catalog.json"


def archive_cache(out: str) -> str:
    return f"{out}/cache/archives"


def result_cache(out: str) -> str:
    return f"{out}/cache/results"


def embedding_cache(out: str) -> str:
    return f"{out}/cache/embeddings"


def jobs_root(out: str) -> str:
    return f"{out}/cache/jobs"


def unchanged_file(out: str) -> str:
    return f"{out}/cache/unchanged"


def scratch_root(out: str) -> str:
    return f"{out}/cache/builds"


def scratch_folder(out: str, version: str) -> str:
    return f"{scratch_root(out)}/{version}"


def deadline_file(out: str, version: str) -> str:
    return f"{scratch_folder(out, version)}/deadline"


def begun_shards(scratch: str) -> str:
    """The folder in which a build puts an empty file for each shard, under its stem, before it writes that shard."""
    return f"{scratch}/shards"


def damage_root(out: str) -> str:
    return f"{out}/.damage"


def damage_folder(out: str, version: str) -> str:
    return f"{damage_root(out)}/{version}"


def memory_root(out: str) -> str:
    return f"{out}/memory"


def memory_folder(out: str, version: str) -> str:
    return f"{memory_root(out)}/{version}"


def memory_part(out: str, version: str, number: int) -> str:
    return f"{memory_folder(out, version)}/{number:05}.parquet"


def assessments_root(out: str) -> str:
    return f"{out}/assessments"


def assessments_folder(out: str, version: str) -> str:
    return f"{assessments_root(out)}/{version}"


def sent_folder(out: str) -> str:
    """The folder that records what was sent to labellers. It outlasts versions, since a job may take weeks."""
    return f"{assessments_root(out)}/sent"


def versions_root(out: str) -> str:
    return f"{out}/versions"


def owned_folders(out: str) -> tuple[str, ...]:
    return versions_root(out), memory_root(out), assessments_root(out), f"{out}/cache", damage_root(out)


@dataclass(frozen=True, slots=True)
class VersionFolder:
    uri: str
    prefix: str = ""  # If set, shards are named as SSD-Tensorflow expects.

    @classmethod
    def of(cls, out: str, version: str, prefix: str = "") -> "VersionFolder":
        return cls(f"{versions_root(out)}/{version}", prefix)

    @property
    def out(self) -> str:
        """The output that it belongs to, unless it is a copy."""
        return posixpath.dirname(posixpath.dirname(self.uri))

    @property
    def summary(self) -> str:
        return self.file("summary.json")

    @property
    def report(self) -> str:
        return self.file("report.html")

    @property
    def dataset_info(self) -> str:
        return self.file("dataset_info.json")

    @property
    def verification(self) -> str:
        return self.file("manifest/verification.parquet")

    @property
    def indexes(self) -> str:
        return self.file("index")

    def file(self, name: str) -> str:
        return f"{self.uri}/{name}"

    def owns(self, uri: str) -> bool:
        """Whether a file in this folder has a name that some build could give it."""
        return _IN_VERSION.fullmatch(uri.removeprefix(self.file(""))) is not None

    def may_own(self, uri: str) -> bool:
        """As `owns`, and also true of the subfolders that a build makes."""
        return self.owns(uri) or re.fullmatch(_SUBFOLDER, uri.removeprefix(self.file(""))) is not None

    def shard_name(self, shard: Shard) -> str:
        return self.stem(shard) + SHARD_EXTENSION

    def shard(self, shard: Shard) -> str:
        return self.file(self.shard_name(shard))

    def shards(self, split: str, count: int) -> Iterator[str]:
        return map(self.shard, shards_of(split, count))

    def shard_pattern(self, split: str, count: int) -> str:
        digits = len(str(count - 1))
        number = "0" * (5 - digits) + "[0-9]" * digits
        stem = f"{self.prefix}{split}_{number}" if self.prefix else f"{split}-{number}-of-{count:05}"
        return f"{glob.escape(self.uri)}/{stem}{SHARD_EXTENSION}"

    def index(self, shard: Shard) -> str:
        return f"{self.indexes}/{self.stem(shard)}.idx"

    def table(self, name: str) -> str:
        return self.file(f"manifest/{name}")

    def table_part(self, name: str, part: str) -> str:
        return f"{self.table(name)}/{part}.parquet"

    def stem(self, shard: Shard) -> str:
        return f"{self.prefix}{shard.split}_{shard.number:05}" if self.prefix else shard.name
