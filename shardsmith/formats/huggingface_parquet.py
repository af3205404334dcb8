"""Hugging Face's Parquet files, which hold the images themselves."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import box_layouts, huggingface_files, mask_values, values
from shardsmith.formats.fields import fields_of
from shardsmith.formats.huggingface_columns import (
    SAMPLE_ROWS,
    choose_columns,
    evidence_in,
    with_box_layout,
    with_multi_hot,
)
from shardsmith.formats.huggingface_rows import Columns, annotation_of, class_names_in, further_cells, numbered_classes
from shardsmith.formats.layout import GET_AGAIN, Layout, ReaderContext, Role, UnusableError
from shardsmith.formats.mask_sizes import Size, embedded_sizes, size_of, wrong_size
from shardsmith.formats.mask_tables import MaskTable
from shardsmith.formats.split_columns import split_in
from shardsmith.formats.values import mapping
from shardsmith.images import class_masks
from shardsmith.images.fetch import read_image
from shardsmith.io.files import FileStream, check_expansion
from shardsmith.model.samples import (
    NO_ANNOTATION,
    Annotation,
    ClassTable,
    Embedded,
    Entry,
    File,
    LabelKind,
    ListedSample,
)
from shardsmith.sources.tree import Tree
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import normal_path, some

_BATCH_ROWS = 64


@dataclass(frozen=True, kw_only=True)
class ParquetLayout(Layout):
    splits: dict[str, str | None]  # By the path of a file to read.
    image_column: str
    columns: Columns
    other_names: dict[str, dict[int, str]]  # By the path of a file that numbers its classes in its own way.

    def role(self, path: str) -> Role | None:
        return Role.LABELS if path in self.splits else None

    def parse(self, file: File) -> Iterator[Entry]:
        """Yields a sample for each row. Images are copied to a scratch file, since one row cannot be read alone."""
        rows: list[tuple[dict[str, Any], dict[str, tuple[int, int]]]] = []

        def pictures() -> Iterator[bytes]:
            offset = 0
            for row in parquet_rows(file, self.context):
                rows.append((row, spans := {}))
                for column in (self.image_column, self.columns.labels):
                    if isinstance(content := mapping(row.get(column)).pop("bytes", None), bytes):
                        spans[column], offset = (offset, len(content)), offset + len(content)
                        yield content

        pack = self.scratch_copy(file, pictures())
        labels: set[str] = set()
        is_one_split = len(set(self.splits.values())) == 1
        for number, (row, spans) in enumerate(rows):
            inside = {column: Embedded(pack, span[1], span, is_bare=True) for column, span in spans.items()}
            annotation = self._annotation(row, f"#{number}", inside, file)
            if self.mask_values:
                yield from mask_values.numbered_classes(annotation, self.mask_values)
            name = normal_path(str(mapping(row.get(self.image_column)).get("path") or ""))
            further = further_cells(row, self.columns, self.image_column)
            fields = fields_of(further, [key for key, cell in further.items() if "path" in mapping(cell)])
            annotation = replace(annotation or NO_ANNOTATION, record_filename=name, fields=fields)
            labels.update(item.label for item in annotation.objects)
            # If the files are all of one split, a column may give the splits.
            title = values.name(row.get(self.columns.split)) if is_one_split else ""
            split = (title and split_in(self.columns.split, title)) or self.splits[file.path]
            image = inside.get(self.image_column)
            yield ListedSample(self.source.name, f"{file.path}#{number}", (split,) if split else (), image, annotation)
        if not (self.mask_values or self.columns.class_names):
            yield from numbered_classes(labels, self.columns, self.context)

    def _annotation(
        self, row: dict[str, Any], location: str, inside: dict[str, Embedded], file: File
    ) -> Annotation | None:
        if not self.mask_values:
            columns = self.columns._replace(class_names=self.other_names.get(file.path, self.columns.class_names))
            return annotation_of(row, location, columns, file, self.context)
        if (mask := inside.get(self.columns.labels)) is None:
            return None
        content = read_image(mask, "utf-8", self.context.limits)
        wrong = wrong_size(content, self._image_sizes(inside), self.source)
        found = class_masks.measured(content, mask, file.path, self.mask_values.reading, self.context.limits, wrong)
        return mask_values.annotation_of(found, self.mask_values)

    def _image_sizes(self, inside: dict[str, Embedded]) -> Iterator[Size | None]:
        if image := inside.get(self.image_column):
            yield size_of(read_image(image, "utf-8", self.context.limits))


def find_parquet(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    schemas, sizes = {}, {}
    for file in sorted(tree.files_of("parquet"), key=lambda file: file.path):
        with _opened(file) as table:
            if any(map(_is_picture, table.schema_arrow)):
                schemas[file], sizes[file.path] = table.schema_arrow, table.metadata.num_rows
    if not schemas:
        return None
    subsets = huggingface_files.subsets_of(sizes, tree, source, context)
    count = max(sum(sizes[path] for path in one.splits) for one in subsets.values())
    subset = huggingface_files.only_subset(subsets, source, count, None)
    schemas = {file: schema for file, schema in schemas.items() if file.path in subset.splits}
    first, schema = max(schemas.items(), key=lambda item: len(item[1]))  # A test split may lack the labels.
    image, masks = _image_and_masks(schema, next(parquet_rows(first, context), {}), context)
    rows = [{one.name: _blank(one.type) for one in schema if not _is_picture(one)}]
    for file in {subset.splits[file.path]: file for file in reversed(schemas) if sizes[file.path]}.values():
        others = [one.name for one in schemas[file] if not _is_picture(one)]
        rows += itertools.islice(parquet_rows(file, context, others), SAMPLE_ROWS if others else 0)
    columns = choose_columns(rows, masks, source, context, count)
    known = {file: class_names(file, columns, context) for file, one in schemas.items() if columns.labels in one.names}
    declared = known.get(first, {})
    other_names = {file.path: own for file, own in known.items() if own != declared}
    if other := next((path for path, own in other_names.items() if not (own and declared)), None):
        raise UnusableError(
            f"only one of {first.path} and {other} names its classes. Save both with the same features.",
            count,
            columns.label_kind,
        )
    columns = with_multi_hot(columns, rows, is_class_label=bool(declared))
    columns = with_box_layout(columns, rows, _evidence(list(known), image, columns, context), source, count)
    own_table = _mask_table(schema, first) if columns.label_kind is LabelKind.MASKS else None
    is_named = declared or own_table or context.class_names
    side_file = None if is_named else huggingface_files.nearest("id2label.json", subset.splits, tree)
    declared = declared or huggingface_files.id2label(side_file, source, context)
    joined = dict.fromkeys(name for own in (declared, *other_names.values()) for name in own.values())
    tables, meaning = (ClassTable("", dict(enumerate(joined)) if other_names else declared),) * bool(declared), None
    if columns.label_kind is LabelKind.MASKS:
        mask_table = MaskTable(side_file.path, tuple(declared.items())) if side_file else own_table
        meaning = mask_values.decide(
            lambda: _probes(list(known), image, columns.labels, source, context), mask_table, source, context
        )
        tables = mask_values.class_table(meaning)
    return ParquetLayout(
        source=source,
        context=context,
        label_kind=columns.label_kind,
        description=f"Hugging Face, {columns} of {some(file.path for file in schemas)}",
        labelled=count,
        tables=tables,
        side_files=frozenset(filter(None, (subset.card, side_file.path if side_file else ""))),
        mask_values=meaning,
        splits=subset.splits,
        other_names=other_names,
        image_column=image,
        columns=columns._replace(class_names=declared or context.class_names),
    )


def metadata_schema(file: File) -> Any:
    with _opened(file) as table:
        return table.schema_arrow


def class_names(file: File, columns: Columns, context: ReaderContext) -> dict[int, str]:
    """The names that a file's features give to the numbers in its column of classes."""
    metadata = metadata_schema(file).metadata or {}
    described = load_json(metadata.get(b"huggingface", b"{}"), "utf-8", file.path, context.limits.nesting)
    features = mapping(mapping(mapping(described).get("info")).get("features"))
    nested = {} if columns.is_loose else class_names_in(features.get(columns.labels), columns.category)
    is_nested = not columns.is_loose and repr(columns.category) in repr(features.get(columns.labels))
    return nested if nested or is_nested else class_names_in(features.get(columns.category))


