"""Runs a job's graph on this machine, on Beam's FnApiRunner.

`DirectRunner` would try Prism first, which downloads a program.
"""

import argparse
import functools
import shlex
import sys
from collections.abc import Callable, Mapping
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from beam_jobs.options import to_flags
from shardsmith.errors import ConfigError
from shardsmith.text import nearest


def run(graph: Callable[[Any, Any], None], spec: object, given: Mapping[str, Any], workers: int, mode: str) -> None:
    """Runs to the end. `workers` and `mode` apply where the user's options do not say."""
    options = _checked({"direct_num_workers": workers, **given})
    direct = options.view_as(DirectOptions)
    if "direct_running_mode" not in given and direct.direct_num_workers != 1:
        direct.direct_running_mode = mode
    environment = None
    if direct.direct_running_mode == "multi_processing":
        # Beam's own command breaks on a space in Python's path, and lets the working folder shadow our packages.
        command = shlex.join([sys.executable, "-P", "-m", "apache_beam.runners.worker.sdk_worker_main"])
        environment = SubprocessSDKEnvironment.from_command_string(f"exec {command}")
        direct.direct_running_mode = "in_memory"
    _listen_on_loopback_only()
    pipeline = beam.Pipeline(FnApiRunner(default_environment=environment), options)
    graph(pipeline, spec)
    pipeline.run().wait_until_finish()


class _StrictParser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        raise ConfigError(f"Beam options: {message}.")


def _checked(given: Mapping[str, Any]) -> PipelineOptions:
    """Beam itself passes over an option that it does not know."""
    known = PipelineOptions([]).get_all_options()
    for name in given:
        if name == "runner":
            raise ConfigError("Choose the runner with --runner or `runner.name`, not among Beam's options.")
        if name not in known and name.removeprefix("no_") not in known:
            hint = f"Did you mean {guess}?" if (guess := nearest(name, known)) else "Remove it."
            raise ConfigError(f"Beam has no option {name}. {hint}")
    flags = to_flags(given)
    parser = _StrictParser(allow_abbrev=False)
    DirectOptions._add_argparse_args(parser)
    if parser.parse_known_args(flags)[0].direct_num_workers < 0:
        raise ConfigError("Beam options: direct_num_workers is 1 or more, or 0 for every core.")
    return PipelineOptions([*flags, "--no_pipeline_type_check"])


@functools.cache
def _listen_on_loopback_only() -> None:
    """The runner's servers take pickles from anyone, and Beam has no option to keep them off the network."""
    make_server = grpc.server

    def local_server(*arguments: Any, **keywords: Any) -> Any:
        server = make_server(*arguments, **keywords)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda address: add_port(address.replace("[::]", "127.0.0.1"))
        return server

    grpc.server = local_server
