"""One attempt at a build: one listing of the sources, and the stages that lead from it to a version."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import ParamSpec, Protocol, TypeVar

from beam_jobs.launch import Job
from beam_jobs.request import Order
from flows import stages
from shardsmith import paths, storage
from shardsmith.config.model import Config
from shardsmith.errors import DataError, ShardsmithError
from shardsmith.paths import VersionFolder
from shardsmith.pipeline import gates, summarize
from shardsmith.pipeline.spec import prepare
from shardsmith.sources.tree import Tree
from shardsmith.text import counted, some
from shardsmith.versions import catalog
from shardsmith.versions.catalog import Catalog, HeldError
from shardsmith.versions.summary import Summary

P = ParamSpec("P")
R = TypeVar("R")


class Tracker(Protocol):
    """Wraps a stage, so that it is tried again after a storage error that may pass."""

    def __call__(self, stage: Callable[P, R], /) -> Callable[P, R]: ...


class Attempt:
    def __init__(self, config: Config, waived: Collection[str], track: Tracker, deadline: datetime) -> None:
        self.config, self.waived, self.track, self.deadline = config, waived, track, deadline
        self.started = datetime.now(UTC)
        self.version = paths.new_version_id(self.started)
        self.folder = VersionFolder.of(config.out, self.version)
        self.scratch = paths.scratch_folder(config.out, self.version)
        self.order = Order(config.runner, self.deadline, config.title, config.out, self.version)
        self.summary = summarize.begun(config, self.started)

    def run(self, *, full: bool, reuse: bool) -> Summary:
        """`full` empties the cache and always builds. `reuse` takes images and shards from the current version."""
        config, track = self.config, self.track
        base, current = track(stages.read_catalog)(config.out)
        if base.hold:
            return self._stands("held", base, current)
        if config.runner.name != "direct":
            track(stages.check_runner)(self.order)
        trees = track(stages.list_sources)(config, self.version, self.deadline, full)
        digest, is_unchanged = track(stages.compare_inputs)(config, trees, current)
        if is_unchanged and reuse:
            self._stands("unchanged", base, current)
        else:
            self._update(inputs_digest=digest)
            self._build(trees, base, current, reuse)
            try:
                self._update(status="published")
                track(stages.write_report)(self.summary, self.scratch)
                track(stages.publish)(config.out, base, self.summary, self.deadline)
            except HeldError:
                self.discard()
                return self._stands("held", *track(stages.read_catalog)(config.out))
        self._tidy()
        return self.summary

    def give_up(self, error: ShardsmithError) -> Summary:
        """Keeps what explains a build that got as far as its findings, and frees the space of its shards."""
        self.summary = summarize.ended(self.summary, error)
        self._update()
        if self.summary.path is None:
            self.discard()
            return self.summary
        with suppress(ShardsmithError):
            if not self._is_published():
                shards = (uri for one in self.summary.shards.items() for uri in self.summary.folder.shards(*one))
                storage.remove_all(self.folder.uri, shards)
                storage.remove(self.folder.indexes)
                storage.write(self.folder.summary, [self.summary.to_bytes()])
                stages.write_report(self.summary, self.scratch)
            storage.remove(self.scratch)
        return self.summary

    def discard(self) -> None:
        with suppress(ShardsmithError):
            if not self._is_published():  # An interruption may come just after the commit.
                storage.remove(self.folder.uri)
            storage.remove(self.scratch)

    def _build(self, trees: dict[str, Tree], base: Catalog, current: Summary | None, reuse: bool) -> None:
        config, track = self.config, self.track
        # Both start now, so that TensorFlow loads while the build job runs.
        with Job("build", self.order) as builder, Job("verify", self.order) as verifier:
            spec = track(prepare)(config, trees, base, config.out, self.version, current if reuse else None)
            self.summary = summarize.with_sources(self.summary, spec, base, current)
            result = track(stages.run_build_job)(builder, spec)
            stages.sweep_cache(config, spec, self.version)
            self.summary = summarize.with_result(self.summary, spec, result)
            built = self.summary.amended(version=self.version, path=self.folder.uri)
            self.summary = built.amended(
                gates=track(gates.check_gates)(built, result, current, spec, config, self.waived),
                changes=current and track(stages.compare_versions)(current, built),
            )
            if reason := gates.refusal(self.summary, config.rules):
                raise DataError(reason)
            track(stages.run_verify_job)(verifier, self.summary, self.scratch)

    def _stands(self, status: str, base: Catalog, current: Summary | None) -> Summary:
        """Ends with the current version, and with nothing done."""
        self.summary = summarize.standing(summarize.begun(self.config, self.started), current)
        self._update(status=status, version=base.current, path=VersionFolder.of(self.config.out, str(base.current)).uri)
        if base.hold:
            self._note(f"A rollback has held it since {base.hold.since:%Y-%m-%d %H:%M} UTC, until `shardsmith resume`.")
        return self.summary

    def _tidy(self) -> None:
        """The outcome stands, whatever goes wrong here."""
        with suppress(ShardsmithError):
            storage.remove(self.scratch)
        try:
            if removed := self.track(stages.apply_retention)(self.config):
                self._note(f"Retention removed {counted(len(removed), 'old build')}: {some(removed)}.")
        except ShardsmithError as error:
            self._note(f"Retention was not applied. {error}")

    def _is_published(self) -> bool:
        return self.version in catalog.read_catalog(self.config.out).ids

    def _note(self, note: str) -> None:
        self._update(notes=[*self.summary.notes, note])

    def _update(self, **fields: object) -> None:
        self.summary = self.summary.amended(
            **fields, seconds=round((datetime.now(UTC) - self.started).total_seconds(), 1)
        )
