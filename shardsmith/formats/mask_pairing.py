"""A set of masks with the place of their images, and the paths by which a user names it."""

import functools
import glob
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardsmith.formats.name_patterns import Pattern
from shardsmith.sources import mask_names
from shardsmith.strings import names

NUMBER = re.compile(r"[-_]\d{1,3}$")
"""Matches the number that ends the name of an extra mask of one image, as in `a_mask_1`."""

_MOST_PATHS = 6

Kind = tuple[str, str, str, str]


class Pairing(NamedTuple):
    """The masks of one folder that are named alike, and where their images are."""

    folder: str
    pattern: Pattern
    images: str
    image_pattern: Pattern

    @property
    def kind(self) -> Kind:
        """A key that tells these masks from others of the same images. It is the same in every split and clip."""
        prefix, suffix, extension = (mask_names.without_splits(part).lower() for part in self.pattern)
        return own_steps(self.folder, self.images), prefix, suffix, extension

    @property
    def is_beside(self) -> bool:
        return self.folder == self.images

    @property
    def is_other_kind(self) -> bool:
        """Whether the masks are named as instances, depths or previews."""
        is_in_other = mask_names.is_other_kind(self.folder) and mask_names.has_other_word(self.kind[0])
        return is_in_other or mask_names.has_other_word(self.pattern.text)

    def image_stem(self, path: str) -> str | None:
        """The name of a mask's image, without its extension. None means that the file is not one of these masks."""
        core = self.pattern.core_of(path)
        if core is None and self.pattern.suffix:
            stem, _, extension = path.rpartition(".")
            core = self.pattern.core_of(f"{NUMBER.sub('', stem)}.{extension}")
        return None if core is None else f"{self.image_pattern.prefix}{core}{self.image_pattern.suffix}"


def pairing_of(path: str, pairings: Iterable[Pairing]) -> Pairing | None:
    """The pairing that has this file as a mask, if any. The longest pattern wins; if it is an image's, None."""
    fitting = [one for one in pairings if one.image_stem(path) is not None]
    best = max(fitting, key=lambda one: (len(one.pattern.text), one.pattern.extension), default=None)
    if best and best.is_beside and len(best.image_pattern.text) > len(best.pattern.text):
        return best if best.image_pattern.core_of(path) is None else None
    return best


@functools.lru_cache(maxsize=4096)
def own_steps(folder: str, other: str) -> str:
    """The folder names in `folder` that `other` lacks, as a path without split names."""
    shared = set(other.split("/"))
    return names.join(*(mask_names.without_splits(step).lower() for step in folder.split("/") if step not in shared))


def place_of(one: Pairing) -> str:
    """A path or a glob for some masks, as `annotations` takes it."""
    prefix, suffix, extension = one.pattern
    if not any(one.pattern) and one.folder:
        return one.folder
    return names.join(glob.escape(one.folder), f"{glob.escape(prefix)}*{glob.escape(suffix)}.{_any_case(extension)}")


def image_place_of(one: Pairing, *, in_any_folder: bool) -> str:
    """A path or a glob for the images, as `images` takes it. `*` may stand for the folders of splits and clips."""
    shared = set(one.folder.split("/"))
    steps = ("*" if in_any_folder and step and step in shared else step for step in one.images.split("/"))
    prefix, suffix, _ = map(glob.escape, one.image_pattern)
    return names.join(*steps, f"{prefix}*{suffix}.*" if prefix or suffix else "")


def places_of(pairings: Sequence[Pairing]) -> list[str]:
    """The values of `annotations` for some masks. If they are many, `*` stands for the folders of clips."""
    if len(pairings) <= _MOST_PATHS:
        return sorted(set(map(place_of, pairings)))
    places = set()
    for one in pairings:
        shared, steps = set(glob.escape(one.images).split("/")), glob.escape(one.folder).split("/")
        name = [names.name_of(place_of(one))] if any(one.pattern) else []
        places.add(names.join(*("*" if step and step in shared else step for step in steps), *name) or place_of(one))
    return sorted(places)


def shown_place(one: Pairing) -> str:
    if not any(one.pattern):
        return names.shown(one.folder)
    return names.join(one.folder, f"{one.pattern.prefix}*{one.pattern.suffix}.{one.pattern.extension or '*'}")


def _any_case(extension: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in extension) or "*"
