"""CSV and TSV: one row a box, or one row an image's label."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith.config.model import Column, Source
from shardsmith.errors import DataError
from shardsmith.formats import values
from shardsmith.formats.csv_columns import CENTRED, SIZED, Table, find_table, reader
from shardsmith.formats.layout import Context, Layout, UnusableError
from shardsmith.formats.whole_files import Survey, WholeFileLayout, locate, shared_fields, survey, text_blocks
from shardsmith.rules.selection import annotation_orphan
from shardsmith.samples import Box, Entry, File, Object, Size, Task, Units
from shardsmith.sources import names
from shardsmith.sources.listing import read_file, read_part
from shardsmith.sources.tree import Tree
from shardsmith.text import decode, glimpse, normal_name, quoted, some

_FLAGS: tuple[Column, ...] = ("difficult", "truncated", "is_crowd", "group_of")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}
_BLANK = ("", "nan", "na", "n/a", "null", "none", "-")

_Row = tuple[int, list[str]]


@dataclass(frozen=True, kw_only=True)
class CsvLayout(WholeFileLayout):
    files: dict[str, Table]
    descriptions: File | None  # Open Images names its classes in a file of their own.

    def entries(self, file: File) -> Iterator[Entry]:
        table, text = self.files[file.path], decode(read_file(file), self.source.encoding, file.path)
        mark = _decimal_mark(_rows(io.StringIO(text, newline=None), table, file), table) if table.box else "."
        spelled = self._class_names() if table.is_open_images else {}
        objects: dict[tuple[str, str], list[Object]] = defaultdict(list)
        sizes: dict[tuple[str, str], Size] = {}
        for line, cells in _rows(io.StringIO(text, newline=None), table, file):
            row = {role: cells[index] for role, index in table.columns.items()}
            if not row["filename"]:
                yield annotation_orphan("the row names no image", file.path, str(line))
                continue
            key = (row["filename"], row.get("split", ""))
            row["label"] = spelled.get(row.get("label", ""), row.get("label", ""))
            objects[key] += _objects(row, cells, str(line), table, mark)
            if size := values.size(*(_plain(row.get(side, ""), mark) for side in ("width", "height"))):
                sizes.setdefault(key, size)
        boxes = (item.box for items in objects.values() for item in items if item.box)
        units = Units.FRACTIONS if table.box and (table.is_open_images or values.are_fractions(boxes)) else Units.PIXELS
        for key, items in objects.items():
            sample = self.expected(file, key[0], names.split_called(key[1]))
            yield replace(sample, objects=tuple(items), declared_size=sizes.get(key), units=units)

    def _class_names(self) -> dict[str, str]:
        if self.descriptions is None:
            return {}
        text = decode(read_file(self.descriptions), self.source.encoding, self.descriptions.path)
        rows = _rows(io.StringIO(text, newline=None), Table(",", 0, ("", ""), {}), self.descriptions)
        spelled = {cells[0]: cells[1] for _, cells in rows if cells[1]}
        repeats = Counter(name.lower() for name in spelled.values())  # A bat is an animal, and also a club.
        return {code: name if repeats[name.lower()] == 1 else f"{name} ({code})" for code, name in spelled.items()}


def find(tree: Tree, source: Source, context: Context) -> Layout | None:
    kinds = ("csv", "tsv", "txt") if source.annotations and source.format == "csv" else ("csv", "tsv")
    files = sorted(tree.files_of(*kinds), key=lambda file: file.path)
    heads = ((file, glimpse(read_part(file, 0, 64 << 10), source.encoding)) for file in files)
    tables = {file.path: table for file, head in heads if (table := find_table(head, source.columns))}
    surveys = [_survey(file, tables[file.path], source) for file in files if file.path in tables]
    places = locate(surveys, tree)
    # A table that names none of the images is about something else, unless it is plainly one of boxes.
    surveys = [one for one in surveys if places[one.file.path].base is not None or tables[one.file.path].box]
    faults = [f"{one.file.path}: {tables[one.file.path].fault}" for one in surveys if tables[one.file.path].fault]
    readable = [one for one in surveys if not tables[one.file.path].fault]
    used = [one for one in readable if tables[one.file.path].box] or readable
    advice = "Say what the columns are with the source's `columns:`, as in {xmin: left, label: species}."
    if faults and not used:
        raise UnusableError(f"{faults[0]}. {advice}", max(places[one.file.path].found for one in surveys))
    if not used:
        return None
    paths = [one.file.path for one in used]
    splits = {names.split_of_file(path) for path in paths}
    for file in files:
        is_lost = file.path not in tables or tables[file.path].fault
        is_beside = any(
            names.folder_of(file.path) == names.folder_of(path) and _is_twin(file.path, path) for path in paths
        )
        if is_lost and is_beside and names.split_of_file(file.path) not in splits:
            raise DataError(f"{file.path} has no header like that of the other splits' files. Mend it, or remove it.")
    notes = [f"Left unused: {fault}." for fault in faults]
    if labels := [one.file.path for one in readable if one.file.path not in paths]:
        notes.append(f"Left unused: the image labels in {some(labels)}. To build those, name them with --annotations.")
    task = Task.DETECTION if tables[paths[0]].box else Task.CLASSIFICATION
    descriptions = [file for file in files if "class-descriptions" in file.path.lower()]
    return CsvLayout(
        **shared_fields("CSV", task, used, tree, source, context, notes),
        files={path: tables[path] for path in paths},
        descriptions=max(descriptions, key=lambda file: names.nearness(file.path, paths[0]), default=None),
    )


def _is_twin(path: str, other: str) -> bool:
    """Whether two files' names differ in their split alone."""
    one, two = (
        re.sub("train(ing)?|val(id(ation)?)?|test(ing)?", "", names.name_of(name).lower()) for name in (path, other)
    )
    return one == two


