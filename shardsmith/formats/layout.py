"""What every format provides.

A format's module has `find(tree, source, context) -> Layout | None`, and its name is in `config.values.Format`.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import xxhash
from msgspec import Struct
from msgspec.structs import replace

from shardsmith.config.model import Limits, Output, Source
from shardsmith.errors import ConfigError
from shardsmith.formats.fields import with_stored_fields
from shardsmith.io import storage
from shardsmith.model.samples import (
    Annotation,
    ClassTable,
    Entry,
    File,
    LabelKind,
    ListedSample,
    MaskReading,
    Polygon,
    RleMask,
    SourceFault,
    Units,
)
from shardsmith.model.units import from_one_based
from shardsmith.tasks.base import Task

GET_AGAIN = "Get the file again from where the dataset is published."
"""The advice for a damaged binary file, which nobody can mend by hand."""


_NOT_FOR_READERS = {"path", "annotations", "images", "rename", "ignore", "min_score", "metadata", "labelled"}


def digest_of(value: object) -> str:
    """A short digest of a value, for a cache key. It replaces a value that is too large to encode for each file."""
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())


class Role(Enum):
    IMAGE = auto()
    LABELS = auto()  # Anything that `read` takes: an annotation file, a split list, a packed batch.


class UnusableError(ConfigError):
    """A format was found, but cannot be built. This is raised only if no other format labels more images."""

    def __init__(self, message: str, labelled: int = 0, label_kind: LabelKind | None = None) -> None:
        super().__init__(message)
        self.labelled, self.label_kind = labelled, label_kind


class Choice(NamedTuple):
    """One way to read a source. Detection prints it as a whole command."""

    settings: Mapping[str, Any]  # Source settings, or `task`. `annotations` and `images` are relative to the source.
    remark: str  # How it differs from the other choices.


class AmbiguousError(UnusableError):
    """A source has several readings that differ, so the user must choose. The message omits the choices."""

    def __init__(
        self, message: str, choices: Iterable[Choice], labelled: int = 0, label_kind: LabelKind | None = None
    ) -> None:
        super().__init__(message, max(1, labelled), label_kind)  # Labels that conflict are labels all the same.
        self.choices = tuple(choices)


class MaskValues(Struct, frozen=True):
    """What the pixels of a source's masks mean. The catalog stores it, with values written as in `mask_values`."""

    reading: MaskReading
    names: dict[str, str] = {}  # The class of each value, in order. Without any, a class is named by its value.
    ignored: tuple[str, ...] = ()
    ids_are_values: bool = False  # Otherwise the ids follow the order of `names`.
    is_provisional: bool = False  # Every mask was blank, so the next build decides again.
    table_digest: str = ""  # The digest of the class table that was used, if there was one.


