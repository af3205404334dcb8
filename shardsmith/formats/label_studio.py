"""Label Studio's JSON and JSON-MIN exports. An image's address only names a file of the source."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.formats import groups, values
from shardsmith.formats.fields import fields_of
from shardsmith.formats.json_exports import find_exports, load
from shardsmith.formats.label_studio_controls import Controls, image_fields
from shardsmith.formats.label_studio_names import Naming
from shardsmith.formats.label_studio_regions import is_point, region_object
from shardsmith.formats.label_studio_tasks import Path, Result, Task, tasks_of
from shardsmith.formats.layout import Layout, ReaderContext, digest_of
from shardsmith.formats.named_images import survey
from shardsmith.formats.whole_files import WholeFileLayout, shared_fields
from shardsmith.model.fields import Fields
from shardsmith.model.samples import Annotation, Entry, File, LabelKind, Object, Units
from shardsmith.sources.tree import Tree
from shardsmith.strings.text import counted, quoted, some

_BEGINNING = re.compile(
    r'\s*\[\s*\{((?=.*?"data"\s*:\s*\{).*?"(annotations|completions)"|.*?"(annotation_id|from_name|original_width)")\s*:',
    re.DOTALL,
)


@dataclass(frozen=True, kw_only=True)
class LabelStudioLayout(WholeFileLayout):
    naming: Naming
    controls: Controls
    fields: dict[str, str]  # For tasks with several images: the data field that each <Image> tag shows.

    def entries(self, file: File) -> Iterator[Entry]:
        tasks = _tasks(file, self.source, self.context)
        paths = _paths(tasks, self.fields)
        file_names = dict(zip(paths, self.naming.file_names(paths), strict=True))
        for task in (task for task in tasks if task.annotations):
            for path, annotation in self._annotations(task, file):
                annotation = replace(annotation, fields=self._task_fields(task))
                yield replace(self.sample_for(file_names[path], annotation), has_bare_name=True)

    def annotation_key_parts(self, path: str) -> object:
        return super().annotation_key_parts(path), self._digest

    @cached_property
    def _digest(self) -> str:
        return digest_of((self.naming, self.controls, self.fields))

    def _annotations(self, task: Task, file: File) -> Iterator[tuple[str, Annotation]]:
        """Each image of a task, with the results that are on it."""
        shown, has_regions = _shown(task, self.fields), self.label_kind is LabelKind.SHAPES
        results, fault, on = self.controls.results_of(task), "", defaultdict[str, list[Result]](list)
        for result in results:
            paths = shown.get(self.fields[result.target] if len(task.images) > 1 else min(task.images), [])
            if result.index is not None or has_regions:  # Otherwise it is a choice for the whole list.
                paths = paths[index : index + 1] if (index := result.index or 0) >= 0 else []
            for path in paths:
                on[path].append(result)
            if not paths:
                fault = f"{result.location} is on an image that the task does not have"
        targets = sorted({result.target for result in results} - {""})
        if has_regions and not task.is_flat and len(task.images) == 1 < len(targets) and not self.source.image_fields:
            fault = (
                f"{task.location} has regions on {some(map(quoted, targets))}, and one image. If each of those shows "
                "it, say so in the source's `image_fields`"
            )
        for path in dict.fromkeys(path for paths in shown.values() for path in paths):
            if fault:
                yield path, Annotation(file.path, fault=fault)
            elif has_regions:
                yield path, self._regions(on[path], file)
            else:
                labels = (label for result in on[path] for label in self.controls.classes_of(result))
                yield path, Annotation(file.path, tuple(Object(label, task.location) for label in labels))

    def _task_fields(self, task: Task) -> Fields:
        """A task's fields: its data, and its choices that are not classes. JSON-MIN has those in the data already."""
        is_all_unused = self.label_kind is LabelKind.SHAPES
        labels = {control: paths for result in task.choices for control, paths in result.labels.items()}
        unused = {key: _chosen(paths) for key, paths in labels.items() if is_all_unused or key in self.controls.unused}
        return fields_of(task.data if task.is_flat else task.data | unused, labels.keys() - unused.keys())

    def _region_fields(self, region: Result) -> Fields:
        unused = {key: _chosen(paths) for key, paths in region.labels.items() if key in self.controls.unused}
        return fields_of(region.answers | unused)

    def _regions(self, regions: list[Result], file: File) -> Annotation:
        sizes = (values.size(one.value.get("original_width"), one.value.get("original_height")) for one in regions)
        size = next((one for one in sizes if one and min(one) >= 1), None)
        shapes = [
            (
                region.parent if is_point(region.value) else region.id,
                replace(
                    region_object(label, region.location, region.value, size, self.context),
                    fields=self._region_fields(region),
                ),
            )
            for region in regions
            for label in self.controls.classes_of(region) or [""]
        ]
        return Annotation(file.path, groups.objects_of(shapes, self.context), Units.FRACTIONS, size)


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    if not (files := find_exports(tree, source, _BEGINNING, "json")):
        return None
    by_file = {file: _tasks(file, source, context) for file in files}
    tasks = [task for listed in by_file.values() for task in listed]
    labelled = len(set(_paths([task for task in tasks if task.annotations], {})))
    controls = Controls.of(tasks, source, context, labelled)
    fields = image_fields(tasks, controls, source, labelled)
    naming = Naming.of(set(_paths(tasks, fields)), tree)
    surveys = [survey(file, naming.file_names(_paths(listed, fields))) for file, listed in by_file.items()]
    shared = shared_fields("Label Studio", controls.label_kind, surveys, tree, source, context, _notes(tasks, controls))
    return LabelStudioLayout(**shared, naming=naming, controls=controls, fields=fields)


def _chosen(paths: Sequence[Path]) -> str | list[str]:
    names = ["/".join(path) for path in paths]
    return names if names[1:] else names[0]


def _tasks(file: File, source: Source, context: ReaderContext) -> list[Task]:
    is_multilabel = bool(context.task and not context.task.has_one_label)
    return tasks_of(load(file, source, context), file, is_multilabel=is_multilabel)


def _shown(task: Task, fields: dict[str, str]) -> dict[str, list[str]]:
    """A task's images, by field. A field that no result of the export refers to, such as a thumbnail, is left out."""
    return {key: paths for key, paths in task.images.items() if key in fields.values()} or (
        task.images if len(task.images) == 1 or not fields else {}
    )


def _paths(tasks: Sequence[Task], fields: dict[str, str]) -> list[str]:
    return [path for task in tasks for paths in _shown(task, fields).values() for path in paths]


def _notes(tasks: Sequence[Task], controls: Controls) -> Iterator[str]:
    """Notes on everything in the export that the build does not use as labels."""
    if controls.label_kind is LabelKind.SHAPES:
        if choices := {name for task in tasks for result in task.choices for name in result.labels}:
            listed = some(map(quoted, sorted(choices)), 12)
            yield f"The choices {listed} are fields. For --task multilabel, they are the classes."
        if any(task.is_flat and is_point(region.value) for task in tasks for region in task.regions):
            yield "JSON-MIN does not say which box a keypoint belongs to. To keep keypoints, export as JSON."
    elif count := sum(len(task.regions) for task in tasks):
        yield f"Left unused: {counted(count, 'region')}. They are for --task detection."
    if count := sum(task.annotations > 1 and not task.is_ground_truth for task in tasks):
        yield f"Left unused: all but the latest annotation of {counted(count, 'task')} with no ground truth."