def _survey(file: File, table: Table, source: Source) -> Survey:
    def lines() -> Iterator[str]:
        rest = ""
        for block in text_blocks(file, source.encoding):
            *whole, rest = re.split(r"(?<=\n)|(?<=\r)(?=[^\n])", rest + block)
            yield from whole
        yield rest

    def image_names() -> Iterator[str]:
        with suppress(DataError):  # The reader reports it.
            yield from (cells[table.columns["filename"]] for _, cells in _rows(lines(), table, file, strict=False))

    return survey(file, image_names())


def _rows(lines: Iterable[str], table: Table, file: File, *, strict: bool = True) -> Iterator[_Row]:
    """The rows of data with their line numbers, each at least as long as the header."""
    rows, width, line = reader(lines, table.delimiter), len(table.header), 1
    try:
        for number, row in enumerate(rows):
            cells = [cell.strip() for cell in row]
            if strict and any("\n" in cell and table.delimiter in cell.partition("\n")[2] for cell in cells):
                raise csv.Error("a quote is not closed, and swallows the rows below")
            if number >= table.skipped and any(cells) and tuple(cells) != table.header:
                yield line, cells + [""] * (width - len(cells))
            line = rows.line_num + 1
    except csv.Error as error:
        raise DataError(f"{file.path}:{line}: {error}. Mend the row.") from error


def _decimal_mark(rows: Iterable[_Row], table: Table) -> str:
    """The mark that the file's numbers show to be its decimal one. Empty if they could all be read either way."""
    for _, cells in rows:
        for cell in (cells[table.columns[role]] for role in table.box):
            if (match := re.search(r"([.,])\d+$", cell)) and not _GROUPED[match[1]].fullmatch(cell):
                return match[1]
    return ""


def _plain(cell: str, mark: str) -> str:
    """A number as Python writes it. One such as 1,234 is left as it is, unless the file's other numbers decide."""
    cell = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell).replace("\N{MINUS SIGN}", "-")
    for grouping, decimal in (".,", ",."):
        whole, _, fraction = cell.partition(decimal)
        if _GROUPED[grouping].fullmatch(whole) and (fraction or mark == decimal):
            return f"{whole.replace(grouping, '')}.{fraction}"
    return cell if not mark and _GROUPED[","].fullmatch(cell) else cell.replace(",", ".")


def _objects(row: dict[Column, str], cells: list[str], line: str, table: Table, mark: str) -> list[Object]:
    label = normal_name(row["label"])
    if any(cells[len(table.header) :]):
        fault = f"the row has more cells than the header; a {quoted(table.delimiter)} inside a value needs quotes"
        return [values.boxed(label, line, None, fault)]
    if table.one_hot:
        marks = {table.header[index]: cells[index] for index in table.one_hot}
        _, fault = values.read_numbers(marks)
        return [
            values.boxed(normal_name(name), line, None, fault)
            for name, cell in marks.items()
            if fault or values.flag(cell)
        ]
    if table.is_open_images and values.number(_plain(row.get("confidence", ""), mark)) == 0:
        return []
    if not table.box:
        return [Object(label, line)] if label else []
    is_cut = len(set(cells[1:])) > 1 and bool(label) and any(row[role] for role in table.box)
    if all(row[role].lower() in _BLANK for role in table.box) and not is_cut:
        return []
    found, fault = values.read_numbers(
        {table.header[table.columns[role]] or role: _plain(row[role], mark) for role in table.box}
    )
    box = None
    if found:
        x, y, third, fourth = found
        is_sized = table.box == SIZED
        box = values.centred(*found) if table.box == CENTRED else Box(x, y, third + x * is_sized, fourth + y * is_sized)
    return [values.boxed(label, line, box, fault, **{flag: values.flag(row.get(flag)) for flag in _FLAGS})]
