"""Joins each source's side table to its images, by their file names."""

from collections.abc import Iterator

import pyarrow as pa

from shardsmith.config.model import Source
from shardsmith.decide.copies import apply_sample_rules
from shardsmith.errors import DataError
from shardsmith.formats.fields import to_store
from shardsmith.formats.limits import shortened
from shardsmith.formats.side_tables import side_rows
from shardsmith.io.database import Database
from shardsmith.model.fields import FieldType
from shardsmith.model.samples import OrphanMetadata
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records import manifest
from shardsmith.rules import registry
from shardsmith.rules.apply import fault_finding
from shardsmith.strings import names
from shardsmith.strings.text import place_of, quoted, some

FIELD_LIST = pa.list_(pa.struct(dict.fromkeys(("name", "type", "text"), pa.string())))

_MOST_STEPS = 6
# Two paths are compared as they are, then in lower case, then without their extensions, and last without the zeros in
# front of a number, which a spreadsheet drops.
_STEM = f"regexp_replace(lower(path), '{names.EXTENSION_PATTERN}', '')"
_SPELLINGS = ("path", "lower(path)", _STEM, rf"regexp_replace({_STEM}, '(^|/)0+(\d+)$', '\1\2')")


def join_side_tables(database: Database, spec: BuildSpec) -> None:
    """Makes the table `side_fields`, with the `fields` that a side table has for each `id`."""
    database.load_rows("side_fields", {"id": pa.int64(), "fields": FIELD_LIST}, ())
    for listed in spec.sources.values():
        if (source := listed.layout.source).metadata:
            _load_rows(database, source, spec, listed.layout.context.dropped_fields)
            _match_rows(database, source)
            _note_unmatched(database, source, spec)
            database.drop("side_rows")


def _load_rows(database: Database, source: Source, spec: BuildSpec, dropped: frozenset[str]) -> None:
    file, limits = str(source.metadata), spec.rules.limits

    def rows() -> Iterator[tuple[object, ...]]:
        for number, (location, image, given) in enumerate(side_rows(source, limits)):
            fields = to_store(given, dropped, limits, file)
            if fault := next((one.text for one in fields if one.type is FieldType.TOO_LONG), None):
                raise DataError(f"{place_of(file, location)}: {fault}. Raise the limit, or name it in fields.drop.")
            yield number, location, shortened(image), [(one.name, one.type.value, one.text) for one in fields]

    columns = {"number": pa.int64(), "location": pa.string(), "path": pa.string(), "fields": FIELD_LIST}
    database.load_rows("side_rows", columns, rows())


def _match_rows(database: Database, source: Source) -> None:
    """Makes the table `matched`, which pairs rows with images by the longest common ending of their paths."""
    database.run(
        """
        CREATE OR REPLACE TABLE side_images AS
        SELECT id, sample_id, unnest(list_distinct([filename, substr(sample_id, length(source) + 2)])) AS path
        FROM examined WHERE source = $source AND source_bytes IS NOT NULL
        """,
        source=source.name,
    )
    database.run("CREATE OR REPLACE TABLE matched (id BIGINT, number BIGINT, shared_steps BIGINT)")
    depth = database.value("SELECT max(len(string_split(path, '/'))) FROM side_rows")
    for steps in (None, *range(min(depth, _MOST_STEPS), 0, -1)):
        for spelling in _SPELLINGS:
            _match_by(database, source, spelling, steps)
            if not database.value("SELECT count(*) FROM side_rows ANTI JOIN matched USING (number)"):
                return


def _match_by(database: Database, source: Source, spelling: str, steps: int | None) -> None:
    """Matches the remaining rows and images by the last `steps` components of their paths, or by all if it is None."""
    keyed = f"*, string_split({spelling}, '/') AS steps, steps[-{steps or 1 << 20}:] AS key"
    is_long_enough = f"len(steps) >= {steps or 1}"
    # A row does not match a namesake in another folder if the source has the row's folder, or other rows' folders fit.
    database.run(f"""
        CREATE OR REPLACE TABLE candidate_rows AS
        WITH images AS (SELECT {keyed} FROM side_images WHERE {is_long_enough}),
        free AS (
            SELECT key, min(id) AS id, count(DISTINCT id) AS images, min(sample_id, 2) AS examples,
                bool_and(steps = key) AS is_whole
            FROM images ANTI JOIN matched USING (id) GROUP BY key
        )
        SELECT number, location, path, fields, id, images, examples, len(key) AS shared_steps
        FROM (SELECT {keyed} FROM side_rows WHERE {is_long_enough})
        ANTI JOIN matched USING (number) JOIN free USING (key)
        WHERE len(steps) = len(key) OR steps[-len(key) - 1] NOT IN (SELECT DISTINCT unnest(steps[:-2]) FROM images)
            AND (is_whole OR len(key) >= (SELECT coalesce(max(shared_steps), 0) FROM matched))
    """)
    file = str(source.metadata)
    for location, path, images in database.rows(
        "SELECT location, path, examples FROM candidate_rows WHERE images > 1 ORDER BY number LIMIT 1"
    ):
        raise DataError(
            f"{place_of(file, location)}: {quoted(path)} may mean several images, such as {some(images)}. "
            "Give each row the image's path in the source."
        )
    for path, first, last in database.rows("""
        SELECT min(path), arg_min(location, number), arg_max(location, number) FROM candidate_rows
        GROUP BY id HAVING min(fields) != max(fields) ORDER BY min(number) LIMIT 1
    """):
        raise DataError(
            f"{place_of(file, last)}: {quoted(path)} also has the row at {first}, with other values. Keep one row."
        )
    database.run("INSERT INTO matched SELECT id, number, shared_steps FROM candidate_rows")


def _note_unmatched(database: Database, source: Source, spec: BuildSpec) -> None:
    file = str(source.metadata)
    if not database.value("SELECT count(*) FROM matched"):
        row, image = (database.value(f"SELECT min(path) FROM {table}") for table in ("side_rows", "side_images"))
        raise DataError(
            f"{file}: no row names an image of the source. A row has {quoted(row)}, and an image is called "
            f"{quoted(image or '')}. Call the column of their names `filename`."
        )
    database.run(
        "INSERT INTO side_fields SELECT id, any_value(fields) FROM matched JOIN side_rows USING (number) GROUP BY id"
    )
    shown = names.below(source.path, file) if file.startswith(f"{source.path}/") else names.name_of(file)
    orphans = (
        fault_finding(OrphanMetadata(f"there is no image {quoted(path)}" if path else "it names no image", shown, at))
        for at, path in database.stream("SELECT location, path FROM side_rows ANTI JOIN matched USING (number)")
    )
    schema = manifest.SCHEMAS["findings"]
    rows = (manifest.finding_row(one, None) for one in orphans)
    database.load_rows("faults", dict(zip(schema.names, schema.types, strict=True)), rows)
    database.load_rows("side_table", {"side_table": pa.string()}, [[shown]])
    lacking = """
        SELECT id, sample_id, source, side_table FROM examined SEMI JOIN side_images USING (id)
        ANTI JOIN matched USING (id), side_table WHERE status != 'skipped'
    """
    apply_sample_rules(database, registry.METADATA, lacking, spec.rules)
    database.drop("side_table")
