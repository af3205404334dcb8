"""Finds which text files and tables of a source are split lists."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from shardsmith.config.model import Source
from shardsmith.formats.list_lines import SplitList, list_entries
from shardsmith.formats.named_images import survey
from shardsmith.formats.split_tables import split_tables
from shardsmith.formats.whole_files import locate
from shardsmith.io.files import read_range
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import decode_head, some

_HOMES = ("imagesets/main", "imagesets", "", "splits", "split", "meta", "imagesets/segmentation")
_PER_CLASS_LINE = re.compile(r"\S.*\s(-1|0|1)\s*")
_LABEL_LINE = re.compile(r"[^\s/]+(?:\s+[-+.,\deE]+){4,}\s*")  # An image may be called `test`.


class Lists(NamedTuple):
    by_path: dict[str, SplitList]
    notes: tuple[str, ...] = ()


def find_lists(tree: Tree, source: Source, annotation_folders: Iterable[str], *, for_masks: bool = False) -> Lists:
    """The lists that are nearest above each folder of annotations."""
    lists: dict[str, SplitList] = {}
    unused: list[str] = []
    folders = {folder.lower(): folder for kind in ("txt", "csv", "tsv") for folder in tree.having(kind)}
    has_lists: dict[str, bool] = {}
    order = (_HOMES[-1], *_HOMES[:-1]) if for_masks else _HOMES
    for annotations in annotation_folders if source.uses_own_splits else ():
        for root in names.lineage(annotations):
            if root not in has_lists:
                homes = [folders[home] for name in order if (home := names.join(root.lower(), name)) in folders]
                found = next(filter(any, (_lists_in(tree, home, root, source) for home in homes)), ({}, []))
                own = found[0] or next(filter(None, (_tables_in(tree, home, root, source) for home in homes)), {})
                lists |= own
                has_lists[root] = bool(own)
                unused += found[1]
            if has_lists[root]:
                break
    note = f"Left unused: {some(unused)}. To make a list a split, name it train.txt, val.txt or test.txt."
    return Lists(lists, (note,) if unused else ())


def lists_with_two_splits(tree: Tree, source: Source, folders: Iterable[str]) -> dict[str, SplitList]:
    """The split lists for a format that usually has none. Each must name some images, and together two splits."""
    lists = find_lists(tree, source, folders).by_path
    files = (file for file in (tree.files_of("txt", "csv", "tsv") if lists else ()) if file.path in lists)
    surveys = [
        survey(file, ("/".join(entry.steps) for entry in list_entries(file, lists[file.path], source)))
        for file in files
    ]
    lists = {path: lists[path] for path, place in locate(surveys, tree).items() if place.base is not None}
    return lists if len({split for one in lists.values() for split in one.splits}) > 1 else {}


def _tables_in(tree: Tree, folder: str, root: str, source: Source) -> dict[str, SplitList]:
    """The split tables in a folder. There are none if the image folders are already named after all their splits."""
    tables = split_tables(tree, folder, source)
    listed = {split for _, splits in tables.values() for split in splits}
    if not tables or listed <= set(map(names.split_of_folder, tree.having(names.IMAGE))):
        return {}
    return {path: SplitList(tuple(sorted(splits)), root, table=table) for path, (table, splits) in tables.items()}


def _lists_in(tree: Tree, folder: str, root: str, source: Source) -> tuple[dict[str, SplitList], list[str]]:
    is_main = names.name_of(folder).lower() == "main"
    titles = {
        file: title
        for file in tree.files_in(folder, "txt")
        if (title := names.name_of(file.path).rpartition(".")[0].lower()) != "all"
        and (is_main or names.is_list_name(title))
        and not names.is_side_file(f"{title}.txt", lists=False)
    }
    heads = {file: decode_head(read_range(file, 0, 512), source.encoding).strip().splitlines()[:2] for file in titles}
    files = sorted(
        (
            file
            for file in titles
            if file.link_fault
            or (
                heads[file]
                and not _LABEL_LINE.fullmatch(heads[file][0])
                and not _is_per_class(titles[file], heads[file])
            )
        ),
        key=lambda file: file.path,
    )
    splits = {file.path: split for file in files if (split := names.split_named(titles[file]))}
    splits = splits or {file.path: split for file in files if (split := names.split_in_name(titles[file]))}
    has_parts = not {"train", "val"}.isdisjoint(splits.values())
    lists = {path: SplitList((one,), root) for path, one in splits.items() if one != "trainval" or not has_parts}
    others = {file.path: titles[file] for file in files if file.path not in splits}
    if len(others) < 2 or not is_main:
        return lists, list(others)
    named = {path: names.split_called(title) or "train" for path, title in others.items()}
    return lists | {path: SplitList((split,), root, secondary=True) for path, split in named.items()}, []


def _is_per_class(title: str, lines: list[str]) -> bool:
    """Whether a list is like `cat_train.txt`, whose lines say with 1, 0 or -1 if an image shows the class."""
    return "_" in title and all(map(_PER_CLASS_LINE.fullmatch, lines))
