"""Reads a classifier's predictions: a table with a row for each image, and either classes or a score for each class."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardsmith.config.model import Limits
from shardsmith.errors import DataError
from shardsmith.evaluation.truth import Truth
from shardsmith.formats import values
from shardsmith.formats.class_columns import key_of
from shardsmith.formats.side_tables import ImageRow, image_rows
from shardsmith.io import storage
from shardsmith.strings.text import quoted, some

_PREDICTED = re.compile(r"(y|top1?)?pred(icted|ictions?|s)?(class|label|category)?(es|s|id|name)?|yhat")
_GIVEN = re.compile(r"(class|label|category)(es|s|id|name)?")
_SCORE = re.compile(r"score|conf(idence)?|prob(ability)?")
_SCORES = re.compile(r"scores|probs|probabilities|logits")
_PREFIX = re.compile(r"(?:score|prob|probability|conf|confidence|logit|p|pred|predicted|class)[_. ](.+)", re.IGNORECASE)


class Predicted(NamedTuple):
    """A classifier's predictions. Both arrays have a row for each sample, and a column for each class in order."""

    chosen: np.ndarray
    scores: np.ndarray  # From 0 to 1, or NaN where the table has none.


def read_classes(file: str, truth: Truth) -> Predicted:
    if storage.is_folder(file):
        raise DataError(f"{file} is a folder. Name a table with a row for each image: CSV, JSON lines or Parquet.")
    table = list(image_rows(file, "utf-8", Limits()))
    rows = truth.rows_named([one.image for one in table], file, may_be_ids=True)
    truth.check_complete(rows, file)
    table = [table[at] for at in np.argsort(rows)]
    headings = list(dict.fromkeys(heading for one in table for heading in one.cells))
    has_one = truth.summary.record_schema.task.has_one_label
    scores = _all_scores(table, headings, truth, file)
    has_prediction = any(_PREDICTED.fullmatch(key_of(one)) for one in headings)
    # If there is a prediction column, class columns with only 0 and 1 hold the true labels, and not scores.
    if scores is None or (has_prediction and np.isin(scores, (0, 1)).all()):
        return _named_classes(table, headings, truth, file, has_one)
    scores = _as_fractions(scores, any("logit" in one.lower() for one in headings), has_one)
    if has_prediction:
        return Predicted(_named_classes(table, headings, truth, file, has_one).chosen, scores)
    return Predicted(np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None] if has_one else scores >= 0.5, scores)


def _as_fractions(scores: np.ndarray, are_logits: bool, has_one: bool) -> np.ndarray:
    if not are_logits and scores.min() >= 0 and scores.max() <= 1:
        return scores
    is_whole = not has_one or np.allclose(scores.sum(axis=1), 100, atol=2)
    if not are_logits and scores.min() >= 0 and scores.max() <= 100 and is_whole:
        return np.asarray(scores / 100)
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True) if has_one else (1 + np.tanh(scores / 2)) / 2)


def _all_scores(table: Sequence[ImageRow], headings: list[str], truth: Truth, file: str) -> np.ndarray | None:
    """Every class's score for each image, or None if the table does not have them.

    They come from a column for each class, or from one column of lists indexed by class id. Columns headed by a bare
    class name are tried last, since beside prefixed columns they hold the true labels.
    """
    names, ids = list(truth.class_names.values()), list(truth.class_names)
    if listed := next((one for one in headings if _SCORES.fullmatch(key_of(one))), None):
        lists = [_numbers(_items(one.cells.get(listed)), one, file) for one in table]
        if wrong := set(map(len, lists)) - {max(ids) + 1}:
            raise DataError(f"{file}: {quoted(listed)} has {min(wrong):,} scores, and the ids go from 0 to {max(ids)}.")
        return np.array(lists)[:, ids]
    families = defaultdict[str, dict[str, str]](dict)
    for match in filter(None, map(_PREFIX.fullmatch, headings)):
        families[match[0].removesuffix(match[1])][match[1]] = match[0]
    for columns, keys in itertools.product(
        [*families.values(), {one: one for one in headings}], (names, list(map(str, ids)))
    ):
        if all(key in columns for key in keys):
            scores = np.array([_numbers([one.cells.get(columns[key]) for key in keys], one, file) for one in table])
            others = (name for name, heading in columns.items() if name not in keys and _may_be_scores(heading, table))
            if unknown := [name for name in others if name.isdecimal() or not _is_whole(scores, truth)]:
                raise truth.unknown_classes(map(quoted, unknown), file)
            return scores
    return None


def _may_be_scores(heading: str, table: Sequence[ImageRow]) -> bool:
    """Whether a column that belongs to no known class looks like the scores of a further class."""
    is_known = any(kind.fullmatch(key_of(heading)) for kind in (_SCORE, _PREDICTED, _GIVEN))
    found = values.numbers([one.cells.get(heading) for one in table])
    return not is_known and found is not None and (heading.isdecimal() or any(0 < one < 1 for one in found))


def _is_whole(scores: np.ndarray, truth: Truth) -> bool:
    """Whether the task has one label an image and each image's scores add up to 1, so that no class is missing."""
    return truth.summary.record_schema.task.has_one_label and np.allclose(scores.sum(axis=1), 1, atol=0.02)


def _named_classes(table: Sequence[ImageRow], headings: list[str], truth: Truth, file: str, has_one: bool) -> Predicted:
    names = {name: at for at, name in enumerate(truth.class_names.values())}
    ids = {str(number): at for at, number in enumerate(truth.class_names)}

    def classes_in(heading: str) -> list[list[str]]:
        cells = (one.cells.get(heading) for one in table)
        return [
            [values.name(cell)] if has_one or values.name(cell) in names else list(map(values.name, _items(cell)))
            for cell in cells
        ]

    # A column called `label` may hold the true labels, so it is taken only if no other could be the prediction.
    columns = [one for one in headings if _PREDICTED.fullmatch(key_of(one))][:1]
    columns = columns or [one for one in headings if one and not _SCORE.fullmatch(key_of(one))]
    if len(columns) != 1:
        raise DataError(
            f"{file}: it is not clear which of the columns {some(map(quoted, headings), 12)} has the predicted class. "
            f"Call that one `prediction`, or give a column of scores for each of {some(map(quoted, names))}."
        )
    given = classes_in(columns[0])
    found = {name for listed in given for name in listed}
    places = max(names, ids, key=lambda known: len(found & known.keys()))
    if unknown := sorted(found - places.keys()):
        raise truth.unknown_classes(map(quoted, unknown), file)
    chosen = np.zeros((len(table), len(names)), bool)
    for row, listed in enumerate(given):
        chosen[row, [places[name] for name in listed]] = True
    scores = np.full(chosen.shape, np.nan)
    if has_one and (column := next((one for one in headings if _SCORE.fullmatch(key_of(one))), None)):
        own = np.array([_numbers([one.cells.get(column)], one, file)[0] for one in table])
        scores[chosen] = own if own.min() >= 0 and own.max() <= 1 else np.nan
    return Predicted(chosen, scores)


def _items(cell: Any) -> list[Any]:
    """The items of a cell that holds a list, or a list written as text, as in a CSV file."""
    if isinstance(cell, list):
        return cell
    return [item for piece in re.split(r"[,;|]", values.name(cell).strip("[]")) if (item := piece.strip(" '\""))]


def _numbers(cells: list[Any], row: ImageRow, file: str) -> list[float]:
    if (found := values.numbers(cells)) is None:
        raise DataError(f"{file}:{row.location}: a score of {quoted(row.image)} is not a number. Mend the row.")
    return found
