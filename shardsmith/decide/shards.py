"""The shard plan: how many shards each split has, which one each sample goes to, and what it can reuse.

A split's shards form groups, each of which is sorted by hash and cut into ranges of it. A clean build has one group. A
large split keeps its samples in the groups that they have, and its new samples form another at its end.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from shardsmith.config.model import Output
from shardsmith.decide.counts import Totals
from shardsmith.decide.tables import Current
from shardsmith.io.database import Database
from shardsmith.io.paths import WITHHELD, Shard, shard_in_group
from shardsmith.io.scratch import Pages, save_pages
from shardsmith.model.samples import Status
from shardsmith.prepare.spec import BuildSpec, ReusableVersion
from shardsmith.records import order

_WITHHELD_PER_PART = 50_000
_MOST_SMALL_GROUPS = 4
_MOST_DRIFT = 4  # The factor by which the first group's number of shards may differ from that of a clean build.


class Group(NamedTuple):
    """Totals of the samples that are in one group of shards in the current version, and stay in that split."""

    records: int = 0
    size: int = 0
    filled_shards: int = 0


class ShardPlan(NamedTuple):
    groups: dict[str, list[int]]  # The number of parts in each group: by split, and for the withheld samples.
    # The table of decisions, with one page for each part. It has a row for each sample, in the order of the records.
    decisions: Pages
    changed: Pages  # The samples that need new manifest rows, with one page for each file of the cache.
    changed_bytes: int  # An estimate of what has to be written, besides the shards that can be linked.


class Reuse(NamedTuple):
    """What an unchanged sample may copy from the current version, instead of having it made again."""

    record: bool  # Its record's bytes. True if the code, class ids, keypoint order and record options are unchanged.
    rows: bool  # Its rows of the manifests as well. True if the fields and their types are unchanged too.


def plan_shards(database: Database, totals: Totals, current: Current, reuse: Reuse, spec: BuildSpec) -> ShardPlan:
    """Assigns each sample to a part of the output, decides what it reuses, and saves that as pages for `write`.

    In the SQL, `page` numbers a part of the output (a shard, or some withheld samples), and `part` a file of the cache.
    `old_part` is the name of a part of the current version.
    """
    _find_earlier_rows(database, current, spec.previous)
    groups = _plan_groups(database, totals, spec)
    database.run(f"""
        CREATE TABLE decisions AS
        SELECT
            -- The top bits of a key choose the shard, as in `order.shard_index`.
            coalesce(kept.first, last.first)
                + ((order_key >> 32) * coalesce(kept.parts, last.parts)::UBIGINT >> 32)::INT AS page,
            order_key, sample_id, annotation, decided.split, split_reason, status, source_id, recipe, pair_findings,
            content_xxh3 AS content_key, has_findings, decided.part, row, source_bytes, old_part, old_row,
            was_opened, fields_digest, side_fields.fields AS side_fields,
            CASE WHEN NOT {reuse.record} THEN 'nothing'
                WHEN old_recipe = recipe AND NOT is_damaged AND {reuse.rows and current.side is not None} THEN 'rows'
                WHEN old_content = content_xxh3 AND old_source_id = source_id AND old_filename = filename THEN 'record'
                ELSE 'nothing' END AS reuses
        FROM decided LEFT JOIN earlier_rows USING (id) LEFT JOIN side_fields USING (id)
        JOIN (FROM planned_groups WHERE old_group IS NULL) AS last
            ON last.split = CASE WHEN is_candidate THEN decided.split ELSE '{WITHHELD}' END
        -- A withheld copy has its row in the first group.
        LEFT JOIN planned_groups AS kept ON kept.split = last.split
            AND kept.old_group = CASE WHEN status != 'written' THEN 0 ELSE earlier_rows.old_group END
    """)
    pages = database.pages("""
        SELECT decisions.* EXCLUDE (order_key, annotation, part), uri AS cache_uri, xxh3 AS cache_xxh3
        FROM decisions JOIN parts USING (part) ORDER BY page, order_key, coalesce(annotation, ''), recipe
    """)
    decisions = save_pages(f"{spec.scratch}/decisions", pages)
    pages = database.pages("""
        SELECT part AS page, uri AS cache_uri, xxh3 AS cache_xxh3, row, decisions.page AS destination
        FROM decisions JOIN parts USING (part) WHERE reuses != 'rows' ORDER BY part, row
    """)
    changed = save_pages(f"{spec.scratch}/changed", pages)
    size = database.value("""
        SELECT coalesce(sum(source_bytes), 0) FROM decisions
        WHERE page IN (SELECT page FROM decisions WHERE reuses = 'nothing')
    """)
    return ShardPlan(groups, decisions, changed, size)


def planned_shard(groups: Mapping[str, Sequence[int]], page: int) -> Shard:
    """The part of the output that a page of the decisions is for. Page numbers run on from one split to the next."""
    for split, counts in groups.items():
        if page < sum(counts):
            return Shard(split, page, sum(counts))
        page -= sum(counts)
    raise IndexError(page)


def _find_earlier_rows(database: Database, current: Current, previous: ReusableVersion | None) -> None:
    """Makes the table `earlier_rows`, with each sample's row in the current version if that is of any use."""
    groups, damaged = {}, set()
    if previous:
        for split, counts in previous.groups.items():
            for group, index in ((group, index) for group, count in enumerate(counts) for index in range(count)):
                shard = shard_in_group(split, counts, group, index)
                groups[shard.name] = group if split in previous.growing else None
                damaged.update([shard.name] if previous.folder.shard_name(shard) in previous.damaged else [])
    database.load_rows(
        "old_parts",
        {"part": pa.int32(), "old_part": pa.string(), "old_group": pa.int32(), "is_damaged": pa.bool_()},
        ((at, name, groups.get(name), name in damaged) for at, name in enumerate(current.parts if previous else ())),
    )
    # Objects and findings are looked up by sample id, so a withheld sample can reuse its rows only if its id is unique.
    database.run("""
        CREATE TABLE earlier_rows AS
        WITH repeated AS (
            SELECT sample_id FROM old_samples GROUP BY sample_id, part HAVING count(*) > 1
            UNION SELECT sample_id FROM old_samples WHERE status != 'written' GROUP BY ALL HAVING count(*) > 1
            UNION SELECT sample_id FROM decided WHERE status != 'written' GROUP BY ALL HAVING count(*) > 1
        )
        SELECT id, old_part, old.row AS old_row, is_damaged, old.content_xxh3 AS old_content, old.length,
            old.filename AS old_filename, old.source_id AS old_source_id,
            CASE WHEN old.split = new.split THEN old_group END AS old_group,
            CASE WHEN sample_id NOT IN (FROM repeated) THEN old.recipe END AS old_recipe
        FROM old_samples AS old JOIN old_parts USING (part) JOIN decided AS new USING (sample_id)
        WHERE (old.status = 'written') = (new.status = 'written')
            AND (new.status = 'written' OR sample_id NOT IN (FROM repeated))
    """)


