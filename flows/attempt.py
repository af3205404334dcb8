"""One attempt at a build: one listing of the sources, and the stages that lead from it to a version."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import ParamSpec, Protocol, TypeVar

from beam_jobs.launch import JobProcess
from beam_jobs.request import JobSettings
from flows import own_checks, stages
from shardsmith.config.model import Config
from shardsmith.decide import gates
from shardsmith.errors import DataError, ShardsmithError
from shardsmith.examine.cache import find_deltas, remove_unfinished
from shardsmith.exports.formats import check_task
from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder
from shardsmith.prepare import summarize
from shardsmith.prepare.spec import prepare
from shardsmith.records.damage import known_damage
from shardsmith.sources.tree import Tree
from shardsmith.strings.text import counted, some
from shardsmith.versions import catalog, memory
from shardsmith.versions.catalog import Catalog, HeldError
from shardsmith.versions.integrity import files_digest
from shardsmith.versions.summary import Summary, Work

P = ParamSpec("P")
R = TypeVar("R")


class Tracker(Protocol):
    """Wraps a stage, so that it is retried after a transient storage error. With Prefect, it also becomes a task."""

    def __call__(self, stage: Callable[P, R], /) -> Callable[P, R]: ...


class Attempt:
    def __init__(
        self, config: Config, waived: Collection[str], track: Tracker, deadline: datetime, redeal: bool
    ) -> None:
        self.config, self.waived, self.track, self.deadline, self.redeal = config, waived, track, deadline, redeal
        self.started = datetime.now(UTC)
        self.version = paths.new_version_id(self.started)
        self.folder = VersionFolder.of(config.out, self.version)
        self.scratch = paths.scratch_folder(config.out, self.version)
        self.job_settings = JobSettings(config.runner, self.deadline, config.title, config.out, self.version)
        self.summary = summarize.begun(config, self.started)

    def run(self, *, ignores_cache: bool, reuse: bool, damaged: frozenset[str]) -> Summary:
        """Runs the stages and returns the summary.

        With `reuse`, it takes records from the current version, and links its shards unless they are `damaged`.
        """
        config, track = self.config, self.track
        base, current = track(stages.read_catalog)(config.out)
        if base.hold:
            return self._keep_current("held", base, current)
        gates.check_trial(config, base, current)
        if config.runner.name != "direct":
            track(stages.check_runner)(self.job_settings)
        trees = track(stages.list_sources)(config, self.version, self.deadline, ignores_cache)
        digest, is_unchanged = track(stages.compare_inputs)(config, trees, current)
        self._update(inputs_digest=digest)
        if current and not is_unchanged:
            damaged |= track(known_damage)(current.folder)
        # A version that was rolled back may have trained on pictures that the current one evaluates on.
        is_latest = not base.memory or base.memory.version == base.current
        if is_unchanged and reuse and is_latest and not self.redeal:
            self._keep_current("unchanged", base, current)
        elif not self._build(trees, base, current, ignores_cache, reuse, damaged):
            self.discard()
            built = self.summary
            self._keep_current("unchanged", base, current)
            self._update(notes=built.notes, work=Work(source_files_opened=built.work.source_files_opened))
        else:
            if current and current.inputs_digest == digest and not (is_unchanged or damaged):
                self._note(f"Files of version {current.version} were lost or changed, so it was built again.")
            if current and damaged:
                self._note(f"Version {current.version} has damaged files. These were mended: {some(sorted(damaged))}.")
            try:
                self._update(status="published", files_digest=track(files_digest)(self.summary))
                track(stages.write_report)(self.summary, self.scratch)
                track(stages.publish)(config.out, base, self.summary, self.deadline)
            except HeldError:
                self.discard()
                return self._keep_current("held", *track(stages.read_catalog)(config.out))
        self._clean_up()
        return self.summary

    def record_failure(self, error: ShardsmithError) -> Summary:
        """Removes the build's shards. If the build has findings, its summary, manifests and report are kept."""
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
            self._remove_scratch()
        return self.summary

    def discard(self) -> None:
        with suppress(ShardsmithError):
            if not self._is_published():  # An interruption may come just after the commit.
                storage.remove(self.folder.uri)
            remove_unfinished(self.config.out, self.version)
            self._remove_scratch()

    def _build(
        self,
        trees: dict[str, Tree],
        base: Catalog,
        current: Summary | None,
        ignores_cache: bool,
        reuse: bool,
        damaged: frozenset[str],
    ) -> bool:
        """Builds and verifies a version. Returns False if it would be the same as the current one."""
        config, track = self.config, self.track
        with JobProcess(self.job_settings, "read", "check", "compare", "write", "verify") as process:
            spec = track(prepare)(config, trees, base, config.out, self.version, current, reuse, damaged, self.redeal)
            for export in config.exports:
                check_task(export, spec.rules.task)
            self.summary = summarize.with_sources(self.summary, spec)
            examined = track(stages.examine)(process, spec, () if ignores_cache else track(find_deltas)(config.out))
            stages.sweep_cache(config, examined, self.version)
            inputs = gates.GateInputs(config, self.waived, base, current)
            self.summary, plan = track(stages.decide)(process, examined, spec, self.summary, inputs)
            is_same = bool(current and reuse and current.results_digest == self.summary.results_digest)
            # After an upgrade, only writing the records tells whether they are the same.
            if current and is_same and current.code_digest == spec.code_digest and self._stands(current):
                return False
            self.summary = track(stages.write)(process, plan, spec, self.summary)
            if current and is_same and current.content_digest == self.summary.content_digest and self._stands(current):
                return False
            if reason := gates.refusal(self.summary, config.rules):
                raise DataError(reason)
            track(stages.verify)(process, self.summary, self.scratch)
        for name in config.checks:
            check = track(own_checks.as_stage(config, name, self.deadline))
            self._update(gates=[*self.summary.gates, check(self.summary, self.waived)])
        if reason := gates.refusal(self.summary, config.rules):
            raise DataError(reason)
        return True

    def _stands(self, current: Summary) -> bool:
        """Whether the current version, which has this build's results, is intact."""
        return self.track(stages.keep_if_intact)(self.config.out, current, self.summary.inputs_digest)

    def _keep_current(self, status: str, base: Catalog, current: Summary | None) -> Summary:
        """Ends a build that has nothing to do, and reports the current version."""
        self.summary = summarize.with_current_counts(summarize.begun(self.config, self.started), current)
        self._update(status=status, version=base.current, path=VersionFolder.of(self.config.out, str(base.current)).uri)
        if base.hold:
            self._note(
                f"A rollback at {base.hold.since:%Y-%m-%d %H:%M} UTC holds all builds, until `shardsmith resume`."
            )
        return self.summary

    def _clean_up(self) -> None:
        """Removes scratch files and applies retention. A failure here does not change the build's status."""
        with suppress(ShardsmithError):
            self._remove_scratch()
        try:
            if removed := self.track(stages.apply_retention)(self.config):
                self._note(f"Retention removed {counted(len(removed), 'old build')}: {some(removed)}.")
        except ShardsmithError as error:
            self._note(f"Retention was not applied. {error}")

    def _remove_scratch(self) -> None:
        storage.remove(self.scratch)
        memory.sweep(self.config.out)

    def _is_published(self) -> bool:
        return self.version in catalog.read_catalog(self.config.out).ids

    def _note(self, note: str) -> None:
        self._update(notes=[*self.summary.notes, note])

    def _update(self, **fields: object) -> None:
        self.summary = self.summary.amended(
            **fields, seconds=round((datetime.now(UTC) - self.started).total_seconds(), 1)
        )
