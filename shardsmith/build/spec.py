"""All that the build job is told, and how it is worked out from a config. None of it grows with the samples."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.config.model import Config, Output
from shardsmith.errors import ConfigError
from shardsmith.formats.detect import detect
from shardsmith.formats.layout import Layout
from shardsmith.rules.apply import Rulebook
from shardsmith.rules.labels import LabelPolicy
from shardsmith.samples import Task
from shardsmith.sources.listing import Listing
from shardsmith.sources.tree import list_source
from shardsmith.versions import classes, paths
from shardsmith.versions.catalog import Catalog
from shardsmith.versions.paths import VersionFolder


@dataclass(frozen=True, slots=True)
class ListedSource:
    layout: Layout
    listing: Listing
    files: int
    size: int


@dataclass(frozen=True, slots=True)
class BuildSpec:
    sources: Mapping[str, ListedSource]
    book: Rulebook
    policy: LabelPolicy
    known_classes: Mapping[str, int]
    output: Output
    folder: VersionFolder
    scratch: str


def check_places(config: Config) -> None:
    """Refuses a config whose places cannot work, before anything is started or written."""
    storage.require_conditional_writes(config.out)
    out = storage.real(config.out)
    if storage.find(out):
        raise ConfigError(f"{config.out} is a file. The output needs a folder of its own.")
    for source in config.sources:
        path = storage.real(source.path)
        if not storage.is_folder(path) and not storage.find(path):
            raise ConfigError(f"{source.path}: no such folder or archive. A relative `path` starts at the config file.")
        if path == out or f"{path}/".startswith(tuple(f"{owned}/" for owned in paths.owned_folders(out))):
            raise ConfigError(f"{source.path} is both a source and where the output goes. Choose another `out`.")


def prepare(config: Config, catalog: Catalog, version: str) -> BuildSpec:
    """Lists the sources, detects their formats and settles what can be known of the classes."""
    scratch = paths.scratch_folder(config.out, version)
    sources = {}
    for number, source in enumerate(config.sources):
        tree = list_source(source, config, f"{scratch}/listing-{number}")
        sources[source.name] = ListedSource(detect(tree, source), tree.listing, tree.files, tree.size)
    layouts = {name: source.layout for name, source in sources.items()}
    task = _shared_task(layouts)
    declared = classes.declared_classes(config.labels, task)
    by_source = [layout.classes for layout in layouts.values()]
    known = classes.known_classes(catalog, config.labels, declared, by_source, task)
    return BuildSpec(
        sources=sources,
        book=Rulebook(task, {one.name: one for one in config.sources}, frozenset(config.exclude), config.limits),
        policy=LabelPolicy(
            declared=frozenset(declared.ids),
            by_source={name: frozenset(layout.classes.values()) for name, layout in layouts.items()},
            issued=frozenset(known),
            rename=config.labels.rename,
            ignore=frozenset(config.labels.ignore),
        ),
        known_classes=known,
        output=config.output,
        folder=VersionFolder.of(config.out, version),
        scratch=scratch,
    )


def _shared_task(layouts: Mapping[str, Layout]) -> Task:
    tasks = {layout.task: name for name, layout in layouts.items()}
    if len(tasks) > 1:
        mixed = " and ".join(f"{name} is for {task}" for task, name in tasks.items())
        raise ConfigError(f"The source {mixed}. One dataset serves one task: give each its own config.")
    return next(iter(tasks))
