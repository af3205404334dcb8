"""Numbers, flags and objects, as the readers find them."""

import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from shardsmith.model import geometry
from shardsmith.model.samples import Box, Object, Polygon, Pose, Size
from shardsmith.strings.text import normal_name, quoted


def number(value: object) -> float | None:
    """The value as a finite number, or None. Text is parsed."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, bool) or not isinstance(value, str | int | float) or (isinstance(value, str) and "_" in value):
        return None
    try:
        parsed = float(value)
    except (ValueError, OverflowError):
        return None
    return parsed if math.isfinite(parsed) else None


def numbers(values: object) -> list[float] | None:
    """The value as a list of numbers, or None if it is anything else."""
    if not isinstance(values, list):
        return None
    if {*map(type, values)} == {float} and math.isfinite(sum(values)):
        return values
    parsed = [found for value in values if (found := number(value)) is not None]
    return parsed if len(parsed) == len(values) else None


def points(pairs: object) -> Polygon:
    """A list of pairs of numbers, as a polygon. It is empty if they are anything else."""
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        return ()
    return tuple(numbers([value for pair in pairs for value in pair]) or ())


def flag(value: object) -> bool:
    if not value or value == "0":
        return False
    return value is True or str(value).strip().lower() in ("true", "yes") or (number(value) or 0) > 0


def name(value: object) -> str:
    """A name or an id as text, even if it was given as a number. It is "" for any other value."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return normal_name(str(value)) if isinstance(value, str | int | float) and value == value else ""


def size(width: object, height: object) -> Size | None:
    across, down = number(width), number(height)
    return None if across is None or down is None else (across, down)


def read_numbers(given: Mapping[str, object]) -> tuple[list[float], str]:
    """Named values as numbers, or what is wrong with the first that is not one."""
    parsed = []
    for key, value in given.items():
        if (found := number(value)) is None:
            is_absent = value is None or value == ""
            return [], f"{key} is missing" if is_absent else f"{key} is {quoted(str(value))}, not a number such as 10.5"
        parsed.append(found)
    return parsed, ""


def boxed(
    label: str, location: str, box: Box | None, fault: str = "", corners: Polygon = (), /, **fields: Any
) -> Object:
    """An object with its box, or with the reason why it has none. The box of a turned object is its envelope."""
    box = geometry.envelope([corners]) if corners else box
    if box and not all(map(math.isfinite, (box.x_min, box.y_min, box.x_max, box.y_max, *corners))):
        box, corners, fault = None, (), "a coordinate is too large"
    fault = fault or ("" if label else "the object has no class")
    return Object(label, location, box, box, fault, corners=corners, **fields)


def caption(given: object, location: str, **fields: Any) -> Object:
    """The object for a caption."""
    if isinstance(given, list | dict):
        return Object("", location, fault=f"the caption is {quoted(str(given))}, not a text", **fields)
    text = unicodedata.normalize("NFC", given.strip()) if isinstance(given, str) else name(given)
    return Object("", location, text=text, **fields)


def pose(names: object, skeleton: object, flip_idx: object, count: int) -> Pose | None:
    """The pose that a source declares for `count` keypoints, if any. A part that does not fit them is left out."""
    named = [name(one) or str(at) for at, one in enumerate(names[:count])] if isinstance(names, list) else []
    named += map(str, range(len(named), count) if named else ())
    ends = [int(end) for end in points(skeleton)]
    ends = [end + 1 for end in ends] if 0 in ends else ends  # Some tools count from 0.
    links = (link for link in zip(ends[::2], ends[1::2], strict=True) if 0 < min(link) <= max(link) <= count)
    flips = numbers(flip_idx) or []
    is_mirror = len(flips) == count and all(one.is_integer() and 0 <= one < count for one in flips)
    found = Pose(tuple(named), tuple(links), tuple(map(int, flips)) if is_mirror else ())
    return None if found == Pose() else found


def are_fractions(boxes: Iterable[Box]) -> bool:
    """Whether all of a file's boxes have coordinates below 2, which means that they are not in pixels."""
    has_fraction = False
    for box in boxes:
        edges = (box.x_min, box.y_min, box.x_max, box.y_max)
        if max(edges) >= 2:
            return False
        has_fraction |= any(edge % 1 for edge in edges)
    return has_fraction


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
