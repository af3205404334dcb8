"""Class ids. One that has been issued is never reused, and never moves to another class."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from typing import NamedTuple

from shardsmith.config.model import Labels
from shardsmith.errors import ConfigError, DataError
from shardsmith.io import storage
from shardsmith.model.vocabulary import is_background
from shardsmith.strings.text import quoted
from shardsmith.tasks.base import Task
from shardsmith.tfrecord import label_maps
from shardsmith.versions.catalog import Catalog, with_reserved

ClassIds = dict[str, int]


class Declared(NamedTuple):
    """The config's classes. A plain list gives their order only; a label map fixes each id."""

    ids: ClassIds
    has_ids: bool


def listed_classes(labels: Labels) -> label_maps.Entries:
    """`labels.classes` as it is given, with ids if it has them."""
    if not isinstance(labels.classes, str):
        return [(None, name) for name in labels.classes or ()]
    if storage.find(labels.classes) is None:
        raise ConfigError(f"labels.classes: there is no file {labels.classes}. Name a file, or list classes as [a, b].")
    try:
        return label_maps.read(labels.classes)
    except DataError as error:
        raise ConfigError(str(error)) from error


def declared_classes(labels: Labels, task: Task) -> Declared:
    listed, place = listed_classes(labels), labels.classes if isinstance(labels.classes, str) else "labels.classes"
    if task.first_class_id and listed and not listed[0][0] and is_background(listed[0][1]):
        listed = listed[1:] if listed[0][0] == 0 or listed[0][1].startswith("_") else listed
    listed = [entry for entry in listed if entry[1] != task.background]
    every = {name for _, name in listed}
    if lacking := [name for name in labels.keep if every and name not in (*every, task.background)]:
        raise ConfigError(f"labels.keep has {quoted(lacking[0])}, which {place} lacks. Add it there.")
    listed = [entry for entry in listed if not labels.keep or entry[1] in labels.keep or is_background(entry[1])]
    numbered = [(position if number is None else number, name) for position, (number, name) in enumerate(listed)]
    for noun, values in (("class", [name for _, name in numbered]), ("id", [number for number, _ in numbered])):
        if repeated := [value for value, count in Counter(values).items() if count > 1]:
            raise ConfigError(f"{place} has the {noun} {repeated[0]!r} twice. Remove one.")
    ids = _from_first_id(dict(numbered), task)
    for old, new in labels.rename.items():
        if every and new not in (*every, *labels.ignore, task.background):
            raise ConfigError(
                f"labels.rename turns {quoted(old)} into {quoted(new)}, which {place} lacks. Add it there."
            )
    return Declared(ids, has_ids=any(number is not None for number, _ in listed))


def known_classes(
    catalog: Catalog, labels: Labels, declared: Declared, task: Task, reserved: Set[int] = frozenset()
) -> ClassIds:
    """The ids that are settled before any source is read. A class that returns finds its `reserved` id among them."""
    if catalog.task not in (None, task.name):
        raise ConfigError(
            f"The output holds a {catalog.task} dataset, and this build is for {task.name}. "
            "Set `task`, or use a new `out`."
        )
    ids = {issued.name: issued.id for issued in catalog.classes if issued.id not in reserved}
    # Declaring a published class in another letter case merges its labels into that spelling: a rename.
    spellings = {name.lower(): name for name in declared.ids if len(name) > 1}
    respelled = {old: spellings[old.lower()] for old in ids if old not in declared.ids and old.lower() in spellings}
    # A rename that the published names have been through already must not move them again.
    done = {old: new for old, new in labels.rename.items() if catalog.renames.get(old) == new}
    fresh = {old: new for old, new in labels.rename.items() if old not in done and old not in done.values()}
    ids = with_former_names(_renamed(ids, {**respelled, **fresh}), former_names(catalog, labels), declared.ids.keys())
    ids = with_reserved(ids, _renamed({one.name: one.id for one in catalog.classes if one.id in reserved}, fresh))
    return _with_declared(ids, declared) if ids and declared.ids else ids or declared.ids


