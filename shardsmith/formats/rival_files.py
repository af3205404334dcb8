"""Sorts label files of one format that label the same images into sets, each of which covers every split."""

import difflib
import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Set

from shardsmith.formats.layout import AmbiguousError, Choice
from shardsmith.model.samples import LabelKind
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, some

_MOST_SETS = 12
_MOST_LISTED = 4  # With more files than this, a command uses a glob, if one matches exactly those files.


class RivalFilesError(AmbiguousError):
    """Several sets of label files label the same images. Detection reads each set alone, to see whether they agree."""

    def __init__(
        self,
        paths: Collection[str],
        rivals: Mapping[str, Set[str]],
        labelled: int,
        label_kind: LabelKind,
        kind: str | None = None,
    ) -> None:
        """`rivals` maps a path to the other paths that label the same images.

        With `kind`, the paths are folders of files of that kind.
        """
        self.kind, self.sets = kind, _sets_without_rivals(paths, rivals)
        first = min(rivals)
        shown = map(names.shown if kind else str, sorted([first, min(rivals[first])]))
        choices = (
            Choice({"annotations": _patterns(chosen, paths, kind)}, some(sorted(chosen & rivals.keys())))
            for chosen in self.sets
        )
        super().__init__(f"{' and '.join(shown)} both label the same images.", choices, labelled, label_kind)


def image_choices(folders: Iterable[str], tree: Tree) -> Iterator[Choice]:
    """A choice for each folder of images that one set of labels fits, with its counterparts in the other splits."""
    for folder in folders:
        images = sum(tree.count(name, names.IMAGE) for name in tree.folders if folder in names.lineage(name))
        yield Choice({"images": without_splits(folder) or "."}, f"{names.shown(folder)}, {counted(images, 'image')}")


def without_splits(path: str) -> str:
    """A pattern for a path and its counterparts in the other splits."""
    for start, end in reversed(names.around_splits(path)):
        if not (start[-1:].isalpha() or end[:1].isalpha()):
            return f"{without_splits(start)}*{end}"
    return path


def _sets_without_rivals(paths: Collection[str], rivals: Mapping[str, Set[str]]) -> list[frozenset[str]]:
    """Sets of paths in which no two are rivals. Each starts from an unused path, and adds the most similar first."""
    sets: list[frozenset[str]] = []
    shapes = {path: re.sub(r"\*+", "", without_splits(path)) for path in rivals}
    while len(sets) < _MOST_SETS and (first := min(set(rivals).difference(*sets), default=None)) is not None:
        matcher, likeness = difflib.SequenceMatcher(b=shapes[first], autojunk=False), {}
        for shape in set(shapes.values()):
            matcher.set_seq1(shape)
            likeness[shape] = matcher.ratio()
        chosen = {first, *(path for path in paths if path not in rivals)}
        for path in sorted(rivals, key=lambda path: (-likeness[shapes[path]], path)):
            if chosen.isdisjoint(rivals[path]):
                chosen.add(path)
        sets.append(frozenset(chosen))
    return sets


def _patterns(chosen: Set[str], paths: Iterable[str], kind: str | None) -> list[str]:
    if len(chosen) > _MOST_LISTED and all(map(names.folder_of, chosen)):
        patterns = sorted({f"*/{names.name_of(path)}" for path in chosen})
        if len(patterns) <= _MOST_LISTED and chosen == {one for it in patterns for one in fnmatch.filter(paths, it)}:
            return patterns
    return sorted(path or f"*.{kind}" for path in chosen)
