"""Refuses a config that cannot work, or that does not suit its sources, before any image is read."""

from collections.abc import Mapping

from shardsmith.config.model import Config, Labels, Output
from shardsmith.errors import ConfigError
from shardsmith.formats.layout import Layout
from shardsmith.formats.side_tables import side_table_file
from shardsmith.io import paths, storage
from shardsmith.prepare.exclusions import listed_exclusions
from shardsmith.rules.reference import check_overrides
from shardsmith.tasks.base import Task
from shardsmith.tasks.registry import task_for, task_named


def check_config(config: Config) -> None:
    """Refuses a config that cannot work, before anything is started or written."""
    check_overrides(config.rules)
    listed_exclusions(config)
    out = storage.real(config.out)
    if storage.find(out):
        raise ConfigError(f"{config.out} is a file. The output needs a folder of its own.")
    for source in config.sources:
        path = storage.real(source.path)
        side_table_file(source)
        if not storage.is_folder(path) and not storage.find(path):
            raise ConfigError(f"{source.path}: no such folder or archive. A relative `path` starts at the config file.")
        if path == out or f"{path}/".startswith(tuple(f"{owned}/" for owned in paths.owned_folders(out))):
            raise ConfigError(f"{source.path} is both a source and where the output goes. Choose another `out`.")


def check_output(output: Output, task: Task, layouts: list[Layout]) -> None:
    options = {name: getattr(output, name) for name in ("masks", "keypoints", "oriented")}
    options["ssd"] = output.profile == "ssd"
    if unfit := [name for name, is_set in options.items() if is_set and name not in task.options]:
        setting = "profile: ssd" if unfit[0] == "ssd" else unfit[0]
        raise ConfigError(f"output.{setting} does not apply to {task.name}, which the source is for. Remove it.")
    if output.source_id == "native" and (others := [one.source for one in layouts if one.source.format != "coco"]):
        raise ConfigError(
            f"output.source_id: native takes COCO's image ids, and {others[0].name} is {others[0].format}."
        )


def check_labels(config: Config, task: Task) -> None:
    has_own = any(one.rename or one.ignore or one.labelled for one in config.sources)
    if not task.has_classes and (has_own or config.labels != Labels()):
        raise ConfigError(
            f"A dataset of {task.name} has no classes. Remove `labels`, `rename`, `ignore` and `labelled`."
        )


def chosen_task(config: Config, layouts: Mapping[str, Layout]) -> Task:
    if config.task:
        return task_named(config.task).built_from({layout.label_kind for layout in layouts.values()})
    tasks = {task_for(layout.label_kind): name for name, layout in layouts.items()}
    if len(tasks) > 1:
        mixed = " and ".join(f"{name} is for {task.name}" for task, name in tasks.items())
        raise ConfigError(f"The source {mixed}. One dataset serves one task: set `task`, or give each its own config.")
    return next(iter(tasks))
