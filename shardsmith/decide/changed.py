"""Measures how the samples that remain from the current version have changed, for `max_changed` and for `freeze`.

A label or a box counts as changed only if it differs both as the source gives it and as it is written. So neither a
change of the config counts, nor another format for the same labels. A correction counts as part of the source.
"""

from collections import Counter

import numpy as np
import pyarrow as pa

from shardsmith.decide.measures import EXAMPLES, Measurement, Slack, examples_in, worst
from shardsmith.images import signatures
from shardsmith.io.database import Database
from shardsmith.prepare import settings
from shardsmith.strings.text import counted, quoted, some
from shardsmith.tasks.registry import task_named
from shardsmith.versions.pairs import Side, load_objects
from shardsmith.versions.summary import Summary

_SAME_PICTURE = 0.3  # The greatest distance between the signatures of a picture and of itself, saved again.
_SAME_EDGE = 0.01  # How far an unmoved edge may shift, as a share of the image's side. At least 1.5 pixels.
_MOST_OF_A_CLASS = 0.8
_KINDS = {
    "label": "a label differs",
    "upside down": "the boxes are flipped from top to bottom",
    "mirrored": "the boxes are flipped from left to right",
    "picture": "the picture is another, or is turned",
    "count": "the number of objects differs",
    "box": "a box has moved",
    "detail": "a mask, a keypoint or a flag differs",
    "text": "a caption differs",
    "saved again": "the picture was saved again",
}
_EDGES = ("xmin", "ymin", "xmax", "ymax")


def find_changed(database: Database, old: Side, new: Side) -> None:
    """Makes the view `remaining`, and the table `changed`, in which each sample has a `kind` from `_KINDS`.

    If any sample's content differs, it also makes the table `relabelled`.
    """
    database.run("""
        CREATE VIEW remaining AS
        SELECT id, new.sample_id, new.source, new.split, new.part, new.width, new.height, new.source_sha256 AS image,
            old_id, old.split AS old_split, old.part AS old_part, old.width AS old_width, old.height AS old_height,
            old.source_sha256 AS old_image, old.annotation IS NOT NULL AS was_labelled,
            old.content_xxh3 AS old_content, new.content_xxh3 AS content,
            old.details_xxh3 IS DISTINCT FROM new.details_xxh3 AS has_other_details
        FROM successors JOIN old_records AS old ON old.sample_id = old_id JOIN decided AS new USING (id)
        WHERE new.status = 'written';
        CREATE TABLE differing AS FROM remaining WHERE old_content IS DISTINCT FROM content;
    """)
    if not database.value("SELECT count(*) FROM differing"):
        database.run("CREATE TABLE changed AS SELECT *, '' AS kind FROM differing")
        return
    _compare_objects(database, old, new)
    _compare_pictures(database)
    read_alike = settings.read_alike(old.summary, new.summary)
    old_labels, new_labels = (list(settings.for_labels(side.summary.config).values()) for side in (old, new))
    if task_named(new.summary.task).has_class_mask and old_labels != new_labels:
        # A mask's objects are its classes after the config has merged or dropped some, so only its details compare.
        database.run("DELETE FROM relabelled; UPDATE compared SET has_other_count = false")
    database.run(f"""
        CREATE TABLE changed AS FROM (
            SELECT differing.*, CASE
                WHEN image != old_image AND id NOT IN (FROM saved_again) THEN 'picture'
                WHEN NOT was_labelled OR id IN (FROM excused) THEN NULL
                WHEN has_other_count THEN 'count'
                WHEN has_other_box AND is_upside_down THEN 'upside down'
                WHEN has_other_box AND is_mirrored THEN 'mirrored'
                WHEN has_other_box THEN 'box'
                WHEN id IN (SELECT id FROM relabelled) THEN 'label'
                WHEN has_other_details AND old_content IS NOT NULL AND {read_alike} AND image = old_image
                    THEN '{"detail" if task_named(new.summary.task).has_classes else "text"}'
                WHEN image != old_image THEN 'saved again'
            END AS kind
            FROM differing LEFT JOIN compared USING (id)
        ) WHERE kind IS NOT NULL
    """)


