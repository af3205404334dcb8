"""Decides the split of every sample. Readers and split lists only make claims, and no other module assigns one.

| Reason | The sample gets |
| --- | --- |
| `source` | The first split that its source claims for it |
| `frozen` | The frozen split that it has, or had before it went missing |
| `default` | `train`, since the config has no `splits` |
| `earlier` | The split that the memory has for its group, or that a source claims for one of its relatives |
| `training` | Training, since its group has had other splits too, or its split has given up some of its share |
| `stratified` | The split that evens out its classes |
| `hash` | The split that its group's hash gives |

The first three are fixed. The others go by whole groups, and a group only ever moves into training.
"""

import itertools
from collections import Counter

import pyarrow as pa

from shardsmith.decide.copies import apply_pair_rules
from shardsmith.decide.relatives import find_groups
from shardsmith.decide.stratify import NewUnit, stratified
from shardsmith.decide.tables import Current
from shardsmith.io.database import Database
from shardsmith.prepare.spec import BuildSpec, SplitSettings
from shardsmith.records import order
from shardsmith.rules import registry
from shardsmith.strings import names


def decide_splits(database: Database, spec: BuildSpec, current: Current) -> None:
    """Makes the view `placed`, which is `examined` with `split` and `split_reason`."""
    settings = spec.splits
    for name, splits in (("open_splits", settings.open_shares), ("frozen_splits", settings.frozen)):
        database.load_rows(name, {"split": pa.string()}, ([split] for split in splits))
    _find_members(database, settings, current)
    find_groups(database)
    if (settings.shares or settings.frozen) and _withhold_new_relatives(database, spec):
        database.run("DELETE FROM ties WHERE id IN (SELECT id FROM pair_findings)")
        find_groups(database)
    database.run("CREATE TABLE assigned AS SELECT id, fixed AS split, reason FROM members WHERE fixed IS NOT NULL")
    if settings.shares:
        _assign_groups(database, settings, is_trial=bool(spec.limit))
        _place_withheld_samples(database, settings)
    default = "false" if settings.shares else "needs_split"
    database.run(f"""
        CREATE VIEW placed AS
        SELECT examined.*, coalesce(split, claims[1], CASE WHEN {default} THEN 'train' END) AS split,
            coalesce(reason, CASE WHEN claims != [] THEN 'source' WHEN {default} THEN 'default' END) AS split_reason
        FROM examined LEFT JOIN assigned USING (id)
    """)


def _find_members(database: Database, settings: SplitSettings, current: Current) -> None:
    """Makes the table `members`. It has each candidate's `fixed` split, and the one in which it is `published`."""
    published = """
        SELECT id, split, is_same_picture FROM successors JOIN old_records ON sample_id = old_id
        -- A sample that has only taken another's name does not take its place too, if it is known from another split.
        WHERE is_same_picture OR NOT EXISTS (
            FROM recalled WHERE recalled.id = successors.id AND link IN ('image', 'picture')
                AND recalled.split != old_records.split
        )
    """
    if current.side is None:
        published = """
            SELECT id, min(split) AS split, bool_or(link = 'image') AS is_same_picture FROM recalled
            WHERE link IN ('image', 'id') GROUP BY id
        """
    database.run(f"""
        CREATE TABLE members AS
        WITH published AS ({published}),
        -- A file that was missing returns to its frozen split. One that has been trained on meanwhile leaves it.
        frozen AS (
            SELECT id, min(split) AS split FROM (
                SELECT id, split FROM published
                UNION ALL SELECT id, split FROM candidates ANTI JOIN published USING (id)
                JOIN memory USING (source_sha256) WHERE left_frozen_split
            ) SEMI JOIN frozen_splits USING (split)
            ANTI JOIN (FROM recalled WHERE link IN ('image', 'picture') AND was_trained) USING (id)
            GROUP BY id
        )
        SELECT id, published.split AS published,
            CASE WHEN claim IS NOT NULL THEN 'source' WHEN frozen.split IS NOT NULL THEN 'frozen'
                WHEN {not settings.shares} THEN 'default' END AS reason,
            CASE reason WHEN 'source' THEN claim WHEN 'frozen' THEN frozen.split WHEN 'default' THEN 'train' END
                AS fixed,
            is_same_picture IS NOT TRUE OR ({settings.redeals} AND fixed IS NULL) AS is_new
        FROM candidates LEFT JOIN published USING (id) LEFT JOIN frozen USING (id);

        -- What the memory knows of each group. A sample that is fixed in evaluation does not draw its group away.
        CREATE VIEW evidence AS
        SELECT id, split, was_trained, former_id, link IN ('likeness', 'id') AS is_guess
        FROM recalled JOIN members USING (id) WHERE fixed IS NULL OR is_training(fixed);
    """)


