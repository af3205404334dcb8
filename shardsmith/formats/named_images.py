"""Counts how many of the images that a whole-dataset file names lie in each folder of the source."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xxhash

from shardsmith.formats.limits import shortened
from shardsmith.formats.near_folders import FEW, NearFolders
from shardsmith.model.samples import File
from shardsmith.sources.listing import Listing
from shardsmith.strings import names
from shardsmith.strings.text import normal_path

_FAR_COPIES = 4


class NamedImages(NamedTuple):
    """The images that a file names, as sorted hashes."""

    file: File
    paths: np.ndarray
    names: np.ndarray
    stems: np.ndarray
    folders: Counter[str]
    is_garbled: bool  # Whether a name is not in the expected encoding.
    is_labelled: bool = True


def survey(file: File, image_names: Iterable[str]) -> NamedImages:
    hashes, previous, is_garbled = [array("Q") for _ in range(3)], None, False
    folders: Counter[str] = Counter()
    for name in image_names:
        if name != previous and (path := clean_path(name)):
            keys = (xxhash.xxh3_64_intdigest(names.stem_of(path).encode()), *name_hashes(path))
            for column, key in zip(hashes, keys, strict=True):
                column.append(key)
            folders[names.folder_of(path).removeprefix("../").lstrip("./")] += 1
            is_garbled |= "\ufffd" in path
        previous = name
    paths, file_names, stems = (np.unique(np.array(column, np.uint64)) for column in hashes)
    return NamedImages(file, paths, file_names, stems, folders, is_garbled)


class ImageIndex:
    """The images of a source that any of the surveyed files may mean, outside the folders that are `apart`."""

    def __init__(self, surveys: Sequence[NamedImages], listing: Listing, apart: Set[str]) -> None:
        wanted, numbers, found = np.unique(np.concatenate([one.stems for one in surveys])), dict[str, int](), []
        for page in range(listing.pages):
            paths = [file.path for file in listing.page(page) if names.kind_of(file.path) == names.IMAGE]
            paths = [path for path in paths if apart.isdisjoint(names.lineage(path))] if apart else paths
            rows = [(*name_hashes(path), numbers.setdefault(names.folder_of(path), len(numbers))) for path in paths]
            images = np.array(rows, np.uint64).reshape(-1, 3)
            found.append(images[among(images[:, 1], wanted)])
        images = np.concatenate(found)
        self._names, self._stems, self._places = images[np.argsort(images[:, 1], kind="stable")].T.copy()
        self._numbers, self._folders, self._has_few_files = numbers, list(numbers), len(surveys) <= FEW

    def hits(self, one: NamedImages) -> Counter[str]:
        """The count of the file's images in each folder. A right extension counts twice, to rank images over masks."""
        starts, ends = (np.searchsorted(self._stems, one.stems, side) for side in ("left", "right"))
        if not self._has_few_files and (ends - starts).sum() > FEW * one.paths.size:
            near = self._hits_in(self._near(one), one)
            if 2 * near.total() > one.paths.size:
                # A few other folders with the same names stay in the count, since they show that there are copies.
                start = starts[np.argmax(ends - starts)]
                copies = [self._folders[at] for at in self._places[start : start + FEW].tolist()]
                return near | self._hits_in([folder for folder in copies if folder not in near][:_FAR_COPIES], one)
        lengths = ends - starts
        rows = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        return self._counted(np.sort(rows), one)

    def _near(self, one: NamedImages) -> list[str]:
        """The folders most like the file's folder joined with each folder that it names. Empty if too many match."""
        home, found = names.folder_of(one.file.path), list[str]()
        for folder in one.folders:
            steps = self._by_step.steps_of(names.join(home, folder))
            if len(near := self._by_step.narrowed(self._every_folder, steps)) > FEW:
                return []
            found += near
        return sorted(set(found))

    def _hits_in(self, folders: Sequence[str], one: NamedImages) -> Counter[str]:
        order, starts = self._by_folder
        rows = [order[starts[at] : starts[at + 1]] for at in map(self._numbers.__getitem__, folders)]
        inside = np.concatenate([order[:0], *rows])
        return self._counted(inside[among(self._stems[inside], one.stems)], one)

    def _counted(self, rows: np.ndarray, one: NamedImages) -> Counter[str]:
        places = self._places[rows]
        numbers, counts = np.unique(np.append(places, places[among(self._names[rows], one.names)]), return_counts=True)
        return Counter({self._folders[at]: count for at, count in zip(numbers.tolist(), counts.tolist(), strict=True)})

    @cached_property
    def _by_folder(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in the order of their folders, and where each folder's rows start."""
        order = np.argsort(self._places, kind="stable")
        return order, np.searchsorted(self._places[order], np.arange(len(self._folders) + 1, dtype=np.uint64))

    @cached_property
    def _every_folder(self) -> frozenset[str]:
        return frozenset(self._folders[at] for at in np.unique(self._places).tolist())

    @cached_property
    def _by_step(self) -> NearFolders:
        return NearFolders(self._every_folder)


def among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not ordered.size:
        return np.zeros(len(values), bool)
    return np.asarray(ordered[np.minimum(np.searchsorted(ordered, values), ordered.size - 1)] == values)


def name_hashes(path: str) -> tuple[int, int]:
    """The hashes of a file's name, with its extension and without it."""
    name = names.name_of(path).casefold()
    return xxhash.xxh3_64_intdigest(name.encode()), xxhash.xxh3_64_intdigest(names.stem_of(name).encode())


def clean_path(name: str) -> str:
    """The path that a file gives for an image, as a listing would spell it."""
    return shortened(normal_path(name.strip()).removeprefix("./").lstrip("/"))
