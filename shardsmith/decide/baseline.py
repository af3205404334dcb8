"""The totals that the gates compare: the current version's and the new build's, without what a config change touches.

What the new config leaves out is taken from the current version's totals. What it lets in is taken from the new
build's, so that it neither hides a loss nor moves the mix of classes. All else is compared under its new name.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, field

from shardsmith.decide.cases import Case, Label, Row, cases, load_labels
from shardsmith.errors import ConfigError
from shardsmith.io.database import Database
from shardsmith.model.samples import Action
from shardsmith.model.vocabulary import LabelPolicy, SourceLabels, is_background, settle_spellings
from shardsmith.prepare import settings
from shardsmith.rules.registry import RULES
from shardsmith.tasks.registry import task_named
from shardsmith.versions.pairs import Side
from shardsmith.versions.summary import Summary

# The rules by which a sample is withheld or not, depending on the settings for labels and for splits.
_LABEL_RULES = {"label-unknown", "label-conflict", "object-unreadable", "no-objects-left", "mask-empty"}
_SPLIT_RULES = {"not-in-split", "split-leak", "split-misspelled", "held-out-relative"}


@dataclass
class Sums:
    records: Counter[str] = field(default_factory=Counter)  # By split, and under `source NAME`.
    objects: Counter[str] = field(default_factory=Counter)  # With the same keys as `records`.
    classes: Counter[str] = field(default_factory=Counter)  # Objects by class.

    def add(self, source: str, split: str, classes: Counter[str], samples: int) -> None:
        for key in (split, f"source {source}"):
            self.records[key] += samples
            self.objects[key] += samples * classes.total()
        self.classes.update({name: samples * count for name, count in classes.items()})


@dataclass
class Comparison:
    before: Sums = field(default_factory=Sums)
    now: Sums = field(default_factory=Sums)
    seen: set[str] = field(default_factory=set)  # The classes that the current version read, and its config left out.
    reassigned: set[str] = field(default_factory=set)  # The sources whose samples are counted in their former splits.


def compare_totals(current: Summary, new: Summary) -> Comparison:
    """Compares the totals in the two summaries, without looking at any sample."""
    return Comparison(_totals(current, new), _totals(new, new))


def needs_samples(current: Summary, new: Summary) -> bool:
    """Whether the builds must be compared sample by sample.

    That is so if the config has changed, or if the current summary is of format 1 and lacks some totals.
    """
    return not settings.select_alike(current, new) or any(one.records is None for one in current.sources)


def compare_samples(database: Database, old: Side, new: Side, exclude: Set[str]) -> Comparison:
    """Compares the samples that `join_samples` has paired."""
    labels = load_labels(database, old, new)
    change = _ConfigChange(old.summary, new.summary, labels)
    by_source = {name: _SourceChange(change, former, name) for former, name in database.rows("FROM renamed")}
    change.result.reassigned = {name for name, source in by_source.items() if source.is_reassigned}
    for case in cases(database, list(by_source), exclude):
        by_source[case.source].count(case)
    return change.result


def _totals(summary: Summary, new: Summary) -> Sums:
    totals, names = Sums(Counter(summary.splits)), {one.id: one.name for one in new.classes}
    totals.objects.update(summary.objects_by_split)
    for one in (one for one in summary.classes if one.objects):
        totals.classes[names.get(one.id, one.name)] = sum(one.objects.values())
    for source in summary.sources:
        totals.records[f"source {source.name}"] = source.records or 0
        totals.objects[f"source {source.name}"] = sum(source.objects.values())
    return totals


class _Naming:
    """How one build's config turns the labels of one source into classes."""

    def __init__(self, summary: Summary, source: str, labels: Collection[str]) -> None:
        config = settings.labels_of(summary.config)
        [stored] = (one for one in summary.config["sources"] if one["name"] == source)
        renamed = [*stored.get("rename", ()), *config.rename]
        every = dict(enumerate({*labels, *renamed}))
        own = SourceLabels(stored.get("rename", {}), stored.get("ignore", ())).table(every)
        issued = frozenset(one.name for one in summary.classes)
        merges = summary.config["rules"].get("label-variant") != "keep"
        policy = LabelPolicy(
            frozenset(), issued, config.rename, frozenset(config.ignore), merges, frozenset(config.keep)
        )
        vocabulary = settle_spellings(Counter(own.values()), [], policy)
        self.class_of = {label: vocabulary.class_of(own[at]) if at in own else None for at, label in every.items()}
        # Format 1 and the classes of a mask have no `raw_label`, so a class may stem from any label renamed to it.
        self._merged: dict[str | None, list[str]] = {}
        for label in renamed if summary.format_version < 2 or task_named(summary.task).has_class_mask else ():
            self._merged.setdefault(self.class_of[label], []).append(label)

    def classes_in(self, other: "_Naming", label: Label) -> list[str | None]:
        """The classes that another config may give a label of this build. None means that it leaves the label out."""
        return [other.class_of.get(raw, raw) for raw in (label.raw, *self._merged.get(label.name, ()))]


