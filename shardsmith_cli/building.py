"""Runs a build or a check for a command, and shows how it ended."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from flows import stages
from flows.checking import run_check
from flows.sequence import check_request, run_build
from flows.time_limit import TimeLimit, may_end_process
from shardsmith.config.model import Config
from shardsmith.errors import ShardsmithError
from shardsmith.prepare import summarize
from shardsmith.records import manifest
from shardsmith.versions.summary import Summary
from shardsmith_cli.console import ERR, plain, print_json
from shardsmith_cli.progress import progress_display
from shardsmith_cli.render import show_build, show_check, show_refusal


def build_and_show(
    config: Config, allow: Sequence[str], *, force: bool, full: bool, tracked: bool, as_json: bool, redeal: bool = False
) -> None:
    try:
        with progress_display() as watcher, stages.watching(watcher), _last_resort(as_json):
            summary = (_through_prefect if tracked else run_build)(config, allow, force, full, redeal)
    except ShardsmithError as error:
        if error.summary and not as_json:
            show_build(error.summary, config.out)
            show_refusal(error.summary)
        raise
    if as_json:
        print_json(summary.model_dump(mode="json"))
    else:
        show_build(summary, config.out)


def check_and_show(
    config: Config, allow: Sequence[str], *, force: bool, redeal: bool, names_out: bool, show_all: bool, as_json: bool
) -> str | None:
    """Runs a check and shows its result. Returns the reason why a build would be refused, or None."""
    with ExitStack() as stack:
        with progress_display() as watcher, stages.watching(watcher), _last_resort(as_json):
            summary, folder = stack.enter_context(run_check(config, allow, force, names_out=names_out, redeal=redeal))
        rows = manifest.rows_of(folder, "findings") if show_all else None
        if as_json:
            print_json(summary.model_dump(mode="json") | ({} if rows is None else {"all_findings": list(rows)}))
        else:
            show_check(summary, rows)
    return summary.error


def failure_document(error: ShardsmithError) -> dict[str, Any]:
    summary: Summary = error.summary or summarize.ended(Summary(status="failed"), error)
    return summary.model_dump(mode="json")


def _last_resort(as_json: bool) -> AbstractContextManager[None]:
    def report(error: ShardsmithError) -> None:
        if as_json:
            print_json(failure_document(error))
            sys.stdout.flush()
        ERR.show_cursor()  # The progress bar has hidden it.
        ERR.print(plain("Error: ", "bold red") + plain(str(error)))

    return may_end_process(report)


def _through_prefect(config: Config, allow: Sequence[str], force: bool, full: bool, redeal: bool) -> Summary:
    check_request(config, allow, TimeLimit(config), redeal)  # Before Prefect, which takes seconds to start.
    stages.announce("Starting Prefect")
    from flows.build import build_dataset
    from flows.server import prefect_server

    with prefect_server("embedded"):
        return build_dataset(config, list(allow), force, full, redeal)
