"""Makes every decision that needs the whole dataset, and gives the gates' verdict before anything is written."""

import dataclasses
import functools
from typing import NamedTuple

from shardsmith.decide.copies import decide_copies
from shardsmith.decide.corrections import account_for_corrections, load_accepted
from shardsmith.decide.counts import Totals, count_samples
from shardsmith.decide.fields import count_fields, settle_fields, typed_fields, use_for_splits
from shardsmith.decide.findings import Shown, choose_shown, find_missing_splits, gather_findings, rule_counts
from shardsmith.decide.gates import GateInputs, refusal, with_gates
from shardsmith.decide.leaks import decide_parted_groups
from shardsmith.decide.measuring import Builds, compare_builds, measure_build
from shardsmith.decide.notes import notes_on, notes_on_history
from shardsmith.decide.quality import judge_quality
from shardsmith.decide.recall import load_memory, recall, save_memory
from shardsmith.decide.relatives import find_relatives
from shardsmith.decide.selection import apply_filter
from shardsmith.decide.shards import Reuse, ShardPlan, plan_shards
from shardsmith.decide.source_ids import decide_source_ids
from shardsmith.decide.split_names import judge_split_names
from shardsmith.decide.splits import decide_splits
from shardsmith.decide.successors import find_successors
from shardsmith.decide.summary import with_counts
from shardsmith.decide.tables import Current, load_current, load_examined
from shardsmith.examine.cache import Cache
from shardsmith.examine.stage import Examined
from shardsmith.io.database import Database, temporary_database
from shardsmith.io.paths import Shard
from shardsmith.io.scratch import Pages, RunJob, save_pages
from shardsmith.model.samples import Pose
from shardsmith.prepare import digests
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records import manifest
from shardsmith.tasks.base import Schema
from shardsmith.versions.diff import record_options
from shardsmith.versions.pairs import Side, match_sources
from shardsmith.versions.summary import Summary


class Plan(NamedTuple):
    """The decisions that the `write` stage carries out: the records' schema, the shards, and what the report shows."""

    schema: Schema
    poses: dict[str, Pose]  # By class.
    field_types: dict[str, dict[str, str]]  # For the `samples` and for the `objects`, by name.
    faults: Pages  # The findings that are about no sample.
    shards: ShardPlan
    shown: Shown
    has_shards: bool  # A refused build has only its manifests and its report.


class _Verdict(NamedTuple):
    summary: Summary
    totals: Totals
    current: Current


def decide(examined: Examined, spec: BuildSpec, begun: Summary, gates: GateInputs, run: RunJob) -> tuple[Summary, Plan]:
    """The summary with its counts, its changes and its gates; and the plan for writing the version."""
    with temporary_database(spec.query_memory) as database:
        summary, totals, current = _verdict(database, examined, spec, begun, gates, run)
        can_reuse = bool(spec.previous and spec.previous.has_same_code and _has_same_records(gates.current, summary))
        field_types = {of: summary.field_types(of) for of in ("samples", "objects")}
        has_same_fields = all(gates.current and gates.current.field_types(of) == own for of, own in field_types.items())
        if is_accepted := refusal(summary, spec.rules.overrides) is None:
            summary = summary.amended(memory_parts=save_memory(database, spec))
        return summary, Plan(
            schema=dataclasses.replace(summary.record_schema, task=spec.rules.task),
            poses={one.label: Pose(tuple(one.names)) for one in summary.poses},
            field_types=field_types,
            faults=save_pages(f"{spec.scratch}/faults", enumerate(database.batches("FROM faults ORDER BY ALL"))),
            shards=plan_shards(database, totals, current, Reuse(can_reuse, can_reuse and has_same_fields), spec),
            shown=choose_shown(database, summary.gates),
            has_shards=is_accepted,
        )


def decide_verdict(examined: Examined, spec: BuildSpec, begun: Summary, gates: GateInputs, run: RunJob) -> Summary:
    """The summary that `decide` would give, for `shardsmith check`. It writes the findings to `spec.folder`."""
    with temporary_database(spec.query_memory) as database:
        summary = _verdict(database, examined, spec, begun, gates, run).summary
        columns = ", ".join(manifest.SCHEMAS["findings"].names)
        found = database.batches(
            f"SELECT {columns} FROM new_findings ORDER BY file, length(location), location, {columns}"
        )
        for number, table in enumerate(found):
            manifest.write_part(spec.folder, "findings", Shard("check", number, 0).name, table)
        return summary


