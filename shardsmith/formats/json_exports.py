"""Finds and loads the JSON exports of labelling tools. Unlike a COCO file, each is loaded whole during detection."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats.layout import AmbiguousError, Choice, ReaderContext
from shardsmith.formats.whole_files import MANY_FILES, other_splits_files
from shardsmith.io.files import read_file, read_range
from shardsmith.model.samples import File, LabelKind
from shardsmith.sources.gather import is_named_annotation
from shardsmith.sources.tree import Tree
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import decode_head, quoted, some

_HEAD_BYTES = 256 << 10

EVERY_FIELD = Choice({"task": "multilabel"}, "all of them, as several labels of an image")


def find_exports(tree: Tree, source: Source, beginning: re.Pattern[str], *kinds: str) -> list[File]:
    """The files that begin as this tool's do, and those that are named like them for another split."""

    def is_ours(file: File) -> bool:
        return beginning.match(decode_head(read_range(file, 0, _HEAD_BYTES), source.encoding)) is not None

    candidates = [
        file
        for kind in kinds
        for folder in tree.having(kind)
        if tree.count(folder, kind) <= MANY_FILES or is_ours(tree.folders[folder].examples[kind][0])
        for file in tree.files_in(folder, kind)
    ]
    files = [file for file in candidates if is_ours(file)]
    if len(files) <= MANY_FILES:
        files += other_splits_files(candidates, [file.path for file in files])
    if source.format and not files:  # It is broken, and the reader will say how.
        files = [file for file in candidates if is_named_annotation(file, source)]
    return sorted(files, key=lambda file: file.path)


def load(file: File, source: Source, context: ReaderContext) -> Any:
    return load_json(read_file(file), source.encoding, file.path, context.limits.nesting)


def items_of(document: Any, file: File, noun: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects in a file's list or mapping, each with its location."""
    if not isinstance(document, list | dict):
        raise DataError(f"{file.path} holds no list of {noun}. Export it again.")
    for key, item in document.items() if isinstance(document, dict) else enumerate(document):
        location = f'["{key}"]' if isinstance(key, str) else f"[{key}]"
        if not isinstance(item, dict):
            raise DataError(f"{file.path}: {location} is not one of a list of {noun}. Export the file again.")
        yield location, item


def only_field(
    fields: Collection[str],
    noun: str,
    source: Source,
    labelled: int,
    label_kind: LabelKind | None = None,
    further: Iterable[Choice] = (),
) -> str:
    """The field that holds the class: the one that `columns` names, or else the only one. It is "" if there is none.

    If `fields` maps each to its values, the choices show some of those.
    """

    def choice(name: str) -> Choice:
        shown = f": {some(map(quoted, sorted(fields[name])))}" if isinstance(fields, Mapping) else ""
        return Choice({"columns": source.columns | {"label": name}}, f"the {noun} {name}{shown}")

    chosen = source.columns.get("label", "")
    if chosen not in fields if chosen else len(fields) > 1:
        raise AmbiguousError(
            f"it is not clear which {noun} is the class, of {some(map(quoted, sorted(fields)), 12) or 'none'}.",
            [*map(choice, sorted(fields)), *further],
            labelled,
            label_kind,
        )
    return chosen or min(fields, default="")
