"""The build job: plan, then write.

Whole samples cross two shuffles, to be paired and to reach their shard, and a third if only their names pair them.
Pixels cross none, except packed ones.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam

from beam_jobs import progress
from beam_jobs.parcels import Values, bucketed, grouped, packed, unpacked
from beam_jobs.transforms import spread, tagged
from shardsmith.pipeline import plan, read, write
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.tally import Tally, Topic, merged
from shardsmith.report import illustrate, survey
from shardsmith.rules import pairing
from shardsmith.rules.near_duplicates import alike
from shardsmith.samples import Finding, Sample


class Planned(NamedTuple):
    parts: beam.PCollection  # For `plan.settle`.
    plan: beam.pvalue.AsSingleton
    tally: beam.PCollection


def graph(pipeline: beam.Pipeline, spec: BuildSpec) -> None:
    planned = plan_graph(pipeline, spec)
    written = planned.parts | "Write" >> beam.FlatMap(_write, planned.plan, spec).with_outputs("survey", main="tally")
    pictured = (
        written.survey
        | "Survey" >> beam.CombineGlobally(survey.merged)
        | "Illustrate" >> beam.Map(illustrate.save_material, planned.plan, spec)
    )
    finish(planned, spec, written.tally, pictured)


def finish(planned: Planned, spec: BuildSpec, *tallies: beam.PCollection) -> None:
    _total("Result", [planned.tally, *tallies]) | "Finish" >> beam.Map(write.finish, planned.plan, spec)


def plan_graph(pipeline: beam.Pipeline, spec: BuildSpec) -> Planned:
    """Everything up to the parts that are to be written. It opens sources, and writes only to the cache."""
    entries = (
        pipeline
        | "Sources" >> beam.Create(list(spec.sources), reshuffle=False)
        | "Pages" >> beam.FlatMap(read.pages, spec)
        | "SpreadPages" >> spread()
        | "Files" >> beam.FlatMap(read.by_place, spec)
        | "ByCachePart" >> grouped()
        | "Read" >> beam.FlatMap(_read, spec).with_outputs("findings", "tally", main="halves")
    )
    read_tally = _total("Read", [entries.tally])
    classes = beam.pvalue.AsSingleton(read_tally | "Classes" >> beam.Map(read.settle_classes, spec))

    outputs = ("stubs", "facts", "tally")
    by_path = (
        entries.halves
        | "ByPath" >> bucketed(spec.buckets)
        | "PairAndExamine" >> beam.FlatMap(_pair_by_path, classes, spec).with_outputs("loose", *outputs, main="samples")
    )
    by_name = (
        by_path.loose
        | "ByName" >> bucketed(spec.buckets)
        | "PairLooseAndExamine" >> beam.FlatMap(_pair_by_name, classes, spec).with_outputs(*outputs, main="samples")
    )
    examined = (by_path, by_name)

    facts = [branch.facts for branch in examined] | "Facts" >> beam.Flatten()
    facts | "FactsByCachePart" >> grouped() | "Remember" >> beam.Map(read.remember, spec)

    stubs = [branch.stubs for branch in examined] | "Stubs" >> beam.Flatten()
    if spec.book.output.source_id == "native":
        ids = stubs | "NativeIds" >> beam.MapTuple(lambda _, stub: (stub.native_id, stub.id))
        ids | "ByNativeId" >> bucketed(spec.buckets) | "CheckIds" >> beam.Map(_check_ids)
    judged = (
        stubs
        | "ByDigest" >> bucketed(spec.buckets)
        | "JudgeCopies" >> beam.FlatMap(_judge, spec).with_outputs("looks", "tally", main="verdicts")
    )
    tally = _total("Plan", [entries.tally, judged.tally, *(branch.tally for branch in examined)])
    the_plan = beam.pvalue.AsSingleton(tally | "Plan" >> beam.Map(_plan, classes, spec))
    near = (
        judged.looks
        | "Bands" >> beam.FlatMap(_by_band, beam.pvalue.AsSingleton(tally))
        | "ByBand" >> beam.GroupByKey()
        | "Compare" >> beam.FlatMapTuple(_compare)
        | "ByLook" >> bucketed(spec.buckets)
        | "Closest" >> beam.Map(_closest)
    )

    parts = (
        [entries.findings, judged.verdicts, near, *(branch.samples for branch in examined)]
        | "SamplesAndVerdicts" >> beam.Flatten()
        | "AssignShard" >> beam.FlatMap(_by_part, the_plan)
        | "ByShard" >> grouped()
    )
    return Planned(parts, the_plan, tally)


def _total(name: str, tallies: Sequence[beam.PCollection]) -> beam.PCollection:
    return tallies | f"{name}Tallies" >> beam.Flatten() | f"{name}Total" >> beam.CombineGlobally(merged)


def _read(group: tuple[read.Place, Values], spec: BuildSpec) -> Iterator[Any]:
    place, files, tally, findings = group[0], list(group[1]), Tally(), []
    for entry in read.read_files(place, files, spec, tally):
        if isinstance(entry, Finding):
            findings.append(entry)
        else:
            yield pairing.name_key(entry), entry
    yield tagged("findings", packed(findings))
    yield tagged("tally", tally)
    progress.advance(progress.READ, len(files))
    progress.expect(progress.EXAMINE, tally.total(Topic.INPUT_IMAGES))


def _pair_by_path(bucket: Values, classes: read.Classes, spec: BuildSpec) -> Iterator[Any]:
    paired = []
    for item in itertools.chain.from_iterable(map(pairing.pair_by_path, bucket.by_key().values())):
        if isinstance(item, pairing.Loose):
            yield tagged("loose", tuple(item))
        else:
            paired.append(item)
    yield from _examine(paired, classes, spec)


def _pair_by_name(bucket: Values, classes: read.Classes, spec: BuildSpec) -> Iterator[Any]:
    paired = [sample for items in bucket.by_key().values() for sample in pairing.pair_by_name(items)]
    return _examine(paired, classes, spec)


def _examine(paired: list[Sample], classes: read.Classes, spec: BuildSpec) -> Iterator[Any]:
    samples, tally = read.examine_batch(paired, spec, classes.words)
    yield packed(samples)
    yield tagged("tally", tally)
    yield from (tagged("stubs", stub) for stub in plan.stubs(samples))
    yield from (tagged("facts", entry) for entry in read.inspected(samples, spec))
    progress.advance(progress.EXAMINE, sum(sample.image is not None for sample in samples))
    progress.expect(progress.WRITE, len(samples))


def _check_ids(bucket: Values) -> None:
    for native_id, holders in bucket.by_key().items():
        plan.check_native_id(native_id, holders)


def _judge(bucket: Values, spec: BuildSpec) -> list[Any]:
    verdicts, looks, tally = plan.judge_batch(bucket.by_key().items(), spec.book)
    return [packed(verdicts), tagged("looks", packed(looks)), tagged("tally", tally)]


def _plan(tally: Tally, classes: read.Classes, spec: BuildSpec) -> plan.Plan:
    return plan.make_plan(tally, classes.ids, spec)


def _by_band(looks: bytes, examined: Tally) -> Iterator[tuple[tuple[int, int], bytes]]:
    return ((key, packed(group)) for key, group in plan.by_band(unpacked(looks), examined))


def _compare(key: tuple[int, int], parcels: Iterable[bytes]) -> Iterator[tuple[str, Any]]:
    for look, closest in alike(Values(list(parcels)), key[0]):
        yield look.id, (look, closest)


def _closest(bucket: Values) -> bytes:
    groups = bucket.by_key().values()
    return packed([plan.near_verdict(matches[0][0], (closest for _, closest in matches)) for matches in groups])


def _by_part(parcel: bytes, the_plan: plan.Plan) -> Iterator[Any]:
    return plan.by_part(unpacked(parcel), the_plan)


def _write(group: tuple[tuple[str, int], Values], the_plan: plan.Plan, spec: BuildSpec) -> Iterator[Any]:
    progress.advance(progress.WRITE, 0)
    part = plan.settle(group, the_plan)
    yield plan.count_part(part)
    yield write.write_part(part, the_plan, spec)
    yield tagged("survey", survey.of_part(part, the_plan.seed))  # Only now, since its pictures are in the shard.
    progress.advance(progress.WRITE, len(part.samples))
