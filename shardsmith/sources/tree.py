"""Counts and example files for each folder of a source, from which its format is detected."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import xxhash

from shardsmith.model.samples import File
from shardsmith.sources.listing import Listing, save_files
from shardsmith.strings.names import IMAGE, folder_of, kind_of, lineage

_PAGE_FILES = 2000
_EXAMPLES = 16
_BLANK_BYTES = 6


@dataclass(slots=True)
class Folder:
    """The files directly in a folder, by kind. The examples are chosen by a hash, whatever the listing's order."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[File]] = field(default_factory=lambda: defaultdict(list))
    # For each kind, the listing's pages that hold such files. A folder's files are listed together.
    pages: dict[str, range] = field(default_factory=dict)
    broken_links: dict[str, File] = field(default_factory=dict)  # The first of each kind.

    def add(self, file: File, kind: str, page: int) -> None:
        if file.link_fault:
            self.broken_links[kind] = min(self.broken_links.get(kind, file), file, key=lambda link: link.path)
        self.counts[kind] += 1
        if page not in (known := self.pages.get(kind, range(page, page))):
            self.pages[kind] = range(known.start, page + 1)
        examples = self.examples[kind]
        if len(examples) < _EXAMPLES or _draw(file) < _draw(examples[-1]):
            bisect.insort(examples, file, key=_draw)
            del examples[_EXAMPLES:]


@dataclass(frozen=True, slots=True)
class Tree:
    listing: Listing
    folders: dict[str, Folder]
    files: int
    size: int
    digest: int  # Changes with any file's path or fingerprint, and not with their order.
    exports: tuple[str, ...] = ()  # The folders that were left out, since they hold an export.
    # By kind and folder: how many files are not listed, since `annotations` or `images` names others.
    left_out: Mapping[tuple[str, str], int] = field(default_factory=dict)

    def having(self, kind: str) -> list[str]:
        return sorted(path for path, folder in self.folders.items() if folder.counts[kind])

    def count(self, folder: str, kind: str) -> int:
        return self.folders[folder].counts[kind] if folder in self.folders else 0

    def files_in(self, folder: str, kind: str) -> Iterator[File]:
        if self.count(folder, kind) <= _EXAMPLES:
            yield from self.folders[folder].examples[kind] if folder in self.folders else ()
            return
        for page in self.folders[folder].pages[kind]:
            files = self.listing.page(page)
            yield from (file for file in files if folder_of(file.path) == folder and kind_of(file.path) == kind)

    def image_subfolders(self) -> dict[str, set[str]]:
        """For each folder, the subfolders that have images in or below them."""
        children = defaultdict(set)
        for folder in self.having(IMAGE):
            for child in filter(None, lineage(folder)):
                children[folder_of(child)].add(child)
        return children

    def files_of(self, *kinds: str) -> Iterator[File]:
        for kind in kinds:
            for folder in self.having(kind):
                yield from self.files_in(folder, kind)


def list_files(files: Iterable[File], scratch: str) -> Tree:
    """Saves a listing into `scratch`, and counts its files on the way."""
    folders: dict[str, Folder] = defaultdict(Folder)
    pages = count = size = digest = 0
    stream = iter(files)
    while page := list(itertools.islice(stream, _PAGE_FILES)):
        save_files(Listing(scratch, pages).page_uri(pages), page)
        for file in page:
            kind = kind_of(file.path)
            folders[folder_of(file.path)].add(file, kind, pages)
            size += file.size
            digest += xxhash.xxh3_128_intdigest(f"{file.path}\0{file.fingerprint}".encode())
        pages, count = pages + 1, count + len(page)
    return Tree(Listing(scratch, pages), dict(folders), count, size, digest)


def _draw(file: File) -> tuple[bool, int]:
    # The sort key of examples. Empty files, such as a background image's labels, come last, as they show no format.
    return file.size <= _BLANK_BYTES, xxhash.xxh3_64_intdigest(file.path.encode())
