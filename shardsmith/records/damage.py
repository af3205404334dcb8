"""Notes of the damage that a reader has found in a version. The next build reads them, and replaces the version."""

import posixpath
import re
from contextlib import suppress
from urllib.parse import quote, unquote

from shardsmith.errors import MissingFileError, ShardsmithError
from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder
from shardsmith.records import verification

_IN_VERSION = re.compile(r"(.*)/versions/([^/]+)/(.+)", re.DOTALL)


def report(uri: str) -> str:
    """Notes that a version's file is damaged or missing, if there is write access. Returns advice for the user."""
    with suppress(ShardsmithError):
        found = _IN_VERSION.fullmatch(uri) or _IN_VERSION.fullmatch(storage.real(uri))
        if found and paths.start_of(found[2]) and storage.find(paths.catalog_file(found[1])):
            entry = storage.find(uri)
            note = f"{paths.damage_folder(found[1], found[2])}/{quote(found[3], safe='')}"
            storage.write(note, [storage.content_fingerprint(entry).encode() if entry else b""])
            return "The next `shardsmith build` makes a sound version; or `shardsmith rollback` goes back to another."
    return "Run `shardsmith build` with --full for a sound version, or `shardsmith rollback` to go back to another."


def known_damage(folder: VersionFolder) -> frozenset[str]:
    """The names of a version's damaged files, with the shards that are hard links to another version's damaged ones."""
    own, names, fingerprints = paths.damage_folder(folder.out, posixpath.basename(folder.uri)), set(), set()
    for note in storage.walk(paths.damage_root(folder.out), lambda uri: posixpath.basename(uri).startswith(".")):
        if posixpath.dirname(note.uri) == own:
            names.add(unquote(posixpath.basename(note.uri)))
        elif storage.is_local(folder.uri):
            with suppress(MissingFileError):
                fingerprints.add(storage.read(note.uri).decode(errors="replace"))
    shards = verification.load(folder).values() if fingerprints else ()
    return frozenset(names.union(one.path for one in shards if one.fingerprint in fingerprints))
