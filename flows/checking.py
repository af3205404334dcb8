"""A check: the first two stages of a build. It reads the output's cache, and writes only to a temporary folder.

It needs neither Prefect nor TensorFlow.
"""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from beam_jobs import progress
from beam_jobs.launch import JobProcess
from beam_jobs.request import JobSettings
from flows import stages
from flows.sequence import within
from flows.time_limit import TimeLimit
from shardsmith.config.model import Config
from shardsmith.decide import gates
from shardsmith.decide.stage import decide_verdict
from shardsmith.errors import CacheError, DataError
from shardsmith.examine.cache import Delta, find_deltas
from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder
from shardsmith.prepare import summarize
from shardsmith.prepare.preflight import check_config
from shardsmith.prepare.spec import list_sources, prepare
from shardsmith.versions.summary import Summary


@contextmanager
def run_check(
    config: Config, allow: Collection[str], force: bool = False, *, names_out: bool = False, redeal: bool = False
) -> Iterator[tuple[Summary, VersionFolder]]:
    """Yields the summary, and a temporary folder that holds the table of findings.

    A build with `limit` may not replace a full version. A check enforces that only with `names_out`, which means that
    `--out` was given, so that `limit` can give a quick look at any config.
    """
    waived = gates.waived_gates(config, allow, force)
    started, limit = datetime.now(UTC), TimeLimit(config, notifies=False)
    track = within(limit)
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as work:
        # The job runs locally, since remote workers could not reach the temporary folder.
        runner = config.runner.model_copy(update={"name": "direct"})
        with limit.enforced():
            track(check_config)(config)
            with JobProcess(JobSettings(runner, limit.deadline), "read", "check", "compare") as process:
                catalog, current = track(stages.read_catalog)(config.out)
                if names_out:
                    gates.check_trial(config, catalog, current)
                stages.announce(progress.LIST)
                trees = track(list_sources)(config, work, "check")
                spec = track(prepare)(config, trees, catalog, work, "check", current, True, redeal=redeal)
                begun = summarize.with_sources(summarize.begun(config, started), spec)

                def verdict(deltas: Sequence[Delta]) -> Summary:
                    examined = track(stages.examine)(process, spec, deltas)
                    inputs = gates.GateInputs(config, waived, catalog, current)
                    return track(decide_verdict)(examined, spec, begun, inputs, stages.jobs_in(process))

                try:
                    summary = verdict(track(find_deltas)(config.out))
                except CacheError:
                    storage.remove(paths.result_cache(work))
                    summary = verdict(())
        is_unchanged = current is not None and current.results_digest == summary.results_digest
        notes = {
            "`checks` need a built version, so only `build` runs them.": config.checks,
            "The current version has these results, so a build would end as unchanged.": is_unchanged,
            "A rollback holds all builds. This is the verdict for after `shardsmith resume`.": catalog.hold,
        }
        summary = summary.amended(status="passed", notes=[*summary.notes, *filter(notes.get, notes)])
        reason = None if is_unchanged else gates.refusal(summary, config.rules)
        yield summarize.ended(summary, DataError(reason)) if reason else summary, spec.folder
