"""All that the build job is told, and how it is worked out from a config. None of it grows with the samples."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardsmith import paths, storage
from shardsmith.config.model import Config, Output
from shardsmith.errors import ConfigError
from shardsmith.files import noting_opened
from shardsmith.formats.detect import detect
from shardsmith.formats.layout import Context, Layout, Role
from shardsmith.paths import VersionFolder
from shardsmith.pipeline.baseline import code_digest
from shardsmith.pipeline.cache import Cache
from shardsmith.pipeline.reuse import Previous
from shardsmith.rules.apply import Rulebook
from shardsmith.rules.labels import LabelPolicy
from shardsmith.rules.reference import check_overrides
from shardsmith.rules.splitting import Splitter
from shardsmith.samples import Task
from shardsmith.sources.gather import source_files
from shardsmith.sources.listing import Listing
from shardsmith.sources.tree import Tree, list_files
from shardsmith.tfrecord import label_maps
from shardsmith.versions import classes
from shardsmith.versions.catalog import Catalog
from shardsmith.versions.summary import Summary

_BUCKET_SAMPLES, _BUCKET_BYTES = 4000, 64 << 20


@dataclass(frozen=True, slots=True)
class ListedSource:
    layout: Layout
    listing: Listing
    cache: Cache
    probed: frozenset[str]  # The annotation files that detection has opened: a few of each folder.
    files: int
    size: int


@dataclass(frozen=True, slots=True)
class BuildSpec:
    sources: Mapping[str, ListedSource]
    book: Rulebook
    policy: LabelPolicy
    known_classes: Mapping[str, int]
    folder: VersionFolder
    scratch: str
    code_digest: str
    previous: Previous | None
    is_remote: bool  # Whether any of its reads goes to a remote store.

    @property
    def buckets(self) -> int:
        """Into how many groups the samples are shared out. A power of two suits most numbers of cores."""
        samples = sum(max(one.files, one.layout.labelled) for one in self.sources.values())
        size = sum(one.size for one in self.sources.values())
        return 1 << max(4, (samples // _BUCKET_SAMPLES + size // _BUCKET_BYTES).bit_length())


def check_worker(spec: BuildSpec) -> None:
    """Other code would write other bytes, and fill the cache with them."""
    if code_digest() != spec.code_digest:
        raise ConfigError(
            "A worker has another Shardsmith, Python or image library than the machine that started the build. "
            "Install both from one checkout and its requirements.lock, or build the worker image again."
        )


def check_config(config: Config) -> None:
    """Refuses a config that cannot work, before anything is started or written."""
    check_overrides(config.rules)
    out = storage.real(config.out)
    if storage.find(out):
        raise ConfigError(f"{config.out} is a file. The output needs a folder of its own.")
    for source in config.sources:
        path = storage.real(source.path)
        if not storage.is_folder(path) and not storage.find(path):
            raise ConfigError(f"{source.path}: no such folder or archive. A relative `path` starts at the config file.")
        if path == out or f"{path}/".startswith(tuple(f"{owned}/" for owned in paths.owned_folders(out))):
            raise ConfigError(f"{source.path} is both a source and where the output goes. Choose another `out`.")


def list_sources(config: Config, work: str, version: str) -> dict[str, Tree]:
    """Lists the sources, and opens no image or annotation. `work` is the output root, unless this is only a check."""
    scratch, archives = paths.scratch_folder(work, version), paths.archive_cache(work)
    return {
        source.name: list_files(source_files(source, config, archives), f"{scratch}/listing-{number}")
        for number, source in enumerate(config.sources)
    }


def detect_sources(config: Config, trees: Mapping[str, Tree], work: str, version: str) -> dict[str, ListedSource]:
    class_names = label_maps.by_id(classes.listed_classes(config.labels))
    # Where the config speaks of classes by number, it has said what the numbers mean.
    is_by_number = any(name.isdigit() for name in (*config.labels.rename, *config.labels.ignore, *class_names.values()))
    scratch = paths.scratch_folder(work, version)
    context = Context(config.limits, config.output, scratch, {} if is_by_number else class_names)
    sources = {}
    for source, tree in zip(config.sources, trees.values(), strict=True):
        with noting_opened() as opened:
            layout = detect(tree, source, context)
        cache = Cache.of(work, source.name, tree, code_digest())
        probed = frozenset(path for path in opened if layout.role(path) is Role.LABELS)
        sources[source.name] = ListedSource(layout, tree.listing, cache, probed, tree.files, tree.size)
    return sources


def prepare(
    config: Config, trees: Mapping[str, Tree], catalog: Catalog, work: str, version: str, reuse: Summary | None = None
) -> BuildSpec:
    """Works out a build whose files go under `work`, and which takes what it can from the version `reuse`."""
    sources = detect_sources(config, trees, work, version)
    task = _shared_task({name: source.layout for name, source in sources.items()})
    _check_output(config.output, task, [source.layout for source in sources.values()])
    declared = classes.declared_classes(config.labels, task)
    known = classes.known_classes(catalog, config.labels, declared, task)
    return BuildSpec(
        sources=sources,
        book=Rulebook(
            task=task,
            sources={source.name: source for source in config.sources},
            exclude=frozenset(config.exclude),
            splitter=Splitter(config.splits, config.split_group),
            overrides=config.rules,
            output=config.output,
            limits=config.limits,
        ),
        policy=LabelPolicy(
            declared=frozenset(declared.ids),
            issued=frozenset(known),
            rename=config.labels.rename,
            ignore=frozenset(config.labels.ignore),
            merges_variants=config.rules.get("label-variant") != "keep",
        ),
        known_classes=known,
        folder=VersionFolder.of(
            work, version, paths.ssd_prefix(config.title) if config.output.profile == "ssd" else ""
        ),
        scratch=paths.scratch_folder(work, version),
        code_digest=code_digest(),
        previous=Previous(reuse.folder, reuse.shards) if reuse and _fits(reuse, config) else None,
        is_remote=not all(map(storage.is_local, [work, *config.places])),
    )


def _fits(version: Summary, config: Config) -> bool:
    return version.code_digest == code_digest() and version.seed == config.output.seed


def _check_output(output: Output, task: Task, layouts: list[Layout]) -> None:
    if task is Task.CLASSIFICATION and (output.masks or output.keypoints):
        raise ConfigError("output.masks and output.keypoints are for objects, and the source labels whole images.")
    if task is Task.CLASSIFICATION and output.profile == "ssd":
        raise ConfigError("output.profile: ssd is for a detector, and the source labels whole images. Remove it.")
    if output.source_id == "native" and (others := [one.source for one in layouts if one.source.format != "coco"]):
        raise ConfigError(
            f"output.source_id: native takes COCO's image ids, and {others[0].name} is {others[0].format}."
        )


def _shared_task(layouts: Mapping[str, Layout]) -> Task:
    tasks = {layout.task: name for name, layout in layouts.items()}
    if len(tasks) > 1:
        mixed = " and ".join(f"{name} is for {task}" for task, name in tasks.items())
        raise ConfigError(f"The source {mixed}. One dataset serves one task: give each its own config.")
    return next(iter(tasks))
