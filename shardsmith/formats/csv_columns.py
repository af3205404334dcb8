"""Finds the header of a table of labels, and what each of its columns means."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardsmith.config.values import BoxLayout, Column
from shardsmith.formats import box_layouts, class_columns, values
from shardsmith.formats.class_columns import BLANK, NO_COLUMN, key_of
from shardsmith.formats.layout import Choice
from shardsmith.formats.split_columns import split_column
from shardsmith.strings import names
from shardsmith.strings.text import quoted, some

CORNERS: tuple[Column, ...] = ("xmin", "ymin", "xmax", "ymax")
SIZED: tuple[Column, ...] = ("xmin", "ymin", "box_width", "box_height")
CENTRED: tuple[Column, ...] = ("x_center", "y_center", "box_width", "box_height")
ONE_CELL: tuple[Column, ...] = ("box",)
NO_CLASSES = "it has no column of classes"

_ROLES: dict[BoxLayout, tuple[Column, ...]] = {"xyxy": CORNERS, "cxcywh": CENTRED, "xywh": SIZED}
# The usual headings for each role, in order of preference. They are in lower case, with letters and digits only.
_NAMES: dict[Column, str] = {
    "filename": "filename file filepath imagepath imgpath imagename imgname imagefile imagefilename image img path "
    "fname imageid frame id",
    "split": "split subset set partition",
    "confidence": "confidence score conf confidencescore probability prob",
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
    "box": "bbox box bboxes boxes boundingbox boundingboxes bounds boxesstring annotations coordinates coords",
    "difficult": "difficult",
    "truncated": "truncated istruncated",
    "is_crowd": "iscrowd",
    "group_of": "groupof isgroupof",
}
_GEOMETRY = re.compile("box|bounds|coord|polygon|points|region|segment|mask|encodedpixels|rle$|prediction")
_IMAGE_ID = re.compile(r"(image|img|file|photo|picture|patient|isic|sample).*(id|name|code)|idcode|photo|picture")
_LONGEST_CELL = (1 << 31) - 1
_ROWS_SEARCHED = 50
_ROWS_JUDGED = 2000


class Table(NamedTuple):
    delimiter: str
    skipped: int  # The number of rows above the data.
    header: tuple[str, ...]
    columns: dict[Column, int]
    box: tuple[Column, ...] = ()  # The columns that give the box. If empty, the table labels whole images.
    layouts: tuple[BoxLayout, ...] = ()  # The box layouts that are possible. Detection narrows them to one.
    one_hot: tuple[int, ...] = ()  # Columns that are each a class, marked with 1.
    captions: tuple[int, ...] = ()  # The columns of captions, if those are the labels.
    absent: str = ""  # How the `one_hot` columns mark an absent class.
    is_class_guessed: bool = False  # The only column that was left over is taken for the class.
    fault: str = ""  # Why the table cannot be read, although it names images.
    choices: tuple[Choice, ...] = ()  # The settings that would mend the fault.
    may_have_boxes: bool = False  # It has numbers that may be boxes, under headings that are not known.

    @property
    def is_open_images(self) -> bool:
        return {"imageid", "labelname"} <= set(map(key_of, self.header))


def find_table(head: str, chosen: Mapping[Column, str], *, is_separated: bool = False) -> Table | None:
    """Finds the table in a file's first lines, with the delimiter that gives the most known columns.

    Spaces part the cells only of a table with no header, and no other delimiter. If `chosen` has the role `caption`,
    even with no heading, the labels are captions.
    """
    found: list[tuple[Table, bool]] = []  # Each with whether it has a header.
    for delimiter in ",;\t| " if "caption" in chosen else ",;\t ":
        if delimiter == " " and found:
            break
        rows, before = first_rows(head, delimiter, _ROWS_SEARCHED), len(found)
        # A title row may have a word such as "File" in it, so every row above the data is tried as the header.
        for at in (at for at in range(len(rows)) if len(rows[at]) > 1 and any(rows[at][1:])):
            if names.kind_of(rows[at][0]) == names.IMAGE and len(found) == before:
                found.append((_headerless(rows[at:], at, delimiter, chosen, is_separated), False))
            if delimiter == " " or any(names.kind_of(cell) == names.IMAGE for cell in rows[at]):
                break
            if table := _table_at(rows, at, delimiter, chosen, is_separated):
                found.append((table, True))
    if not found:
        return None
    table, has_header = max(found, key=lambda one: _weight(one[0]))
    if not has_header:
        return table
    rows = first_rows(head, table.delimiter, _ROWS_JUDGED)
    return _table_at(rows, table.skipped - 1, table.delimiter, chosen, is_separated)


def reader(lines: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(_LONGEST_CELL)  # One long cell is a fault of its sample, and not of the file.
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")


def is_imagenet_solution(path: str, table: Table) -> bool:
    """Whether a table is like Kaggle's `LOC_val_solution.csv`, with each object's class and box in one cell."""
    return "solution" in path.lower() and list(map(key_of, table.header)) == ["imageid", "predictionstring"]


def is_sample_submission(path: str) -> bool:
    """Whether a file only shows how to enter a competition. What looks like its labels are placeholders."""
    return (
        re.search("(sample|example).?submi|submission.?(sample|example|format)", names.name_of(path), re.I) is not None
    )


def is_file_name(heading: str) -> bool:
    """Whether Hugging Face takes a column for the paths of images."""
    return heading == "file_name" or heading.endswith("_file_name")


def box_headings(headings: Sequence[str], chosen: Mapping[Column, str]) -> tuple[list[str], tuple[BoxLayout, ...]]:
    """The four headings that give a box, if there are such, and the layouts that the box may have."""
    keys = list(map(key_of, headings))
    columns = _columns(keys, [], chosen)
    box, layouts = _box(columns, keys, chosen)
    return [headings[columns[role]] for role in box if box != ONE_CELL], layouts


def first_rows(head: str, delimiter: str, count: int) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        for row in itertools.islice(reader(io.StringIO(head, newline=None), delimiter), count):
            rows.append([cell.strip() for cell in row])
    return rows


def _weight(table: Table) -> tuple[int, bool]:
    return len(table.columns) + len(table.one_hot) + len(table.captions) + bool(table.choices), not table.fault


def _table_at(
    rows: list[list[str]], at: int, delimiter: str, chosen: Mapping[Column, str], is_separated: bool
) -> Table | None:
    header, keys = tuple(rows[at]), [key_of(cell) for cell in rows[at]]
    data = [cells + [""] * (len(header) - len(cells)) for cells in rows[at + 1 :] if any(cells) and cells != rows[at]]
    if "filename" not in (columns := _columns(keys, data, chosen)):
        return None
    if "caption" in chosen:
        return _with_captions(Table(delimiter, at + 1, header, columns), data, chosen)
    box, layouts = _box(columns, keys, chosen)
    table = Table(delimiter, at + 1, header, columns, box, layouts)
    if lacking := [name for name in chosen.values() if key_of(name) not in keys and name != NO_COLUMN]:
        return table._replace(fault=f"it has no column {quoted(lacking[0])}")
    by_index = [[cells[index] for cells in data] for index in range(len(header))]
    if not box:  # A class may be called `left` or `top`.
        for role in [role for role in (*CORNERS, *CENTRED) if role in columns and role not in chosen]:
            if data and class_columns.has_marks(by_index[columns[role]]):
                del columns[role]
    spare = {header[index]: by_index[index] for index in range(len(header)) if index not in columns.values()}
    if "split" not in columns and (heading := split_column(spare)):
        columns["split"] = header.index(heading)
    others = [index for index in range(len(header)) if index not in columns.values()]
    cells = {header[index]: by_index[index] for index in others}
    label = header[columns["label"]] if "label" in columns else chosen.get("label", "")
    images = by_index[columns["filename"]] if box else None
    classes = class_columns.find_classes(cells, label, images, is_separated=is_separated)
    if classes.label and "label" not in columns:
        columns["label"] = max(index for index in others if header[index] == classes.label)
    if classes.captions and not classes.doubt:
        return _with_captions(table, data, {**chosen, "caption": ""}, classes.captions)
    if not box and (unclear := _unclear_box(table, by_index, classes, chosen)):
        return unclear
    marked = set(classes.marked)
    return table._replace(
        one_hot=tuple(index for index in others if header[index] in marked),
        absent=class_columns.means_absent([cells[one] for one in classes.marked]),
        is_class_guessed=classes.is_guessed,
        fault=classes.doubt or ("" if box or classes.label or classes.marked else NO_CLASSES),
        choices=classes.choices(cells, chosen),
    )


def _with_captions(
    table: Table, data: list[list[str]], chosen: Mapping[Column, str], candidates: Sequence[str] = ()
) -> Table:
    """The table, read as captions. Only the image, the split and the size keep a role; other columns are fields."""
    columns: dict[Column, int] = {
        role: at for role, at in table.columns.items() if role in ("filename", "split", "width", "height")
    }
    cells = {one: [row[at] for row in data] for at, one in enumerate(table.header) if at not in columns.values()}
    if "split" not in columns and (heading := split_column(cells)):
        columns["split"] = table.header.index(heading)
        del cells[heading]
    found = class_columns.caption_columns({one: cells[one] for one in candidates or cells}, chosen["caption"])
    return table._replace(
        columns=columns,
        captions=tuple(map(table.header.index, found.captions)),
        fault=found.doubt,
        choices=found.choices(cells, chosen),
    )


def _box(
    columns: Mapping[Column, int], keys: Sequence[str], chosen: Mapping[Column, str]
) -> tuple[tuple[Column, ...], tuple[BoxLayout, ...]]:
    """The roles that give the box, and the layouts that their headings allow."""
    complete = [layout for layout, roles in _ROLES.items() if all(role in columns for role in roles)]
    if "box" in chosen or not complete:
        return (ONE_CELL, box_layouts.LAYOUTS) if "box" in columns else ((), ())
    layout = max(complete, key=lambda one: sum(role in chosen for role in _ROLES[one]))
    if layout == "xywh" and keys[columns["xmin"]] == "x" and "xmin" not in chosen:
        return SIZED, ("xywh", "cxcywh")
    return _ROLES[layout], (layout,)


def _unclear_box(
    table: Table, by_index: Sequence[list[str]], classes: class_columns.ClassColumns, chosen: Mapping[Column, str]
) -> Table | None:
    """The table with its fault, if it seems to hold shapes in columns that are not known."""
    header, columns, marked = table.header, table.columns, set(classes.marked)
    taken = {index for role, index in columns.items() if role not in (*CORNERS, *CENTRED)}
    others = [at for at, one in enumerate(header) if at not in taken and one not in marked]
    others = [at for at in others if not class_columns.is_numbering(header[at])]
    numbers = [at for at in others if _mostly_numbers(by_index[at])]
    numbers = [] if all(class_columns.has_marks(by_index[at]) for at in numbers) else numbers
    label_cells = by_index[columns["label"]] if "label" in columns else []
    has_shapes = (
        any(role in columns for role in (*CORNERS, *CENTRED))
        or any(_GEOMETRY.search(key_of(header[at])) for at in others)
        or (classes.is_guessed and _GEOMETRY.search(key_of(classes.label)))
        or (len(numbers) >= 4 and not classes.marked)
    )
    if not (has_shapes and "label" not in chosen) and not any(
        cell.startswith(("{", "[{", "[[")) for cell in label_cells
    ):
        return None
    choices = []
    if len(numbers) == 4:
        four = [header[at] for at in numbers]
        for layout, roles in _ROLES.items():
            named = {**chosen, **dict(zip(roles, four, strict=True))}
            choices.append(Choice({"columns": named}, f"{some(four)} are {box_layouts.MEANINGS[layout]}"))
        if classes.label:
            choices.append(Choice({"columns": {**chosen, "label": classes.label}}, "labels of whole images"))
    fault = f"it is not clear which of {some(header, 12)} give the box"
    return table._replace(fault=fault, choices=tuple(choices), may_have_boxes=True)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    filled = [cell.removesuffix("%").replace(",", ".") for cell in cells if cell.lower() not in BLANK]
    return 2 * sum(values.number(cell) is not None for cell in filled) > len(filled)


def _holds(role: Column, cells: Sequence[str]) -> bool:
    """Whether the cells under a usual heading are what that heading promises."""
    filled = [cell for cell in cells if cell.lower() not in (*BLANK, "[]", "no_box")]
    if role == "box" and filled:
        boxes = (box for cell in filled for box in box_layouts.each_box(class_columns.literal(cell)))
        return any(map(box_layouts.four_numbers, boxes))
    return role != "confidence" or not filled or _mostly_numbers(filled)


def _columns(keys: list[str], data: list[list[str]], chosen: Mapping[Column, str]) -> dict[Column, int]:
    columns: dict[Column, int] = {
        role: keys.index(key_of(name)) for role, name in chosen.items() if key_of(name) in keys and role != "caption"
    }
    from_zero: dict[Column, str] = dict(zip(CORNERS, ("x0", "y0", "x1", "y1"), strict=True)) if "x0" in keys else {}
    for role, aliases in (_NAMES | from_zero).items():
        found = (keys.index(alias) for alias in aliases.split() if alias in keys and role not in columns)
        fitting = (at for at in found if at not in columns.values() and _holds(role, [cells[at] for cells in data]))
        if (index := next(fitting, None)) is not None:
            columns[role] = index
    if "filename" not in columns:
        ids = [at for at, key in enumerate(keys) if _IMAGE_ID.fullmatch(key) or (key == "name" and not at)]
        if ids := [at for at in ids if at not in columns.values()]:
            columns["filename"] = ids[0]
    first = max(data[:_ROWS_SEARCHED], key=lambda cells: sum(map(bool, cells)), default=[])
    with_images = [index for index, cell in enumerate(first[: len(keys)]) if names.kind_of(cell) == names.IMAGE]
    is_header = bool(columns) or any(map(class_columns.is_usual, keys))
    if is_header and with_images and "filename" not in chosen and columns.get("filename") not in with_images:
        columns = {role: index for role, index in columns.items() if index != with_images[0]} | {
            "filename": with_images[0]
        }
    # Beside corners, `width` is the image's; otherwise it is the box's.
    sides: dict[Column, Column] = {"width": "box_width", "height": "box_height"}
    for of_image, of_box in sides.items():
        if of_image in keys and keys.index(of_image) not in columns.values():
            is_box = "xmax" not in columns and of_box not in columns and ("xmin" in columns or "x_center" in columns)
            columns.setdefault(of_box if is_box else of_image, keys.index(of_image))
    return columns


def _headerless(
    rows: list[list[str]], at: int, delimiter: str, chosen: Mapping[Column, str], is_separated: bool
) -> Table:
    row = max(rows, key=lambda cells: sum(map(bool, cells)))
    width = max(index for index, cell in enumerate(row, 1) if cell)
    table = Table(delimiter, at, ("",) * width, {"filename": 0})
    if (
        width in (5, 6)
        and (four := values.numbers([cell.replace(",", ".") for cell in row[1:5]]))
        and set(four) - {0, 1}
    ):
        corners = [box for cells in rows if (box := box_layouts.four_numbers(cells[1:5]))]
        inverted = sum(right <= left or bottom <= top for left, top, right, bottom in corners)
        table = table._replace(
            columns=table.columns | {role: index for index, role in enumerate(CORNERS, 1)},
            box=CORNERS,
            layouts=box_layouts.LAYOUTS if 4 * inverted > len(corners) else ("xyxy",),
        )
    elif chosen.get("label", "") in map(str, range(2, width + 1)):
        return table._replace(columns=table.columns | {"label": int(chosen["label"]) - 1})
    elif width != 2:
        return table._replace(
            fault="it has no header, and its rows are not path,x1,y1,x2,y2,class. If they label whole images, give "
            f"the number of the column of classes, as in --set columns.label=2 for {quoted(row[1])}"
        )
    elif "caption" in chosen:
        return table._replace(captions=(1,))
    elif class_columns.is_prose(texts := [cells[1] for cells in rows if cells[1:]], "label", is_separated):
        doubt = "its second column may hold captions, for --task captions, or classes, for --set columns.label=2"
        return table._replace(captions=(1,)) if len(set(texts)) == len(texts) else table._replace(fault=doubt)
    return table if width == 5 else table._replace(columns=table.columns | {"label": width - 1})