def _compare_objects(database: Database, old: Side, new: Side) -> None:
    """Makes the tables `compared`, by sample, and `relabelled`, by object. Objects are paired in box order."""
    for side in (old, new):
        load_objects(database, side)
        classes = ((one.name, one.id) for one in side.summary.classes)
        database.load_rows(f"{side.name}_classes", {"label": pa.string(), "class_id": pa.int64()}, classes)
    objects = """
        SELECT id, '{1}' AS side, label, class_id, object_index, correction,
            CASE WHEN correction LIKE '%relabel%' THEN label ELSE coalesce(raw_label, label) END AS raw_label,
            NOT dropped AS is_kept, [raw_xmin, raw_ymin, raw_xmax, raw_ymax] AS raw, area,
            xmin / {0}width AS xmin, ymin / {0}height AS ymin, xmax / {0}width AS xmax, ymax / {0}height AS ymax
        FROM differing JOIN {1}_objects AS objects ON objects.part = differing.{0}part AND objects.sample_id = {2}
        LEFT JOIN {1}_classes USING (label)
    """
    old_objects, new_objects = objects.format("old_", "old", "old_id"), objects.format("", "new", "differing.sample_id")
    tolerance = f"greatest({_SAME_EDGE}, 1.5 / least(width, height))"
    database.run(f"""
        CREATE TABLE paired_objects AS
        WITH both_sides AS (
            SELECT *, min(side) OVER own = max(side) OVER own AS is_unshared
            FROM ({old_objects} UNION ALL {new_objects})
            WINDOW own AS (PARTITION BY id, raw, raw_label)
        ),
        ordered AS (
            SELECT *, row_number() OVER (PARTITION BY id, side ORDER BY raw, area, is_unshared, raw_label) AS turn
            FROM both_sides
        )
        SELECT id, old, new, {tolerance} AS tolerance, image != old_image AS is_other_file
        FROM (FROM ordered WHERE side = 'old') AS old
        FULL JOIN (FROM ordered WHERE side = 'new') AS new USING (id, turn)
        JOIN differing USING (id);

        CREATE TABLE compared AS
        SELECT id,
            (count(old.id) != count(new.id) OR count(old.correction) != count(new.correction))
                AND count(*) FILTER (old.is_kept) != count(*) FILTER (new.is_kept)
                AS has_other_count,
            bool_or(old.raw != new.raw OR old.correction IS DISTINCT FROM new.correction OR is_other_file) AND bool_or(
                greatest({", ".join(f"abs(old.{edge} - new.{edge})" for edge in _EDGES)}) > tolerance
            ) AS has_other_box,
            abs(avg(old.ymin + new.ymax) - 1) < min(tolerance) AND abs(avg(old.xmin - new.xmin)) < min(tolerance)
                AS is_upside_down,
            abs(avg(old.xmin + new.xmax) - 1) < min(tolerance) AND abs(avg(old.ymin - new.ymin)) < min(tolerance)
                AS is_mirrored,
            list_sort(list(old.label)) = list_sort(list(new.label)) AS has_same_labels,
            list_sort(list(old.label) FILTER (old.is_kept)) IS NOT DISTINCT FROM
                list_sort(list(new.label) FILTER (new.is_kept)) AS keeps_its_labels
        FROM paired_objects GROUP BY id;

        CREATE TABLE excused AS SELECT id FROM differing LEFT JOIN compared USING (id)
        WHERE sample_id IN (FROM intended) OR keeps_its_labels AND sample_id IN (FROM taken_over);

        CREATE TABLE relabelled AS
        SELECT id, old.label AS former, new.label AS label FROM paired_objects JOIN compared USING (id)
        WHERE old.label != new.label AND old.raw_label != new.raw_label AND old.class_id IS DISTINCT FROM new.class_id
            AND old.is_kept AND has_other_count IS NOT TRUE
            AND id NOT IN (FROM excused)
            -- Where boxes have moved, they may have been paired wrongly.
            AND NOT (has_same_labels AND has_other_box IS TRUE);
    """)


