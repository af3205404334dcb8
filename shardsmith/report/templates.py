"""The Jinja environment that the report and `browse` share. Every value is escaped, unless it is a drawn scene."""

import functools
import shlex
from importlib import resources
from typing import Any

from shardsmith.pictures import svg
from shardsmith.report import wording
from shardsmith.strings.text import counted, file_size, place_of, printable
from shardsmith.versions.summary import Summary


@functools.cache
def environment() -> Any:
    import jinja2  # A build that finds nothing changed should not wait for it.
    from markupsafe import Markup

    found = jinja2.Environment(
        loader=jinja2.PackageLoader("shardsmith", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters |= {"text": _text, "number": "{:,}".format, "size": file_size}
    found.filters["drawn"] = lambda scene, side: Markup(svg.drawn(scene, side))
    found.globals |= {"counted": counted, "place_of": place_of, "wording": wording, "command": _command}
    return found


def asset(*paths: str) -> str:
    return "".join(resources.files("shardsmith").joinpath(path).read_text("utf-8") for path in paths)


def _command(name: str, summary: Summary, *flags: str) -> str:
    """A `shardsmith` command line for this build, which can be pasted into a shell."""
    return shlex.join(["shardsmith", name, f"{summary.config['out']}@{summary.version}", *flags])


def _text(value: object, most: int = 200) -> str:
    text = printable(str(value))
    return text if len(text) <= most else f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - most // 2 :]}"
