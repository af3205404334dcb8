"""Hugging Face datasets: a folder of images with a file of metadata, or Parquet files that hold the images."""

import io
import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import box_layouts, huggingface_files, values
from shardsmith.formats.class_columns import literal
from shardsmith.formats.csv_columns import Table, is_file_name
from shardsmith.formats.csv_rows import data_rows, excess_cells
from shardsmith.formats.csv_tables import hugging_face_tables, tables_in
from shardsmith.formats.huggingface_columns import (
    SAMPLE_ROWS,
    choose_columns,
    evidence_in,
    with_box_layout,
    with_multi_hot,
)
from shardsmith.formats.huggingface_parquet import class_names, find_parquet, metadata_schema, parquet_rows
from shardsmith.formats.huggingface_rows import Columns, Row, annotation_of, further_cells, numbered_classes
from shardsmith.formats.layout import AmbiguousError, Choice, Layout, ReaderContext
from shardsmith.formats.limits import name_fault
from shardsmith.formats.named_images import clean_path, survey
from shardsmith.formats.row_fields import object_columns, with_row_fields
from shardsmith.formats.split_columns import split_in
from shardsmith.formats.whole_files import WholeFileLayout, other_splits_files, shared_fields
from shardsmith.io.files import read_file, read_range
from shardsmith.model.samples import Annotation, ClassTable, Entry, File, OrphanAnnotation
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import decode, decode_head, quoted, some

_HEAD_BYTES = 64 << 10
_FAULT = "\0"  # The key under which a CSV row holds its fault. No heading equals it.


