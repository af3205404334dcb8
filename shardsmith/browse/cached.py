"""Looks in the output's cache for what the manifest lacks about a sample with no record, such as its mask."""

import functools
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from shardsmith.config.model import Limits
from shardsmith.errors import ShardsmithError
from shardsmith.examine.cache import CachedFile, content_file, find_deltas
from shardsmith.examine.class_masks import source_masks
from shardsmith.examine.rows import decoded_sample
from shardsmith.examine.tables import CONTENT
from shardsmith.images import pixels
from shardsmith.io.parquet import with_constant, with_place
from shardsmith.model.samples import CheckedSample
from shardsmith.pictures.scene import Scene
from shardsmith.pictures.source_masks import with_mask
from shardsmith.pictures.states import Row
from shardsmith.records import manifest
from shardsmith.versions.summary import Summary

_OF_OBJECTS = ("label", "text", *(f"raw_{edge}" for edge in manifest.EDGES))
_KEYS = ("sample_id", "source_sha256", "details_xxh3", "corrections", "content_xxh3")


class CachedSamples:
    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    def find(self, row: Row, objects: list[Row]) -> CheckedSample | None:
        """The cached sample that matches these rows of the manifest, or None if the cache no longer has it."""
        keys, labels = (
            _KEYS if row["content_xxh3"] else _KEYS[:-1],
            [[one[key] for key in _OF_OBJECTS] for one in objects],
        )
        with suppress(ShardsmithError):
            files, table = self._samples
            for one in table.filter(pc.equal(table["sample_id"], row["sample_id"])).to_pylist():
                if all(one[key] == row[key] for key in keys):
                    sample = decoded_sample(files[one["file"]].read()[CONTENT][one["row"]].as_py())
                    own = (manifest.as_dict("objects", item) for item in manifest.object_rows(sample, {}))
                    if [[item[key] for key in _OF_OBJECTS] for item in own] == labels:
                        return sample
        return None

    def with_mask(self, scene: Scene, row: Row, objects: list[Row], side: int) -> Scene:
        with suppress(ShardsmithError, *pixels.DAMAGE):
            if sample := self.find(row, objects):
                masks, unknown = source_masks(sample, Limits(image_megapixels=40), side)
                return with_mask(scene, masks, unknown, self._summary.record_schema.class_ids)
        return replace(scene, title="Its mask cannot be shown: it is unreadable, or has changed since this build")

    @functools.cached_property
    def _samples(self) -> tuple[list[CachedFile], pa.Table]:
        """The cache's files of samples, newest first, and a table of each sample's keys, file and row."""
        files, tables = list[CachedFile](), []
        for delta in reversed(find_deltas(self._summary.folder.out)):
            for part in delta.parts("samples"):
                if file := delta.file("samples", part):
                    tables.append(with_place(with_constant(file.read(_KEYS), "file", len(files))))
                    files.append(content_file(delta, "samples", part))
        return files, pa.concat_tables(tables) if tables else pa.table({"sample_id": pa.array([], pa.string())})
