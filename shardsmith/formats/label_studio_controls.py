"""Infers what an export omits of its labelling config: which control has the class, and which image a tag shows."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardsmith.config.model import Source
from shardsmith.formats.json_exports import EVERY_FIELD, only_field
from shardsmith.formats.label_studio_regions import is_point
from shardsmith.formats.label_studio_tasks import Path, Result, Task
from shardsmith.formats.layout import AmbiguousError, Choice, ReaderContext, UnusableError
from shardsmith.model.samples import LabelKind
from shardsmith.strings.text import quoted, some

_ANSWERS = {"yes", "no", "true", "false"}
_MOST_CHOICES = 8


class Controls(NamedTuple):
    """Which controls give the classes, and what each class is called."""

    label_kind: LabelKind
    unused: tuple[str, ...]
    names: dict[tuple[str, Path], str]  # By control and label, where the label's own name is not enough.
    keeps_parents: bool  # Whether a label counts if one below it is chosen too.

    @classmethod
    def of(cls, tasks: Sequence[Task], source: Source, context: ReaderContext, labelled: int) -> "Controls":
        regions, choices = ([one for task in tasks for one in getattr(task, key)] for key in ("regions", "choices"))
        kinds = [kind for kind, found in ((LabelKind.SHAPES, regions), (LabelKind.TAGS, choices)) if found]
        shapes, chosen = [one for one in regions if not is_point(one.value)], source.columns.get("label", "")
        is_tag_chosen = not context.task and chosen in _labels(choices) and chosen not in _labels(shapes)
        kind = LabelKind.TAGS if is_tag_chosen else context.best_kind(kinds)
        is_multilabel = kind is LabelKind.TAGS and bool(context.task and not context.task.has_one_label)
        if kind is LabelKind.SHAPES:
            unused = _unused_on_regions(shapes, source, labelled)
            labels = {control: paths for control, paths in _labels(shapes).items() if control not in unused}
            return cls(kind, tuple(sorted(unused)), _names(labels, are_questions=False), False)
        labels = every = _labels(choices)
        # JSON-MIN does not tell a choice from a column of the task's data.
        can_take_all = not any(task.is_flat for task in tasks)
        if chosen or not (is_multilabel and can_take_all):
            further = [EVERY_FIELD] if can_take_all and not chosen else []
            control = only_field(_leaves(every), "field", source, labelled, kind, further)
            labels = {control: every[control]}
        names = _names(labels, are_questions=len(labels) > 1)
        return cls(kind, tuple(sorted(every.keys() - labels.keys())), names, is_multilabel)

    def results_of(self, task: Task) -> list[Result]:
        """The results of a task that are read."""
        if self.label_kind is LabelKind.SHAPES:
            return task.regions
        return [one for one in task.choices if not one.labels.keys() <= set(self.unused)]

    def classes_of(self, result: Result) -> list[str]:
        labels = [(key, path) for key, paths in result.labels.items() if key not in self.unused for path in paths]
        parents = set() if self.keeps_parents else {(key, path[:-1]) for key, path in labels}
        return list(dict.fromkeys(self.names.get(one, one[1][-1]) for one in labels if one not in parents))


def image_fields(tasks: Sequence[Task], controls: Controls, source: Source, labelled: int) -> dict[str, str]:
    """For the tasks that have images in several fields: the field that each target of their results stands for."""
    if any(task.is_flat and controls.results_of(task) and max(map(len, task.images.values())) > 1 for task in tasks):
        fact = "a task has a list of images, and JSON-MIN does not say which of them a label is on."
        raise UnusableError(f"{fact} Export the project from Label Studio as JSON.", labelled, controls.label_kind)
    several = [task for task in tasks if len(task.images) > 1]
    fields = sorted({key for task in several for key in task.images})
    targets = sorted({result.target for task in several for result in controls.results_of(task)})
    found = {target: key for target in targets if (key := _field_for(target, fields, source))}
    if not (unknown := [target for target in targets if target not in found]):
        return found
    free = [key for key in fields if key not in found.values()]
    orders = itertools.chain(itertools.permutations(free, len(unknown)), ((key,) * len(unknown) for key in fields))
    options = [dict(zip(unknown, keys, strict=True)) for keys in dict.fromkeys(itertools.islice(orders, _MOST_CHOICES))]
    raise AmbiguousError(
        f"the tasks have images in {some(map(quoted, fields), 12)}, and the export does not say which of them the "
        f"labels of {some(map(quoted, unknown), 12)} are on.",
        [
            Choice({"image_fields": source.image_fields | one}, ", ".join(map(" is on ".join, one.items())))
            for one in options
        ],
        labelled,
        controls.label_kind,
    )


def _field_for(target: str, fields: list[str], source: Source) -> str:
    def plain(name: str) -> str:
        return re.sub(r"[\W_]|url$", "", name.lower()).replace("img", "image")

    if (named := source.image_fields.get(target, target)) in fields:
        return named
    alike = [key for key in fields if plain(key) == plain(named)]
    return alike[0] if len(alike) == 1 else ""


def _unused_on_regions(shapes: Sequence[Result], source: Source, labelled: int) -> set[str]:
    """The controls on regions that do not give the class. Beside labels or a taxonomy, choices are only attributes.

    Raises AmbiguousError if several controls label the same region, and `columns` names none.
    """
    labels = _leaves(_labels(shapes))
    if source.columns.get("label"):
        chosen = only_field(labels, "control", source, labelled, LabelKind.SHAPES)
        attributes = {control for one in shapes for control in one.choices}
        return attributes.union(*(one.labels for one in shapes if chosen in one.labels)) - {chosen}
    attributes = {control for one in shapes for control in one.choices}
    unused = attributes if labels.keys() - attributes else set()
    rivals = {control for one in shapes if len(own := one.labels.keys() - unused) > 1 for control in own}
    only_field({control: labels[control] for control in rivals}, "control", source, labelled, LabelKind.SHAPES)
    return unused


def _labels(results: Iterable[Result]) -> dict[str, set[Path]]:
    found = defaultdict(set)
    for result in results:
        for control, paths in result.labels.items():
            found[control].update(paths)
    return dict(found)


def _leaves(labels: dict[str, set[Path]]) -> dict[str, set[str]]:
    return {control: {path[-1] for path in paths} for control, paths in labels.items()}


def _names(labels: dict[str, set[Path]], *, are_questions: bool) -> dict[tuple[str, Path], str]:
    """Longer class names for ambiguous labels: the whole path if a leaf repeats, and the question before an answer."""
    whole = {
        (control, path): tuple(step.lower() for step in ((control, *path) if are_questions else path))
        for control, paths in sorted(labels.items())
        for path in sorted(paths)
    }
    leaves = Counter(steps[-1] for steps in set(whole.values()))
    paths = Counter(steps[1:] for steps in set(whole.values()))
    names = {}
    for (control, path), steps in whole.items():
        if are_questions and (paths[steps[1:]] > 1 or steps[1] in _ANSWERS):
            names[control, path] = "/".join((control, *path))
        elif leaves[steps[-1]] > 1:
            names[control, path] = "/".join(path)
    return names
