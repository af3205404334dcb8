"""Unpacks a zip or a tar once, into one file of which each member is a range.

No member's name ever becomes a path in a store, so none can lead outside it.
"""

import lzma
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

import xxhash
from msgspec.structs import replace

from shardsmith.errors import ConfigError, DataError, StorageError
from shardsmith.io import storage
from shardsmith.io.files import check_expansion
from shardsmith.model.samples import BROKEN_LINK, File
from shardsmith.sources import name_encodings
from shardsmith.sources.listing import load_files, save_files
from shardsmith.strings.names import is_hidden_or_system, lineage
from shardsmith.strings.text import normal_path, quoted

EXTENSIONS = ("zip", "tar", "tgz", "gz", "bz2", "xz")

_BLOCK = 1 << 20
_LINK_HOPS = 8
_UTF8_NAME = 0x800
_UNICODE_PATH = 0x7075
_REVISION = 2  # Raise it when an archive would unpack to other names, so that earlier copies are not used.
# zipfile raises RuntimeError for a password, NotImplementedError for a compression that it lacks.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    OSError,
)


def unpacked_folder(archive: storage.Entry, cache: str, encoding: str) -> str:
    return f"{cache}/{_digest(archive.uri, archive.fingerprint, encoding, _REVISION)}"


def unpacked_files(folder: str) -> list[File] | None:
    """The files of an archive that has been unpacked into `folder`, unless that copy has been touched since."""
    with suppress(StorageError):
        return load_files(_contents_file(folder))
    return None


def unpack(archive: storage.Entry, folder: str, encoding: str, max_expansion: int) -> list[File]:
    pack = f"{folder}/pack"
    unpacker = _Unpacker(archive, pack, encoding, max_expansion)
    with storage.local_copy(archive.uri) as path:
        storage.write(pack, unpacker.blocks(path))
    files = unpacker.finish()
    save_files(_contents_file(folder), files)
    return files


def _contents_file(folder: str) -> str:
    return f"{folder}/contents-{_digest(storage.find(f'{folder}/pack'))}.parquet"


def _digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


def _zip_name(member: zipfile.ZipInfo) -> str | bytes:
    """A member's name: as text if the zip says how it reads, and otherwise as bytes."""
    if member.flag_bits & _UTF8_NAME:
        return member.orig_filename  # What `filename` holds depends on the version of Python.
    name, extra = member.orig_filename.encode("cp437"), member.extra  # zipfile took it for CP437, which loses nothing.
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        data, extra = extra[4 : 4 + size], extra[4 + size :]
        # Info-ZIP's field has a checksum of the plain name, which fails if another tool has renamed the member.
        if kind == _UNICODE_PATH and data[:5] == struct.pack("<BL", 1, zlib.crc32(name)):
            return name_encodings.decoded(data[5:], "utf-8") or name
    return name


def _tar_name(name: str) -> bytes:
    """A name's bytes. Even a pax header, which should have UTF-8, has whatever bytes the name had on its disk."""
    return name.encode("utf-8", "surrogateescape")


def _text_heads(path: str, is_zip: bool) -> Iterator[bytes]:
    """The start of each text file in an archive."""
    if is_zip:
        with zipfile.ZipFile(path) as zipped:
            for member in zipped.infolist():
                if name_encodings.is_text(member.orig_filename):
                    with zipped.open(member) as stream:
                        yield stream.read(name_encodings.HEAD_BYTES)
        return
    with tarfile.open(path, encoding="utf-8") as tarred:
        for entry in tarred:
            if entry.isfile() and name_encodings.is_text(entry.name) and (text := tarred.extractfile(entry)):
                yield text.read(name_encodings.HEAD_BYTES)


