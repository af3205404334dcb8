"""Finds the column of a table that gives each row's split."""

import unicodedata

from shardsmith.formats.class_columns import BLANK, Cells, is_usual, key_of, mark
from shardsmith.strings import names

_USUAL = ("subset", "set", "partition", "phase", "stage", "mode", "usage", "dataset", "splitname", "datasplit")
_IS_VALID = ("isvalid", "isval")  # fastai marks the rows of the validation set.
_LEAST_SHARE = 0.9  # A few mistyped cells must not hide a column of splits.


def split_column(cells: Cells) -> str:
    """The heading of the column of splits, or "". Unless it is `split`, the cells must show that they are splits."""
    for heading, column in cells.items():
        key, filled = key_of(heading), list(filter(None, map(_title_in, column)))
        splits = list(filter(None, map(names.split_named, filled)))
        if (
            key == "split"
            or (key in _USUAL and splits)
            or (key in _IS_VALID and any(column) and None not in map(mark, filter(None, column)))
            or (len(set(splits)) > 1 and len(splits) >= _LEAST_SHARE * len(filled) and not is_usual(key))
        ):
            return heading
    return ""


def split_in(heading: str, cell: str) -> str | None:
    if key_of(heading) in _IS_VALID:
        return "val" if mark(cell) else "train"
    return names.split_called(_title_in(cell))


def _title_in(cell: str) -> str:
    """A cell's text, with full-width letters made plain. It is empty for a placeholder such as `N/A`."""
    title = unicodedata.normalize("NFKC", cell).strip()
    return "" if title.lower() in BLANK else title
