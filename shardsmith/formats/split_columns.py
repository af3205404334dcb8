"""Finds the column of a table that gives each row's split."""

from shardsmith.formats.class_columns import Cells, is_usual, key_of, mark
from shardsmith.strings import names

_USUAL = ("subset", "set", "partition", "phase", "stage", "mode", "usage", "dataset", "splitname", "datasplit")
_IS_VALID = ("isvalid", "isval")  # fastai marks the rows of the validation set.


def split_column(cells: Cells) -> str:
    """The heading of the column of splits, or "". Unless it is `split`, the cells must show that they are splits."""
    for heading, column in cells.items():
        key, filled = key_of(heading), set(filter(None, column))
        splits = set(map(names.split_named, filled))
        if (
            key == "split"
            or (key in _USUAL and any(splits))
            or (key in _IS_VALID and filled and None not in map(mark, filled))
            or (len(splits) > 1 and all(splits) and not is_usual(key))
        ):
            return heading
    return ""


def split_in(heading: str, cell: str) -> str | None:
    if key_of(heading) in _IS_VALID:
        return "val" if mark(cell) else "train"
    return names.split_called(cell)
