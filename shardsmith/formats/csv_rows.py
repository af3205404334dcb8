"""The labels in one row of a table."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shardsmith.config.values import Column
from shardsmith.errors import DataError
from shardsmith.formats import box_layouts, values
from shardsmith.formats.class_columns import BLANK, ONLY_CLASS, key_of, literal, mark
from shardsmith.formats.csv_columns import ONE_CELL, Table, reader
from shardsmith.model.samples import File, Object
from shardsmith.strings import names
from shardsmith.strings.text import normal_name, quoted

ABSENT = " "  # Pads a short row. No real cell equals it, since cells are trimmed.

_FLAGS: tuple[Column, ...] = ("difficult", "truncated", "is_crowd", "group_of")
_GROUPED = {sign: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{sign}\d{{3}})+") for sign in ".,"}
_NO_BOX = (*BLANK, "[]", "no_box")
_NO_OBJECT = ("nofinding", "noobject", "background", "negative")


def decimal_mark(rows: Iterable[list[str]], table: Table) -> str:
    """The decimal mark that the file's numbers use. It is empty if every number could be read either way."""
    if table.box in ((), ONE_CELL):
        return "."
    for cells in rows:
        for cell in (cells[table.columns[role]] for role in table.box):
            if (match := re.search(r"([.,])\d+$", cell)) and not _GROUPED[match[1]].fullmatch(cell):
                return match[1]
    return ""


def plain(cell: str, sign: str) -> str:
    """Rewrites a number in Python's notation. `sign` is the decimal mark; if it is empty, 1,234 is left as it is."""
    cell = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell).replace("\N{MINUS SIGN}", "-")
    for grouping, decimal in (".,", ",."):
        whole, _, fraction = cell.partition(decimal)
        if _GROUPED[grouping].fullmatch(whole) and (fraction or sign == decimal):
            return f"{whole.replace(grouping, '')}.{fraction}"
    return cell if not sign and _GROUPED[","].fullmatch(cell) else cell.replace(",", ".")


def objects_of(row: dict[Column, str], cells: list[str], line: str, table: Table, sign: str) -> list[Object] | None:
    """The objects in a row, or None if the row does not label its image."""
    label = normal_name(row.get("label", ONLY_CLASS))
    if fault := excess_cells(cells, table):
        return [values.boxed(label, line, None, fault)]
    if table.captions:
        return captions_in([cells[at] for at in table.captions], line)
    if table.one_hot:
        return marked_classes({table.header[at]: cells[at].strip() for at in table.one_hot}, table.absent, line)
    score, score_fault = None, ""
    if table.is_open_images and values.number(plain(row.get("confidence", ""), sign)) == 0:
        return []
    if "confidence" in row and not table.is_open_images:
        score, score_fault = score_in(table.header[table.columns["confidence"]], row["confidence"])
    listed = literal(label) if label.startswith("[") else label
    labels = list(map(values.name, listed)) if isinstance(listed, list) else [label] if label else []
    if not table.box:
        return [values.boxed(one, line, None, score_fault, score=score) for one in labels]
    if all(row[role].lower() in _NO_BOX for role in table.box):
        is_cut = cells[table.columns[table.box[0]]] == ABSENT
        if not labels or (not is_cut and ("label" not in row or _says_no_object(label, table))):
            return []
    boxes = boxes_in(row, table, sign) or [([], "the row has a class and no box")]
    if not isinstance(listed, list):
        labels = [label] * len(boxes)
    elif len(labels) != len(boxes):
        return [values.boxed(label, line, None, f"the row has {len(labels)} classes for {len(boxes)} boxes")]
    fields: dict[str, Any] = {"score": score, **{flag: values.flag(row.get(flag)) for flag in _FLAGS}}
    return [
        values.boxed(
            one, line, box_layouts.box_of(four, table.layouts[0]) if four else None, fault or score_fault, **fields
        )
        for one, (four, fault) in zip(labels, boxes, strict=True)
    ]


