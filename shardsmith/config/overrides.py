"""Settings that are given on the command line, as `--set KEY=VALUE`."""

import re
from typing import Any, get_args

from shardsmith.config.model import Config, Limits, Section, Source
from shardsmith.errors import ConfigError, DataError
from shardsmith.io import storage
from shardsmith.strings.parsing import load_yaml
from shardsmith.strings.text import quoted, some

_PATHS = ("out", "exclude", "corrections", "checks_path", "classes", "path")


def apply_override(settings: dict[str, Any], override: str) -> None:
    """Changes settings that are not validated yet. A source's setting needs no prefix if there is only one source."""
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise ConfigError(f"--set {quoted(override)}: give a setting and its value, as in --set output.max_side=1024.")
    section: type[Section] = Config
    first, _, rest = re.sub(r"^sources\[(\d+)\]", r"sources.\1", key).partition(".")
    if first == "sources" and rest:
        name, _, key = rest.partition(".") if rest.partition(".")[0] not in Source.model_fields else ("", "", rest)
        settings, section = _source_named(settings, name, override), Source
    elif first in Source.model_fields and first not in Config.model_fields:
        settings, section = _source_named(settings, "", override), Source
    name, _, rest = key.partition(".")
    while rest and (inner := inner_section(section, name)):
        settings, section, (name, _, rest) = _mapping_in(settings, name), inner, rest.partition(".")
    value = _value_of(text, override)
    if rest:  # A key of a mapping, such as a class name, may have dots of its own.
        _mapping_in(settings, name)[rest] = value
    else:
        settings[name] = storage.resolve(value) if name in _PATHS and isinstance(value, str) else value


def inner_section(section: type[Section], name: str) -> type[Section] | None:
    kind = section.model_fields[name].annotation if name in section.model_fields else None
    return next((one for one in (kind, *get_args(kind)) if isinstance(one, type) and issubclass(one, Section)), None)


def _value_of(text: str, override: str) -> Any:
    """Parses a `--set` value. A list or a mapping is YAML, other text stays as it is, and empty means default."""
    try:
        is_yaml = text.startswith(("[", "{")) and text.endswith(("]", "}"))
        return load_yaml(text.encode(errors="replace"), "the value", Limits().nesting)[0] if is_yaml else text or None
    except DataError as error:
        raise ConfigError(f"--set {quoted(override)}: {error}") from error


def _mapping_in(settings: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(given := settings.get(name) or {}, dict):
        raise ConfigError(f"--set: `{name}` has no settings inside it. Give its whole value, as {name}=VALUE.")
    settings[name] = mapping = dict(given)
    return mapping


def _source_named(settings: dict[str, Any], name: str, override: str) -> dict[str, Any]:
    """The source with that name or position, or the only one."""
    listed = settings.get("sources")
    sources = [dict(one) for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    settings["sources"], names = sources, [str(one.get("name") or "main") for one in sources]
    places = {str(at): at for at in range(len(sources))} | {one: at for at, one in enumerate(names)}
    if (at := 0 if not name and len(sources) == 1 else places.get(name)) is None:
        raise ConfigError(
            f"--set {quoted(override)}: say which source it is for, as in sources.NAME.encoding=gbk. "
            f"The sources are {some(names, 12) or 'none'}."
        )
    return sources[at]
