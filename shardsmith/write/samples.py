"""Takes samples from the cache, and applies what has been decided about them."""

import functools
from collections.abc import Iterator

import pyarrow as pa
from msgspec.structs import replace

from shardsmith.decide import poses
from shardsmith.decide.stage import Plan
from shardsmith.examine.cache import CachedFile, contents_of
from shardsmith.examine.rows import decoded_sample
from shardsmith.examine.tables import CONTENT
from shardsmith.io.parquet import rows_in
from shardsmith.model import geometry
from shardsmith.model.samples import CheckedSample, Object, Status
from shardsmith.write.spec import WriteSpec


def changed_samples(number: int, spec: WriteSpec) -> Iterator[tuple[int, tuple[str, int, bytes]]]:
    """The samples of one page of `changed`, each as `(part, (the cache file's XXH3, row, content))`."""
    page = spec.plan.shards.changed.page(number)
    places = rows_in(page.select(["destination", "cache_xxh3", "row"]))
    return ((part, (file, row, content)) for (part, file, row), content in zip(places, contents_of(page), strict=True))


@functools.lru_cache(4)
def _contents(file: CachedFile) -> pa.ChunkedArray:
    return file.read()[CONTENT]


def fetch(file: CachedFile, row: int) -> bytes:
    """Reads a sample that was not sent to this worker. It loads a whole part of the cache, so use it sparingly."""
    return bytes(_contents(file)[row].as_py())


def as_decided(content: bytes, split: str | None, status: str, source_id: int | None, plan: Plan) -> CheckedSample:
    sample = decoded_sample(content)
    sample = replace(sample, splits=(split,) if split else (), status=Status(status), source_id=source_id)
    if sample.status is not Status.WRITTEN or not (plan.schema.oriented or plan.schema.keypoints):
        return sample
    return replace(sample, objects=tuple(_with_planned_shapes(item, plan) for item in sample.objects))


def _with_planned_shapes(item: Object, plan: Plan) -> Object:
    """Puts the keypoints in their order, and gives corners to a box that lacks them if the records have corners."""
    if plan.schema.oriented and item.box and not item.corners:
        item = replace(item, corners=geometry.quadrilateral(item.mask) or geometry.corners(item.box))
    return poses.in_order(item, plan.poses) if plan.schema.keypoints and item.keypoints else item
