"""The build job's graph: read, pair, check, compare, plan and write. `docs/architecture.md` has its diagram."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beam_jobs import progress
from beam_jobs.comparing import Copies, FindCopies, FindNearDuplicates
from beam_jobs.parcels import Group, grouped, in_batches, packed, unpacked
from beam_jobs.per_sample import Checked, CheckSamples, PairSamples, Read, ReadSources
from beam_jobs.shaping import ReassignSplits, TakeTrial
from beam_jobs.transforms import Step, tagged
from shardsmith.paths import Shard
from shardsmith.pipeline import append, plan, write
from shardsmith.pipeline.counts import WriteCounts
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.report import illustrate, survey


class Planned(NamedTuple):
    parts: beam.PCollection  # The samples and findings of each part, under its split and number.
    plan: beam.PCollection  # One `Plan`.
    counts: tuple[beam.PCollection, ...]  # The totals of reading, checking and finding copies.


def graph(pipeline: beam.Pipeline, spec: BuildSpec) -> None:
    planned = plan_graph(pipeline, spec)
    if "append" in spec.optional_steps:
        planned = planned | KeepShards(spec)
    written = planned | WriteShards(spec)
    (planned, written) | Finish(spec)


def plan_graph(pipeline: beam.Pipeline, spec: BuildSpec) -> Planned:
    """Everything before the writing of shards. The check job runs this too."""
    read, checked = sample_graph(pipeline, spec)
    copies = checked.stubs | FindCopies(spec)
    similar = (copies.hashes, checked.counts) | FindNearDuplicates(spec)
    planned: Planned = (read, checked, copies, similar) | AssignShards(spec)
    return planned


def sample_graph(pipeline: beam.Pipeline, spec: BuildSpec) -> tuple[Read, Checked]:
    """The steps up to the status and the split of each sample."""
    read = pipeline | ReadSources(spec)
    paired = read.entries | PairSamples(spec)
    if "limit" in spec.optional_steps:
        paired = paired | TakeTrial(spec)
    checked = (paired, read.classes) | CheckSamples(spec)
    return read, checked | ReassignSplits(spec) if "reassign" in spec.optional_steps else checked


class AssignShards(Step):
    """Makes the plan from the counts, and sends each sample and finding to its shard."""

    def expand(self, inputs: tuple[Read, Checked, Copies, beam.PCollection]) -> Planned:
        read, checked, copies, similar = inputs
        counts = (read.counts, checked.counts, copies.counts)
        the_plan = read.classes | "Plan" >> beam.Map(plan.make_plan, *map(AsSingleton, counts), self.spec)
        parts = (
            [*checked.samples, read.findings, copies.findings, similar]
            | beam.Flatten()
            | "Assign" >> beam.FlatMap(_assign, AsSingleton(the_plan))
            | "ByShard" >> grouped()
        )
        return Planned(parts, the_plan, counts)


class KeepShards(Step):
    """Moves the samples of large splits to the shards that they have now, and the new ones to the end."""

    def expand(self, clean: Planned) -> Planned:
        clean_plan, copies = AsSingleton(clean.plan), AsSingleton(clean.counts[2])
        found = clean.parts | "Locate" >> beam.FlatMap(_locate, clean_plan, self.spec).with_outputs(
            "counts", main="parcels"
        )
        appending = (
            found.counts
            | beam.CombineGlobally(append.PlaceCounts.merged)
            | "Decide" >> beam.Map(append.decide, clean_plan, copies, self.spec)
        )
        parts = (
            found.parcels
            | "Route" >> beam.FlatMap(_route, AsSingleton(appending))
            | "ByShard" >> beam.GroupByKey()
            | beam.MapTuple(lambda key, parcels: (key, Group(list(parcels))))
        )
        return Planned(parts, appending | "Plan" >> beam.Map(lambda one: one.plan), clean.counts)


class WriteShards(Step):
    """Writes each part's shard and manifests, and then the report's pictures. Gives `WriteCounts`."""

    def expand(self, planned: Planned) -> beam.PCollection:
        the_plan = AsSingleton(planned.plan)
        written = planned.parts | "Write" >> beam.FlatMap(_write, the_plan, self.spec).with_outputs(
            "surveys", main="counts"
        )
        pictured = (
            written.surveys
            | "Survey" >> beam.CombineGlobally(survey.merged)
            | "Illustrate" >> beam.Map(illustrate.save_content, the_plan, self.spec)
        )
        return [written.counts, pictured] | beam.Flatten()


class Finish(Step):
    """Writes the label maps and the job's result, once every part has been counted."""

    def expand(self, inputs: tuple[Planned, beam.PCollection]) -> beam.PCollection:
        planned, written = inputs
        others = map(AsSingleton, (planned.plan, *planned.counts))
        return written | beam.CombineGlobally(WriteCounts.merged) | beam.Map(write.finish, *others, self.spec)


def _assign(parcel: bytes, the_plan: plan.Plan) -> Iterator[Any]:
    return in_batches(plan.assign_parts(unpacked(parcel), the_plan))


def _locate(group: tuple[tuple[str, int], Group], clean: plan.Plan, spec: BuildSpec) -> Iterator[Any]:
    shard, counts = clean.shard(*group[0]), append.PlaceCounts()
    for place, items in append.by_place(shard, list(group[1]), spec, counts).items():
        yield place, shard, packed(items)
    yield tagged("counts", counts)


def _route(located: tuple[append.Place, Shard, bytes], appending: append.AppendPlan) -> Iterator[Any]:
    """Most parcels pass unopened."""
    place, clean, parcel = located
    if shard := append.shard_for(place, clean, appending):
        yield (shard.split, shard.number), parcel
    else:
        for shard, items in append.in_new_group(unpacked(parcel), place.split, appending.plan).items():
            yield (shard.split, shard.number), packed(items)


def _write(group: tuple[tuple[str, int], Group], the_plan: plan.Plan, spec: BuildSpec) -> Iterator[Any]:
    progress.advance(progress.WRITE, 0)
    part = plan.assemble_part(*group, the_plan)
    yield write.write_part(part, the_plan, spec)
    yield tagged("surveys", survey.of_part(part, the_plan.seed))  # Only now, since its pictures come from the shard.
    progress.advance(progress.WRITE, len(part.samples))
