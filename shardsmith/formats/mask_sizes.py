"""Detects from the headers that a large mask differs in size from its image, so that the mask need not be decoded."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from shardsmith.config.model import Limits, Source
from shardsmith.images import pixels
from shardsmith.io.files import read_range
from shardsmith.model.samples import File
from shardsmith.sources.listing import Listing
from shardsmith.strings import names

_LARGE = 1 << 22  # pixels. Decoding a smaller mask takes about as long as finding its image does.
_HEAD_BYTES = 256 << 10
_MOST_IMAGES = 8

Size = tuple[int, int]


def wrong_size(mask: bytes, image_sizes: Iterable[Size | None], source: Source) -> Size | None:
    """The size of a large mask that surely differs from its image's, or else None. Small masks skip `image_sizes`."""
    if source.on_size_mismatch == "rescale" or not (size := size_of(mask)) or size[0] * size[1] < _LARGE:
        return None
    others = list(image_sizes)
    # EXIF may turn either picture.
    return size if others and all(other and sorted(other) != sorted(size) for other in others) else None


def embedded_sizes(image: bytes) -> Iterator[Size | None]:
    """The `image_sizes` for an image that lies in the same record as its mask."""
    yield size_of(image)


def size_of(content: bytes) -> Size | None:
    with suppress(*pixels.DAMAGE):
        return pixels.opened(content).size
    return None


@dataclass(frozen=True)
class ImageFinder:
    """Finds images in a listing. A process makes its index, of 12 bytes for each image, when it first needs one."""

    listing: Listing
    by_name: bool = False  # Whether an image is looked for in any folder.

    def sizes_for(self, mask: File, image_path: str, limits: Limits) -> Iterator[Size | None]:
        """The size of each image that has this path, whatever its extension. None stands for one that is not known."""
        (keys, pages), key = self._index, self._key(image_path)
        found = pages[np.searchsorted(keys, np.uint64(key)) : np.searchsorted(keys, np.uint64(key), "right")]
        for page in sorted(set(found.tolist())) if len(found) <= _MOST_IMAGES else ():
            for file in self.listing.page(page):
                if names.kind_of(file.path) == names.IMAGE and file.path != mask.path and self._key(file.path) == key:
                    yield size_of(read_range(file, 0, _HEAD_BYTES)) or size_of(read_range(file, 0, limits.image_bytes))

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys of the images, and the page of the listing that each is on."""
        images = (
            (self._key(file.path), page)
            for page in range(self.listing.pages)
            for file in self.listing.page(page)
            if names.kind_of(file.path) == names.IMAGE
        )
        index = np.sort(np.fromiter(images, [("key", np.uint64), ("page", np.uint32)]))
        return index["key"].copy(), index["page"].copy()

    def _key(self, path: str) -> int:
        stem = names.stem_of(names.name_of(path) if self.by_name else path)
        return xxhash.xxh3_64_intdigest(stem.casefold().encode())
