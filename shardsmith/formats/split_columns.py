"""Finds the column of a table that gives each row's split."""

import unicodedata
from collections.abc import Sequence

from shardsmith.formats.class_columns import BLANK, Cells, is_usual, key_of, mark
from shardsmith.strings import names

_USUAL = ("subset", "set", "partition", "phase", "stage", "mode", "usage", "dataset", "splitname", "datasplit")
_IS_VALID = ("isvalid", "isval")  # fastai marks the rows of the validation set.
_LEAST_SHARE = 0.9  # A few mistyped cells must not hide a column of splits.


def split_column(cells: Cells) -> str:
    """The heading of the column of splits, or "". Unless it is `split`, the cells must show that they are splits."""
    found = [heading for heading, column in cells.items() if _has_splits(key_of(heading), column)]
    return min(found, key=lambda one: (key_of(one) != "split", key_of(one) not in (*_USUAL, *_IS_VALID)), default="")


def _has_splits(key: str, column: Sequence[str]) -> bool:
    titles = list(filter(None, map(_title_in, column)))
    splits = list(filter(None, map(names.split_named, titles)))
    if key == "split" or (key in _USUAL and splits) or (key in _IS_VALID and titles and None not in map(mark, titles)):
        return True
    # A column of remarks may be nearly all placeholders, with a `test` here and there.
    are_most = len(splits) >= _LEAST_SHARE * len(titles) and 2 * len(splits) > sum(map(bool, column))
    return are_most and len(set(splits)) > 1 and not is_usual(key)


def split_in(heading: str, cell: str) -> str | None:
    if key_of(heading) in _IS_VALID:
        return "val" if mark(cell) else "train"
    return names.split_called(_title_in(cell))


def _title_in(cell: str) -> str:
    """A cell's text, with full-width letters made plain. It is empty for a placeholder such as `N/A`."""
    title = unicodedata.normalize("NFKC", cell).strip()
    return "" if title.lower() in BLANK else title
