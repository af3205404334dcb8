"""Finds the column of a table that gives each row's split."""

import unicodedata
from collections import Counter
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
    counts = Counter(filter(None, column))
    titles = {cell: title for cell in counts if (title := _title_in(cell))}
    splits = {cell: split for cell, title in titles.items() if (split := names.split_named(title))}
    if key == "split" or (key in _USUAL and splits):
        return True
    if key in _IS_VALID and titles and None not in map(mark, titles.values()):
        return True
    rows_with_title, rows_with_split = sum(counts[cell] for cell in titles), sum(counts[cell] for cell in splits)
    # A column of remarks may be nearly all placeholders, with a `test` here and there.
    are_most = rows_with_split >= _LEAST_SHARE * rows_with_title and 2 * rows_with_split > counts.total()
    return are_most and len(set(splits.values())) > 1 and not is_usual(key)


def split_in(heading: str, cell: str) -> str | None:
    if key_of(heading) in _IS_VALID:
        return "val" if mark(cell) else "train"
    return names.split_called(_title_in(cell))


def _title_in(cell: str) -> str:
    """A cell's text, with full-width letters made plain. It is empty for a placeholder such as `N/A`."""
    title = unicodedata.normalize("NFKC", cell).strip()
    return "" if title.lower() in BLANK else title
