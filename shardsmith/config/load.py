"""Reads a config from YAML, a dict or command-line flags, and explains what is wrong with it."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shardsmith.config.model import Config, Limits, Section
from shardsmith.config.overrides import apply_override, inner_section
from shardsmith.errors import ConfigError, DataError
from shardsmith.io import storage
from shardsmith.strings.names import before_wildcard
from shardsmith.strings.parsing import load_yaml
from shardsmith.strings.text import nearest, quoted

S = TypeVar("S", bound=Section)


class Flags(NamedTuple):
    """What the command line says, which wins over a config file. Its paths start at the working folder."""

    out: str | None = None
    format: str | None = None
    annotations: Sequence[str] = ()
    images: str | None = None
    runner: str | None = None
    runner_options: Mapping[str, Any] | None = None
    task: str | None = None
    limit: int | None = None
    overrides: Sequence[str] = ()  # Each is `KEY=VALUE`.


def load_config(target: str | dict[str, Any], flags: Flags | None = None, *, default_out: str | None = None) -> Config:
    """The config for a YAML file, for a dict of settings, or for a source that needs no settings."""
    out, source_format, annotations, images, runner, runner_options, task, limit, overrides = flags or Flags()
    root, folder = None, ""  # Relative paths start at the folder of a config file, or else at the working folder.
    if isinstance(target, dict):
        settings, target = dict(target), "The config"
    elif (is_file := storage.find(uri := storage.resolve(target))) and uri.lower().endswith((".yaml", ".yml")):
        (settings, root), folder = _parse(target, storage.read(uri)), posixpath.dirname(uri)
    elif not is_file and not storage.is_folder(uri):
        raise ConfigError(f"{target}: no such file or folder. Name a dataset's folder, an archive or a YAML config.")
    elif out is None and default_out is None and not any(one.startswith("out=") for one in overrides):
        raise ConfigError(f"Say where the dataset built from {target} should go: add --out FOLDER.")
    else:
        settings = {"sources": [{"path": uri}]}
    for override in overrides:
        apply_override(settings, override)
    root = None if overrides else root  # A wrong setting may now be on no line of the file.
    if out is not None or (default_out is not None and not settings.get("out")):
        settings["out"] = storage.resolve(out or default_out or "")

    settings = _validated(settings, target, root).model_dump()
    settings["out"] = storage.resolve(settings["out"], folder)
    if isinstance(settings["labels"]["classes"], str):
        settings["labels"]["classes"] = storage.resolve(settings["labels"]["classes"], folder)
    for name in (name for name in ("exclude", "corrections") if isinstance(settings[name], str)):
        settings[name] = storage.resolve(settings[name], folder)
    if settings["checks"]:
        settings["checks_path"] = storage.resolve(settings["checks_path"] or ".", folder)
    if settings["audit"] and storage.is_local(folder or "/"):
        beside = storage.resolve(model, folder) if storage.is_local(model := settings["audit"]["model"]) else ""
        settings["audit"]["model"] = beside if beside and storage.is_folder(beside) else model
    for export in settings["exports"]:
        export["to"] = storage.resolve(export["to"], folder)
    if len(settings["sources"]) > 1 and (source_format or annotations or images):
        raise ConfigError(f"{target} has several sources, so set `format`, `annotations` and `images` in each of them.")
    for source in settings["sources"]:
        source["path"] = storage.resolve(source["path"], folder)
        source["format"] = source_format or source["format"]
        start = "" if annotations else folder
        source["annotations"] = [_located(path, source["path"], start) for path in annotations or source["annotations"]]
        if source["metadata"]:
            source["metadata"] = _located(source["metadata"], source["path"], folder)
        if path := images or source["images"]:
            source["images"] = _located(path, source["path"], "" if images else folder)
    settings["task"], settings["limit"] = task or settings["task"], limit or settings["limit"]
    settings["runner"]["name"] = runner or settings["runner"]["name"]
    settings["runner"]["options"].update(runner_options or {})
    return _validated(settings, "", None)


def section_from(kind: type[S], **flags: object) -> S:
    """A section of settings, from a command's flags."""
    try:
        return kind.model_validate(flags)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(_explained(fault, str(fault["loc"][0]), kind)) from None


def _located(path: str, source: str, start: str) -> str:
    """A source's `annotations`, `images` or `metadata`: inside the source if it is there, and else from `start`."""
    inside, outside = storage.resolve(path, source), storage.resolve(path, start)
    for uri in (inside, outside):
        fixed = uri if storage.find(uri) or storage.is_folder(uri) else before_wildcard(uri)
        if storage.find(fixed) or storage.is_folder(fixed):
            return uri
    return inside if storage.find(source) else outside  # Only unpacking can tell what an archive holds.


def _parse(file: str, content: bytes) -> tuple[dict[str, Any], yaml.Node]:
    try:
        settings, root = load_yaml(content, file, Limits().nesting)
    except DataError as error:
        raise ConfigError(str(error)) from error
    if root is None or not isinstance(settings, dict):
        raise ConfigError(f"{file}: holds no settings. A config needs at least `sources:` and `out:`.")
    if "names" in settings and "sources" not in settings:
        raise ConfigError(f"{file} describes a YOLO dataset, and is not a config. Name the folder that it lies in.")
    return settings, root


def _validated(settings: dict[str, Any], file: str, root: yaml.Node | None) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        # A value that may take several forms fails once for each form. Only the first failure is shown.
        lines: dict[str, str] = {}
        for fault in faults:
            name, section = _setting(fault["loc"])
            place = f"{file}:{_line(root, fault['loc'])}: " if root else ""
            lines.setdefault(name, place + _explained(fault, name, section))
        raise ConfigError("\n".join(list(lines.values())[:10])) from None


def _explained(fault: ErrorDetails, name: str, section: type[Section]) -> str:
    if fault["type"] == "extra_forbidden":
        if guess := nearest(str(fault["loc"][-1]), section.model_fields):
            return f"`{name}` is not a setting. Did you mean `{guess}`?"
        return f"`{name}` is not a setting. The settings here are: {', '.join(section.model_fields)}."
    if fault["type"] == "missing":
        return f"`{name}` is missing. Add it."
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if fault["type"] == "model_type":
        message = "it should hold `name: value` settings"
    is_shown = isinstance(fault["input"], str) and not name.startswith("notify")  # It may be the webhook's URL.
    given = f" is {quoted(fault['input'])}" if is_shown else ""
    return f"`{name}`{given}: {message}." if name else f"{message}."


def _setting(location: Sequence[int | str]) -> tuple[str, type[Section]]:
    """The dotted name of the setting at a validation error's location, and the section that holds it."""
    section: type[Section] = Config
    name = ""
    for step in location:
        name += f"[{step}]" if isinstance(step, int) else f".{step}"
        if isinstance(step, str):
            if (inner := inner_section(section, step)) is None:
                break
            section = inner
    return name.removeprefix("."), section


def _line(node: yaml.Node, location: Sequence[int | str]) -> int:
    line = node.start_mark.line
    for step in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode) and (found := [pair for pair in node.value if pair[0].value == step]):
            line, node = found[0][0].start_mark.line, found[0][1]
    return int(line) + 1
