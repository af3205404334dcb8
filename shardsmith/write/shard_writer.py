"""Writes one shard and its index. It links the current version's shard, or else copies what records it can.

Nothing that is wrong with the current version can fail a build. What is missing or damaged is made from the sources.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardsmith.errors import StorageError
from shardsmith.io import storage
from shardsmith.io.parquet import rows_in, table_from, with_column
from shardsmith.io.paths import VersionFolder
from shardsmith.model.samples import CheckedSample, Embedded, File
from shardsmith.records import manifest, verification
from shardsmith.records.manifest import Placement, Row
from shardsmith.records.verification import Origin
from shardsmith.tasks.base import StoredImage
from shardsmith.tfrecord import framing
from shardsmith.tfrecord.reading import image_in, values_of
from shardsmith.write.part import Part
from shardsmith.write.records import encode, image_from_source
from shardsmith.write.spec import Written

_READ_BYTES = 4 << 20
_PLACEMENTS = pa.schema(map(manifest.SCHEMAS["samples"].field, Placement._fields))
_IMAGE_COLUMNS = ("source_sha256", "repair", "width", "height")


class _Slot(NamedTuple):
    """A record to write."""

    position: int  # Its sample's row in the part.
    size: int  # The size of its source image, in bytes.
    keeps_record: bool
    earlier: Placement | None  # Its sample's record in the current version.


class _Record(NamedTuple):
    content: bytes
    columns: tuple[str, ...]  # As `Placement.content_columns`.


class ShardWriter:
    def __init__(self, part: Part, counts: Written) -> None:
        self._part, self._spec, self._counts = part, part.spec.build, counts
        self._name, self._opened = self._spec.folder.shard_name(part.shard), set[int]()
        self._earlier = part.earlier.select(Placement._fields).filter(part.is_written)
        self._earlier_shards = pc.unique(self._earlier["shard"]).to_pylist()  # With None, if a record is new.
        damaged = self._spec.previous.damaged if self._spec.previous else frozenset()
        # This shard has failed verification, or takes records from one in which damage was found.
        self._may_be_damaged = not damaged.isdisjoint([self._name, *self._earlier_shards])

    def write(self) -> tuple[Row, pa.Table]:
        """Returns the shard's row of the manifest, and the placement of each record."""
        shard, counts, uri = self._part.shard, self._counts, self._spec.folder.shard(self._part.shard)
        if identical := self._identical_shard():
            storage.link(identical[0].uri, uri)
            digest, placements = (
                identical[1],
                with_column(self._earlier, "shard", pa.repeat(self._name, len(self._earlier))),
            )
        else:
            rows: list[Row] = []
            digest, placements = storage.create(uri, self._framed(rows)), table_from(_PLACEMENTS, rows)
        storage.create(self._spec.folder.index(shard), [manifest.index_of(placements)])
        counts.origins.append(self._origin(placements, identical[0] if identical else None))
        counts.files_opened += len(self._opened)
        counts.shards_reused += bool(identical)
        counts.shards[shard.split] += 1
        counts.shard_records[shard.split, shard.number] = len(placements)
        counts.shard_bytes[shard.split] += digest.size
        counts.record_digests[shard.split] += manifest.sum_of_records(placements)
        recipes = self._part.decisions["recipe"].filter(self._part.is_written).to_pylist()
        recipe = xxhash.xxh3_128_hexdigest("".join(recipes).encode())
        return (self._name, shard.split, len(placements), digest.size, digest.xxh3, recipe), placements

    def _identical_shard(self) -> tuple[storage.Entry, storage.Digest] | None:
        """The current version's shard with exactly these records, if any.

        Records that may have changed are encoded again and compared.
        """
        part, previous = self._part, self._spec.previous
        if not previous or self._may_be_damaged or len(self._earlier_shards) > 1 or None in self._earlier_shards:
            return None
        try:
            [row] = manifest.read_rows(
                previous.folder, "shards", part.decisions["old_part"].filter(part.is_written)[0].as_py()
            )
            found = storage.find(previous.folder.file(self._earlier_shards[0]))
        except StorageError:
            return None
        if not found or (found.size, len(self._earlier)) != (row["bytes"], row["records"]):
            return None
        doubtful = self._slots(pc.and_not(part.is_written, part.keeps_record))
        pairs = zip(doubtful, self._records(doubtful), strict=True)
        is_same = all(slot.earlier and slot.earlier.content_columns == record.columns for slot, record in pairs)
        return (found, storage.Digest(row["bytes"], row["xxh3"])) if is_same else None

    def _slots(self, is_wanted: pa.ChunkedArray) -> list[_Slot]:
        part, positions = self._part, pc.indices_nonzero(is_wanted)
        columns = (positions, part.decisions["source_bytes"].take(positions), part.keeps_record.take(positions))
        places = rows_in(part.earlier.select(Placement._fields).take(positions))
        earlier = (Placement._make(place) if place[-1] else None for place in places)
        return list(map(_Slot, *(column.to_pylist() for column in columns), earlier))

    def _framed(self, placements: list[Row]) -> Iterator[bytes]:
        """Streams the shard, and notes where each record went."""
        offset = 0
        for content, columns in self._records(self._slots(self._part.is_written)):
            length = framing.HEAD_BYTES + len(content) + framing.TAIL_BYTES
            placements.append((*columns, self._name, offset, length))
            offset += length
            yield from framing.framed(content)

    def _records(self, slots: Iterable[_Slot]) -> Iterator[_Record]:
        def file(batch: list[_Slot]) -> str | None:
            image = None if batch[0].earlier else self._part.sample(batch[0].position).image
            return image.uri if isinstance(image, File) else None

        def size(batch: list[_Slot]) -> int:
            return sum(slot.size for slot in batch)

        for records in storage.read_ahead(
            self._fetch, _batches(slots), remote=self._spec.is_remote, size=size, file=file
        ):
            yield from records

    def _fetch(self, batch: list[_Slot]) -> list[_Record]:
        places = [slot.earlier for slot in batch if slot.earlier]
        stored = _intact_records(self._spec.previous.folder, places) if self._spec.previous and places else [None]
        return [self._record(slot, content) for slot, content in zip(batch, stored, strict=True)]

    def _record(self, slot: _Slot, stored: bytes | None) -> _Record:
        """Reuses or encodes a slot's record.

        `stored` is the sample's record in the current version. If the record has changed, its image may be reused.
        """
        if stored and slot.earlier and slot.keeps_record:
            return _Record(stored, slot.earlier.content_columns)
        sample = self._part.sample(slot.position)
        if stored and (place := slot.earlier) and self._has_same_image(sample, slot.position, place):
            image = StoredImage(image_in(values_of(stored) or {}), place.format, *sample.size, place.sha256, place.xxh3)
        else:
            image = image_from_source(sample, self._spec)
            self._opened.update(
                [slot.position] if _is_in_own_file(sample) and not self._were_opened[slot.position] else []
            )
        content = encode(sample, image, self._part.spec)
        return _Record(content, (image.format, image.sha256, image.xxh3, xxhash.xxh3_128_hexdigest(content)))

    @cached_property
    def _were_opened(self) -> list[bool]:
        return list(self._part.decisions["was_opened"].to_pylist())

    def _has_same_image(self, sample: CheckedSample, position: int, place: Placement) -> bool:
        """Whether the earlier record's image can be reused. A repaired one cannot be if the code has changed."""
        previous = self._spec.previous
        assert previous
        earlier = tuple(self._part.earlier[name][position].as_py() for name in _IMAGE_COLUMNS)
        is_same = earlier == (sample.facts.sha256, sample.repair, *sample.size)
        is_same &= sample.pixel_range in (None, previous.pixel_ranges.get(sample.source))
        return is_same and (previous.has_same_code or place.sha256 == sample.facts.sha256)

    def _origin(self, placements: pa.Table, linked: storage.Entry | None) -> Origin:
        """Where the shard's records came from. A mostly new or mended shard names none, so it is verified in full."""
        own = storage.find(self._spec.folder.shard(self._part.shard))
        origin = Origin(self._name, storage.content_fingerprint(own) if own else "")
        is_same = pc.equal(self._earlier["record_xxh3"], placements["record_xxh3"]).fill_null(False)
        new = pc.indices_nonzero(pc.invert(is_same))
        if self._may_be_damaged or 2 * len(new) >= len(placements):
            return origin
        verification.save_new_records(self._spec.scratch, self._name, new.to_pylist())
        earlier = tuple(sorted(pc.unique(self._earlier["shard"].filter(is_same)).to_pylist()))
        return origin._replace(
            earlier=earlier, linked_fingerprint=storage.content_fingerprint(linked) if linked else ""
        )


