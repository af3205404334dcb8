"""Turns the embeddings of a version's pictures and labels into suspects."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardsmith.audit.cache import Vectors
from shardsmith.audit.items import column
from shardsmith.audit.labels import score_labels
from shardsmith.audit.neighbours import NEIGHBOURS, Neighbours, nearest, outlier_scores, related_within
from shardsmith.decide.relatives import components
from shardsmith.io.database import Database
from shardsmith.versions.assessments import SIMILAR, SUSPECTS

LISTED_FROM = 0.2
"""A label is a suspect if its probability of being wrong is at least this."""

_LEAST_GROUPS = 5


def find_suspects(database: Database, pictures: Vectors, labels: Vectors) -> tuple[pa.Table, list[str]]:
    """Returns the suspects and notes for the user. It also creates the table `neighbours`, for `similar_pictures`."""
    every, notes = np.arange(len(pictures)), []
    neighbours = nearest(pictures, every, every, NEIGHBOURS)
    reach = related_within(neighbours)
    rows, places = np.nonzero(neighbours.others >= 0)
    _load(
        database,
        "neighbours",
        id=rows,
        other=neighbours.others[rows, places],
        distance=neighbours.distances[rows, places],
    )
    is_outlier = (scores := outlier_scores(neighbours)) > 0.5
    _load(database, "outliers", id=every[is_outlier], score=scores[is_outlier])
    _find_related(database, pictures, reach)
    groups = picture_groups(neighbours, _tied(database))[column(database, "SELECT picture FROM labels ORDER BY id")]
    wrong, suggested = np.zeros(0), np.zeros(0, np.int32)
    if len(np.unique(groups)) >= _LEAST_GROUPS:
        wrong, suggested = score_labels(labels, column(database, "SELECT class FROM labels ORDER BY id"), groups)
    elif len(labels):
        notes.append(f"No label was judged, since that takes {_LEAST_GROUPS} groups of pictures that are not related.")
    listed = np.flatnonzero(wrong >= LISTED_FROM)
    _load(database, "doubted", id=listed, score=wrong[listed], suggested=suggested[listed])
    found = database.table(f"""
        SELECT {", ".join(SUSPECTS.names)} FROM (
            SELECT picture AS id, object_index, 'label-suspect' AS rule, score, label, name AS suggested_label,
                'it looks like ' || name AS message, box[1] AS xmin, box[2] AS ymin, box[3] AS xmax, box[4] AS ymax
            FROM doubted JOIN labels USING (id)
            JOIN (SELECT DISTINCT class AS suggested, label AS name FROM labels) USING (suggested)
            UNION ALL BY NAME
            SELECT *, 'image-outlier' AS rule, 'it looks like nothing else in the dataset' AS message, NULL AS run
            FROM outliers
            UNION ALL BY NAME
            SELECT related.id, score, 'related-suspect' AS rule, twin.sample_id AS twin_id,
                format('it may show the same scene as {{}} in {{}}', twin.sample_id, twin.split) AS message
            FROM related JOIN pictures AS twin ON twin.id = other
        ) JOIN pictures USING (id) ORDER BY score DESC, sample_id, object_index
    """)
    return found.cast(SUSPECTS), notes


def similar_pictures(database: Database) -> Iterator[tuple[str, pa.Table]]:
    """For each part of the manifest, the neighbours of its pictures."""
    pages = database.pages("""
        SELECT dense_rank() OVER (ORDER BY own.part) AS page, own.part, own.sample_id, twin.sample_id AS other_id,
            twin.part AS other_part, 1 - distance AS similarity
        FROM neighbours JOIN pictures AS own USING (id) JOIN pictures AS twin ON twin.id = other
        ORDER BY page, own.id, distance, other
    """)
    for _, page in pages:
        yield f"similar/{page['part'][0].as_py()}", page.drop_columns("part").cast(SIMILAR)


def picture_groups(neighbours: Neighbours, tied: np.ndarray) -> np.ndarray:
    """A group number for each picture. Pictures of one scene share a group, and so do the `tied` pairs.

    If that would put most of the pictures in one group, only the `tied` pairs count.
    """
    count, reach = len(neighbours.others), related_within(neighbours)
    rows, places = np.nonzero(neighbours.distances <= np.minimum(reach[:, None], reach[neighbours.others]))
    groups = components(np.hstack([tied, [rows, neighbours.others[rows, places]]]), count)
    return groups if np.bincount(groups).max() <= count / 2 else components(tied, count)


def _tied(database: Database) -> np.ndarray:
    """The pairs of pictures that are copies, or in one `split_group`."""
    pairs = database.table("""
        SELECT id, min(id) OVER (PARTITION BY key) AS first FROM pictures
        UNION ALL SELECT id, min(id) OVER (PARTITION BY split_group) FROM pictures WHERE split_group IS NOT NULL
    """)
    return np.array([one.to_numpy() for one in pairs.columns])


def _find_related(database: Database, pictures: Vectors, reach: np.ndarray) -> None:
    asked, training = (
        column(database, f"SELECT id FROM pictures WHERE is_evaluation = {one}") for one in (True, False)
    )
    others, distances = (one[:, 0] for one in nearest(pictures, asked, training, 1))
    limits = np.maximum(np.minimum(reach[asked], reach[others]), 1e-6)
    found = distances <= limits
    _load(database, "related", id=asked[found], other=others[found], score=1 - distances[found] / limits[found] / 2.0)


def _load(database: Database, name: str, **columns: np.ndarray) -> None:
    database.load(name, (table := pa.table(columns)).schema, [table])