def _evidence(
    files: Sequence[File], image: str, columns: Columns, context: ReaderContext
) -> Iterator[box_layouts.Evidence]:
    for row in (row for file in files for row in parquet_rows(file, context)):
        boxes, size = evidence_in(row, columns)
        if boxes:
            yield boxes, size or box_layouts.bounds_of(mapping(row.get(image)).get("bytes") or b"")


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    try:
        yield pq.ParquetFile(FileStream(file), pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{file.path} is not a whole Parquet file: {str(error).strip()[:200]} {GET_AGAIN}") from error


def parquet_rows(file: File, context: ReaderContext, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    with _opened(file) as table:
        size = 0
        for batch in table.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            check_expansion(file.path, file.size, size := size + batch.nbytes, context.limits.archive_expansion)
            yield from batch.to_pylist()


def _probes(
    files: Sequence[File], image: str, column: str, source: Source, context: ReaderContext
) -> list[mask_values.Probe]:
    rows = (row for file in files for row in parquet_rows(file, context))
    masks = (
        (content, embedded_sizes(mapping(row.get(image)).get("bytes") or b""))
        for row in rows
        if (content := mapping(row[column]).get("bytes"))
    )
    return mask_values.fitting_probes(itertools.islice(masks, _BATCH_ROWS), source, context.limits)


def _is_picture(field: Any) -> bool:
    return bool(pa.types.is_struct(field.type)) and {one.name for one in field.type} == {"bytes", "path"}


def _image_and_masks(schema: Any, row: dict[str, Any], context: ReaderContext) -> tuple[str, list[str]]:
    """The column of the images, and the columns of masks: other pictures that are not photographs in this row."""
    columns = [one.name for one in schema if _is_picture(one)]

    def is_photograph(column: str) -> bool:
        content = mapping(row.get(column)).get("bytes") or b""
        return len(columns) > 1 and any(one.is_photograph for one in mask_values.probed([content], context.limits))

    image, *others = sorted(columns, key=lambda name: (name not in ("image", "img"), not is_photograph(name)))
    return image, [name for name in others if not is_photograph(name)]


def _blank(kind: Any) -> Any:
    """A value with the structure of a column's type."""
    if pa.types.is_struct(kind):
        return {one.name: None for one in kind}
    return [_blank(kind.value_type)] if hasattr(kind, "value_field") else None


def _mask_table(schema: Any, file: File) -> MaskTable | None:
    given = mapping(load_json((schema.metadata or {}).get(b"id2label", b"{}"), "utf-8", file.path, 2))
    rows = tuple((int(key), values.name(name) or key) for key, name in given.items() if re.fullmatch("[0-9]{1,3}", key))
    return MaskTable(file.path, rows) if rows else None
