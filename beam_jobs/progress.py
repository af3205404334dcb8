"""A job's progress, for display only. Workers on this machine append to a file that the flow's process reads."""

import os
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

FILE_VARIABLE = "SHARDSMITH_PROGRESS_FILE"

LIST = "Listing the sources"
READ = "Reading annotations"
CHECK = "Checking images"
DECIDE = "Comparing the samples"
WRITE = "Writing shards"
EXPORT = "Exporting"
EMBED = "Embedding pictures and objects"
VERIFY = "Verifying with TensorFlow"


class Progress(NamedTuple):
    stage: str
    done: int = 0
    total: int | None = None


def advance(stage: str, count: float) -> None:
    if path := os.environ.get(FILE_VARIABLE):
        with suppress(OSError), open(path, "a", encoding="utf-8", errors="replace") as file:
            file.write(f"{stage},{count}\n")


class Reader:
    """Follows what the workers report from now on."""

    def __init__(self, path: str) -> None:
        self._path, self._stage = path, ""
        self._position = os.path.getsize(path) if os.path.exists(path) else 0
        self._done: dict[str, float] = defaultdict(float)

    def latest(self) -> Progress | None:
        """The stage that last advanced, if any has."""
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n") or b"," not in line:
                    break
                self._position += len(line)
                self._stage, _, done = line.decode(errors="replace").rpartition(",")
                self._done[self._stage] += float(done)
        return Progress(self._stage, round(self._done[self._stage])) if self._stage else None
