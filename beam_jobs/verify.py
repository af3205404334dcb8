"""The verify job: TensorFlow reads every shard back."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_jobs import progress
from beam_jobs.transforms import spread, tagged
from shardsmith.paths import Shard
from shardsmith.verify import shard, version
from shardsmith.verify.spec import Report, VerifySpec


def graph(pipeline: beam.Pipeline, spec: VerifySpec) -> None:
    start = pipeline | "Version" >> beam.Create([spec])
    shards = (
        start
        | "Shards" >> beam.FlatMap(version.expected_shards)
        | "SpreadShards" >> spread()
        | "CheckShard" >> beam.FlatMap(_check, spec).with_outputs("ids", main="reports")
    )
    repeats = shards.ids | "ById" >> beam.GroupByKey() | beam.Values() | "FindRepeats" >> beam.Map(version.find_repeats)
    accounts = (
        start
        | "ManifestParts" >> beam.FlatMap(version.manifest_parts)
        | "SpreadManifest" >> spread()
        | "CountManifest" >> beam.Map(version.count_manifest, spec)
    )
    reports = [shards.reports, repeats, accounts] | "Reports" >> beam.Flatten()
    reports | "Total" >> beam.CombineGlobally(Report.merged) | "Conclude" >> beam.Map(version.conclude, spec)


def _check(item: Shard, spec: VerifySpec) -> Iterator[Any]:
    report, sightings = shard.check_shard(item, spec)
    yield report
    yield from (tagged("ids", bucket) for bucket in version.in_buckets(sightings, spec))
    progress.advance(progress.VERIFY, sum(report.records.values()))
