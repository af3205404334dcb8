"""A sample's objects as the manifest has them, in the form in which a correction names them."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from shardsmith.corrections.lines import parts_of
from shardsmith.model.samples import FLAGS, Box, Object, Status
from shardsmith.model.units import scaled
from shardsmith.records import outlines
from shardsmith.records.manifest import EDGES

Row = Mapping[str, Any]


def sizes_of(sample: Row) -> tuple[tuple[int, int], tuple[int, int]]:
    """The size at which the image is stored, and the one that it has in its source."""
    width, height = sample["width"] or 1, sample["height"] or 1
    return (width, height), (sample["source_width"] or width, sample["source_height"] or height)


def stored_objects(sample: Row, objects: Sequence[Row]) -> list[Object]:
    """The manifest's rows as objects, in pixels of the source's image. A repeated object is marked as removed."""
    stored, source = sizes_of(sample)
    is_written, found, seen = sample["status"] == Status.WRITTEN, [], set()
    for row in objects:
        box, raw = (None if row[f"{key}xmin"] is None else Box(*(row[key + e] for e in EDGES)) for key in ("", "raw_"))
        mask = parts_of(outlines.decoded(row["outline"]) if row["outline"] else None)
        item = Object(row["label"], row["location"] or "", box=box, mask=mask, text=row["text"] or "")
        item = scaled(item, source[0] / stored[0], source[1] / stored[1])
        is_repeated = row["dropped"] and not row["correction"] and (item.label, item.text, raw) in seen
        seen.add((item.label, item.text, raw))
        correction = "remove" if is_repeated else row["correction"] or ""
        is_dropped = (is_written and row["dropped"]) or "remove" in correction
        found.append(replace(item, box=item.box or raw, correction=correction, dropped=is_dropped))
    return found


def as_row(item: Object, across: float = 1, down: float = 1) -> dict[str, Any]:
    """The object as a row that `versions.differences` can compare, without its outline."""
    box = scaled(item, across, down).box
    edges = [round(edge, 2) for edge in astuple(box.ordered())] if box else [None] * len(EDGES)
    row = {"label": item.label, "text": item.text or None, "area": None, **dict.fromkeys(FLAGS)}
    return row | dict(zip(EDGES, edges, strict=True))
