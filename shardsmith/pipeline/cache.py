"""What earlier builds parsed and inspected, so that an unchanged file is not opened.

A source's files are shared out among parts by a hash of their path, and one worker holds a part. A result's key
covers all that the result depends on, so no entry is ever wrong: one that is missing or damaged is worked out again.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import msgspec
import pyarrow as pa
import xxhash
from msgspec.structs import replace

from shardsmith import paths, storage
from shardsmith.config.model import Limits
from shardsmith.errors import StorageError
from shardsmith.formats.layout import Layout
from shardsmith.images.fetch import file_of
from shardsmith.parquet import read_table, table_bytes
from shardsmith.records import order
from shardsmith.samples import Embedded, Entry, File, ImageFacts, Pixels, Sample
from shardsmith.sources.tree import Tree

_SCHEMA = pa.schema({"key": pa.binary(), "result": pa.large_binary(), "xxh3": pa.binary()})
_PART_FILES, _PART_BYTES = 500, 8 << 20
_MAX_RESULT_BYTES = 1 << 30  # A Parquet page holds less than 2 GiB.
_NO_FILE = File("", "", 0, "")
_ENTRIES = msgspec.msgpack.Decoder(list[Entry])
_FACTS = msgspec.json.Decoder(ImageFacts)  # MessagePack has no room for a perceptual hash.

Kind = Literal["parsed", "inspected"]
Results = dict[bytes, bytes]


@dataclass(frozen=True, slots=True)
class Cache:
    """The results for one source, by one version of the code."""

    stem: str
    parts: int
    earlier_parts: tuple[int, ...]  # Other numbers of parts that it is stored in, from before the source grew.

    @classmethod
    def of(cls, out: str, source: str, tree: Tree, code_digest: str) -> "Cache":
        name = xxhash.xxh3_128_hexdigest(f"{code_digest}/{source}".encode())
        parts = 1 << (tree.files // _PART_FILES + tree.label_bytes // _PART_BYTES).bit_length()
        stored: set[int] = set()
        with suppress(StorageError):
            found = (folder.partition("-") for folder in storage.folders(paths.result_cache(out)))
            stored = {int(count) for key, _, count in found if key == name and count.isdecimal()}
        return cls(f"{paths.result_cache(out)}/{name}", parts, tuple(sorted(stored - {0, parts})))

    @property
    def folder(self) -> str:
        return f"{self.stem}-{self.parts}"

    def part_of(self, path: str) -> int:
        return order.shard_index(xxhash.xxh3_128_intdigest(path.encode()), self.parts)

    def load(self, kind: Kind, part: int, count: int) -> Results:
        try:
            rows = zip(*read_table(self._file(kind, part, count), _SCHEMA.names).to_pydict().values(), strict=True)
            return {key: result for key, result, digest in rows if digest == _checksum(key, result)}
        except (StorageError, TypeError):
            return {}

    def save(self, kind: Kind, part: int, results: Results) -> None:
        rows = [(key, result, _checksum(key, result)) for key, result in results.items()]
        with suppress(StorageError):
            storage.write(self._file(kind, part, self.parts), [table_bytes(_SCHEMA, rows)])

    def _file(self, kind: Kind, part: int, count: int) -> str:
        return f"{self.stem}-{count}/{kind}-{part:05}.parquet"


class _Shelf:
    """One kind of result in one part. What this build does not ask for is dropped."""

    def __init__(self, cache: Cache, kind: Kind, part: int) -> None:
        self._cache, self._kind, self._part = cache, kind, part
        self._found = cache.load(kind, part, cache.parts)
        self._stored = set(self._found)
        for count in cache.earlier_parts:
            for earlier in order.overlapping(part, cache.parts, count):
                self._found |= cache.load(kind, earlier, count)
        self.kept: Results = {}

    def take(self, key: bytes) -> bytes | None:
        if key in self._found:
            self.kept[key] = self._found[key]
        return self.kept.get(key)

    def save(self) -> None:
        if self.kept.keys() != self._stored:
            self._cache.save(self._kind, self._part, self.kept)


class Recall:
    """One part of the cache, while the files that belong to it are read."""

    def __init__(self, cache: Cache, part: int, layout: Layout) -> None:
        self._layout, self._settings = layout, layout.settings_digest()
        self._parsed, self._inspected = _Shelf(cache, "parsed", part), _Shelf(cache, "inspected", part)
        self._limits = _limits_key(layout.context.limits)

    def parsed(self, file: File) -> list[Entry] | None:
        """What the layout's reader would yield for a file, if that is known."""
        if (result := self._parsed.take(self._parse_key(file))) is None:
            return None
        # The file may have moved, as an archive's member does when the archive is packed again.
        return [_with_container(entry, file) for entry in _ENTRIES.decode(result)]

    def note(self, file: File, entries: Sequence[Entry]) -> None:
        """Keeps a reader's entries, if they can be had back just as they are."""
        images = (entry.embedded or entry.image for entry in entries if isinstance(entry, Sample))
        if any(isinstance(image, Embedded) and image.container != file for image in images):
            return  # They lie in an unzipped copy, which goes with this build.
        with suppress(UnicodeError, OverflowError):
            result = msgspec.msgpack.encode([_with_container(entry, _NO_FILE) for entry in entries])
            if len(result) < _MAX_RESULT_BYTES:
                self._parsed.kept[self._parse_key(file)] = result

    def with_facts(self, sample: Sample) -> Sample:
        """The sample, with what is known of its image."""
        for field, image in (("image", sample.image), ("embedded", sample.embedded)):
            if isinstance(image, File | Embedded) and (result := self._inspected.take(_image_key(image, self._limits))):
                sample = replace(sample, **{field: replace(image, known=_FACTS.decode(result))})
        return sample

    def save(self) -> None:
        self._parsed.save()
        self._inspected.save()

    def _parse_key(self, file: File) -> bytes:
        return _key(file.path, file.size, file.fingerprint, self._settings, self._layout.premises(file.path))


def new_facts(samples: Iterable[Sample], limits: Limits) -> Iterator[tuple[str, str, tuple[bytes, bytes]]]:
    """For each image that had to be opened: its source, the path of its file, and its entry for the cache."""
    limits_key = _limits_key(limits)
    for sample in samples:
        image, facts = sample.image, sample.facts
        if image and not isinstance(image, Pixels) and not image.known and facts and facts.sha256:
            yield sample.source, file_of(image).path, (_image_key(image, limits_key), msgspec.json.encode(facts))


def add_facts(cache: Cache, part: int, entries: Iterable[tuple[bytes, bytes]]) -> None:
    cache.save("inspected", part, cache.load("inspected", part, cache.parts) | dict(entries))


def _with_container(entry: Entry, file: File) -> Entry:
    if isinstance(entry, Sample) and isinstance(entry.image, Embedded):
        return replace(entry, image=replace(entry.image, container=file))
    if isinstance(entry, Sample) and entry.embedded:
        return replace(entry, embedded=replace(entry.embedded, container=file))
    return entry


def _image_key(image: File | Embedded, limits_key: str) -> bytes:
    file = file_of(image)
    return _key(file.path, file.size, file.fingerprint, isinstance(image, Embedded) and image.span, limits_key)


def _limits_key(limits: Limits) -> str:
    return f"{limits.image_megapixels}/{limits.image_bytes}"


def _key(*values: object) -> bytes:
    return xxhash.xxh3_128_digest(msgspec.json.encode(values))


def _checksum(key: bytes, result: bytes) -> bytes:
    return xxhash.xxh3_128_digest(key + xxhash.xxh3_128_digest(result))