def _verdict(
    database: Database, examined: Examined, spec: BuildSpec, begun: Summary, gates: GateInputs, run: RunJob
) -> _Verdict:
    cache, current = load_examined(database, examined), load_current(database, gates.current)
    load_accepted(database)
    fields = settle_fields(database, spec, gates.current.fields if gates.current and spec.keeps_field_types else ())
    if spec.where:
        apply_filter(database, cache, fields, spec)
    judge_split_names(database, spec)
    judge_quality(database, spec.rules)
    use_for_splits(database, fields, spec)
    unread = load_memory(database, spec.history)
    find_relatives(database, spec, run)
    recall(database, spec)
    match_sources(database, gates.current, begun, "examined")
    find_successors(database)
    decide_splits(database, spec, current)
    find_missing_splits(database, spec)
    decide_copies(database, spec.rules)
    decide_parted_groups(database, spec.rules)
    database.run("INSERT INTO pair_findings FROM sample_findings")
    corrections = account_for_corrections(database, spec)
    decide_source_ids(database, spec)
    gather_findings(database)
    totals = count_samples(database)
    summary = with_counts(begun, spec, examined, totals, rule_counts(database))
    summary = summary.amended(fields=count_fields(database, fields), corrections=corrections)
    notes = [*notes_on(examined.labels, totals, summary, spec), *notes_on_history(database, spec, unread)]
    summary = summary.amended(
        notes=[*summary.notes, *notes],
        results_digest=digests.results_digest(gates.config, summary, _decide_rows(database, cache, spec)),
    )
    measured = measure_build(database, totals, gates.config.gates, has_whole_memory=not unread.of_memory)
    if gates.current:
        objects = functools.partial(cache.read, "objects", columns=manifest.SCHEMAS["objects"].names)
        new = Side("new", summary, objects, functools.partial(typed_fields, database, summary))
        builds = Builds(gates.current, current.side, new)
        summary, compared = compare_builds(database, builds, examined.labels, spec, gates.config)
        measured |= compared
    return _Verdict(with_gates(summary, measured, gates), totals, current)


def _decide_rows(database: Database, cache: Cache, spec: BuildSpec) -> int:
    """Makes the table `decided`, with each sample's `recipe`. Returns a digest of all the rows of the manifests.

    DuckDB's own `hash` is too weak for these: it collides for texts that differ in two characters.
    """
    own = [at for at, delta in enumerate(cache.deltas) if delta.build == spec.version]
    database.run(f"""
        CREATE TABLE decided AS
        SELECT *,
            md5(concat_ws(' ', rows_digest, split, status, source_id, pair_findings::TEXT, fields_digest)) AS recipe
        FROM (
            SELECT id, part, row, sample_id, source, filename, annotation, split, split_reason, status, is_candidate,
                order_key,
                source_sha256, source_bytes, width, height, rows_digest, details_xxh3, pair_findings,
                fields_digest, corrections,
                was_opened AND list_contains({own}::INT[], delta) AS was_opened,
                id IN (SELECT id FROM new_findings WHERE id IS NOT NULL) AS has_findings,
                CASE WHEN status = 'written' THEN repair END AS repair,
                CASE WHEN status = 'written' THEN content_xxh3 END AS content_xxh3,
                CASE WHEN status = 'written' THEN coalesce(spare_id, source_id) END AS source_id
            FROM samples LEFT JOIN spare_ids USING (sample_id) LEFT JOIN field_digests USING (id) LEFT JOIN (
                SELECT id, list([file, location, rule, action, message, twin_id] ORDER BY rule, location)
                    AS pair_findings
                FROM pair_findings GROUP BY id
            ) USING (id)
        );
        CREATE VIEW new_samples AS SELECT *, NULL::TEXT AS record_xxh3 FROM decided;
    """)
    query = """
        SELECT sum(md5_number_lower(recipe)) FROM (SELECT recipe FROM decided UNION ALL SELECT faults::TEXT FROM faults)
    """
    return int(database.value(query) or 0)


def _has_same_records(current: Summary | None, new: Summary) -> bool:
    """Whether a sample with the same content gets the same record in both."""
    if current is None or record_options(current) != record_options(new):
        return False
    ids, orders = {one.name: one.id for one in new.classes}, {one.label: one.names for one in new.poses}
    has_same_ids = all(ids.get(one.name, one.id) == one.id for one in current.classes)
    return has_same_ids and all(orders.get(one.label, one.names) == one.names for one in current.poses)
