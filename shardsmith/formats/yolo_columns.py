"""What follows the box in the rows of a YOLO source: a score, the id of a track, an angle or more of a polygon."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from shardsmith.config.values import SixthColumn
from shardsmith.formats.layout import AmbiguousError, Choice
from shardsmith.model.samples import LabelKind
from shardsmith.strings.text import some

Row = Sequence[float]
"""The numbers after the class."""

_ROUNDING = 0.01  # A cosine and a sine may have only two decimals.
_IDS_PER_TRACK = 3  # Trackers count up, and give some ids to tracks that they then discard.


def sixth_column(files: dict[str, list[Row]], labelled: int) -> SixthColumn | None:
    """Infers `sixth_column` from the rows of some files. None means that a sixth is a score, and more a polygon."""
    sixths = {path: found for path, rows in files.items() if (found := [row[4] for row in rows if len(row) == 5])}
    every = [value for found in sixths.values() for value in found]
    if not all(0 <= value <= 1 for value in every):
        if _are_track_ids(list(sixths.values())):
            return "ignore"
        fact = (
            f"the YOLO rows in {some(sorted(sixths))} have a sixth column from {min(every):g} to {max(every):g}. "
            "It may be the angle of a turned box, and `sixth_column` has to say what it is."
        )
        raise AmbiguousError(fact, _choices(every), labelled, LabelKind.SHAPES)
    longer = [row for rows in files.values() for row in rows if len(row) > 5]
    if not longer:
        return None
    if all(len(row) == 6 and is_on_circle(row) for row in longer):
        fact = (
            "the YOLO rows have six numbers, of which the last two are always the cosine and the sine of an angle. "
            "They may be turned boxes and not triangles, and `sixth_column` has to say which."
        )
        choices = [*_turns("cosine", "a cosine and a sine"), _choice("polygon", "the rows are triangles")]
        raise AmbiguousError(fact, choices, labelled, LabelKind.SHAPES)
    are_tracked = all(len(row) == 6 and max(row[:5]) <= 1 <= row[5] and row[5].is_integer() for row in longer)
    are_scored = len(longer) > 1 and all(len(row) % 2 and 0 < row[-1] < 1 for row in longer)
    return "score" if are_scored or (are_tracked and any(row[5] > 1 for row in longer)) else None


def after_box(extra: Row, meaning: SixthColumn | None) -> dict[str, Any] | None:
    """The fields that the one or two numbers after a box give its object. None if they cannot have that meaning."""
    unit, _, is_anticlockwise = (meaning or "").partition("-")
    if meaning == "ignore":
        return {} if len(extra) == 1 else None
    if meaning == "score":  # A tracker writes the track's id after the score.
        return {"score": extra[0]} if len(extra) == 1 or extra[1].is_integer() else None
    if unit == "cosine" and len(extra) == 2 and is_on_circle(extra):
        degrees = math.degrees(math.atan2(extra[1], extra[0]))
    elif unit in ("degrees", "radians") and len(extra) == 1:
        degrees = extra[0] if unit == "degrees" else math.degrees(extra[0] % math.tau)
    else:
        is_score = meaning in (None, "polygon") and len(extra) == 1 and 0 <= extra[0] <= 1
        return {"score": extra[0]} if is_score else None
    return {"degrees": -degrees if is_anticlockwise else degrees}


def is_on_circle(row: Row) -> bool:
    return abs(math.hypot(*row[-2:]) - 1) <= _ROUNDING


def _are_track_ids(files: list[list[float]]) -> bool:
    """Whether the values are track ids: whole numbers that no frame has twice.

    Unlike whole degrees, ids either pass 360 or count up with few gaps.
    """
    ids = {value for found in files for value in found}
    if not all(one.is_integer() and one >= 0 for one in ids) or any(len({*found}) < len(found) for found in files):
        return False
    return max(ids) > 360 or max(ids) < min(45, _IDS_PER_TRACK * (len(ids) + 2))


def _choices(every: list[float]) -> Iterator[Choice]:
    if max(map(abs, every)) <= math.tau + _ROUNDING:
        yield from _turns("radians", "an angle in radians")
    yield from _turns("degrees", "an angle in degrees")
    if min(every) >= 0 and 50 <= max(every) <= 100:
        yield Choice({"sixth_column": "score", "min_score": 50}, "a score in percent; those below 50 are left out")
    yield _choice("ignore", "it is no angle, such as the id of a track, and the boxes are upright")


def _turns(unit: str, phrase: str) -> Iterator[Choice]:
    yield _choice(unit, f"{phrase}, turning the box clockwise")
    yield _choice(f"{unit}-anticlockwise", f"{phrase}, turning the box anticlockwise")


def _choice(meaning: str, remark: str) -> Choice:
    return Choice({"sixth_column": meaning}, remark)
