"""Takes out the suspects that a person has accepted."""

from collections import defaultdict

import pyarrow as pa

from shardsmith.corrections.lines import APPLIED, in_manifest
from shardsmith.corrections.stored import Row, sizes_of
from shardsmith.io.parquet import dicts_in
from shardsmith.model import geometry
from shardsmith.model.samples import Box
from shardsmith.records import manifest
from shardsmith.records.manifest import EDGES
from shardsmith.versions.summary import Summary

_COLUMNS = ("sample_id", "corrections", "width", "height", "source_width", "source_height")
_SAME_OBJECT = 0.5


def without_accepted(suspects: pa.Table, summary: Summary) -> pa.Table:
    accepted: dict[str, list[tuple[Row, Row]]] = defaultdict(list)
    for part in suspects["part"].unique().to_pylist() if summary.corrections else ():
        samples = manifest.read_part(summary.folder, "samples", part, _COLUMNS)
        for row in samples.filter(samples["corrections"].is_valid()).to_pylist():
            lines = (
                one for one in in_manifest(row["corrections"]) if (one["action"], one["outcome"]) == ("accept", APPLIED)
            )
            accepted[row["sample_id"]] += ((line, row) for line in lines)
    if not (accepted and len(suspects)):
        return suspects
    return suspects.filter(
        [not any(_is_meant(one, *own) for own in accepted.get(one["sample_id"], ())) for one in dicts_in(suspects)]
    )


def _is_meant(suspect: Row, line: Row, sample: Row) -> bool:
    """Whether an `accept` line applies to this suspect.

    A line with a `box` is about an object that a model has found, and that has no label.
    """
    if line.get("rule") not in (None, suspect["rule"]) or line.get("object_index") not in (
        None,
        suspect["object_index"],
    ):
        return False
    if "box" not in line or suspect["xmin"] is None:
        return "box" not in line
    stored, source = sizes_of(sample)
    found = Box(*(suspect[edge] * new / old for edge, new, old in zip(EDGES, source * 2, stored * 2, strict=True)))
    return geometry.overlap(found, Box(*line["box"])) >= _SAME_OBJECT
