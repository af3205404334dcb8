"""The base of the formats in which one file labels many images. It finds where each file's images are.

Each file is scanned as a stream, and only a few hashes are kept for each image that it names.
"""

import functools
import posixpath
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import webencodings
from msgspec.structs import replace

from shardsmith.config.model import Source
from shardsmith.formats.layout import AmbiguousError, Layout, ReaderContext, Role, UnusableError
from shardsmith.formats.list_lines import SplitList, list_entries
from shardsmith.formats.named_images import ImageIndex, NamedImages, among, clean_path, name_hashes
from shardsmith.formats.rival_files import RivalFilesError, image_choices
from shardsmith.io.files import read_blocks
from shardsmith.model.samples import Annotation, Entry, File, LabelKind, ListedSample, MissingSplit
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, encoding_named, some

MANY_FILES = 50
"""A folder with more files of one kind probably has one for each image."""

_LONGEST_MATCH = 8192
_STRAY_ONE_IN = 25  # Two files may share 1 image in this many, since the default gates allow withholding that share.


class ImageLocation(NamedTuple):
    base: str | None  # The folder that the file's paths start from. None if none of its images is there.
    scope: frozenset[str] = frozenset()  # The folders whose images are inputs.
    found: int = 0
    prefix: str = ""  # The start of the file's paths that is from another machine, and is cut off.
    known_folders: frozenset[str] = frozenset()  # The folders in the file's paths that have images below `base`.


@dataclass(frozen=True, kw_only=True)
class WholeFileLayout(Layout):
    bases: dict[str, str | None]  # For each label file, the folder that its image paths start from.
    scope: frozenset[str]
    splits: dict[str, str | None]  # For each label file, its split.
    prefixes: dict[str, str] = field(default_factory=dict)  # For each label file, `ImageLocation.prefix`.
    known_folders: dict[str, frozenset[str]] = field(default_factory=dict)  # As in `ImageLocation`, by file.
    lists: dict[str, SplitList] = field(default_factory=dict)  # By path. Only if the files' names give no splits.

    @abstractmethod
    def entries(self, file: File) -> Iterator[Entry]: ...

    def role(self, path: str) -> Role | None:
        if names.kind_of(path) == names.IMAGE:
            return None if self.scope.isdisjoint(names.lineage(names.folder_of(path))) else Role.IMAGE
        return Role.LABELS if path in self.bases or path in self.lists else None

    def parse(self, file: File) -> Iterator[Entry]:
        if file.path in self.lists:
            yield from list_entries(file, self.lists[file.path], self.source)
        elif self.bases[file.path] is not None:
            yield from self.entries(file)
        # None of its images was found. It is still parsed, so that a broken file refuses the build.
        elif count := sum(isinstance(entry, ListedSample) for entry in self.entries(file)):
            yield MissingSplit(f"none of its {counted(count, 'image')} is in the source", file.path)

    def cache_key_parts(self, path: str) -> object:
        return self.lists[path] if path in self.lists else self.annotation_key_parts(path)

    def annotation_key_parts(self, path: str) -> object:
        """Everything in this layout that affects how one file of labels is parsed."""
        known_folders = sorted(self.known_folders.get(path, ()))
        return self.bases[path], self.splits[path], self.prefixes.get(path), known_folders, bool(self.lists)

    def sample_for(self, name: str, annotation: Annotation, split: str | None = None) -> ListedSample:
        """The sample for the image that an annotation calls `name`. That path is only ever looked up in the listing."""
        path = clean_path(name).removeprefix(self.prefixes.get(annotation.file, ""))
        filename = posixpath.normpath(names.join(self.bases[annotation.file] or "", path) or ".")
        split = split or self.splits[annotation.file]
        annotation = replace(annotation, image_name=names.name_of(path))
        splits = (split,) if split else ()
        return ListedSample(
            self.source.name,
            filename,
            splits,
            annotation=annotation,
            needs_list=bool(self.lists),
            has_bare_name="/" not in path,
            has_known_folder=names.folder_of(path) in self.known_folders.get(annotation.file, ()),
        )


