"""Numbers, flags and shapes, as the readers find them."""

import math
from collections.abc import Iterable, Mapping, Sequence

from shardsmith.samples import Box, Object, Polygon, Size
from shardsmith.text import normal_name, quoted

_ELLIPSE_CORNERS = 72


def number(value: object) -> float | None:
    """A finite number, given as one or as text."""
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
    """A list, if all that it holds are numbers."""
    if not isinstance(values, list):
        return None
    parsed = [found for value in values if (found := number(value)) is not None]
    return parsed if len(parsed) == len(values) else None


def flag(value: object) -> bool:
    if not value or value == "0":
        return False
    return value is True or str(value).strip().lower() in ("true", "yes") or (number(value) or 0) > 0


def name(value: object) -> str:
    """A name or an id, which is text even where it looks like a number."""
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


def boxed(label: str, location: str, box: Box | None, fault: str = "", **fields: object) -> Object:
    """An object with its box, or with the reason why it has none."""
    if box and not all(map(math.isfinite, (box.x_min, box.y_min, box.x_max, box.y_max))):
        box, fault = None, "a coordinate is too large"
    fault = fault or ("" if label else "the object has no class")
    return Object(label, location, box, box, fault, **fields)  # type: ignore[arg-type]


def centred(x: float, y: float, width: float, height: float) -> Box:
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def corners(box: Box) -> Polygon:
    return box.x_min, box.y_min, box.x_max, box.y_min, box.x_max, box.y_max, box.x_min, box.y_max


def envelope(polygons: Iterable[Sequence[float]]) -> Box | None:
    listed = list(polygons)
    xs, ys = ([value for polygon in listed for value in polygon[axis::2]] for axis in (0, 1))
    return Box(min(xs), min(ys), max(xs), max(ys)) if xs and ys else None


def rotated(polygon: Polygon, x: float, y: float, degrees: float) -> Polygon:
    """Rotates a polygon about a point, clockwise as seen on the screen."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(across - x, down - y) for across, down in zip(polygon[::2], polygon[1::2], strict=True)]
    return tuple(round(value, 9) for dx, dy in offsets for value in (x + dx * cos - dy * sin, y + dx * sin + dy * cos))


def turned(box: Box, degrees: float | None) -> Box | None:
    """The envelope of a box that is turned clockwise about its centre, as in CVAT."""
    if not degrees or not degrees % 360:
        return box
    return envelope([rotated(corners(box), (box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2, degrees)])


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> tuple[Box, Polygon]:
    """The exact envelope of an ellipse with these radii, and its outline."""
    angles = [2 * math.pi * step / _ELLIPSE_CORNERS for step in range(_ELLIPSE_CORNERS)]
    outline = tuple(value for angle in angles for value in (x + across * math.cos(angle), y + down * math.sin(angle)))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    box = centred(x, y, 2 * math.hypot(across * cos, down * sin), 2 * math.hypot(across * sin, down * cos))
    return box, rotated(outline, x, y, degrees)


def are_fractions(boxes: Iterable[Box]) -> bool:
    """Whether all of a file's boxes have coordinates below 2, which means that they are not in pixels."""
    has_fraction = False
    for box in boxes:
        edges = (box.x_min, box.y_min, box.x_max, box.y_max)
        if max(edges) >= 2:
            return False
        has_fraction |= any(edge % 1 for edge in edges)
    return has_fraction
