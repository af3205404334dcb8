"""What a build did: `summary.json`, and the output of `build --json`."""

from datetime import datetime
from typing import Any, Literal

from shardsmith.samples import Status, Task
from shardsmith.versions.documents import Document, Stored


class ClassCount(Stored):
    id: int
    name: str
    objects: dict[str, int] = {}  # By split. In classification, an image is one object.


class Example(Stored):
    file: str
    location: str
    message: str


class RuleCount(Stored):
    rule: str
    action: str
    count: int
    examples: list[Example]


class Gate(Stored):
    name: str
    passed: bool
    waived: bool = False
    measured: float
    limit: float
    message: str


class SourceSummary(Stored):
    name: str
    path: str
    format: str
    layout: str


class Work(Stored):
    source_files_opened: int = 0
    shards_written: int = 0
    shards_reused: int = 0


class Summary(Document):
    status: Literal["published", "refused", "failed", "passed"]  # The last is a check's.
    error: str | None = None
    exit_code: int = 0
    name: str | None = None
    version: str | None = None
    path: str | None = None
    task: Task | None = None
    splits: dict[str, int] = {}
    shards: dict[str, int] = {}
    shard_bytes: dict[str, int] = {}
    classes: list[ClassCount] = []
    masks: bool = False
    keypoints: int = 0  # For each object.
    input_images: int = 0  # Counted as the sources are read, so that verification can hold the manifest to it.
    samples: dict[str, int] = {status.value: 0 for status in Status}
    findings: dict[str, int] = {}
    rules: list[RuleCount] = []
    gates: list[Gate] = []
    notes: list[str] = []
    sources: list[SourceSummary] = []
    work: Work = Work()
    started_at: datetime | None = None
    seconds: float | None = None
    config: dict[str, Any] = {}
    tools: dict[str, str] = {}