def _batches(slots: Iterable[_Slot]) -> Iterator[list[_Slot]]:
    """Batches the slots whose earlier records are fetched with one read. A slot without one is a batch by itself."""
    batch: list[_Slot] = []
    for slot in slots:
        first, place = batch[0].earlier if batch else None, slot.earlier
        is_near = (
            first and place and place.shard == first.shard and place.offset + place.length - first.offset <= _READ_BYTES
        )
        if batch and not is_near:
            yield batch
            batch = []
        batch.append(slot)
    if batch:
        yield batch


def _intact_records(folder: VersionFolder, places: Sequence[Placement]) -> Iterator[bytes | None]:
    """The bytes of some neighbouring records of an earlier shard, with None for each that is missing or damaged."""
    start, block = places[0].offset, b""
    with suppress(StorageError):
        block = storage.read(folder.file(places[0].shard), start, places[-1].offset + places[-1].length - start)
    for place in places:
        at = place.offset - start
        record = block[at + framing.HEAD_BYTES : at + place.length - framing.TAIL_BYTES]
        yield record if xxhash.xxh3_128_hexdigest(record) == place.record_xxh3 else None


def _is_in_own_file(sample: CheckedSample) -> bool:
    """Whether the image's file holds no other image. A shared file already counts as opened by format detection."""
    return isinstance(sample.image, File) or (isinstance(sample.image, Embedded) and not sample.image.span)
