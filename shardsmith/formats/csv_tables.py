"""Finds the tables of a source, and decides which of them hold labels, and for which reader."""

import re
from collections.abc import Iterable, Iterator, Mapping

from shardsmith.config.model import Source
from shardsmith.config.values import Column
from shardsmith.formats.class_columns import ONLY_CLASS
from shardsmith.formats.csv_columns import (
    NO_CLASSES,
    Table,
    find_table,
    is_file_name,
    is_sample_submission,
)
from shardsmith.formats.layout import ReaderContext
from shardsmith.io.files import read_range
from shardsmith.model.samples import (
    File,
    LabelKind,
)
from shardsmith.strings import names
from shardsmith.strings.text import decode_head, quoted, some

_HEAD_BYTES = 256 << 10
_PREDICTIONS = re.compile("submission|prediction", re.IGNORECASE)
NOT_LABELS = "its name says that it holds predictions or placeholders"


def tables_in(files: Iterable[File], source: Source, context: ReaderContext | None = None) -> dict[str, Table]:
    """The files that hold a table about images, by path. With a `context`, its task may ask for captions."""
    found, chosen = {}, chosen_columns(source, context) if context else source.columns
    for file in files:
        head = decode_head(read_range(file, 0, _HEAD_BYTES), source.encoding)
        if file.size > _HEAD_BYTES:  # The last row is cut short.
            head = head.rpartition("\n")[0] or head
        if table := find_table(head, chosen, is_separated=bool(source.label_separator)):
            found[file.path] = table
    return found


def chosen_columns(source: Source, context: ReaderContext) -> dict[Column, str]:
    """The source's `columns`. They have the role `caption` whenever the task needs captions."""
    return {"caption": "", **source.columns} if context.wants(LabelKind.TEXTS) else source.columns


def hugging_face_tables(tables: Mapping[str, Table], source: Source) -> set[str]:
    """The tables that belong to the Hugging Face reader and not to the CSV reader. Both readers call this."""
    found = {path for path, table in tables.items() if is_metadata(path, table)}
    is_ours = any(len(tables[path].box) > 1 or tables[path].one_hot for path in found)
    return found if source.format == "huggingface" or not (source.format or is_ours) else set()


def is_metadata(path: str, table: Table) -> bool:
    return names.name_of(path).lower() == "metadata.csv" and any(map(is_file_name, table.header))


def kind_of_labels(table: Table) -> LabelKind:
    if table.captions:
        return LabelKind.TEXTS
    return LabelKind.SHAPES if table.box or table.may_have_boxes else LabelKind.TAGS


def is_test_set(path: str, fault: str) -> bool:
    return fault == NO_CLASSES and names.split_of_file(path) == "test"


def with_faults(tables: dict[str, Table], source: Source, context: ReaderContext) -> dict[str, Table]:
    """Marks the tables that hold no labels, to judge by their names and by the other tables."""

    def is_not_labels(path: str) -> bool:
        name = names.name_of(path)
        return is_sample_submission(path) or bool(_PREDICTIONS.search(name) and not source.annotations)

    others = [table for path, table in tables.items() if not is_not_labels(path)]
    has_named_class = any(not (table.is_class_guessed or table.fault) for table in others if not table.captions)
    headers = {frozenset(table.header) for table in others}
    has_box_classes = any(table.box and "label" in table.columns for table in others)
    found = dict(tables)
    for path, table in tables.items():
        is_named = "label" in table.columns and not table.is_class_guessed
        lacks_columns = not is_named and any(set(table.header) < header for header in headers)
        if is_not_labels(path):
            found[path] = table._replace(fault=NOT_LABELS, choices=())
        elif table.captions:
            continue
        elif table.box:
            if has_box_classes and "label" not in table.columns and not table.fault:
                found[path] = table._replace(fault=NO_CLASSES)
        elif (table.is_class_guessed and has_named_class) or (
            lacks_columns and names.split_of_file(path) == "test" and not (table.one_hot and _are_marks_only(others))
        ):
            found[path] = table._replace(fault=NO_CLASSES, choices=())
        elif table.one_hot and context.task and not context.task.has_one_label:
            found[path] = table._replace(fault="", choices=())  # The task shows that the marks are classes.
    return found


def _are_marks_only(tables: Iterable[Table]) -> bool:
    return not any("label" in table.columns or table.choices for table in tables)


def notes_on(table: Table) -> Iterator[str]:
    if table.is_class_guessed:
        heading = table.header[table.columns["label"]]
        yield f"The column {quoted(heading)} is taken for the class. `columns:` can name another."
    if "label" not in table.columns and not table.captions:
        taken = {*table.columns.values(), *table.one_hot}
        if table.box:
            yield f"The table has no column of classes, so every box has the class {quoted(ONLY_CLASS)}."
        if unused := [quoted(one) for at, one in enumerate(table.header) if one and at not in taken]:
            yield f"The columns {some(unused, 8)} are fields. If one is the class, `columns:` can name it."
