"""Tells how the records of two builds differ. A sample has changed if its content has, whichever release wrote it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

from shardsmith.io.database import Database, temporary_database
from shardsmith.io.parquet import dicts_in
from shardsmith.model.fields import is_dropped
from shardsmith.model.samples import FLAGS
from shardsmith.records import manifest, order
from shardsmith.records.manifest import EDGES
from shardsmith.versions.differences import Row, box_of, differences, field_differences
from shardsmith.versions.pairs import (
    FieldsById,
    Side,
    join_samples,
    load_manifest,
    load_objects,
    manifest_side,
    match_sources,
)
from shardsmith.versions.summary import Change, Changes, Summary, ValueChange

_KINDS: tuple[Literal["added", "removed", "moved", "changed"], ...] = ("added", "removed", "moved", "changed")
_ASPECTS = ("object", "label", "box", "flag", "outline", "caption")
_MOST_VALUES = 20
_EXAMPLES = 5
_APPLIED = '"outcome":"applied"'


class Located(NamedTuple):
    """A change, with the part of each manifest that has the sample, whether or not it is written."""

    change: Change
    old_part: str | None
    new_part: str | None


def changes_between(old: Summary | None, new: Summary) -> Iterator[Change]:
    """Yields the added, removed, moved and changed samples, each kind in the order of the sample ids."""
    return (one.change for one in located_changes(old, new))


def located_changes(old: Summary | None, new: Summary) -> Iterator[Located]:
    with temporary_database() as database:
        (old_parts, old_fault), (new_parts, new_fault) = (
            load_manifest(database, *one) for one in (("old", old), ("new", new))
        )
        if fault := old_fault or new_fault:
            raise fault
        before, after = manifest_side("old", old, old_parts) if old else None, manifest_side("new", new, new_parts)
        match_sources(database, old, new, "new_samples")
        join_samples(database)
        _find_changes(database, before, after)
        for change, *parts in _described(database, "changes", before, after):
            names = (None if at is None else own[at] for at, own in zip(parts, (old_parts, new_parts), strict=True))
            yield Located(change, *names)


def summed(database: Database, old: Side, new: Side) -> Changes:
    """Counts the changes among the samples that `join_samples` has paired, with a few examples of each kind."""
    _find_changes(database, old, new)
    counts = database.rows("SELECT kind, count(*) FROM changes GROUP BY kind")
    first = f"(FROM changes QUALIFY row_number() OVER (PARTITION BY kind ORDER BY sample_id) <= {_EXAMPLES})"
    examples = [change for change, _, _ in _described(database, first, old, new)] if counts else []
    return Changes(since=str(old.summary.version), examples=examples, **{_KINDS[kind]: count for kind, count in counts})


def counted_changes(since: str, changes: Iterable[Change], most: int | None) -> Changes:
    """Counts the changes, and keeps up to `most` of each kind as examples, or all if it is None."""
    counts: Counter[str] = Counter()
    examples = []
    for change in changes:
        counts[change.kind] += 1
        examples += [change] if most is None or counts[change.kind] <= most else []
    return Changes(since=since, examples=examples, **counts)


def record_options(summary: Summary) -> object:
    """The options that decide which features the records have, as one value to compare."""
    return summary.task, summary.masks, summary.keypoints, summary.oriented, summary.config["output"]["profile"]


def _find_changes(database: Database, old: Side | None, new: Side) -> None:
    """Makes the table `changes`. Its `kind` is an index into `_KINDS`."""
    differs = "coalesce(old_content != new_content, old_record != new_record)"
    generations = database.rows("""
        SELECT any_value(content_xxh3) IS NULL FROM old_samples WHERE status = 'written' HAVING count(*) > 0
        UNION SELECT any_value(content_xxh3) IS NULL FROM new_samples WHERE status = 'written' HAVING count(*) > 0
    """)
    if old and len(generations) > 1:
        differs = _by_objects(database, old, new)
    if old and record_options(old.summary) != record_options(new.summary):
        differs = "true"
    has_fields = bool(old and old.summary.format_version > 2 and new.summary.format_version > 2)
    # Releases before 0.3 stored the whole hash, of which an id is now the lower part.
    half = order.USUAL_IDS["hash"]
    database.run(f"""
        CREATE TABLE changes AS
        SELECT *, CASE WHEN kind = 1 THEN old_id ELSE new_id END AS sample_id FROM (
            SELECT *, unnest(CASE WHEN is_kept
                THEN [CASE WHEN old_split != new_split THEN 2 END,
                    CASE WHEN is_changed OR has_new_id OR has_new_fields THEN 3 END]
                ELSE [CASE WHEN new_status = 'written' THEN 0 END, CASE WHEN old_status = 'written' THEN 1 END]
            END) AS kind
            FROM (
                SELECT *, old_status = 'written' AND new_status = 'written' AND old_id = new_id AS is_kept,
                    {differs} AS is_changed, old_source_id % {half} != new_source_id % {half} AS has_new_id,
                    {has_fields} AND old_fields IS DISTINCT FROM new_fields AS has_new_fields
                FROM pairs
            ) WHERE is_kept IS NOT TRUE OR is_changed OR has_new_id OR has_new_fields OR old_split != new_split
        ) WHERE kind IS NOT NULL
    """)


def _by_objects(database: Database, old: Side, new: Side) -> str:
    """The SQL condition for a change, if only one side has content digests. It uses what every release stores."""
    for side in (old, new):
        load_objects(database, side)
    values = ", ".join(["label", *EDGES, *FLAGS, *["area"] * new.summary.record_schema.task.has_class_mask])
    objects = f"(SELECT sample_id, list(({values}) ORDER BY object_index) AS objects FROM {{0}}_objects "
    objects += (
        "SEMI JOIN (FROM {0}_samples WHERE status = 'written') USING (part, sample_id) WHERE NOT dropped GROUP BY ALL)"
    )
    database.run(f"""
        CREATE TABLE other_objects AS SELECT sample_id
        FROM {objects.format("old")} AS old FULL JOIN {objects.format("new")} AS new USING (sample_id)
        WHERE old.objects IS DISTINCT FROM new.objects
    """)
    return (
        "((old_image, old_width, old_height) != (new_image, new_width, new_height) OR new_id IN (FROM other_objects))"
    )


def _described(
    database: Database, changes: str, old: Side | None, new: Side
) -> Iterator[tuple[Change, int | None, int | None]]:
    """Each change with the numbers of its parts. The objects of changed samples are read for many of them at once."""
    has_class_mask = new.summary.record_schema.task.has_class_mask
    dropped = [name.lower() for name in new.summary.config.get("fields", {}).get("drop", ())]
    for batch in database.batches(f"FROM {changes} ORDER BY kind, sample_id"):
        rows = dicts_in(batch)
        changed = [row for row in rows if _KINDS[row["kind"]] == "changed"]
        had, has = (_written_objects(side, changed) if side else {} for side in (old, new))
        with_fields = [row for row in changed if row["has_new_fields"]]
        before, after = (_fields(side, with_fields, dropped) if side else {} for side in (old, new))
        for row in rows:
            kind, sample_id, is_same_id = _KINDS[row["kind"]], row["sample_id"], row["old_id"] == row["new_id"]
            change = Change(
                kind=kind, sample_id=sample_id, split=row["old_split" if kind == "removed" else "new_split"]
            )
            if kind == "changed":
                old_objects, new_objects = (
                    [
                        item | {"fields": fields.get((sample_id, item["object_index"]))}
                        for item in own.get(sample_id, ())
                    ]
                    for own, fields in ((had, before), (has, after))
                )
                of_sample = field_differences(before.get((sample_id, None)), after.get((sample_id, None)))
                change = _with_differences(change, row, old_objects, new_objects, list(of_sample), has_class_mask)
            elif kind == "moved":
                change = change.amended(detail=f"from {row['old_split']}")
            elif is_same_id:
                change = change.amended(
                    detail=f"was {row['old_status']}" if kind == "added" else f"now {row['new_status']}"
                )
            if is_same_id and row["old_corrections"] != row["new_corrections"] and kind != "moved":
                before_count, count = ((row[f"{side}_corrections"] or "").count(_APPLIED) for side in ("old", "new"))
                cause = "by a correction" if count and count >= before_count else "and a correction no longer applies"
                change = change.amended(detail=f"{change.detail}, {cause}") if count or before_count else change
            parts = (row[f"{side}_part"] if row[f"{side}_id"] == sample_id else None for side in ("old", "new"))
            yield change, next(parts), next(parts)


def _by_part(side: Side, changed: list[Row]) -> Iterable[tuple[int, list[str]]]:
    by_part: dict[int, list[str]] = defaultdict(list)
    for row in changed:
        by_part[row[f"{side.name}_part"]].append(row["sample_id"])
    return by_part.items()


def _fields(side: Side, changed: list[Row], dropped: Collection[str]) -> FieldsById:
    """The fields of the changed samples. Dropped fields are left out, so no old value reaches a summary or report."""
    return {
        key: {name: value for name, value in own.items() if not is_dropped(name, dropped)}
        for part in _by_part(side, changed)
        for key, own in side.fields(*part).items()
    }


def _written_objects(side: Side, changed: list[Row]) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = defaultdict(list)
    for part, sample_ids in _by_part(side, changed):
        for item in manifest.rows_for(side.objects(part), sample_ids):
            found[item["sample_id"]] += [] if item["dropped"] else [item]
    return found


def _with_differences(
    change: Change, row: Row, had: list[Row], has: list[Row], fields: list[ValueChange], has_class_mask: bool
) -> Change:
    is_other_file = row["old_image"] != row["new_image"]
    is_other_image = is_other_file or any(
        row[f"old_{name}"] != row[f"new_{name}"] for name in ("repair", "width", "height")
    )
    if None in (row["old_content"], row["new_content"]):  # An earlier release has stored no outline.
        had, has = ([item | {"outline": None} for item in items] for items in (had, has))
    of_objects = differences(had, has)
    words = _aspects(had, has, of_objects)
    if has_class_mask:
        is_other_mask = any(not one.field.startswith("fields.") for one in of_objects)
        words = ["mask"] if is_other_mask or (row["is_changed"] and not is_other_image) else []
    words = [*["image"] * is_other_image, *words] or ["other features"] * bool(row["is_changed"])
    detail = ", ".join([*words, *["fields"] * row["has_new_fields"]]) or "source id"
    image = [ValueChange(field="image", old=row["old_image"], new=row["new_image"])] if is_other_file else []
    more = sum(max(len(own) - _MOST_VALUES, 0) for own in (fields, of_objects))
    return change.amended(detail=detail, values=[*image, *fields[:_MOST_VALUES], *of_objects[:_MOST_VALUES]], more=more)


def _aspects(had: list[Row], has: list[Row], values: list[ValueChange]) -> list[str]:
    found = {"flag" if one.field in FLAGS else one.field for one in values}
    words = [name for name in _ASPECTS if name in found]
    if len(had) != len(has):
        words[0] = f"objects: {len(had):,} to {len(has):,}"
    before, after = ([(row["label"], row["text"], box_of(row)) for row in own] for own in (had, has))
    return words or ["no change of labels, only of their order"] * (before != after)
