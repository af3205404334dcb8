"""The tasks of a Label Studio export, in one form for JSON and JSON-MIN."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from shardsmith.errors import DataError
from shardsmith.formats import values
from shardsmith.formats.json_exports import items_of
from shardsmith.formats.label_studio_regions import GEOMETRY, is_point, is_region
from shardsmith.formats.limits import shortened
from shardsmith.formats.values import mapping
from shardsmith.model.samples import File
from shardsmith.strings import names
from shardsmith.strings.text import normal_path

_NOT_LABELS = {
    *("id", "annotator", "annotation_id", "created_at", "updated_at"),
    *("lead_time", "agreement", "ground_truth", "was_cancelled"),
}

Path = tuple[str, ...]
"""A label, after its parents in a taxonomy or among nested choices."""


@dataclass
class Result:
    """A region with all that its controls say about it, or one control's choices for a whole image."""

    location: str
    target: str  # The name of its <Image> tag. JSON-MIN lacks that, so there it is the name of the control.
    index: int | None = None  # Which image it is on, if the tag shows a list of them.
    value: dict[str, Any] = field(default_factory=dict)  # A region's shape, and the size of its image.
    labels: dict[str, list[Path]] = field(default_factory=dict)  # By the name of the control.
    choices: set[str] = field(default_factory=set)  # The controls among those that are <Choices>.
    answers: dict[str, Any] = field(default_factory=dict)  # The texts, numbers and ratings, by the control's name.
    id: str = ""
    parent: str = ""

    def add(self, control: str, value: dict[str, Any]) -> bool:
        """Takes the labels from one control's value, and says whether it is a control that has labels."""
        keys = [key for key in value if key.endswith("labels") or key in ("choices", "taxonomy")]
        if paths := [path for key in keys for path in _paths(value[key])]:
            self.labels.setdefault(control, []).extend(paths)
            self.choices.update([control] if keys == ["choices"] else [])
        return bool(keys)


@dataclass
class Task:
    """A task, with the one annotation that is read."""

    location: str
    images: dict[str, list[str]]  # The paths in each field of its data that has any.
    is_flat: bool  # It comes from JSON-MIN.
    annotations: int = 0  # How many it has that are not cancelled.
    is_ground_truth: bool = False
    regions: list[Result] = field(default_factory=list)
    choices: list[Result] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)  # Its other data, and the answers that are about no region.


class _Rank(NamedTuple):
    is_ground_truth: bool
    time: str  # Label Studio writes every time in UTC and in one form, so the texts sort as the times do.

    @classmethod
    def of(cls, annotation: dict[str, Any]) -> "_Rank":
        time = values.name(annotation.get("updated_at") or annotation.get("created_at"))
        return cls(values.flag(annotation.get("ground_truth")), time.removesuffix("Z"))


def tasks_of(document: Any, file: File, *, is_multilabel: bool) -> list[Task]:
    """The tasks of an export. JSON-MIN has an item for each annotation, so items with one task id are merged."""
    versions: dict[object, list[tuple[_Rank, Task]]] = {}
    for location, item in items_of(document if isinstance(document, list) else None, file, "tasks"):
        rank, task = _full_task(item, location) if "data" in item else _flat_task(item, location, is_multilabel)
        if not task.images:
            raise DataError(f"{file.path}: the task {location} names no image. Export an image project.")
        versions.setdefault((values.name(item.get("id")) or location, str(task.images)), []).append((rank, task))
    tasks = []
    for listed in versions.values():
        rank, task = max(reversed(listed), key=lambda version: (version[1].annotations > 0, version[0]))
        task.annotations, task.is_ground_truth = sum(one.annotations for _, one in listed), rank.is_ground_truth
        tasks.append(task)
    return tasks


def _full_task(item: dict[str, Any], location: str) -> tuple[_Rank, Task]:
    key, data = "annotations" if "annotations" in item else "completions", mapping(item["data"])
    listed = enumerate(map(mapping, item[key] if isinstance(item.get(key), list) else ()))
    done = [(_Rank.of(one), at, one) for at, one in listed if not (one.get("was_cancelled") or one.get("skipped"))]
    if not done:
        return _Rank.of({}), Task(location, _images(data, set()), is_flat=False)
    rank, at, annotation = max(done, key=lambda one: one[:2])
    task, results = Task(f"{location}.{key}[{at}]", {}, False, len(done)), annotation.get("result")
    _add_results(task, list(map(mapping, results if isinstance(results, list) else [None])))
    task.images = _images(data, {region.target for region in task.regions})
    task.data = {key: value for key, value in data.items() if key not in task.images} | task.data
    return rank, task


