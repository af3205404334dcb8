"""Reuses what has not changed since the current version: whole shards, or else the images in them.

Nothing here can fail a build. What is missing, unreadable or damaged is made from the sources instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

from shardsmith import storage
from shardsmith.errors import StorageError
from shardsmith.paths import Shard, VersionFolder
from shardsmith.records import manifest, order
from shardsmith.records.manifest import Placement
from shardsmith.samples import CheckedSample, Pixels, Status
from shardsmith.tasks.base import StoredImage
from shardsmith.tfrecord import framing
from shardsmith.tfrecord.reading import image_in, values_of

_BATCH_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class ReusableVersion:
    """A version that the same code wrote with the same seed, so that it has this build's repairs and order."""

    folder: VersionFolder
    shards: Mapping[str, int]  # By split.


class ReadBatch(NamedTuple):
    """Samples whose images are fetched with one read. Without `places`, it is one sample, read from its source."""

    samples: list[CheckedSample]
    places: list[Placement]


def link_identical(
    previous: ReusableVersion, shard: Shard, recipe: str, folder: VersionFolder
) -> tuple[storage.Digest, dict[str, Placement]] | None:
    """Links the earlier shard of this name into `folder`, if it has the same recipe."""
    if previous.shards.get(shard.split) != shard.parts:
        return None
    with suppress(StorageError):
        for row in manifest.read_rows(previous.folder, "shards", shard.name):
            found = storage.find(previous.folder.shard(shard)) if row["recipe"] == recipe else None
            if found and found.size == row["bytes"]:
                renamed = {"shard": folder.shard_name(shard)}
                placements = {one["sample_id"]: _placement(one | renamed) for one in _written(previous, shard)}
                storage.link(found.uri, folder.shard(shard))
                return storage.Digest(row["bytes"], row["xxh3"]), placements
    return None


def read_batches(
    previous: ReusableVersion | None, shard: Shard, samples: Sequence[CheckedSample]
) -> Iterator[ReadBatch]:
    """The samples in their order, grouped so that an earlier shard is read in sequence and in large blocks."""
    places = _places(previous, shard, samples) if previous else {}
    batch = ReadBatch([], [])
    for sample in samples:
        place = places.get(sample.id)
        if batch.samples and not (place and batch.places and _is_near(batch.places[0], place)):
            yield batch
            batch = ReadBatch([], [])
        batch.samples.append(sample)
        batch.places.extend([place] if place else [])
    yield batch


def stored_images(previous: ReusableVersion | None, batch: ReadBatch) -> list[StoredImage | None]:
    """The image of each sample in a batch, or None if the earlier shard does not have it intact."""
    if not previous or not batch.places:
        return [None]
    start, last = batch.places[0].offset, batch.places[-1]
    block = b""
    with suppress(StorageError):
        block = storage.read(previous.folder.file(last.shard), start, last.offset + last.length - start)
    return [_image(block, start, place, sample) for sample, place in zip(batch.samples, batch.places, strict=True)]


def _image(block: bytes, start: int, place: Placement, sample: CheckedSample) -> StoredImage | None:
    at = place.offset - start
    content = image_in(values_of(block[at + framing.HEAD_BYTES : at + place.length - framing.TAIL_BYTES]) or {})
    if xxhash.xxh3_128_hexdigest(content) != place.xxh3:
        return None
    return StoredImage(content, place.format, *sample.size, place.sha256, place.xxh3)


def _places(previous: ReusableVersion, shard: Shard, samples: Sequence[CheckedSample]) -> dict[str, Placement]:
    """Finds the earlier records of the images that were cache hits. A sample may have been in another split."""
    wanted = {
        one.id: (one.image.cached_facts.sha256, one.repair, *one.size)
        for one in samples
        if one.image and not isinstance(one.image, Pixels) and one.image.cached_facts
    }
    places = {}
    for split in sorted(previous.shards, key=lambda split: split != shard.split):
        count = previous.shards[split]
        for index in order.overlapping(shard.number, shard.parts, count):
            if not wanted:
                break
            with suppress(StorageError):
                for row in _written(previous, Shard(split, index, count)):
                    if wanted.pop(row["sample_id"], None) == (
                        row["source_sha256"],
                        row["repair"],
                        row["width"],
                        row["height"],
                    ):
                        places[row["sample_id"]] = _placement(row)
    return places


def _written(previous: ReusableVersion, shard: Shard) -> list[dict[str, Any]]:
    rows = manifest.read_rows(previous.folder, "samples", shard.name)
    return [row for row in rows if row["status"] == Status.WRITTEN]


def _placement(row: Mapping[str, Any]) -> Placement:
    return Placement(*(row[column] for column in Placement._fields))


def _is_near(first: Placement, place: Placement) -> bool:
    return place.shard == first.shard and place.offset + place.length - first.offset <= _BATCH_BYTES
