"""The stages of a build. Each takes and returns URIs and small summaries, and is safe to retry."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime

from beam_jobs import progress
from beam_jobs.launch import JobProcess
from beam_jobs.options import workers_for
from beam_jobs.progress import Progress
from beam_jobs.request import JobSettings
from shardsmith.config.model import Config, Retention, Runner
from shardsmith.decide import stage as deciding
from shardsmith.decide.gates import GateInputs
from shardsmith.decide.stage import Plan
from shardsmith.errors import ShardsmithError, StorageError
from shardsmith.examine import stage as examining
from shardsmith.examine.cache import Delta
from shardsmith.examine.stage import Examined
from shardsmith.exports.unlisted import store_lists
from shardsmith.io import paths, storage
from shardsmith.io.scratch import Job, RunJob, read_result
from shardsmith.prepare import digests
from shardsmith.prepare import spec as build_spec
from shardsmith.prepare.spec import BuildSpec
from shardsmith.report import page
from shardsmith.report.material import ReportContent
from shardsmith.sources.gather import unpacked_folders
from shardsmith.sources.tree import Tree
from shardsmith.strings.text import counted
from shardsmith.verify.spec import VerifyResult, VerifySpec
from shardsmith.versions import catalog, cleanup, history, integrity
from shardsmith.versions.catalog import Catalog
from shardsmith.versions.summary import Summary
from shardsmith.write import stage as writing

_STAGES = {
    "read": progress.READ,
    "check": progress.CHECK,
    "compare": progress.DECIDE,
    "write": progress.WRITE,
    "verify": progress.VERIFY,
}

_watchers: ContextVar[tuple[Callable[[Progress], None], ...]] = ContextVar("watchers", default=())


class VerificationError(ShardsmithError):
    """TensorFlow does not read back what the build claims to have written."""

    shards: frozenset[str] = frozenset()  # The shards in which it found a problem.


@contextmanager
def watching(watcher: Callable[[Progress], None]) -> Iterator[None]:
    """Reports the progress of the stages in this context to `watcher`."""
    token = _watchers.set((*_watchers.get(), watcher))
    try:
        yield
    finally:
        _watchers.reset(token)


def announce(stage: str) -> None:
    report_progress(Progress(stage))


def read_catalog(out: str) -> tuple[Catalog, Summary | None]:
    """The catalog, and the summary of its current version."""
    history.check_catalog_is_kept(out)
    base = catalog.read_catalog(out)
    current = integrity.current_summary(out, base)
    if current and (fault := integrity.catalog_disagreement(current)):
        raise StorageError(f"{paths.catalog_file(out)}: {fault}. A build would change ids. {integrity.CATALOG_CURE}")
    return base, current


def check_runner(settings: JobSettings) -> None:
    """Checks the runner's options and programs, so that a mistake is found before a listing that may take an hour."""
    announce("Checking the runner")
    with JobProcess(settings) as process:
        process.run("options", None, 1, report_progress)


def list_sources(config: Config, version: str, deadline: datetime, ignores_cache: bool) -> dict[str, Tree]:
    announce(progress.LIST)
    cleanup.claim(config.out, version, deadline)
    if ignores_cache:
        cleanup.sweep_cache(config.out, datetime.now(UTC), own_build=version)
    return build_spec.list_sources(config, config.out, version)


def compare_inputs(config: Config, trees: dict[str, Tree], current: Summary | None) -> tuple[str, bool]:
    """The digest of this build's inputs, and whether the current version is intact and has the same inputs."""
    digest = digests.inputs_digest(config, trees)
    if current is None:
        return digest, False
    is_same = current.inputs_digest == digest
    with suppress(StorageError):
        is_same = is_same or storage.read(paths.unchanged_file(config.out)) == f"{current.version} {digest}".encode()
    return digest, is_same and integrity.is_intact(current)


def keep_if_intact(out: str, current: Summary, inputs_digest: str) -> bool:
    """Whether the current version is intact. If so, the cache notes that it is up to date for these inputs too."""
    if is_intact := integrity.is_intact(current) and integrity.has_untouched_shards(current.folder):
        with suppress(StorageError):
            storage.write(paths.unchanged_file(out), [f"{current.version} {inputs_digest}".encode()])
    return is_intact


