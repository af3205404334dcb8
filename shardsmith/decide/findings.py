"""Brings together all the findings of a build, and chooses those that the summary and the report show."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from shardsmith.io.database import Database
from shardsmith.io.parquet import table_from
from shardsmith.model.counting import interleaved
from shardsmith.model.samples import Action, Finding, MissingSplit
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records import manifest
from shardsmith.report.material import GALLERY, ListedFinding
from shardsmith.rules.apply import fault_finding
from shardsmith.strings.text import counted
from shardsmith.versions.summary import Example, Gate, RuleCount

_EXAMPLES = 5
_LISTED, _LISTED_PER_RULE = 1500, 200
_PICTURED, _PICTURED_PER_RULE = 120, 4
_TEXT = 300

_ORDER = "file, coalesce(location, ''), message, coalesce(twin_id, ''), coalesce(sample_id, '')"
_FINDING = f"file, coalesce(location, ''), rule, action, left(message, {_TEXT}), coalesce(twin_id, '')"
_ADDRESS = "parts.uri, parts.xxh3, samples.row, split, status, source_id, was_opened"


class Address(NamedTuple):
    """Where the cache has a sample, and what has been decided about it."""

    uri: str
    xxh3: str
    row: int
    split: str | None
    status: str
    source_id: int | None
    was_opened: bool  # This build has inspected its image.


class Shown(NamedTuple):
    """What the report shows. No choice depends on the order in which the samples were examined."""

    findings: list[ListedFinding]
    pictured: list[ListedFinding]
    gallery: list[str]
    examples: list[str]  # The ids of the gates' example samples that have an image.
    samples: dict[str, Address]  # By id: the samples in `pictured`, `gallery` and `examples`, and their twins.


def find_missing_splits(database: Database, spec: BuildSpec) -> None:
    """Adds the faults of whole sources to the table `faults`.

    If a source has no file of a split, one fault stands for all the lines of its list. The table `absent` has those.
    """
    database.run("""
        CREATE TABLE absent AS SELECT id, source, split, list_file FROM placed
        ANTI JOIN (
            SELECT DISTINCT source, unnest(CASE WHEN claims = [] THEN [split] ELSE claims END) AS split
            FROM placed WHERE list_file IS NULL
        ) USING (source, split)
        WHERE list_file IS NOT NULL AND status = 'quarantined'
    """)
    faults = [fault for source in spec.sources.values() for fault in source.layout.faults]
    for file, lines in database.rows("SELECT list_file, count(*) FROM absent GROUP BY source, split, list_file"):
        faults.append(MissingSplit(f"the source has nothing for its {counted(lines, 'line')}", file))
    if rows := [manifest.finding_row(fault_finding(one), None) for one in faults]:
        database.load("faults", manifest.SCHEMAS["findings"], [table_from(manifest.SCHEMAS["findings"], rows)])


def gather_findings(database: Database) -> None:
    """Makes the table `new_findings`, with the columns of the manifest, and the `id` of the sample."""
    database.run("""
        CREATE TABLE new_findings AS
        SELECT rule, action, sample_id, file, location, message, twin_id, id
        FROM examined_findings JOIN (SELECT id, delta, key, number FROM examined) USING (delta, key, number)
        ANTI JOIN absent USING (id)
        UNION ALL BY NAME SELECT pair_findings.*, sample_id FROM pair_findings JOIN examined USING (id)
        UNION ALL BY NAME FROM faults
    """)


def rule_counts(database: Database) -> list[RuleCount]:
    found = database.rows(f"""
        SELECT rule, action, count(*), min(({_ORDER}), {_EXAMPLES}) FROM new_findings GROUP BY ALL ORDER BY rule, action
    """)
    return [
        RuleCount(
            rule=rule,
            action=action,
            count=count,
            examples=[Example(file=file, location=location, message=message) for file, location, message, *_ in first],
        )
        for rule, action, count, first in found
    ]


def choose_shown(database: Database, gates: Iterable[Gate]) -> Shown:
    """Chooses what the report shows: findings from each rule in turn, and gallery samples from each class in turn."""
    listed = _first_findings(database, "new_findings", _LISTED_PER_RULE)[:_LISTED]
    # An excluded image is never shown, since someone may have asked to have it erased.
    with_images = """(
        FROM new_findings SEMI JOIN (FROM examined WHERE source_bytes IS NOT NULL) USING (id)
        ANTI JOIN (FROM new_findings WHERE rule = 'excluded') USING (id)
    )"""
    distinct: dict[object, ListedFinding] = {}  # A sample, or a pair of copies, is shown once for each rule.
    for one in _first_findings(database, with_images, _LISTED_PER_RULE):
        distinct.setdefault((one.finding.rule, frozenset((one.sample_id, one.finding.twin))), one)
    pictured = interleaved(distinct.values(), _rule_of, _PICTURED_PER_RULE)[:_PICTURED]
    by_class = database.column(f"""
        SELECT min_by(sample_id, order_key, {GALLERY}) FROM (
            SELECT sample_id, order_key,
                unnest(CASE WHEN labels = [] THEN [NULL] ELSE list_distinct(labels) END) AS label
            FROM samples WHERE status = 'written'
        ) GROUP BY label QUALIFY label IS NOT NULL OR count(*) OVER () = 1
        ORDER BY min(order_key), label LIMIT {GALLERY}
    """)
    gallery = list(dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*by_class)))))[:GALLERY]
    examples = [one.sample_id for gate in gates for one in gate.examples]
    wanted = [*gallery, *examples, *(name for one in pictured for name in (one.sample_id, one.finding.twin))]
    found = database.rows(
        f"""
        SELECT sample_id, {_ADDRESS} FROM decided AS samples JOIN parts USING (part)
        WHERE sample_id IN (SELECT unnest($wanted::TEXT[])) AND source_bytes IS NOT NULL ORDER BY status = 'written', id
        """,
        wanted=wanted,
    )
    samples = {row[0]: Address(*row[1:]) for row in found}
    return Shown(listed, pictured, gallery, [name for name in dict.fromkeys(examples) if name in samples], samples)


def _first_findings(database: Database, findings: str, each: int) -> list[ListedFinding]:
    query = f"SELECT unnest(min(({_FINDING}, coalesce(sample_id, '')), {each})) FROM {findings} GROUP BY rule, action"
    found = (
        ListedFinding(Finding(file, location, rule, Action(action), message, twin), sample_id)
        for file, location, rule, action, message, twin, sample_id in database.column(query)
    )
    return interleaved(sorted(found), _rule_of, each)


def _rule_of(one: ListedFinding) -> tuple[str, Action]:
    return one.finding.rule, one.finding.action
