"""A census of a source's folders, from which its format is detected. It grows with the folders, not the files."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from shardsmith import storage
from shardsmith.config.model import Config, Source
from shardsmith.samples import File
from shardsmith.sources.archives import archive_files
from shardsmith.sources.listing import Listing, folder_files, page_uri, paged, save_files
from shardsmith.sources.names import folder_of, kind_of
from shardsmith.versions.paths import archive_cache

_EXAMPLES = 8


@dataclass(slots=True)
class Folder:
    """The files directly in a folder, by kind. The examples are the first by name, whatever the listing's order."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[File]] = field(default_factory=lambda: defaultdict(list))
    pages: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def add(self, file: File, page: int) -> None:
        kind = kind_of(file.path)
        self.counts[kind] += 1
        self.pages[kind].add(page)
        examples = self.examples[kind]
        if len(examples) < _EXAMPLES or file.path < examples[-1].path:
            bisect.insort(examples, file, key=lambda example: example.path)
            del examples[_EXAMPLES:]


@dataclass(frozen=True, slots=True)
class Tree:
    listing: Listing
    folders: dict[str, Folder]
    files: int
    size: int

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

    def all_files(self) -> Iterator[File]:
        for page in range(self.listing.pages):
            yield from self.listing.page(page)


def list_source(source: Source, config: Config, scratch: str) -> Tree:
    """Lists a folder or an archive into `scratch`."""
    if archive := storage.find(source.path):
        cache = archive_cache(config.out)
        files = iter(archive_files(archive, cache, source.encoding, config.limits.archive_expansion))
    else:
        files = folder_files(source.path, config.out)
    folders: dict[str, Folder] = defaultdict(Folder)
    pages = count = size = 0
    for page in paged(files):
        save_files(page_uri(scratch, pages), page)
        for file in page:
            folders[folder_of(file.path)].add(file, pages)
            size += file.size
        pages, count = pages + 1, count + len(page)
    return Tree(Listing(scratch, pages), dict(folders), count, size)
