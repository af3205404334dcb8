"""Finds the samples that have the same image, and applies the rules on pairs of samples."""

from collections.abc import Iterable

from shardsmith.io.database import Database
from shardsmith.model.samples import Action
from shardsmith.rules import registry
from shardsmith.rules.apply import action_of
from shardsmith.rules.base import PairCheck, RuleSettings


def decide_copies(database: Database, settings: RuleSettings) -> None:
    """Adds the findings on copies to `pair_findings`. Makes the view `samples`: `placed` with each final `status`."""
    database.run("""
        CREATE TABLE copies AS
        SELECT id, sample_id, source, split, claims, source_sha256, labels_digest FROM placed
        SEMI JOIN (FROM ties WHERE relation = 'copy') USING (id);

        -- Of each image, the sample that is written in any case. An image that has been in training stays there.
        CREATE VIEW originals AS SELECT DISTINCT ON (source_sha256) * FROM copies
        ORDER BY source_sha256,
            NOT (is_training(split) AND source_sha256 IN (
                SELECT source_sha256 FROM memory GROUP BY ALL HAVING bool_and(is_training(split))
            )),
            precedence(split), sample_id;
    """)
    pairs = """
        SELECT own.id, own.sample_id, own.source, own.split, own.labels_digest = twin.labels_digest AS labels_agree,
            twin.sample_id AS twin_id, twin.source AS twin_source, twin.split AS twin_split
        FROM copies AS own JOIN originals AS twin USING (source_sha256) WHERE own.id != twin.id
    """
    apply_pair_rules(database, registry.COPIES, pairs, settings)
    database.run("""
        CREATE VIEW withheld AS SELECT DISTINCT id, action FROM pair_findings WHERE action != 'noted';
        CREATE VIEW samples AS
        SELECT placed.* REPLACE (coalesce(action, status) AS status), status = 'written' AS is_candidate
        FROM placed LEFT JOIN withheld USING (id) ANTI JOIN absent USING (id);
    """)


def apply_pair_rules(database: Database, checks: Iterable[PairCheck], pairs: str, settings: RuleSettings) -> None:
    """Applies rules to pairs of samples, and adds their findings to `pair_findings`.

    `pairs` is a query with the columns that `PairOutcome` lists, and `id`, `source`, `twin_id` and `twin_source`.
    """
    for rule, function in checks:
        condition, message = function()
        if rule.action is Action.NOTED and rule.name != "near-duplicate":  # Nothing hides a leak from its gate.
            condition = f"({condition}) AND id NOT IN (SELECT id FROM accepted WHERE rule IS NULL OR rule = $rule)"
        database.run(
            f"""
            INSERT INTO pair_findings
            SELECT id, $rule, $action, substr(sample_id, length(source) + 2), {message}, twin_id, NULL FROM (
                SELECT *,
                    CASE WHEN twin_source = source THEN substr(twin_id, length(source) + 2) ELSE twin_id END AS twin
                FROM ({pairs})
            ) WHERE {condition}
            """,
            rule=rule.name,
            action=action_of(rule, settings).value,
        )


def apply_sample_rules(database: Database, checks: Iterable[PairCheck], samples: str, settings: RuleSettings) -> None:
    """Applies rules to single samples. Their findings wait in `sample_findings` until the splits are decided."""
    pairs = f"SELECT *, NULL::TEXT AS twin_id, NULL::TEXT AS twin_source FROM ({samples})"
    apply_pair_rules(database, checks, pairs, settings)
    database.run("""
        UPDATE cached_samples SET status = 'quarantined'
        WHERE part::BIGINT << 32 | row IN (SELECT id FROM pair_findings WHERE action = 'quarantined');
        INSERT INTO sample_findings FROM pair_findings;
        DELETE FROM pair_findings;
    """)


def count_leaks(database: Database) -> dict[str, tuple[int, int]]:
    """By split: how many of its samples are also in another split, and how many passed the rules on single samples."""
    found = database.rows("""
        WITH leaks AS (
            SELECT source_sha256 FROM copies GROUP BY ALL HAVING count(DISTINCT split) > 1 OR max(len(claims)) > 1
        )
        SELECT claim, count(*) FILTER (is_leaked), count(*) FROM (
            SELECT unnest(CASE WHEN claims = [] THEN [split] ELSE claims END) AS claim,
                len(claims) > 1 OR source_sha256 IN (FROM leaks) AS is_leaked
            FROM placed WHERE status = 'written'
        ) GROUP BY claim ORDER BY claim
    """)
    return {split: (leaked, count) for split, leaked, count in found}
