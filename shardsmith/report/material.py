"""The content that the build job prepares for the report. Its caps keep the report under 10 MB."""

from collections import Counter
from typing import Self

from msgspec import Struct

from shardsmith.counting import Counts, counter
from shardsmith.samples import Finding

Edges = tuple[float, float, float, float]
"""Left, top, right and bottom, in fractions of the picture. They may lie outside it."""

CENTRE_CELLS = 16
"""Box centres are counted on a grid of this many cells a side."""
BOX_SIDES = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
"""The upper ends of the bins for box sizes. A size is the square root of the box's share of its image."""
OBJECT_COUNTS = (1, 2, 3, 6, 11, 21, 51, 101)
IMAGE_SIDES = (64, 128, 256, 512, 1024, 2048, 4096)
MOST_SIZES = 10
"""With more image sizes than this, the report shows ranges."""
COLOURS = ("#ff8787", "#3bdcff", "#ffe14d", "#8cf06b", "#ff8fd0", "#ffa94d", "#b9a2ff", "#63f2cf")
"""For boxes and masks, by class id."""


class Figures(Counts):
    """Counts over the written samples. All but `sizes` are by the number of a bin."""

    box_sides: Counter[int] = counter()
    centres: Counter[int] = counter()
    object_counts: Counter[int] = counter()
    image_sides: Counter[int] = counter()
    sizes: Counter[tuple[int, int]] = counter()  # Once there are over MOST_SIZES, the rest are no longer counted.

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.sizes = Counter(dict(sorted(self.sizes.items())[: MOST_SIZES + 1]))


class Mark(Struct, frozen=True):
    kind: str  # "object"; or "before" and "after" for a finding's object, and "other" for the rest.
    edges: Edges
    label: str = ""
    class_id: int = 0


class Picture(Struct, frozen=True):
    sample_id: str
    split: str
    label: str = ""  # In classification.
    jpeg: bytes = b""
    size: tuple[int, int] = (0, 0)  # The size of the full image. `jpeg` is a small copy.
    marks: tuple[Mark, ...] = ()
    points: tuple[tuple[float, float], ...] = ()
    sha256: str = ""  # Set for a withheld image, so that `gc --containing` finds this copy.


class Case(Struct, frozen=True):
    finding: Finding
    picture: Picture
    twin: Picture | None


class ReportContent(Struct):
    figures: Figures
    findings: list[Finding]
    cases: list[Case]
    gallery: list[Picture]
