"""Runs a job's graph on this machine, on Beam's FnApiRunner.

`DirectRunner` would try Prism first, which downloads a program.
"""

import sys
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from beam_jobs import local_sockets, local_workers
from beam_jobs.flags import pipeline_options
from beam_jobs.options import limited_to_cores
from beam_jobs.request import Graph, Request
from shardsmith.errors import ConfigError


class _Options(PipelineOptions):  # type: ignore[misc]
    """Options that cache their views. Beam asks for one at every step of a graph, and builds a parser each time.

    A view shares its values with the options, so a cached one is never stale.
    """

    def view_as(self, kind: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if kind not in views:
            views[kind] = super().view_as(kind)
        return views[kind]


def run(graph: Graph, request: Request) -> None:
    given = request.settings.runner.options
    options = pipeline_options({"direct_num_workers": limited_to_cores(request.workers), **given}, _Options)
    direct = options.view_as(DirectOptions)
    if direct.direct_num_workers < 0:
        raise ConfigError("Beam options: direct_num_workers is 1 or more, or 0 for every core.")
    if "direct_running_mode" not in given and direct.direct_num_workers != 1:
        # A worker that is not forked would load TensorFlow again, which takes seconds and hundreds of megabytes.
        in_threads = request.job == "verify" and not local_workers.ARE_FORKED
        direct.direct_running_mode = "multi_threading" if in_threads else "multi_processing"
    environment = None
    if direct.direct_running_mode == "multi_processing":
        direct.direct_num_workers = direct.direct_num_workers or limited_to_cores(sys.maxsize)
        environment = local_workers.start(direct.direct_num_workers)
        direct.direct_running_mode = "in_memory"
    pipeline = beam.Pipeline(FnApiRunner(default_environment=environment), options)
    graph(pipeline)
    with local_sockets.instead_of_ports():
        pipeline.run().wait_until_finish()