@dataclass(frozen=True, slots=True)
class ReaderContext:
    """The parts of the config that a reader may use."""

    limits: Limits
    output: Output
    scratch: str = field(compare=False)
    class_names: dict[int, str]  # The config's classes by number, for a source that has only numbers.
    task: Task | None = None  # If the config names one.
    mask_values: MaskValues | None = None  # As an earlier build of the source has decided them.
    dropped_fields: frozenset[str] = frozenset()  # In lower case.

    @property
    def keeps_outlines(self) -> bool:
        """Whether the build needs the objects' polygons and masks."""
        return self.task is None or self.task.has_geometry

    @property
    def most_pixels(self) -> float:
        return self.limits.image_megapixels * 1e6

    def outline(self, *parts: Polygon | RleMask | None) -> dict[str, Any]:
        """The `has_outline` and `mask` arguments for an Object with these polygons and masks."""
        given = tuple(filter(None, parts))
        return {"has_outline": bool(given), "mask": given if self.keeps_outlines else ()}

    def wants(self, kind: LabelKind) -> bool:
        """Whether the config names a task that is built from this kind of labels."""
        return self.task is not None and kind in self.task.label_kinds

    def best_kind(self, kinds: Collection[LabelKind]) -> LabelKind:
        """The kind of labels to read, of those that a source has."""
        wanted = (*(self.task.label_kinds if self.task else ()), *LabelKind)
        return next((kind for kind in wanted if kind in kinds), LabelKind.SHAPES)


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    """Where one format's files are in a source, and how to read them. It is sent to the workers, so it is small."""

    source: Source
    context: ReaderContext
    label_kind: LabelKind
    description: str = field(compare=False)
    labelled: int = field(compare=False)  # How many images it labels.
    tables: tuple[ClassTable, ...] = ()  # The class tables that are known before any annotation is read.
    faults: tuple[SourceFault, ...] = ()
    notes: tuple[str, ...] = field(default=(), compare=False)
    side_files: frozenset[str] = frozenset()  # The files that gave it class names, splits or settings.
    mask_values: MaskValues | None = None
    is_class_guessed: bool = False  # The classes are from a column whose heading is not a usual one for classes.
    masks: "Layout | None" = None  # The layout of any masks that lie among the images. Those are not samples.

    def is_mask(self, path: str) -> bool:
        return self.masks is not None and self.masks.role(path) is Role.LABELS

    @abstractmethod
    def role(self, path: str) -> Role | None:
        """Says whether a listed file is an image or holds labels. None means that it is not used."""

    def parse(self, file: File) -> Iterator[Entry]:
        """Parses a label file. A fault in one sample goes into its annotation; any other raises DataError."""
        return iter(())

    def cache_key_parts(self, path: str) -> object:
        """Everything in this layout that affects how one file is parsed. The cache is used while it is unchanged."""
        return self.digest

    def read(self, file: File) -> Iterator[Entry]:
        """Parses a file, and applies `fields.drop` and the source's `units`, `one_based` and `label_separator`."""
        is_plain = not (self.source.units or self.source.one_based or self.source.label_separator)
        for entry in self.parse(file):
            if isinstance(entry, ListedSample) and entry.annotation:
                annotation = with_stored_fields(entry.annotation, self.context.dropped_fields, self.context.limits)
                annotation = annotation if is_plain else self._as_configured(annotation)
                entry = entry if annotation is entry.annotation else replace(entry, annotation=annotation)
            yield entry

    def scratch_copy(self, file: File, content: Iterable[bytes]) -> File:
        """Stores a file's unpacked content as a scratch file, of which the shard writer can read any range."""
        name = xxhash.xxh3_128_hexdigest(f"{self.source.name}/{file.path}".encode())
        digest = storage.create(uri := f"{self.context.scratch}/unpacked/{name}", content)
        return File(file.path, uri, digest.size, digest.xxh3, offset=0)

    def _as_configured(self, annotation: Annotation) -> Annotation:
        units, objects = Units(self.source.units or annotation.units), annotation.objects
        if units is Units.PIXELS and self.source.one_based:
            objects = tuple(map(from_one_based, objects))
        if (separator := self.source.label_separator) and self.label_kind is LabelKind.TAGS:
            objects = tuple(
                replace(item, label=label)
                for item in objects
                for label in map(str.strip, item.label.split(separator))
                if label or item.fault
            )
        return replace(annotation, units=units, objects=objects)

    def settings_digest(self) -> str:
        """A digest of the settings that any reader may depend on."""
        source = self.source.model_dump(exclude=_NOT_FOR_READERS)
        needs = self.context.task and self.context.task.name
        dropped = sorted(self.context.dropped_fields)
        return digest_of((source, self.label_kind, self.context.limits, needs, self.mask_values, dropped))

    @cached_property
    def digest(self) -> int:
        """A digest of the layout's fields, for cache keys. With an equal digest, each file is read in the same way.

        Fields with `compare=False` are left out.
        """
        return xxhash.xxh3_64_intdigest(ascii(_plain(self)).encode())

    def image(self, file: File) -> ListedSample:
        """The sample for an image file, as far as its path tells. The image is not opened."""
        return ListedSample(self.source.name, file.path, image=file)

    def count_labelled(self) -> int:
        """How many images it labels. Override this if counting is slow: it is called only when formats compete."""
        return self.labelled


def _plain(value: Any) -> object:
    """The value in a form whose `repr` is the same in every process. Sets are sorted, since their order varies."""
    if dataclasses.is_dataclass(value):
        return type(value).__name__, [
            _plain(getattr(value, one.name)) for one in dataclasses.fields(value) if one.compare
        ]
    if isinstance(value, set | frozenset | Mapping):
        return sorted(ascii(_plain(one)) for one in (value.items() if isinstance(value, Mapping) else value))
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return value.name if isinstance(value, Task) else value