class _SplitPatterns:
    """Patterns made from the paths of split files, each with a gap in place of the split's name."""

    def __init__(self, paths: Iterable[str]) -> None:
        patterns = dict.fromkeys(pattern for path in paths for pattern in names.around_splits(path))
        self._ranks = {pattern: rank for rank, pattern in enumerate(patterns)}
        self._lengths = {(len(start), len(end)) for start, end in patterns}

    def words_in(self, path: str) -> list[str]:
        """What a path has in the gap of each pattern that it fits, in the order of the patterns."""
        cuts = (
            (path[:start], path[start : len(path) - end], path[len(path) - end :])
            for start, end in self._lengths
            if start + end < len(path)
        )
        found = ((self._ranks[start, end], word) for start, word, end in cuts if (start, end) in self._ranks)
        return [word for _, word in sorted(found) if "/" not in word]


def other_splits_files(files: Iterable[File], paths: Collection[str]) -> list[File]:
    """The files that are named like one of `paths`, but for another split. The caller must read these too."""
    patterns, known = _SplitPatterns(paths), set(paths)
    return [
        file for file in files if file.path not in known and any(map(names.split_named, patterns.words_in(file.path)))
    ]


def text_blocks(file: File, encoding: str) -> Iterator[str]:
    """Streams a file as text, for detection. Bytes that do not decode are replaced; the reader reports them later."""
    yield from map(str, webencodings.iter_decode(read_blocks(file), encoding_named(encoding), "replace")[0])


def text_lines(file: File, encoding: str) -> Iterator[str]:
    rest = ""
    for block in text_blocks(file, encoding):
        *whole, rest = re.split(r"(?<=\n)|(?<=\r)(?=[^\n])", rest + block)
        yield from whole
    yield rest


