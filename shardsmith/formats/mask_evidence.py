"""Decides whether pictures whose names match some images are their masks, by the pixels of a few examples."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from shardsmith.config.model import Limits, Source
from shardsmith.formats.mask_sizes import Size, size_of, wrong_size
from shardsmith.images.looks import Look, look_of
from shardsmith.io.files import read_file
from shardsmith.model.samples import File

_OPENED = 5
_JUDGED_ALONE = 32


class Example(NamedTuple):
    mask: File
    image: File


class Hint(IntEnum):
    """How strongly the names suggest masks. The weaker the hint, the more evidence the pixels must give."""

    NONE = 0
    MASKS_OR_CLASS = 1  # A folder called `mask`.
    MASKS = 2
    IMAGES_AND_MASKS = 3


class Evidence:
    """Judges example masks by their pixels. It opens each picture once at most."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self._source, self._limits = source, limits
        self._looks: dict[File, Look | None] = {}

    def which_are_masks(self, folders: Sequence[Sequence[Example]], hint: Hint) -> list[bool]:
        """Whether each of some similarly named folders holds masks. With a hint, or if many, all get one verdict."""
        if hint is not Hint.NONE or len(folders) > _JUDGED_ALONE:
            return [self._are_masks([one for examples in folders for one in examples], hint)] * len(folders)
        sure = list(map(self._are_masks_beyond_doubt, folders))
        # A folder of defect-free samples has only blank masks, so it counts if another folder surely has masks.
        return [
            is_sure or (any(sure) and self._flat(one) is not None) for is_sure, one in zip(sure, folders, strict=True)
        ]

    def _are_masks(self, examples: Sequence[Example], hint: Hint) -> bool:
        if hint is Hint.NONE:
            return self._are_masks_beyond_doubt(examples)
        looks = list(filter(None, map(self._mask, _chosen(examples))))
        if hint is Hint.IMAGES_AND_MASKS:
            return not _mostly(look.is_shaded_all_over for look in looks)
        return not _mostly(look.is_shaded for look in looks) and (hint is Hint.MASKS or self.are_shaded(examples))

    def are_shaded(self, examples: Sequence[Example]) -> bool:
        """Whether the images are photographs, and not masks or drawings themselves."""
        return _mostly(look.is_shaded for one in _chosen(examples) if (look := self._look(one.image)))

    def _are_masks_beyond_doubt(self, examples: Sequence[Example]) -> bool:
        """Whether the masks are flat, not all blank, and shaped like their images, which must be photographs."""
        masks = self._flat(examples) or []
        if all(look.is_blank for look, _ in masks) or not self.are_shaded(examples):
            return False
        return _mostly(_are_alike(look.size, other.size) for look, image in masks if (other := self._look(image)))

    def _flat(self, examples: Sequence[Example]) -> list[tuple[Look, File]] | None:
        """The flat ones of a few masks, with their images. None means that too many are not flat."""
        masks, others = [], 0
        for example in _chosen(examples):
            if (look := self._mask(example)) and look.is_flat:
                masks.append((look, example.image))
            elif look and (others := others + 1) > 1:
                return None
        return masks if len(masks) > 2 * others else None

    def _mask(self, example: Example) -> Look | None:
        return self._look(example.mask, self._sizes(example.image))

    def _look(self, file: File, image_sizes: Iterable[Size | None] = ()) -> Look | None:
        if file not in self._looks:
            content = self._content(file)
            is_wrong = wrong_size(content, image_sizes, self._source)
            self._looks[file] = None if is_wrong else look_of(content, self._limits)
        return self._looks[file]

    def _sizes(self, image: File) -> Iterator[Size | None]:
        yield size_of(self._content(image))

    def _content(self, file: File) -> bytes:
        return read_file(file) if 0 < file.size <= self._limits.image_bytes else b""


def _chosen(examples: Sequence[Example]) -> list[Example]:
    """The examples to open: the largest mask, which is the least likely to be blank, and a few evenly spaced ones."""
    largest = max(examples, key=lambda one: (one.mask.size, one.mask.path))
    return list(dict.fromkeys([largest, *examples[:: -(-len(examples) // (_OPENED - 1))]]))


def _mostly(facts: Iterable[bool]) -> bool:
    found = list(facts)
    return 2 * sum(found) > len(found)


def _are_alike(one: Size, other: Size) -> bool:
    """Whether two sizes have the same proportions. EXIF may turn either picture."""
    return abs(min(one) / max(one) - min(other) / max(other)) < 0.02
