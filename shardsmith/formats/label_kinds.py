"""Finds out whether a source has shapes, tags or both, for tools that write one JSON file for each image."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats.json_exports import load
from shardsmith.formats.layout import ReaderContext
from shardsmith.formats.values import mapping
from shardsmith.model.samples import LabelKind
from shardsmith.sources.tree import Tree

Found = Iterable[tuple[LabelKind, str]]


def labels_in(
    tree: Tree,
    folders: Collection[str],
    labels_of: Callable[[dict[str, Any]], Found],
    source: Source,
    context: ReaderContext,
) -> dict[LabelKind, set[str]]:
    """The names that `labels_of` gives for the JSON files, by kind.

    Where a few files show that shapes will be built, no more are opened. Only all of them can show that there are none.
    """
    found: dict[LabelKind, set[str]] = defaultdict(set)
    examples = dict.fromkeys(file for folder in folders for file in tree.folders[folder].examples["json"])
    others = (file for folder in folders for file in tree.files_in(folder, "json") if file not in examples)
    wants_shapes = context.best_kind((LabelKind.SHAPES, LabelKind.TAGS)) is LabelKind.SHAPES
    for file in itertools.chain(examples, others):
        if wants_shapes and LabelKind.SHAPES in found and file not in examples:
            break
        if file.size <= context.limits.annotation_bytes and not file.link_fault:
            with suppress(DataError):  # The reader reports it, for that image alone.
                for kind, name in labels_of(mapping(load(file, source, context))):
                    found[kind].add(name)
    return dict(found)
