"""The transforms that only some configs need: `limit`, and splits that stay as they were or are stratified."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beam_jobs.parcels import Group, bucketed, packed, unpacked
from beam_jobs.per_sample import Batch, Checked
from beam_jobs.transforms import Step, spread, tagged
from shardsmith.errors import DamagedFileError, MissingFileError
from shardsmith.pipeline import check, copies, reassign, trial
from shardsmith.pipeline.counts import CheckCounts
from shardsmith.pipeline.spec import BuildSpec


class TakeTrial(Step):
    """Marks all but `limit` of the paired samples, before any image is opened."""

    def expand(self, rounds: tuple[beam.PCollection, ...]) -> tuple[beam.PCollection, ...]:
        taken = (
            [batches | f"Keys{at}" >> beam.Map(_trial_keys, self.spec) for at, batches in enumerate(rounds)]
            | beam.Flatten()
            | beam.CombineGlobally(trial.least_keys, self.spec.limit)
        )
        return tuple(one | f"Mark{at}" >> beam.Map(_mark, AsSingleton(taken)) for at, one in enumerate(rounds))


class ReassignSplits(Step):
    """Gives samples the split that they had in the current version, and stratifies the new ones."""

    def expand(self, checked: Checked) -> Checked:
        spec, samples = self.spec, checked.samples | beam.Flatten()
        earlier = (
            samples.pipeline
            | beam.Impulse()
            | "Parts" >> beam.FlatMap(lambda _, spec: reassign.earlier_parts(spec), spec)
            | "SpreadParts" >> spread()
            | "Earlier" >> beam.FlatMap(_earlier, spec).with_outputs("counts", main="votes")
        )
        current = samples | "Units" >> beam.FlatMap(_units, spec).with_outputs("members", main="lookups")
        votes = (
            [earlier.votes, current.lookups]
            | "Keys" >> beam.Flatten()
            | "ByKey" >> bucketed(spec.batches)
            | "Vote" >> beam.FlatMap(_votes)
        )
        moves = (
            [votes, current.members]
            | "Members" >> beam.Flatten()
            | "ByUnit" >> bucketed(spec.batches)
            | "Tally" >> beam.Map(lambda bucket: reassign.tallied(bucket.by_key()))
            | "Total" >> beam.CombineGlobally(reassign.Tally.merged)
            | "Decide" >> beam.Map(lambda tally, spec: reassign.decided(tally, spec.splitter), spec)
        )
        moved = samples | "Move" >> beam.FlatMap(_move, AsSingleton(moves), spec).with_outputs("stubs", main="samples")
        counts = (
            [checked.counts, earlier.counts] | "Counts" >> beam.Flatten() | beam.CombineGlobally(CheckCounts.merged)
        )
        return Checked((moved.samples,), moved.stubs, counts)


def _trial_keys(batch: Batch, spec: BuildSpec) -> list[int]:
    return trial.trial_keys((check.in_source_split(one, spec) for one in batch.samples), spec.rules)


def _mark(batch: Batch, taken: list[int]) -> Batch:
    return Batch(trial.within_limit(batch.samples, taken))


def _earlier(part: str, spec: BuildSpec) -> list[Any]:
    try:
        return list(reassign.earlier_splits(part, spec))
    except (MissingFileError, DamagedFileError):  # A damaged version must not block its own replacement.
        return [tagged("counts", CheckCounts(lost_manifests=1))]


def _units(parcel: bytes, spec: BuildSpec) -> Iterator[Any]:
    samples = unpacked(parcel)
    yield from reassign.lookups(samples, spec.splitter)
    yield from (tagged("members", one) for one in reassign.members(samples, spec.splitter))


def _votes(bucket: Group) -> Iterator[Any]:
    return (vote for items in bucket.by_key().values() for vote in reassign.votes(items))


def _move(parcel: bytes, moves: dict[str, str], spec: BuildSpec) -> Iterator[Any]:
    samples = reassign.moved(unpacked(parcel), moves, spec.splitter)
    yield packed(samples)
    yield from (tagged("stubs", stub) for stub in copies.stubs_by_digest(samples))
