"""Shows on standard error how far a build has come."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from beam_jobs import progress
from shardsmith_cli.console import ERR

_LOG_SECONDS = 15


@contextmanager
def progress_display() -> Iterator[Callable[[progress.Progress], None]]:
    """Shows a live progress bar on a terminal. In a log, it prints each stage, and a count now and then."""
    if not ERR.is_interactive:
        yield _ProgressLog()
        return
    columns = (SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[count]}"))
    with Progress(*columns, TimeElapsedColumn(), console=ERR, transient=True, redirect_stdout=False) as bar:
        tasks = {}

        def show(latest: progress.Progress) -> None:
            if latest.stage not in tasks:
                for task in bar.task_ids:
                    bar.update(task, visible=False)
                tasks[latest.stage] = bar.add_task(latest.stage, total=None, count="")
            bar.update(
                tasks[latest.stage], completed=latest.done, total=latest.total, count=_count(latest), visible=True
            )

        yield show


class _ProgressLog:
    def __init__(self) -> None:
        self._stage, self._due = "", 0.0

    def __call__(self, latest: progress.Progress) -> None:
        if latest.stage != self._stage:
            ERR.print(f"{latest.stage}...")
        elif time.monotonic() > self._due and latest.done:
            ERR.print(f"{latest.stage}: {_count(latest)}")
        else:
            return
        self._stage, self._due = latest.stage, time.monotonic() + _LOG_SECONDS


def _count(latest: progress.Progress) -> str:
    return f"{latest.done:,}" + (f" of {latest.total:,}" if latest.total else "") if latest.done else ""