def _compare_pictures(database: Database) -> None:
    """Makes the table `saved_again`, of the samples whose image file differs but shows the same picture.

    A mirrored or turned picture is not in it, since its boxes may not fit.
    """

    def alike(batch: pa.Table) -> pa.Table:
        old, new = (signatures.unit_vectors(signatures.array_of(batch[name])) for name in ("old", "new"))
        return batch.select(["id"]).filter(np.linalg.norm(old - new, axis=1) <= _SAME_PICTURE)

    pairs = database.batches("""
        SELECT DISTINCT ON (id) id, memory.signature AS old, examined.signature AS new
        FROM differing JOIN examined USING (id) JOIN memory ON memory.source_sha256 = old_image
        WHERE image != old_image AND old IS NOT NULL AND new IS NOT NULL
    """)
    database.load("saved_again", pa.schema({"id": pa.int64()}), map(alike, pairs))


def measure_changed(database: Database, slack: Slack) -> Measurement | None:
    """The share of changed samples in the source, split or class that does worst.

    Pictures that were only saved again count only if most were.
    """
    has_sources = database.value("SELECT count(DISTINCT source) > 1 FROM remaining")
    keys = ["split", "'source ' || source", *["split || ' of source ' || source"] * has_sources]
    keyed = f"SELECT *, unnest([{', '.join(keys)}]) AS key FROM"
    wholes = dict(database.rows(f"SELECT key, count(*) FROM ({keyed} remaining) GROUP BY ALL ORDER BY key"))
    counts = database.rows(f"SELECT key, kind, count(*) FROM ({keyed} changed) GROUP BY ALL ORDER BY 3 DESC, 1, 2")
    counts = [row for row in counts if row[1] != "saved again" or 2 * row[2] > wholes[row[0]]]
    parts = Counter[str]()
    for key, _, count in counts:
        parts[key] += count
    advice = "Look at them with `shardsmith diff`, and check the list of classes and the exporter's settings"
    all_relabelled = {key for key, kind, count in counts if kind == "label" and count == wholes[key] > 2}
    wholes = {
        key: whole
        for key, whole in wholes.items()
        if key in all_relabelled or not slack.excuses_changes(parts[key], whole)
    }
    found = worst(parts, wholes, "remaining samples of {} have changed", advice)
    if not counts:
        return found
    if (by_class := _most_relabelled_class(database, slack)) and by_class[0] > (found.measured if found else 0):
        share, name = by_class
        among = "id IN (SELECT id FROM relabelled WHERE former = $key)"
        found = Measurement(share, f"The class {quoted(name)} has been relabelled", advice, name)
        kinds = {"label": 1}
    elif found and found.measured:
        among = f"id IN (SELECT id FROM ({keyed} changed) WHERE key = $key)"
        kinds = {kind: count for key, kind, count in counts if key == found.key}
    else:
        return found
    patterns = [
        pattern
        for kind, count in kinds.items()
        for pattern in (
            _label_patterns(database, among, found.key) if kind == "label" else [f"{_KINDS[kind]} in {count:,}"]
        )
    ]
    examples = database.rows(
        f"""
        SELECT sample_id, kind, min((former, label)) FROM changed LEFT JOIN relabelled USING (id)
        WHERE {among} AND list_contains($kinds, kind) GROUP BY ALL ORDER BY sample_id LIMIT {EXAMPLES}
        """,
        key=found.key,
        kinds=list(kinds),
    )
    return found._replace(
        fact=f"{found.fact} ({some(patterns, 4)})",
        examples=examples_in(
            (name, "{} became {}".format(*labels) if kind == "label" else _KINDS[kind])
            for name, kind, labels in examples
        ),
    )


