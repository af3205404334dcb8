"""The input and the result of the verify job."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import msgspec

from shardsmith.io.paths import VersionFolder
from shardsmith.model.counting import Counts, counter
from shardsmith.versions.summary import Summary

_PROBLEMS_KEPT = 50


@dataclass(frozen=True, slots=True)
class VerifySpec:
    summary: Summary  # The claims to be checked.
    deep: bool
    scratch: str
    skips_recently_read: bool = False  # True in a build. `validate` reads every shard.

    @property
    def folder(self) -> VersionFolder:
        return self.summary.folder


class Problem(msgspec.Struct, frozen=True, order=True):
    file: str
    record: int  # From 1. 0 means the whole file.
    sample_id: str
    message: str

    def __str__(self) -> str:
        record = f", record {self.record}" if self.record else ""
        return f"{self.file}{record}{f' ({self.sample_id})' if self.sample_id else ''}: {self.message}"


class VerifyResult(Counts):
    """What the verifier counted and found. It counts every problem, and keeps the first few."""

    problems: list[Problem] = msgspec.field(default_factory=list)
    problem_count: int = 0
    decoded: int = 0
    input_images: int = 0
    records: Counter[str] = counter()  # By split.
    objects: Counter[str] = counter()  # By split.
    shards: Counter[str] = counter()  # The records in each sound shard.
    faulty_shards: set[str] = msgspec.field(default_factory=set)
    record_digests: Counter[str] = counter()  # The sum of the records' XXH3s, by split.
    statuses: Counter[str] = counter()
    findings: Counter[str] = counter()

    def add_problem(self, file: str, message: str, record: int = 0, sample_id: str = "") -> None:
        self.absorb(type(self)([Problem(file, record, sample_id, message)], problem_count=1))

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.problems = sorted(self.problems)[:_PROBLEMS_KEPT]
