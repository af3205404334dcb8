"""`where`: an SQL expression on a sample's columns, fields and objects. Every command and loader evaluates it here."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.errors import ConfigError
from shardsmith.io import storage
from shardsmith.io.sandbox import Tables, run_sql
from shardsmith.model.samples import FLAGS, Status
from shardsmith.records import manifest
from shardsmith.strings.text import quoted
from shardsmith.versions.summary import FieldCount, Summary

KEY = "#key"
"""The column that identifies a sample in both tables of a filter. Its name cannot be mistaken for a field's."""

OBJECT_COLUMNS = ("label", "text", *manifest.EDGES, "area", *FLAGS, "raw_label")
_LISTS = ("objects", "labels", "captions")
SAMPLES_AT_ONCE = 2_000_000


class Filter(NamedTuple):
    """A filter's text, with the columns and fields that it may name. Only those that it mentions are read."""

    text: str
    columns: Sequence[str]  # The columns of the samples.
    fields: Sequence[FieldCount]

    def mentions(self, name: str) -> bool:
        return name.lower().replace('"', '""') in self.text.lower()

    def fields_of(self, owner: str) -> list[FieldCount]:
        own = [one for one in self.fields if one.of == owner]
        # For `fields.TYPO`, the struct has to exist, so that the error is about the name.
        return [one for one in own if self.mentions(one.name)] or own[: self.mentions("fields")]

    @property
    def sample_columns(self) -> list[str]:
        return list(filter(self.mentions, self.columns))

    @property
    def object_columns(self) -> list[str] | None:
        """The columns of the objects that the filter needs. None if it does not use the objects."""
        return (
            [*OBJECT_COLUMNS[:2], *filter(self.mentions, OBJECT_COLUMNS[2:])]
            if any(map(self.mentions, _LISTS))
            else None
        )

    def passing(self, tables: Callable[[], Tables]) -> np.ndarray:
        """The keys of the samples that pass.

        The tables are `own`, of the samples, and `items`, of their objects with an `object_index`. Each has its `KEY`,
        the columns that are mentioned and, if any field is, the struct `fields`.
        """
        own = ["own.*", *self._unpacked("samples", [*self.columns, *_LISTS])]
        setup = f"CREATE VIEW samples AS SELECT {', '.join(own)} FROM own"
        if (columns := self.object_columns) is not None:
            members = [
                *columns,
                *self._unpacked("objects", OBJECT_COLUMNS),
                *["fields"] * bool(self.fields_of("objects")),
            ]
            setup = f"""
                CREATE TABLE listed AS SELECT "{KEY}", list(item ORDER BY object_index) AS objects
                FROM (SELECT "{KEY}", object_index, {", ".join(members)} FROM items) AS item GROUP BY ALL;
                CREATE VIEW samples AS SELECT {", ".join(own)}, coalesce(listed.objects, []) AS objects,
                    [one.label FOR one IN coalesce(listed.objects, []) IF one.label != ''] AS labels,
                    [one.text FOR one IN coalesce(listed.objects, []) IF one.text != ''] AS captions
                FROM own LEFT JOIN listed USING ("{KEY}")
            """
        names = {*self.columns, *_LISTS, *OBJECT_COLUMNS, *(one.name for one in self.fields)}
        try:
            return np.asarray(run_sql("filter", self.text, setup, tables, names)["key"].to_numpy())
        except ConfigError as error:
            of_objects = {*OBJECT_COLUMNS, *(one.name for one in self.fields if one.of == "objects")}
            if name := next((one for one in of_objects if f"unknown name {quoted(one)}." in str(error)), None):
                example = f"EXISTS (FROM unnest(objects) AS t(o) WHERE o.{name} ...)"
                raise ConfigError(f"In a filter, {quoted(name)} belongs to each object. Write {example}.") from error
            raise

    def _unpacked(self, owner: str, taken: Sequence[str]) -> list[str]:
        return unpacked(self.fields_of(owner), taken)


def unpacked(fields: Sequence[FieldCount], taken: Sequence[str]) -> list[str]:
    """SQL for each field as a column of its own. One that has the name of a column stays only inside `fields`."""
    names = (identifier(one.name) for one in fields if one.name.lower() not in (*taken, "fields", "object_index", KEY))
    return [f"fields.{name} AS {name}" for name in names]


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def filter_for(field: FieldCount, value: str) -> str:
    """The filter for the samples that have this value of a field, or an object that has it."""
    literal = "'" + value.replace("'", "''") + "'" if field.type == "text" else value
    test = f"fields.{field.name if re.fullmatch('[a-z_]+', field.name) else identifier(field.name)} = {literal}"
    return test if field.of == "samples" else f"EXISTS (FROM unnest(objects) AS t(o) WHERE o.{test})"