class _ConfigChange:
    def __init__(self, current: Summary, new: Summary, labels: Collection[str]) -> None:
        self.current, self.new, self.labels = current, new, labels
        self.task, self.result = task_named(new.task), Comparison()
        self.classes = {one.name for one in new.classes if one.objects}
        self.is_trial = bool(current.config.get("limit") or new.config.get("limit"))
        before, now = current.config["rules"], new.config["rules"]
        self.changed_rules = {rule for rule in RULES if before.get(rule) != now.get(rule)}
        self.stricter_rules = {
            rule
            for rule in self.changed_rules
            if now.get(rule) in ("quarantine", "skip")
            or (before.get(rule) == "keep" and RULES[rule].action is not Action.NOTED)
        }
        if current.config.get("where") != new.config.get("where"):
            self.changed_rules.add("filtered-out")


class _SourceChange:
    """What a change of config does to the samples of one source."""

    def __init__(self, change: _ConfigChange, old_name: str, name: str) -> None:
        self.change, self.name = change, name
        builds = ((change.current, old_name), (change.new, name))
        labels = {*change.labels, *change.current.config["labels"]["rename"]}
        labels.update(name for one in change.current.config["sources"] for name in one.get("rename", ()))
        self.old_naming, self.naming = (_Naming(summary, source, labels) for summary, source in builds)
        splits = [settings.for_splits(summary.config) for summary, _ in builds]
        self.has_new_split = splits[0][old_name] != splits[1][name]
        is_assigned = any(one.assigned for summary, source in builds for one in summary.sources if one.name == source)
        self.is_reassigned = self.has_new_split or (
            is_assigned and splits[0][settings.DATASET] != splits[1][settings.DATASET]
        )
        before, now = (settings.for_labels(summary.config) for summary, _ in builds)
        has_new_labels = (before[old_name], before[settings.DATASET]) != (now[name], now[settings.DATASET])
        scores = [settings.min_scores(summary.config)[source] for summary, source in builds]
        self.has_new_min_score = scores[0] != scores[1]
        self.lifted_rules = {"excluded", *change.changed_rules}
        self.lifted_rules.update(_LABEL_RULES if has_new_labels else (), _SPLIT_RULES if self.is_reassigned else ())
        self.drops_empty = change.task.has_one_label or change.new.config["labels"]["drop_empty"]

    def count(self, case: Case) -> None:
        """Adds a case's samples to the totals of the current version and of the new build, if they are comparable."""
        old, new = case.old, case.new
        result, had, has = self.change.result, Counter[str](), Counter(one.name for one in _written(new))
        is_let_in = self._is_let_in(old) or (case.is_corrected and not (old and old.is_written))
        if old and new and new.is_written:
            self._check_exclusion(case.former_exclusion)
            result.seen.update(self._left_out_classes(old, is_let_in))
        if is_let_in or (old and new and new.is_written and self._has_other_objects(old)):
            return
        if self.has_new_min_score and any("score-low" in row.findings for row in (old, new) if row):
            return
        if old and old.is_written and not self._is_left_out(old, case):
            had = has if case.is_corrected and new and new.is_written else self._expected(old, has)
            result.before.add(self.name, self._split(old), had, case.samples)
        if new and new.is_written:
            let_in = Counter(one.name for one in _written(new) if None in self.naming.classes_in(self.old_naming, one))
            split = self._split(old if old and old.is_written and self.is_reassigned else new)
            result.now.add(self.name, split, has - (let_in & (has - had)), case.samples)

    def _split(self, row: Row) -> str:
        """The split to count a row under. If the config may move its source's samples, they get keys of their own."""
        return f"the former {row.split} split" if self.is_reassigned else row.split

    def _check_exclusion(self, entry: str | None) -> None:
        """Stops before a sample that `exclude` names is published because its source has a new name."""
        if entry:
            raise ConfigError(
                f"`exclude` names {entry}, but its source is now called {self.name}, so it would be published. "
                f"Begin its entries with {self.name}/, or remove them."
            )

    def _is_let_in(self, old: Row | None) -> bool:
        """Whether only the old config kept the sample out. A trial is compared on the samples that it has."""
        if old and old.is_written:
            return False
        return self.change.is_trial or bool(old and not self.lifted_rules.isdisjoint(old.findings))

    def _left_out_classes(self, old: Row, is_let_in: bool) -> Iterable[str]:
        left_out = (one.raw for one in old.labels if is_let_in or not self.old_naming.class_of[one.raw])
        return filter(None, map(self.naming.class_of.get, left_out))

    def _has_other_objects(self, old: Row) -> bool:
        """Whether the config has changed the setting of a rule that dropped some of the sample's objects."""
        return any(RULES[rule].action is Action.DROPPED for rule in self.change.changed_rules & old.findings)

    def _is_left_out(self, old: Row, case: Case) -> bool:
        """Whether the new config would withhold a written sample of the current version, as it was then."""
        change, findings = self.change, case.new.findings if case.new else frozenset()
        if case.was_excluded:
            return True
        if case.new and case.new.is_written:
            return False
        return (
            case.is_excluded
            or not change.stricter_rules.isdisjoint(old.findings)
            or not {"near-duplicate", "filtered-out"}.isdisjoint(change.changed_rules & findings)
            or (self.has_new_split and not _SPLIT_RULES.isdisjoint(findings))
            or self._is_emptied(old)
        )

    def _is_emptied(self, old: Row) -> bool:
        has_mask = self.change.task.has_class_mask
        labels = [one for one in old.labels if not (has_mask and self.drops_empty and is_background(one.name))]
        is_ignored = (None in self.old_naming.classes_in(self.naming, one) for one in labels)
        return (self.drops_empty or has_mask) and bool(labels) and all(is_ignored)

    def _expected(self, old: Row, has: Counter[str]) -> Counter[str]:
        """Counts the old objects by their new class names. If a name has changed, the source may have adopted it."""
        had: Counter[str] = Counter()
        options: list[list[str | None]] = []
        for label in _written(old):
            classes = self.old_naming.classes_in(self.naming, label)
            options.append(list(dict.fromkeys(classes if None in classes else [*classes, label.name])))
        for classes in sorted(options, key=len):
            found = [name for name in classes if name and has[name] > had[name]]
            if not found and None not in classes:  # The object is lost, or has another label.
                found = [next((name for name in classes if name in self.change.classes), classes[0]) or ""]
            if self.change.task.has_boxes or not self.change.task.has_classes:
                had.update(found[:1])
            else:  # A record then has each class once, and a merged class may part into several.
                had |= Counter(found)
        return had


def _written(row: Row | None) -> list[Label]:
    return [label for label in row.labels if label.is_written] if row else []
