"""The read job: turns the files that the cache lacks into entries, without opening any image."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shardsmith.examine import entries as stored_entries
from shardsmith.examine.cache import DeltaFiles, save_rows
from shardsmith.examine.labels import LabelCounts
from shardsmith.examine.tables import Table, digest_of
from shardsmith.formats.layout import Layout, Role
from shardsmith.formats.limits import within_limits
from shardsmith.images.inspect import begins_as_image
from shardsmith.io import storage
from shardsmith.io.files import read_range
from shardsmith.io.scratch import Pages
from shardsmith.model.samples import BrokenLink, ClassTable, Entry, File, ListedSample, SourceFault
from shardsmith.prepare.spec import BuildSpec, check_worker
from shardsmith.records import manifest
from shardsmith.records.manifest import Row
from shardsmith.rules.apply import fault_finding
from shardsmith.sources.listing import files_in
from shardsmith.strings import names

_STREAMED_FROM = 8 << 20  # The entries of a file of this many bytes are not all held at once.
_PART_ENTRIES, _PART_BYTES = 50_000, 16 << 20


class ReadSpec(NamedTuple):
    build: BuildSpec
    files: Pages  # Rows of the listing, each with its `source` and its `reading`.
    delta: str  # The folder to write to.


def reading_key(file: File, layout: Layout, settings: str, layout_digest: int) -> tuple[bytes | None, bool]:
    """The cache key of a file's entries, or None if the file is not used; and whether the file holds labels.

    The key is a digest of all that the entries depend on. The cache's tables call it `reading`.
    """
    if (role := layout.role(file.path)) is Role.LABELS:
        return digest_of(file.path, file.size, file.fingerprint, settings, layout.cache_key_parts(file.path)), True
    is_used = role or file.link_fault or _may_be_image(file, layout)
    return digest_of(file.path, file.size, file.fingerprint, layout_digest) if is_used else None, False


def read_page(number: int, spec: ReadSpec) -> DeltaFiles:
    check_worker(spec.build)
    page = spec.files.page(number)
    source, files = spec.build.sources[page["source"][0].as_py()], files_in(page)
    part, limits = _Part(spec.delta, number), spec.build.rules.limits
    read = entries_by_file(files, source.layout, spec.build.is_remote)
    for file, reading, entries in zip(files, page["reading"].to_pylist(), read, strict=True):
        labels, is_reusable = LabelCounts(), True
        for given in entries:
            entry = within_limits(given, limits)
            if isinstance(entry, ClassTable):
                part.rows["classes"] += [(reading, entry.file, str(at), name) for at, name in entry.names.items()]
            elif isinstance(entry, SourceFault):
                part.rows["faults"].append((reading, *manifest.finding_row(fault_finding(entry), None)))
            else:
                if isinstance(entry, ListedSample) and entry.annotation:
                    labels.add(entry.annotation)
                is_reusable = is_reusable and stored_entries.is_reusable(entry, file)
                part.add_entry(stored_entries.entry_row(entry, file, reading, limits))
        part.rows["labels"] += [(reading, *row) for row in labels.rows()]
        part.rows["readings"].append((reading, is_reusable))
    part.save()
    labelled = itertools.compress(files, page["has_labels"].to_pylist())
    part.stored.files_opened = sum(file.path not in source.probed for file in labelled)
    return part.stored


def entries_by_file(files: Sequence[File], layout: Layout, is_remote: bool) -> Iterator[Iterable[Entry]]:
    def entries(item: tuple[File, Role | None]) -> Iterable[Entry]:
        file, role = item
        if role is Role.IMAGE:
            return [layout.image(file)]
        if role is Role.LABELS:
            return list(layout.read(file)) if file.size < _STREAMED_FROM else layout.read(file)
        if file.link_fault:
            return [BrokenLink(f"it {file.link_fault}", file.path)]
        if not begins_as_image(read_range(file, 0, 32)):
            return []
        # A second copy such as `a.jpg.1` has no labels of its own, and must not be taken for an image with no objects.
        return [replace(layout.image(file), is_background=False)]

    def to_open(item: tuple[File, Role | None]) -> str | None:
        file, role = item
        return file.uri if role is Role.LABELS and file.size <= layout.context.limits.annotation_bytes else None

    return storage.read_ahead(
        entries,
        [(file, layout.role(file.path)) for file in files],
        remote=is_remote,
        size=lambda item: item[0].size * (item[1] is Role.LABELS),
        file=to_open,
    )


class _Part:
    """The rows that a worker has yet to save. One large file gives many parts, which other workers then share."""

    def __init__(self, folder: str, page: int) -> None:
        self.rows: dict[Table, list[Row]] = defaultdict(list)
        self.stored, self._folder, self._size = DeltaFiles(), folder, 0
        self._names = (f"read{page}.{number}" for number in itertools.count())

    def add_entry(self, row: Row) -> None:
        self.rows["entries"].append(row)
        self._size += len(row[-1])
        if self._size >= _PART_BYTES or len(self.rows["entries"]) >= _PART_ENTRIES:
            self.save()

    def save(self) -> None:
        self.stored.absorb(save_rows(self._folder, next(self._names), self.rows))
        self.rows, self._size = defaultdict(list), 0


def _may_be_image(file: File, layout: Layout) -> bool:
    """Whether a file without a known extension lies where the layout has its images."""
    return names.may_be_image(file.path) and layout.role(f"{file.path}.jpg") is Role.IMAGE