def check_filter(text: str) -> None:
    """Raises ConfigError for the faults in a filter that can be found without a dataset."""
    run_sql("filter", text, "", dict, ())


def matching_rows(summary: Summary, text: str, parts: Sequence[str]) -> dict[str, np.ndarray]:
    """For each of these parts of the manifest, the numbers of its rows of `samples` that pass, in their order."""
    given = _on_manifest(summary, text)
    found: dict[str, np.ndarray] = {}
    at_once = max(1, SAMPLES_AT_ONCE * max(1, sum(summary.shards.values())) // max(1, sum(summary.samples.values())))
    for start in range(0, len(parts), at_once):
        some_parts = parts[start : start + at_once]
        keys = np.sort(given.passing(functools.partial(_tables, summary, given, some_parts)))
        ends = np.searchsorted(keys, np.arange(1, len(some_parts)) << 32)
        found |= dict(zip(some_parts, np.split(keys & 0xFFFFFFFF, ends), strict=True))
    return found


def matching_fields(summary: Summary, text: str, fields: pa.ChunkedArray) -> np.ndarray | None:
    """The rows that pass, of a column `fields` that is in memory. None if the filter needs more than that."""
    given = _on_manifest(summary, text)
    if given.sample_columns or given.object_columns is not None or not (wanted := given.fields_of("samples")):
        return None
    members = (pc.struct_field(fields, [one.name]).combine_chunks() for one in wanted)
    struct = pa.StructArray.from_arrays(list(members), [one.name for one in wanted])
    return given.passing(lambda: {"own": pa.table({"fields": struct, KEY: np.arange(len(fields))})})


def matching_ids(summary: Summary, text: str, parts: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """Yields each part that has samples that pass, with their `sample_id` and `offset`."""
    found = {part: rows for part, rows in matching_rows(summary, text, parts).items() if rows.size}

    def read(part: str) -> tuple[str, pa.Table]:
        return part, manifest.read_part(summary.folder, "samples", part, ["sample_id", "offset"]).take(found[part])

    return storage.read_ahead(read, found, remote=not storage.is_local(summary.folder.uri))


def _on_manifest(summary: Summary, text: str) -> Filter:
    if not isinstance(text, str) or not text.strip():
        raise ConfigError(f"The filter is {text!r}. Give an SQL expression, such as \"site = 'north'\".")
    return Filter(text, [name for name in manifest.SCHEMAS["samples"].names if name != "fields"], summary.fields)


def _tables(summary: Summary, given: Filter, parts: Sequence[str]) -> Tables:
    """The filter's tables for these parts. A key has the part's index in its upper half, and the row in its lower."""
    own_fields, item_fields = ([f"fields.{one.name}" for one in given.fields_of(of)] for of in ("samples", "objects"))

    def read(number: int) -> dict[str, pa.Table]:
        # A table with no column would have no rows either.
        needed = ["status"] * (not own_fields) if given.object_columns is None else ["status", "sample_id"]
        columns = [*dict.fromkeys([*given.sample_columns, *needed]), *own_fields]
        own = manifest.read_part(summary.folder, "samples", parts[number], columns)
        keys = pa.array(np.arange(len(own)) + (number << 32))
        tables = {"own": own.drop_columns([one for one in needed if not given.mentions(one)]).append_column(KEY, keys)}
        if given.object_columns is not None:
            columns = ["sample_id", "object_index", "dropped", *given.object_columns, *item_fields]
            items = manifest.read_part(summary.folder, "objects", parts[number], columns)
            rows = pc.index_in(items["sample_id"], own["sample_id"].combine_chunks())
            # All the objects of a withheld sample are marked as dropped, and all of them count.
            counts = pc.or_(pc.invert(items["dropped"]), pc.not_equal(own["status"].take(rows), Status.WRITTEN.value))
            tables["items"] = items.drop_columns("sample_id").append_column(KEY, keys.take(rows)).filter(counts)
        return tables

    with ThreadPoolExecutor(2 if storage.is_local(summary.folder.uri) else 32) as pool:
        found = list(pool.map(read, range(len(parts))))
    return {name: pa.concat_tables(one[name] for one in found).combine_chunks() for name in found[0]}
