"""A correction is one line of JSON. Its coordinates are pixels of the source's image, before `output.max_side`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from shardsmith.config.model import Limits
from shardsmith.errors import ConfigError, DataError
from shardsmith.model.samples import Box, Polygon, RleMask
from shardsmith.records.outlines import Outline, Runs
from shardsmith.rules.registry import RULES
from shardsmith.strings.text import decode, nearest, normal_name, quoted

Edges = tuple[float, float, float, float]
Verb = Literal["relabel", "move", "remove", "add", "exclude", "accept", "note"]

APPLIED, DONE, STALE = "applied", "done", "stale"
SUSPECT_RULES = ("label-suspect", "image-outlier", "related-suspect", "object-missing", "box-loose")

_KEYS: dict[Verb, set[str]] = {
    "relabel": {"object", "label", "text", "outline"},
    "move": {"object", "box", "outline", "corners"},
    "remove": {"object", "outline"},
    "add": {"label", "text", "box", "outline", "corners"},
    "exclude": set(),
    "accept": {"object", "rule", "box"},
    "note": {"object"},
}
_FARTHEST = 1e7  # pixels


class Target(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The object that a line is about."""

    label: str = ""
    text: str = ""
    box: Edges | None = None

    def __str__(self) -> str:
        return quoted(self.text or self.label) + (f" at {Box(*self.box)}" if self.box else "")


