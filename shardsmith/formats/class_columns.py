"""Decides which column of a table is the class, from the headings and the first rows."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardsmith.config.values import Column
from shardsmith.formats import values
from shardsmith.formats.layout import Choice
from shardsmith.model.fields import MISSING
from shardsmith.strings import names
from shardsmith.strings.text import quoted, some

NO_COLUMN = "none"
"""The value of `columns.label` which says that no single column is the class."""

ONLY_CLASS = "object"
BLANK = ("", *MISSING)

# Headings are compared in lower case, with letters and digits only. These are in order of preference.
_USUAL = (
    *("class", "label", "classname", "labelname", "categoryname", "category", "labels", "categories", "classes"),
    *("classid", "categoryid", "labelid", "target"),
)
_LAST_RESORT = ("finelabel", "name", "tags")
_LIKE_A_CLASS = re.compile(r".*(class|label|categor|species|breed|diagnos).*|.*(type|kind)|cls")
_NUMBERING = re.compile(r"|id|idx|index|level0|unnamed\d*|k?fold|(row|sample|image|box|bbox|object|annotation)id")
_REMARKS = re.compile(r".*(notes?|comments?|remarks?|summary)")
_ABOUT_THE_IMAGE = re.compile(
    r"area|width|height|depth|channels|split|source|domain|site|camera|video(id)?|sequence|licen[cs]e|.*(url|path)"
    r"|annotator|author|photographer|date.*|time(stamp)?|score|conf(idence)?|prob(ability)?|.*filename"
)
_CAPTIONS = re.compile(r".*(caption|prompt|sentence|description|transcript).*|(alt|raw|additional)?texts?\d*")
_JUST_CAPTIONS = re.compile(r"(caption|prompt|text)s?\d*")
_MARKS = {
    **dict.fromkeys(("true", "yes", "y", "x", "\N{CHECK MARK}"), True),
    **dict.fromkeys(("false", "no", "n", "-", ""), False),
}
_LONGEST_LITERAL = 1 << 20

Cells = Mapping[str, Sequence[str]]
"""The first cells of each column, by its heading."""


class ClassColumns(NamedTuple):
    """Where a table's classes are. With all fields empty, it has none."""

    label: str = ""
    is_guessed: bool = False  # The heading is not a usual one.
    marked: tuple[str, ...] = ()  # Columns that are each a class, marked with 1.
    doubt: str = ""  # Why the table cannot be read as it is.
    options: tuple[str, ...] = ()  # The values of `columns.label` that would settle the doubt.
    captions: tuple[str, ...] = ()  # The columns that hold captions, if no other is clearly the class.

    def choices(self, cells: Cells, chosen: Mapping[Column, str]) -> tuple[Choice, ...]:
        def remark(heading: str) -> str:
            if heading == NO_COLUMN:
                return f"a class for each of {some(self.marked)}" if self.marked else f"one class, {ONLY_CLASS}"
            return f"the column {quoted(heading)}: {some(map(quoted, dict.fromkeys(_filled(cells[heading]))), 3)}"

        choices = [Choice({"columns": {**chosen, "label": one}}, remark(one)) for one in self.options]
        return (*choices, *caption_choices(self.captions, chosen)) if self.doubt else tuple(choices)


def caption_choices(headings: Sequence[str], chosen: Mapping[Column, str]) -> list[Choice]:
    return [
        Choice({"task": "captions", "columns": {**chosen, "caption": one}}, f"the captions in the column {quoted(one)}")
        for one in headings
    ]


def caption_columns(cells: Cells, chosen: str) -> ClassColumns:
    """The columns to read for captions. Several are read together only if they are numbered, as `caption_1` is."""
    if chosen:
        named = tuple(one for one in cells if key_of(one) == key_of(chosen))
        return ClassColumns(captions=named, doubt="" if named else f"it has no column {quoted(chosen)}")
    keys = {one: key_of(one) for one in cells if not (is_numbering(one) or _are_images(cells[one]))}
    found = [one for one, key in keys.items() if _JUST_CAPTIONS.fullmatch(key)]
    found = found or [one for one in keys if is_prose(cells[one], "", is_separated=False)]
    found = found or [one for one, key in keys.items() if _CAPTIONS.fullmatch(key)] or list(keys)
    if len({keys[one].rstrip("0123456789") for one in found}) > 1:
        doubt = f"it is not clear which of {some(map(quoted, found), 12)} holds the captions"
        return ClassColumns(doubt=doubt, captions=tuple(found))
    return ClassColumns(captions=tuple(found), doubt="" if found else "it has no column of captions")


