"""Chooses a source's format."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import get_args

from shardsmith import names
from shardsmith.config.model import Source
from shardsmith.config.values import Format
from shardsmith.errors import ConfigError, DataError
from shardsmith.formats import links
from shardsmith.formats.folders import FoldersLayout
from shardsmith.formats.imagenet import ImageNetLayout
from shardsmith.formats.layout import Layout, ReaderContext, Role, UnusableError
from shardsmith.formats.whole_files import WholeFileLayout
from shardsmith.names import IMAGE, shown
from shardsmith.sources import archives
from shardsmith.sources.tree import Tree
from shardsmith.text import counted, some

FORMATS: dict[Format, Callable[[Tree, Source, ReaderContext], Layout | None]] = {
    name: import_module(f"shardsmith.formats.{name}").find for name in get_args(Format)
}
_UNSUPPORTED = {"createml": "CreateML JSON", "labeltxt/": "DOTA's oriented boxes", "via_region_data": "VIA JSON"}


def detect(tree: Tree, source: Source, context: ReaderContext) -> Layout:
    """The layout that labels the most images. Its source names the format, and its notes say what was left unused."""
    try:
        layout = _best_layout(tree, source, context)
    except (ConfigError, DataError) as error:
        raise links.blamed(error, tree, source) from None
    links.check_folders(tree, layout)
    return layout


def _best_layout(tree: Tree, source: Source, context: ReaderContext) -> Layout:
    found: dict[Format, Layout | UnusableError] = {}
    for name in [source.format] if source.format else FORMATS:
        try:
            if layout := FORMATS[name](tree, source, context):
                found[name] = replace(layout, source=source.model_copy(update={"format": name}))
        except UnusableError as error:
            found[name] = error
    if found.keys() - {"folders", "imagenet"}:
        found.pop("folders", None)  # Beside annotations, folders are not classes.
    if not found:
        raise ConfigError(f"{source.path}: found no {source.format or 'labelled'} dataset. {_seen(tree)}")
    chosen = max(found.values(), key=_weight) if len(found) > 1 else next(iter(found.values()))
    if isinstance(chosen, UnusableError):
        usable = [name for name, other in found.items() if isinstance(other, Layout)]
        hint = f" The source also holds {some(usable)}: --format chooses one." if usable else ""
        raise ConfigError(f"{source.path}: {chosen}{hint}")
    notes = [
        f"Left unused: {other.description}. To build that instead, use --format {name}."
        if isinstance(other, Layout)
        else f"Left unused: {other}"
        for name, other in found.items()
        if other is not chosen and not _is_part_of(other, chosen)
    ]
    unused = [
        name for name in tree.having(IMAGE) if chosen.role(tree.folders[name].examples[IMAGE][0].path) != Role.IMAGE
    ]
    if unused:
        images = counted(sum(tree.count(name, IMAGE) for name in unused), "image")
        notes.append(f"Left unused: {images} outside the layout, in {some(map(shown, unused))}.")
    return replace(chosen, notes=(*chosen.notes, *notes))


def _is_part_of(other: Layout | UnusableError, chosen: Layout) -> bool:
    if isinstance(other, FoldersLayout):
        return isinstance(chosen, ImageNetLayout) and bool(chosen.class_folders)
    return isinstance(other, WholeFileLayout) and all(map(chosen.role, other.bases))


def _weight(candidate: Layout | UnusableError) -> int:
    return candidate.count_labelled() if isinstance(candidate, Layout) else candidate.labelled


def _seen(tree: Tree) -> str:
    groups = sorted(
        (-count, path, kind) for path, folder in tree.folders.items() for kind, count in folder.counts.items() if count
    )
    if not groups:
        return "It holds no files. Check the path."
    seen = some((f"{counted(-count, f'{kind} file'.strip())} in {shown(path)}" for count, path, kind in groups), 6)
    examples = [file for folder in tree.folders.values() for files in folder.examples.values() for file in files]
    if known := next(
        (title for mark, title in _UNSUPPORTED.items() if any(mark in file.path.lower() for file in examples)), None
    ):
        advice = f"It seems to be {known}, which is not supported. Export it as COCO, VOC or YOLO."
    elif masks := [path for path in tree.having(IMAGE) if names.is_derived_folder(path)]:
        advice = f"{shown(masks[0])} seems to hold masks, and semantic and panoptic masks are not supported."
    elif empty := [
        file.path for file in examples if not file.size and names.kind_of(file.path) in ("json", "csv", "txt", "xml")
    ]:
        advice = f"{empty[0]} is empty. If it should hold the labels, export it again."
    elif packed := [
        tree.folders[path].examples[kind][0].path for _, path, kind in groups if kind in archives.EXTENSIONS
    ]:
        advice = f"To build an archive, name the archive itself, such as {packed[0]}."
    else:
        advice = (
            f"The formats are {', '.join(FORMATS)}. If images and annotations lie apart, use --images and "
            "--annotations; if each folder is a class, use --format folders."
        )
    return f"It holds {seen}. {advice}"
