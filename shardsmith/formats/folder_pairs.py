"""For formats with one annotation file for each image: finds the folder of images for each folder of annotations.

A few annotations of a folder serve as probes. The nearest folder that has images with their names is chosen.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from shardsmith.formats.layout import AmbiguousError, UnusableError
from shardsmith.formats.rival_files import RivalFilesError, image_choices
from shardsmith.io.files import read_range
from shardsmith.model.samples import LabelKind
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import some

_HEAD_BYTES = 64 << 10


class FileKind(NamedTuple):
    """Describes how to recognize a format's annotation files."""

    title: str
    extension: str
    # Takes a file's first bytes. Returns None for another format; else the image's name, or "" if the file gives none.
    sniff: Callable[[bytes], str | None]
    usual: tuple[str, str] | None = None  # The usual names of the sibling folders of annotations and of images.
    usual_is_enough: bool = True  # If false, `usual` applies only if `sniff` recognises a file in some folder.
    embeds_images: bool = False


class FolderPairs(NamedTuple):
    folders: dict[str, str]  # Each folder of annotations, and the folder in which their images are expected.
    scope: frozenset[str]  # The folders whose images are inputs.
    labelled: int
    notes: tuple[str, ...]


def find_pairs(tree: Tree, kind: FileKind) -> FolderPairs | None:
    search = _Search(tree, kind)
    if not search.named_stems:
        return None
    folders: dict[str, str] = {}
    mirrors: dict[str, str] = {}  # Maps an annotation folder to an image folder with matching subfolders.
    scope: set[str] = set()
    for folder in search.named_stems:
        mirrored = _mirrored(folder, mirrors)
        if mirrored is not None and search.has_images(folder, mirrored):
            folders[folder] = mirrored
        elif found := search.images_of(folder):
            folders[folder] = found[0]
            scope |= found[1]
            if found[0] in found[1]:
                mirrors.setdefault(*_without_shared_end(folder, found[0]))
    for folder in tree.having(kind.extension):
        # A folder whose images are all missing, or whose probes are all broken or empty, is part of the layout too.
        mirrored = None if folder in folders else _mirrored(folder, mirrors)
        is_ours = folder in search.named_stems or mirrored != folder or search.has_images(folder, folder)
        if mirrored is not None and is_ours:
            folders[folder] = mirrored
    alone = [folder for folder in search.named_stems if folder not in folders]
    if kind.embeds_images:
        folders, alone = folders | dict(zip(alone, alone, strict=True)), []
    fact = f"the {kind.title} annotations in {some(map(names.shown, alone))} have no images here"
    if not folders:
        raise UnusableError(f"{fact}. Name their folder with --images.")
    search.refuse_copies(folders)
    notes = (f"Left unused: {fact}.",) if alone else ()
    return FolderPairs(folders, frozenset(scope | set(mirrors.values())), sum(map(search.count, folders)), notes)


