"""A record of what was sent to labellers for one image. The output stores it under a key in the image's file name."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import xxhash
from msgspec import Struct

from shardsmith.corrections.lines import Edges, parts_of
from shardsmith.errors import ConfigError, DamagedFileError, MissingFileError
from shardsmith.exports.file_names import stem_for
from shardsmith.io import paths, storage
from shardsmith.model.samples import Box, Object, Polygon
from shardsmith.records.outlines import Outline
from shardsmith.tasks.base import Task
from shardsmith.tasks.registry import task_named

_KEY = re.compile(r"-([0-9a-f]{16})(?:_\w+)?\.\w+$")  # Label Studio adds a suffix to a name that is already taken.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


class Label(Struct, frozen=True, omit_defaults=True):
    """One label that was sent, in pixels of the source's image. An outline is a polygon, or a mask of the sent size."""

    label: str = ""
    text: str = ""
    box: Edges | None = None
    outline: Outline | None = None
    corners: Polygon = ()

    @property
    def as_object(self) -> Object:
        box = self.box and Box(*self.box)
        return Object(self.label, "", box=box, mask=parts_of(self.outline), corners=self.corners, text=self.text)


class Sent(Struct, frozen=True):
    job: str  # Keeps the keys apart when two jobs have the same image.
    image: str  # The SHA-256 of the source's image.
    sample_id: str
    task_name: str
    size: tuple[int, int]
    source_size: tuple[int, int]
    labels: list[Label]
    background: str = ""  # In a class mask, the class that is not drawn.
    has_outlines: bool = False  # Whether the dataset has any. If not, a polygon comes back as its box.
    has_corners: bool = False  # Likewise for turned boxes.

    @property
    def key(self) -> str:
        return xxhash.xxh3_64_hexdigest(msgspec.json.encode(self))

    @property
    def task(self) -> Task:
        return task_named(self.task_name)


class Shown(NamedTuple):
    """An image of a job, as the labeller gets it."""

    file_name: str
    size: tuple[int, int]
    problems: str
    objects: list[tuple[Object, str]]  # In pixels of that size, each with its problems.


class Returned(NamedTuple):
    """An image of a file that has come back."""

    place: str
    sent: Sent
    objects: list[Object]  # In pixels of the size that was sent.
    is_original: bool = False  # Whether it is from the unedited file that was sent.


def file_name_for(sent: Sent, extension: str) -> str:
    """The image's file name in a job, with its key. It has only characters that are safe in every tool's URLs."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', stem_for(sent.sample_id))[:50]}-{sent.key}.{extension}"


def as_text(text: str) -> str:
    """The text without the characters that XML cannot hold."""
    return _NOT_IN_XML.sub("", text).strip()


def remember(out: str, every: Iterable[Sent], files: Iterable[bytes]) -> None:
    """Stores what was sent for each image, and the digests of the job's own files, for `is_original`."""
    stored = [(f"{one.key}.json", [msgspec.json.encode(one)]) for one in every]
    list(storage.write_all(paths.sent_folder(out), [*stored, *((_name_of(one), [b""]) for one in files)]))


def is_original(out: str, content: bytes) -> bool:
    return storage.find(f"{paths.sent_folder(out)}/{_name_of(content)}") is not None


def _name_of(content: bytes) -> str:
    return f"{xxhash.xxh3_128_hexdigest(content)}.file"


def recall(out: str, file_name: str, place: str) -> Sent:
    uri = f"{paths.sent_folder(out)}/{match[1]}.json" if (match := _KEY.search(file_name)) else ""
    if not uri:
        raise ConfigError(f"{place}: {file_name} is not from a job that Shardsmith wrote. Keep the images' names.")
    try:
        return msgspec.json.decode(storage.read(uri), type=Sent)
    except MissingFileError as error:
        raise ConfigError(
            f"{place}: {out} has not sent {file_name}, or it has been erased. Use the config of the job's own output."
        ) from error
    except msgspec.DecodeError as error:
        raise DamagedFileError(f"{uri} is damaged. Restore it, or take that image out of the file.") from error