def key_of(heading: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r"\s*[(\[](px|pixels?)[)\]]", "", heading.lower()))


def is_usual(key: str) -> bool:
    return key in (*_USUAL, *_LAST_RESORT)


def is_numbering(heading: str) -> bool:
    """Whether a column only numbers the rows, as the index that pandas writes does."""
    return _NUMBERING.fullmatch(key_of(heading)) is not None


def literal(text: str) -> Any:
    """The list or mapping in a cell that pandas wrote as a Python literal, or else the text. It runs no code."""
    if text.startswith(("[", "{", "(")) and len(text) <= _LONGEST_LITERAL:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            found = ast.literal_eval(text)
            return list(found) if isinstance(found, tuple) else found if isinstance(found, list | dict) else text
    return text


def mark(cell: str) -> bool | None:
    """Whether a cell says that the image has its column's class. None if it says neither that nor the opposite."""
    number = values.number(cell.replace(",", "."))
    return _MARKS.get(cell.lower()) if number is None else number == 1 if number in (0, 1) else None


def has_marks(cells: Sequence[str]) -> bool:
    """Whether a column holds 0 and 1, or yes and no, apart from blanks and a few typos."""
    filled = [cell for cell in _filled(cells) if not cell.startswith("#")]
    odd = sum(mark(cell) is None and values.number(cell) != -1 for cell in filled)
    return 2 * odd <= len(filled) and odd <= max(1, len(filled) / 20)


def means_absent(columns: Collection[Sequence[str]]) -> str:
    """How a table of marks says that a class is absent: with "0", with "-1" as CelebA does, or with a blank."""
    cells = {cell for column in columns for cell in column}
    if any(cell and mark(cell) is False for cell in cells):
        return "0"
    return "-1" if "" not in cells and -1 in map(values.number, cells) else ""


def find_classes(cells: Cells, chosen: str, boxes_of: Sequence[str] | None, *, is_separated: bool) -> ClassColumns:
    """Finds the class among the columns with no other role. If the rows are boxes, `boxes_of` has each row's image."""
    if chosen and chosen != NO_COLUMN:
        return ClassColumns(chosen)
    keys = {heading: key_of(heading) for heading in cells if not (is_numbering(heading) or _are_images(cells[heading]))}
    prose = [one for one, key in keys.items() if is_prose(cells[one], key, is_separated)]
    plain = {one: key for one, key in keys.items() if one not in prose}
    usual = [one for wanted in _USUAL for one, key in plain.items() if key == wanted]
    if usual and not chosen:
        rivals = [one for one in usual[1:] if not _agree(cells[usual[0]], cells[one])]
        first = next((one for one in usual if _filled(cells[one])), usual[0])
        return _unclear([usual[0], *rivals]) if rivals else ClassColumns(first)
    others = [one for one, key in plain.items() if not _REMARKS.fullmatch(key)]
    marked = tuple(one for one in others if boxes_of is None and has_marks(cells[one]))
    # One column of marks beside an empty column proves nothing, so two columns must hold marks.
    marked = marked if sum(bool(_filled(cells[one])) for one in marked) > 1 or (marked and chosen) else ()
    if chosen:
        return ClassColumns(marked=marked)
    if named := [one for wanted in _LAST_RESORT for one in others if plain[one] == wanted and not marked]:
        return ClassColumns(named[0])
    taken = set(marked)
    possible = [one for one in others if one not in taken and _may_be_classes(cells[one])]
    likely = [one for one in possible if not _ABOUT_THE_IMAGE.fullmatch(plain[one])]
    if marked:
        rivals = [one for one in likely if _LIKE_A_CLASS.fullmatch(plain[one]) or _are_categories(cells[one])]
        return _unclear([NO_COLUMN, *rivals])._replace(marked=marked) if rivals else ClassColumns(marked=marked)
    captions = [one for one in prose if _filled(cells[one]) and not _REMARKS.fullmatch(keys[one])]
    no_class = [] if boxes_of is None else [NO_COLUMN]
    if len(likely) == 1 and (
        _LIKE_A_CLASS.fullmatch(plain[likely[0]]) or _is_sure(cells, likely[0], captions, boxes_of)
    ):
        return ClassColumns(likely[0], is_guessed=True)
    if boxes_of is None and not likely:
        if captions:
            found = caption_columns({one: cells[one] for one in captions}, "")
            first = found.captions[0]
            has_sentences = is_prose(cells[first], "", is_separated) and not is_usual(keys[first])
            if found.doubt or has_sentences or _JUST_CAPTIONS.fullmatch(keys[first]):
                return found
            doubt = f"it is not clear whether the column {quoted(first)} holds captions or classes"
            return found._replace(doubt=doubt, options=(first,))
        if remarks := [one for one in keys if is_prose(cells[one], "", is_separated)]:
            return ClassColumns(doubt=f"the column {quoted(remarks[0])} holds remarks, or captions for --task captions")
    if captions:
        doubt = f"the column {quoted(captions[0])} holds captions, and it is not clear whether another is the class"
        return ClassColumns(doubt=doubt, options=(*likely, *no_class), captions=tuple(captions * (boxes_of is None)))
    options = likely or ([] if no_class else possible)
    return _unclear([*options, *no_class]) if options else ClassColumns()


