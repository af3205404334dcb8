"""The class mask of a sample that has no record. The manifest lacks it, so it is made from the cache and the source."""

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
from shardsmith.pictures.scene import Scene
from shardsmith.pictures.source_masks import with_mask
from shardsmith.pictures.states import Row
from shardsmith.versions.summary import Summary

_KEYS = ("sample_id", "source_sha256", "details_xxh3", "corrections", "content_xxh3")


class CachedMasks:
    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    def drawn_on(self, scene: Scene, row: Row, side: int) -> Scene:
        with suppress(ShardsmithError, *pixels.DAMAGE):
            files, table = self._samples
            for one in table.filter(pc.equal(table["sample_id"], row["sample_id"])).to_pylist():
                keys = _KEYS if row["content_xxh3"] else _KEYS[:-1]
                if all(one[key] == row[key] for key in keys):
                    sample = decoded_sample(files[one["file"]].read()[CONTENT][one["row"]].as_py())
                    masks, unknown = source_masks(sample, Limits(image_megapixels=40), side)
                    return with_mask(scene, masks, unknown, self._summary.record_schema.class_ids)
        return replace(scene, title="Its mask cannot be shown: it is unreadable, or has changed since this build")

    @functools.cached_property
    def _samples(self) -> tuple[list[CachedFile], pa.Table]:
        """The newest come first."""
        files, tables = list[CachedFile](), []
        for delta in reversed(find_deltas(self._summary.folder.out)):
            for part in delta.parts("samples"):
                if file := delta.file("samples", part):
                    tables.append(with_place(with_constant(file.read(_KEYS), "file", len(files))))
                    files.append(content_file(delta, "samples", part))
        return files, pa.concat_tables(tables) if tables else pa.table({"sample_id": pa.array([], pa.string())})
