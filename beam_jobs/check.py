"""The check job: the build job's plan, of which only the findings are written."""

import apache_beam as beam

from beam_jobs.build import finish, plan_graph
from shardsmith.build import write
from shardsmith.build.spec import BuildSpec


def graph(pipeline: beam.Pipeline, spec: BuildSpec) -> None:
    planned = plan_graph(pipeline, spec)
    planned.parts | "WriteFindings" >> beam.Map(write.write_findings, spec)
    finish(planned, spec)
