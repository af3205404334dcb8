"""The error that stops a build until the user chooses a reading, with a whole command for each choice."""

from collections.abc import Iterable
from typing import Any

from shardsmith.config.command import with_settings
from shardsmith.config.model import Source
from shardsmith.errors import ConfigError
from shardsmith.formats.layout import Choice
from shardsmith.formats.limits import shortened
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import printable

_MOST_SHOWN = 12


def stop(fact: str, choices: Iterable[Choice], tree: Tree, source: Source) -> ConfigError:
    """The error that states a fact and lists a command for each choice.

    Each remark has its own line, since not every shell accepts a comment after a command.
    """
    listed = list(choices)
    lines = [f"{source.path}: {fact} {'Choose one:' if listed[1:] else 'If this is right, run it:'}"]
    for choice in listed[:_MOST_SHOWN]:
        settings = {name: _as_setting(name, value, tree, source) for name, value in choice.settings.items()}
        lines += [f"  {printable(shortened(choice.remark))}", f"    {with_settings(source.name, settings)}"]
    if listed[_MOST_SHOWN:]:
        lines.append(f"  And {len(listed) - _MOST_SHOWN:,} more of this kind.")
    return ConfigError("\n".join(lines))


def _as_setting(name: str, value: Any, tree: Tree, source: Source) -> Any:
    if name not in ("annotations", "images"):
        return value
    return _address(value, tree, source) if isinstance(value, str) else [_address(one, tree, source) for one in value]


def _address(path: str, tree: Tree, source: Source) -> str:
    """A listed path as a setting must give it. A file from outside the source is listed under an added top folder."""
    top, slash, rest = path.partition("/")
    folder = next((one for name, one in tree.folders.items() if top in names.lineage(name)), None)
    file = folder and next((files[0] for files in folder.examples.values() if files), None)
    if not file or file.offset is not None or file.uri.startswith(f"{source.path}/"):
        return path
    return file.uri.rsplit("/", file.path.count("/"))[0] + slash + rest
