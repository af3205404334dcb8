"""The transforms that compare samples with one another. They shuffle only stubs and hashes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beam_jobs.parcels import Group, bucketed, packed, unpacked
from beam_jobs.transforms import Step, tagged
from shardsmith.pipeline import copies, near_duplicates
from shardsmith.pipeline.counts import CheckCounts, CopyCounts
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.records import order
from shardsmith.rules.base import DatasetEvidence


class Copies(NamedTuple):
    findings: beam.PCollection  # Parcels of `LateFinding`s.
    hashes: beam.PCollection  # Parcels of `HashedSample`s, for the samples that are still to be written.
    counts: beam.PCollection  # One `CopyCounts`.


class FindCopies(Step):
    """Brings together the stubs that have the same image, to find copies and leaks between splits."""

    def expand(self, stubs: beam.PCollection) -> Copies:
        if "native ids" in self.spec.optional_steps:
            ids = stubs | "NativeIds" >> beam.MapTuple(lambda _, stub: (stub.native_id, stub.id))
            ids | "ByNativeId" >> bucketed(self.spec.batches) | "CheckIds" >> beam.Map(_check_ids)
        found = (
            stubs
            | "ByDigest" >> bucketed(self.spec.batches)
            | "Compare" >> beam.FlatMap(_check_copies, self.spec).with_outputs("hashes", "counts", main="findings")
        )
        counts = found.counts
        if "short ids" in self.spec.optional_steps:
            ids = stubs | "ShortIds" >> beam.MapTuple(lambda _, stub: (str(order.short_id(stub.id)), stub.id))
            clashes = ids | "ByShortId" >> bucketed(self.spec.batches) | "FindClashes" >> beam.Map(_find_clashes)
            counts = [counts, clashes] | beam.Flatten()
        return Copies(found.findings, found.hashes, counts | beam.CombineGlobally(CopyCounts.merged))


class FindNearDuplicates(Step):
    """Brings together the hashes that have a band of bits in common. Gives parcels of `LateFinding`s."""

    def expand(self, inputs: tuple[beam.PCollection, beam.PCollection]) -> beam.PCollection:
        hashes, check_counts = inputs
        return (
            hashes
            | "Bands" >> beam.FlatMap(_by_band, AsSingleton(check_counts))
            | "ByBand" >> beam.GroupByKey()
            | "Compare" >> beam.FlatMapTuple(_compare)
            | "BySample" >> bucketed(self.spec.batches)
            | "Closest" >> beam.Map(_closest, self.spec)
        )


def _check_ids(bucket: Group) -> None:
    for native_id, holders in bucket.by_key().items():
        copies.check_native_id(native_id, holders)


def _find_clashes(bucket: Group) -> CopyCounts:
    return CopyCounts(clashing_ids={later for holders in bucket.by_key().values() for later in sorted(holders)[1:]})


def _check_copies(bucket: Group, spec: BuildSpec) -> list[Any]:
    findings, counts = [], CopyCounts()
    hashes: list[near_duplicates.HashedSample] = []
    for digest, stubs in bucket.by_key().items():
        written, found = copies.check_copies(stubs, spec.rules, counts)
        findings += found
        hashes += near_duplicates.hashed(written, digest)
    return [packed(findings), tagged("hashes", packed(hashes)), tagged("counts", counts)]


def _by_band(parcel: bytes, counts: CheckCounts) -> Iterator[tuple[tuple[int, int], bytes]]:
    return ((key, packed(group)) for key, group in near_duplicates.by_band(unpacked(parcel), counts).items())


def _compare(key: tuple[int, int], parcels: Iterable[bytes]) -> Iterator[tuple[str, Any]]:
    return ((found[0].id, found) for found in near_duplicates.matches(list(Group(list(parcels))), key[0]))


def _closest(bucket: Group, spec: BuildSpec) -> bytes:
    similar = [(sample, match.other) for sample, match in map(min, bucket.by_key().values())]
    return packed(copies.late_findings(DatasetEvidence(similar=similar), spec.rules))
