"""Finds leaks that inflate scores: relatives in two splits, and evaluation pictures that were once in training."""

from collections import Counter

from shardsmith.decide.copies import apply_pair_rules
from shardsmith.decide.measures import EXAMPLES, Measurement, examples_in, worst
from shardsmith.io.database import Database
from shardsmith.rules import registry
from shardsmith.rules.base import RuleSettings
from shardsmith.strings.text import counted

_RELATIONS = ["near-duplicate", "sibling", "group", "similar", "frame", "chain"]  # The surest come first.


def decide_parted_groups(database: Database, settings: RuleSettings) -> None:
    """Adds findings to `pair_findings` for the groups of relatives that lie in several splits.

    A sample's twin is a relative in another split, and a direct one if it has any.
    """
    is_withheld = settings.overrides.get("near-duplicate") == "withhold"
    database.run(f"""
        CREATE TABLE parted AS
        SELECT id, group_id, samples.sample_id, samples.source, split, picture
        FROM samples JOIN grouped USING (id) WHERE status = 'written' AND id IN (SELECT id FROM ties)
        WINDOW own AS (PARTITION BY group_id)
        QUALIFY min(split) OVER own != max(split) OVER own AND min(picture) OVER own != max(picture) OVER own;

        CREATE TABLE twins AS
        WITH tied AS (
            SELECT id, relation, key FROM ties WHERE relation != 'copy'
            UNION ALL SELECT id, 'chain', group_id::UBIGINT FROM parted
        ),
        firsts AS (
            SELECT relation, key, split AS twin_split, min(sample_id) AS twin_id,
                arg_min(source, sample_id) AS twin_source
            FROM tied JOIN parted USING (id) GROUP BY ALL
        ),
        kept AS (SELECT group_id, arg_min(split, precedence(split)) AS kept_split FROM parted GROUP BY ALL)
        SELECT DISTINCT ON (id) id, sample_id, source, split, relation, twin_id, twin_source, twin_split
        FROM parted JOIN tied USING (id) JOIN firsts USING (relation, key) JOIN kept USING (group_id)
        WHERE twin_split != split AND (twin_split = kept_split OR NOT {is_withheld})
        ORDER BY id, list_position({_RELATIONS}, relation), twin_id;
    """)
    apply_pair_rules(database, registry.SIMILAR, "FROM twins", settings)


def measure_related(database: Database, is_strict: bool) -> Measurement | None:
    """The share of samples that have a relative in another split, in the evaluation split that does worst.

    Unless `is_strict`, a lone sample that only resembles another does not count: it may be from a fixed camera.
    """
    related = "pair_findings JOIN samples USING (id) WHERE rule = 'near-duplicate' AND action = 'noted'"
    query = f"""
        SELECT split, count(*) FROM {related} GROUP BY split
        HAVING {is_strict} OR count(*) > 1
            OR min(id) NOT IN (SELECT id FROM twins WHERE relation IN ('similar', 'frame'))
    """
    parts = Counter(dict(database.rows(query)))
    sizes = "SELECT split, count(*) FROM samples WHERE status = 'written' AND NOT is_training(split) GROUP BY ALL"
    found = worst(
        parts,
        dict(database.rows(f"{sizes} ORDER BY split")),
        "samples of {} have a relative in another split",
        "Set `rules: {near-duplicate: withhold}` to leave out the training side, or let `resplit` assign the splits",
    )
    if not (found and found.measured):
        return found
    query = f"SELECT sample_id, message FROM {related} AND split = $split ORDER BY sample_id LIMIT {EXAMPLES}"
    return found._replace(examples=examples_in(database.rows(query, split=found.key)))


def measure_moved(database: Database) -> Measurement | None:
    """Counts the pictures that were published for training, and would now be in an evaluation split.

    A picture that was in evaluation already does not count, so a move has to be accepted only once.
    """
    database.run("""
        CREATE TABLE arrivals AS
        WITH evaluated AS (
            SELECT id FROM successors JOIN old_records ON sample_id = old_id
            WHERE is_same_picture AND NOT is_training(split)
            UNION SELECT id FROM recalled WHERE link IN ('image', 'picture') GROUP BY id
            HAVING bool_or(link = 'image') AND NOT bool_or(is_training(split))
        )
        SELECT id, group_id, samples.sample_id, split FROM samples JOIN grouped USING (id)
        ANTI JOIN evaluated USING (id)
        WHERE status = 'written' AND NOT is_training(split);

        CREATE TABLE moved AS
        WITH trained AS (FROM recalled WHERE was_trained AND link IN ('image', 'picture', 'name')),
        found AS (
            SELECT id, former_id FROM arrivals JOIN trained USING (id)
            UNION ALL SELECT arrivals.id, former_id FROM arrivals JOIN (
                SELECT group_id, min(former_id) AS former_id FROM trained JOIN grouped USING (id)
                SEMI JOIN (FROM pair_findings WHERE rule = 'near-duplicate' AND action != 'noted') USING (id)
                GROUP BY ALL
            ) USING (group_id)
        )
        SELECT sample_id, split, min(former_id) AS former_id FROM found JOIN arrivals USING (id) GROUP BY ALL;
    """)
    if not (count := database.value("SELECT count(*) FROM moved")):
        return Measurement(0, "No picture has moved from training to evaluation", "")
    rows = database.rows(f"FROM moved ORDER BY sample_id LIMIT {EXAMPLES}")
    return Measurement(
        count,
        f"{counted(count, 'picture was', 'pictures were')} published for training, and would now be evaluated on",
        "A model that has seen them would score too well. Move them back, or name them in `exclude`",
        examples=examples_in(
            (name, f"now in {split}; it was published for training" + f" as {former}" * (former != name))
            for name, split, former in rows
        ),
    )
