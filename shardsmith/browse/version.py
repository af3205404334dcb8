"""Reads single samples of a version: their rows of the manifest, their record, and their image in the source."""

import functools
import hashlib
import posixpath
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.browse.cached import CachedSamples
from shardsmith.errors import (
    ConfigError,
    DataError,
    MissingFileError,
    ShardsmithError,
    SourceChangedError,
    StorageError,
)
from shardsmith.io import paths, storage
from shardsmith.io.files import read_range
from shardsmith.model.samples import File, Status, Values
from shardsmith.pictures.scene import colours_for
from shardsmith.pictures.states import NoPictureError, Row, SampleStates
from shardsmith.records import manifest
from shardsmith.records.lookup import record_at
from shardsmith.rules.selection import CORRECTED, NAMED
from shardsmith.sources import archives
from shardsmith.strings import names
from shardsmith.strings.text import quoted
from shardsmith.versions.summary import Summary

_PARTS_KEPT = 24
_TILE_COLUMNS = {
    "samples": ("sample_id", "split", "status", "shard"),
    "objects": ("sample_id", "label", "class_id", "dropped", "text"),
    "findings": ("sample_id", "rule", "action"),
}
_MOST_SOURCE_BYTES = 200 << 20


class NotFoundError(ShardsmithError):
    """An address names something that the manifest does not have."""


class Sample(NamedTuple):
    part: str
    states: SampleStates
    findings: list[Row]

    @property
    def is_excluded(self) -> bool:
        """Whether `exclude` or a correction names it. Its image may be due for erasure, so it is never shown."""
        return any(one["rule"] == "excluded" and one["message"] in (NAMED, CORRECTED) for one in self.findings)

    @property
    def twins(self) -> dict[str, str]:
        """The samples with the same picture or nearly, each with the rule that says so."""
        return {one["twin_id"]: one["rule"] for one in self.findings if one["twin_id"]}


class Tile(NamedTuple):
    """What the grid says about a sample."""

    part: str
    row: Row
    classes: dict[str, str]  # With their colours.
    findings: dict[str, str]  # Each rule, with its action.
    text: str  # Its first caption.


