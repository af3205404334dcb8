"""Takes out the suspects that a person has accepted."""

import pyarrow as pa

from shardsmith.corrections.lines import APPLIED, in_manifest
from shardsmith.io.parquet import rows_in
from shardsmith.records import manifest
from shardsmith.versions.summary import Summary


def without_accepted(suspects: pa.Table, summary: Summary) -> pa.Table:
    accepted: set[tuple[str, str | None, int | None]] = set()
    for part in suspects["part"].unique().to_pylist() if summary.corrections else ():
        samples = manifest.read_part(summary.folder, "samples", part, ["sample_id", "corrections"])
        for sample_id, text in rows_in(samples.drop_null()):
            lines = (one for one in in_manifest(text) if (one["action"], one["outcome"]) == ("accept", APPLIED))
            accepted.update((sample_id, one.get("rule"), one.get("object_index")) for one in lines)
    if not accepted:
        return suspects
    return suspects.filter(
        [
            accepted.isdisjoint((sample_id, name, at) for name in (rule, None) for at in (index, None))
            for sample_id, rule, index in rows_in(suspects.select(["sample_id", "rule", "object_index"]))
        ]
    )
