"""What the pages share: the versions of one output, each with an index that loads in the background."""

import functools
import itertools
import threading
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa

from shardsmith.browse.index import Index
from shardsmith.browse.version import NotFoundError, Version
from shardsmith.errors import ShardsmithError
from shardsmith.io.paths import VersionFolder, shards_of
from shardsmith.strings.text import quoted
from shardsmith.versions import diff, history
from shardsmith.versions.assessments import Assessments, Run
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.opening import read_summary
from shardsmith.versions.summary import Summary

_CHANGES_AT_ONCE = 10_000
_CHANGE_COLUMNS = pa.schema(dict.fromkeys(("kind", "change", "old_part", "new_part"), pa.string()))


class Site:
    def __init__(self, summary: Summary) -> None:
        self.version = Version(summary)
        self._out = summary.folder.out
        self._index: Future[Index] = Future()
        self._started, self._comparing = threading.Lock(), threading.Lock()
        self.version_named = functools.lru_cache(4)(self._version_named)
        self.assessments = Assessments.of(summary)
        self.shard_parts = {shard.name for one in summary.shards.items() for shard in shards_of(*one)}
        self._outcomes = functools.lru_cache(2)(lambda key, _: self.assessments.table(f"runs/{key}/outcomes"))
        self._changes = functools.lru_cache(2)(self._compared)

    def start_loading(self) -> None:
        def load() -> None:
            try:
                self._index.set_result(index := Index(self.version))
            except Exception as error:  # noqa: BLE001 - each page that needs the index reports it
                self._index.set_exception(error)
            else:
                _ = index.by_name

        if self._started.acquire(blocking=False):
            threading.Thread(target=load, daemon=True).start()

    @property
    def has_index(self) -> bool:
        return self._index.done()

    @property
    def index(self) -> Index:
        self.start_loading()
        return self._index.result()

    def builds(self) -> dict[str, str]:
        """The status of each build that can be compared, the newest first. A copied folder has only itself."""
        own = self.version.summary
        with suppress(ShardsmithError):
            if VersionFolder.of(self._out, str(own.version)).uri == own.folder.uri:
                found = history.builds(self._out, read_catalog(self._out), datetime.now(UTC))
                return {one.id: one.status for one in found if one.summary}
        return {str(own.version): own.status}

    def outcomes(self, run: Run) -> pa.Table:
        return self._outcomes(run.key, run.created_at)

    def changes(self, old: str, new: str) -> pa.Table:
        with self._comparing:
            return self._changes(old, new)

    def _version_named(self, name: str) -> Version:
        if name in ("", self.version.summary.version):
            return self.version
        if name not in self.builds():
            raise NotFoundError(f"This output has no version {quoted(name)}.")
        return Version(read_summary(VersionFolder.of(self._out, name)))

    def _compared(self, old: str, new: str) -> pa.Table:
        found = diff.located_changes(self.version_named(old).summary, self.version_named(new).summary)
        rows = ((one.change.kind, one.change.model_dump_json(), one.old_part, one.new_part) for one in found)
        tables = [_CHANGE_COLUMNS.empty_table()]
        while some_rows := list(itertools.islice(rows, _CHANGES_AT_ONCE)):
            tables.append(pa.table(list(map(list, zip(*some_rows, strict=True))), schema=_CHANGE_COLUMNS))
        return pa.concat_tables(tables)
