"""Finds which folder of images each folder of VOC annotations labels.

The first few annotations of a folder are its probes: the folder that has images of their names is the one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from shardsmith.config.model import Source
from shardsmith.errors import ConfigError
from shardsmith.formats import xml
from shardsmith.formats.voc_lists import list_folder
from shardsmith.samples import File
from shardsmith.sources import names
from shardsmith.sources.listing import read_file
from shardsmith.sources.tree import Tree
from shardsmith.text import normal_path, some

_PROBE_BYTES = 1 << 20
_USUAL_IMAGE_FOLDERS = ("jpegimages", "images", "image", "imgs", "img")
_MASK_FOLDER = re.compile(r"segmentation|(?<![a-z])masks?$|trimaps?$", re.IGNORECASE)


class Pair(NamedTuple):
    """Two folders whose contents correspond, subfolder for subfolder."""

    annotations: str
    images: str


def find_pairs(tree: Tree, source: Source) -> tuple[list[Pair], list[str]]:
    """The source's pairs of folders, and notes on annotations that belong to none."""
    if not tree.having("xml") or not tree.having(names.IMAGE):
        return [], []
    search = _Search(tree, source)
    images_for: dict[str, str] = {}
    labelled_by: dict[str, list[str]] = defaultdict(list)
    alone = []
    for folder in tree.having("xml"):
        pair = next((Pair(up, images_for[up]) for up in names.lineage(folder) if up in images_for), None)
        if pair is None or not search.score(folder, pair)[0]:
            if (found := search.pair_for(folder)) and found.annotations not in images_for:
                pair, images_for[found.annotations] = found, found.images
            elif pair is None:
                alone.append(folder)
                continue
        labelled_by[names.join(pair.images, names.below(pair.annotations, folder))].append(folder)
    for images, folders in labelled_by.items():
        if copies := search.copies_among(folders):
            raise ConfigError(
                f"{source.path}: {' and '.join(map(names.shown, copies))} both label the images in "
                f"{names.shown(images)}. Move one of the two out of the source."
            )
    unused = [name for name in alone if images_for.keys().isdisjoint(names.lineage(name)) and search.is_voc(name)]
    notes = [f"Left unused: the XML files in {some(map(names.shown, unused))}, since no folder has their images."]
    return [Pair(*item) for item in sorted(images_for.items())], notes if unused else []