def jobs_in(process: JobProcess) -> RunJob:
    """Runs the jobs that the core's stages ask for, and reports their progress."""

    def run(job: Job) -> None:
        announce(stage := _STAGES[job.name])

        def on_progress(latest: Progress) -> None:
            report_progress(latest._replace(total=job.items) if latest.stage == stage else latest)

        process.run(job.name, job.spec, workers_for(job.effort or job.items, job.size), on_progress)

    return run


def examine(process: JobProcess, spec: BuildSpec, deltas: Sequence[Delta]) -> Examined:
    return examining.examine(spec, deltas, jobs_in(process))


def decide(
    process: JobProcess, examined: Examined, spec: BuildSpec, begun: Summary, gates: GateInputs
) -> tuple[Summary, Plan]:
    announce(progress.DECIDE)
    return deciding.decide(examined, spec, begun, gates, jobs_in(process))


def write(process: JobProcess, plan: Plan, spec: BuildSpec, decided: Summary) -> Summary:
    if not process.has_remote_job("write"):
        storage.remove(spec.folder.uri)  # A failed attempt's partial files must not be published.
    return writing.write(plan, spec, decided, jobs_in(process))


def sweep_cache(config: Config, examined: Examined, version: str) -> None:
    """Removes the deltas and the unpacked archives that are no longer needed."""
    with suppress(StorageError):
        keep = {delta.folder for delta in examined.deltas} | unpacked_folders(config, paths.archive_cache(config.out))
        cleanup.sweep_cache(config.out, datetime.now(UTC), keep, version)


def verify(process: JobProcess, summary: Summary, scratch: str) -> None:
    with ThreadPoolExecutor(1) as pool:  # Publishing would otherwise wait for the disk with idle cores.
        flushed = pool.submit(storage.flush, summary.folder.uri)
        report = _verify(process, VerifySpec(summary, deep=False, scratch=scratch, skips_recently_read=True))
        flushed.result()
    if report.problem_count:
        causes_first = sorted(report.problems, key=lambda problem: not problem.record)
        first = "\n".join(f"  {problem}" for problem in causes_first[:5])
        error = VerificationError(
            f"Verification found {counted(report.problem_count, 'problem')}, so nothing was published.\n{first}\n"
            "If building again fails in the same way, name the samples in `exclude`, and report this as a bug."
        )
        error.shards = frozenset(report.faulty_shards)
        raise error


def write_report(summary: Summary, scratch: str) -> None:
    storage.write(summary.folder.report, [page.render(summary, read_result(ReportContent, scratch)).encode()])


def publish(out: str, base: Catalog, summary: Summary, deadline: datetime) -> None:
    announce("Publishing")
    catalog.publish(out, base, summary, deadline)


def apply_retention(config: Config) -> list[str]:
    """Stores and applies the config's retention policy. Returns the ids of the builds that were removed."""
    cleanup.store_retention(config.out, config.retention)
    return list(collect(config.out, config.retention).removed) if config.retention else []


def collect(out: str, policy: Retention, *, dry_run: bool = False) -> cleanup.Removal:
    if not dry_run and cleanup.expired_versions(catalog.read_catalog(out), policy, datetime.now(UTC)):
        store_lists(out)
    return cleanup.collect(out, policy, datetime.now(UTC), dry_run=dry_run)


def validate(summary: Summary, *, deep: bool) -> VerifyResult:
    """Verifies a published version on this machine."""
    never = datetime.max.replace(tzinfo=UTC)
    with (
        tempfile.TemporaryDirectory(prefix="shardsmith-") as scratch,
        JobProcess(JobSettings(Runner(), never), "verify") as process,
    ):
        return _verify(process, VerifySpec(summary, deep, scratch))


def _verify(process: JobProcess, spec: VerifySpec) -> VerifyResult:
    jobs_in(process)(Job("verify", spec, sum(spec.summary.splits.values()), sum(spec.summary.shard_bytes.values())))
    return read_result(VerifyResult, spec.scratch)


def report_progress(latest: Progress) -> None:
    for watcher in _watchers.get():
        watcher(latest)
