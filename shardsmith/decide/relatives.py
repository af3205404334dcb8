"""Finds the samples that are related, and chains them into groups.

The table `ties` has a row for each sample of each tie. A tie has one `relation`, and a `key` that its samples share.
A sample that a rule has withheld is nobody's relative, since its file may be empty, an error page or a placeholder.
"""

import numpy as np
import pyarrow as pa

from shardsmith.decide.frames import frame_links
from shardsmith.decide.near_duplicates import NEAR, SAME, near_duplicates, reach
from shardsmith.decide.search import MATCHES, Matches, SearchSpec, State
from shardsmith.images import signatures
from shardsmith.io import storage
from shardsmith.io.database import Database
from shardsmith.io.parquet import read_table
from shardsmith.io.scratch import Job, RunJob, read_result, save_pages
from shardsmith.prepare.spec import BuildSpec
from shardsmith.strings import names

_MOST_SIBLINGS = 100  # More files with one stem have only a common name, such as `image.jpg`.
# Roboflow's `photo_jpg.rf.<hash>.jpg`, also if it was uploaded again, and Augmentor's `x_original_photo.jpg_<uuid>`.
_SIBLING = r"([^/]+?)(?:\.rf\.[[:alnum:]]{6,}|[_-]rf[_-][[:xdigit:]]{32})[^/]*$"
_AUGMENTED = r"_original_([^/]+)_[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\.\w+$"
_KEY = pa.uint64()


def find_relatives(database: Database, spec: BuildSpec, run: RunJob) -> None:
    """Makes the tables `candidates` and `ties`.

    It also makes those that relate the samples to the memory: `gone`, `lookalikes`, `earlier_frames` and `alone`.
    """
    _find_candidates(database, spec)
    database.load("matches", MATCHES, ())
    database.load_rows("frames", {"id": pa.int64(), "next": pa.int64()}, ())
    database.run("CREATE TABLE earlier_frames (id BIGINT, former_id TEXT, split TEXT, was_trained BOOLEAN)")
    # Where every sample is for training, no relation can matter.
    is_needed = bool(spec.splits.shares) or database.value(
        "SELECT count(*) FROM candidates WHERE NOT is_training(claim)"
    )
    pictures = _search(database, spec, run) if is_needed else 0
    if is_needed:
        _find_frames(database)
    _judge_matches(database, pictures)
    database.run(f"""
        CREATE TABLE alone AS SELECT DISTINCT picture FROM candidates
        WHERE {bool(is_needed)} AND picture NOT IN (SELECT unnest([picture, other]) FROM matches);
        CREATE TABLE ties AS
        WITH shared AS (
            SELECT id, 'copy' AS relation, picture AS key FROM candidates
            UNION ALL SELECT id, 'sibling', md5_number_lower(sibling) FROM candidates WHERE sibling IS NOT NULL
            UNION ALL SELECT id, 'group', md5_number_lower(split_group) FROM candidates WHERE split_group IS NOT NULL
        )
        FROM shared SEMI JOIN (SELECT relation, key FROM shared GROUP BY ALL HAVING count(*) > 1) USING (relation, key)
        UNION ALL SELECT id, CASE WHEN distance <= {SAME} THEN 'near-duplicate' ELSE 'similar' END, key
        FROM (SELECT rowid::UBIGINT AS key, distance, unnest([picture, other]) AS picture FROM near_pairs)
        JOIN candidates USING (picture)
        UNION ALL SELECT unnest([id, next]), 'frame', rowid::UBIGINT FROM frames;
        DROP TABLE matches;
    """)


def find_groups(database: Database) -> None:
    """Makes the view `grouped`, which is `candidates` with each one's `group_id`, for the ties as they now are."""
    edges = [np.zeros((2, 0), np.int64)]
    query = "SELECT id, min(id) OVER (PARTITION BY relation, key) AS first FROM ties QUALIFY id != first"
    edges += [np.array([batch["id"].to_numpy(), batch["first"].to_numpy()]) for batch in database.batches(query)]
    ids, ends = np.unique(np.concatenate(edges, axis=1), return_inverse=True)
    if database.has_loaded("roots"):
        database.drop("roots")
    roots = pa.table({"id": ids, "root": ids[components(ends.reshape(2, -1), len(ids))]})
    database.load("roots", roots.schema, [roots])
    database.run("""
        CREATE OR REPLACE VIEW grouped AS
        SELECT candidates.*, coalesce(root, id) AS group_id FROM candidates LEFT JOIN roots USING (id)
    """)


