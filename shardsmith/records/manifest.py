"""The four Parquet tables of a version: their schemas, and a sample's rows in them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from msgspec.structs import astuple

from shardsmith.errors import DamagedFileError
from shardsmith.io import storage
from shardsmith.io.parquet import dicts_in, parquet_bytes, read_table
from shardsmith.io.paths import VersionFolder
from shardsmith.model.samples import FLAGS, QUALITY, CheckedSample, Finding, Status
from shardsmith.records import damage, outlines

Row = tuple[Any, ...]

_TEXT, _INT = pa.string(), pa.int64()
EDGES = ("xmin", "ymin", "xmax", "ymax")
_NO_EDGES = (None,) * len(EDGES)

SCHEMAS = {
    "samples": pa.schema(
        {
            **dict.fromkeys(("sample_id", "source", "filename", "split", "status", "annotation"), _TEXT),
            "source_bytes": _INT,
            **dict.fromkeys(("source_sha256", "repair"), _TEXT),
            **dict.fromkeys(("width", "height"), _INT),
            **dict.fromkeys(("format", "sha256", "xxh3", "record_xxh3", "shard"), _TEXT),
            **dict.fromkeys(("offset", "length", "source_id", "source_width", "source_height"), _INT),
            **dict.fromkeys(QUALITY, pa.float64()),
            **dict.fromkeys(("recipe", "outlines_xxh3", "content_xxh3", "details_xxh3", "corrections"), _TEXT),
            "fields_digest": _TEXT,
            "fields": pa.null(),  # Each version has its own type here. See `fields.py`.
        }
    ),
    "objects": pa.schema(
        {
            "sample_id": _TEXT,
            "object_index": _INT,
            "label": _TEXT,
            "class_id": _INT,
            **dict.fromkeys((*EDGES, *(f"raw_{edge}" for edge in EDGES)), pa.float64()),
            **dict.fromkeys(("dropped", *FLAGS), pa.bool_()),
            "area": pa.float64(),
            **dict.fromkeys(("raw_label", "location", "outline"), _TEXT),
            "score": pa.float64(),
            **dict.fromkeys(("text", "correction"), _TEXT),
            "fields": pa.null(),
        }
    ),
    "findings": pa.schema(
        dict.fromkeys(("rule", "action", "sample_id", "file", "location", "message", "twin_id"), _TEXT)
    ),
    "shards": pa.schema(
        {"path": _TEXT, "split": _TEXT, "records": _INT, "bytes": _INT, "xxh3": _TEXT, "recipe": _TEXT}
    ),
}


# Earlier releases did not write all of these columns, which are then null.
_ADDED_LATER = {
    "samples": (
        *("source_id", "source_width", "source_height", *QUALITY, "recipe"),
        *("outlines_xxh3", "content_xxh3", "details_xxh3", "corrections", "fields_digest", "fields"),
    ),
    "objects": ("area", "raw_label", "location", "outline", "score", "text", "correction", "fields"),
}


class Placement(NamedTuple):
    """How and where a sample was stored, as columns of its row."""

    format: str
    sha256: str
    xxh3: str
    record_xxh3: str
    shard: str
    offset: int
    length: int

    @property
    def content_columns(self) -> tuple[str, ...]:
        return self.format, self.sha256, self.xxh3, self.record_xxh3


_NOT_PLACED = (None,) * len(Placement._fields)


def sample_row(sample: CheckedSample, content_key: str | None, recipe: str | None) -> Row:
    """The sample's row of the table `samples`. The columns of its `Placement` and of its fields are left null."""
    is_written = sample.status is Status.WRITTEN
    return (
        *(sample.id, sample.source, sample.stored_filename, sample.split, sample.status.value),
        sample.annotation_file or None,
        sample.image.size if sample.image else None,
        sample.facts.sha256 or None,
        sample.repair.value if sample.repair and is_written else None,
        *(sample.size if sample.size[0] else (None, None)),
        *_NOT_PLACED,
        sample.source_id,
        *(sample.source_size if sample.size[0] else (None, None)),
        *quality_columns(sample),
        *(recipe, outlines.digest_of(sample) if is_written else None, content_key, sample.details_key),
        *(sample.corrections, None, None),
    )