class Version:
    def __init__(self, summary: Summary) -> None:
        self.summary, self.schema = summary, summary.record_schema
        splits = [*summary.splits, ""]

        def order(part: str) -> tuple[int, str]:
            return splits.index(split if (split := part.partition("-")[0]) in splits else ""), part

        self.parts = sorted(manifest.parts_of(summary.folder, "samples"), key=order)
        self.finding_parts = set(manifest.parts_of(summary.folder, "findings"))
        self.table = functools.lru_cache(3 * _PARTS_KEPT)(self._table)
        self.cached = CachedSamples(summary)
        self._archive = functools.cache(self._archive_files)

    @functools.cached_property
    def excluded_images(self) -> frozenset[str]:
        """The digests of the images that are excluded by their content, under whatever name."""
        found = set[str]()
        for part in self.finding_parts.intersection(self.parts) if "excluded" in self.summary.findings else ():
            findings = self._table("findings", part, ["sample_id", "message"])
            if ids := findings.filter(pc.is_in(findings["message"], pa.array([NAMED, CORRECTED])))[
                "sample_id"
            ].to_pylist():
                rows = manifest.rows_for(self._table("samples", part, ["sample_id", "source_sha256"]), ids)
                found.update(filter(None, (row["source_sha256"] for row in rows)))
        return frozenset(found)

    def has(self, part: str, sample_id: str) -> bool:
        return part in self.parts and pc.index(self.table("samples", part)["sample_id"], sample_id).as_py() >= 0

    def sample(self, part: str, sample_id: str, *, is_hidden: bool = False) -> Sample:
        if not self.has(part, sample_id):
            raise NotFoundError(f"Version {self.summary.version} has no sample {quoted(sample_id)}.")
        rows, objects, findings = (manifest.rows_for(self.table(name, part), [sample_id]) for name in _TILE_COLUMNS)
        row = rows[0]

        def source() -> bytes:
            is_shown = not (is_hidden or found.is_excluded)
            if is_shown and hashlib.sha256(content := self._source_image(row)).hexdigest() not in self.excluded_images:
                return content
            raise NoPictureError("An excluded image is not shown")

        states = SampleStates(
            *(row, objects, self.schema),
            record=lambda: None if is_hidden else self._record(row),
            source=source,
            with_mask=lambda scene, side: self.cached.with_mask(scene, row, objects, side),
        )
        found = Sample(part, states, findings)
        return found

    def tiles(self, places: Sequence[tuple[str, str]]) -> list[Tile]:
        """The tile of each (part, sample id) pair, in the same order."""

        def read(part: str) -> dict[tuple[str, str], Tile]:
            ids = [sample_id for other, sample_id in places if other == part]
            rows, objects, findings = (
                manifest.rows_for(self._table(name, part, columns), ids) for name, columns in _TILE_COLUMNS.items()
            )
            tiles = {}
            for row in rows:
                own = [one for one in objects if one["sample_id"] == row["sample_id"]]
                own = [one for one in own if not one["dropped"] or row["status"] != Status.WRITTEN]
                classes = colours_for((one["class_id"], one["label"]) for one in own if one["label"])
                text = next((one["text"] for one in own if one["text"]), "")
                rules = {one["rule"]: one["action"] for one in findings if one["sample_id"] == row["sample_id"]}
                tiles[part, row["sample_id"]] = Tile(part, row, classes, rules, text)
            return tiles

        with ThreadPoolExecutor(2 if storage.is_local(self.summary.folder.uri) else 16) as pool:
            found = {
                place: tile
                for some_tiles in pool.map(read, {part for part, _ in places})
                for place, tile in some_tiles.items()
            }
        return [found[place] for place in places]

    def _source_file(self, row: Row, path: str) -> bytes:
        """The content of a source file that a row of the manifest names. Raises NoPictureError if it cannot be read."""
        settings = next(one for one in self.summary.config["sources"] if one["name"] == row["source"])
        with suppress(StorageError, SourceChangedError, ConfigError):
            if (file := self._located(settings, path)) and file.size <= _MOST_SOURCE_BYTES:
                return read_range(file, 0, file.size)
        if "#" in names.name_of(path):
            raise NoPictureError("The image is inside another file of the source, and has no record here")
        raise NoPictureError("The image is no longer where it was in the source")

    def _table(self, name: str, part: str, columns: Sequence[str] = ()) -> pa.Table:
        if name == "findings" and part not in self.finding_parts:
            return manifest.SCHEMAS[name].empty_table()
        return manifest.read_part(self.summary.folder, name, part, columns)

    def _record(self, row: Row) -> Values | None:
        """The sample's record, or None in a refused build, which has no shards."""
        uri = self.summary.folder.file(row["shard"] or "")
        with suppress(MissingFileError, DataError):
            return record_at(uri, row["offset"], row["length"]) if self.summary.folder.owns(uri) else None
        return None

    def _source_image(self, row: Row) -> bytes:
        if row["source_bytes"] is None:
            raise NoPictureError("The source has no such image")
        content = self._source_file(row, row["sample_id"].partition("/")[2])
        if len(content) != row["source_bytes"] or row["source_sha256"] not in (
            None,
            hashlib.sha256(content).hexdigest(),
        ):
            raise NoPictureError("The image has changed in the source since this build")
        if not content:
            raise NoPictureError("The file is empty")
        return content

    def _located(self, source: dict[str, Any], path: str) -> File | None:
        if ".." in path.split("/"):
            return None
        encoding = source.get("name_encoding") or source["encoding"]
        if storage.find(source["path"]) and (found := self._archive(source["path"], encoding).get(path)):
            return found
        top, _, rest = path.partition("/")
        outside = [source["images"], *map(posixpath.dirname, source["annotations"])]
        uris = [
            f"{source['path']}/{path}",
            *(f"{uri}/{rest}" for uri in outside if uri and names.name_of(uri) == top.rstrip("~")),
        ]
        entries = (storage.find(spelled) for uri in uris for spelled in (uri, unicodedata.normalize("NFD", uri)))
        return next((File(path, *entry) for entry in entries if entry), None)

    def _archive_files(self, uri: str, encoding: str) -> dict[str, File]:
        """An archive's members by path, from the copy that the build unpacked."""
        out = self.summary.folder.out
        entry = storage.find(uri)
        files = (
            archives.unpacked_files(archives.unpacked_folder(entry, paths.archive_cache(out), encoding))
            if entry
            else None
        )
        return {file.path: file for file in files or ()}
