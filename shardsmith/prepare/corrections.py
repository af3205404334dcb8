"""A build's corrections, as its jobs get them."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import xxhash
from msgspec import msgpack

from shardsmith.config.model import Config
from shardsmith.corrections.file import read_corrections
from shardsmith.corrections.lines import Correction
from shardsmith.io import storage

NAMED = "named"


class ImageLines(NamedTuple):
    """The corrections of one image, in their order."""

    numbers: list[int]
    lines: list[Correction]

    @property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(" ".join(line.key for line in self.lines).encode())


@dataclass(frozen=True)
class Corrections:
    """A build's corrections. Workers load them from a file, since every step of a job holds a copy of the spec."""

    file: str = ""
    uri: str = ""
    digest: str = ""  # A digest of what they do, ignoring their notes and line numbers.

    @property
    def by_image(self) -> dict[str, ImageLines]:
        return _loaded(self) if self.uri else {}

    @property
    def sample_ids(self) -> frozenset[str]:
        """The sample ids that the corrections name. A skipped sample's image is opened only if its id is among them."""
        return _sample_ids(self)

    def digest_for(self, image: str, sample_id: str) -> str | None:
        """The digest of an image's corrections; else `NAMED` if a correction names the sample's id; else None.

        The sample is checked again if this value changes.
        """
        return own.digest if (own := self.by_image.get(image)) else NAMED if sample_id in self.sample_ids else None

    @property
    def excluded(self) -> set[str]:
        return {image for image, own in self.by_image.items() if any(one.action == "exclude" for one in own.lines)}


def effective_lines(config: Config) -> dict[int, Correction]:
    """The corrections that affect a build, by line number. Notes are left out, since they are only for people."""
    found = read_corrections(config.corrections, config.limits)
    return {number: line for number, line in found.items() if line.action != "note"}


def corrections_for(config: Config, scratch: str) -> Corrections:
    by_image = defaultdict[str, ImageLines](lambda: ImageLines([], []))
    for number, line in effective_lines(config).items():
        by_image[line.image].numbers.append(number)
        by_image[line.image].lines.append(line)
    if not by_image:
        return Corrections()
    content = msgpack.encode(dict(by_image))
    storage.write(uri := f"{scratch}/corrections-{xxhash.xxh3_128_hexdigest(content)}", [content])
    digest = xxhash.xxh3_128_hexdigest(" ".join(sorted(one.digest for one in by_image.values())).encode())
    return Corrections(str(config.corrections), uri, digest)


@functools.lru_cache(1)
def _loaded(corrections: Corrections) -> dict[str, ImageLines]:
    return msgpack.decode(storage.read(corrections.uri), type=dict[str, ImageLines])


@functools.lru_cache(1)
def _sample_ids(corrections: Corrections) -> frozenset[str]:
    return frozenset(line.sample_id for own in corrections.by_image.values() for line in own.lines)
