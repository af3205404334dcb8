"""Finds which text files of a VOC source are split lists."""

import re
from typing import NamedTuple

from shardsmith.config.model import Source
from shardsmith.samples import File
from shardsmith.sources import names
from shardsmith.sources.listing import read_file
from shardsmith.sources.tree import Tree
from shardsmith.text import decode, some

_MAY_BE_BLANK = 64  # bytes
_LIST_FOLDERS = [f"{sets}/{main}" for sets in ("ImageSets", "Imagesets", "imagesets") for main in ("Main", "main")]


class SplitList(NamedTuple):
    split: str
    images: str  # The folder that its entries start from.
    secondary: bool


def list_folder(tree: Tree, root: str) -> list[str]:
    """The folder with the split lists of a dataset at `root`, as a list of one, or of none."""
    for folder in (names.join(root, name) for name in _LIST_FOLDERS):
        if tree.count(folder, "txt"):
            return [folder]
    for folder in (names.join(root, "ImageSets"), root):
        if any(names.split_named(_title(file)) for file in tree.files_in(folder, "txt")):
            return [folder]
    return []


def find_lists(tree: Tree, source: Source, images_for: dict[str, str]) -> tuple[dict[str, SplitList], list[str]]:
    """The split lists by path, and notes on text files that were not taken for one."""
    lists: dict[str, SplitList] = {}
    unused: list[str] = []
    for annotations, images in images_for.items():
        folders = list_folder(tree, annotations) if annotations == images else []
        for folder in folders or list_folder(tree, names.folder_of(annotations)):
            files = [file for file in tree.files_in(folder, "txt") if _may_be_list(file, folder)]
            titles = {_title(file) for file in files}
            files = [file for file in files if not _is_per_class(file, titles) and not _is_blank(file, source)]
            usual = {file.path: split for file in files if (split := names.split_named(_title(file)))}
            others = {file.path: _title(file) for file in files if file.path not in usual and _title(file) != "all"}
            for path, split in usual.items():
                if split != "trainval" or {"train", "val"}.isdisjoint(usual.values()):
                    lists[path] = SplitList(split, images, secondary=False)
            if len(others) == 1:
                unused += others
            else:
                lists |= {path: SplitList(_split_name(title), images, secondary=True) for path, title in others.items()}
    notes = [f"Left unused: {some(unused)}. To make it a split, name it train.txt, val.txt or test.txt."]
    return lists, notes if unused else []


def _title(file: File) -> str:
    return names.name_of(file.path).rpartition(".")[0].lower()


def _may_be_list(file: File, folder: str) -> bool:
    return names.name_of(folder).lower() == "main" or names.split_named(_title(file)) is not None


def _is_per_class(file: File, titles: set[str]) -> bool:
    _, underscore, tail = _title(file).rpartition("_")
    return bool(underscore) and (tail in titles or names.split_named(tail) is not None)


def _is_blank(file: File, source: Source) -> bool:
    return file.size <= _MAY_BE_BLANK and not decode(read_file(file), source.encoding, file.path).strip()


def _split_name(title: str) -> str:
    return re.sub("[^a-z0-9_]", lambda match: "_" if match[0].isascii() else f"u{ord(match[0]):x}", title)
