"""The digests that tell whether the current version, and the cache, are up to date."""

import functools
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import xxhash

from shardsmith.config.model import Config
from shardsmith.formats.layout import digest_of
from shardsmith.formats.side_tables import side_table_file
from shardsmith.prepare.corrections import effective_lines
from shardsmith.prepare.exclusions import listed_exclusions
from shardsmith.sources.tree import Tree
from shardsmith.versions.classes import listed_classes
from shardsmith.versions.summary import Summary

_LIBRARIES = (
    *("pillow", "simplejpeg", "numpy", "imagecodecs", "tifffile", "pi-heif-decoder"),
    *("lxml", "pycocotools", "protobuf", "msgspec", "pydantic-core", "pyyaml"),
)
_CORE = Path(__file__).parents[1]
_NOT_DATA = {
    "out",
    "gates",
    "runner",
    "schedule",
    "retention",
    "notify",
    "exports",
    "audit",
    "checks_path",
    "corrections",
}


@functools.cache
def code_digest() -> str:
    """A digest of the core's source and its libraries' versions, any of which could change what is read or written."""
    hasher = xxhash.xxh3_128(repr([platform.python_version_tuple()[:2], *map(metadata.version, _LIBRARIES)]).encode())
    for file in sorted(_CORE.rglob("*.py")):
        hasher.update(file.relative_to(_CORE).as_posix().encode() + xxhash.xxh3_128_digest(file.read_bytes()))
    return hasher.hexdigest()


def inputs_digest(config: Config, trees: Mapping[str, Tree]) -> str:
    """A digest of the listings, the settings that affect data, the files that they name and the code."""
    side_tables = list(map(side_table_file, config.sources))
    listings = [tree.digest for tree in trees.values()]
    corrections = [(number, line.key, line.sample_id) for number, line in effective_lines(config).items()]
    return digest_of((_settings(config), listings, side_tables, corrections, code_digest()))


def results_digest(config: Config, summary: Summary, rows_digest: int) -> str:
    """A digest of the samples, the findings and the classes, and of the settings that they were built with."""
    classes, poses = [(one.id, one.name) for one in summary.classes], [one.model_dump() for one in summary.poses]
    shared = [one.labelled for one in summary.sources], [one.type for one in summary.fields], summary.corrections
    return digest_of((_settings(config), rows_digest, classes, poses, summary.keypoints, summary.oriented, shared))


def _settings(config: Config) -> object:
    settings = config.model_dump(exclude=_NOT_DATA)
    settings["labels"]["classes"] = listed_classes(config.labels)
    return settings | {"exclude": listed_exclusions(config)}
