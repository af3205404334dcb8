"""The content that the write job prepares for the report. Its caps keep the report under 10 MB."""

from collections import Counter
from typing import NamedTuple, Self

from msgspec import Struct

from shardsmith.model.counting import Counts, counter
from shardsmith.model.samples import Finding
from shardsmith.pictures.scene import Scene

GALLERY = 24
MOST_MARKS = 60
"""The most boxes in one picture."""

CENTRE_CELLS = 16
"""Box centres are counted on a grid of this many cells a side."""
BOX_SIDES = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
"""The upper ends of the bins for box sizes. A size is the square root of the box's share of its image."""
OBJECT_COUNTS = (1, 2, 3, 6, 11, 21, 51, 101)
IMAGE_SIDES = (64, 128, 256, 512, 1024, 2048, 4096)
MOST_SIZES = 10
"""With more image sizes than this, the report shows ranges."""


class Figures(Counts):
    """Counts over the written samples. All but `sizes` are histograms, keyed by bin number."""

    box_sides: Counter[int] = counter()
    centres: Counter[int] = counter()
    object_counts: Counter[int] = counter()
    image_sides: Counter[int] = counter()
    sizes: Counter[tuple[int, int]] = counter()  # Once there are over MOST_SIZES, the rest are no longer counted.

    def absorb(self, other: Self) -> None:
        super().absorb(other)
        self.sizes = Counter(dict(sorted(self.sizes.items())[: MOST_SIZES + 1]))


class Case(Struct, frozen=True):
    finding: Finding
    scenes: list[Scene]  # The sample; or the sample and its twin; or the sample before and after.
    differences: list[str] = []  # How the labels of two copies differ.


class ListedFinding(NamedTuple):
    finding: Finding
    sample_id: str


class ReportContent(Struct):
    figures: Figures
    findings: list[ListedFinding]
    cases: list[Case]
    gallery: list[Scene]
    examples: dict[str, Scene] = {}  # The scenes of the gates' examples, by sample id.
