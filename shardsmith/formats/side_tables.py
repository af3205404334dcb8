"""A table with a row for each image, as CSV, JSON lines or Parquet: a source's `metadata`, or a model's predictions."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardsmith.config.model import Limits, Source
from shardsmith.errors import ConfigError, DamagedFileError, DataError
from shardsmith.formats import values
from shardsmith.formats.class_columns import key_of
from shardsmith.formats.csv_columns import first_rows, reader
from shardsmith.formats.fields import all_fields_of
from shardsmith.io import storage
from shardsmith.io.parquet import dicts_in, table_in
from shardsmith.model.fields import AGAIN, MISSING, Fields
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import decode, normal_path, quoted, some

# The usual headings for the images' names, in order of preference, in lower case and with letters and digits only.
_NAMES = (
    *("filename", "file", "filepath", "imagepath", "imgpath", "imagename", "imgname", "imagefile"),
    *("imagefilename", "image", "img", "path", "fname", "photo", "picture", "imageid", "name", "id", "sampleid"),
)
_ROWS_SEARCHED = 50

_Rows = Iterator[tuple[str, Mapping[str, Any]]]


class ImageRow(NamedTuple):
    location: str
    image: str  # As the row names it.
    cells: dict[str, Any]  # The others, by their headings.
    is_untyped: bool


class SideRow(NamedTuple):
    location: str
    image: str  # As the row names it.
    fields: Fields


def side_table_file(source: Source) -> storage.Entry | None:
    """The file that the source's `metadata` names, if it names one."""
    entry = storage.find(source.metadata) if source.metadata else None
    if source.metadata and not entry:
        raise ConfigError(f"`metadata`: there is no file {source.metadata}. It cannot lie inside an archive.")
    return entry


def side_rows(source: Source, limits: Limits) -> Iterator[SideRow]:
    for row in image_rows(str(source.metadata), source.encoding, limits):
        yield SideRow(row.location, row.image, all_fields_of(row.cells, is_untyped=row.is_untyped))


def image_rows(file: str, encoding: str, limits: Limits) -> Iterator[ImageRow]:
    content, is_csv = storage.read(file), False
    if content.startswith(b"PAR1"):
        rows = _parquet_rows(content, file)
    elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{file} is a workbook. Save its sheet as CSV, and name that file instead.")
    elif (text := decode(content, encoding, file)).lstrip().startswith("{") or re.match(r"\s*\[\s*\{", text):
        rows = _json_rows(text, file, limits)
    else:
        rows, is_csv = _csv_rows(text, file), True
    head = list(itertools.islice(rows, _ROWS_SEARCHED))
    if not head:
        raise DataError(f"{file} has no rows. Export it again.")
    column = _image_column([row for _, row in head], file)
    for location, row in itertools.chain(head, rows):
        image = normal_path(values.name(row.get(column))).removeprefix("./")
        yield ImageRow(location, image, {key: value for key, value in row.items() if key != column}, is_csv)


def _image_column(rows: Sequence[Mapping[str, Any]], file: str) -> str:
    headings = list(dict.fromkeys(key for row in rows for key in row))
    usual = [heading for name in _NAMES for heading in headings if key_of(heading) == name]
    with_images = [one for one in headings if any(_is_image(values.name(row.get(one))) for row in rows)]
    if found := [one for one in usual if one in with_images] or with_images * (len(with_images) == 1) or usual:
        return found[0]
    raise DataError(
        f"{file}: it is not clear which of the columns {some(map(quoted, headings), 12)} names the images. "
        "Call that one `filename`."
    )


def _is_image(cell: str) -> bool:
    return names.kind_of(cell) == names.IMAGE


def _parquet_rows(content: bytes, file: str) -> _Rows:
    try:
        table = table_in(content, file)
    except DamagedFileError as error:
        raise DataError(f"{error} Export it again.") from error
    rows = (row for start in range(0, len(table), 10_000) for row in dicts_in(table.slice(start, 10_000)))
    return ((f"#{number}", row) for number, row in enumerate(rows))


