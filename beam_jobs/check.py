"""The check job: the build job's plan, of which only the findings are written."""

import apache_beam as beam

from beam_jobs.build import finish, plan_graph
from beam_jobs.parcels import Values
from shardsmith.pipeline import plan, write
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.tally import Tally


def graph(pipeline: beam.Pipeline, spec: BuildSpec) -> None:
    planned = plan_graph(pipeline, spec)
    finish(planned, spec, planned.parts | "WriteFindings" >> beam.Map(_write_findings, planned.plan, spec))


def _write_findings(group: tuple[tuple[str, int], Values], the_plan: plan.Plan, spec: BuildSpec) -> Tally:
    part = plan.settle(group, the_plan)
    write.write_findings(part, spec)
    return plan.count_part(part)
