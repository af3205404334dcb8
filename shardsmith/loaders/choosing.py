"""Which records of a split an epoch has, and how often: what `where` and `balance` make of it."""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.errors import ConfigError
from shardsmith.io import storage
from shardsmith.io.paths import shards_of
from shardsmith.loaders.chosen import Chosen
from shardsmith.loaders.epochs import Balance
from shardsmith.records import manifest
from shardsmith.strings.text import nearest, quoted, some
from shardsmith.versions.filters import matching_rows
from shardsmith.versions.summary import Summary

_MOST_REPEATED = 1000  # An epoch may be at most this many times as long as it is without `balance`.


def choose(summary: Summary, split: str, where: str | None, balance: Balance | None) -> Chosen | None:
    """The records that `where` and `balance` select, with their repeats. None means every record, once."""
    if where is None and balance is None:
        return None
    parts, column = [one.name for one in shards_of(split, summary.shards[split])], _column_for(summary, balance)
    passing = None if where is None else matching_rows(summary, where, parts)

    def read(part: str) -> tuple[int, np.ndarray, pa.Table | None]:
        """The part's number of records, the numbers of those that pass, and a row for each `value` that they have."""
        rows = manifest.read_part(summary.folder, "samples", part, ["offset", *[column] * bool(column)])
        order = pc.sort_indices(rows["offset"]).to_numpy()[: len(rows) - rows["offset"].null_count]
        numbers = np.arange(len(order)) if passing is None else np.flatnonzero(np.isin(order, passing[part]))
        return len(order), numbers, _values(summary, part, rows.take(order[numbers]), column) if column else None

    found = list(storage.read_ahead(read, parts, remote=not storage.is_local(summary.folder.uri)))
    starts = np.cumsum([0, *(count for count, _, _ in found)])
    numbers = np.concatenate([own + start for (_, own, _), start in zip(found, starts, strict=False)])
    if balance is None or not numbers.size:
        return Chosen(numbers)
    firsts, tables = (
        np.cumsum([0, *(len(own) for _, own, _ in found)]),
        [table for _, _, table in found if table is not None],
    )
    owners = np.concatenate([table["owner"].to_numpy() + first for table, first in zip(tables, firsts, strict=False)])
    values = pa.concat_tables(tables)["value"].combine_chunks().dictionary_encode(null_encoding="encode")
    codes = values.indices.to_numpy()
    is_several = column == "sample_id" and not summary.record_schema.task.has_one_label
    factors = _factors(np.bincount(codes), values.dictionary.to_pylist(), balance, is_several)
    repeats = np.zeros(len(numbers)) if isinstance(balance, Mapping) else np.ones(len(numbers))
    np.maximum.at(repeats, owners, factors[codes])
    if repeats.sum() > _MOST_REPEATED * len(numbers):
        raise ConfigError(
            f"balance would make an epoch over {_MOST_REPEATED:,} times as long. Leave the rarest out with where."
        )
    kept, own_codes = repeats > 0, np.zeros(len(numbers), np.int64)
    np.maximum.at(own_codes, owners, codes)
    return Chosen(numbers[kept], repeats[kept], np.lexsort((own_codes[kept], repeats[kept])))


def _factors(counts: np.ndarray, values: list[object], balance: Balance, is_several: bool) -> np.ndarray:
    """How often the samples of each value are repeated.

    Where a sample has several classes, the common ones come along. So the factor is only the square root, as in LVIS.
    """
    if not isinstance(balance, Mapping):
        return np.asarray((counts.max(initial=1) / counts) ** (0.5 if is_several else 1))
    weights = np.array([balance[str(name)] for name in values], float) / counts
    return np.asarray(weights / weights[weights > 0].min(initial=math.inf))


def _values(summary: Summary, part: str, samples: pa.Table, column: str) -> pa.Table:
    if column != "sample_id":
        values = pc.struct_field(samples["fields"], [0]) if column.startswith("fields.") else samples[column]
        return pa.table({"owner": np.arange(len(samples)), "value": values})
    objects = manifest.read_part(summary.folder, "objects", part, ["sample_id", "label", "dropped"])
    objects = objects.filter(pc.invert(objects["dropped"]))
    owners = pc.index_in(objects["sample_id"], samples["sample_id"].combine_chunks())
    pairs = pa.table({"owner": owners.cast(pa.int64()), "value": objects["label"]}).drop_null()
    return pairs.group_by(["owner", "value"], use_threads=False).aggregate([])


def _column_for(summary: Summary, balance: Balance | None) -> str:
    """The column of the samples table that `balance` uses. For classes it is `sample_id`, to look up the objects."""
    if balance is None:
        return ""
    if isinstance(balance, Mapping):
        names, weights = [one.name for one in summary.sources], balance.values()
        if (
            set(balance) != set(names)
            or not all(isinstance(one, Real) and 0 <= one < math.inf for one in weights)
            or not any(weights)
        ):
            raise ConfigError(f"balance is {balance!r}. Give each source a weight of 0 or more: {some(names, 20)}.")
        return "source"
    columns = {
        f"{prefix}{name}": f"fields.{name}" for name in summary.field_types("samples") for prefix in ("", "fields.")
    }
    columns |= {"source": "source"} | ({"classes": "sample_id"} if summary.classes else {})
    if not isinstance(balance, str) or balance not in columns:
        choices = [name for name in columns if not name.startswith("fields.")]
        advice = (
            f"Did you mean {quoted(guess)}?"
            if (guess := nearest(str(balance), choices))
            else f"Choose from {some(choices, 20)}."
        )
        raise ConfigError(f"balance is {balance!r}, which is no field of the samples. {advice}")
    return columns[balance]
