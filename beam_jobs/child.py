"""The process that runs one job: `python -m beam_jobs.child JOB FOLDER`, started by `launch`.

It reads its request from standard input. When that pipe closes, its launcher is gone, and it ends with its workers.
"""

import contextlib
import importlib
import logging
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import NoReturn

FAILURE_FILE = "failure"

# Threads share one TensorFlow, which takes seconds and hundreds of megabytes to load, and releases the GIL.
_MODES = {"build": "multi_processing", "check": "multi_processing", "verify": "multi_threading"}


def main(job: str, folder: str) -> NoReturn:
    requests: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_follow_launcher, args=(requests, folder), daemon=True).start()

    def on_thread_error(event: threading.ExceptHookArgs) -> None:
        # The runner would wait for ever for a worker that has died.
        if event.thread and event.thread.name == "run_worker":
            _exit(folder, f"{event.exc_value}. It may have run out of memory.")
        threading.__excepthook__(event)

    threading.excepthook = on_thread_error
    logging.basicConfig(level=logging.INFO)
    try:
        # Both are loaded before the request comes, so that a process started early is ready when it does.
        graph = importlib.import_module(f"beam_jobs.{job}").graph
        run = importlib.import_module("beam_jobs.runner").run
        run(graph, *pickle.loads(requests.get()), _MODES[job])
    except BaseException:  # noqa: BLE001 - the launcher reports it
        _exit(folder, traceback.format_exc())
    _exit(folder, None)


def _follow_launcher(requests: "queue.Queue[bytes]", folder: str) -> None:
    with open(0, "rb", closefd=False) as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
        requests.put(pickle.load(pipe))
        pipe.read()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def _exit(folder: str, failure: str | None) -> NoReturn:
    try:
        if failure is not None:
            Path(folder, FAILURE_FILE).write_text(failure, "utf-8", "backslashreplace")
        sys.stderr.flush()
    finally:
        os._exit(0 if failure is None else 1)  # Unloading Beam and TensorFlow would take a second, for nothing.


if __name__ == "__main__":
    main(*sys.argv[1:])
