"""Reads a config from YAML or from command-line flags, and words what is wrong with it."""

import posixpath
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, get_args

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shardsmith import storage
from shardsmith.config.model import Config, Section
from shardsmith.errors import ConfigError
from shardsmith.text import nearest, quoted

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as typed, so that classes named `007` or `no` survive. The model converts the numbers."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver(_NULL, re.compile("^(?:~|null|)$"), ["~", "n", ""])
_TextLoader.add_implicit_resolver(_MERGE, re.compile("^<<$"), ["<"])


def load_config(
    target: str,
    *,
    out: str | None = None,
    source_format: str | None = None,
    runner: str | None = None,
    runner_options: Mapping[str, Any] | None = None,
) -> Config:
    """The config for a YAML file, or for a source that needs none. The keyword arguments win over the file."""
    uri = storage.resolve(target)
    is_file = storage.find(uri) is not None
    if not is_file and not storage.is_folder(uri):
        raise ConfigError(f"{target}: no such file or folder. Name a dataset's folder, an archive or a YAML config.")
    if is_file and uri.lower().endswith((".yaml", ".yml")):
        settings, root = _parse(target, storage.read(uri))
    elif out is None:
        raise ConfigError(f"Say where the dataset built from {target} should go: add --out FOLDER.")
    else:
        settings, root = {"sources": [{"path": uri}]}, None
    if out is not None:
        settings["out"] = storage.resolve(out)

    settings = _validated(settings, target if root else "", root).model_dump()
    folder = posixpath.dirname(uri)
    settings["out"] = storage.resolve(settings["out"], folder)
    if isinstance(settings["labels"]["classes"], str):
        settings["labels"]["classes"] = storage.resolve(settings["labels"]["classes"], folder)
    for source in settings["sources"]:
        source["path"] = storage.resolve(source["path"], folder)
        source["format"] = source_format or source["format"]
    settings["runner"]["name"] = runner or settings["runner"]["name"]
    settings["runner"]["options"].update(runner_options or {})
    return _validated(settings, "", None)


def _parse(file: str, content: bytes) -> tuple[dict[str, Any], yaml.Node]:
    try:
        loader = _TextLoader(content)
        root = loader.get_single_node()
        settings = loader.construct_document(root) if root else None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{file}{line}: {error.problem}. Mend the YAML there.") from error
    except yaml.YAMLError as error:
        raise ConfigError(f"{file}: not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{file}: cannot be read as settings ({error}). Mend the YAML.") from error
    if root is None or not isinstance(settings, dict):
        raise ConfigError(f"{file}: holds no settings. A config needs at least `sources:` and `out:`.")
    return settings, root


def _validated(settings: dict[str, Any], file: str, root: yaml.Node | None) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        # A value that may take several forms fails once for each; the first says enough.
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
    given = f" is {quoted(fault['input'])}" if isinstance(fault["input"], str) else ""
    return f"`{name}`{given}: {message}." if name else f"{message}."


def _setting(location: Sequence[int | str]) -> tuple[str, type[Section]]:
    """The dotted name of the setting at a validation error's location, and the section that holds it."""
    section: type[Section] = Config
    name = ""
    for step in location:
        name += f"[{step}]" if isinstance(step, int) else f".{step}"
        if isinstance(step, str):
            kind = section.model_fields[step].annotation if step in section.model_fields else None
            inner = [one for one in (kind, *get_args(kind)) if isinstance(one, type) and issubclass(one, Section)]
            if not inner:
                break
            section = inner[0]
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
