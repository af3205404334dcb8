"""Times whole commands in turn, round after round, and gives the medians."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.2


class Contender(NamedTuple):
    name: str
    command: Sequence[object]
    prepare: Callable[[], object] = lambda: None  # Not timed.
    expected: str = ""  # What its output must hold.
    environment: dict[str, str] = {}  # noqa: RUF012
    times_itself: bool = False


class Result(NamedTuple):
    seconds: float
    memory: float  # The peak sum of the resident sizes of all its processes, in GB.
    own_memory: float  # That of the first process alone.


def run_rounds(contenders: Sequence[Contender], rounds: int) -> dict[str, Result]:
    results = defaultdict(list)
    for _ in range(rounds):
        for contender in contenders:
            contender.prepare()
            os.sync()  # Or it would pay for what the one before it has written.
            results[contender.name].append(_run(contender))
    medians = {name: Result(*map(statistics.median, zip(*runs, strict=True))) for name, runs in results.items()}
    for name, (seconds, memory, own) in medians.items():
        each = ", ".join(f"{run.seconds:.2f}" for run in results[name])
        print(
            f"  {name:<28}{seconds:>7.2f} s ({each})  {memory:.2f} GB, of which {own:.2f} in the first process",
            flush=True,
        )
    return medians


def resident_sizes(process: psutil.Process) -> list[int]:
    """The bytes that a process holds in memory, and then those of each of its descendants."""
    return [member.memory_info().rss for member in (process, *process.children(recursive=True))]


def _run(contender: Contender) -> Result:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start, peak, own_peak = time.perf_counter(), 0, 0
        command, environment = list(map(str, contender.command)), os.environ | contender.environment
        process = psutil.Popen(command, stdout=output, stderr=log, env=environment, stdin=subprocess.DEVNULL)
        while (code := _waited(process)) is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes = resident_sizes(process)
                peak, own_peak = max(peak, sum(sizes)), max(own_peak, sizes[0])
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if contender.expected not in (said := output.read()) or code:
            raise SystemExit(f"{contender.name} went wrong:\n{said[-2000:]}{log.read()[-2000:]}")
    return Result(float(said) if contender.times_itself else seconds, peak / 1e9, own_peak / 1e9)


def _waited(process: psutil.Popen) -> int | None:
    with contextlib.suppress(psutil.TimeoutExpired):
        return int(process.wait(_SAMPLE_SECONDS))
    return None
