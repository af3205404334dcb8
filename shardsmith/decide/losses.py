"""Measures what has been lost: records, objects and label files. Each split and each source is measured on its own.

A summary stores how far each is below its highest count, so that small losses add up until their gate is waived.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from shardsmith.decide.baseline import Comparison
from shardsmith.decide.measures import EXAMPLES, Measurement, Slack, examples_in, worst
from shardsmith.io.database import Database
from shardsmith.strings.text import quoted, some
from shardsmith.tasks.registry import task_named
from shardsmith.versions.pairs import Side
from shardsmith.versions.summary import GateExample, Losses, Summary

_LOST = """(
    SELECT old_records.*, unnest([split, 'source ' || name]) AS key FROM old_records JOIN renamed USING (source)
    ANTI JOIN remaining ON old_id = old_records.sample_id
)"""


class Lost(NamedTuple):
    shrink: Measurement | None
    object_loss: Measurement | None
    losses: Losses


def measure_losses(
    database: Database,
    current: Summary,
    old: Side | None,
    new: Summary,
    totals: Comparison,
    slacks: tuple[Slack, Slack],
) -> Lost:
    """Measures the lost records and objects, for `max_shrink` and `max_object_loss`.

    Without `old`, only the totals are known. With it, the table `old_objects` must be loaded if any object is lost.
    """
    before, now = totals.before, totals.now
    names = {f"source {former}": f"source {name}" for former, name in database.rows("FROM renamed")}
    earlier = [
        Counter({names.get(key, key): count for key, count in losses.items()})
        for losses in (current.losses.records, current.losses.objects)
    ]
    records = _added_up(earlier[0], before.records, now.records)
    shrink = _vanished(database, old, current, new, totals, slacks[0]) or _worst_loss(
        records,
        earlier[0],
        now.records,
        slacks[0],
        "records",
        "Check that the source is whole, and look at the findings",
    )
    if old and shrink and shrink.measured > slacks[0].limit:
        shrink = shrink._replace(examples=_lost_records(database, shrink.key))
    if task_named(new.task).has_one_label:  # Each record has one object, so `max_shrink` covers the objects too.
        return Lost(shrink, None, Losses(records=_lasting(records, new)))
    # The objects of a few lost records are left to `max_shrink`, since one picture may have a crowd.
    if old and before.objects - now.objects:
        query = f"""
            SELECT key, count(*) FROM {_LOST} JOIN old_objects USING (part, sample_id) WHERE NOT dropped
            GROUP BY key HAVING count(DISTINCT sample_id) <= {slacks[1].few}
        """
        for key, count in database.rows(query):
            before.objects[key] -= min(count, max(before.objects[key] - now.objects[key], 0))
    objects = _added_up(earlier[1], before.objects, now.objects)
    advice = "Check that the annotations were exported whole"
    object_loss = _worst_loss(objects, earlier[1], now.objects, slacks[1], "objects", advice)
    if old and object_loss and object_loss.measured > slacks[1].limit:
        object_loss = object_loss._replace(examples=_emptier_records(database, object_loss.key))
    return Lost(shrink, object_loss, Losses(records=_lasting(records, new), objects=_lasting(objects, new)))


def follow_own_moves(database: Database, totals: Comparison) -> None:
    """Moves the old totals along with the samples that Shardsmith itself gave another split, so they are no loss."""
    for source, former, split, records, objects in database.rows("""
        SELECT placed.source, old_split, placed.split, count(*), sum(len(labels)) FROM remaining JOIN placed USING (id)
        WHERE old_split != placed.split AND split_reason NOT IN ('source', 'default') GROUP BY ALL
    """):
        if source not in totals.reassigned:
            for counts, moved in ((totals.before.records, records), (totals.before.objects, objects)):
                counts.update({former: -(moved := min(moved, counts[former])), split: moved})


def _added_up(earlier: Counter[str], before: Counter[str], now: Counter[str]) -> Counter[str]:
    """The earlier losses plus this build's, by split and source. A key with no loss stays, so it is measured too."""
    return Counter({key: max(earlier[key] + before[key] - now[key], 0) for key in (*+before, *earlier)})


def _lasting(losses: Counter[str], new: Summary) -> dict[str, int]:
    """The losses to store in the summary, for the next build to add to.

    A split that `splits` fills shrinks and grows by chance, so its losses add up only in its source.
    """
    keys = {*(new.splits.keys() - new.config["splits"].keys()), *(f"source {one.name}" for one in new.sources)}
    return {key: count for key, count in sorted(losses.items()) if count and key in keys}


