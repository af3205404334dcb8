"""The stages of a build. Each takes and gives URIs and small summaries, and may be run again after a failure."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from beam_jobs import progress
from beam_jobs.launch import Job
from beam_jobs.options import workers_for
from beam_jobs.progress import Progress
from shardsmith import storage
from shardsmith.build import gates, write
from shardsmith.build.spec import BuildSpec, prepare
from shardsmith.config.model import Config, Runner
from shardsmith.errors import ShardsmithError
from shardsmith.text import counted
from shardsmith.verify.spec import Report, VerifySpec, read_report
from shardsmith.versions import catalog
from shardsmith.versions.summary import Gate, Summary

_watcher: ContextVar[Callable[[Progress], None]] = ContextVar("watcher", default=lambda _: None)


@contextmanager
def watching(watcher: Callable[[Progress], None]) -> Iterator[None]:
    """Tells `watcher` how far the stages in this context have come."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def announce(stage: str) -> None:
    _watcher.get()(Progress(stage))


def read_catalog(out: str) -> catalog.Snapshot:
    return catalog.read_catalog(out)


def list_sources(config: Config, base: catalog.Snapshot, version: str) -> BuildSpec:
    announce(progress.LIST)
    return prepare(config, base.catalog, version)


def run_build_job(job: Job, spec: BuildSpec) -> write.BuildResult:
    announce(progress.READ)
    storage.remove(spec.folder.uri)  # What a failed attempt left half done must not be published.
    sources = spec.sources.values()
    job.run(spec, workers_for(sum(one.files for one in sources), sum(one.size for one in sources)), _watcher.get())
    return write.read_result(spec)


def check_gates(result: write.BuildResult, config: Config, waived: Collection[str]) -> list[Gate]:
    return gates.evaluate(result.tally, config.gates, waived)


def run_verify_job(job: Job, summary: Summary, scratch: str) -> Report:
    report = _verified(job, VerifySpec(summary, deep=False, scratch=scratch))
    if report.problem_count:
        first = "\n".join(f"  {problem}" for problem in report.problems[:5])
        raise ShardsmithError(
            f"Verification found {counted(report.problem_count, 'problem')}, so nothing was published.\n{first}\n"
            "If building again fails in the same way, name the samples in `exclude`, and report this as a bug."
        )
    return report


def publish(out: str, base: catalog.Snapshot, summary: Summary) -> None:
    announce("Publishing")
    catalog.publish(out, base, summary, datetime.now(UTC))


def validate(summary: Summary, *, deep: bool) -> Report:
    """Verifies a published version on this machine, and writes nothing beside it."""
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as scratch, Job("verify", Runner()) as job:
        return _verified(job, VerifySpec(summary, deep, scratch))


def _verified(job: Job, spec: VerifySpec) -> Report:
    announce(progress.VERIFY)
    records, watcher = sum(spec.summary.splits.values()), _watcher.get()
    workers = workers_for(records, sum(spec.summary.shard_bytes.values()))
    job.run(spec, workers, lambda latest: watcher(latest._replace(total=records)))
    return read_report(spec)
