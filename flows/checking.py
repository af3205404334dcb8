"""A check: the first half of a build, in a temporary folder. It needs neither Prefect nor TensorFlow."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from beam_jobs import progress
from beam_jobs.launch import Job
from flows import stages
from flows.sequence import untracked
from shardsmith.build import gates, summarize
from shardsmith.build.spec import check_config, prepare
from shardsmith.config.model import Config
from shardsmith.errors import DataError
from shardsmith.versions.paths import VersionFolder
from shardsmith.versions.summary import Summary


@contextmanager
def run_check(config: Config, waived: Collection[str]) -> Iterator[tuple[Summary, VersionFolder]]:
    """What a build would find, and a folder that has the table of findings until the context ends."""
    gates.check_waivers(waived)
    check_config(config)
    summary = summarize.begun(config, datetime.now(UTC))
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as work:
        with Job("check", config.runner) as job:
            catalog = untracked(stages.read_catalog)(config.out).catalog
            stages.announce(progress.LIST)
            spec = untracked(prepare)(config, catalog, "check", work)
            result = untracked(stages.run_build_job)(job, spec)
        summary = summarize.with_result(summarize.with_sources(summary, spec), spec, result)
        summary = summary.model_copy(update={"gates": stages.check_gates(result, config, waived)})
        reason = gates.refusal(summary, config.rules)
        outcome = (
            {"status": "refused", "error": reason, "exit_code": DataError.exit_code} if reason else {"status": "passed"}
        )
        yield summary.model_copy(update=outcome), spec.folder
