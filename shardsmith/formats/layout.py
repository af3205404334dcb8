"""What every format provides.

A format's module has `find(tree, source) -> Layout | None`, and one row in `detect.FORMATS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from shardsmith.config.model import Limits, Source
from shardsmith.samples import File, ListEntry, Sample, Task


class Role(Enum):
    IMAGE = auto()
    LABELS = auto()  # Anything that `read` takes: an annotation file, a split list, a packed batch.


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    """Where one format's files lie in a source, and how to read them. It travels to the workers, so it is small."""

    source: Source
    task: Task
    description: str
    labelled: int  # About how many images it labels.
    classes: dict[int, str] = field(default_factory=dict)  # Those that the source declares, under its own ids.
    notes: tuple[str, ...] = ()

    @abstractmethod
    def role(self, path: str) -> Role | None:
        """What a listed file is to this layout, if anything."""

    @abstractmethod
    def read(self, file: File, limits: Limits) -> Iterator[Sample | ListEntry]:
        """Reads a file of labels. A fault in one sample goes into that sample; one in a shared file is a DataError."""
