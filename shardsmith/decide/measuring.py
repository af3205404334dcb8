"""Measures every gate. A gate with nothing to measure gets None, and one that cannot be measured is left out."""

from contextlib import suppress
from typing import NamedTuple

from shardsmith.config.model import Config, Gates
from shardsmith.decide import changed, leaks, measures
from shardsmith.decide.baseline import compare_samples, compare_totals, needs_samples
from shardsmith.decide.corrections import find_intended
from shardsmith.decide.counts import Totals
from shardsmith.decide.losses import follow_own_moves, measure_losses, measure_unlabelled
from shardsmith.decide.measures import Measurement, Slack
from shardsmith.errors import DamagedFileError, MissingFileError
from shardsmith.examine.labels import Labels
from shardsmith.io.database import Database
from shardsmith.prepare.spec import BuildSpec
from shardsmith.versions.diff import summed
from shardsmith.versions.pairs import Side, join_samples, load_objects
from shardsmith.versions.summary import Summary

Measurements = dict[str, Measurement | None]


class Builds(NamedTuple):
    current: Summary
    old: Side | None  # None if the current version's manifest is damaged.
    new: Side


def measure_build(database: Database, totals: Totals, limits: Gates, has_whole_memory: bool) -> Measurements:
    """Measures the gates that need no current version."""
    related = leaks.measure_related(database, is_strict=limits.max_related < Gates().max_related)
    found = measures.of_this_build(totals) | {"max_related": related}
    return found | ({"max_moved": leaks.measure_moved(database)} if has_whole_memory else {})


def compare_builds(
    database: Database, builds: Builds, labels: Labels, spec: BuildSpec, config: Config
) -> tuple[Summary, Measurements]:
    """The new summary with its changes and losses, and the measurements that compare it with the current version."""
    current, summary, old = builds.current, builds.new.summary, None
    totals, frozen = compare_totals(current, summary), sorted(spec.splits.frozen)
    found: Measurements = {"max_changed": None, "max_unlabelled": None}

    def slack(gate: str) -> Slack:
        return Slack.of(gate, config.gates, current)

    with suppress(MissingFileError, DamagedFileError):  # A damaged version must not block its own replacement.
        if builds.old:
            join_samples(database)
            find_intended(database)
            changed.find_changed(database, builds.old, builds.new)
            summary = summary.amended(changes=summed(database, builds.old, builds.new))
            if needs_samples(current, summary):
                totals = compare_samples(
                    database, builds.old, builds.new, {*spec.rules.exclude, *spec.corrections.excluded}
                )
            follow_own_moves(database, totals)
            if totals.before.objects - totals.now.objects or totals.before.classes - totals.now.classes:
                load_objects(database, builds.old)
            old = builds.old
    if old:
        found["max_changed"] = changed.measure_changed(database, slack("max_changed"))
        if config.rules.get("annotation-missing") != "keep" and not current.config.get("limit"):
            found["max_unlabelled"] = measure_unlabelled(database, slack("max_unlabelled"))
    if all(changed.is_same_split(current, summary, split) for split in frozen):
        found["freeze"] = Measurement(0, f"Nothing has changed in {' or '.join(config.freeze)}", "")
    elif old:
        found["freeze"] = changed.measure_frozen(database, old, summary, frozen)
    lost = measure_losses(database, current, old, summary, totals, (slack("max_shrink"), slack("max_object_loss")))
    return summary.amended(losses=lost.losses), found | {
        "max_shrink": lost.shrink,
        "max_object_loss": lost.object_loss,
        "max_new_classes": measures.new_classes(current, summary, totals, _declared(labels, spec)),
        "max_class_drift": measures.drift(totals, summary, slack("max_class_drift")),
    }


def _declared(labels: Labels, spec: BuildSpec) -> set[str]:
    """The classes that the config or a source's own file of classes names."""
    return {
        *spec.policy.declared,
        *spec.policy.rename.values(),
        *spec.policy.keep,
        *(name for source in spec.sources.values() for name in source.layout.source.rename.values()),
        *(name for source in spec.sources.values() for table in source.layout.tables for name in table.names.values()),
        *(one.name for one in labels.declared if one.file),
    }
