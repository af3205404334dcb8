"""Any other store that fsspec knows. It can be read from, and is listed a folder at a time."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import fsspec

from shardsmith.errors import ConfigError
from shardsmith.io.stores.base import Entry, Skip, Store


class OtherStore(Store):
    def __init__(self, scheme: str) -> None:
        try:
            fsspec.get_filesystem_class(scheme)
        except (ImportError, ValueError) as error:
            raise ConfigError(f"fsspec cannot open {scheme}:// addresses: {error}") from error

    def find(self, uri: str) -> Entry | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            info = _files(uri).info(uri)
            return _entry(uri, info) if info["type"] == "file" else None
        return None

    def is_folder(self, uri: str) -> bool:
        return bool(_files(uri).isdir(uri))

    def walk(self, root: str, skip: Skip) -> Iterator[Entry]:
        for _, folders, files in _files(root).walk(root, maxdepth=1, detail=True, on_error="raise"):
            for name, info in files.items():
                if name and not skip(f"{root}/{name}"):
                    yield _entry(f"{root}/{name}", info)
            for name in folders:
                if name and not skip(f"{root}/{name}"):
                    yield from self.walk(f"{root}/{name}", skip)

    def read(self, uri: str, offset: int, size: int | None, fingerprint: str | None) -> bytes:
        # The fingerprint is not checked here. An edit since the listing is left to the digests, and the next listing.
        return bytes(_files(uri).cat_file(uri, start=offset, end=None if size is None else offset + size))

    def download(self, uri: str, path: str) -> None:
        _files(uri).get_file(uri, path)


def _files(uri: str) -> Any:
    """The fsspec client for a URI, which may name a host and a user. fsspec keeps one for each, in each thread."""
    return fsspec.url_to_fs(uri, use_listings_cache=False)[0]


def _entry(uri: str, info: dict[str, Any]) -> Entry:
    stamp = next((info[key] for key in ("etag", "ETag", "mtime", "last_modified", "created") if info.get(key)), None)
    # A file with no ETag or modification time must count as changed in every build.
    return Entry(uri, info["size"], f"{info['size']}-{stamp or uuid.uuid4().hex}")
