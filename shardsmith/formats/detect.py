"""Chooses a source's format."""

from collections.abc import Callable
from dataclasses import replace

from shardsmith.config.model import Source
from shardsmith.errors import ConfigError
from shardsmith.formats import cifar, voc
from shardsmith.formats.layout import Layout, Role
from shardsmith.sources import archives
from shardsmith.sources.names import IMAGE, shown
from shardsmith.sources.tree import Tree
from shardsmith.text import counted, some

# A tie goes to the earlier row.
FORMATS: dict[str, Callable[[Tree, Source], Layout | None]] = {"voc": voc.find, "cifar": cifar.find}


def detect(tree: Tree, source: Source) -> Layout:
    """The layout that labels the most images. Its source names the format, and its notes say what was left unused."""
    names = [source.format] if source.format else list(FORMATS)
    candidates = (FORMATS[name](tree, source.model_copy(update={"format": name})) for name in names)
    found = [layout for layout in candidates if layout]
    if not found:
        raise ConfigError(f"{source.path}: found no {' or '.join(names)} dataset. {_seen(tree)}")
    chosen = max(found, key=lambda layout: layout.labelled)
    notes = [
        f"Left unused: {other.description}. To build that instead, use --format {other.source.format}."
        for other in found
        if other is not chosen
    ]
    unused = [
        name for name in tree.having(IMAGE) if chosen.role(tree.folders[name].examples[IMAGE][0].path) != Role.IMAGE
    ]
    if unused:
        images = counted(sum(tree.count(name, IMAGE) for name in unused), "image")
        notes.append(f"Left unused: {images} outside the layout, in {some(map(shown, unused))}.")
    return replace(chosen, notes=(*chosen.notes, *notes))


def _seen(tree: Tree) -> str:
    groups = sorted(
        (-count, path, kind) for path, folder in tree.folders.items() for kind, count in folder.counts.items() if count
    )
    if not groups:
        return "It holds no files. Check the path."
    seen = some((f"{counted(-count, f'{kind} file'.strip())} in {shown(path)}" for count, path, kind in groups), 6)
    if packed := [tree.folders[path].examples[kind][0].path for _, path, kind in groups if kind in archives.EXTENSIONS]:
        return f"It holds {seen}. To build an archive, name the archive itself, such as {packed[0]}."
    return f"It holds {seen}. Name a folder that holds both the images and their annotations."