def captions_in(cells: Iterable[object], location: str) -> list[Object]:
    """The captions in a row's cells, each of which may hold a list. Blanks are dropped, but one is kept if all are."""
    listed = [literal(cell) if isinstance(cell, str) and cell.startswith(("['", '["')) else cell for cell in cells]
    texts = [text for cell in listed for text in (cell if isinstance(cell, list) else [cell])]
    captions = [values.caption(text, location) for text in texts]
    return [one for one in captions if one.text or one.fault] or captions[:1]


def further_cells(cells: list[str], table: Table) -> dict[str, str]:
    """The cells of the columns that have no role, by their headings."""
    used = {*table.columns.values(), *table.one_hot, *table.captions}
    return {heading: cells[at].strip() for at, heading in enumerate(table.header) if heading and at not in used}


def excess_cells(cells: list[str], table: Table) -> str:
    """What is wrong with a row that is longer than the header."""
    if not any(cells[len(table.header) :]):
        return ""
    return f"the row has more cells than the header; a {quoted(table.delimiter)} inside a value needs quotes"


def boxes_in(row: Mapping[Column, str], table: Table, sign: str) -> list[tuple[list[float], str]]:
    """The four numbers of each box in a row, or what is wrong with them."""
    if table.box != ONE_CELL:
        return [
            values.read_numbers({table.header[table.columns[one]] or one: plain(row[one], sign) for one in table.box})
        ]
    heading = table.header[table.columns["box"]]
    return [
        (four, "")
        if (four := box_layouts.four_numbers(one))
        else ([], f"{heading} is {quoted(str(one))}, not four numbers")
        for one in box_layouts.each_box(literal(row["box"]))
    ]


def marked_classes(cells: Mapping[str, str], absent: str, location: str) -> list[Object] | None:
    """The classes whose columns are marked. None, for unlabelled, if the row is blank but absence has its own mark."""
    if absent and not any(cells.values()):
        return None
    found = []
    for heading, cell in cells.items():
        is_marked = False if absent == "-1" and values.number(cell) == -1 else mark(cell)
        if is_marked is not False:
            fault = "" if is_marked else f"the column {quoted(heading)} has {quoted(cell)}, not 0 or 1"
            found.append(values.boxed(normal_name(heading), location, None, fault))
    return found


def score_in(heading: str, cell: str) -> tuple[float | None, str]:
    """A score, or what is wrong with it. A blank cell has none."""
    if cell.lower() in BLANK:
        return None, ""
    found, fault = values.read_numbers({heading: cell.removesuffix("%").replace(",", ".")})
    return (found[0] / (100 if cell.endswith("%") else 1) if found else None), fault


def _says_no_object(label: str, table: Table) -> bool:
    """Whether the class of a row with no box says that there is no object, as `No finding` or a target of 0 does."""
    is_target = key_of(table.header[table.columns["label"]]) == "target"
    return label.lower() in BLANK or key_of(label) in _NO_OBJECT or (is_target and label == "0")


def _has_rows(text: str, table: Table) -> bool:
    """Whether the later lines of a cell look like rows of the table. In captions, a delimiter does not show that."""
    if not table.captions:
        return table.delimiter in text
    return any(names.kind_of(cell.strip('" ')) == names.IMAGE for cell in re.split(f"[\n{table.delimiter}]", text))


def data_rows(
    lines: Iterable[str], table: Table, file: File, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The rows of data with their line numbers, each at least as long as the header."""
    rows, width, line = reader(lines, table.delimiter), len(table.header), 1
    try:
        for number, row in enumerate(rows):
            cells = [cell.strip() for cell in row]
            if strict and any("\n" in cell and _has_rows(cell.partition("\n")[2], table) for cell in cells):
                raise csv.Error("a quote is not closed, and swallows the rows below")
            if number >= table.skipped and any(cells) and tuple(cells) != table.header:
                yield line, cells + [ABSENT] * (width - len(cells))
            line = rows.line_num + 1
    except csv.Error as error:
        raise DataError(f"{file.path}:{line}: {error}. Mend the row.") from error
