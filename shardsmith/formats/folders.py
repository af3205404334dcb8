"""A folder for each class, perhaps inside a folder for each split."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith import names
from shardsmith.config.model import Source
from shardsmith.formats.layout import Layout, ReaderContext, Role
from shardsmith.samples import Annotation, File, LabelKind, ListedSample, Object
from shardsmith.sources.tree import Tree
from shardsmith.text import counted, normal_name

_NOT_A_CLASS = re.compile(
    r"annotations?|labels?|ground.?truths?|gt\w*|image_\d|\w*segmentation\w*|masks", re.IGNORECASE
)

_OF_IMAGENET = re.compile(r"(wnids|words|synsets|synset_words|LOC_synset_mapping|n\d+_boxes)\.txt")


@dataclass(frozen=True, kw_only=True)
class FoldersLayout(Layout):
    splits: dict[str, str | None]  # For each folder of a class, its split.

    def role(self, path: str) -> Role | None:
        return Role.IMAGE if names.kind_of(path) == names.IMAGE else None

    def image(self, file: File) -> ListedSample:
        return in_class_folder(super().image(file), self.splits)


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    root, splits = find_class_folders(tree)
    classes = set(map(names.name_of, splits))
    if not classes or (source.format is None and not _is_unambiguous(tree, classes)):
        return None
    return FoldersLayout(
        source=source,
        context=context,
        label_kind=LabelKind.TAGS,
        description=f"class folders, {counted(len(classes), 'class', 'classes')} in {names.shown(root)}",
        labelled=count_images(tree, splits.keys()),
        splits=splits,
    )


def find_class_folders(tree: Tree) -> tuple[str, dict[str, str | None]]:
    """The folder that holds all the images, and the split of each folder below it that could be a class."""
    children = tree.image_subfolders()
    root = ""
    while len(children[root]) == 1 and children[only := next(iter(children[root]))]:
        root = only
    return root, _class_folders(root, children, tree)


def in_class_folder(sample: ListedSample, splits: Mapping[str, str | None]) -> ListedSample:
    """The sample with the class and the split of the class folder that its image lies in, if there is one."""
    folder = next((above for above in names.lineage(names.folder_of(sample.filename)) if above in splits), None)
    if folder is None:
        return sample
    annotation = Annotation(f"{folder}/", (Object(class_of_folder(folder), ""),))
    return replace(sample, splits=tuple(filter(None, [splits[folder]])), annotation=annotation, has_class_folder=True)


def class_of_folder(folder: str) -> str:
    return normal_name(names.name_of(folder)) or "_"


def count_images(tree: Tree, folders: Set[str]) -> int:
    return sum(tree.count(name, names.IMAGE) for name in tree.folders if not folders.isdisjoint(names.lineage(name)))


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
        if len(children[folder]) > 1 or not any(
            map(names.image_folder_rank, children[folder])
        ):  # `val/images` is flat.
            splits |= dict.fromkeys(children[folder], split)
    known = set(map(names.name_of, splits))
    for folder in (other for other in others if not known.isdisjoint(map(names.name_of, children[other]))):
        splits |= dict.fromkeys(children[folder], names.split_called(names.name_of(folder)))
    return splits


def _is_unambiguous(tree: Tree, classes: set[str]) -> bool:
    """Whether the folders can only be classes: no name and no file suggests another format."""
    if len(classes) < 2 or any(names.image_folder_rank(name) or _NOT_A_CLASS.fullmatch(name) for name in classes):
        return False
    kinds = ("xml", "json", "csv", "tsv", "txt", "mat", "xlsx")
    examples = (file for folder in tree.folders.values() for kind in kinds for file in folder.examples.get(kind, ()))
    return all(names.is_side_file(file.path) or _OF_IMAGENET.fullmatch(names.name_of(file.path)) for file in examples)