@dataclass
class _Unpacker:
    archive: storage.Entry
    pack: str
    encoding: str
    max_expansion: int
    files: dict[str, File] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    spellings: dict[str, str] = field(default_factory=dict)  # Each file's name in the archive, by its path.
    conflicts: dict[str, File] = field(default_factory=dict)  # Files whose path is taken, by their name in the archive.
    unreadable: list[bytes] = field(default_factory=list)  # The names that are not in `encoding`.
    offset: int = 0
    expanded: int = 0

    def blocks(self, path: str) -> Iterator[bytes]:
        try:
            with open(path, "rb") as file:
                is_zip = file.read(2) == b"PK"
            if not is_zip and tarfile.is_tarfile(path):
                yield from self._tar(path)
            elif is_zip or self.archive.uri.lower().endswith(".zip"):
                yield from self._zip(path)
            elif self.archive.uri.lower().endswith(tuple(f".{extension}" for extension in EXTENSIONS)):
                raise tarfile.ReadError("it does not begin as a tar")
            else:
                raise ConfigError(
                    f"{self.archive.uri} is neither an archive nor TFRecords. Name the folder that holds the images, "
                    "and this file with --annotations."
                )
            if self.unreadable:
                texts = _text_heads(path, is_zip or not tarfile.is_tarfile(path))
                raise name_encodings.unreadable(self.archive.uri, self.unreadable, self.encoding, texts)
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno:  # It is the disk's fault, since decompressors set no errno.
                raise
            raise DataError(
                f"{self.archive.uri} cannot be unpacked: {error}. Copy it again, or unpack it and name the folder."
            ) from error

    def finish(self) -> list[File]:
        """All the unpacked files, including those that are reached through links inside the archive."""
        for _ in range(_LINK_HOPS if self.links else 0):
            links_to: dict[str, list[str]] = {}
            for link, target in self.links.items():
                if not (link + "/").startswith(target + "/"):  # A link to a folder above it is a loop.
                    links_to.setdefault(target, []).append(link)
            known = len(self.files)
            for path, file in list(self.files.items()):
                for target in lineage(path):
                    for link in links_to.get(target, ()):
                        if (linked := link + path[len(target) :]) not in self.files:
                            self._expand(file.size + tarfile.BLOCKSIZE)
                            self.files[linked] = replace(file, path=linked)
            if len(self.files) == known:
                break
        files = (*self.files.values(), *self.conflicts.values(), *self._broken_links())
        return [file for file in files if not any(map(is_hidden_or_system, file.path.split("/")))]

    def _broken_links(self) -> Iterator[File]:
        there = {".", *(above for path in (*self.files, *self.folders) if self.links for above in lineage(path))}
        for link, target in self.links.items():
            if link not in there and target not in there:
                yield File(link, self.pack, 0, f"{BROKEN_LINK}{target}, which is not in the archive", 0)

    def _zip(self, path: str) -> Iterator[bytes]:
        with zipfile.ZipFile(path) as archive:
            self._expand(sum(member.file_size for member in archive.infolist()))
            names = [self._text(_zip_name(member)) for member in archive.infolist()]
            if self.unreadable:
                return
            for member, name in zip(archive.infolist(), names, strict=True):
                if name.endswith(("/", "\\")):
                    self.folders.add(normal_path(name).strip("/"))
                    continue
                with archive.open(member) as stream:
                    if member.external_attr >> 28 == 0o12:  # The file type of a symbolic link.
                        self._link(name, self._text(stream.read(4096)))
                    else:
                        yield from self._member(name, stream)

    def _tar(self, path: str) -> Iterator[bytes]:
        with tarfile.open(path, encoding="utf-8") as archive:
            for member in archive:
                self._expand(member.size + tarfile.BLOCKSIZE)
                name = self._text(_tar_name(member.name))
                if self.unreadable:
                    continue  # The build will stop. The other names help to tell their encoding.
                if member.issym():
                    self._link(name, self._text(_tar_name(member.linkname)))
                elif member.isdir():
                    self.folders.add(posixpath.normpath(normal_path(name)))
                elif member.islnk():
                    target = self._text(_tar_name(member.linkname))
                    self.links[self._inside(name)] = self._inside(target)
                elif member.isfile() and (stream := archive.extractfile(member)):
                    yield from self._member(name, stream)
            # tarfile takes a cut or garbled header for the end. Reading on also checks a compressed stream's CRC.
            is_whole = archive.fileobj.tell() == archive.offset + tarfile.BLOCKSIZE
            while is_whole and (block := archive.fileobj.read(_BLOCK)):
                self._expand(len(block))
                is_whole = not block.strip(b"\0")
            if not is_whole:
                raise tarfile.ReadError("it is cut short or damaged")

    def _text(self, name: str | bytes) -> str:
        """Decodes a name, and notes it if that fails. The name of a hidden or system file does not matter."""
        if isinstance(name, str):
            return name
        if (text := name_encodings.decoded(name, self.encoding)) is not None:
            return text
        if not name_encodings.is_ignored(name):
            self.unreadable.append(name)
        return name.decode("utf-8", "surrogateescape")

    def _member(self, name: str, stream: IO[bytes]) -> Iterator[bytes]:
        path, start, hasher = self._inside(name), self.offset, xxhash.xxh3_128()
        while block := stream.read(_BLOCK):
            hasher.update(block)
            self.offset += len(block)
            yield block
        file, name = File(path, self.pack, self.offset - start, hasher.hexdigest(), start), posixpath.normpath(name)
        if self.spellings.setdefault(path, name) == name:  # A later member of the same name replaces an earlier one.
            self.files[path] = file
        else:
            self.conflicts[name] = file

    def _link(self, name: str, target: str) -> None:
        link = self._inside(name)
        self.links[link] = posixpath.normpath(posixpath.join(posixpath.dirname(link), normal_path(target)))

    def _inside(self, name: str) -> str:
        path = posixpath.normpath(normal_path(name).lstrip("/"))
        if path.partition("/")[0] == "..":
            raise DataError(f"{self.archive.uri}: the member {quoted(name)} leads outside it. Pack it again without.")
        return path

    def _expand(self, size: int) -> None:
        self.expanded += size
        check_expansion(self.archive.uri, self.archive.size, self.expanded, self.max_expansion)
