"""A temporary DuckDB database, for the queries that need a whole dataset.

It has a memory limit, and spills to a temporary folder beyond it. It opens no file or address itself: tables come in
and go out as Arrow, so every read has its checksum verified, and works on any store.
"""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from shardsmith.errors import StorageError
from shardsmith.io.parquet import rows_in, table_from

DEFAULT_MEMORY = 2 << 30
_ROWS_AT_ONCE = 1 << 17
_ROWS_FOR_THREADS = 20_000


class Database:
    def __init__(self, connection: Any) -> None:
        self._connection, self._loaded = connection, set[str]()
        self._has_threads = False

    def run(self, statements: str, **parameters: object) -> None:
        """Runs SQL statements. With parameters, there may be only one statement."""
        self._connection.execute(statements, parameters)

    def rows(self, query: str, **parameters: object) -> list[tuple[Any, ...]]:
        return list(self._connection.execute(query, parameters).fetchall())

    def value(self, query: str, **parameters: object) -> Any:
        return self.rows(query, **parameters)[0][0]

    def column(self, query: str, **parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(query, **parameters)]

    def table(self, query: str) -> pa.Table:
        return self._connection.sql(query).to_arrow_table()

    def batches(self, query: str) -> Iterator[pa.Table]:
        """Streams a result of any size. Other queries may run meanwhile."""
        with self._connection.cursor() as cursor:
            reader = cursor.sql(query).to_arrow_reader(_ROWS_AT_ONCE)
            yield from (pa.Table.from_batches([batch]) for batch in reader if len(batch))

    def stream(self, query: str) -> Iterator[tuple[Any, ...]]:
        return (row for batch in self.batches(query) for row in rows_in(batch))

    def pages(self, query: str) -> Iterator[tuple[int, pa.Table]]:
        """Cuts a result into one table for each value of its column `page`, by which the query must be ordered."""

        def slices() -> Iterator[tuple[int, pa.Table]]:
            for batch in self.batches(query):
                start = 0
                for run in batch["page"].combine_chunks().value_counts().to_pylist():
                    yield run["values"], batch.slice(start, run["counts"]).drop_columns("page")
                    start += run["counts"]

        for number, found in itertools.groupby(slices(), lambda one: one[0]):
            yield number, pa.concat_tables(table for _, table in found)

    def load(self, name: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        """Makes a table or, if it has been loaded before, adds rows to it."""
        groups = map(self._with_threads_for, _in_groups(tables))
        if name not in self._loaded:
            self._connection.from_arrow(next(groups, schema.empty_table())).create(name)
            self._loaded.add(name)
        for group in groups:
            self._connection.from_arrow(group).insert_into(name)

    def _with_threads_for(self, table: pa.Table) -> pa.Table:
        """Passes a table through, and turns on all threads if it is large. For small tables, one thread is quicker."""
        if len(table) >= _ROWS_FOR_THREADS and not self._has_threads:
            self.run("RESET threads")
            self._has_threads = True
        return table

    def drop(self, name: str) -> None:
        self.run(f"DROP TABLE {name}")
        self._loaded.discard(name)

    def has_loaded(self, name: str) -> bool:
        return name in self._loaded

    def load_rows(self, name: str, columns: Mapping[str, pa.DataType], rows: Iterable[Sequence[Any]]) -> None:
        schema, stream = pa.schema(columns), iter(rows)
        batches = iter(lambda: list(itertools.islice(stream, _ROWS_AT_ONCE)), [])
        self.load(name, schema, (table_from(schema, batch) for batch in batches))


@contextmanager
def temporary_database(memory: int = DEFAULT_MEMORY) -> Iterator[Database]:
    import duckdb  # A build that finds nothing changed should not wait for it.

    with tempfile.TemporaryDirectory(prefix="shardsmith-") as spill:
        settings: dict[str, Any] = {"memory_limit": f"{memory}B", "temp_directory": spill, "threads": 1}
        switches = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
        try:
            with duckdb.connect(config=settings | dict.fromkeys(switches, False)) as connection:
                connection.execute("SET enable_external_access = false; SET enable_progress_bar = false")
                # DuckDB 2.0.1 can give a sum over a join the range of its terms, and then fails to store it.
                connection.execute("SET disabled_optimizers = 'statistics_propagation'")
                yield Database(connection)
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise StorageError(
                f"A query on the whole dataset has no room: {str(error).splitlines()[0].rstrip('.')}. "
                "Free some space in TMPDIR, or raise runner.query_memory."
            ) from error


def _in_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins small tables into larger ones, since a statement for each would take longer than the copying."""
    group, rows = [], 0
    for table in filter(len, tables):
        group.append(table)
        if (rows := rows + len(table)) >= _ROWS_AT_ONCE:
            yield pa.concat_tables(group)
            group, rows = [], 0
    if group:
        yield pa.concat_tables(group)
