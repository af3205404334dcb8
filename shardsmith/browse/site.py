"""What the pages share: a build with an index that loads in the background, and the output's other builds."""

import functools
import itertools
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa

from shardsmith.browse.index import Index
from shardsmith.browse.review import Line, Review
from shardsmith.browse.version import NotFoundError, Sample, Version
from shardsmith.errors import ShardsmithError
from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder, shards_of
from shardsmith.strings.text import quoted
from shardsmith.versions import diff, history
from shardsmith.versions.assessments import Assessments, Run
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.opening import output_of, read_summary, summary_if_any
from shardsmith.versions.summary import Summary

_LARGE_VERSION = 4800  # With more samples, a page does not wait for the index.
_CHANGES_AT_ONCE = 10_000
_CHANGE_COLUMNS = pa.schema(dict.fromkeys(("kind", "change", "old_part", "new_part"), pa.string()))


class Site:
    """One build, as the pages show it. With `review`, its samples can be corrected."""

    def __init__(self, summary: Summary, review: Review | None = None) -> None:
        self.version, self.review = Version(summary), review
        self._out = summary.folder.out
        self._index: Future[Index] = Future()
        self._started, self._comparing = threading.Lock(), threading.Lock()
        self.for_version = functools.lru_cache(4)(self._for_version)
        self.assessments = Assessments.of(summary)
        self.shard_parts = {shard.name for one in summary.shards.items() for shard in shards_of(*one)}
        self._outcomes = functools.lru_cache(2)(lambda key, _: self.assessments.table(f"runs/{key}/outcomes"))
        self._changes = functools.lru_cache(2)(self._compared)
        self._has_output = output_of(summary) is not None
        self._at_start = self._ended_builds()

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
    def can_wait_for_index(self) -> bool:
        return self._index.done() or sum(self.version.summary.samples.values()) <= _LARGE_VERSION

    @property
    def index(self) -> Index:
        self.start_loading()
        return self._index.result()

    def sample(self, sample_id: str, part: str | None = None, of: "Site | None" = None) -> Sample:
        """A sample of this build, or `of` another. Another build's image is hidden if this build excludes it.

        `part` is a hint that saves waiting for the index. It may be out of date, as from an earlier build.
        """
        own = of or self
        if not (part and own.version.has(part, sample_id)):
            if (row := own.index.row_of(sample_id)) is None:
                raise NotFoundError(f"Version {own.version.summary.version} has no sample {quoted(sample_id)}.")
            part = own.index.place(row)[0]
        is_known = own is not self and self.index.row_of(sample_id) is not None
        found = own.version.sample(part, sample_id)
        is_hidden = own is not self and found.states.row["source_sha256"] in self.version.excluded_images
        if is_hidden or (is_known and self.sample(sample_id).is_excluded):
            return own.version.sample(part, sample_id, is_hidden=True)
        return found

    def pending(self, places: Iterable[tuple[str, str]]) -> dict[str, list[Line]]:
        return self.review.on_page(self.version, places) if self.review and not self.review.fault else {}

    def newer(self) -> Summary | None:
        """The build that has become current, or has been refused, since this one was opened."""
        current, every = self._ended_builds()
        names = (every - self._at_start[1]) | ({current} if current and current != self._at_start[0] else set())
        found = (summary_if_any(self._out, name) for name in names if name != self.version.summary.version)
        ended = (one for one in found if one and (one.status == "refused" or one.version == current))
        return max(ended, key=lambda one: str(one.started_at), default=None)

    def _ended_builds(self) -> tuple[str | None, set[str]]:
        """The current version, and all the builds that are not running."""
        with suppress(ShardsmithError):
            if self._has_output:
                every, running = (
                    storage.folders(root(self._out)) for root in (paths.versions_root, paths.scratch_root)
                )
                return read_catalog(self._out).current, set(filter(paths.start_of, every)) - set(running)
        return None, set()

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

    def _for_version(self, name: str) -> "Site":
        if name in ("", self.version.summary.version):
            return self
        if name not in self.builds():
            raise NotFoundError(f"This output has no version {quoted(name)}.")
        return Site(read_summary(VersionFolder.of(self._out, name)))

    def _compared(self, old: str, new: str) -> pa.Table:
        found = diff.located_changes(*(self.for_version(name).version.summary for name in (old, new)))
        rows = ((one.change.kind, one.change.model_dump_json(), one.old_part, one.new_part) for one in found)
        tables = [_CHANGE_COLUMNS.empty_table()]
        while some_rows := list(itertools.islice(rows, _CHANGES_AT_ONCE)):
            tables.append(pa.table(list(map(list, zip(*some_rows, strict=True))), schema=_CHANGE_COLUMNS))
        return pa.concat_tables(tables)
