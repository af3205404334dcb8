"""What a build did: `summary.json`, and the output of `build --json`."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import model_validator

from shardsmith.config.values import about
from shardsmith.io.paths import VersionFolder
from shardsmith.model.samples import Status
from shardsmith.strings.text import counted
from shardsmith.tasks.base import Schema
from shardsmith.tasks.registry import TASKS, task_named
from shardsmith.versions.documents import Document, Stored


class ClassCount(Stored):
    id: int
    name: str
    objects: dict[str, int] = {}  # By split. Without boxes, an image with the class is one object.


class ClassPose(Stored):
    label: str
    names: list[str] = []  # In the order of the records' keypoints.
    skeleton: list[tuple[int, int]] = []  # The pairs of keypoints that are joined, counted from 1.
    flip_idx: list[int] = []  # For each keypoint, the one that it becomes in a mirror, counted from 0.


class FieldCount(Stored):
    name: str
    of: Literal["samples", "objects"]
    type: str  # `boolean`, `integer`, `float` or `text`.
    counts: dict[str, int] = {}  # By split, the written samples or objects that have it.
    distinct: int = 0
    values: dict[str, dict[str, int]] = {}  # The counts of each value, if there are at most 30 different ones.
    range: tuple[float, float] | None = None  # The least and the greatest value, in a field of numbers.


class Example(Stored):
    file: str
    location: str
    message: str


class RuleCount(Stored):
    rule: str
    action: str
    count: int
    examples: list[Example]


class GateExample(Stored):
    sample_id: str
    message: str


class Gate(Stored):
    name: str
    passed: bool
    waived: bool = False
    measured: float
    limit: float
    message: str
    complaints: list[str] | None = None  # For one of the config's `checks`: the first of the messages that it gave.
    measurable: bool = True  # False if what it had to compare with is lost.
    examples: list[GateExample] = []  # A few of the samples for which it failed.

    @property
    def figures(self) -> str:
        if not self.measurable:
            return "cannot compare"
        if self.complaints is not None:
            return counted(int(self.measured), "message")
        if self.name in ("max_new_classes", "max_moved", "freeze"):
            return f"{self.measured:,.0f}, limit {self.limit:g}"
        if self.name == "max_class_drift":
            return f"{self.measured:.3f}, limit {self.limit:g}"
        return f"{self.measured:.1%}, limit {self.limit * 100:g}%"


class SourceSummary(Stored):
    name: str
    path: str
    format: str
    layout: str
    records: int | None = None  # The first release did not store it.
    objects: dict[str, int] = {}  # By class.
    labelled: list[str] | None = None  # The classes that it labels. Release 0.2 did not store them.
    excluded: int = 0  # The samples that the config leaves out.
    assigned: int | None = None  # The samples that have no split from the source. Release 0.2 did not store it.
    annotations: int | None = None  # The objects that were read, whatever became of them.
    mask_values: dict[str, Any] | None = None  # What the pixels of its masks were taken to mean.
    pixel_range: tuple[float, float] | None = None  # The values of its deep images that became black and white.


class Losses(Stored):
    """How far each split and each source is below its highest count since the gate was last waived."""

    records: dict[str, int] = {}
    objects: dict[str, int] = {}


class Work(Stored):
    source_files_opened: int = 0
    shards_written: int = 0
    shards_reused: int = 0


class ValueChange(Stored):
    """One value that differs. An object that was added has no `old`, and one that was removed no `new`."""

    field: str
    of: str = ""  # The object's class.
    old: Any = None
    new: Any = None

    def __str__(self) -> str:
        old, new = (
            f"({', '.join(f'{edge:g}' for edge in value)})"
            if isinstance(value, list)
            else json.dumps(value, ensure_ascii=False)
            for value in (self.old, self.new)
        )
        if self.field == "image":
            return f"image: SHA-256 {self.old[:12]} to {self.new[:12]}"
        if self.field == "outline":
            return f"outline of {self.of}: {self.old or 'none'} to {self.new or 'none'}"
        if self.field.startswith("fields."):
            return f"{self.field.removeprefix('fields.')}{f' of {self.of}' * bool(self.of)}: {old} to {new}"
        if self.field == "object":
            given, text = (self.new, new) if self.old is None else (self.old, old)
            return f"{'added' if self.old is None else 'removed'} {self.of}" + f" at {text}" * isinstance(given, list)
        return f"{self.field}{f' of {self.of}' * bool(self.of)}: {old} to {new}"


class Change(Stored):
    kind: Literal["added", "removed", "moved", "changed"]
    sample_id: str
    split: str  # Where it is now or, if it was removed, where it was.
    detail: str = ""
    values: list[ValueChange] = []  # The first few, if the sample has changed.
    more: int = 0  # How many further values differ.


class Changes(Stored):
    """How the records differ from those of another version. A sample may be both moved and changed."""

    since: str
    added: int = 0
    removed: int = 0
    moved: int = 0
    changed: int = 0
    examples: list[Change] = []

    @property
    def counts(self) -> dict[str, int]:
        return {"added": self.added, "removed": self.removed, "moved": self.moved, "changed": self.changed}

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items() if count) or "no record differs"


class Summary(Document):
    status: Annotated[
        Literal["published", "unchanged", "held", "refused", "failed", "passed"],
        about("How it ended. Only a check ends as `passed`"),
    ]
    error: Annotated[str | None, about("Why it was refused, or failed")] = None
    exit_code: Annotated[int, about("The command's exit code")] = 0
    name: Annotated[str | None, about("The dataset's name")] = None
    version: Annotated[str | None, about("An opaque id, never reused")] = None
    path: Annotated[str | None, about("The version's folder")] = None
    task: Annotated[str | None, about(", ".join(f"`{task.name}`" for task in TASKS))] = None
    splits: Annotated[dict[str, int], about("Records, by split")] = {}
    split_digests: Annotated[
        dict[str, str], about("By split, a digest of its images and labels. Scores are comparable while it is the same")
    ] = {}
    shards: Annotated[dict[str, int], about("Shards, by split")] = {}
    shard_groups: Annotated[dict[str, list[int]], about("The shards in each sorted group, by split")] = {}
    shard_bytes: Annotated[dict[str, int], about("The shards' size, by split")] = {}
    shard_prefix: Annotated[str, about("What shard names begin with, under `profile: ssd`")] = ""
    image_sizes: Annotated[dict[str, tuple[int, int]], about("Height and width, by split, where all agree")] = {}
    max_objects: Annotated[int, about("The most objects in one record")] = 0
    classes: Annotated[list[ClassCount], about("Each class, with its objects by split")] = []
    texts: Annotated[dict[str, int], about("The captions, by split")] = {}
    fields: Annotated[list[FieldCount], about("Each field, with its type and its counts by split")] = []
    masks: Annotated[bool, about("Whether records have masks")] = False
    keypoints: Annotated[int, about("How many keypoints each object has")] = 0
    poses: Annotated[list[ClassPose], about("The keypoints' names, skeleton and mirror, for each class")] = []
    oriented: Annotated[bool, about("Whether records have corners")] = False
    outlines: Annotated[int, about("The written objects whose outline is in the manifest")] = 0
    input_images: Annotated[int, about("The images in the sources, which the manifest must account for")] = 0
    samples: Annotated[dict[str, int], about("Samples, by status")] = {status.value: 0 for status in Status}
    findings: Annotated[dict[str, int], about("Findings, by rule")] = {}
    rules: Annotated[list[RuleCount], about("Counts by rule and action, with the first few findings")] = []
    corrections: Annotated[dict[str, int], about("The corrections that were `applied`, are `done` or are `stale`")] = {}
    gates: Annotated[list[Gate], about("Each gate's verdict")] = []
    losses: Annotated[Losses, about("The records and objects that earlier builds have lost, which add up")] = Losses()
    changes: Annotated[Changes | None, about("The changes since the version that was current before")] = None
    new_suspects: Annotated[
        dict[str, int] | None, about("By rule, the suspects that the last audit did not have, if the build has run one")
    ] = None
    notes: Annotated[list[str], about("What a person should know, such as files that were left unused")] = []
    sources: Annotated[list[SourceSummary], about("What was detected")] = []
    work: Annotated[Work, about("What the build had to do")] = Work()
    started_at: Annotated[datetime | None, about("When it began, in UTC")] = None
    seconds: Annotated[float | None, about("How long it took")] = None
    config: Annotated[dict[str, Any], about("The resolved settings, without secrets")] = {}
    tools: Annotated[dict[str, str], about("The versions of Python and the main libraries")] = {}
    code_digest: Annotated[str, about("An opaque digest of Shardsmith's core and its decoders")] = ""
    inputs_digest: Annotated[str, about("An opaque digest. If it is the same, a build has nothing to do")] = ""
    content_digest: Annotated[str, about("A digest of each split's records, whatever their order and shard")] = ""
    results_digest: Annotated[str, about("An opaque digest. If it is the same, a build has nothing to publish")] = ""
    exclude_digest: Annotated[str, about("An opaque digest of the file that `exclude` names, if it names one")] = ""
    corrections_digest: Annotated[str, about("An opaque digest of the corrections, if there are any")] = ""
    memory_parts: Annotated[int, about("The number of files of the output's memory that the build wrote")] = 0
    files_digest: Annotated[str, about("An opaque digest, by which a build notices that a file has been lost")] = ""

    @model_validator(mode="before")
    @classmethod
    def _oriented_from_config(cls, given: Any) -> Any:
        """Up to release 0.2, only the setting told whether records have corners."""
        match given:
            case {"config": {"output": {"oriented": True}}} if "oriented" not in given:
                return given | {"oriented": True}
        return given

    @property
    def pixel_ranges(self) -> dict[str, tuple[float, float]]:
        return {one.name: one.pixel_range for one in self.sources if one.pixel_range}

    @property
    def objects_by_split(self) -> Counter[str]:
        """The number of objects in each split, whether they have classes or texts."""
        return sum((Counter(one.objects) for one in self.classes), Counter(self.texts))

    @property
    def labelled(self) -> dict[str, list[int]]:
        """The ids of the classes that each source labels. If they were not stored, those of the classes that it has."""
        ids = {one.name: one.id for one in self.classes}

        def names(source: SourceSummary) -> Iterable[str]:
            if source.labelled is not None:
                return source.labelled
            return source.objects if self.sources[1:] and source.records is not None else ids

        return {one.name: sorted(ids[name] for name in names(one) if name in ids) for one in self.sources}

    @property
    def is_partly_labelled(self) -> bool:
        """Whether some source does not label every class."""
        return any(len(ids) < len(self.classes) for ids in self.labelled.values())

    def field_types(self, of: str) -> dict[str, str]:
        """The type of each field of the `samples` or of the `objects`, by name."""
        return {one.name: one.type for one in self.fields if one.of == of}

    @property
    def folder(self) -> VersionFolder:
        return VersionFolder(str(self.path), self.shard_prefix)

    @property
    def groups(self) -> dict[str, list[int]]:
        """The number of shards in each group, by split. In format 1, each split is one group."""
        return {split: self.shard_groups.get(split, [count]) for split, count in self.shards.items()}

    @property
    def record_schema(self) -> Schema:
        class_ids, output = {one.name: one.id for one in self.classes}, self.config["output"]
        options = (self.masks, self.keypoints, output["profile"] == "ssd", self.oriented)
        return Schema(task_named(self.task), class_ids, *options)

    @property
    def seed(self) -> int:
        return int(self.config["output"]["seed"])
