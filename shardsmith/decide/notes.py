"""The notes of a summary: what a person should know about a build, although it is no finding."""

from collections import Counter
from collections.abc import Collection, Iterator

from shardsmith.decide.counts import Totals
from shardsmith.decide.recall import Unread
from shardsmith.examine.labels import Labels
from shardsmith.io.database import Database
from shardsmith.prepare.spec import BuildSpec, SplitSettings
from shardsmith.strings.names import is_evaluation
from shardsmith.strings.text import counted, quoted, some
from shardsmith.versions.summary import Summary


def notes_on(labels: Labels, totals: Totals, summary: Summary, spec: BuildSpec) -> Iterator[str]:
    yield from _on_splits(totals, summary, spec.splits)
    yield from _on_settings(labels, totals, spec)
    yield from _on_other_tasks(totals, summary, spec)


def notes_on_history(database: Database, spec: BuildSpec, unread: Unread) -> Iterator[str]:
    if unread.of_manifests:
        yield "A version's manifest is damaged, so some samples may have left the split that they had."
    if spec.splits.redeals and spec.history.current:
        yield "The splits were dealt afresh, so the scores of earlier models cannot be compared with those of new ones."
    moves = database.rows("""
        SELECT published, count(*) FROM members JOIN assigned USING (id)
        WHERE assigned.reason = 'training' AND NOT is_new AND NOT is_training(published) GROUP BY ALL ORDER BY ALL
    """)
    if moves:
        listed = some(f"{counted(count, 'sample')} of {split}" for split, count in moves)
        yield f"Moved into training, because of a relative in another split or a smaller share: {listed}."
    crowded, pictures = database.rows("SELECT (SELECT count(*) FROM crowded), count(*) FROM candidates")[0]
    if 2 * crowded > pictures:
        yield (
            f"{crowded:,} pictures look alike, so only very close ones were taken for near-duplicates. "
            "If their names tell which belong together, set `split_group`."
        )


def _on_splits(totals: Totals, summary: Summary, settings: SplitSettings) -> Iterator[str]:
    assigned, ungrouped = (totals.by_source[name].total() for name in ("assigned", "ungrouped"))
    if (splits := sorted(totals.splits)) and not any(map(is_evaluation, splits)):
        advice = "" if settings.shares else " `splits` in a config assigns a split to each sample that has none."
        yield f"There is no evaluation split: every record is in {' or '.join(splits)}.{advice}"
    if settings.shares and not assigned:
        yield "`splits` had no effect, since a list, a file's name or a folder's name gives each sample its split."
    if settings.group_field and ungrouped:
        fact = f"{ungrouped:,} of {assigned:,} samples lack the field {quoted(settings.group_field)}"
        yield f"{fact} of `split_group`, so each of those gets its split on its own."
    if settings.group and ungrouped:
        names = f"{ungrouped:,} of {assigned:,} names"
        yield f"`split_group` does not match {names}, so each of those samples gets its split on its own."
    used = sorted((one.name, one.objects) for one in summary.classes if one.objects)
    for split in filter(is_evaluation, splits):
        if lacking := [name for name, objects in used if split not in objects]:
            advice = " `stratify: true` evens that out." * bool(
                settings.shares and assigned and not settings.stratifies
            )
            count = counted(len(lacking), "class", "classes")
            yield f"{split} lacks {count}, which it therefore cannot score: {some(map(quoted, lacking), 10)}.{advice}"


def _on_settings(read: Labels, totals: Totals, spec: BuildSpec) -> Iterator[str]:
    if spec.limit:
        yield f"This is a trial with at most {counted(spec.limit, 'sample')}, and the others are skipped."
    matched, example = Counter(entry for entry, _ in totals.exclusions), f"{next(iter(spec.sources))}/JPEGImages/a.jpg"
    if unused := sorted(entry for entry in spec.rules.exclude if entry not in matched):
        yield f"`exclude` matches no sample for {some(map(quoted, unused))}. A sample id looks like {example}."
    if shared := sorted(entry for entry, sources in matched.items() if sources > 1 and "." in entry):
        yield f"`exclude` matches {some(map(quoted, shared))} in several sources. An id such as {example} names one."
    declared = (one.name for one in read.declared)
    labels = {label.lower() for label in (*read.counts, *declared, *spec.policy.rename.values())}
    for setting, named in (("rename", spec.policy.rename), ("ignore", spec.policy.ignore), ("keep", spec.policy.keep)):
        if unused := sorted(name for name in named if name.lower() not in labels):
            yield f"labels.{setting} matches no label for {some(map(quoted, unused))}."
    spelled = {(one.source, one.label.lower()) for one in read.totals}
    for source in (one.layout.source for one in spec.sources.values()):
        own = (*source.rename, *source.ignore)
        if unused := sorted(name for name in own if (source.name, name.lower()) not in spelled):
            yield f"`rename` or `ignore` of source {source.name} matches no label for {some(map(quoted, unused))}."


def _on_other_tasks(totals: Totals, summary: Summary, spec: BuildSpec) -> Iterator[str]:
    """Notes on labels that this build leaves unused, and on other tasks or settings that could use them."""
    task, output, counts = spec.rules.task, spec.rules.output, totals.by_source
    ignored = {name.lower() for one in spec.sources.values() for name in one.layout.source.ignore}
    if others := sorted((name, count) for name, count in totals.ignored_labels.items() if name.lower() not in ignored):
        listed = some((f"{count:,} {quoted(name)}" for name, count in others), 10)
        yield f"Left unused, since their format marks them as parts or as regions to ignore: {listed}."
    if task.has_boxes and totals.turned_boxes and not summary.oriented:
        boxes = counted(totals.turned_boxes, "turned box", "turned boxes")
        yield f"{boxes} became upright, since output.oriented is false."
    has_outlines = 2 * counts["outlined"].total() > counts["boxes"].total() and not totals.turned_boxes
    if task.has_boxes and has_outlines and not (summary.config["task"] or output.masks):
        yield (
            "The objects have outlines, which the manifest keeps. output.masks adds them to the records, and "
            "`task: segmentation` draws class masks from them."
        )
    if not task.has_geometry and (joined := joined_tags([one.name for one in summary.classes])):
        name, separator = joined
        yield (
            f"Many classes look like several tags in one, such as {quoted(name)}. To cut them apart, set "
            f"`task: multilabel` and the source's `label_separator: '{separator}'`."
        )


def joined_tags(classes: Collection[str]) -> tuple[str, str] | None:
    """A class name that looks like several tags joined, and its separator. None unless a third of the names do.

    The parts of such a name must occur in other names too, unless the separator is `|` or `;`.
    """
    for separator in "|;,+ ":
        parts = {name: set(filter(None, map(str.strip, name.split(separator)))) for name in classes}
        uses = Counter(part for found in parts.values() for part in found)
        is_sure = separator in "|;"
        joined = [
            name for name, found in parts.items() if len(found) > 1 and (is_sure or all(uses[one] > 1 for one in found))
        ]
        if joined and 3 * len(joined) >= len(classes):
            return min(joined), separator
    return None