class Correction(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    image: str  # The SHA-256 of the source's image.
    sample_id: str = ""  # For people. It plays no part in finding the image.
    action: Verb
    object: Target | None = None
    label: str = ""
    text: str = ""
    box: Edges | None = None
    corners: Polygon = ()
    outline: Outline | None = None
    rule: str = ""
    count: int | None = None  # How many objects of the class the image had. A new count shows that the source changed.
    job: str = ""  # For a line from a labelling job, the key under which the image was sent.
    note: str = ""

    @property
    def key(self) -> str:
        """A digest of what the line does."""
        return xxhash.xxh3_64_hexdigest(msgspec.json.encode(replace(self, sample_id="", job="", note="")))

    @property
    def name(self) -> str:
        """The class or the caption that the line gives its object."""
        return self.text or self.label

    @property
    def mask(self) -> tuple[Polygon | RleMask, ...]:
        return parts_of(self.outline)

    @property
    def brief(self) -> str:
        """A short description, to show under a thumbnail."""
        return self.note if self.action == "note" else f"{self.action} {self.name or self.rule}".strip()

    def __str__(self) -> str:
        target, place = self.object or "the label", f" at {Box(*self.box)}" if self.box else ""
        if self.outline and not self.box:
            target = f"some pixels of {target}" if self.object else "some pixels"
        return {
            "relabel": f"relabel {target} as {quoted(self.name)}",
            "move": f"move {target} to {Box(*self.box or (0, 0, 0, 0))}" + " with a new outline" * bool(self.outline),
            "remove": f"remove {target}",
            "add": f"add {quoted(self.name)}{place}",
            "exclude": "exclude the image",
            "accept": f"accept {self.rule or 'what was found'}" + f" for {target}" * bool(self.object),
            "note": "a note" + f" on {target}" * bool(self.object),
        }[self.action]


class Result(NamedTuple):
    """The outcome of applying one line to one sample."""

    outcome: str
    reason: str = ""  # Why it is stale.
    object_index: int | None = None


def parts_of(outline: Outline | None) -> tuple[Polygon | RleMask, ...]:
    return (RleMask(outline.counts, *outline.size[::-1]),) if isinstance(outline, Runs) else tuple(outline or ())


def as_outline(parts: Sequence[Polygon | RleMask]) -> Outline | None:
    """The outline, as a line stores it, of some polygons or of one mask of the whole image."""
    if parts and isinstance(runs := parts[0], RleMask):
        return Runs((runs.height, runs.width), runs.counts)
    return [tuple(round(value, 2) for value in part) for part in parts if isinstance(part, tuple)] or None


def encoded(line: Correction) -> bytes:
    return msgspec.json.format(msgspec.json.encode(line), indent=0) + b"\n"


def for_manifest(results: Iterable[tuple[Correction, Result]]) -> str:
    """The text of a sample's column `corrections`. An outline is left out, since it may be large."""
    entries = [
        msgspec.to_builtins(replace(line, sample_id="", outline=None, count=None, job="", note=""))
        | {"key": line.key}
        | {name: value for name, value in result._asdict().items() if value not in ("", None)}
        for line, result in results
    ]
    return msgspec.json.encode([{name: one[name] for name in one if name != "image"} for one in entries]).decode()


def in_manifest(text: str | None) -> list[dict[str, Any]]:
    return list(msgspec.json.decode(text or "[]"))


def text_lines(content: bytes, file: str) -> list[str]:
    try:
        return re.split(r"\r\n|\r|\n", decode(content, "utf-8", file))
    except DataError as error:
        raise ConfigError(str(error).replace(", or name its `encoding:` in the config", "")) from error


def parsed(lines: Iterable[str], file: str, limits: Limits) -> Iterator[tuple[int, Correction]]:
    """Each correction with the number of its line."""
    for number, text in enumerate(lines, 1):
        if text.strip():
            try:
                yield number, checked(msgspec.json.decode(text.strip(), type=Correction), limits)
            except (msgspec.DecodeError, ValueError) as error:
                raise ConfigError(f"{file}:{number}: {_explained(error)}. Mend the line, or delete it.") from error


def checked(line: Correction, limits: Limits) -> Correction:
    """The line with its names normalised. Raises ValueError if it is invalid, whatever the image."""
    target = line.object and replace(line.object, label=normal_name(line.object.label), text=line.object.text.strip())
    line = replace(line, image=line.image.lower(), object=target, label=normal_name(line.label), text=line.text.strip())
    if not re.fullmatch("[0-9a-f]{64}", line.image):
        raise ValueError("`image` should be the image's SHA-256, which the manifest has as `source_sha256`")
    given = {key for keys in _KEYS.values() for key in keys if getattr(line, key)}
    if others := given - _KEYS[line.action]:
        raise ValueError(f"the action {line.action} takes no `{min(others)}`")
    if line.action in ("relabel", "add") and bool(line.label) == bool(line.text):
        raise ValueError(f"the action {line.action} needs either a `label` or a caption's `text`")
    if line.action in ("move", "remove") and not line.object:
        raise ValueError(f"the action {line.action} needs an `object`")
    if (line.action == "move" or line.corners) and not line.box:
        raise ValueError("it needs a `box`")
    if line.box and not (line.box[0] < line.box[2] and line.box[1] < line.box[3]):
        raise ValueError("`box` should be xmin, ymin, xmax and ymax, with each maximum above its minimum")
    if line.rule and line.rule not in (known := [*RULES, *SUSPECT_RULES]):
        raise ValueError(f"there is no rule {quoted(line.rule)}; the nearest is {nearest(line.rule, known, 0)}")
    if len(line.label) > limits.name_length or len(line.text) > limits.text_length:
        raise ValueError("its label passes limits.name_length, or its text limits.text_length")
    _check_shapes(line, limits)
    return line


def _check_shapes(line: Correction, limits: Limits) -> None:
    polygons = line.outline if isinstance(line.outline, list) else []
    if len(line.corners) not in (0, 8) or any(len(one) < 6 or len(one) % 2 for one in polygons):
        raise ValueError("`corners` should be the x and y of four points, and a polygon those of three or more")
    if any(abs(value) > _FARTHEST for one in (*polygons, line.corners, line.box or ()) for value in one):
        raise ValueError("a coordinate is far outside any image")
    if sum(map(len, polygons)) > 2 * limits.points_per_object:
        raise ValueError("its outline passes limits.points_per_object")
    if isinstance(runs := line.outline, Runs):
        pixels = runs.size[0] * runs.size[1]
        if min(runs.size) < 1 or min(runs.counts, default=-1) < 0 or sum(runs.counts) != pixels:
            raise ValueError("the `counts` of its outline do not fill its `size`")
        if len(runs.counts) > limits.runs_per_object or pixels > limits.image_megapixels * 1e6:
            raise ValueError("its outline passes limits.runs_per_object or limits.image_megapixels")


def _explained(error: Exception) -> str:
    if isinstance(error, msgspec.ValidationError):
        text = str(error).replace("`$.", "`").replace(" - at ", ", at ").replace("Object ", "it is ", 1)
        text = text.replace("it is contains", "it has an").replace("it is missing required", "it lacks the")
        return text[0].lower() + text[1:] + f"; the actions are {', '.join(_KEYS)}" * ("enum" in text)
    return "it is not one whole JSON object" if isinstance(error, msgspec.DecodeError) else str(error)
