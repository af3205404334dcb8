"""The input and the result of the write job."""

from collections import Counter
from typing import NamedTuple

from msgspec import Struct, field

from shardsmith.decide.stage import Plan
from shardsmith.model.counting import Counts, counter
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records.verification import Origin


class WriteSpec(NamedTuple):
    build: BuildSpec
    plan: Plan


class Written(Counts):
    files_opened: int = 0
    shards_reused: int = 0
    shard_bytes: Counter[str] = counter()  # By split.
    shards: Counter[str] = counter()  # By split.
    shard_records: Counter[tuple[str, int]] = counter()  # By split and shard number.
    origins: list[Origin] = field(default_factory=list)
    record_digests: Counter[str] = counter()  # The sum of the records' XXH3s, by split.


class WriteResult(Struct):
    """What the job hands back to the flow. Unlike `Written`, it does not grow with the dataset."""

    work: dict[str, int]
    shards: dict[str, int]
    shard_bytes: dict[str, int]
    content_digest: str
