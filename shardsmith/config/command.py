"""The running command line, from which messages derive a corrected command that the user can paste."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

_OWN_FLAGS = ("format", "annotations", "images")


class Command(NamedTuple):
    start: tuple[str, ...]  # The command's name and its target.
    flags: Mapping[str, Any]  # By flag: a value, a list of values if it is repeated, or True if it takes none.
    beam_options: tuple[str, ...] = ()
    has_one_source: bool = True


_running: ContextVar[Command | None] = ContextVar("command", default=None)


@contextmanager
def running(command: Command) -> Iterator[None]:
    token = _running.set(command)
    try:
        yield
    finally:
        _running.reset(token)


def with_settings(source: str, settings: Mapping[str, Any]) -> str:
    """The running command with `task` and these settings of a source. Without a command, the settings as YAML."""
    if (command := _running.get()) is None:
        return _as_yaml(settings)
    flags = dict(command.flags)
    for name, value in settings.items():
        if name == "task" or (name in _OWN_FLAGS and command.has_one_source):
            flags[f"--{name}"] = value
        else:
            key = name if command.has_one_source else f"sources.{source}.{name}"
            values = {f"{key}.{inner}": value[inner] for inner in value} if name == "columns" else {key: value}
            added = (f"{key}={one if isinstance(one, str) else _as_yaml(one)}" for key, one in values.items())
            flags["--set"] = [*(flags.get("--set") or ()), *added]
    return _as_typed(command, flags)


def allowing(gates: Iterable[str]) -> str | None:
    """The running command, if there is one, with these gates waived too."""
    if (command := _running.get()) is None:
        return None
    return _as_typed(command, {**command.flags, "--allow": [*command.flags.get("--allow", ()), *gates]})


def _as_typed(command: Command, flags: Mapping[str, Any]) -> str:
    words = ["shardsmith", *command.start]
    for flag, given in flags.items():
        for value in filter(None, given if isinstance(given, list | tuple) else [given]):
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join([*words, *["--"] * bool(command.beam_options), *command.beam_options])


def _as_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
