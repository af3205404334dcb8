"""Findings as a CSV file, for those who mend labels."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from shardsmith.records import manifest
from shardsmith.strings.text import printable
from shardsmith.versions.filters import matching_ids
from shardsmith.versions.summary import Summary

COLUMNS = {
    "file": "file",
    "line": "location",
    "problem": "message",
    "rule": "rule",
    "action": "action",
    "sample_id": "sample_id",
}


def findings_of(summary: Summary, rule: str | None = None, where: str | None = None) -> Iterator[dict[str, Any]]:
    """A build's findings as rows: all, or only those of one `rule`, or of the samples that pass the filter `where`."""
    folder = summary.folder
    rows = manifest.rows_of(folder, "findings")
    if where is not None:
        parts = set(manifest.parts_of(folder, "findings"))
        passing = matching_ids(summary, where, sorted(manifest.parts_of(folder, "samples")))
        rows = (
            row
            for part, samples in passing
            if part in parts
            for row in manifest.rows_for(manifest.read_part(folder, "findings", part), samples["sample_id"].to_pylist())
        )
    return (row for row in rows if rule in (None, row["rule"]))


def as_csv(findings: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """Yields the lines of the CSV file. It begins with a byte order mark, so that Excel reads it as UTF-8."""
    yield "\N{ZERO WIDTH NO-BREAK SPACE}".encode() + csv_line(COLUMNS)
    yield from (csv_line(row.get(column) or "" for column in COLUMNS.values()) for row in findings)


def csv_line(cells: Iterable[str | float]) -> bytes:
    """One line of CSV, with an apostrophe before any text that a spreadsheet would take for a formula.

    That includes text after a semicolon, since some spreadsheets cut cells there.
    """
    safe = (
        re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", printable(cell)) if isinstance(cell, str) else cell for cell in cells
    )
    csv.writer(text := io.StringIO()).writerow(safe)
    return text.getvalue().encode()