def quality_columns(sample: CheckedSample) -> Row:
    return astuple(sample.facts.quality) if sample.facts.quality else (None,) * len(QUALITY)


def object_rows(sample: CheckedSample, class_ids: Mapping[str, int]) -> Iterator[Row]:
    sample_id, has_record = sample.id, sample.status is Status.WRITTEN
    for index, item in enumerate(sample.objects):
        written = has_record and not item.dropped
        yield (
            *(sample_id, index, item.label, class_ids.get(item.label)),
            *(astuple(item.box) if item.box and (written or (item.correction and not item.dropped)) else _NO_EDGES),
            *(astuple(item.raw) if item.raw else _NO_EDGES),
            *(not written, item.is_crowd, item.difficult, item.truncated, item.group_of),
            item.area_in(sample.size) if written else None,
            *(item.raw_label or None, item.location or None),
            outlines.encoded(item.mask, sample.size) if written and item.mask else None,
            *(item.score, item.text or None, item.correction or None, None),
        )


def finding_row(finding: Finding, sample_id: str | None) -> Row:
    place = (finding.file, finding.location or None)
    return finding.rule, finding.action.value, sample_id, *place, finding.message, finding.twin or None


def as_dict(table: str, row: Row) -> dict[str, Any]:
    return dict(zip(SCHEMAS[table].names, row, strict=True))


def index_of(records: pa.Table) -> bytes:
    """A shard's index, from its records' rows."""
    lines = pc.binary_join_element_wise(records["offset"].cast(_TEXT), records["length"].cast(_TEXT), " ")
    return "\n".join([*lines.fill_null("").to_pylist(), ""]).encode()


def sum_of_records(records: pa.Table) -> int:
    return sum(map(int, records["record_xxh3"].fill_null("0").to_pylist(), itertools.repeat(16)))


def content_digest(sums: Mapping[str, int]) -> str:
    """The digest of all of a version's records. `sums` has the sum of `record_xxh3` for each split."""
    return xxhash.xxh3_128_hexdigest(repr(sorted(sums.items())).encode())


def schema_with(table: str, fields: pa.DataType) -> pa.Schema:
    """The schema of the samples or the objects, in a version whose fields have this type."""
    return SCHEMAS[table].set(len(SCHEMAS[table]) - 1, pa.field("fields", fields))


def write_part(folder: VersionFolder, table: str, part: str, rows: pa.Table) -> None:
    """Writes one part of a manifest table. Columns that are not in the table's schema are left out."""
    schema = schema_with(table, rows["fields"].type) if "fields" in SCHEMAS[table].names else SCHEMAS[table]
    columns = pa.table(rows.select(schema.names).columns, schema=schema)
    storage.create(folder.table_part(table, part), [parquet_bytes(columns)])


def read_rows(folder: VersionFolder, table: str, part: str, columns: Sequence[str] = ()) -> list[dict[str, Any]]:
    return dicts_in(read_part(folder, table, part, columns))


def read_part(
    folder: VersionFolder, table: str, part: str, columns: Sequence[str] = (), coded: Sequence[str] = ()
) -> pa.Table:
    schema = SCHEMAS[table]
    added = [schema.field(name) for name in _ADDED_LATER.get(table, ())]
    try:
        return read_table(folder.table_part(table, part), columns or schema.names, added, coded)
    except DamagedFileError:
        damage.report(folder.table_part(table, part))
        raise


def rows_for(table: pa.Table, sample_ids: Sequence[str]) -> list[dict[str, Any]]:
    return dicts_in(table.filter(pc.is_in(table["sample_id"], pa.array(sample_ids, _TEXT))))


def parts_of(folder: VersionFolder, table: str) -> Iterator[str]:
    """The names of a table's parts, in no order."""
    files = (entry.uri for entry in storage.walk(folder.table(table)) if folder.owns(entry.uri))
    return (uri.rpartition("/")[2].removesuffix(".parquet") for uri in files if uri.endswith(".parquet"))


def rows_of(folder: VersionFolder, table: str) -> Iterator[dict[str, Any]]:
    """Streams a table, part by part."""
    for part in sorted(parts_of(folder, table)):
        yield from read_rows(folder, table, part)
