"""A picture and what is drawn on it. Coordinates are fractions of the picture, and may lie outside it."""

import colorsys
import zlib
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from shardsmith.strings.text import some

COLOURS = (
    *("#ff6b6b", "#3bdcff", "#ffe14d", "#7be85a", "#ff8fd0", "#ffa13d", "#b9a2ff", "#4df0c4", "#6e9bff", "#e9f7b0"),
    *("#e35dff", "#d9a679", "#ffffff", "#2fb5a8", "#c4c93a", "#ffc9c2", "#a8d8ff", "#4cb85f", "#e0709a", "#a9b2bd"),
)
"""The classes' colours, which are light enough for dark text."""
BEFORE, AFTER = "#ff5c57", "#2fd67b"
_GOLDEN = 0.6180339887  # Steps of this size spread hues evenly.


class Mark(Struct, frozen=True):
    # "object"; "before" and "after" for an object that a finding is about, and "other" for the rest; or "right" and
    # "wrong" for a model's prediction.
    kind: str
    edges: tuple[float, ...]  # Left, top, right and bottom.
    label: str = ""
    corners: tuple[float, ...] = ()
    points: tuple[float, ...] = ()  # The x and y of each labelled keypoint.


class Overlay(Struct, frozen=True):
    """The pixels of one class, as a PNG that is transparent elsewhere."""

    label: str
    png: bytes
    is_faint: bool = False  # A background would tint the whole picture.
    is_strong: bool = False  # It marks pixels that have changed, or that are wrong.


class Scene(Struct, frozen=True):
    sample_id: str
    split: str = ""
    title: str = ""  # Which state of the sample it shows, where there are several.
    image: bytes = b""  # A JPEG or a PNG, which may be smaller than `size`.
    size: tuple[int, int] = (4, 3)
    notice: str = ""  # Why there is no image.
    classes: dict[str, str] = {}  # The colour of each class in it.
    marks: tuple[Mark, ...] = ()
    overlays: tuple[Overlay, ...] = ()
    texts: tuple[str, ...] = ()  # The first few captions, in a task without classes.
    sha256: str = ""  # Set for an image from the source, so that `gc --containing` finds this copy.

    @property
    def description(self) -> str:
        """The text that stands in for the picture."""
        counts = Counter(mark.label for mark in self.marks if mark.label and mark.kind != "before")
        listed = some((f"{counts[name]} {name}" if counts[name] > 1 else name for name in self.classes), 6)
        listed = listed or next(iter(self.texts), "")
        return f"{self.title + ': ' if self.title else ''}{self.sample_id}, {self.notice or listed or 'with no labels'}"


def colours_for(classes: Iterable[tuple[int | None, str]]) -> dict[str, str]:
    """The colour of each class. It is the same in every picture, since it depends on the id, or else on the name."""
    ordered = sorted({(-1 if number is None else number, name) for number, name in classes})
    return {
        name: _colour(number if number >= 0 else zlib.crc32(name.encode(errors="replace"))) for number, name in ordered
    }


def _colour(number: int) -> str:
    if number < len(COLOURS):
        return COLOURS[number]
    channels = colorsys.hls_to_rgb(number * _GOLDEN % 1, (0.6, 0.7, 0.8)[number % 3], 0.85)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