def _json_rows(text: str, file: str, limits: Limits) -> _Rows:
    if text.lstrip().startswith("["):
        listed = load_json(text.encode(), "utf-8", file, limits.nesting)
        yield from ((f"[{at}]", values.mapping(row)) for at, row in enumerate(listed))
        return
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if content.strip():
            if not isinstance(row := load_json(content.encode(), "utf-8", f"{file}:{line}", limits.nesting), dict):
                raise DataError(f"{file}:{line}: the line is not a JSON object. Put one on each line.")
            yield str(line), row


def _csv_rows(text: str, file: str) -> _Rows:
    delimiter, skipped, header = _header(text[: 256 << 10], file)
    has_commas = _decimal_commas(text, delimiter, skipped)
    rows, line, headings = reader(io.StringIO(text, newline=None), delimiter), 1, _distinct(header)
    try:
        for number, row in enumerate(rows):
            cells = [_cell(cell.strip()) for cell in row]
            if any("\n" in cell and any(map(_is_image, re.split(f"[\n{delimiter}]", cell)[1:])) for cell in cells):
                raise csv.Error("a quote is not closed, and swallows the rows below")
            if number > skipped and any(cells) and cells != header:
                if any(cells[len(header) :]):
                    raise csv.Error(f"it has more cells than the header; a {quoted(delimiter)} in a value needs quotes")
                cells = [cell.replace(",", ".") if at in has_commas else cell for at, cell in enumerate(cells)]
                yield str(line), dict(zip(headings, cells, strict=False))
            line = rows.line_num + 1
    except csv.Error as error:
        raise DataError(f"{file}:{line}: {error}. Mend the row.") from error


def _decimal_commas(text: str, delimiter: str, skipped: int) -> set[int]:
    """The columns with decimal commas, as in 1,5. Numbers such as 1,500 prove nothing, as they may be thousands."""
    sure, others, filled = Counter[int](), set[int](), Counter[int]()
    if re.search(r'"-?\d+,\d+"' if delimiter == "," else r"\d,\d", text):
        with suppress(csv.Error):  # Reading the rows reports it.
            for row in itertools.islice(reader(io.StringIO(text, newline=None), delimiter), skipped + 1, None):
                for at, cell in enumerate(map(str.strip, row)):
                    filled[at] += bool(cell)
                    if re.fullmatch(r"-?(0,\d+|[1-9]\d*,(\d{1,2}|\d{4,}))", cell):
                        sure[at] += 1
                    elif not re.fullmatch(r"(-?\d+(,\d+)?)?", cell) and cell.lower() not in MISSING:
                        others.add(at)
    # Between commas, a few quoted cells such as "11,20" are more likely lists.
    return {at for at in sure.keys() - others if delimiter != "," or 2 * sure[at] > filled[at]}


def _header(head: str, file: str) -> tuple[str, int, list[str]]:
    """The delimiter, the number of rows above the header, and the header. Those rows may hold a title."""
    found = []
    for delimiter in ",;\t|":
        rows = first_rows(head, delimiter, _ROWS_SEARCHED)
        first = next((at for at, row in enumerate(rows) if any(map(_is_image, row))), len(rows))
        wide = [at for at, row in enumerate(rows[:first]) if sum(map(bool, row)) > 1]
        named = [at for at in wide if any(key_of(cell) in _NAMES for cell in rows[at])]
        if candidates := named or wide[-1:] * (first < len(rows)):
            at = max(candidates, key=lambda at: (sum(map(bool, rows[at])), -_rank(rows[at])))
            found.append(((bool(named), len(rows[at])), (delimiter, at, rows[at])))
    if not found:
        raise DataError(f"{file} needs a header, with a column `filename` and a column for each field.")
    return max(found, key=lambda one: one[0])[1]


def _rank(row: Sequence[str]) -> int:
    """How much a row looks like a header; lower is better. `filename` ranks before a title such as `Name:`."""
    return min((_NAMES.index(key) for key in map(key_of, row) if key in _NAMES), default=len(_NAMES))


def _distinct(header: Sequence[str]) -> list[str]:
    """The headings, made unique. A blank first one stays blank, since it heads the row numbers of pandas and R."""
    headings: dict[str, None] = {}
    for number, given in enumerate(header, 1):
        heading = given or (f"column_{number}" if number > 1 else "")
        while heading in headings:
            heading += AGAIN
        headings[heading] = None
    return list(headings)


def _cell(text: str) -> str:
    """A cell without the wrapping in ="007", which people write so that a spreadsheet keeps the zeros."""
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text
