"""Reads a split list, which is a text file or a table."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardsmith.config.model import Source
from shardsmith.formats.csv_columns import Table
from shardsmith.formats.csv_rows import data_rows
from shardsmith.formats.split_columns import split_in
from shardsmith.io.files import read_file
from shardsmith.model.samples import File, ListEntry
from shardsmith.strings import names
from shardsmith.strings.text import decode, normal_path

# Lists made for Darknet or PaddleDetection give the image's path, and then more columns.
IMAGE_PATH = re.compile(rf".*?\.(?:{'|'.join(names.IMAGE_FORMATS)})(?=\s|$)", re.IGNORECASE)


class SplitList(NamedTuple):
    splits: tuple[str, ...]  # Only a table has more than one.
    root: str  # The folder below which the listed samples lie.
    secondary: bool = False
    table: Table | None = None


def list_entries(file: File, listed: SplitList, source: Source) -> Iterator[ListEntry]:
    if listed.table:
        for number, name, split in listed_rows(file, listed.table, source):
            if steps := _steps_of(names.stem_of(normal_path(name))):
                may_be_header = number == 1
                yield ListEntry(source.name, listed.root, steps, split, file.path, number, False, may_be_header)
        return
    for number, line in enumerate(decode(read_file(file), source.encoding, file.path).splitlines(), 1):
        if not (line := normal_path(line.strip())):
            continue
        path = names.stem_of(match[0] if (match := IMAGE_PATH.match(line)) else line)
        # Numbers at the end may be columns, or part of the name.
        bare = path if match or len(path.split()) == 1 else re.sub(r"(?:\s-?\d{1,9}|\s){1,40}$", "", path)
        is_optional = listed.secondary or line.startswith("#") or bare != path
        for name in {path, bare}:
            is_secondary = listed.secondary or name != path
            if steps := _steps_of(name):
                yield ListEntry(
                    source.name, listed.root, steps, listed.splits[0], file.path, number, is_secondary, is_optional
                )


def _steps_of(path: str) -> tuple[str, ...]:
    return tuple(step for step in path.split("/") if step not in ("", ".", ".."))


def listed_rows(file: File, table: Table, source: Source) -> Iterator[tuple[int, str, str]]:
    """The line, the image and the split of each row."""
    column, own = table.columns.get("split"), names.split_of_file(names.name_of(file.path))
    text = decode(read_file(file), source.encoding, file.path)
    for line, cells in data_rows(io.StringIO(text, newline=None), table, file):
        split = (column is not None and split_in(table.header[column], cells[column])) or own
        if split and (name := cells[table.columns["filename"]]):
            yield line, name, split
