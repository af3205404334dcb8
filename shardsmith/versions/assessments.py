"""What is stored beside a version once it is published: its audit, and the runs of models that were scored on it.

Each has a folder, in which the JSON document is written last. The folders go when their version does.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import pyarrow as pa

from shardsmith.errors import ConfigError, MissingFileError
from shardsmith.io import paths, storage
from shardsmith.io.parquet import parquet_bytes, read_table
from shardsmith.records.manifest import EDGES
from shardsmith.versions import documents
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.documents import Document, Stored
from shardsmith.versions.opening import output_of
from shardsmith.versions.summary import Summary

_TEXT, _FLOAT = pa.string(), pa.float64()
_PLACE = {"sample_id": _TEXT, "object_index": pa.int64()}
_BOX = dict.fromkeys(EDGES, _FLOAT)

# In each table, `part` names the files of the manifest that have the sample.
SUSPECTS = pa.schema(
    {
        **_PLACE,
        "rule": _TEXT,
        "score": _FLOAT,
        **dict.fromkeys(("label", "suggested_label", "twin_id", "run", "message"), _TEXT),
        **_BOX,
        "part": _TEXT,
    }
)
OUTCOMES = pa.schema(
    {**_PLACE, **dict.fromkeys(("outcome", "label", "predicted"), _TEXT), "score": _FLOAT, **_BOX, "part": _TEXT}
)
SIMILAR = pa.schema({"sample_id": _TEXT, "other_id": _TEXT, "other_part": _TEXT, "similarity": _FLOAT})
MASKS = pa.schema({"sample_id": _TEXT, "png": pa.binary()})

RUN_NAME = re.compile(r"\w[\w.-]{0,59}", re.ASCII)
Measures = dict[str, int | float | None]


class Audit(Document):
    version: str
    model: str
    model_digest: str
    created_at: datetime
    pictures: int
    labels: int
    embedded: int  # The pictures and objects that the cache did not have.
    suspects: dict[str, int]  # By rule.
    new_suspects: dict[str, int]  # By rule, the suspects that the previous version's audit did not have.
    notes: list[str] = []


class Confusion(Stored):
    """A cell of the confusion matrix. `label` is None for false positives, and `predicted` is None for misses."""

    label: str | None
    predicted: str | None
    count: int


class Run(Document):
    name: str
    version: str
    split: str
    split_digest: str
    created_at: datetime
    predictions: str
    images: int
    measures: Measures  # The first is the task's main one.
    classes: dict[str, Measures]
    fields: dict[str, dict[str, Measures]]
    confusion: list[Confusion]
    suspects: dict[str, int]

    @property
    def key(self) -> str:
        """The name of the run's folder. It includes the split, since one model may be scored on several."""
        return f"{self.name}.{self.split}"


class Assessments:
    """The audit and the runs of one version. A copy of a version's folder has none."""

    def __init__(self, out: str | None, version: str) -> None:
        self._out, self._version = out, version
        self._folder = paths.assessments_folder(out, version) if out else None

    @classmethod
    def of(cls, summary: Summary) -> "Assessments":
        return cls(output_of(summary), str(summary.version))

    @property
    def out(self) -> str:
        if self._out is None:
            raise ConfigError("This is a copy of a version, and results are kept in its output. Name that folder.")
        return self._out

    def audit(self) -> Audit | None:
        return self._document(Audit, "audit/audit.json")

    def runs(self) -> list[Run]:
        keys = storage.folders(f"{self._folder}/runs") if self._folder else ()
        found = (self._document(Run, f"runs/{key}/run.json") for key in keys)
        return sorted(filter(None, found), key=lambda run: run.created_at)

    def suspects(self) -> pa.Table:
        """The suspects of the audit and of all runs, the worst first."""
        folders = [*["audit"] * bool(self.audit()), *(f"runs/{run.key}" for run in self.runs())]
        whole = pa.concat_tables([SUSPECTS.empty_table(), *(self.table(f"{one}/suspects") for one in folders)])
        return whole.sort_by([("score", "descending"), ("sample_id", "ascending"), ("object_index", "ascending")])

    def table(self, name: str) -> pa.Table:
        return read_table(f"{self._folder}/{name}.parquet")

    def save(self, document: Audit | Run, tables: Iterable[tuple[str, pa.Table]]) -> None:
        """Replaces an earlier audit, or an earlier run of that name and split."""
        folder = paths.assessments_folder(self.out, self._version)
        folder, name = (
            (f"{folder}/runs/{document.key}", "run") if isinstance(document, Run) else (f"{folder}/audit", "audit")
        )
        storage.remove_file(f"{folder}/{name}.json")
        for stem, table in tables:
            storage.write(f"{folder}/{stem}.parquet", [parquet_bytes(table)])
        storage.write(f"{folder}/{name}.json", [document.to_bytes()])
        if self._version not in read_catalog(self.out).ids:
            sweep(self.out)
            raise ConfigError(f"Version {self._version} was removed meanwhile, so its results were not kept.")

    def _document(self, kind: type[documents.D], name: str) -> documents.D | None:
        try:
            uri = f"{self._folder}/{name}"
            return documents.parse(kind, storage.read(uri), uri) if self._folder else None
        except MissingFileError:
            return None


def as_table(schema: pa.Schema, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """The rows as a table. A column that a row lacks is null."""
    return pa.Table.from_pylist(list(rows), schema)


def counts_by_rule(suspects: pa.Table) -> dict[str, int]:
    return dict(sorted((one["values"], one["counts"]) for one in suspects["rule"].value_counts().to_pylist()))


def all_runs(out: str) -> list[Run]:
    """The runs on all of an output's versions, the oldest first."""
    versions = set(read_catalog(out).ids).intersection(storage.folders(paths.assessments_root(out)))
    return sorted((run for one in versions for run in Assessments(out, one).runs()), key=lambda run: run.created_at)


def sweep(out: str) -> None:
    """Removes the results of the versions that are gone."""
    if found := set(filter(paths.start_of, storage.folders(paths.assessments_root(out)))):
        for version in found.difference(read_catalog(out).ids):
            storage.remove(paths.assessments_folder(out, version))


def erase_sent(out: str, is_sample: Callable[[str, str], bool]) -> None:
    """Removes the labels that were sent to labellers for a sample. `is_sample` gets an id and an image's digest."""
    for entry in list(storage.walk(paths.sent_folder(out))):
        with suppress(MissingFileError, ValueError):
            sent = json.loads(storage.read(entry.uri))
            if is_sample(sent["sample_id"], sent["image"]):
                storage.remove_file(entry.uri)