def former_names(catalog: Catalog, labels: Labels) -> dict[str, str]:
    """Maps a published class name to the name that it would now have, if the rename behind it is gone or changed."""
    issued, found = {one.name for one in catalog.classes}, defaultdict(set)
    for old, published in catalog.renames.items():
        if (name := labels.rename.get(old, old)) not in issued:
            found[published].add(name)
    return {published: min(names) for published, names in found.items() if len(names) == 1}


def with_former_names(ids: ClassIds, former: Mapping[str, str], in_use: Set[str]) -> ClassIds:
    """Moves ids to the names in `former` that are in use, unless the published name is still in use too."""
    return _renamed(ids, {old: name for old, name in former.items() if name in in_use and old not in in_use})


def with_tables(
    ids: ClassIds, tables: Iterable[Mapping[int, str]], class_of: Callable[[str], str | None], task: Task
) -> ClassIds:
    """Adds the classes that sources declare.

    A class keeps its source's id if that is free, and either this is a first build or the id is the class's name.
    """
    ids, is_first, taken = dict(ids), not ids, set(ids.values())
    last = max(taken, default=task.first_class_id - 1)
    for table in tables:
        table = {number: label for number, label in table.items() if label != task.background}
        shift = task.first_class_id if 0 in table else 0
        named = [(number + shift, label, name) for number, label in sorted(table.items()) if (name := class_of(label))]
        own: ClassIds = {}
        # A merged class takes its target's id.
        for number, _, name in sorted(named, key=lambda item: item[1] != item[2]):
            own.setdefault(name, number)
        free = {name: number for name, number in own.items() if number not in taken and number <= task.last_class_id}
        new = {name: number for name, number in free.items() if name not in ids and (is_first or name == str(number))}
        last = max([last, *new.values()])
        for name in sorted(own, key=own.__getitem__):
            if name not in ids and name not in new:
                new[name] = last = last + 1
        ids |= new
        taken.update(new.values())
    return ids


def extended(ids: ClassIds, names: Iterable[str], task: Task) -> ClassIds:
    """Appends the names that have no id yet, in their order."""
    new = [name for name in names if name not in ids]
    return ids | {
        name: number for number, name in enumerate(new, max(ids.values(), default=task.first_class_id - 1) + 1)
    }


def _from_first_id(classes: Mapping[int, str], task: Task) -> ClassIds:
    shift = task.first_class_id if 0 in classes else 0
    return {name: number + shift for number, name in sorted(classes.items())}


def _renamed(ids: ClassIds, rename: Mapping[str, str]) -> ClassIds:
    """A class with a new name keeps its id. One that is merged into another stays, so that its id is not reused."""
    ids = dict(ids)
    waiting = [name for name in sorted(ids, key=ids.__getitem__) if name in rename]
    # One rename may free the name that another wants.
    while old := next((name for name in waiting if rename[name] not in ids), None):
        ids[rename[old]] = ids.pop(old)
        waiting.remove(old)
    return ids


def _with_declared(issued: ClassIds, declared: Declared) -> ClassIds:
    ids, owners = dict(issued), {number: name for name, number in issued.items()}
    next_id, previous = max(owners) + 1, ""
    for name, wanted in declared.ids.items():
        if name not in ids:
            ids[name], next_id = wanted if declared.has_ids else next_id, next_id + 1
        if declared.has_ids and ids[name] != wanted:
            raise _renumbering(f"gives {quoted(name)} the id {wanted}, but it was published as {ids[name]}")
        if owners.get(ids[name], name) != name:
            raise _renumbering(f"gives {quoted(name)} the id {wanted}, which was published as {quoted(owners[wanted])}")
        if previous and ids[previous] > ids[name]:
            raise _renumbering(f"lists {quoted(previous)} before {quoted(name)}, which was published as {ids[name]}")
        previous = name
    return ids


def _renumbering(fact: str) -> ConfigError:
    return ConfigError(
        f"labels.classes {fact}. Ids never change: keep the published order and add new classes at the end, "
        "use labels.rename for a new name, or build into a new `out`."
    )
