"""Collects the ways to read a source: one for each format found, or one for each of its rival sets of label files."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, get_args

from shardsmith.config.model import Source
from shardsmith.config.values import Format
from shardsmith.errors import DataError
from shardsmith.formats.layout import AmbiguousError, Layout, ReaderContext, UnusableError
from shardsmith.formats.rival_files import RivalFilesError
from shardsmith.model.samples import LabelKind
from shardsmith.sources.tree import Tree, list_files
from shardsmith.strings import names

FORMATS: dict[Format, Callable[[Tree, Source, ReaderContext], Layout | None]] = {
    name: import_module(f"shardsmith.formats.{name.replace('-', '_')}").find for name in get_args(Format)
}


@dataclass(frozen=True)
class Reading:
    """One way to read a source: a format's layout, or the error that says why the format cannot be built."""

    format: Format
    found: Layout | UnusableError | DataError
    settings: Mapping[str, Any]  # The settings that select it among the readings of its format.

    @property
    def layout(self) -> Layout | None:
        return self.found if isinstance(self.found, Layout) else None

    @property
    def label_kind(self) -> LabelKind | None:
        return None if isinstance(self.found, DataError) else self.found.label_kind

    @property
    def description(self) -> str:
        return self.layout.description if self.layout else str(self.found).splitlines()[0].rstrip(".")

    def count_labelled(self) -> int:
        if isinstance(self.found, DataError):
            return 0
        return self.found.count_labelled() if isinstance(self.found, Layout) else self.found.labelled


def find_readings(tree: Tree, source: Source, context: ReaderContext) -> list[Reading]:
    """Every way to read the source, in the order of `FORMATS`. If the source names a format, only that is tried."""
    return [
        one
        for name in ([source.format] if source.format else FORMATS)
        for one in _of_format(name, tree, source, context)
    ]


def reading_of(name: Format, tree: Tree, source: Source, context: ReaderContext) -> Reading | None:
    try:
        layout = FORMATS[name](tree, source, context)
    except (UnusableError, DataError) as error:
        return Reading(name, error, {})
    if layout is None:
        return None
    return Reading(name, replace(layout, source=source.model_copy(update={"format": name})), {})


def _of_format(name: Format, tree: Tree, source: Source, context: ReaderContext) -> Iterator[Reading]:
    if (reading := reading_of(name, tree, source, context)) is None:
        return
    if not isinstance(rivals := reading.found, RivalFilesError):
        yield reading
        return
    for number, (choice, paths) in enumerate(zip(rivals.choices, rivals.sets, strict=True)):
        others = frozenset().union(*rivals.sets) - paths
        files = (
            file
            for file in tree.listing.files()
            if file.path not in others
            and (names.kind_of(file.path) != rivals.kind or names.folder_of(file.path) not in others)
        )
        found = reading_of(name, list_files(files, f"{tree.listing.folder}-{name}-{number}"), source, context)
        if found is None or isinstance(found.found, AmbiguousError):
            found = Reading(name, AmbiguousError(str(rivals), [choice], rivals.labelled, rivals.label_kind), {})
        yield replace(found, settings=choice.settings)
