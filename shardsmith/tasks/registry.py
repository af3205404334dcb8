"""Every task."""

from shardsmith.errors import ConfigError
from shardsmith.model.samples import LabelKind
from shardsmith.tasks import captions, classification, detection, multilabel, segmentation
from shardsmith.tasks.base import Task

TASKS = (
    detection.Detection(),
    classification.Classification(),
    segmentation.Segmentation(),
    multilabel.Multilabel(),
    captions.Captions(),
)


def task_named(name: str | None) -> Task:
    for task in TASKS:
        if task.name == name:
            return task
    raise ConfigError(f"This release does not know the task {name!r}. Upgrade Shardsmith.")


def task_for(kind: LabelKind) -> Task:
    """The task that a source with such annotations is built for, unless the config names one."""
    return next(task for task in TASKS if task.label_kinds[0] is kind)
