"""`make docs`: fills the pages' generated parts from the code, and writes the config's JSON Schema."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel, ByteSize
from pydantic.fields import FieldInfo

import shardsmith
from flows.build import build_dataset
from shardsmith.config.model import Config, Gates, Limits, Source
from shardsmith.config.values import spelled
from shardsmith.records import manifest
from shardsmith.rules.reference import all_rules
from shardsmith.tasks.base import IMAGE_FEATURES, Feature
from shardsmith.tasks.registry import TASKS
from shardsmith.versions.summary import Summary
from shardsmith_cli.main import app

ROOT = Path(__file__).parents[1]
_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def files() -> dict[Path, str]:
    """What each file should hold."""
    pages = {
        page: _PART.sub(lambda part: part[1] + PARTS[part[2]]() + part[3], page.read_text("utf-8"))
        for page in (ROOT / "docs").glob("*.md")
    }
    return pages | {ROOT / "shardsmith/dataset.schema.json": json.dumps(schema(), indent=2) + "\n"}


def schema() -> dict[str, Any]:
    document = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Config.model_json_schema()}
    document["properties"]["rules"]["propertyNames"] = {"enum": [rule.name for rule in all_rules()]}
    return document


def model_in(annotation: Any) -> type[BaseModel] | None:
    """The model that a field holds, alone or in a list or a dict."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(model_in, get_args(annotation))), None)


def fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each field that holds a plain value, by its dotted name."""
    for name, field in model.model_fields.items():
        inner = model_in(field.annotation)
        has_other_forms = {str, bool} & {one for arg in get_args(field.annotation) for one in (arg, *get_args(arg)[:1])}
        if not inner or (has_other_forms and get_origin(field.annotation) is not dict):
            yield prefix + name, field
        yield from fields(inner, f"{prefix}{name}.") if inner else ()


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def commands() -> dict[str, Any]:
    return dict(typer.main.get_command(app).commands)


def callables() -> dict[str, Any]:
    members = {f"Dataset.{name}": one for name, one in vars(shardsmith.Dataset).items() if not name.startswith("_")}
    functions = {f"shardsmith.{one.__name__}": one for one in (shardsmith.build, shardsmith.check, shardsmith.open)}
    return {**functions, **members, "flows.build.build_dataset": build_dataset.fn}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def _codes(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _settings(found: Iterable[tuple[str, FieldInfo]]) -> str:
    def default(field: FieldInfo) -> str:
        value = field.default
        if field.is_required() or value in (None, [], {}):
            return "required" * field.is_required()
        text = spelled(value) if isinstance(value, timedelta) else str(value)
        text = f"{value >> 20}MiB" if isinstance(value, ByteSize) else text
        return f"`{text.lower() if isinstance(value, bool) else text}`"

    def meaning(field: FieldInfo) -> str:
        listed = choices(field.annotation)
        return f"{field.description}{f'. Choices: {_codes(listed)}' if listed else ''}"

    return _table(("Setting", "Default", "Meaning"), ((f"`{name}`", default(one), meaning(one)) for name, one in found))


def _commands() -> str:
    def spelling(parameter: Any) -> str:
        is_option = parameter.param_type_name == "option"
        return " ".join(filter(None, [parameter.opts[0] * is_option, parameter.metavar]))

    def section(name: str, command: Any) -> str:
        shared = [one for one in command.params if one.opts[0] in ("--json", "--verbose")]
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        usage = [one.metavar + "..." * (one.nargs < 0) for one in arguments]
        usage = [word if one.required else f"[{word}]" for word, one in zip(usage, arguments, strict=True)]
        line = " ".join(["shardsmith", name, *usage, *(f"[{one.opts[0]}]" for one in shared)])
        rows = [(f"`{spelling(one)}`", one.help) for one in command.params if one not in shared]
        return f"### {name}\n\n`{line}`\n\n{command.help}\n\n{_table(('Argument', 'Meaning'), rows)}"

    return "\n".join(section(*one) for one in commands().items())


def _python() -> str:
    def line(name: str, member: Any) -> str:
        if isinstance(member, property):
            return name
        parameters = inspect.signature(member).parameters.values()
        bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
        return f"{name}{inspect.Signature(bare)}"

    return "```python\n" + "".join(f"{line(*one)}\n" for one in callables().items()) + "```\n"


def _summary() -> str:
    def row(name: str, field: FieldInfo) -> tuple[str, str, str]:
        inner = model_in(field.annotation)
        members = [member for member, _ in fields(inner)] if inner else choices(field.annotation)
        return f"`{name}`", str(field.description), _codes(members)

    return _table(("Field", "Content", "Members or values"), (row(*one) for one in Summary.model_fields.items()))


def _tables() -> str:
    rows = (
        (f"`{name}`", str(kind), _codes(column.name for column in table if column.type == kind))
        for name, table in manifest.SCHEMAS.items()
        for kind in dict.fromkeys(table.types)
    )
    return _table(("Table", "Type", "Columns"), rows)


def _records() -> str:
    def table(features: Iterable[Feature]) -> str:
        needs = {"": "", "ssd": "With `profile: ssd`. "}
        rows = (
            (f"`{one.key}`", one.dtype, one.count.value, needs.get(one.option, f"With `{one.option}`. ") + one.doc)
            for one in features
        )
        return _table(("Key", "Type", "Values", "Content"), rows)

    own = ((task.name, [one for one in task.features if one not in IMAGE_FEATURES]) for task in TASKS)
    return f"Every record has:\n\n{table(IMAGE_FEATURES)}" + "".join(
        f"\nA record for {name} also has:\n\n{table(features)}" for name, features in own
    )


def _rules() -> str:
    rules = all_rules()
    index = _table(
        ("Rule", "Action", "When"), ((f"[`{one.name}`](#{one.name})", one.action, one.summary) for one in rules)
    )
    return index + "".join(
        f"\n## {one.name}\n\n{one.page}\n\nIn `rules:` it may be {_codes(one.choices)}.\n" for one in rules
    )


PARTS: dict[str, Callable[[], str]] = {
    "settings": lambda: _settings(
        one for one in fields(Config) if not one[0].startswith(("sources.", "gates.", "limits."))
    ),
    "source": lambda: _settings(fields(Source)),
    "gates": lambda: _settings(fields(Gates, "gates.")),
    "limits": lambda: _settings(fields(Limits, "limits.")),
    "commands": _commands,
    "python": _python,
    "summary": _summary,
    "tables": _tables,
    "records": _records,
    "rules": _rules,
}

if __name__ == "__main__":
    for file, text in files().items():
        file.write_text(text, "utf-8")
