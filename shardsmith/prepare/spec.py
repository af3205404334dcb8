"""The input of every stage of a build, and how it is made from a config. Its size does not depend on the samples."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from shardsmith.config.model import ByField, Config, Output, Source
from shardsmith.errors import ConfigError
from shardsmith.formats.detect import detect
from shardsmith.formats.layout import Layout, MaskValues, ReaderContext, Role, digest_of
from shardsmith.io import paths, storage
from shardsmith.io.files import recording_reads
from shardsmith.io.paths import VersionFolder
from shardsmith.model.samples import PixelRange, Pose
from shardsmith.model.vocabulary import LabelPolicy, Vocabulary
from shardsmith.prepare.corrections import Corrections, corrections_for
from shardsmith.prepare.digests import code_digest
from shardsmith.prepare.exclusions import exclusions_for
from shardsmith.prepare.preflight import check_labels, check_output, chosen_task
from shardsmith.records import order
from shardsmith.rules.base import RuleSettings
from shardsmith.sources.gather import list_source
from shardsmith.sources.listing import Listing
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import some
from shardsmith.tasks.registry import task_named
from shardsmith.tfrecord import label_maps
from shardsmith.versions import classes, history
from shardsmith.versions.catalog import Catalog, StoredMemory
from shardsmith.versions.filters import check_filter
from shardsmith.versions.summary import Summary


@dataclass(frozen=True, slots=True)
class ListedSource:
    layout: Layout
    listing: Listing
    probed: frozenset[str]  # The annotation files that format detection has opened: a few in each folder.


@dataclass(frozen=True, slots=True)
class History:
    """What the output has published."""

    out: str
    memory: StoredMemory | None
    current: str | None


@dataclass(frozen=True, slots=True)
class ReusableVersion:
    """The current version, if it was written with the same seed and so has this build's order."""

    folder: VersionFolder
    groups: Mapping[str, Sequence[int]]  # By split, the number of shards in each group.
    growing: frozenset[str]  # The splits that are large enough to be appended to.
    has_same_code: bool
    damaged: frozenset[str]  # Its files with known damage, and this build's shards that have failed verification.
    pixel_ranges: Mapping[str, PixelRange]  # By source, the ranges with which its deep images were converted.


@dataclass(frozen=True, slots=True)
class SplitSettings:
    shares: Mapping[str, float]
    group: str | None
    stratifies: bool
    frozen: frozenset[str] = frozenset()  # The splits in `freeze` that the current version has.
    former_shares: Mapping[str, float] = dataclasses.field(default_factory=dict)  # The current version's shares.
    redeals: bool = False
    group_field: str | None = None  # A field to group by, in place of the pattern `group`.
    stratified_field: str | None = None  # A field to stratify by, in place of the classes.

    @property
    def training(self) -> str:
        """The name of the training split, which receives the samples that have to leave another split."""
        return min(
            (one for one, share in self.shares.items() if share and not names.is_evaluation(one)), default="train"
        )

    @property
    def open_shares(self) -> dict[str, float]:
        """The shares of the splits that take new samples. A frozen split's share goes to the training split."""
        shares = defaultdict[str, float](float)
        for split in filter(self.shares.get, sorted(self.shares)):
            shares[self.training if split in self.frozen else split] += self.shares[split]
        return dict(shares)

    def group_of(self, path: str) -> str | None:
        """What `split_group` matches in an image's name, or else in its path."""
        match = self.group and (re.search(self.group, names.name_of(path)) or re.search(self.group, path))
        return ("\0".join(filter(None, match.groups())) or match[0] or None) if match else None


