"""A folder for each class, perhaps inside a folder for each split."""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.formats.layout import AmbiguousError, Choice, Layout, ReaderContext, Role
from shardsmith.formats.list_lines import SplitList, list_entries
from shardsmith.formats.split_lists import lists_with_two_splits
from shardsmith.formats.unused import may_hold_labels
from shardsmith.io.files import read_range
from shardsmith.model.samples import Annotation, Entry, File, LabelKind, ListedSample, Object
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, decode_head, normal_name, quoted, some

_NOT_A_CLASS = re.compile(
    r"annotations?|labels?|ground.?truths?|gt\w*|image_\d|\w*segmentation\w*|masks", re.IGNORECASE
)

_LABEL_KINDS = ("xml", "json", "jsonl", "csv", "tsv", "txt", "mat", "xls", "xlsx")
_IMAGE_EXTENSION = re.compile(rf"\.({'|'.join(names.IMAGE_FORMATS)})\b", re.IGNORECASE)
_LABEL_WORD = re.compile(r"box|annot|polygon|region", re.IGNORECASE)
_FEW_FILES = 8
_OF_IMAGENET = re.compile(r"(wnids|words|synsets|synset_words|LOC_synset_mapping|n\d+_boxes)\.txt")


@dataclass(frozen=True, kw_only=True)
class FoldersLayout(Layout):
    splits: dict[str, str | None]  # For each folder of a class, its split.
    lists: dict[str, SplitList]  # By path.

    def role(self, path: str) -> Role | None:
        if path in self.lists:
            return Role.LABELS
        return Role.IMAGE if names.kind_of(path) == names.IMAGE and not self.is_mask(path) else None

    def parse(self, file: File) -> Iterator[Entry]:
        return list_entries(file, self.lists[file.path], self.source)

    def cache_key_parts(self, path: str) -> object:
        return self.lists[path]

    def image(self, file: File) -> ListedSample:
        sample = in_class_folder(super().image(file), self.splits)
        return replace(sample, needs_list=True) if self.lists else sample


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    root, splits = find_class_folders(tree)
    classes = set(map(names.name_of, splits))
    if not classes or (source.format is None and not _may_be_classes(classes)):
        return None
    lists = lists_with_two_splits(tree, source, [root])
    if {split for one in lists.values() for split in one.splits} <= set(splits.values()):
        lists = {}
    layout = FoldersLayout(
        source=source,
        context=context,
        label_kind=LabelKind.TAGS,
        description=f"class folders, {counted(len(classes), 'class', 'classes')} in {names.shown(root)}"
        + (f", with the splits of {some(sorted(lists))}" if lists else ""),
        labelled=count_images(tree, splits.keys()),
        splits=splits,
        lists=lists,
    )
    if source.format is None and (unread := _files_about_images(tree, source, _without_labels(lists))):
        raise AmbiguousError(
            f"its folders may be classes, but {some(unread)} may hold the real labels.",
            [Choice({}, f"{layout.description}: {some(map(quoted, sorted(classes)))}")],
            layout.labelled,
            LabelKind.TAGS,
        )
    return layout


def without_masks(layout: FoldersLayout, masks: Layout, tree: Tree) -> FoldersLayout:
    """The layout without the files that are masks of its images, unless their folder is one of only two classes."""
    roles: dict[str | None, set[Role | None]] = defaultdict(set)
    for name, folder in tree.folders.items():
        top = next((above for above in names.lineage(name) if above in layout.splits), None)
        roles[top].update(masks.role(file.path) for file in folder.examples.get(names.IMAGE, ()))
    is_shared = any({Role.IMAGE, Role.LABELS} <= found for top, found in roles.items() if top is not None)
    classes = {names.name_of(top) for top, found in roles.items() if top is not None and found - {Role.LABELS}}
    return dataclasses.replace(layout, masks=masks) if is_shared or len(classes) > 1 else layout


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


def _may_be_classes(classes: set[str]) -> bool:
    """Whether folder names may be classes. `cat_images` and `dog_images` may; `input_images` and `results` may not."""
    is_uniform = len(set(map(names.has_image_word, classes))) == 1
    return (
        len(classes) > 1
        and is_uniform
        and not any(names.image_folder_rank(one) or _NOT_A_CLASS.fullmatch(one) for one in classes)
    )


def _without_labels(lists: Mapping[str, SplitList]) -> set[str]:
    """The tables that have nothing but the images and their splits."""
    tables = {path: one.table for path, one in lists.items() if one.table}
    # Among named columns, one with no heading is pandas' index, or comes from a delimiter at the end of each line.
    widths = {path: sum(map(bool, table.header)) or len(table.header) for path, table in tables.items()}
    return {path for path, table in tables.items() if widths[path] == 1 + ("split" in table.columns)}


def _files_about_images(tree: Tree, source: Source, known: Set[str]) -> list[str]:
    """Examples of the files that may label the images: tables, files beside images, and text that names an image."""

    def is_about_images(file: File) -> bool:
        if names.is_side_file(file.path) or _OF_IMAGENET.fullmatch(names.name_of(file.path)):
            return False
        if _LABEL_WORD.search(names.name_of(file.path)) or names.kind_of(file.path) not in (
            "txt",
            "json",
            "jsonl",
            "xml",
        ):
            return True
        if tree.count(names.folder_of(file.path), names.kind_of(file.path)) > _FEW_FILES:
            return True
        head = decode_head(read_range(file, 0, 64 << 10), source.encoding)
        return bool(_IMAGE_EXTENSION.search(head)) or not stems.isdisjoint(
            [_stem(file), *re.findall(r"[\w-]{4,}", head)]
        )

    folders = tree.folders.values()
    stems = {_stem(file) for folder in folders for file in folder.examples.get(names.IMAGE, ())}
    files = (file for folder in folders for kind in _LABEL_KINDS for file in folder.examples.get(kind, ())[:_FEW_FILES])
    found = (
        file.path
        for file in sorted(files, key=lambda file: file.path)
        if file.path not in known and may_hold_labels(file.path) and is_about_images(file)
    )
    return list(itertools.islice(found, 3))


def _stem(file: File) -> str:
    return names.name_of(file.path).rpartition(".")[0]