def _plan_groups(database: Database, totals: Totals, spec: BuildSpec) -> dict[str, list[int]]:
    """Makes the table `planned_groups`, and returns the number of parts in each group, by split.

    A split's row without an `old_group` is for the samples that stay in no earlier group.
    """
    output, found = spec.rules.output, defaultdict[str, dict[int | None, Group]](dict)
    if spec.previous and spec.previous.growing:
        for split, group, *counts in database.rows("""
            SELECT split, old_group, count(*), sum(CASE WHEN old_group IS NULL THEN source_bytes ELSE length END),
                count(DISTINCT old_part)
            FROM decided LEFT JOIN earlier_rows USING (id) WHERE status = 'written' GROUP BY ALL
        """):
            found[split][group] = Group(*counts)
    groups, rows, first = {}, list[tuple[str, int | None, int, int]](), 0
    for split in (*totals.leaks, WITHHELD):
        records, size, *_ = totals.splits.get(split, (0, 0))
        counts, kept = [order.shard_count(records, size, output.shard_size)], []
        if split == WITHHELD:
            counts = [1 + (totals.statuses.total() - totals.statuses[Status.WRITTEN]) // _WITHHELD_PER_PART]
        elif spec.previous and 0 in found[split]:
            earlier = spec.previous.groups[split]
            if kept := _groups_to_keep(earlier, found[split], counts[0], size, output):
                moving = [one for group, one in found[split].items() if group not in kept]
                totals_of_last = sum(one.records for one in moving), sum(one.size for one in moving)
                counts = [earlier[group] for group in kept]
                counts += [order.shard_count(*totals_of_last, output.shard_size)] if moving else []
        starts = list(itertools.accumulate(counts, initial=first))
        rows += [(split, group, starts[at], counts[at]) for at, group in enumerate(kept)]
        rows.append((split, None, starts[-2], counts[-1]))
        groups[split], first = counts, starts[-1]
    columns = {"split": pa.string(), **dict.fromkeys(("old_group", "first", "parts"), pa.int32())}
    database.load_rows("planned_groups", columns, rows)
    return groups


def _groups_to_keep(
    earlier: Sequence[int], found: Mapping[int | None, Group], clean_shards: int, clean_size: int, output: Output
) -> list[int]:
    """The groups of the current version that stay. There are none if the split is sorted as a clean build would.

    `found` has the samples that are new to the split under None.
    """
    kept = [group for group, count in enumerate(earlier) if found.get(group, Group()).filled_shards == count]
    small = [group for group in kept if group and earlier[group] == 1 and 2 * found[group].size < output.shard_size]
    if len(small) >= _MOST_SMALL_GROUPS and None in found:
        kept = [group for group in kept if group not in small]
    records, size = sum(one.records for one in found.values()), sum(one.size for one in found.values())
    is_large = min(size, clean_size) >= order.LEAST_APPENDED_BYTES
    has_few_appended = records - found[0].records <= output.max_appended * records
    has_drifted = not 1 / _MOST_DRIFT < earlier[0] / clean_shards < _MOST_DRIFT
    return kept if is_large and has_few_appended and 0 in kept and not has_drifted else []
