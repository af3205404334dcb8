"""Compares the labels that two readings of a source give. This parses them all, so it is done only for rivals."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import astuple

from shardsmith.formats.layout import Layout, Role
from shardsmith.images import pixels
from shardsmith.io.files import read_file
from shardsmith.model.samples import File, ListedSample, ListEntry, Size, Units
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import counted, quoted, some

_TOLERANCE = 2.0  # pixels. Formats differ in where they count from, and tools in how they round.


class _Label(NamedTuple):
    name: str
    edges: tuple[float, ...]  # Empty for the label of a whole image.
    fractions_of: str  # The image's path without its extension, if the edges are fractions of its size.


class Labels:
    """All the labels of a layout, by image name. Folders are ignored, since each rival may have its own copies."""

    def __init__(self, layout: Layout, tree: Tree) -> None:
        self.by_image: dict[str, list[_Label]] = defaultdict(list)
        self.splits: dict[str, set[str]] = defaultdict(set)
        self.details = 0  # The objects that have more than a class and a box.
        self._sizes: dict[str, set[Size]] = defaultdict(set)
        self._images: dict[str, File] = {}
        self._by_name: dict[str, File] = {}  # For an image that does not lie where its labels expect it.
        for file in tree.listing.files():
            if (role := layout.role(file.path)) is Role.IMAGE:
                self._images[names.stem_of(file.path)] = self._by_name[_key_of(file.path)] = file
            for entry in layout.read(file) if role is Role.LABELS else ():
                if isinstance(entry, ListEntry):
                    self.splits[entry.steps[-1].casefold()].add(entry.split)
                elif isinstance(entry, ListedSample):
                    self._add(entry)

    @cached_property
    def classes(self) -> Counter[str]:
        return Counter(label.name for labels in self.by_image.values() for label in labels)

    @cached_property
    def has_splits(self) -> bool:
        """Whether there are several splits. A single split, as from a file called `test.csv`, does not count."""
        return len({split for claimed in self.splits.values() for split in claimed}) > 1

    @property
    def richness(self) -> tuple[int, bool, bool, int, int]:
        """A sort key for how complete the labels are. Of readings that agree, the richest is built."""
        has_names = not all(map(str.isdecimal, self.classes))
        return sum(map(bool, self.by_image.values())), has_names, self.has_splits, len(self.by_image), self.details

    @property
    def summary(self) -> str:
        classes = some(quoted(name) for name, _ in sorted(self.classes.most_common(), key=lambda one: (-one[1], one)))
        return f"{counted(self.classes.total(), 'label')} on {counted(len(self.by_image), 'image')}: {classes}"

    def difference_from(self, other: "Labels") -> str | None:
        """Describes a difference from the other reading, or None if it adds nothing. A number may match a name."""
        spelled: dict[str, str] = {}
        for key, theirs in sorted(other.by_image.items()):
            if key not in self.by_image:
                if theirs:
                    return f"only one of them labels {key}"
            elif not self._have_same_labels(key, other, spelled):
                return f"they label {key} differently"
            elif self.has_splits and other.has_splits and _are_apart(self.splits[key], other.splits[key]):
                return f"they put {key} in different splits"
        return None if len(set(spelled.values())) == len(spelled) else "they have different classes"

    def _add(self, sample: ListedSample) -> None:
        if (annotation := sample.annotation) is None or sample.is_stray:
            return
        key, image = (
            _key_of(sample.filename),
            "" if annotation.units is Units.PIXELS else names.stem_of(sample.filename),
        )
        self.splits[key].update(sample.splits)
        self.by_image[key] += (
            _Label(item.text or item.label.casefold(), astuple(item.box.ordered()) if item.box else (), image)
            for item in annotation.objects
        )
        self.details += sum(
            bool(one.has_outline or one.keypoints or one.corners or one.difficult) for one in annotation.objects
        )
        if annotation.declared_size and min(annotation.declared_size) > 0:
            self._sizes[key].add(annotation.declared_size)

    def _have_same_labels(self, key: str, other: "Labels", spelled: dict[str, str]) -> bool:
        """Whether both readings label an image alike. `spelled` collects the other's name for each of our classes."""
        ours, theirs = self.by_image[key], other.by_image[key]
        if len(ours) != len(theirs):
            return False
        sizes = self._sizes.get(key, set()) | other._sizes.get(key, set())
        waiting = other._in_pixels(theirs, sizes)
        for edges, name in self._in_pixels(ours, sizes):
            for at, (their_edges, their_name) in enumerate(waiting):
                may_be_same = name == their_name or name.isdecimal() != their_name.isdecimal()
                if (
                    may_be_same
                    and _are_close(edges, their_edges)
                    and spelled.setdefault(name, their_name) == their_name
                ):
                    del waiting[at]
                    break
            else:
                return False
        return True

    def _in_pixels(self, labels: list[_Label], declared: set[Size]) -> list[tuple[tuple[float, ...], str]]:
        """The edges in pixels and the class of each label. `declared` has the image sizes that the readings state."""
        images = {label.fractions_of for label in labels if label.edges} - {""}
        sizes = {image: min(declared) if len(declared) == 1 else self._size_in_header(image) for image in images}
        scaled = ((label, sizes.get(label.fractions_of, (1, 1))) for label in labels)
        return sorted(
            (tuple(edge * size[at % 2] for at, edge in enumerate(one.edges)), one.name) for one, size in scaled
        )

    def _size_in_header(self, image: str) -> Size:
        """The image's size. If it cannot be read, a default so large that only nearly equal fractions agree."""
        try:
            return pixels.opened(read_file(self._images.get(image) or self._by_name[_key_of(f"{image}.jpg")])).size
        except (KeyError, OSError, ValueError, SyntaxError):
            return 1000, 1000


def _key_of(path: str) -> str:
    return names.stem_of(names.name_of(path)).casefold()


def _are_close(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return len(one) == len(other) and all(abs(a - b) <= _TOLERANCE for a, b in zip(one, other, strict=True))


def _are_apart(ours: set[str], theirs: set[str]) -> bool:
    return bool(ours and theirs) and all(names.splits_differ(one, other) for one in ours for other in theirs)
