"""What the module of an export format provides, and how it is found."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Protocol, cast, get_args

from shardsmith.config.model import Export
from shardsmith.config.values import ExportFormat
from shardsmith.errors import ConfigError
from shardsmith.exports.base import Context, ExportedFile, ExportSpec, Item
from shardsmith.io.paths import Shard
from shardsmith.tasks.base import Task


class Exporter(Protocol):
    """The module of a format. Its name is in `config.values.ExportFormat`."""

    PACKS_SHARDS: bool
    """Whether `files` is called with all the records of a shard. Otherwise it is called with one at a time."""

    def takes(self, task: Task) -> bool: ...

    def files(
        self, shard: Shard, items: Iterable[Item], spec: ExportSpec, context: Context
    ) -> Iterator[ExportedFile]: ...

    def index_files(self, spec: ExportSpec, labels: Mapping[str, list[list[str]]]) -> Iterator[ExportedFile]:
        """The files that a trainer starts from. `labels` has, by split, what `files` has put in each context."""

    def notes(self, spec: ExportSpec, counts: Counter[str]) -> Iterator[str]:
        """Notes for the user on what the format could not hold."""


def exporter(name: ExportFormat) -> Exporter:
    return cast(Exporter, import_module(f"shardsmith.exports.{name}"))


def check_task(export: Export, task: Task) -> None:
    if not exporter(export.format).takes(task):
        others = ", ".join(other for other in get_args(ExportFormat) if exporter(other).takes(task))
        raise ConfigError(f"The export format {export.format} cannot hold a {task.name} dataset. Choose from {others}.")
    if export.labels_only and export.format == "folders" and not task.has_class_mask:
        raise ConfigError(
            "A labels-only export cannot use class folders, since an image's folder is its label. "
            "Include the images, or choose huggingface."
        )
