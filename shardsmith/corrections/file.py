"""The config's file of corrections. People edit it too, so it is read afresh for each change."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from shardsmith.config.model import Config, Limits
from shardsmith.corrections.lines import Correction, encoded, parsed, text_lines
from shardsmith.errors import ConfigError, StorageError
from shardsmith.io import storage

_ONE_WRITE = 4096  # A write of fewer bytes than this is not cut short by a kill.


def read_corrections(uri: str | None, limits: Limits) -> dict[int, Correction]:
    """The corrections in a file, by line number."""
    if uri is None:
        return {}
    if (found := storage.find(uri)) is None:
        raise ConfigError(f"corrections: there is no file {uri}. Check the path, or begin with an empty file.")
    if found.size > limits.annotation_bytes:
        raise ConfigError(f"{uri} is larger than limits.annotation_bytes. Delete the lines that are done, or raise it.")
    return dict(parsed(text_lines(storage.read(uri), uri), uri, limits))


class CorrectionsFile:
    """A local file of corrections, which is created if it is missing."""

    def __init__(self, path: str, limits: Limits) -> None:
        self.path, self.limits = Path(path), limits
        self._read: tuple[bytes, dict[int, Correction]] = b"", {}
        if not self.path.exists():
            with self.locked():
                self.path.touch()

    @classmethod
    def of(cls, config: Config) -> Self:
        if config.corrections is None:
            raise ConfigError("The config names no file of corrections. Add `corrections: corrections.jsonl` to it.")
        if not storage.is_local(config.corrections):
            raise ConfigError(f"{config.corrections} is in a bucket, and only a file on this machine can be added to.")
        return cls(config.corrections, config.limits)

    def lines(self) -> dict[int, Correction]:
        content, known = storage.read(str(self.path)), self._read
        if content != known[0]:
            known = content, dict(parsed(text_lines(content, str(self.path)), str(self.path), self.limits))
            self._read = known
        return known[1]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """An exclusive lock, to be held from reading the lines until they are changed.

        The lock is on the folder, since the file itself gets replaced.
        """
        try:
            folder = os.open(self.path.resolve().parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                yield
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise StorageError(f"{self.path} cannot be written: {error.strerror}.") from error

    def append(self, lines: Sequence[Correction]) -> None:
        added, content = b"".join(map(encoded, lines)), self.path.read_bytes()
        if len(added) >= _ONE_WRITE or b"\0" in content:  # A file in UTF-16 becomes UTF-8.
            self._rewrite(lambda texts: [*texts, *added.decode().split("\n")[:-1]])
            return
        with self.path.open("ab", buffering=0) as file:
            added = b"\n" * (content[-1:] not in b"\n") + added
            if file.write(added) != len(added):
                file.truncate(len(content))
                raise StorageError(f"{self.path} cannot be written: the disk is full.")
            os.fsync(file.fileno())

    def remove(self, line: Correction) -> None:
        """Removes the last line that is this correction."""

        def without(texts: list[str]) -> list[str]:
            numbers = [number for number, one in parsed(texts, str(self.path), self.limits) if one == line]
            return [text for number, text in enumerate(texts, 1) if number not in numbers[-1:]]

        self._rewrite(without)

    def _rewrite(self, change: Callable[[list[str]], list[str]]) -> None:
        path = self.path.resolve()
        while True:
            texts = text_lines(content := path.read_bytes(), str(self.path))
            ending = "\r\n" if b"\r\n" in content else "\n"
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".shardsmith-") as folder:
                with (draft := Path(folder, path.name)).open("wb") as file:
                    file.write("".join(text + ending for text in change(texts if texts[-1] else texts[:-1])).encode())
                    file.flush()
                    os.fsync(file.fileno())
                shutil.copymode(path, draft)
                if path.read_bytes() == content:  # Otherwise an editor has saved it meanwhile.
                    draft.replace(path)
                    return