def scan(file: File, encoding: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    """The matches of a pattern in a file of any size."""
    return matches_in(text_blocks(file, encoding), pattern)


def matches_in(blocks: Iterable[str], pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    rest = ""
    for block in blocks:
        text, position = rest + block, 0
        for match in pattern.finditer(text):
            position = match.end()
            yield match
        rest = text[max(position, len(text) - _LONGEST_MATCH) :]


def shared_fields(
    title: str,
    label_kind: LabelKind,
    surveys: Sequence[NamedImages],
    tree: Tree,
    source: Source,
    context: ReaderContext,
    notes: Iterable[str] = (),
    apart: Set[str] = frozenset(),
) -> dict[str, Any]:
    """The arguments for a WholeFileLayout of the surveyed files. Files that only repeat others are left out."""
    places = locate(surveys, tree, apart)
    is_broken = any(not one.paths.size and one.is_labelled for one in surveys)
    if not is_broken and all(place.base is None for place in places.values()):
        files = some(one.file.path for one in surveys)
        advice = "Name their folder with --images."
        if any(one.is_garbled for one in surveys):
            advice = "The names are not in the expected encoding: name the source's `encoding:` in a config."
        raise UnusableError(f"none of the images that {files} ({title}) names is here. {advice}")
    repeats = _repeats([one for one in surveys if one.is_labelled], places, label_kind)
    used = [one for one in surveys if one.file.path not in repeats]
    bases = sorted({place.base for one in used if (place := places[one.file.path]).base is not None})
    return {
        "source": source,
        "context": context,
        "label_kind": label_kind,
        "description": f"{title}, {some(one.file.path for one in used)}"
        + (f" for {some(map(names.shown, bases))}" if bases else ""),
        "labelled": sum(places[one.file.path].found for one in used if one.is_labelled),
        "notes": (
            *notes,
            *(f"Left unused: {path}, which repeats the files of the splits." for path in sorted(repeats)),
        ),
        "bases": {one.file.path: places[one.file.path].base for one in used},
        "prefixes": {path: place.prefix for path, place in places.items() if place.prefix},
        "known_folders": {path: place.known_folders for path, place in places.items() if place.known_folders},
        "splits": _splits_of([one.file.path for one in used]),
        "scope": frozenset().union(*(places[one.file.path].scope for one in used)),
    }


def locate(surveys: Sequence[NamedImages], tree: Tree, apart: Set[str] = frozenset()) -> dict[str, ImageLocation]:
    """For each file, finds the nearest folder with most of the images that it names. Folders in `apart` are skipped."""
    if not surveys:
        return {}
    index, splits = ImageIndex(surveys, tree.listing, apart), names.splits_of_files(one.file.path for one in surveys)
    tails = {names.below(above, folder) for folder in tree.having(names.IMAGE) for above in names.lineage(folder)[1:]}
    places = {}
    for one in surveys:
        prefix = _foreign_prefix(one.folders, tails)
        one = one._replace(folders=Counter({name.removeprefix(prefix): count for name, count in one.folders.items()}))
        hits = index.hits(one)
        place = _location_of(one, splits[one.file.path], hits, tree)
        known = frozenset(folder for folder in one.folders if folder and names.join(place.base or "", folder) in hits)
        places[one.file.path] = place._replace(prefix=prefix, known_folders=known)
    return places


def _foreign_prefix(folders: Collection[str], tails: Set[str]) -> str:
    """The shortest prefix to cut from a file's folders so that most are among `tails`, the ends of source folders."""
    shared = posixpath.commonpath(folders) if len(folders) > 1 else ""
    for prefix in (start and f"{start}/" for start in reversed(names.lineage(shared))):
        if 2 * sum(folder.removeprefix(prefix) in tails for folder in folders) > len(folders):
            return prefix
    return ""


def _location_of(one: NamedImages, split: str | None, hits: Counter[str], tree: Tree) -> ImageLocation:
    home = names.folder_of(one.file.path)
    fitting = Counter(
        {name: count for name, count in hits.items() if not names.splits_differ(split, names.split_of_folder(name))}
    )
    # A validation set that was cut from the training images still has their folder. A separate one may only share names
    # with them.
    is_cut_out = not fitting and hits and names.split_of_folder(home) is None and max(hits.values()) >= one.paths.size
    hits = hits if is_cut_out else fitting
    has_copies = hits.total() > 2 * one.paths.size
    photographs = Counter({name: hits[name] for name in hits if not names.is_derived_folder(names.name_of(name))})
    hits = photographs if 2 * photographs.total() > max(hits.values(), default=0) else hits
    scores: Counter[str] = Counter()
    for folder, count in hits.items():
        starts = [above for above in names.lineage(folder) if names.below(above, folder) in one.folders]
        for base in starts or [folder]:
            scores[base] += min(count, 2 * one.folders.get(names.below(base, folder), count))
    if not scores:
        return ImageLocation(None)

    def rank(base: str) -> tuple[bool, int, bool, int, int, bool]:
        nearness = names.nearness(base, home)
        is_same_split = split is not None and names.split_of_folder(base) == split
        return (
            not names.is_derived_folder(names.name_of(base)),
            nearness,
            is_same_split,
            scores[base],
            names.image_folder_rank(base),
            names.has_image_word(base),
        )

    most = max(scores.values())
    ranks = {base: rank(base) for base, score in scores.items() if score * 2 > most}
    top = max(ranks.values())
    best = sorted(base for base in ranks if ranks[base] == top)
    if len(best) > 1 and has_copies and len(_with_further_images(one, best[0], best, tree)) < len(best) - 1:
        fact = f"{one.file.path} fits the images in each of {some(map(names.shown, best))}."
        raise AmbiguousError(fact, image_choices(best, tree), one.paths.size)
    per_image = 2 if among(one.names, one.stems).sum() < one.names.size else 1  # Its names have extensions.
    others, found = list(photographs), hits.total()
    if has_copies:
        is_whole = scores[best[0]] >= per_image * one.paths.size
        others = (
            [] if is_whole else _with_further_images(one, best[0], sorted(sorted(others), key=rank, reverse=True), tree)
        )
        found = scores[best[0]] + sum(hits[name] for name in others)
    return ImageLocation(best[0], frozenset({best[0], *others}), min(one.paths.size, -(-found // per_image)))


def _with_further_images(one: NamedImages, base: str, folders: Sequence[str], tree: Tree) -> list[str]:
    """The folders outside `base` in which most of the named images are ones that no earlier folder has."""
    is_found, further = np.zeros(one.names.size, bool), []
    for folder in sorted(folders, key=lambda folder: base not in names.lineage(folder)):
        files = tree.files_in(folder, names.IMAGE)
        keys = np.array([name_hashes(file.path)[0] for file in files], np.uint64)
        indexes = np.searchsorted(one.names, keys[among(keys, one.names)])
        is_inside = base in names.lineage(folder)
        if is_inside or 2 * is_found[indexes].sum() < indexes.size:
            is_found[indexes] = True
            further += [] if is_inside else [folder]
    return further


def _repeats(surveys: Sequence[NamedImages], places: dict[str, ImageLocation], label_kind: LabelKind) -> set[str]:
    """Finds the files that only repeat the splits' files. Refuses two files of one split that label one image."""
    splits = names.splits_of_files(one.file.path for one in surveys)
    wholes = [one for one in surveys if splits[one.file.path] in (None, "trainval") and one.stems.size]
    # The image stems of the splits' files: `at` by each folder of a file's scope, `below` by its parents too.
    at, below = defaultdict(list), defaultdict(list)
    for one in (one for one in surveys if wholes and splits[one.file.path] not in (None, "trainval")):
        for folder in places[one.file.path].scope:
            at[folder].append(one.stems)
            for above in names.lineage(folder):
                below[above].append(one.stems)

    @functools.cache
    def stems_beside(scope: frozenset[str]) -> np.ndarray:
        found = [stems for folder in scope for stems in below[folder]]
        found += [stems for above in {up for folder in scope for up in names.lineage(folder)} for stems in at[above]]
        return np.unique(np.concatenate([np.zeros(0, np.uint64), *found]))

    repeats = {one.file.path for one in wholes if among(one.stems, stems_beside(places[one.file.path].scope)).all()}
    by_base: dict[str, list[NamedImages]] = defaultdict(list)
    for one in surveys:
        if one.file.path not in repeats and (base := places[one.file.path].base) is not None:
            by_base[base].append(one)
    rivals = defaultdict(set)
    for other, path in (pair for files in by_base.values() for pair in _sharing_images(files)):
        if not names.splits_differ(splits[path], splits[other]):
            rivals[path].add(other)
            rivals[other].add(path)
    if rivals:
        paths = [one.file.path for one in surveys if one.file.path not in repeats]
        raise RivalFilesError(paths, rivals, max(places[path].found for path in rivals), label_kind)
    return repeats


def _sharing_images(surveys: Sequence[NamedImages]) -> Iterator[tuple[str, str]]:
    """The pairs of files that have many images in common. A few shared images are left for pairing to report."""
    hashes, counts = np.unique(np.concatenate([one.paths for one in surveys]), return_counts=True)
    sizes = {one.file.path: one.paths.size for one in surveys}
    shared, owners = hashes[counts > 1], defaultdict[int, list[str]](list)
    for one in surveys:
        own = one.paths[among(one.paths, shared)].tolist()
        common = Counter(other for image in own for other in owners[image])
        yield from (
            (other, one.file.path)
            for other in sorted(common)
            if common[other] * _STRAY_ONE_IN > min(sizes[other], one.paths.size)
        )
        for image in own:
            owners[image].append(one.file.path)


def _splits_of(paths: Sequence[str]) -> dict[str, str | None]:
    """The split of each file. Beside `instances_train.json`, `instances_holdout.json` is a split too."""
    patterns = _SplitPatterns(
        path for path in paths if names.split_in_name(names.name_of(path)) and names.split_of_file(path)
    )
    return {
        path: split or names.split_called(next(iter(patterns.words_in(path)), ""))
        for path, split in names.splits_of_files(paths).items()
    }
