"""Runs an audit: for the `audit` command, and after a build whose config asks for it. It needs no Prefect."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from beam_jobs import progress
from beam_jobs.launch import JobProcess
from beam_jobs.request import JobSettings, check_locations
from flows import stages
from shardsmith.config.model import Runner
from shardsmith.errors import ShardsmithError
from shardsmith.io import paths, storage
from shardsmith.versions import cleanup
from shardsmith.versions.assessments import Assessments, Audit
from shardsmith.versions.summary import Summary

_CLAIM = timedelta(minutes=5)


def check_installed() -> None:
    from shardsmith.audit import model

    model.check_installed()


def audit(summary: Summary, model_name: str, runner: Runner, deadline: datetime) -> tuple[Audit, bool]:
    """Returns the version's audit with that model, and whether it had to be made."""
    check_installed()
    from shardsmith.audit import stage
    from shardsmith.audit.cache import EmbedSpec
    from shardsmith.audit.model import find_model

    stored, name = Assessments.of(summary), paths.new_version_id(datetime.now(UTC))
    stages.announce("Finding the model")
    model = find_model(model_name)
    if (earlier := stored.audit()) and earlier.model_digest == model.digest:
        return earlier, False
    check_locations([stored.out], runner)

    def embed(spec: EmbedSpec) -> None:
        stages.announce(progress.EMBED)
        with JobProcess(JobSettings(runner, deadline, summary.name or "", stored.out, name), "embed") as process:
            # On this machine, one worker is enough: PyTorch keeps all cores busy, or the GPU.
            process.run("embed", spec, 1, lambda latest: stages.report_progress(latest._replace(total=spec.pages.rows)))
        stages.announce("Ranking the suspects")

    with _claimed(stored.out, name):
        return stage.audit(summary, model, runner.query_memory, paths.scratch_folder(stored.out, name), embed), True


@contextmanager
def _claimed(out: str, name: str) -> Iterator[None]:
    """Holds a claim on the output, which makes an erasure wait, since the job may yet store a sample's embedding.

    The claim is short and is renewed in the background, so it soon expires if the process is killed.
    """
    has_ended = threading.Event()

    def renew() -> None:
        while not has_ended.wait(_CLAIM.total_seconds() / 5):
            with suppress(ShardsmithError):
                cleanup.claim(out, name, datetime.now(UTC) + _CLAIM)

    cleanup.claim(out, name, datetime.now(UTC) + _CLAIM)
    (renewing := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        renewing.join()
        with suppress(ShardsmithError):
            storage.remove(paths.scratch_folder(out, name))
