"""Finds the header of a table of labels, and what each of its columns means."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from shardsmith.config.model import Column
from shardsmith.formats import values
from shardsmith.sources import names
from shardsmith.text import quoted, some

CORNERS: tuple[Column, ...] = ("xmin", "ymin", "xmax", "ymax")
SIZED: tuple[Column, ...] = ("xmin", "ymin", "box_width", "box_height")
CENTRED: tuple[Column, ...] = ("x_center", "y_center", "box_width", "box_height")

# In order of preference, in lower case and with letters and digits only.
_NAMES: dict[Column, str] = {
    "filename": "filename file filepath imagepath imgpath imagename imgname imagefile imagefilename image img path "
    "fname imageid frame id",
    "label": "class label classname labelname categoryname category labels classid categoryid target name type",
    "split": "split subset set partition",
    "confidence": "confidence",
    "width": "imagewidth imgwidth imgw",
    "height": "imageheight imgheight imgh",
    "xmin": "xmin x1 minx left xtl bboxxmin bboxx bboxleft x",
    "ymin": "ymin y1 miny top ytl bboxymin bboxy bboxtop y",
    "xmax": "xmax x2 maxx right xbr bboxxmax",
    "ymax": "ymax y2 maxy bottom ybr bboxymax",
    "x_center": "xcenter centerx xcentre cx xc",
    "y_center": "ycenter centery ycentre cy yc",
    "box_width": "boxwidth bboxwidth bboxw w",
    "box_height": "boxheight bboxheight bboxh h",
    "difficult": "difficult",
    "truncated": "truncated istruncated",
    "is_crowd": "iscrowd",
    "group_of": "groupof isgroupof",
}
_GEOMETRY = re.compile("box|bounds|coord|polygon|points|region|segment|mask|encodedpixels|rle$")
_ROWS_SEARCHED = 50


class Table(NamedTuple):
    delimiter: str
    skipped: int  # Rows before the first of data.
    header: tuple[str, ...]
    columns: dict[Column, int]
    box: tuple[Column, ...] = ()  # Those that give the box. Without, it labels whole images.
    one_hot: tuple[int, ...] = ()  # Columns that are each a class, marked with 1.
    fault: str = ""  # Why it names images, and yet cannot be read.

    @property
    def is_open_images(self) -> bool:
        return {"imageid", "labelname"} <= set(map(_key, self.header))


def find_table(head: str, chosen: Mapping[Column, str]) -> Table | None:
    """The table that a file's first lines begin, under whichever delimiter makes most sense of them."""
    tables: list[Table] = []
    for delimiter in ",;\t":
        rows: list[list[str]] = []
        with suppress(csv.Error):
            for row in itertools.islice(reader(io.StringIO(head, newline=None), delimiter), _ROWS_SEARCHED):
                rows.append([cell.strip() for cell in row])
        found = (_table_at(rows, at, delimiter, chosen) for at in range(len(rows)) if sum(map(bool, rows[at])) > 1)
        tables += itertools.islice(filter(None, found), 1)
    return max(tables, key=lambda table: (not table.fault, len(table.columns)), default=None)


def reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")


def _table_at(rows: list[list[str]], at: int, delimiter: str, chosen: Mapping[Column, str]) -> Table | None:
    row, keys = rows[at], [_key(cell) for cell in rows[at]]
    if names.kind_of(row[0]) == names.IMAGE:
        return _headerless(rows[at:], at, delimiter)
    columns: dict[Column, int] = {role: keys.index(_key(name)) for role, name in chosen.items() if _key(name) in keys}
    for role, aliases in _NAMES.items():
        free = (
            keys.index(alias)
            for alias in aliases.split()
            if alias in keys and keys.index(alias) not in columns.values()
        )
        if role not in columns and (index := next(free, None)) is not None:
            columns[role] = index
    data = [cells for cells in rows[at + 1 :] if len(cells) >= len(row) and any(cells)]
    with_images = [index for index in range(len(row)) if data and names.kind_of(data[0][index]) == names.IMAGE]
    if with_images and "filename" not in chosen and columns.get("filename") not in with_images and len(columns) > 0:
        columns = {role: index for role, index in columns.items() if index != with_images[0]} | {
            "filename": with_images[0]
        }
    if "filename" not in columns:
        return None
    # Beside corners, `width` is the image's; otherwise it is the box's.
    sides: tuple[tuple[str, Column, Column], ...] = (
        ("width", "width", "box_width"),
        ("height", "height", "box_height"),
    )
    for key, of_image, of_box in sides:
        if key in keys and keys.index(key) not in columns.values():
            is_box = "xmax" not in columns and of_box not in columns and ("xmin" in columns or "x_center" in columns)
            columns.setdefault(of_box if is_box else of_image, keys.index(key))
    box = next((roles for roles in (CORNERS, CENTRED, SIZED) if all(role in columns for role in roles)), ())
    others = [
        index
        for index, key in enumerate(keys)
        if index not in columns.values() and not re.fullmatch(r"|id|index|unnamed\d*", key)
    ]
    table = Table(delimiter, at + 1, tuple(row), columns, box)
    if lacking := [name for name in chosen.values() if _key(name) not in keys]:
        return table._replace(fault=f"it has no column {quoted(lacking[0])}")
    numeric = [
        index
        for index in others
        if data and all(values.number(cells[index].replace(",", ".")) is not None for cells in data)
    ]
    is_marked = len(others) > 1 and all(cells[index] in ("0", "1") for cells in data for index in others)
    if not box and "label" not in columns and data and is_marked:
        return table._replace(one_hot=tuple(others))
    if "label" not in columns and len(others) == 1:
        columns["label"] = others.pop()
    has_geometry = any(role in columns for role in (*CORNERS, *CENTRED)) or any(
        _GEOMETRY.search(keys[i]) for i in others
    )
    if not box and (has_geometry or (len(numeric) >= 4 and "label" not in chosen)):
        return table._replace(fault=f"it is not clear which of {some(row, 12)} give the box")
    if "label" not in columns:
        return table._replace(fault=f"it is not clear which of {some(row, 12)} is the class") if box else None
    return table


def _headerless(rows: list[list[str]], at: int, delimiter: str) -> Table | None:
    row = max(rows, key=lambda cells: sum(map(bool, cells)))
    width = max(index for index, cell in enumerate(row, 1) if cell)
    table = Table(delimiter, at, ("",) * width, {"filename": 0, "label": width - 1})
    if width == 6 and values.numbers([cell.replace(",", ".") for cell in row[1:5]]) is not None:
        return table._replace(
            columns=table.columns | {role: index for index, role in enumerate(CORNERS, 1)}, box=CORNERS
        )
    return (
        table if width == 2 else table._replace(fault="it has no header, and its rows are not path,x1,y1,x2,y2,class")
    )


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r"\s*[(\[](px|pixels?)[)\]]", "", heading.lower()))