@dataclass(frozen=True, slots=True)
class BuildSpec:
    work: str  # The output root or, in a check, a temporary folder.
    version: str
    sources: Mapping[str, ListedSource]
    rules: RuleSettings
    pixel_ranges: Mapping[str, PixelRange]  # By source, the ranges that the config sets or the catalog remembers.
    splits: SplitSettings
    policy: LabelPolicy
    known_classes: Mapping[str, int]
    reserved_ids: frozenset[int]  # The ids in `known_classes` that only a rolled-back version has.
    known_poses: Mapping[str, Pose]  # The current version's poses, by class.
    former_names: Mapping[str, str]  # See `classes.former_names`.
    folder: VersionFolder
    scratch: str
    code_digest: str
    previous: ReusableVersion | None
    history: History
    keeps_source_ids: bool  # Whether there is a current version with the same `output.source_id`.
    keeps_field_types: bool  # Whether a field's type stays at least as wide as in the current version.
    limit: int | None
    where: str | None
    is_remote: bool  # Whether any of its reads goes to a remote store.
    query_memory: int
    corrections: Corrections

    def checking_digest(self, vocabulary: Vocabulary) -> str:
        """A digest of the settings that a checked sample depends on, with the settled spellings but no counts."""
        rules, policy = self.rules, self.policy
        sources = [
            one.layout.source.model_dump(exclude={"path", "annotations", "images", "metadata", "labelled"})
            for one in self.sources.values()
        ]
        output = rules.output.model_dump(exclude={"shard_size", "max_appended"})
        sets = (rules.exclude, policy.declared, policy.ignore, policy.keep, vocabulary.in_sources)
        mappings = (rules.overrides.items(), policy.rename.items(), vocabulary.spelling.items())
        others = (type(rules.task).__name__, rules.limits, rules.drop_empty, self.splits.group, bool(self.limit))
        return digest_of((sources, output, list(map(sorted, sets)), list(map(sorted, mappings)), others))


def check_worker(spec: BuildSpec) -> None:
    """Raises ConfigError if this worker's code differs from the build's, since it would write and cache other bytes."""
    if code_digest() != spec.code_digest:
        raise ConfigError(
            "A worker has another Shardsmith, Python or image library than the machine that started the build. "
            "Install both from one checkout and its requirements.lock, or build the worker image again."
        )


def list_sources(config: Config, work: str, version: str) -> dict[str, Tree]:
    """Lists the sources, and opens no image or annotation. `work` is the output root, unless this is only a check."""
    scratch, archives = paths.scratch_folder(work, version), paths.archive_cache(work)
    needs_masks = bool(config.task and task_named(config.task).has_class_mask)
    return {
        source.name: list_source(source, config, archives, f"{scratch}/listing-{number}", needs_masks=needs_masks)
        for number, source in enumerate(config.sources)
    }


def detect_sources(
    config: Config,
    trees: Mapping[str, Tree],
    work: str,
    version: str,
    mask_values: Mapping[str, MaskValues],
    current: Summary | None = None,
) -> dict[str, ListedSource]:
    class_names = label_maps.by_id(classes.listed_classes(config.labels))
    # If the config refers to classes by number, those numbers must stay the labels.
    named = [name for one in config.sources for name in (*one.rename, *one.ignore)]
    named += [*config.labels.rename, *config.labels.ignore]
    is_by_number = any(name.isdigit() for name in (*named, *config.labels.keep, *class_names.values()))
    scratch = paths.scratch_folder(work, version)
    task = task_named(config.task) if config.task else None
    context = ReaderContext(config.limits, config.output, scratch, {} if is_by_number else class_names, task)
    context = dataclasses.replace(context, dropped_fields=config.fields.dropped)
    sources = {}
    for source, tree in zip(config.sources, trees.values(), strict=True):
        with recording_reads() as opened:
            own = dataclasses.replace(context, mask_values=mask_values.get(source.name))
            layout = detect(tree, source, own, _earlier_format(source, current))
        if tree.exports:
            note = f"Left out of {source.name}, since Shardsmith exported them: {some(map(names.shown, tree.exports))}."
            layout = dataclasses.replace(layout, notes=(*layout.notes, note))
        probed = frozenset(path for path in opened if layout.role(path) is Role.LABELS)
        sources[source.name] = ListedSource(layout, tree.listing, probed)
    return sources


