"""After a change of config, groups the paired samples into cases, whose samples all look the same to the gates."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

import pyarrow as pa

from shardsmith.io.database import Database
from shardsmith.model.samples import Status
from shardsmith.records import order
from shardsmith.rules.selection import BEYOND_LIMIT, NAMED
from shardsmith.versions.pairs import Side, load_objects


class Label(NamedTuple):
    name: str
    raw: str  # As the source spells it, if the manifest tells, and otherwise the same as `name`.
    is_written: bool


class Row(NamedTuple):
    """What one build says about a sample."""

    split: str
    is_written: bool
    labels: list[Label]
    findings: frozenset[str]  # The names of the rules that have a finding on the sample.


class Case(NamedTuple):
    """A number of samples of one source that have the same old row, new row and flags."""

    source: str
    samples: int
    old: Row | None
    new: Row | None
    was_excluded: bool  # The new `exclude` names the sample as the current version has it.
    is_excluded: bool  # The new `exclude` names the sample as it is now, or `limit` leaves it out.
    is_corrected: bool  # Its corrections have changed.
    former_exclusion: str | None  # An entry of `exclude` that names it by the former name of its source.


def load_labels(database: Database, old: Side, new: Side) -> set[str]:
    """Loads the objects of both sides, and returns every spelling in them."""
    for side in (old, new):
        load_objects(database, side)
    query = "SELECT DISTINCT unnest([label, raw_label]) FROM (FROM old_objects UNION ALL FROM new_objects)"
    return set(database.column(query)) - {None}


def cases(database: Database, sources: list[str], exclude: Set[str]) -> Iterator[Case]:
    database.load_rows("exclude", {"entry": pa.string()}, ([entry] for entry in exclude))
    database.load_rows("shared_sources", {"source": pa.string()}, ([name] for name in sources))
    _find_beyond_limit(database)
    database.run(f"""
        CREATE VIEW old_rules AS SELECT part, sample_id, list(DISTINCT rule ORDER BY rule) AS rules
        FROM old_findings GROUP BY ALL;
        CREATE VIEW new_rules AS SELECT part, new_samples.sample_id, list(DISTINCT rule ORDER BY rule) AS rules,
            bool_or(rule = 'excluded' AND message = '{NAMED}') AS is_named
        FROM new_findings JOIN new_samples USING (id) GROUP BY ALL;

        -- The places by which `exclude` may name a sample, as in `selection.exclusions_of`.
        CREATE TABLE old_excluded AS
        WITH places AS (
            SELECT source, old_id, path AS place FROM pairs
            UNION ALL SELECT source, old_id, old_annotation FROM pairs WHERE new_annotation IS NULL
            UNION ALL SELECT source, old_id,
                old_annotation || CASE WHEN location ^@ '#' THEN '' ELSE ':' END || location
            FROM pairs JOIN old_objects ON part = old_part AND sample_id = old_id
        )
        SELECT old_id FROM places WHERE place IN (FROM exclude) OR source || '/' || place IN (FROM exclude)
        UNION SELECT old_id FROM pairs WHERE old_image IN (FROM exclude);
    """)
    labels = """(
        SELECT part, sample_id,
            list_sort(list(struct_pack(label, raw := coalesce(raw_label, label), kept := NOT dropped))) AS labels
        FROM {}_objects GROUP BY ALL
    )"""
    found = database.stream(f"""
        SELECT source, count(*), old_split, old_status, old.labels, old_rules.rules,
            new_split, new_status, new.labels, new_rules.rules,
            old_id IN (FROM old_excluded),
            -- An image that has turned into one whose digest `exclude` names is a loss.
            is_named AND coalesce(new_image, '') NOT IN (FROM exclude) OR old_id IN (FROM beyond_limit),
            new_id IN (FROM intended),
            CASE WHEN old_id != new_id AND old_id IN (FROM exclude) THEN old_id END
        FROM pairs SEMI JOIN shared_sources USING (source)
        LEFT JOIN {labels.format("old")} AS old ON old.part = old_part AND old.sample_id = old_id
        LEFT JOIN {labels.format("new")} AS new ON new.part = new_part AND new.sample_id = new_id
        LEFT JOIN old_rules ON old_rules.part = old_part AND old_rules.sample_id = old_id
        LEFT JOIN new_rules ON new_rules.part = new_part AND new_rules.sample_id = new_id
        GROUP BY ALL ORDER BY ALL
    """)
    for source, count, *row in found:
        yield Case(source, count, _row(*row[:4]), _row(*row[4:8]), bool(row[8]), bool(row[9]), bool(row[10]), row[11])


def _find_beyond_limit(database: Database) -> None:
    """Makes the table `beyond_limit`, of the current version's records that the new build's `limit` would leave out."""
    skipped = f"SELECT sample_id FROM new_findings WHERE rule = 'excluded' AND message = '{BEYOND_LIMIT}'"
    first = database.value(f"SELECT min(trial_key) FROM examined WHERE sample_id IN ({skipped})")
    lost = """
        SELECT old_id, source || '/' || path FROM pairs
        WHERE old_status = 'written' AND new_status IS DISTINCT FROM 'written'
    """
    beyond = () if first is None else ([old] for old, new in database.stream(lost) if order.trial_key(new) >= first)
    database.load_rows("beyond_limit", {"sample_id": pa.string()}, beyond)


def _row(split: str | None, status: str | None, labels: list[Any] | None, rules: list[str] | None) -> Row | None:
    if status is None:
        return None
    is_written = status == Status.WRITTEN
    found = [Label(name, raw, is_kept and is_written) for name, raw, is_kept in (one.values() for one in labels or ())]
    return Row(split or "", is_written, found, frozenset(rules or ()))
