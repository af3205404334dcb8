"""Works out from a version's manifest which groups of files an export needs, and which of them it has."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import xxhash
from msgspec import Struct

from shardsmith.errors import ConfigError, DamagedFileError
from shardsmith.exports import file_names
from shardsmith.exports.base import ExportSpec
from shardsmith.exports.file_list import FileGroup, FileList
from shardsmith.exports.formats import exporter
from shardsmith.io import storage
from shardsmith.io.parquet import rows_in
from shardsmith.io.paths import Shard
from shardsmith.io.storage import Digest
from shardsmith.prepare.digests import code_digest
from shardsmith.records import damage, manifest, order
from shardsmith.strings.text import quoted, some
from shardsmith.versions.filters import matching_ids


class Record(Struct, gc=False, array_like=True):
    """A written sample. All but `stem` are columns of the manifest."""

    sample_id: str
    source_sha256: str | None
    filename: str
    format: str
    xxh3: str
    record_xxh3: str
    offset: int
    length: int
    source_id: int | None
    outlines_xxh3: str | None
    fields_digest: str | None
    stem: str = ""

    @property
    def number(self) -> int:
        """Its `image/source_id`, or the usual one where a manifest of format 1 has none."""
        return order.sample_hash(self.sample_id) if self.source_id is None else self.source_id


class Task(Struct, gc=False, array_like=True):
    """A group of files that the job has to make."""

    recipe: str
    records: list[Record]
    earlier: dict[str, Digest]  # The files that the export has for these samples now.


class Plan(NamedTuple):
    spec: ExportSpec
    recipes: dict[str, list[str]]  # The recipes of each split's groups, in the order of the records.
    kept: dict[str, FileGroup]  # The groups that the export has intact, by recipe.
    tasks: dict[Shard, list[Task]]


def index_recipe(spec: ExportSpec) -> str:
    """A digest of everything that a whole export is made from."""
    return _digest(_settings(spec), spec.summary.version, spec.summary.name, spec.splits, spec.export.where)


def filtered(spec: ExportSpec) -> tuple[ExportSpec, set[str] | None]:
    """The spec with the counts of its filter and, if it has one, the ids of the records that pass."""
    if (where := spec.export.where) is None:
        return spec, None
    splits, counts, passing = {one.name: one.split for one in spec.shards}, dict.fromkeys(spec.splits, 0), set[str]()
    for part, rows in matching_ids(spec.summary, where, list(splits)):
        passing.update(written := rows["sample_id"].filter(rows["offset"].is_valid()).to_pylist())
        counts[splits[part]] += len(written)
    if not passing:
        raise ConfigError(
            f"No record of {some(spec.splits)} passes the filter {quoted(where)}, so nothing was exported."
        )
    return replace(spec, passing=counts), passing


def make_plan(spec: ExportSpec, listed: FileList, passing: set[str] | None) -> Plan:
    """Plans which groups of files to keep, and which the job has to make.

    `listed` has the export's files as they are now, and `passing` has the ids that `filtered` returns.
    """
    shards = named_records(spec)
    if passing is not None:
        shards = {shard: [one for one in records if one.sample_id in passing] for shard, records in shards.items()}
    spec = replace(spec, has_jpeg=any(one.format == "jpeg" for records in shards.values() for one in records))
    intact = {group.recipe: group for group in listed.groups if listed.has_intact(group)}
    paths_of: dict[str, list[str]] = defaultdict(list)
    for group in listed.groups:
        for sample_id, _ in group.samples[:1]:
            paths_of[sample_id] += (name for name in group.files if name in listed.files)
    plan, settings = Plan(spec, {split: [] for split in spec.splits}, {}, {}), _settings(spec)
    for shard, records in shards.items():
        for recipe, members in _groups(shard, records, spec, settings):
            plan.recipes[shard.split].append(recipe)
            if recipe in intact:
                plan.kept[recipe] = intact[recipe]
            else:
                earlier = {name: listed.files[name].digest for name in paths_of.get(members[0].sample_id, ())}
                plan.tasks.setdefault(shard, []).append(Task(recipe, members, earlier))
    return plan


def named_records(spec: ExportSpec) -> dict[Shard, list[Record]]:
    """The records of each exported shard in their order, each with a stem that no other of its split has."""
    folder = spec.summary.folder

    def read(shard: Shard) -> list[Record]:
        table = manifest.read_part(folder, "samples", shard.name, Record.__struct_fields__[:-1])
        return [Record(*row) for row in rows_in(table.filter(table["offset"].is_valid()))]

    found = storage.read_ahead(read, spec.shards, remote=not storage.is_local(folder.uri))
    shards = dict(zip(spec.shards, found, strict=True))
    for split in spec.splits:
        records = [one for shard, in_shard in shards.items() if shard.split == split for one in in_shard]
        if len(records) != (expected := spec.summary.splits[split]):
            raise DamagedFileError(
                f"{folder.table('samples')} lists {len(records):,} records of {split}, and the summary counts "
                f"{expected:,}. {damage.report(folder.table('samples'))}"
            )
        stems = file_names.apart({one.number: file_names.stem_for(one.filename) for one in records})
        for one in records:
            one.stem = stems[one.number]
    return shards


def _groups(shard: Shard, records: list[Record], spec: ExportSpec, settings: str) -> Iterator[tuple[str, list[Record]]]:
    if not exporter(spec.export.format).PACKS_SHARDS:
        yield from (
            (_digest(settings, shard.split, one.record_xxh3, one.outlines_xxh3, one.fields_digest, one.stem), [one])
            for one in records
        )
    elif records:
        contents = [(one.record_xxh3, one.fields_digest, one.stem) for one in records]
        yield _digest(settings, shard.split, shard.number, spec.has_jpeg, contents), records


def _settings(spec: ExportSpec) -> str:
    """A digest of what every file depends on besides its records."""
    classes = [(one.id, one.name) for one in spec.summary.classes]
    fields = [(one.of, one.name, one.type) for one in spec.summary.fields]
    shared = classes, spec.shape_kinds, fields, spec.labelled
    return _digest(code_digest(), spec.export.format, spec.export.labels_only, shared)


def _digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())
