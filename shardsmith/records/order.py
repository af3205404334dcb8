"""The hashes that place and name a record. Changing one would reorder or rename every published record."""

import re

import xxhash

MIN_RECORDS_PER_SHARD = 32
MAX_RECORDS_PER_SHARD = 8192
"""A limit on the average. One core writes, verifies or reads a shard, and with tiny images the count sets the time."""
LEAST_APPENDED_BYTES = 256 << 20
"""The least size of a split that is appended to. A smaller one is quick to rewrite in the order of a clean build."""

EXACT_IDS = 1 << 53
"""The bound below which a double holds every integer, so that JavaScript, pandas and COCO's evaluation keep an id."""
USUAL_IDS = {"hash": EXACT_IDS // 2, "int32": 1 << 30}
"""The size of the range that source ids are hashed into, by `output.source_id`. As many spare ids follow it."""


def order_key(sample_id: str, seed: int) -> int:
    return xxhash.xxh3_128_intdigest(f"order\0{seed}\0{sample_id}".encode())


def sample_hash(sample_id: str) -> int:
    return xxhash.xxh3_64_intdigest(f"source_id\0{sample_id}".encode()) >> 1


def source_id(sample_id: str, kind: str = "hash") -> int:
    """A sample's default `image/source_id`, hashed from its id. Two samples may collide."""
    return sample_hash(sample_id) % USUAL_IDS[kind]


def shard_index(key: int, count: int) -> int:
    # The key's top bits choose the shard, so doubling the count splits each shard in two and reorders nothing.
    return key * count >> 128


def shard_count(records: int, size: int, shard_size: int) -> int:
    """The least power of two that brings shards down to `shard_size`, within the bounds on their records."""
    count = 1
    while size > count * shard_size and records >= 2 * count * MIN_RECORDS_PER_SHARD:
        count *= 2
    while records > count * MAX_RECORDS_PER_SHARD:
        count *= 2
    return count


def split_point(key: str) -> float:
    """A number from 0 up to 1, by which `splits` assigns a sample to a split."""
    return (xxhash.xxh3_64_intdigest(f"split\0{key}".encode()) >> 11) / (1 << 53)


def trial_key(sample_id: str) -> int:
    return xxhash.xxh3_64_intdigest(f"limit\0{sample_id}".encode())


def is_source_id(text: str) -> bool:
    return re.fullmatch("0|[1-9][0-9]{0,18}", text) is not None and not int(text) >> 63
