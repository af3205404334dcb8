"""Prints the seconds that the queries of `decide` take on a generated table: `deciding.py SOURCE OUT SAMPLES`.

A small source is examined, and its rows are repeated under new names and digests. The compare job is left out.
"""

import sys
import time
from datetime import UTC, datetime

import duckdb
from msgspec.structs import replace

from beam_jobs.launch import JobProcess
from beam_jobs.request import JobSettings
from flows import stages
from shardsmith.config.model import Config
from shardsmith.decide.gates import GateInputs
from shardsmith.decide.search import Matches
from shardsmith.decide.stage import decide
from shardsmith.examine.cache import DeltaFiles, save_table
from shardsmith.examine.stage import Examined
from shardsmith.examine.tables import SCHEMAS
from shardsmith.io.scratch import save_result
from shardsmith.prepare import summarize
from shardsmith.prepare.spec import list_sources, prepare
from shardsmith.versions.catalog import read_catalog

PART_ROWS = 20_000
REPEATED = """
    SELECT * EXCLUDE (copy, name) REPLACE (
        hash(name) AS key, name AS sample_id, copy || filename AS filename, copy || annotation AS annotation,
        sha256(name) AS source_sha256, md5(name) AS content_xxh3,
        unhex(left(repeat(sha256(name), 6), 338)) AS signature,
        hash(name) >> 13 AS source_id, hash(name, 1) AS order_key, hash(name, 2) AS rows_digest
    ), ''::BLOB AS content
    FROM (SELECT *, sample_id || copy AS name FROM samples, range($first, $end) AS copies(copy))
"""


def enlarged(examined: Examined, count: int) -> Examined:
    delta, database = examined.deltas[-1], duckdb.connect()
    database.read_parquet(f"{delta.folder}/samples-*.parquet").create("samples")
    copies, stored = PART_ROWS // examined.listed_images, DeltaFiles()
    for part in range(max(1, count // PART_ROWS)):
        rows = database.sql(REPEATED, params={"first": part * copies, "end": (part + 1) * copies}).to_arrow_table()
        stored.absorb(save_table(delta.folder, "samples", f"generated{part}", rows.cast(SCHEMAS["samples"])))
    return examined._replace(deltas=[replace(delta, stored=stored)], listed_images=count)


def main(source: str, out: str, count: int) -> None:
    config = Config.model_validate({"sources": [{"path": source}], "out": out})
    catalog = read_catalog(out)
    spec = prepare(config, list_sources(config, out, "generated"), catalog, out, "generated")
    with JobProcess(JobSettings(config.runner, datetime.max.replace(tzinfo=UTC)), "read", "check") as process:
        examined = enlarged(stages.examine(process, spec, ()), count)
    begun = summarize.with_sources(summarize.begun(config, datetime.now(UTC)), spec)
    start, gates = time.perf_counter(), GateInputs(config, (), catalog, None)
    decide(examined, spec, begun, gates, lambda job: save_result(Matches(), job.spec.folder))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
