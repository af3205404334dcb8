"""The samples of a filter or a selection: as a CSV file of their findings, and as a list for `exclude`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from shardsmith.browse.index import Index
from shardsmith.browse.query import Query
from shardsmith.browse.version import Version
from shardsmith.errors import ShardsmithError
from shardsmith.io import storage
from shardsmith.records import manifest
from shardsmith.rules.selection import NAMED
from shardsmith.strings.text import decode, printable
from shardsmith.versions.findings import findings_of

Chosen = dict[str, dict[int | None, str]]
"""By sample id, the note for each chosen object. None stands for the whole sample."""


def chosen_in(form: Mapping[str, list[str]]) -> Chosen:
    """The selection in a posted form.

    `id` holds a sample's id, and `object` holds `INDEX:ID`. The note for either is in the field `note VALUE`.
    """
    chosen: Chosen = defaultdict(dict)
    for value in form.get("id", ()):
        chosen[value][None] = "".join(form.get(f"note {value}", ()))
    for value in form.get("object", ()):
        index, _, sample_id = value.partition(":")
        with suppress(ValueError):
            chosen[sample_id][int(index)] = "".join(form.get(f"note {value}", ()))
    return chosen


def exclude_lines(version: Version, index: Index, rows: np.ndarray) -> Iterator[bytes]:
    """A list for `exclude` with these samples. It will replace the config's list, whose entries come first."""
    earlier = list(_excluded(version))
    yield from (f"{line}\n".encode() for line in earlier)
    known = set(map(str.strip, earlier))
    for _, ids in index.by_part(rows):
        yield "".join(f"{line}\n" for line in map(printable, ids.to_pylist()) if line not in known).encode()


def _excluded(version: Version) -> Iterator[str]:
    """The entries of the config's `exclude`. If its file cannot be read, the ids of the samples that it excluded."""
    if not isinstance(given := version.summary.config["exclude"], str):
        return map(printable, given)
    try:
        return iter(decode(storage.read(given), "utf-8", given).splitlines())
    except ShardsmithError:
        found = findings_of(version.summary, "excluded")
        return (printable(row["sample_id"]) for row in found if row["message"] == NAMED)


def finding_rows(version: Version, index: Index, rows: np.ndarray, query: Query) -> Iterator[dict[str, Any]]:
    def is_wanted(row: dict[str, Any]) -> bool:
        return all(row[name] in (getattr(query, name) or [row[name]]) for name in ("rule", "action"))

    if not replace(query, rule=(), action=()).is_filtered:  # Some findings have no sample.
        yield from filter(is_wanted, findings_of(version.summary))
        return
    for part, ids in index.by_part(rows):
        yield from filter(is_wanted, manifest.rows_for(version.table("findings", part), ids.to_pylist()))


def chosen_rows(version: Version, index: Index, chosen: Chosen) -> Iterator[dict[str, Any]]:
    """The CSV rows for a selection: the findings of each chosen sample, and a row with each note.

    A chosen object, or a chosen sample with no findings, gets a row even if it has no note.
    """
    for part, ids in index.by_part(index.rows_of(list(chosen))):
        for sample in (version.sample(part, sample_id) for sample_id in ids.to_pylist()):
            row, notes = sample.states.row, chosen[sample.states.row["sample_id"]]
            own = {"file": row["annotation"] or row["filename"], "sample_id": row["sample_id"]}
            if None in notes:
                yield from sample.findings
                yield from [own | {"message": notes[None] or "chosen by eye"}] * bool(
                    notes[None] or not sample.findings
                )
            for item in (item for item in sample.states.objects if item["object_index"] in notes):
                name, note = item["text"] or item["label"], notes[item["object_index"]] or "chosen by eye"
                yield own | {"location": item["location"], "message": f"{name}: {note}"}
