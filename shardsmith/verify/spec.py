"""What the verify job is told, and what it reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import msgspec

from shardsmith import storage
from shardsmith.paths import VersionFolder
from shardsmith.versions.summary import Summary

_PROBLEMS_KEPT = 50


@dataclass(frozen=True, slots=True)
class VerifySpec:
    summary: Summary  # The claims to be checked.
    deep: bool
    scratch: str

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


class Report(msgspec.Struct):
    """What was found, by counting and reading. It keeps the first problems, and counts them all."""

    problems: list[Problem] = msgspec.field(default_factory=list)
    problem_count: int = 0
    decoded: int = 0
    input_images: int = 0
    records: dict[str, int] = msgspec.field(default_factory=dict)  # By split.
    objects: dict[str, int] = msgspec.field(default_factory=dict)  # By split.
    shards: dict[str, int] = msgspec.field(default_factory=dict)  # Records of each sound shard, until the end.
    statuses: dict[str, int] = msgspec.field(default_factory=dict)
    findings: dict[str, int] = msgspec.field(default_factory=dict)

    def complain(self, file: str, message: str, record: int = 0, sample_id: str = "") -> None:
        self.absorb(Report([Problem(file, record, sample_id, message)], problem_count=1))

    def absorb(self, other: "Report") -> Self:
        self.problems = sorted([*self.problems, *other.problems])[:_PROBLEMS_KEPT]
        self.problem_count += other.problem_count
        self.decoded += other.decoded
        self.input_images += other.input_images
        for name in ("records", "objects", "shards", "statuses", "findings"):
            totals = getattr(self, name)
            totals.update({key: totals.get(key, 0) + count for key, count in getattr(other, name).items()})
        return self


def merged(reports: Iterable[Report]) -> Report:
    total = Report()
    for report in reports:
        total.absorb(report)
    return total


def save_report(report: Report, spec: VerifySpec) -> None:
    storage.write(f"{spec.scratch}/verify-result", [msgspec.msgpack.encode(report)])


def read_report(spec: VerifySpec) -> Report:
    return msgspec.msgpack.decode(storage.read(f"{spec.scratch}/verify-result"), type=Report)