class _Search:
    def __init__(self, tree: Tree, source: Source) -> None:
        self.tree, self.source = tree, source
        self.probes = {folder: set(map(_stem, tree.folders[folder].examples["xml"])) for folder in tree.having("xml")}
        self.children: dict[str, set[str]] = defaultdict(set)  # The subfolders that lead to images.
        for folder in tree.having(names.IMAGE):
            for child in filter(None, names.lineage(folder)):
                self.children[names.folder_of(child)].add(child)
        self.within: set[tuple[str, str, str]] = set()  # Kind, folder and stem of each file that a probe matches.
        self.beneath: set[tuple[str, str]] = set()  # Each folder above such an image, and its stem.
        self.sniffed: dict[str, str | None] = {}
        self.searched_names = False
        self._look_for(set().union(*self.probes.values()))

    def pair_for(self, folder: str) -> Pair | None:
        if found := self._usual(folder):
            return found
        if found := self._best(folder):
            return found if self.is_voc(folder) else None
        if not self.searched_names:
            # Annotations that are not named after their images still name them inside.
            self.searched_names = True
            named = {
                other: {self._named(other)} for other in self.probes if not self._best(other) and self.is_voc(other)
            }
            for other, stems in named.items():
                self.probes[other] |= {stem for stem in stems if stem}
            self._look_for({stem for stems in named.values() for stem in stems if stem})
            return self.pair_for(folder)
        return None

    def score(self, folder: str, pair: Pair) -> tuple[int, int]:
        """How many of a folder's probes have an image in the corresponding folder, and anywhere under the pair's."""
        counterpart = names.join(pair.images, names.below(pair.annotations, folder))
        return (
            sum((names.IMAGE, counterpart, stem) in self.within for stem in self.probes[folder]),
            sum((pair.images, stem) in self.beneath for stem in self.probes[folder]),
        )

    def copies_among(self, folders: list[str]) -> list[str]:
        """Two of these folders that annotate the same images, other than as two splits."""
        for folder in folders:
            for other in folders:
                shared = other != folder and any(("xml", other, stem) in self.within for stem in self.probes[folder])
                if shared and not _splits_differ(folder, other):
                    return sorted([folder, other])
        return []

    def is_voc(self, folder: str) -> bool:
        return self._named(folder) is not None

    def _usual(self, folder: str) -> Pair | None:
        parent = names.folder_of(folder)
        if names.name_of(folder).lower() == "annotations":
            for sibling in sorted(self.children[parent]):
                if names.name_of(sibling).lower() == "jpegimages":
                    return Pair(folder, sibling)
        return None

    def _best(self, folder: str) -> Pair | None:
        if self.score(folder, Pair(folder, folder))[0]:
            return Pair(*[self._top_of(folder)] * 2)
        for candidates in self._candidates(folder):
            ranks = {pair: self._rank(folder, pair) for pair in candidates if any(self.score(folder, pair))}
            best = sorted(pair for pair, rank in ranks.items() if rank == max(ranks.values()))
            if len(best) > 1 and self.is_voc(folder):
                raise ConfigError(
                    f"{self.source.path}: the annotations in {names.shown(folder)} fit the images in each of "
                    f"{some(names.shown(pair.images) for pair in best)}. Rename the right folder to JPEGImages."
                )
            if best:
                return best[0]
        return None

    def _candidates(self, folder: str) -> Iterator[list[Pair]]:
        """Possible pairs, the nearest first: subfolders, then the siblings or the parent of each folder above."""
        yield [Pair(folder, child) for child in self.children[folder] if not _splits_differ(folder, child)]
        for level in filter(None, names.lineage(folder)):
            parent = names.folder_of(level)
            siblings = [other for other in self.children[parent] if other != level and not _splits_differ(level, other)]
            pairs = [Pair(level, sibling) for sibling in siblings]
            if self.score(folder, Pair(level, parent))[0]:
                pairs.append(Pair(level, parent))
            # Farther up, only matching subfolders count: two datasets side by side may share names by chance.
            yield [pair for pair in pairs if level == folder or self.score(folder, pair)[0] or self._is_usual(pair)]

    def _rank(self, folder: str, pair: Pair) -> tuple[bool, bool, tuple[int, int], int]:
        name = names.name_of(pair.images).lower()
        usual = -_USUAL_IMAGE_FOLDERS.index(name) if name in _USUAL_IMAGE_FOLDERS else -len(_USUAL_IMAGE_FOLDERS)
        return not _MASK_FOLDER.search(name), self._is_usual(pair), self.score(folder, pair), usual

    def _is_usual(self, pair: Pair) -> bool:
        return names.name_of(pair.images).lower() in _USUAL_IMAGE_FOLDERS

    def _top_of(self, folder: str) -> str:
        """For XML beside its images: the folder that split lists start from, or else the whole source."""
        for level in filter(None, names.lineage(folder)):
            if list_folder(self.tree, level):
                return level
            if list_folder(self.tree, names.folder_of(level)) and not names.split_named(names.name_of(level)):
                return level
        return ""

    def _named(self, folder: str) -> str | None:
        """The stem of the image that the folder's first VOC annotation names. None if no probe is VOC."""
        if folder not in self.sniffed:
            files = (file for file in self.tree.folders[folder].examples["xml"] if file.size <= _PROBE_BYTES)
            found = (_named_image(read_file(file), self.source.encoding) for file in files)
            self.sniffed[folder] = next((stem for stem in found if stem is not None), None)
        return self.sniffed[folder]

    def _look_for(self, stems: set[str]) -> None:
        for file in self.tree.all_files() if stems else ():
            if (stem := _stem(file)) in stems:
                kind, folder = names.kind_of(file.path), names.folder_of(file.path)
                self.within.add((kind, folder, stem))
                if kind == names.IMAGE:
                    self.beneath.update((above, stem) for above in names.lineage(folder))


def _named_image(content: bytes, encoding: str) -> str | None:
    try:
        root = xml.parse(content, encoding)
    except xml.UnreadableXmlError:
        return "" if b"<annotation>" in content[:1000] else None
    if xml.tag_of(root) != "annotation":
        return None
    filename = xml.children_of(root).get("filename")
    return names.stem_of(names.name_of(normal_path((filename is not None and filename.text) or "").strip())).casefold()


def _stem(file: File) -> str:
    return names.name_of(file.path).rpartition(".")[0].casefold()


def _splits_differ(one: str, other: str) -> bool:
    splits = {names.split_of_folder(one), names.split_of_folder(other)}
    return len(splits) == 2 and None not in splits
