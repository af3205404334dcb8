"""A folder for each class, perhaps inside a folder for each split."""

import re
from dataclasses import dataclass

from shardsmith import names
from shardsmith.config.model import Source
from shardsmith.formats.layout import Layout, ReaderContext, Role
from shardsmith.samples import Annotation, File, LabelKind, ListedSample, Object
from shardsmith.sources.tree import Tree
from shardsmith.text import counted, normal_name

_NOT_A_CLASS = re.compile(
    r"annotations?|labels?|ground.?truths?|gt\w*|image_\d|\w*segmentation\w*|masks", re.IGNORECASE
)


@dataclass(frozen=True, kw_only=True)
class FoldersLayout(Layout):
    splits: dict[str, str | None]  # For each folder of a class, its split.

    def role(self, path: str) -> Role | None:
        return Role.IMAGE if names.kind_of(path) == names.IMAGE else None

    def image(self, file: File) -> ListedSample:
        folder = next((above for above in names.lineage(names.folder_of(file.path)) if above in self.splits), None)
        if folder is None:
            return super().image(file)
        label, split = Object(normal_name(names.name_of(folder)) or "_", ""), self.splits[folder]
        splits, annotation = (split,) if split else (), Annotation(f"{folder}/", (label,))
        return ListedSample(self.source.name, file.path, splits, file, annotation, has_class_folder=True)


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    children = tree.image_subfolders()
    root = ""
    while len(children[root]) == 1 and children[only := next(iter(children[root]))]:
        root = only
    splits = _class_folders(root, children, tree)
    classes = set(map(names.name_of, splits))
    if not classes or (source.format is None and not _is_unambiguous(tree, classes)):
        return None
    labelled = sum(
        tree.count(name, names.IMAGE) for name in tree.folders if not splits.keys().isdisjoint(names.lineage(name))
    )
    return FoldersLayout(
        source=source,
        context=context,
        label_kind=LabelKind.TAGS,
        description=f"class folders, {counted(len(classes), 'class', 'classes')} in {names.shown(root)}",
        labelled=labelled,
        splits=splits,
    )


def _class_folders(root: str, children: dict[str, set[str]], tree: Tree) -> dict[str, str | None]:
    by_split = {child: split for child in children[root] if (split := names.split_of_folder(names.name_of(child)))}
    others = children[root] - by_split.keys()
    # A class may be called `train`. A split's folder has class folders inside it, and none beside it.
    if not by_split or (len(by_split) == 1 and any(tree.count(child, names.IMAGE) for child in others)):
        return dict.fromkeys(children[root], names.split_of_folder(root))
    splits: dict[str, str | None] = {}
    for folder, split in by_split.items():
        # Unzipping often gives `test/test/`, with classes or with unlabelled images inside.
        while len(children[folder]) == 1 and names.name_of(inner := next(iter(children[folder]))) == names.name_of(
            folder
        ):
            folder = inner
        splits |= dict.fromkeys(children[folder], split)
    known = set(map(names.name_of, splits))
    for folder in (other for other in others if not known.isdisjoint(map(names.name_of, children[other]))):
        splits |= dict.fromkeys(children[folder], names.split_called(names.name_of(folder)))
    return splits


def _is_unambiguous(tree: Tree, classes: set[str]) -> bool:
    """Any folder of image folders could be read as classes, so this format needs nothing to suggest another."""
    if len(classes) < 2 or any(names.image_folder_rank(name) or _NOT_A_CLASS.fullmatch(name) for name in classes):
        return False
    kinds = ("xml", "json", "csv", "tsv", "txt", "mat", "xlsx")
    examples = (file for folder in tree.folders.values() for kind in kinds for file in folder.examples.get(kind, ()))
    return all(names.is_side_file(file.path) for file in examples)
