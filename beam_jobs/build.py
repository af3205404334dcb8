"""The build job: plan, then write.

Whole samples cross two shuffles, to be paired and to reach their shard. Pixels cross none, except packed ones.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam

from beam_jobs import progress
from beam_jobs.transforms import batched, tagged
from shardsmith.build import plan, read, write
from shardsmith.build.spec import BuildSpec
from shardsmith.build.tally import Tally, Topic, merged
from shardsmith.rules import pairing
from shardsmith.rules.labels import Vocabulary, vocabulary
from shardsmith.samples import ListEntry, Sample

_EXAMINE_BATCH = 64
_JUDGE_BATCH = 1024


class Planned(NamedTuple):
    parts: beam.PCollection
    plan: beam.pvalue.AsSingleton
    tallies: list[beam.PCollection]


def graph(pipeline: beam.Pipeline, spec: BuildSpec) -> None:
    planned = plan_graph(pipeline, spec)
    written = planned.parts | "Write" >> beam.Map(_write, planned.plan, spec)
    _total("Result", [*planned.tallies, written]) | "Finish" >> beam.Map(write.finish, planned.plan, spec)


def plan_graph(pipeline: beam.Pipeline, spec: BuildSpec) -> Planned:
    """Everything up to the parts that are to be written. It opens sources, and writes nothing."""
    entries = (
        pipeline
        | "Sources" >> beam.Create(list(spec.sources))
        | "Pages" >> beam.FlatMap(read.pages, spec)
        | "SpreadPages" >> beam.Reshuffle()
        | "Batches" >> beam.FlatMap(read.batches, spec)
        | "SpreadBatches" >> beam.Reshuffle()
        | "Read" >> beam.FlatMap(_read, spec).with_outputs("whole", "tally", main="halves")
    )
    read_tally = _total("Read", [entries.tally])
    words = beam.pvalue.AsSingleton(read_tally | "Vocabulary" >> beam.Map(_vocabulary, spec))

    by_path = (
        entries.halves
        | "ByPath" >> beam.GroupByKey()
        | "PairByPath" >> beam.FlatMapTuple(_pair_by_path).with_outputs("loose", main="paired")
    )
    by_name = by_path.loose | "ByName" >> beam.GroupByKey() | "PairByName" >> beam.FlatMapTuple(_pair_by_name)
    # Each branch is examined where it is: after a Flatten, the direct runner would share the work out unevenly.
    examined = [
        samples
        | f"Batch{name}" >> batched(_EXAMINE_BATCH)
        | f"Examine{name}" >> beam.FlatMap(_examine, words, spec).with_outputs("stubs", "tally", main="samples")
        for name, samples in (("ByPath", by_path.paired), ("ByName", by_name), ("Whole", entries.whole))
    ]

    judged = (
        [branch.stubs for branch in examined]
        | "Stubs" >> beam.Flatten()
        | "ByDigest" >> beam.GroupByKey()
        | "Copies" >> beam.MapTuple(lambda _, stubs: list(stubs))
        | "BatchCopies" >> batched(_JUDGE_BATCH)
        | "JudgeCopies" >> beam.FlatMap(_judge).with_outputs("tally", main="verdicts")
    )
    plan_tally = _total("Plan", [judged.tally, *(branch.tally for branch in examined)])
    the_plan = beam.pvalue.AsSingleton(plan_tally | "Plan" >> beam.Map(plan.make_plan, spec))

    parts = (
        [judged.verdicts, *(branch.samples for branch in examined)]
        | "SamplesAndVerdicts" >> beam.Flatten()
        | "AssignShard" >> beam.FlatMap(plan.by_part, the_plan)
        | "ByShard" >> beam.GroupByKey()
        | "Settle" >> beam.Map(plan.settle, the_plan)
    )
    return Planned(parts, the_plan, [read_tally, plan_tally, parts | "Count" >> beam.Map(plan.count_part)])


def _total(name: str, tallies: Sequence[beam.PCollection]) -> beam.PCollection:
    return tallies | f"{name}Tallies" >> beam.Flatten() | f"{name}Total" >> beam.CombineGlobally(merged)


def _read(batch: read.Batch, spec: BuildSpec) -> Iterator[Any]:
    tally = Tally()
    for entry in read.read_batch(batch, spec, tally):
        yield tagged("whole", entry) if read.is_whole(entry) else (pairing.path_key(entry), entry)
    yield tagged("tally", tally)
    progress.advance(progress.READ, len(batch.files))
    progress.expect(progress.EXAMINE, tally.total(Topic.INPUT_IMAGES))


def _vocabulary(tally: Tally, spec: BuildSpec) -> Vocabulary:
    return vocabulary(tally.by(Topic.LABELS), spec.policy)


def _pair_by_path(_: str, entries: Iterator[Sample | ListEntry]) -> Iterator[Any]:
    for item in pairing.pair_by_path(entries):
        yield tagged("loose", tuple(item)) if isinstance(item, pairing.Loose) else item


def _pair_by_name(_: str, items: Iterator[Sample | str]) -> Iterator[Sample]:
    return pairing.pair_by_name(items)


def _examine(paired: list[Sample], words: Vocabulary, spec: BuildSpec) -> Iterator[Any]:
    samples, tally = read.examine_batch(paired, spec.book, words)
    yield samples
    yield tagged("tally", tally)
    yield from (tagged("stubs", stub) for stub in plan.stubs(samples))
    progress.advance(progress.EXAMINE, sum(sample.image is not None for sample in samples))
    progress.expect(progress.WRITE, len(samples))


def _judge(groups: list[list[Any]]) -> list[Any]:
    verdicts, tally = plan.judge_batch(groups)
    return [verdicts, tagged("tally", tally)]


def _write(part: plan.Part, the_plan: plan.Plan, spec: BuildSpec) -> Tally:
    tally = write.write_part(part, the_plan, spec)
    progress.advance(progress.WRITE, len(part.samples))
    return tally
