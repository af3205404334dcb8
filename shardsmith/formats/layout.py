"""What every format provides.

A format's module has `find(tree, source, context) -> Layout | None`, and its name is in `config.values.Format`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import xxhash
from msgspec.structs import replace

from shardsmith.config.model import Limits, Output, Source
from shardsmith.errors import ConfigError
from shardsmith.samples import ClassTable, Entry, File, LabelKind, ListedSample, SourceFault, Units
from shardsmith.units import from_one_based

GET_AGAIN = "Get the file again from where the dataset is published."
"""The advice for a damaged binary file, which nobody can mend by hand."""


class Role(Enum):
    IMAGE = auto()
    LABELS = auto()  # Anything that `read` takes: an annotation file, a split list, a packed batch.


class UnusableError(ConfigError):
    """A format was found, but cannot be built. This is raised only if no other format labels more images."""

    def __init__(self, message: str, labelled: int = 0) -> None:
        super().__init__(message)
        self.labelled = labelled


@dataclass(frozen=True, slots=True)
class ReaderContext:
    """The parts of the config that a reader may use."""

    limits: Limits
    output: Output
    scratch: str
    class_names: dict[int, str]  # The config's classes by number, for a source that has only numbers.


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    """Where one format's files lie in a source, and how to read them. It travels to the workers, so it is small."""

    source: Source
    context: ReaderContext
    label_kind: LabelKind
    description: str
    labelled: int  # How many images it labels.
    tables: tuple[ClassTable, ...] = ()  # The class tables that are known before any annotation is read.
    faults: tuple[SourceFault, ...] = ()
    notes: tuple[str, ...] = ()

    @abstractmethod
    def role(self, path: str) -> Role | None:
        """Says whether a listed file is an image or holds labels. None means that it is not used."""

    def parse(self, file: File) -> Iterator[Entry]:
        """Parses a file of labels. A fault in one sample goes into its annotation; any other is a DataError."""
        return iter(())

    def cache_key_parts(self, path: str) -> object:
        """Everything in this layout that affects how one file is parsed. The cache is used while it is unchanged."""
        return repr(self)

    def read(self, file: File) -> Iterator[Entry]:
        """Parses a file, and applies the source's `units` and `one_based`."""
        for entry in self.parse(file):
            if (self.source.units or self.source.one_based) and isinstance(entry, ListedSample) and entry.annotation:
                units, objects = Units(self.source.units or entry.annotation.units), entry.annotation.objects
                if units is Units.PIXELS and self.source.one_based:
                    objects = tuple(map(from_one_based, objects))
                entry = replace(entry, annotation=replace(entry.annotation, units=units, objects=objects))
            yield entry

    def settings_digest(self) -> str:
        """A digest of the settings that any reader may depend on."""
        source, output = self.source.model_dump(exclude={"path", "annotations", "images"}), self.context.output
        settings = (source, self.label_kind, self.context.limits, output.masks, output.keypoints)
        return xxhash.xxh3_128_hexdigest(ascii(settings).encode())

    def image(self, file: File) -> ListedSample:
        """The sample for an image file, as far as its path tells. The image is not opened."""
        return ListedSample(self.source.name, file.path, image=file)

    def count_labelled(self) -> int:
        """How many images it labels. Override this if counting is slow: it is called only when formats compete."""
        return self.labelled
