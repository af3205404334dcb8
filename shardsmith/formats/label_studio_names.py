"""Finds the file of the source that an address in a Label Studio export stands for."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from typing import NamedTuple

from shardsmith.sources.tree import Tree
from shardsmith.strings import names

_UPLOAD = re.compile(r"(?:^|/)upload/(?:[^/]+/)?[0-9a-f]{8}-([^/]*)$")
"""Matches the path of an uploaded file. Label Studio adds a prefix to its name, and removes spaces and punctuation."""


class Naming(NamedTuple):
    keeps_prefix: bool  # Whether the files of the source have the names that their uploads got.
    originals: dict[str, str]  # The original name for each name that the upload changed beyond the prefix.
    endings: dict[str, str]  # For each folder in the addresses, its longest ending that the source has too.

    @classmethod
    def of(cls, paths: Set[str], tree: Tree) -> "Naming":
        uploads = {names.name_of(path): match[1] for path in paths if (match := _UPLOAD.search(path))}
        bare, with_prefix, exact, changed = set(uploads.values()), 0, set(), dict[str, set[str]]()
        for name in (names.name_of(file.path) for file in tree.listing.files()) if uploads else ():
            with_prefix += name in uploads
            if name in bare:
                exact.add(name)
            elif (uploaded := re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))) in bare:
                changed.setdefault(uploaded, set()).add(name)
        originals = {key: min(found) for key, found in sorted(changed.items()) if len(found) == 1 and key not in exact}
        known = {ending for folder in tree.having(names.IMAGE) for ending in _endings(folder)}
        folders = sorted({names.folder_of(path) for path in paths if not _UPLOAD.search(path)})
        endings = {folder: next(filter(known.__contains__, _endings(folder)), "") for folder in folders}
        return cls(with_prefix > len(exact) + len(originals), originals, endings)

    def file_names(self, paths: Sequence[str]) -> list[str]:
        """The source's file name for each address. Folders that the source lacks are dropped, unless a name repeats."""
        repeats = Counter(map(names.name_of, set(paths)))

        def name_for(path: str) -> str:
            folder, name = names.folder_of(path), names.name_of(path)
            if upload := _UPLOAD.search(path):
                return name if self.keeps_prefix else self.originals.get(upload[1], upload[1])
            return names.join(self.endings[folder] or (names.name_of(folder) if repeats[name] > 1 else ""), name)

        return list(map(name_for, paths))


def _endings(folder: str) -> list[str]:
    steps = folder.split("/")
    return ["/".join(steps[start:]) for start in range(len(steps))]
