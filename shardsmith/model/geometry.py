"""Polygons and turned rectangles, in pixels. An angle turns clockwise as seen on the screen."""

import math
from collections.abc import Iterable, Sequence

from shardsmith.model.samples import Box, Polygon, RleMask

_ELLIPSE_CORNERS = 72
_Point = tuple[float, float]


def centred(x: float, y: float, width: float, height: float) -> Box:
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def corners(box: Box) -> Polygon:
    return box.x_min, box.y_min, box.x_max, box.y_min, box.x_max, box.y_max, box.x_min, box.y_max


def envelope(polygons: Iterable[Sequence[float]]) -> Box | None:
    listed = list(polygons)
    xs, ys = ([value for polygon in listed for value in polygon[axis::2]] for axis in (0, 1))
    return Box(min(xs), min(ys), max(xs), max(ys)) if xs and ys else None


def rotated(polygon: Polygon, x: float, y: float, degrees: float) -> Polygon:
    """Rotates a polygon about a point."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(across - x, down - y) for across, down in zip(polygon[::2], polygon[1::2], strict=True)]
    return tuple(round(value, 9) for dx, dy in offsets for value in (x + dx * cos - dy * sin, y + dx * sin + dy * cos))


def turned(box: Box, degrees: float | None) -> Polygon:
    """The corners of a box that is turned about its centre. There are none if it is not turned."""
    if not degrees or not degrees % 360:
        return ()
    return rotated(corners(box), (box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2, degrees)


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> tuple[Box, Polygon]:
    """The exact envelope of an ellipse with these radii, and its outline."""
    angles = [2 * math.pi * step / _ELLIPSE_CORNERS for step in range(_ELLIPSE_CORNERS)]
    outline = tuple(value for angle in angles for value in (x + across * math.cos(angle), y + down * math.sin(angle)))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    box = centred(x, y, 2 * math.hypot(across * cos, down * sin), 2 * math.hypot(across * sin, down * cos))
    return box, rotated(outline, x, y, degrees)


def is_upright(polygon: Sequence[float]) -> bool:
    return len({*polygon[::2]}) == len({*polygon[1::2]}) == 2


def quadrilateral(parts: Sequence[Polygon | RleMask]) -> Polygon:
    """An outline's only polygon, if that has four points."""
    return parts[0] if len(parts) == 1 and isinstance(parts[0], tuple) and len(parts[0]) == 8 else ()


def is_parallelogram(polygon: Sequence[float]) -> bool:
    """Whether a polygon is nearly a parallelogram. A turned rectangle is, even in fractions of a non-square image."""
    if len(polygon) != 8:
        return False
    gap = math.hypot(*(polygon[axis] + polygon[axis + 4] - polygon[axis + 2] - polygon[axis + 6] for axis in (0, 1)))
    return gap <= 0.02 * math.dist(polygon[:2], polygon[4:6])


def overlap(one: Box, other: Box) -> float:
    """The intersection over the union of two ordered boxes."""
    width = min(one.x_max, other.x_max) - max(one.x_min, other.x_min)
    height = min(one.y_max, other.y_max) - max(one.y_min, other.y_min)
    return width * height / (one.area + other.area - width * height) if width > 0 and height > 0 else 0


def smallest_rectangle(polygons: Iterable[Sequence[float]]) -> Polygon:
    """The corners of the rectangle of least area around all the points. There are none if those lie on a line."""
    import numpy as np  # Commands that only read a summary should not wait for it.

    hull = np.array(_convex_hull({point for one in polygons for point in zip(one[::2], one[1::2], strict=True)}), float)
    if len(hull) < 3:
        return ()
    # One side of that rectangle lies along an edge of the hull. The edges' angles rise, so a search finds the corner
    # that is furthest in any direction.
    edges = np.roll(hull, -1, 0) - hull
    angles = np.maximum.accumulate(np.unwrap(np.arctan2(edges[:, 1], edges[:, 0])))
    along = edges / np.hypot(*edges.T)[:, None]
    across = along[:, ::-1] * (-1, 1)

    def reach(axis: np.ndarray, quarters: int) -> np.ndarray:
        furthest = np.searchsorted(np.append(angles, angles + 2 * math.pi), angles + quarters * math.pi / 2)
        return np.asarray((hull[furthest % len(hull)] * axis).sum(1))

    top, right, bottom, left = reach(across, 0), reach(along, 1), reach(across, 2), reach(along, 3)
    at = int(np.argmin((right - left) * (bottom - top)))
    sides = ((left, top), (right, top), (right, bottom), (left, bottom))
    return tuple(round(float(value), 6) for a, b in sides for value in a[at] * along[at] + b[at] * across[at])


def _convex_hull(points: set[_Point]) -> list[_Point]:
    def half(ordered: Iterable[_Point]) -> list[_Point]:
        chain: list[_Point] = []
        for x, y in ordered:
            while len(chain) > 1:
                (x0, y0), (x1, y1) = chain[-2:]
                if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                    break
                chain.pop()
            chain.append((x, y))
        return chain[:-1]

    return half(sorted(points)) + half(sorted(points, reverse=True))
