"""Narrows the search for a folder of images where very many folders have files of the same names, as clips do."""

from collections import defaultdict
from collections.abc import Iterable, Set

FEW = 32
"""This many folders can be compared one by one."""


class NearFolders:
    """An index of folders by the names in their paths."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._by_step: dict[str, set[str]] = defaultdict(set)
        for folder in folders:
            for step in folder.split("/"):
                self._by_step[step].add(folder)

    def steps_of(self, path: str) -> tuple[str, ...]:
        """The names in a path that some folder has too, with the rarest first."""
        known = (step for step in set(path.split("/")) if step in self._by_step)
        return tuple(sorted(known, key=lambda step: (len(self._by_step[step]), step)))

    def narrowed(self, folders: Set[str], steps: Iterable[str]) -> Set[str]:
        """The folders, filtered by each name in `steps` until few are left. A name that none has is skipped."""
        for step in steps:
            if len(folders) > FEW:
                folders = folders & self._by_step[step] or folders
        return folders
