"""The samples of one shard, or some withheld samples. Each part has its own files of the manifests.

A sample that has not changed gets its rows from the current version, in columns. Only the others are decoded.
"""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from shardsmith.decide.shards import planned_shard
from shardsmith.errors import StorageError
from shardsmith.examine.cache import CachedFile
from shardsmith.io.parquet import rows_in, table_from, with_column, with_place
from shardsmith.model.fields import Field
from shardsmith.model.samples import Action, CheckedSample, Finding, Status
from shardsmith.records import manifest
from shardsmith.records.fields import FieldColumn
from shardsmith.records.manifest import Placement, Row
from shardsmith.write.samples import as_decided, fetch
from shardsmith.write.spec import WriteSpec

_TABLES = ("samples", "objects", "findings")
_POSITION = "position"


class Part:
    def __init__(self, page: int, sent: Iterable[tuple[str, int, bytes]], spec: WriteSpec) -> None:
        self.shard, self.spec = planned_shard(spec.plan.shards.groups, page), spec
        self.decisions = spec.plan.shards.decisions.page(page)
        self._fields = {of: FieldColumn(types) for of, types in spec.plan.field_types.items()}
        self._sent = {(file, row): content for file, row, content in sent}
        self._samples: dict[int, CheckedSample] = {}
        self._earlier_tables = {
            name: tables
            for name in pc.unique(self.decisions["old_part"]).drop_null().to_pylist()
            if (tables := self._read_earlier(name))
        }
        self.earlier = self._earlier_rows()
        has_row = pc.is_valid(self.earlier["sample_id"])
        self.keeps_rows = pc.and_(pc.equal(self.decisions["reuses"], "rows"), has_row)
        self.keeps_record = pc.and_(pc.not_equal(self.decisions["reuses"], "nothing"), has_row)
        self.is_written = pc.equal(self.decisions["status"], Status.WRITTEN.value)

    def sample(self, position: int) -> CheckedSample:
        """The sample at a row of the decisions."""
        if position not in self._samples:
            uri, xxh3, row, split, status, source_id, pair_findings = (column[position] for column in self._columns)
            content = self._sent.get((xxh3, row)) or fetch(CachedFile(uri, xxh3), row)
            sample = as_decided(content, split, status, source_id, self.spec.plan)
            if pair_findings:
                found = (
                    Finding(file, location or "", rule, Action(action), *texts)
                    for file, location, rule, action, *texts in pair_findings
                )
                sample = replace(sample, findings=(*sample.findings, *found))
            self._samples[position] = sample
        return self._samples[position]

    def tables(self, placements: pa.Table | None) -> dict[str, pa.Table]:
        """The part's manifest tables, with each row's sample `position`. `placements` says where its records went."""
        tables = {name: [self._kept_rows(name), made] for name, made in self._new_rows().items()}
        merged = {name: pa.concat_tables(pieces).sort_by(_POSITION) for name, pieces in tables.items()}
        # The place of each sample's record among the written ones.
        places = pc.if_else(self.is_written, pc.subtract(pc.cumulative_sum(self.is_written.cast(pa.int32())), 1), None)
        for name in Placement._fields:
            kind = manifest.SCHEMAS["samples"].field(name).type
            column = placements[name].take(places) if placements else pa.nulls(len(places), kind)
            merged["samples"] = with_column(merged["samples"], name, column)
        class_ids = self.spec.plan.schema.class_ids
        found = pc.index_in(merged["objects"]["label"], pa.array(class_ids, pa.string()))
        merged["objects"] = with_column(
            merged["objects"], "class_id", pa.array(class_ids.values(), pa.int64()).take(found)
        )
        return merged

    @cached_property
    def _columns(self) -> list[list[Any]]:
        names = ("cache_uri", "cache_xxh3", "row", "split", "status", "source_id", "pair_findings")
        return [self.decisions[name].to_pylist() for name in names]

    def _read_earlier(self, name: str) -> dict[str, pa.Table] | None:
        """The tables of a part of the current version. If one cannot be read, its samples are made from the cache."""
        assert self.spec.build.previous
        own = self.decisions.filter(pc.equal(self.decisions["old_part"], name))
        kept = own.filter(pc.equal(own["reuses"], "rows"))
        wanted = itertools.compress(_TABLES, (True, len(kept), pc.any(kept["has_findings"]).as_py()))
        with suppress(StorageError):
            return {table: manifest.read_part(self.spec.build.previous.folder, table, name) for table in wanted}
        return None

    def _earlier_rows(self) -> pa.Table:
        """Each sample's row in the current version, in the order of the decisions. It is null if there is none."""
        tables = [one["samples"] for one in self._earlier_tables.values()]
        starts = pa.array(list(itertools.accumulate(map(len, tables), initial=0)), pa.int64())
        parts = pc.index_in(self.decisions["old_part"], pa.array(self._earlier_tables, pa.string()))
        schema = manifest.schema_with("samples", self._fields["samples"].type)
        # If the fields have other types now, no row is kept, and only the places of the records are needed.
        tables = [
            one if one.schema == schema else with_column(one, "fields", pa.nulls(len(one), schema[-1].type))
            for one in tables
        ]
        whole = pa.concat_tables([schema.empty_table(), *tables])
        return whole.take(pc.add(starts.take(parts), self.decisions["old_row"]))

    def _kept_rows(self, table: str) -> pa.Table:
        if table == "samples":
            return with_place(self.earlier, _POSITION).filter(self.keeps_rows)
        found = [self._schema(table).empty_table()]
        for name, tables in self._earlier_tables.items():
            if table in tables:
                is_kept = pc.and_kleene(self.keeps_rows, pc.equal(self.decisions["old_part"], name))
                sample_ids = pc.if_else(is_kept, self.decisions["sample_id"], None).combine_chunks()
                positions = pc.index_in(tables[table]["sample_id"], sample_ids, skip_nulls=True)
                found.append(tables[table].append_column(_POSITION, positions).filter(pc.is_valid(positions)))
        return pa.concat_tables(found)

    def _new_rows(self) -> dict[str, pa.Table]:
        rows: dict[str, list[Row]] = {name: [] for name in _TABLES}
        positions = pc.indices_nonzero(pc.invert(self.keeps_rows))
        keys = rows_in(self.decisions.select(["content_key", "recipe", "fields_digest", "side_fields"]).take(positions))
        own, of_objects = self._fields["samples"], self._fields["objects"]
        for position, (content_key, recipe, digest, side) in zip(positions.to_pylist(), keys, strict=True):
            sample, at = self.sample(position), (position,)
            fields = own.value((*sample.fields, *(Field(**one) for one in side or ())))
            rows["samples"].append((*manifest.sample_row(sample, content_key, recipe)[:-2], digest, fields, position))
            objects = manifest.object_rows(sample, {})
            if self.spec.plan.field_types["objects"]:
                pairs = zip(objects, sample.objects, strict=True)
                objects = ((*row[:-1], of_objects.value(item.fields)) for row, item in pairs)
            rows["objects"] += [row + at for row in objects]
            rows["findings"] += [manifest.finding_row(one, sample.id) + at for one in sample.findings]
        return {name: table_from(self._schema(name), rows[name]) for name in _TABLES}

    def _schema(self, table: str) -> pa.Schema:
        schema = (
            manifest.schema_with(table, self._fields[table].type) if table in self._fields else manifest.SCHEMAS[table]
        )
        return schema.append(pa.field(_POSITION, pa.int32()))