def _most_relabelled_class(database: Database, slack: Slack) -> tuple[float, str] | None:
    """The highest share of a class's samples that were relabelled, and that class. None unless most were.

    Two swapped lines in a long list of classes touch few samples, but nearly all those of their classes.
    """
    found = database.rows(f"""
        SELECT relabelled / samples AS share, former
        FROM (SELECT former, count(DISTINCT id) AS relabelled FROM relabelled GROUP BY ALL) JOIN (
            SELECT label AS former, count(DISTINCT id) AS samples FROM remaining
            JOIN old_objects ON old_objects.part = old_part AND old_objects.sample_id = old_id
            WHERE NOT dropped AND label IN (SELECT former FROM relabelled) GROUP BY ALL
        ) USING (former)
        WHERE share >= {_MOST_OF_A_CLASS} AND relabelled > {slack.few} ORDER BY share DESC, samples DESC, former LIMIT 1
    """)
    return (found[0][0], found[0][1]) if found else None


def _label_patterns(database: Database, among: str, key: str) -> list[str]:
    """Phrases such as `heron became plover in 30 of 30`. They count objects in the splits of the samples in `among`."""
    found = database.rows(
        f"""
        WITH splits AS (SELECT DISTINCT source, split FROM changed WHERE {among}),
        totals AS (
            SELECT label AS former, count(*) AS total FROM remaining SEMI JOIN splits USING (source, split)
            JOIN old_objects ON old_objects.part = old_part AND old_objects.sample_id = old_id
            WHERE NOT dropped GROUP BY ALL
        )
        SELECT former, label, count(*) AS objects, total FROM relabelled JOIN totals USING (former)
        SEMI JOIN (FROM changed SEMI JOIN splits USING (source, split)) USING (id) GROUP BY ALL
        ORDER BY objects DESC, former, label LIMIT 1000
        """,
        key=key,
    )
    return [f"{former} became {label} in {count:,} of {total:,}" for former, label, count, total in found]


def measure_frozen(database: Database, old: Side, new: Summary, frozen: list[str]) -> Measurement:
    """Counts every difference in the frozen splits, whatever its cause. Renaming a file does not count."""
    # Earlier formats have no digest of a sample's content, so for them only a change in the source is seen.
    database.run(
        """
        CREATE TABLE thawed AS
        WITH kept AS (FROM remaining WHERE split = old_split)
        SELECT sample_id, 'it is new in ' || split AS message FROM decided
        WHERE status = 'written' AND list_contains($frozen, split) AND id NOT IN (SELECT id FROM kept)
        UNION ALL SELECT sample_id, 'it is no longer in ' || split FROM old_records
        WHERE list_contains($frozen, split) AND sample_id NOT IN (SELECT old_id FROM kept)
        UNION ALL SELECT sample_id, CASE WHEN image != old_image THEN 'its image differs' ELSE 'its labels differ' END
        FROM kept WHERE list_contains($frozen, split)
            AND coalesce(old_content != content, id IN (SELECT id FROM changed))
        """,
        frozen=[split for split in frozen if not is_same_split(old.summary, new, split)],
    )
    count = database.value("SELECT count(*) FROM thawed")
    return Measurement(
        count,
        f"{counted(count, 'sample')} of the frozen {' or '.join(frozen)} would be added, removed or changed",
        "Scores on it would no longer compare with earlier ones. Undo the change in the source or the config",
        examples=examples_in(database.rows(f"FROM thawed ORDER BY ALL LIMIT {EXAMPLES}")),
    )


def is_same_split(old: Summary, new: Summary, split: str) -> bool:
    return split in old.split_digests and old.split_digests[split] == new.split_digests.get(split)
