"""Finds the sample that each record of the current version has become, even if it was renamed or saved again.

The table `successors` pairs them one to one. A pair is made by the first of these that holds: the same file under the
same name; the same file; a near-duplicate under the same name; a near-duplicate; and the same name alone.
"""

from shardsmith.io.database import Database

_PATH = "source, path"
_STEPS = (
    (f"old JOIN new USING ({_PATH}, picture)", True),
    (
        """(SELECT *, row_number() OVER (PARTITION BY picture ORDER BY old_id) AS turn FROM old) AS old
        JOIN (SELECT *, row_number() OVER (PARTITION BY picture ORDER BY sample_id) AS turn FROM new) AS new
        USING (picture, turn)""",
        True,
    ),
    (
        f"""old JOIN new USING ({_PATH})
        SEMI JOIN lookalikes ON lookalikes.picture = new.picture AND other = old.picture""",
        True,
    ),
    (
        """(
            SELECT DISTINCT ON (old_id) * FROM (
                SELECT DISTINCT ON (id) id, sample_id, old_id, distance FROM new
                JOIN lookalikes USING (picture) JOIN old ON other = old.picture WHERE is_sure
                ORDER BY id, distance, old_id
            ) ORDER BY old_id, distance, sample_id
        )""",
        True,
    ),
    (f"old JOIN new USING ({_PATH})", False),
)


def find_successors(database: Database) -> None:
    """Makes the table `successors`. Needs `renamed`, with the new name of each of the current version's sources."""
    database.run("""
        CREATE TABLE successors (old_id TEXT, id BIGINT, is_same_picture BOOLEAN);
        CREATE VIEW old_records AS FROM old_samples WHERE status = 'written';
    """)
    for pairs, is_same_picture in _STEPS:
        database.run(f"""
            INSERT INTO successors
            WITH old AS (
                SELECT sample_id AS old_id, name AS source, substr(sample_id, length(old_records.source) + 2) AS path,
                    picture_of(source_sha256) AS picture
                FROM old_records LEFT JOIN renamed USING (source) ANTI JOIN successors ON old_id = sample_id
            ),
            new AS (
                SELECT id, sample_id, source, substr(sample_id, length(source) + 2) AS path, picture
                FROM candidates ANTI JOIN successors USING (id)
            )
            SELECT old_id, id, {is_same_picture} FROM {pairs}
        """)
        left = "SELECT least((SELECT count(*) FROM old_records), (SELECT count(*) FROM candidates)) - count(*)"
        if not database.value(f"{left} FROM successors"):
            break
