"""Counts that travel through the build job as data, and come out as its result."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Self

from msgspec import Struct, field

from shardsmith.samples import Finding

_EXAMPLES = 5


class Topic(StrEnum):
    """What is counted. The comment names the keys that it is counted under."""

    INPUT_IMAGES = auto()
    OPENED = auto()  # source files, less those that detection has opened
    LABELS = auto()  # label, as the source spells it
    DECLARED = auto()  # source, file, id, name
    KEYPOINTS = auto()  # how many an object has
    LABELLED = auto()  # source
    QUARANTINED = auto()  # source; of the labelled samples
    BOXES = auto()  # source
    FAR_OUTSIDE = auto()  # source
    SHARED_OUT = auto()  # "grouped" or "alone"
    EXCLUSIONS = auto()  # entry of `exclude`
    PRESENT = auto()  # source, split; samples with an image or an annotation
    LISTED_ONLY = auto()  # source, split, list; samples with neither
    WITHHELD = auto()  # and findings about no sample
    COMPARABLE = auto()  # split; samples with a perceptual hash
    CLAIMED = auto()  # split; samples fit to be written, before leaks are withheld
    LEAKED = auto()  # split
    RECORDS = auto()  # split
    RECORD_BYTES = auto()  # split
    CLASSES = auto()  # class; records that have it
    OBJECTS = auto()  # class, split
    STATUSES = auto()  # status
    FINDINGS = auto()  # rule, action
    SHARDS = auto()  # split
    SHARD_RECORDS = auto()  # split, the shard's number
    IMAGE_SIZES = auto()  # split, height, width; a shard whose images differ gives two of its sizes
    MOST_OBJECTS = auto()  # how many the fullest record of a shard has
    REUSED = auto()  # shards
    SHARD_BYTES = auto()  # split


class Tally(Struct):
    counts: dict[Topic, dict[tuple[str, ...], int]] = field(default_factory=dict)
    examples: dict[tuple[str, ...], list[Finding]] = field(default_factory=dict)  # By rule and action.

    def add(self, topic: Topic, *key: str, count: int = 1) -> None:
        counts = self.counts.setdefault(topic, {})
        counts[key] = counts.get(key, 0) + count

    def add_finding(self, finding: Finding) -> None:
        self.add(Topic.FINDINGS, finding.rule, finding.action.value)
        self._keep((finding.rule, finding.action.value), [finding])

    def absorb(self, other: "Tally") -> Self:
        for topic, counts in other.counts.items():
            for key, count in counts.items():
                self.add(topic, *key, count=count)
        for key, findings in other.examples.items():
            self._keep(key, findings)
        return self

    def rows(self, topic: Topic) -> list[tuple[tuple[str, ...], int]]:
        return sorted(self.counts.get(topic, {}).items())

    def by(self, topic: Topic) -> Counter[str]:
        """A topic's counts by their first key, in that key's order."""
        totals: Counter[str] = Counter()
        for key, count in self.rows(topic):
            totals[key[0]] += count
        return totals

    def total(self, topic: Topic) -> int:
        return sum(self.counts.get(topic, {}).values())

    def _keep(self, key: tuple[str, ...], findings: list[Finding]) -> None:
        # The first by file, so that the examples do not depend on which worker finished when.
        self.examples[key] = sorted([*self.examples.get(key, ()), *findings])[:_EXAMPLES]


def merged(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.absorb(tally)
    return total