@dataclass(frozen=True, kw_only=True)
class MetadataLayout(WholeFileLayout):
    image_column: str
    columns: Columns
    headers: dict[str, Table]  # By the path of a CSV file.
    patterns: tuple[tuple[str, str | None], ...]  # The card's globs, each with its split.

    def entries(self, file: File) -> Iterator[Entry]:
        found: dict[tuple[str, str | None], list[Annotation]] = {}  # An image may have several rows.
        further: dict[tuple[str, str | None], list[tuple[int, Row]]] = defaultdict(list)
        for line, row in _rows(file, self.headers.get(file.path), self.source, self.context):
            if not (name := values.name(row.get(self.image_column))):
                yield OrphanAnnotation(f"the row has no `{self.image_column}`", file.path, line)
            elif _FAULT in row:
                found.setdefault((name, None), []).append(Annotation(file.path, fault=f"line {line}: {row[_FAULT]}"))
            elif annotation := annotation_of(row, line, self.columns, file, self.context):
                title = values.name(row.get(self.columns.split))
                if fault := name_fault("split name", title, self.context.limits):
                    annotation, title = msgspec.structs.replace(annotation, fault=fault), ""
                found.setdefault(key := (name, split_in(self.columns.split, title)), []).append(annotation)
                further[key].append((len(annotation.objects), further_cells(row, self.columns, self.image_column)))
        by_folder = huggingface_files.splits_by_names({_in_folder(name) for name, _ in found})
        labels, is_csv = set[str](), file.path in self.headers
        of_objects = object_columns(further.values(), has_shapes=self.columns.is_loose)
        for (name, split), annotations in found.items():
            objects = tuple(item for one in annotations for item in one.objects)
            labels.update(item.label for item in objects)
            annotation = msgspec.structs.replace(max(annotations, key=lambda one: one.fault), objects=objects)
            annotation = with_row_fields(annotation, further[name, split], of_objects, is_untyped=is_csv)
            sample = self.sample_for(name, annotation, split)
            if not sample.splits:  # One file describes the images of several splits.
                own = huggingface_files.split_by_patterns(sample.filename, self.patterns) or by_folder[_in_folder(name)]
                sample = self.sample_for(name, annotation, own)
            yield sample
        yield from numbered_classes(labels, self.columns, self.context)

    def annotation_key_parts(self, path: str) -> object:
        return (
            super().annotation_key_parts(path),
            self.image_column,
            self.columns,
            self.headers.get(path),
            self.patterns,
        )


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    files, headers = _metadata_files(tree, source, context)
    if not files:
        return find_parquet(tree, source, context)
    subsets = huggingface_files.subsets_of([file.path for file in files], tree, source, context)
    first = next(iter(subsets.values())).splits
    files = [file for file in files if file.path in first]

    def rows_of(file: File) -> Iterator[Row]:
        return (row for _, row in _rows(file, headers.get(file.path), source, context))

    heads = {file: list(itertools.islice(rows_of(file), max(8, 4 * SAMPLE_ROWS // len(files)))) for file in files}
    rows = [row for head in heads.values() for row in head]
    subset = huggingface_files.only_subset(subsets, source, len(rows), None)
    image = _image_column(rows, source)
    surveys = [survey(file, (values.name(row.get(image)) for row in rows_of(file))) for file in files]
    labelled = sum(one.paths.size for one in surveys)
    rows = [
        {key: value for key, value in row.items() if key not in (image, _FAULT) and not is_file_name(key)}
        for row in rows
    ]
    columns = choose_columns(rows, (), source, context, labelled)
    fields = shared_fields(f"Hugging Face, {columns}", columns.label_kind, surveys, tree, source, context)
    fields["splits"] = {path: subset.splits[path] for path in fields["splits"]}

    def evidence() -> Iterator[box_layouts.Evidence]:
        images: dict[str, box_layouts.Evidence] = {}
        for file, row in ((file, row) for file, head in heads.items() for row in head):
            boxes, size = evidence_in(row, columns)
            path = names.join(fields["bases"].get(file.path) or "", clean_path(values.name(row.get(image))))
            if boxes:
                images[path] = [*images.get(path, ((), None))[0], *boxes], size
        yield from box_layouts.with_sizes(images, tree, fields["scope"])

    columns = with_box_layout(columns, rows, evidence(), source, fields["labelled"])
    if columns.captions:
        return MetadataLayout(
            **fields,
            side_files=frozenset(filter(None, [subset.card])),
            image_column=image,
            columns=columns,
            headers=headers,
            patterns=subset.patterns,
        )
    known = next(filter(None, (class_names(file, columns, context) for file in files if _is_parquet(file))), {})
    known = known or huggingface_files.names_on_card(subset.features, columns.labels, columns.category)
    columns = with_multi_hot(columns, rows, is_class_label=bool(known))
    table = None if known or context.class_names else huggingface_files.nearest("id2label.json", first, tree)
    known = known or huggingface_files.id2label(table, source, context)
    layout = MetadataLayout(
        **fields,
        side_files=frozenset(filter(None, (subset.card, table.path if table else ""))),
        is_class_guessed=columns.is_guessed,
        image_column=image,
        columns=columns._replace(class_names=known or context.class_names),
        headers=headers,
        patterns=subset.patterns,
    )
    return replace(layout, tables=(ClassTable("", known),)) if known else layout


def _metadata_files(tree: Tree, source: Source, context: ReaderContext) -> tuple[list[File], dict[str, Table]]:
    """The files of metadata, and the headers of those that are CSV."""
    files = sorted(tree.files_of("jsonl", "csv", "parquet"), key=lambda file: file.path)
    files = [file for file in files if names.name_of(file.path).lower().startswith("metadata.")]
    tables = tables_in([file for file in files if names.kind_of(file.path) == "csv"], source, context)
    headers = {path: tables[path] for path in hugging_face_tables(tables, source)}

    def names_images(file: File) -> bool:
        if names.kind_of(file.path) == "jsonl":
            return 'file_name"' in decode_head(read_range(file, 0, _HEAD_BYTES), source.encoding)
        return any(map(is_file_name, metadata_schema(file).names)) if _is_parquet(file) else file.path in headers

    ours = list(filter(names_images, files))
    ours += other_splits_files(files, [file.path for file in ours])
    headers |= {file.path: tables[file.path] for file in ours if file.path in tables}
    return sorted(ours, key=lambda file: file.path), headers


def _image_column(rows: Sequence[Row], source: Source) -> str:
    headings = list(dict.fromkeys(key for row in rows for key in row))
    usual = [one for one in (source.columns.get("filename"), "file_name", "image_file_name") if one in headings]
    found = usual[:1] or [one for one in headings if is_file_name(one)]
    if len(found) > 1:
        raise AmbiguousError(
            f"each of the columns {some(map(quoted, found))} names images.",
            [Choice({"columns": {**source.columns, "filename": one}}, f"the column {quoted(one)}") for one in found],
            len(rows),
        )
    return found[0] if found and found[0] else "file_name"


def _in_folder(name: str) -> str:
    """The path of a metadata file in the image's folder, so that a split is taken from the folder and not the name."""
    return posixpath.join(names.folder_of(clean_path(name)), "metadata.csv")


def _is_parquet(file: File) -> bool:
    return names.kind_of(file.path) == "parquet"


def _rows(file: File, table: Table | None, source: Source, context: ReaderContext) -> Iterator[tuple[str, Row]]:
    if _is_parquet(file):
        yield from ((f"#{number}", row) for number, row in enumerate(parquet_rows(file, context)))
        return
    lines = io.StringIO(decode(read_file(file), source.encoding, file.path), newline=None)
    if table:
        for line, cells in data_rows(lines, table, file):
            row = {key: _cell(cell.strip()) for key, cell in zip(table.header, cells, strict=False)}
            yield str(line), row | {_FAULT: fault} if (fault := excess_cells(cells, table)) else row
    elif names.kind_of(file.path) == "csv":
        raise DataError(f"{file.path} has no header like that of the other splits' files. Mend it, or remove it.")
    for line, content in enumerate(() if table else lines, 1):
        if content.strip():
            row = load_json(content.encode(), "utf-8", f"{file.path}:{line}", context.limits.nesting)
            if not isinstance(row, dict):
                raise DataError(f"{file.path}:{line}: the line is not a JSON object. Mend it there.")
            yield str(line), row


def _cell(text: str) -> Any:
    """A whole number, a list or a mapping, or else the text. pandas writes 1.0 in a column that has gaps."""
    number = re.fullmatch(r"(0|-?[1-9][0-9]{0,8})(\.0)?", text)
    return int(number[1]) if number else literal(text)