def _withhold_new_relatives(database: Database, spec: BuildSpec) -> bool:
    """Withholds the new samples that would leak a split whose samples cannot move. Returns whether there are any."""
    pairs = """
        WITH known AS (FROM grouped JOIN members USING (id)),
        anchors AS (
            SELECT group_id, first((sample_id, source, fixed) ORDER BY precedence(fixed), sample_id) AS twin,
                bool_or(fixed IN (FROM frozen_splits)) AS is_frozen,
                bool_or(fixed NOT IN (FROM open_splits)) AS is_closed
            FROM known WHERE NOT is_training(fixed) GROUP BY group_id
        ),
        trained AS (
            SELECT group_id FROM known WHERE is_training(fixed)
            UNION SELECT group_id FROM evidence JOIN grouped USING (id) WHERE was_trained AND NOT is_guess
        ),
        former AS (
            SELECT group_id, min((former_id, '', split)) AS twin FROM evidence JOIN grouped USING (id)
            WHERE split IN (FROM frozen_splits) AND NOT is_guess AND group_id NOT IN (FROM trained) GROUP BY group_id
        )
        SELECT id, sample_id, source, anchors.twin IS NULL AS is_gone, coalesce(anchors.twin, former.twin) AS found,
            found[1] AS twin_id, found[2] AS twin_source, found[3] AS twin_split
        FROM known LEFT JOIN anchors USING (group_id) LEFT JOIN former USING (group_id)
        WHERE is_new AND coalesce(fixed, '') NOT IN (FROM frozen_splits) AND (
            is_frozen OR former.twin IS NOT NULL
            OR fixed IS NULL AND (is_closed OR anchors.twin IS NOT NULL AND group_id IN (FROM trained))
        )
    """
    apply_pair_rules(database, registry.HELD_OUT, pairs, spec.rules)
    database.run("""
        UPDATE pair_findings SET twin_id = NULL WHERE twin_id NOT IN (SELECT sample_id FROM candidates)
    """)
    return bool(database.value("SELECT count(*) FROM pair_findings"))


def _assign_groups(database: Database, settings: SplitSettings, *, is_trial: bool) -> None:
    """Adds the candidates that have no fixed split to `assigned`, by way of the table `units` of their groups."""
    shares = {split: settings.shares[split] for split in names.by_precedence(settings.shares) if settings.shares[split]}
    database.run("""
        CREATE TABLE free AS
        SELECT id, group_id, coalesce(grouped.split_group, 'image ' || grouped.source_sha256) AS name, split_point,
            labels
        FROM grouped JOIN members USING (id) JOIN examined USING (id) ANTI JOIN pair_findings USING (id)
        WHERE fixed IS NULL
    """)
    database.run(
        """
        CREATE TABLE units AS
        WITH own AS (
            SELECT group_id, min(name) AS name, arg_min(split_point, name) AS point, count(*) AS size,
                min(coalesce(list_min(labels), '')) AS label
            FROM free GROUP BY group_id
        ),
        claimed AS (
            SELECT group_id, arg_min(fixed, precedence(fixed)) FILTER (NOT is_training(fixed)) AS anchor,
                min(fixed) FILTER (is_training(fixed)) AS claimed_training
            FROM grouped JOIN members USING (id) WHERE fixed IS NOT NULL GROUP BY group_id
        ),
        earlier AS (
            SELECT DISTINCT ON (group_id) group_id, is_guess, bool_or(was_trained) AS was_trained,
                CASE WHEN min(split) = max(split) THEN min(split) END AS only_split,
                min(split) FILTER (is_training(split) AND split IN (FROM open_splits)) AS earlier_training
            FROM evidence JOIN grouped USING (id) GROUP BY group_id, is_guess ORDER BY group_id, is_guess
        ),
        chosen AS (
            SELECT group_id, name, point, size, label, only_split, anchor,
                ($splits::TEXT[])[1 + len(list_filter($ends::DOUBLE[], lambda edge: edge <= point))] AS hashed,
                CASE
                    WHEN claimed_training IN (FROM open_splits) THEN claimed_training
                    WHEN anchor IN (FROM open_splits) AND is_guess AND claimed_training IS NULL THEN anchor
                    WHEN was_trained OR claimed_training IS NOT NULL THEN coalesce(earlier_training, $training)
                    WHEN anchor IN (FROM open_splits) THEN anchor
                    WHEN only_split IN (FROM open_splits) OR only_split = anchor THEN only_split
                    WHEN NOT is_guess OR anchor IS NOT NULL THEN $training
                END AS split
            FROM own LEFT JOIN claimed USING (group_id) LEFT JOIN earlier USING (group_id)
        )
        SELECT *, CASE WHEN split IS NULL THEN 'hash' WHEN split = only_split OR split = anchor THEN 'earlier'
            ELSE 'training' END AS reason
        FROM chosen
        """,
        splits=[split if split in settings.open_shares else settings.training for split in shares],
        ends=list(itertools.accumulate(shares.values()))[:-1],
        training=settings.training,
    )
    for split, share in settings.open_shares.items():
        if names.is_evaluation(split) and share < settings.former_shares.get(split, 0) and not settings.redeals:
            _give_up_share(database, split, share, settings.training)
    if settings.stratifies:
        _stratify(database, settings)
    database.run("UPDATE units SET split = hashed WHERE split IS NULL")
    for split in () if is_trial else settings.open_shares:
        _fill_if_empty(database, split)
    database.run("INSERT INTO assigned SELECT id, split, reason FROM free JOIN units USING (group_id)")