def _add_results(task: Task, results: list[dict[str, Any]]) -> None:
    regions: dict[object, Result] = {}
    for number, given in enumerate(results):
        if given.get("type") == "relation":
            continue
        value, index = mapping(given.get("value")), values.number(given.get("item_index"))
        control, target, own_id = (values.name(given.get(key)) for key in ("from_name", "to_name", "id"))
        result = Result(f"{task.location}.result[{number}]", target, None if index is None else int(index), id=own_id)
        if _is_shape(value) or not value:
            # A shape and each of its labels may be results of their own, with the same id.
            result = regions.setdefault((own_id or number, target, result.index), result)
            result.value |= value | {key: given[key] for key in ("original_width", "original_height") if key in given}
            result.parent = values.name(given.get("parentID")) or result.parent
        elif "choices" in value or "taxonomy" in value:
            task.choices.append(result)
        if not result.add(control, value):
            (result.answers if _is_shape(value) else task.data).update(_answers(control, value))
    task.regions = list(regions.values())
    by_id = {region.id: region for region in task.regions}
    for relation in (given for given in results if given.get("type") == "relation"):
        ends = [values.name(relation.get(key)) for key in ("from_id", "to_id")]
        for one, other in (ends, ends[::-1]):
            if one in by_id and other in by_id and not (by_id[one].parent or is_point(by_id[other].value)):
                by_id[one].parent = other


def _flat_task(item: dict[str, Any], location: str, is_multilabel: bool) -> tuple[_Rank, Task]:
    task = Task(location, _images(item, set()), is_flat=True)
    for key, value in item.items():
        if key in _NOT_LABELS or key in task.images:
            continue
        listed = value if isinstance(value, list) else [value]
        if any(_is_shape(mapping(one)) for one in listed) and isinstance(value, list):
            _add_flat_regions(task, key, list(map(mapping, listed)))
            continue
        result = Result(location, key)
        task.data[key] = value
        for one in filter(None, map(mapping, listed)):
            result.add(key, one)
        # One nested choice is written as a bare list, with its parents first.
        texts = [one for one in listed if not isinstance(one, dict)]
        result.add(key, {"choices": texts if is_multilabel else [texts]})
        task.choices += [result] if result.labels else []
    task.annotations = bool((item.get("annotation_id") or task.regions) and not item.get("was_cancelled"))
    return _Rank.of(item), task


def _add_flat_regions(task: Task, control: str, listed: list[dict[str, Any]]) -> None:
    """Adds one control's regions to a JSON-MIN task. Each control has its own copy of a region, matched by shape."""
    earlier = {_geometry(region.value): region for region in task.regions}
    for at, value in enumerate(listed):
        if not (region := earlier.pop(_geometry(value), None)):
            task.regions.append(region := Result(f"{task.location}.{control}[{at}]", control))
        region.value |= value
        if not region.add(control, value):
            region.answers |= _answers(control, value)


def _answers(control: str, value: dict[str, Any]) -> dict[str, Any]:
    given = next((value[key] for key in ("text", "number", "rating", "datetime") if key in value), None)
    return {control: given[0] if isinstance(given, list) and len(given) == 1 else given}


def _is_shape(value: dict[str, Any]) -> bool:
    return is_region(value) or any(key.endswith("labels") for key in value)


def _geometry(value: dict[str, Any]) -> str:
    return str([value.get(key) for key in (*GEOMETRY, "y", "width", "height", "radiusX", "radiusY")])


def _paths(value: Any) -> Iterator[Path]:
    for label in value if isinstance(value, list) else [value]:
        if path := tuple(filter(None, map(values.name, label if isinstance(label, list) else [label]))):
            yield path


def _images(data: dict[str, Any], targets: set[str]) -> dict[str, list[str]]:
    """The fields whose addresses end as an image's name does, and those whose names show that they hold images."""
    found, named = {}, {*targets, "image", "img", "images"}
    for key, value in data.items():
        listed = value if isinstance(value, list) else [value]
        paths = [_path(address) for address in listed if isinstance(address, str)]
        if any(paths) and len(paths) == len(listed) and (key in named or names.IMAGE in map(names.kind_of, paths)):
            found[key] = [shortened(normal_path(path)) for path in paths]
    # A further field often has just the original name of an image.
    shown = [path for key in found.keys() & named for path in found[key]]
    return {
        key: paths
        for key, paths in found.items()
        if key in named or not any(f"/{path}".endswith((f"/{paths[0]}", f"-{paths[0]}")) for path in shown)
    }


def _path(address: str) -> str:
    if "://" not in address and not address.startswith("/data/"):
        return address
    query = re.search(r"[?&](?:d|filepath)=([^&]*)", address)
    return unquote(query[1] if query else address.partition("?")[0])
