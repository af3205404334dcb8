"""A scene as SVG. It needs no style sheet, so it looks the same in a page, as a file and in a notebook."""

import base64
import html
import itertools
import math
import textwrap
from collections.abc import Iterator

from shardsmith.pictures.scene import AFTER, BEFORE, Mark, Scene
from shardsmith.strings.text import printable

_FONT, _TAG_HEIGHT, _LETTER = 11, 14, 6.3
_LONGEST_LABEL = 32
_MOST_TAGS = 200
_MARGIN = 0.06  # Room around the picture, to show a box that passes its edge.
_SPECK = 5
_FAINT = ' opacity=".35"'
_SHARP_BELOW = 128

_Place = tuple[float, float, float]
"""The left, the top and the width of a label's tag."""


def drawn(scene: Scene, side: int) -> str:
    """The scene as SVG. `side` is roughly the longer side on the screen, in pixels, and sets the size of the text."""
    width, height = (max(1, one * side / max(scene.size)) for one in scene.size)
    margin = (
        _MARGIN
        * side
        * any(mark.kind == "before" and not 0 <= min(mark.edges) <= max(mark.edges) <= 1 for mark in scene.marks)
    )
    frame = f"{-margin:g} {-margin:g} {width + 2 * margin:g} {height + 2 * margin:g}"
    digest = f' data-sha256="{scene.sha256}"' * bool(scene.sha256)
    return "".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" class="scene" viewBox="{frame}" role="img"{digest} ',
            f'aria-label="{_text(scene.description, 300)}" ',
            f'font-family="system-ui,Arial,sans-serif" font-size="{_FONT}">',
            *(_layers(scene, width, height) if scene.image else _notice(scene.notice, width, height)),
            "</svg>",
        ]
    )


def _layers(scene: Scene, width: float, height: float) -> Iterator[str]:
    def picture(content: bytes, attributes: str) -> str:
        kind = "png" if content.startswith(b"\x89PNG") else "jpeg"
        address = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
        return (
            f'<image {attributes} width="{width:g}" height="{height:g}" preserveAspectRatio="none" href="{address}"/>'
        )

    numbers, sharp = {name: at for at, name in enumerate(scene.classes)}, 'style="image-rendering:pixelated"'
    yield picture(scene.image, f'class="photo" {sharp * (max(scene.size) < _SHARP_BELOW)}')
    for one in scene.overlays:
        opacity = 0.15 if one.is_faint else 0.85 if one.is_strong else 0.5
        yield picture(one.png, f'class="mask" data-class="{numbers.get(one.label, -1)}" opacity="{opacity}" {sharp}')
    tags: list[str] = []
    placed: list[_Place] = []
    # Each class is named once before any is named twice, and a small box lies above a large one.
    ranks = {id(mark): at for marks in _by_label(scene) for at, mark in enumerate(marks)}
    for mark in sorted(scene.marks, key=lambda mark: -abs(_area(mark))):
        yield _shape(mark, _colour(mark, scene), numbers.get(mark.label, -1), width, height)
    for mark in sorted(scene.marks, key=lambda mark: (mark.kind == "object", ranks[id(mark)]))[:_MOST_TAGS]:
        if mark.label and (place := _free_place(mark, placed, width, height, is_first=not ranks[id(mark)])):
            placed.append(place)
            tags.append(_tag(mark.label, place, _colour(mark, scene), numbers.get(mark.label, -1)))
    yield from tags


def _shape(mark: Mark, colour: str, number: int, width: float, height: float) -> str:
    left, top, right, bottom = _edges(mark, width, height)
    look = dict.fromkeys(("before", "right", "wrong"), 'stroke-width="2" stroke-dasharray="5 3"')
    look |= {"after": 'stroke-width="2"', "other": 'opacity=".6"'}
    line = 'vector-effect="non-scaling-stroke"'
    size = f'width="{max(right - left, 0.1):.1f}" height="{max(bottom - top, 0.1):.1f}"'
    parts = [f'<rect class="box" x="{left:.1f}" y="{top:.1f}" {size} {line}{_FAINT * bool(mark.corners)}/>']
    if max(right - left, bottom - top) < _SPECK and mark.kind in ("before", "after"):
        parts.append(f'<circle class="box" cx="{left:.1f}" cy="{top:.1f}" r="12" {line}/>')
    if mark.corners:
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in _pairs(mark.corners, width, height))
        parts.append(f'<polygon class="corners" points="{points}" {line}/>')
    parts += [
        f'<circle class="points" cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{colour}" stroke="#000" stroke-width=".6"/>'
        for x, y in _pairs(mark.points, width, height)
    ]
    style = look.get(mark.kind, 'stroke-width="1.5"')
    return f'<g class="{mark.kind}" data-class="{number}" fill="none" stroke="{colour}" {style}>{"".join(parts)}</g>'


