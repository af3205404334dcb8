"""Validates `runner.options` and converts them to Beam's options. Beam itself ignores an unknown option."""

import argparse
from collections.abc import Iterator, Mapping
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from shardsmith.errors import ConfigError
from shardsmith.strings.text import nearest

_NOT_FOR_USERS = {
    "runner": "Choose the runner with --runner or `runner.name`",
    "dry_run": "Options are checked before every build. Use `shardsmith check` to try the data",
    "spark_job_server_jar": "Start that server yourself, and name its address in job_endpoint",
    **dict.fromkeys(
        ("streaming", "update", "template_location", "output_executable_path", "spark_submit_uber_jar"),
        "A build runs batch jobs to their end. Remove it",
    ),
}


class _StrictParser(argparse.ArgumentParser):
    """Knows all of Beam's options, and raises ConfigError where argparse would exit."""

    def __init__(self) -> None:
        super().__init__(allow_abbrev=False, add_help=False, conflict_handler="resolve")
        self.actions: dict[str, argparse.Action] = {}  # By flag.
        for kind in PipelineOptions.__subclasses__():
            kind._add_argparse_args(self)  # Beam has no public list of its options, so its version is pinned.

    def add_argument(self, *flags: str, **keywords: Any) -> argparse.Action:
        action = super().add_argument(*flags, **keywords)
        self.actions.update(dict.fromkeys(action.option_strings, action))
        return action

    def error(self, message: str) -> Any:
        raise ConfigError(f"Beam options: {message}.")


def pipeline_options(given: Mapping[str, Any], kind: Any = PipelineOptions) -> PipelineOptions:
    parser = _StrictParser()
    flags = [flag for name, value in given.items() for flag in _flags(name, value, parser.actions)]
    parser.parse_args(flags)
    return kind([*flags, "--no_pipeline_type_check"])


def _values(value: Any) -> list[str]:
    """The values of an option, which a config may give as one value, a list or a mapping."""
    if isinstance(value, dict):
        return [f"{key}={item}" for key, item in value.items()]
    return list(value) if isinstance(value, list) else [] if value is None else [str(value)]


def _flags(name: str, value: Any, actions: Mapping[str, argparse.Action]) -> Iterator[str]:
    if name in _NOT_FOR_USERS:
        raise ConfigError(f"Beam's option {name} cannot be used. {_NOT_FOR_USERS[name]}.")
    if f"--{name}" not in actions:
        guess = nearest(name, (flag.removeprefix("--") for flag in actions))
        raise ConfigError(f"Beam has no option {name}. {f'Did you mean {guess}?' if guess else 'Remove it.'}")
    if actions[f"--{name}"].nargs != 0:
        if value is True:
            raise ConfigError(f"Beam's option {name} needs a value.")
        yield from (f"--{name}={item}" for item in _values(value))
    elif str(value).lower() == "true":
        yield f"--{name}"
    elif str(value).lower() != "false":
        raise ConfigError(f"Beam's option {name} is true or false.")
    elif f"--no_{name}" in actions:
        yield f"--no_{name}"