class _Search:
    def __init__(self, tree: Tree, kind: FileKind) -> None:
        self.tree, self.kind = tree, kind
        self.children = tree.image_subfolders()
        self.stems: dict[str, set[str]] = {}
        self.named_stems: dict[str, set[str]] = {}  # For each folder in this format, the image stem that a file names.
        for folder in tree.having(kind.extension):
            files = tree.folders[folder].examples[kind.extension]
            self.stems[folder] = {_stem(file.path) for file in files}
            sniffed = (kind.sniff(read_range(file, 0, _HEAD_BYTES)) for file in files)
            if (named := next((name for name in sniffed if name is not None), None)) is not None:
                self.named_stems[folder] = {names.stem_of(names.name_of(named)).casefold()} - {""}
        if self.named_stems or kind.usual_is_enough:
            self.named_stems = {
                name: self.named_stems.get(name, set())
                for name in self.stems
                if name in self.named_stems or self._usual(name)
            }
        wanted = set().union(*self.stems.values(), *self.named_stems.values())
        self.annotated: dict[str, set[str]] = defaultdict(set)  # By stem: the folders with such an annotation.
        self.below: dict[tuple[str, str], set[str]] = defaultdict(set)  # By folder and stem: where such images are.
        for file in tree.listing.files_where(lambda path: _stem(path) in wanted) if self.named_stems else ():
            stem, folder = _stem(file.path), names.folder_of(file.path)
            if names.kind_of(file.path) == kind.extension:
                self.annotated[stem].add(folder)
            for above in names.lineage(folder) if names.kind_of(file.path) == names.IMAGE else ():
                self.below[above, stem].add(folder)

    def count(self, folder: str) -> int:
        if self.kind.extension != "txt":
            return self.tree.count(folder, self.kind.extension)
        return sum(not names.is_side_file(file.path) for file in self.tree.files_in(folder, "txt"))

    def has_images(self, folder: str, images: str) -> bool:
        """Whether most of the probes that have an image anywhere have one directly in `images`."""
        here = sum(images in self.below.get((images, stem), ()) for stem in self.stems[folder])
        return here * 2 > sum(("", stem) in self.below for stem in self.stems[folder])

    def images_of(self, folder: str) -> tuple[str, set[str]] | None:
        """Finds the folder with the images for a folder of annotations, and the folders whose images become inputs."""
        if usual := self._usual(folder):
            return usual, {usual}
        for stems in (self.stems[folder], self.named_stems[folder]):
            anywhere = sum(("", stem) in self.below for stem in stems)
            for level in names.lineage(folder):
                hits = self._hits(folder, level, stems)
                if hits and (not level or len(set().union(*hits.values())) * 2 > anywhere):
                    return self._chosen(folder, level, hits)
        return None

    def refuse_copies(self, folders: dict[str, str]) -> None:
        sharing: dict[str, set[str]] = defaultdict(set)
        for folder, images in folders.items():
            sharing[images].add(folder)
        rivals = defaultdict(set)
        for folder, images in folders.items():
            others = {other for stem in self.stems[folder] for other in sharing[images] & self.annotated[stem]}
            # A folder that serves several folders of images is also a rival of the annotations that each has.
            for stem in (stem for stem in self.stems[folder] if images not in self.below.get((images, stem), ())):
                holders = self.below.get((images, stem), ())
                others.update(
                    other for holder in holders for other in sharing.get(holder, set()) & self.annotated[stem]
                )
            for other in (other for other in others - {folder} if not _splits_differ(folder, other)):
                rivals[folder].add(other)
                rivals[other].add(folder)
        if rivals:
            raise RivalFilesError(folders, rivals, max(map(self.count, rivals)), LabelKind.SHAPES, self.kind.extension)

    def _usual(self, folder: str) -> str | None:
        if not self.kind.usual or names.name_of(folder).lower() != self.kind.usual[0]:
            return None
        siblings = sorted(self.children[names.folder_of(folder)])
        return next((one for one in siblings if names.name_of(one).lower() == self.kind.usual[1]), None)

    def _hits(self, folder: str, level: str, stems: set[str]) -> dict[str, set[str]]:
        hits: dict[str, set[str]] = defaultdict(set)
        for stem in stems:
            for images in self.below.get((level, stem), ()):
                if images == folder or not (_splits_differ(folder, images) or _is_derived(level, images)):
                    hits[images].add(stem)
        return hits

    def _chosen(self, folder: str, level: str, hits: dict[str, set[str]]) -> tuple[str, set[str]]:
        most = max(map(len, hits.values()))

        def rank(images: str) -> tuple[bool, bool, int, bool, bool, int, int]:
            shared = len(folder) - len(_without_shared_end(folder, images)[0])
            is_same_split = names.split_of_folder(images) == names.split_of_folder(folder)
            image_folder_rank = max(map(names.image_folder_rank, names.lineage(names.below(level, images))))
            found = len(hits[images])
            return (
                found * 2 > most,
                images == folder,
                shared,
                is_same_split,
                image_folder_rank > 0,
                found,
                image_folder_rank,
            )

        ranks = {images: rank(images) for images in sorted(hits)}
        best = max(ranks, key=ranks.__getitem__)
        if len(tied := [one for one in ranks if ranks[one] == ranks[best] and hits[one] & hits[best]]) > 1:
            fact = f"the annotations in {names.shown(folder)} fit the images in each of {some(map(names.shown, tied))}."
            raise AmbiguousError(fact, image_choices(tied, self.tree), self.count(folder), LabelKind.SHAPES)
        # One folder of annotations may serve several folders of images, such as one for each split.
        needed = {best, *(images for images in hits if hits[images] - hits[best])}
        if best != folder and names.split_of_folder(best) and not names.split_of_folder(folder):
            needed |= {one for one in self.children[names.folder_of(best)] if names.split_of_folder(names.name_of(one))}
        if len(needed) == 1 or best == folder:
            return best, {best}
        above = posixpath.commonpath(sorted(needed))
        # The probes found only some subfolders, so take their parent, unless it is the root, which may hold anything.
        return above, {above} if above else needed


def _without_shared_end(folder: str, images: str) -> tuple[str, str]:
    """Both folders without their common last names: `labels/train` and `images/train` give `labels` and `images`."""
    while folder and images and names.name_of(folder) == names.name_of(images):
        folder, images = names.folder_of(folder), names.folder_of(images)
    return folder, images


def _mirrored(folder: str, mirrors: dict[str, str]) -> str | None:
    top = next((above for above in names.lineage(folder) if above in mirrors), None)
    return None if top is None else names.join(mirrors[top], names.below(top, folder))


def _is_derived(level: str, images: str) -> bool:
    return names.is_derived_folder(names.below(level, images))


def _stem(path: str) -> str:
    return names.name_of(path).rpartition(".")[0].casefold()


def _splits_differ(one: str, other: str) -> bool:
    return names.splits_differ(names.split_of_folder(one), names.split_of_folder(other))