def _free_place(mark: Mark, placed: list[_Place], width: float, height: float, *, is_first: bool) -> _Place | None:
    """A corner of the box where its tag covers no other, or None.

    In a crowd, a small box is named only if it is the first of its class.
    """
    left, top, right, bottom = _edges(mark, width, height)
    length = 6 + _LETTER * sum(1 + (ord(char) > 0x2E7F) for char in printable(mark.label)[:_LONGEST_LABEL])
    if not is_first and len(placed) > 5 and right - left < length:
        return None
    for y in (top - _TAG_HEIGHT, top, bottom, bottom - _TAG_HEIGHT):
        for x in (left, right - length):
            x, row = max(0, min(x, width - length)), max(0, min(y, height - _TAG_HEIGHT))
            if all(x >= at + size or at >= x + length or abs(row - other) >= _TAG_HEIGHT for at, other, size in placed):
                return x, row, length
    return None


def _tag(label: str, place: _Place, colour: str, number: int) -> str:
    x, y, length = place
    return (
        f'<g class="name" data-class="{number}"><rect x="{x:.1f}" y="{y:.1f}" width="{length:.1f}" '
        f'height="{_TAG_HEIGHT}" rx="2" fill="{colour}"/><text x="{x + 3:.1f}" y="{y + 10.8:.1f}" fill="#10141a" '
        f'textLength="{length - 6:.1f}" lengthAdjust="spacingAndGlyphs">{_text(label, _LONGEST_LABEL)}</text></g>'
    )


def _notice(notice: str, width: float, height: float) -> Iterator[str]:
    lines = textwrap.wrap(notice.replace("`", "") or "No picture can be shown", 34)[:6]
    size = width / 20
    for at, line in enumerate(lines):
        y = height / 2 + 1.3 * size * (at - len(lines) / 2 + 0.7)
        place = f'x="{width / 2:g}" y="{y:.1f}" font-size="{size:g}" text-anchor="middle"'
        yield f'<text {place} fill="#7c8798">{_text(line, 99)}</text>'


def _by_label(scene: Scene) -> Iterator[list[Mark]]:
    marks = sorted(scene.marks, key=lambda mark: (mark.label, -abs(_area(mark))))
    return (list(group) for _, group in itertools.groupby(marks, lambda mark: mark.label))


def _colour(mark: Mark, scene: Scene) -> str:
    by_kind = {"before": BEFORE, "wrong": BEFORE, "after": AFTER, "right": AFTER, "other": "#fff"}
    return by_kind.get(mark.kind) or scene.classes.get(mark.label, "#fff")


def _area(mark: Mark) -> float:
    return (mark.edges[2] - mark.edges[0]) * (mark.edges[3] - mark.edges[1])


def _edges(mark: Mark, width: float, height: float) -> tuple[float, float, float, float]:
    (left, right), (top, bottom) = map(sorted, zip(*_pairs(mark.edges, width, height), strict=True))
    return left, top, right, bottom


def _pairs(values: tuple[float, ...], width: float, height: float) -> list[tuple[float, float]]:
    """Fractions as (x, y) points in the drawing. A point far outside the picture is moved to just beyond the frame."""
    near = [min(max(value, -1), 2) if math.isfinite(value) else 0 for value in values]
    return [(x * width, y * height) for x, y in zip(near[::2], near[1::2], strict=True)]


def _text(text: str, most: int) -> str:
    text = printable(text)
    return html.escape(text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}")