def _unclear(options: Sequence[str]) -> ClassColumns:
    headings = [quoted(one) for one in options if one != NO_COLUMN]
    which = f"which of {some(headings, 12)}" if len(headings) > 1 else f"whether the column {headings[0]}"
    return ClassColumns(doubt=f"it is not clear {which} is the class", options=tuple(options))


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in BLANK]


def _agree(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two columns group the rows in the same way, as a class's name and its number do."""
    pairs = {pair for pair in zip(one, other, strict=False) if all(pair)}
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})


def is_prose(cells: Sequence[str], key: str, is_separated: bool) -> bool:
    """Whether a column has a caption's heading, or holds sentences. Long class names differ in that they repeat."""
    if _CAPTIONS.fullmatch(key):
        return True
    filled, is_named = _filled(cells), is_usual(key)
    if is_separated or key == "tags" or (is_named and (len(filled) < 2 or 2 * len(set(filled)) <= len(filled))):
        return False
    return 2 * sum(map(_is_sentence, filled)) > len(filled)


def _is_sentence(cell: str) -> bool:
    clauses = cell[:400].split(",")  # A class may be a list of synonyms, as in ImageNet.
    has_words = any(len(re.findall(r"(?<!\S)[^\W\d]", clause)) > 4 for clause in clauses)
    ends_as_one = len(cell[:400].split()) > 3 and re.search(r"\b(?!spp\.)[^\W\d_]{3,}[.!?]$", cell[-100:].rstrip())
    return has_words or bool(ends_as_one) or len(re.findall("[\u3040-\u30ff\u4e00-\u9fff]", cell[:400])) > 12


def _are_images(cells: Sequence[str]) -> bool:
    """Whether a column holds the paths of images, such as masks or thumbnails."""
    filled = _filled(cells)
    return 2 * sum(names.kind_of(cell) == names.IMAGE for cell in filled) > len(filled)


def _may_be_classes(cells: Sequence[str]) -> bool:
    """Whether a column may hold classes, which it does not if most cells are decimal fractions or mappings."""
    filled = _filled(cells)
    unfit = sum(cell.startswith("{") or bool((values.number(cell) or 0) % 1) for cell in filled)
    return 2 * unfit < len(filled)


def _are_categories(cells: Sequence[str]) -> bool:
    """Whether nearly every row has one of a few words."""
    words = [cell for cell in _filled(cells) if cell[0].isalpha()]
    return 10 * len(words) > 9 * len(cells) and 1 < len(set(words)) <= len(words) / 4


def _is_sure(cells: Cells, heading: str, captions: Sequence[str], boxes_of: Sequence[str] | None) -> bool:
    """Whether the only column that is left over is the class, whatever its heading."""
    column = cells[heading]
    are_numbers = values.numbers(_filled(column)) is not None
    if boxes_of is None:
        is_constant = len(set(column)) == 1 < len(column)
        return not (is_constant or (captions and (are_numbers or len(set(column)) == len(column))))
    # A value that is the same for all boxes of an image may describe the image, such as its place or weather.
    images = len(set(boxes_of))
    is_of_image = len(set(zip(boxes_of, column, strict=False))) == images < len(boxes_of) and len(set(column)) > 1
    return not (are_numbers or is_of_image) and 2 * len(_filled(column)) > len(column)
