"""The export job: each shard becomes files of another format."""

from collections.abc import Iterable

import apache_beam as beam

from beam_jobs import progress
from beam_jobs.parcels import Bucket, bucketed, in_batches
from beam_jobs.transforms import spread
from shardsmith.exports import steps
from shardsmith.exports.base import ExportCounts, ExportSpec
from shardsmith.paths import Shard

_NAMES_PER_BUCKET = 250_000


def graph(pipeline: beam.Pipeline, spec: ExportSpec) -> None:
    shards = pipeline | beam.Impulse() | "Shards" >> beam.FlatMap(lambda _, spec: spec.shards, spec) | spread()
    colliding = (
        shards
        | "Names" >> beam.FlatMap(lambda shard, spec: in_batches(steps.wanted_names(shard, spec)), spec)
        | "ByName" >> bucketed(1 + sum(spec.summary.splits.values()) // _NAMES_PER_BUCKET)
        | "Colliding" >> beam.Map(_colliding)
        | "AllColliding" >> beam.CombineGlobally(_union)
    )
    written = shards | "Write" >> beam.Map(_write, beam.pvalue.AsSingleton(colliding), spec)
    written | "Total" >> beam.CombineGlobally(ExportCounts.merged) | "Finish" >> beam.Map(steps.finish, spec)


def _colliding(bucket: Bucket) -> set[str]:
    return {name for name, holders in bucket.by_key().items() if len(holders) > 1}


def _union(sets: Iterable[set[str]]) -> set[str]:
    return set().union(*sets)


def _write(shard: Shard, colliding: set[str], spec: ExportSpec) -> ExportCounts:
    counts = steps.export_shard(shard, colliding, spec)
    progress.advance(progress.EXPORT, counts.records)
    return counts
