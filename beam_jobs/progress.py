"""A job's progress, for display only. Workers on this machine append to a file that the flow's process reads."""

import os
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

FILE_VARIABLE = "SHARDSMITH_PROGRESS_FILE"

LIST = "Listing the sources"
READ = "Reading annotations"
EXAMINE = "Checking images"
WRITE = "Writing shards"
EXPORT = "Exporting"
VERIFY = "Verifying with TensorFlow"


class Progress(NamedTuple):
    stage: str
    done: int = 0
    total: int | None = None


def advance(stage: str, count: int) -> None:
    _append(f"{stage},{count},0\n")


def expect(stage: str, count: int) -> None:
    """Adds to the total of a later stage."""
    if count:
        _append(f"{stage},0,{count}\n")


def _append(line: str) -> None:
    if path := os.environ.get(FILE_VARIABLE):
        with suppress(OSError), open(path, "a", encoding="utf-8", errors="replace") as file:
            file.write(line)


class Reader:
    def __init__(self, path: str) -> None:
        self._path, self._position, self._stage = path, 0, ""
        self._done: Counter[str] = Counter()
        self._total: Counter[str] = Counter()

    def latest(self) -> Progress | None:
        """The stage that last advanced, if any has."""
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n") or line.count(b",") < 2:
                    break
                self._position += len(line)
                stage, done, total = line.decode(errors="replace").rsplit(",", 2)
                self._done[stage] += int(done)
                self._total[stage] += int(total)
                self._stage = self._stage if int(total) else stage
        return Progress(self._stage, self._done[self._stage], self._total[self._stage] or None) if self._stage else None