def _give_up_share(database: Database, split: str, share: float, training: str) -> None:
    """Moves groups into training until a split is down to its share. Each class loses the same proportion."""
    database.run(
        """
        UPDATE units SET split = $training, reason = 'training' WHERE group_id IN (
            WITH known AS (FROM units WHERE split IS NOT NULL),
            surplus AS (
                SELECT sum(size) FILTER (split = $split)
                    - $share * (sum(size) + (SELECT count(*) FROM members WHERE reason = 'frozen')) AS samples
                FROM known
            ),
            movable AS (
                SELECT *, cume_dist() OVER (PARTITION BY label ORDER BY point DESC, name) AS turn FROM known, surplus
                WHERE split = $split AND size < 2 * samples
                    AND group_id NOT IN (SELECT group_id FROM grouped JOIN members USING (id) WHERE fixed IS NOT NULL)
            )
            SELECT group_id FROM movable QUALIFY sum(size) OVER (ORDER BY turn, point DESC, name) - size / 2 < samples
        )
        """,
        split=split,
        share=share,
        training=training,
    )


def _stratify(database: Database, settings: SplitSettings) -> None:
    """Chooses splits for the groups that have none yet, so as to even out the classes.

    Only those groups are read out of the database. A sample with no object or value has the class ''.
    """
    classes, strata, shares = "list_distinct(labels)", "", settings.open_shares
    if settings.stratified_field:
        classes, strata = "[coalesce(value, '')]", "LEFT JOIN strata USING (id)"
    database.run(f"""
        CREATE VIEW classes AS
        SELECT units.name, split, hashed, unnest(coalesce(nullif({classes}, []), [''])) AS class
        FROM free JOIN units USING (group_id) {strata}
    """)
    counts = database.rows("SELECT class, split, count(*) FROM classes WHERE split IS NOT NULL GROUP BY ALL")
    found = database.stream("SELECT name, min(hashed), list(class) FROM classes WHERE split IS NULL GROUP BY name")
    new = [NewUnit(order.split_point(name), name, hashed, Counter(labels)) for name, hashed, labels in found]
    chosen = stratified(new, Counter({(label, split): count for label, split, count in counts}), shares)
    moves = ((one.name, chosen[one.name]) for one in new if chosen[one.name] != one.hashed_split)
    database.load_rows("stratified", dict.fromkeys(("name", "split"), pa.string()), moves)
    database.run("""
        UPDATE units SET split = stratified.split, reason = 'stratified' FROM stratified
        WHERE stratified.name = units.name
    """)


def _fill_if_empty(database: Database, split: str) -> None:
    """Gives an empty split a new group that another split can spare. In a small dataset, hashes may leave one empty."""
    query = "SELECT count(*) FROM (SELECT split FROM units UNION ALL SELECT split FROM assigned) WHERE split = $split"
    if not database.value(query, split=split):
        database.run(
            """
            UPDATE units SET split = $split WHERE group_id = (
                SELECT group_id FROM (SELECT *, count(*) OVER (PARTITION BY split) AS groups FROM units)
                WHERE reason IN ('hash', 'stratified') AND groups > 1 ORDER BY groups DESC, size, point, name LIMIT 1
            )
            """,
            split=split,
        )


def _place_withheld_samples(database: Database, settings: SplitSettings) -> None:
    """Gives each withheld sample the split that it last had. One with no image is matched by id, without extension."""
    database.run(
        """
        INSERT INTO assigned
        WITH faulty AS (
            SELECT id, sample_id, source_bytes, CASE WHEN is_sound_image THEN source_sha256 END AS image FROM examined
            WHERE status != 'written' AND claims = []
        ),
        found AS (
            SELECT id, split, 0 AS rank FROM faulty JOIN memory USING (sample_id)
            UNION ALL SELECT id, split, 1 FROM faulty JOIN memory ON source_sha256 = image
            UNION ALL SELECT id, split, 2 FROM (FROM faulty WHERE source_bytes IS NULL) AS faulty JOIN gone
            ON regexp_replace(faulty.sample_id, $extension, '') = regexp_replace(gone.sample_id, $extension, '')
        )
        SELECT id, arg_min(split, (rank, NOT is_training(split), split)), 'earlier' FROM found
        WHERE split IN (FROM open_splits UNION FROM frozen_splits) GROUP BY id
        UNION ALL SELECT id, $training, 'training' FROM pair_findings ANTI JOIN assigned USING (id)
        """,
        extension=names.EXTENSION_PATTERN,
        training=settings.training,
    )