def components(edges: np.ndarray, count: int) -> np.ndarray:
    """For each node of a graph, the least node of its connected component."""
    roots = np.arange(count)
    while (edges := (ends := roots[edges])[:, ends[0] != ends[1]]).size:
        np.minimum.at(roots, edges.max(axis=0), edges.min(axis=0))
        while not np.array_equal(above := roots[roots], roots):
            roots = above
    return roots


def _find_candidates(database: Database, spec: BuildSpec) -> None:
    # In class folders, equal stems under two classes are two pictures.
    folder = "regexp_extract(without_splits(path), '([^/]*)/[^/]*$', 1)" if spec.rules.task.has_one_label else "''"
    database.run(f"""
        CREATE MACRO without_splits(path) AS regexp_replace('/' || path, '{names.SPLIT_FOLDER_PATTERN}', '/', 'g');
        -- Unrelated exports each have a picture called `1`, so a short number counts only within its source.
        CREATE MACRO scoped(source, stem) AS
            CASE WHEN regexp_matches(stem, '^[0-9]{{1,6}}([_-][[:alpha:]]+)?$') THEN source || ' ' ELSE '' END || stem;
        CREATE MACRO sibling_of(source, path) AS CASE
            WHEN contains(path, 'rf') AND regexp_matches(path, '{_SIBLING}')
                THEN 'sibling ' || {folder} || '/' || scoped(source, regexp_extract(path, '{_SIBLING}', 1))
            WHEN contains(path, '_original_') THEN 'sibling ' || nullif(regexp_extract(path, '{_AUGMENTED}', 1), '')
        END;
        CREATE TABLE candidates AS
        SELECT id, sample_id, source, source_sha256, picture_of(source_sha256) AS picture, claims[1] AS claim,
            sibling_of(source, substr(sample_id, length(source) + 2)) AS sibling,
            'group ' || split_group AS split_group
        FROM examined WHERE status = 'written';
        UPDATE candidates SET sibling = NULL
        WHERE sibling IN (SELECT sibling FROM candidates GROUP BY ALL HAVING count(*) > {_MOST_SIBLINGS});
        CREATE VIEW absent_rows AS FROM memory ANTI JOIN candidates USING (source_sha256);
    """)
    # `split_group` is one of Python's patterns, so Python matches it.
    former = database.stream("SELECT DISTINCT filename FROM absent_rows") if spec.splits.group else ()
    groups = ((name, spec.splits.group_of(name)) for [name] in former)
    database.load_rows("former_groups", dict.fromkeys(("filename", "split_group"), pa.string()), groups)
    database.run(f"""
        CREATE TABLE gone AS
        SELECT source_sha256, picture_of(source_sha256) AS picture, sample_id, split, was_trained,
            sibling_of(split_part(sample_id, '/', 1), substr(sample_id, strpos(sample_id, '/') + 1)) AS sibling,
            'group ' || {"field_group" if spec.splits.group_field else "split_group"} AS split_group
        FROM absent_rows LEFT JOIN former_groups USING (filename)
    """)