def _worst_loss(
    losses: Counter[str], earlier: Counter[str], now: Counter[str], slack: Slack, noun: str, advice: str
) -> Measurement | None:
    """The largest share that a split or a source has lost. A published loss counts only if this build adds to it."""
    levels = {key: now[key] + lost for key, lost in losses.items() if not lost or lost > earlier[key]}
    levels = {key: level for key, level in levels.items() if not slack.excuses(losses[key], level)}
    found = worst(losses, levels, f"{noun} of {{}} are gone since", advice)
    if found and earlier[found.key] and found.measured:
        return found._replace(
            fact=f"{found.fact} their highest level, {earlier[found.key]:,} of them in earlier builds"
        )
    return found and found._replace(fact=f"{found.fact} the current version")


def _vanished(
    database: Database, old: Side | None, current: Summary, new: Summary, totals: Comparison, slack: Slack
) -> Measurement | None:
    before, now = totals.before, totals.now
    lost = [split for split in current.splits if before.records[split] and not now.records[split]]
    if splits := [split for split in lost if split not in new.splits]:
        advice = "Check that the split's list or folder is there"
        return Measurement(1, f"No record is left in {some(splits)}", advice, splits[0])
    classes = sorted(name for name in before.classes if not now.classes[name])
    images: Mapping[str, int] = {}
    if classes and old:  # A class of a few images goes when they do, or when a typo is mended.
        query = "SELECT label, count(DISTINCT sample_id) FROM old_objects WHERE NOT dropped GROUP BY label"
        images = dict(database.rows(query))
    if classes := [name for name in classes if images.get(name, before.classes[name]) > slack.few]:
        advice = "If that is intended, say so in labels.rename or labels.ignore"
        return Measurement(1, f"No object is left of {some(map(quoted, classes))}", advice)
    return None


def _lost_records(database: Database, key: str) -> list[GateExample]:
    return examples_in(
        database.rows(
            f"""
            SELECT sample_id, coalesce('it is now ' || nullif(min(decided.status), 'written'), 'it is gone')
            FROM {_LOST} AS lost LEFT JOIN decided USING (sample_id) WHERE key = $key OR $key = ''
            GROUP BY sample_id ORDER BY sample_id LIMIT {EXAMPLES}
            """,
            key=key,
        )
    )


def _emptier_records(database: Database, key: str) -> list[GateExample]:
    found = database.rows(
        f"""
        SELECT remaining.sample_id, count(*) AS had, any_value(len(labels)) AS has
        FROM remaining JOIN examined USING (id)
        JOIN old_objects ON old_objects.part = old_part AND old_objects.sample_id = old_id
        WHERE NOT dropped AND $key IN (split, 'source ' || remaining.source)
        GROUP BY ALL HAVING has < had ORDER BY has - had, 1 LIMIT {EXAMPLES}
        """,
        key=key,
    )
    return examples_in((name, f"its objects went from {had:,} to {has:,}") for name, had, has in found)


def measure_unlabelled(database: Database, slack: Slack) -> Measurement | None:
    """The rise in the share of the records that no annotation labels, which are written as background."""
    counts = """(
        SELECT key, count(*) FILTER (annotation IS NULL) AS unlabelled, count(*) AS records
        FROM (SELECT unnest([split, 'source ' || name]) AS key, annotation FROM {} WHERE status = 'written')
        GROUP BY key
    )"""
    found = database.rows(f"""
        SELECT key, old.unlabelled / old.records AS share, new.unlabelled, new.records
        FROM {counts.format("old_samples JOIN renamed USING (source)")} AS old
        JOIN {counts.format("decided JOIN renamed ON name = decided.source")} AS new USING (key)
        WHERE new.unlabelled - old.unlabelled > {slack.few}
        ORDER BY new.unlabelled / new.records - share DESC, key LIMIT 1
    """)
    if not found:
        return None
    [(key, share, count, records)] = found
    examples = database.rows(
        f"""
        SELECT sample_id, 'it has no label file' FROM decided
        ANTI JOIN (FROM remaining WHERE NOT was_labelled) USING (id)
        WHERE status = 'written' AND annotation IS NULL AND $key IN (split, 'source ' || source)
        ORDER BY sample_id LIMIT {EXAMPLES}
        """,
        key=key,
    )
    return Measurement(
        max(count / records - share, 0),
        f"{count:,} of {records:,} images of {key} have no label file, where {share:.1%} had none",
        "Set `rules: {annotation-missing: skip}` if their labels are still to come, or `keep` if they are background",
        examples=examples_in(examples),
    )
