"""Settles what needs all the labels, before any image is read: their spelling, and the ids of the declared classes.

It also stops a build whose source seems to hold a model's predictions, until `min_score` says which of them to keep.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from shardsmith.config.model import Source
from shardsmith.errors import ConfigError
from shardsmith.formats.layout import Layout
from shardsmith.formats.limits import usable_classes
from shardsmith.model.samples import Annotation
from shardsmith.model.vocabulary import SourceLabels, Vocabulary, settle_spellings
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records.manifest import Row
from shardsmith.strings.names import split_of_file
from shardsmith.strings.text import place_of
from shardsmith.versions.classes import extended, with_former_names, with_tables

_LOW, _LOW_PERCENT = 0.5, 50


class LabelTotal(NamedTuple):
    source: str
    label: str  # Before the source's `rename`.
    band: str  # The range of the objects' scores: "low", "middle" or "high". Empty for objects without a score.
    objects: int
    least_score: tuple[float, str] | None  # The lowest score, and its place in the source.


class DeclaredClass(NamedTuple):
    source: str
    file: str  # Empty if the class was only seen in the labels.
    id: int
    name: str


class Labels(NamedTuple):
    vocabulary: Vocabulary
    ids: dict[str, int]  # The ids known so far. Other classes get theirs in `decide`, if they are written.
    totals: list[LabelTotal]
    declared: list[DeclaredClass]  # With the names after their source's `rename`.
    counts: Counter[str]  # The number of objects by label, also after `rename`.


class LabelCounts:
    """Counts one file's objects by label and band of scores. Only a whole source shows if scores are percentages."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], int] = {}
        self._least: dict[tuple[str, str], tuple[float, str]] = {}

    def add(self, annotation: Annotation) -> None:
        counts = self._counts
        for item in annotation.objects:
            key = item.label, ""
            if item.score is not None and not item.ignored:
                key = item.label, "low" if item.score < _LOW else "middle" if item.score < _LOW_PERCENT else "high"
                if key not in self._least or item.score < self._least[key][0]:
                    self._least[key] = item.score, place_of(annotation.file, item.location)
            counts[key] = counts.get(key, 0) + 1

    def rows(self) -> list[Row]:
        """A row for each label and band, with its count, its lowest score and the place of that score."""
        return [(*key, count, *self._least.get(key, (None, None))) for key, count in self._counts.items()]


def own_labels(layout: Layout) -> SourceLabels:
    return SourceLabels(layout.source.rename, layout.source.ignore)


def settle_labels(totals: list[LabelTotal], classes: Iterable[DeclaredClass], spec: BuildSpec) -> Labels:
    own, counts = {name: own_labels(source.layout) for name, source in spec.sources.items()}, Counter[str]()
    for total in totals:
        counts[own[total.source].name_of(total.label) or total.label] += total.objects
    declared = [one._replace(name=name) for one in sorted(classes) if (name := own[one.source].name_of(one.name))]
    by_file: dict[str, dict[str, dict[int, str]]] = {name: defaultdict(dict) for name in spec.sources}
    for one in declared:
        by_file[one.source][one.file][one.id] = one.name
    tables = []
    for name, source in spec.sources.items():
        scored = [one for one in totals if one.band and one.source == name and own[name].name_of(one.label)]
        _check_scores(source.layout.source, scored)
        tables += [own[name].table(usable_classes(table.names, spec.rules.limits)) for table in source.layout.tables]
        files = sorted(by_file[name], key=lambda file: (split_of_file(file) != "train", file))
        tables += [by_file[name][file] for file in files]
    vocabulary = settle_spellings(counts, [table.values() for table in tables], spec.policy)
    return Labels(vocabulary, _declared_ids(vocabulary, counts, tables, spec), totals, declared, counts)


def _declared_ids(
    vocabulary: Vocabulary, labels: Iterable[str], tables: Sequence[Mapping[int, str]], spec: BuildSpec
) -> dict[str, int]:
    task, in_use = spec.rules.task, set(filter(None, map(vocabulary.class_of, {*labels, *vocabulary.in_sources})))
    ids = with_former_names(dict(spec.known_classes), spec.former_names, in_use | spec.policy.declared)
    if spec.policy.keep and not spec.policy.declared:  # The ids are compact, and in the sources' order.
        listed_names = (vocabulary.class_of(label) for table in tables for _, label in sorted(table.items()))
        ids = extended(ids, dict.fromkeys(name for name in listed_names if name and name != task.background), task)
    elif not spec.policy.declared:
        ids = with_tables(ids, tables, vocabulary.class_of, task)
    if background := task.background and vocabulary.class_of(task.background):
        ids = extended(ids, [background], task) if 0 in ids.values() else {background: 0} | ids
    return ids


def _check_scores(source: Source, scored: Sequence[LabelTotal]) -> None:
    low, middle, high = (sum(one.objects for one in scored if one.band == band) for band in ("low", "middle", "high"))
    count, limit = (low + middle, _LOW_PERCENT) if high else (low, _LOW)
    if count and source.min_score is None:
        score, place = min(one.least_score for one in scored if one.least_score)
        other = " If the last number of a row is no score, set `sixth_column`." * (source.format == "yolo")
        key = "min_score" if source.name == "main" else f"sources.{source.name}.min_score"
        raise ConfigError(
            f"Source {source.name} may hold a model's predictions: {count:,} of its {low + middle + high:,} scores "
            f"{'is' if count == 1 else 'are'} below {limit}, such as {score:g} at {place}. Say which labels to keep "
            f"with the source's `min_score`: add `--set {key}={limit}` to leave those out, or a lower number "
            f"to keep more.{other}"
        )