def prepare(
    config: Config,
    trees: Mapping[str, Tree],
    catalog: Catalog,
    work: str,
    version: str,
    current: Summary | None = None,
    reuse: bool = False,
    damaged: frozenset[str] = frozenset(),
    redeal: bool = False,
) -> BuildSpec:
    """Detects the formats and makes the spec. Files go under `work`. With `reuse`, shards may come from `current`."""
    catalog = history.as_restored(config.out, catalog)
    reserved = frozenset({one.id for one in catalog.classes} - {one.id for one in current.classes} if current else ())
    mask_values = {name: msgspec.convert(one, MaskValues) for name, one in catalog.mask_values.items()}
    sources = detect_sources(config, trees, work, version, mask_values, current)
    task = chosen_task(config, {name: source.layout for name, source in sources.items()})
    check_output(config.output, task, [source.layout for source in sources.values()])
    check_labels(config, task)
    if config.where:
        check_filter(config.where)
    declared = classes.declared_classes(config.labels, task)
    known = classes.known_classes(catalog, config.labels, declared, task, reserved)
    scratch = paths.scratch_folder(work, version)
    is_trial = current and current.config.get("limit")  # The splits of a build with `limit` are never frozen.
    published = [
        split for one in catalog.versions if one.id == catalog.current and not is_trial for split in one.splits
    ]
    return BuildSpec(
        work=work,
        version=version,
        sources=sources,
        rules=RuleSettings(
            task, exclusions_for(config, scratch), config.rules, config.output, config.limits, config.labels.drop_empty
        ),
        pixel_ranges=catalog.pixel_ranges | {one.name: one.pixel_range for one in config.sources if one.pixel_range},
        splits=SplitSettings(
            shares=config.splits,
            group=config.split_group if isinstance(config.split_group, str) else None,
            group_field=config.split_group.field if isinstance(config.split_group, ByField) else None,
            stratifies=bool(config.stratify),
            stratified_field=config.stratify.field if isinstance(config.stratify, ByField) else None,
            frozen=frozenset(config.freeze).intersection(published),
            former_shares=current.config["splits"] if current else {},
            redeals=redeal,
        ),
        policy=LabelPolicy(
            declared=frozenset([*declared.ids, task.background] if declared.ids and task.background else declared.ids),
            issued=frozenset(name for name, number in known.items() if number not in reserved),
            rename=config.labels.rename,
            ignore=frozenset(config.labels.ignore),
            merges_variants=config.rules.get("label-variant") != "keep",
            keep=frozenset(config.labels.keep),
        ),
        known_classes=known,
        reserved_ids=reserved,
        known_poses={one.label: Pose(tuple(one.names)) for one in current.poses} if current else {},
        former_names=classes.former_names(catalog, config.labels),
        folder=VersionFolder.of(
            work, version, paths.ssd_prefix(config.title) if config.output.profile == "ssd" else ""
        ),
        scratch=scratch,
        code_digest=code_digest(),
        previous=_reusable(current, config.output, damaged) if reuse and current else None,
        history=History(config.out, catalog.memory, catalog.current),
        keeps_source_ids=bool(current and current.config["output"].get("source_id") == config.output.source_id),
        query_memory=config.runner.query_memory,
        corrections=corrections_for(config, scratch),
        keeps_field_types=reuse,
        limit=config.limit,
        where=config.where,
        is_remote=not all(map(storage.is_local, [work, *config.places])),
    )


def _earlier_format(source: Source, current: Summary | None) -> str | None:
    """The format in which the current version reads a source, unless the config has named other annotations since."""
    for read, stored in zip(current.sources, current.config["sources"], strict=False) if current else ():
        if read.name == source.name and source.annotations in ([], stored["annotations"]):
            return read.format
    return None


def _reusable(version: Summary, output: Output, damaged: frozenset[str]) -> ReusableVersion | None:
    if version.seed != output.seed:
        return None
    may_append = output.max_appended and version.config["output"]["shard_size"] == output.shard_size
    large = (split for split, size in version.shard_bytes.items() if size >= order.LEAST_APPENDED_BYTES)
    growing = frozenset(large if may_append else ())
    has_same_code = version.code_digest == code_digest()
    return ReusableVersion(version.folder, version.groups, growing, has_same_code, damaged, version.pixel_ranges)
