"""Runs a build for a command, and shows how it ended."""

import os
from collections.abc import Sequence
from typing import Any

from flows import stages
from flows.sequence import NotPublishedError, check_request, run_build
from shardsmith.config.model import Config
from shardsmith.errors import ShardsmithError
from shardsmith.versions.summary import Summary
from shardsmith_cli.console import print_json, progress_display
from shardsmith_cli.render import show_build


def build_and_show(config: Config, allow: Sequence[str], *, force: bool, tracked: bool, as_json: bool) -> None:
    check_request(config, allow)  # Before Prefect, which takes seconds to start.
    try:
        with progress_display() as watcher, stages.watching(watcher):
            summary = _through_prefect(config, allow, force) if tracked else run_build(config, allow, force)
    except NotPublishedError as error:
        if not as_json:
            show_build(error.summary, config.out)
        raise
    if as_json:
        print_json(summary.model_dump(mode="json"))
    else:
        show_build(summary, config.out)


def failure_document(error: ShardsmithError) -> dict[str, Any]:
    if isinstance(error, NotPublishedError):
        return error.summary.model_dump(mode="json")
    return Summary(status="failed", error=str(error), exit_code=error.exit_code).model_dump(mode="json")


def _through_prefect(config: Config, allow: Sequence[str], force: bool) -> Summary:
    stages.announce("Starting Prefect")
    os.environ["PYTHONSAFEPATH"] = "1"  # Or its embedded server would import from the working folder.
    from flows.build import build_dataset, check_server

    check_server()
    return build_dataset(config, list(allow), force)