def _search(database: Database, spec: BuildSpec, run: RunJob) -> int:
    """Fills the table `matches`. Returns the number of the sources' pictures that have a signature."""
    database.run(f"""
        CREATE TABLE searched AS
        SELECT picture_of(source_sha256) AS picture,
            CASE WHEN source_sha256 IN (
                SELECT source_sha256 FROM memory
                WHERE is_alone AND {bool(spec.previous and spec.previous.has_same_code)}
            ) THEN {State.ALONE} ELSE {State.NEW} END AS state,
            min(signature) AS signature
        FROM examined WHERE status = 'written' AND signature IS NOT NULL GROUP BY source_sha256
        UNION ALL SELECT picture_of(source_sha256),
            CASE WHEN bool_or(was_trained) THEN {State.GONE_FROM_TRAINING} ELSE {State.GONE} END, min(signature)
        FROM absent_rows WHERE signature IS NOT NULL GROUP BY source_sha256
    """)
    counts = dict(database.rows("SELECT state, count(*) FROM searched GROUP BY ALL"))
    new, total, folder = counts.get(State.NEW, 0), sum(counts.values()), f"{spec.scratch}/pictures"
    if new and total > 1:
        pages = save_pages(folder, enumerate(database.batches("FROM searched")))
        run(Job("compare", SearchSpec(pages, folder), total, 0, effort=1 + new // 10 + total // 100))
        found = read_result(Matches, folder).files
        database.load("matches", MATCHES, storage.read_ahead(read_table, found, remote=not storage.is_local(folder)))
    database.run("DROP TABLE searched")
    return int(new + counts.get(State.ALONE, 0))


def _judge_matches(database: Database, pictures: int) -> None:
    """Makes the table `near_pairs` of near-duplicates, and `lookalikes`, in which the `other` picture is gone."""
    # Distances are rounded, so that the last digits of a machine's arithmetic do not decide the order.
    matches = database.stream("""
        SELECT least(picture, other), greatest(picture, other), round(min(distance), 4) AS length FROM matches
        WHERE other NOT IN (SELECT picture FROM gone) GROUP BY 1, 2 ORDER BY length, 1, 2
    """)
    verdict = near_duplicates(matches, pictures)
    database.load_rows("near_pairs", {"picture": _KEY, "other": _KEY, "distance": pa.float64()}, verdict.pairs)
    crowded = ((picture, spacing, reach(spacing)) for picture, spacing in verdict.spacings.items())
    database.load_rows("crowded", {"picture": _KEY, "spacing": pa.float64(), "reach": pa.float64()}, crowded)
    database.run(f"""
        CREATE TABLE lookalikes AS
        SELECT picture, other, distance, distance <= coalesce(reach, {NEAR}) AS is_sure
        FROM (
            SELECT picture, other, round(min(distance), 4) AS distance FROM matches
            WHERE other IN (SELECT picture FROM gone) GROUP BY ALL
        ) LEFT JOIN crowded USING (picture)
        QUALIFY is_sure OR distance <= least(spacing, {NEAR})
            AND row_number() OVER (PARTITION BY picture ORDER BY distance, other) = 1
    """)


def _find_frames(database: Database) -> None:
    """Fills the table `frames`, and `earlier_frames` with the new frames of videos whose other frames are gone."""
    present = "SELECT id, sample_id, signature FROM examined WHERE status = 'written'"
    ids, links = _frames_among(database, present)
    frames = pa.table({"id": ids[links], "next": ids[links + 1]})
    database.load("frames", frames.schema, [frames])
    database.run("""
        CREATE TABLE gone_frames AS SELECT -row_number() OVER (ORDER BY sample_id, source_sha256) AS id, *
        FROM absent_rows ANTI JOIN candidates USING (sample_id)
    """)
    if database.value("SELECT count(*) FROM gone_frames"):
        ids, links = _frames_among(database, f"{present} UNION ALL SELECT id, sample_id, signature FROM gone_frames")
        videos = np.cumsum(np.diff(links, prepend=-2) > 1)
        members = pa.table({"id": ids[np.concatenate([links, links + 1])], "video": np.tile(videos, 2)})
        database.load("videos", members.schema, [members])
        database.run("""
            INSERT INTO earlier_frames SELECT DISTINCT id, former_id, split, was_trained
            FROM videos JOIN candidates USING (id) ANTI JOIN memory USING (source_sha256) JOIN (
                SELECT video, min(sample_id) AS former_id, split, was_trained
                FROM videos JOIN gone_frames USING (id) GROUP BY ALL
            ) USING (video)
        """)


def _frames_among(database: Database, pictures: str) -> tuple[np.ndarray, np.ndarray]:
    """The pictures' ids in name order, and the indexes of those whose next picture is a neighbouring frame.

    Names are sorted by their numbers, and without the folders of their splits.
    """
    ids = [np.zeros(0, np.int64)]

    def signatures_of(batch: pa.Table) -> np.ndarray:
        ids.append(batch["id"].to_numpy())
        return signatures.array_of(batch["signature"])

    # Each run of digits gets twelve zeros in front, and is then cut to its last twelve digits.
    in_order = database.batches(rf"""
        SELECT id, signature FROM ({pictures}) WHERE signature IS NOT NULL
        ORDER BY split_part(sample_id, '/', 1), regexp_replace(
            regexp_replace(without_splits(sample_id), '\d+', '000000000000\0', 'g'), '0*(\d{{12,}})', '\1', 'g'
        ), sample_id, signature
    """)
    links = frame_links(map(signatures_of, in_order))
    return np.concatenate(ids), links
