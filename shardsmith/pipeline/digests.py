"""The digests that tell whether the current version is up to date."""

import functools
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import xxhash

from shardsmith.config.model import Config
from shardsmith.pipeline.exclusions import listed_exclusions
from shardsmith.sources.tree import Tree
from shardsmith.versions import classes

_DECODERS = ("pillow", "simplejpeg", "numpy", "lxml", "pycocotools", "protobuf", "msgspec", "pydantic-core", "pyyaml")
_NOT_DATA = {"out", "gates", "runner", "schedule", "retention", "notify", "exports", "checks_path"}


@functools.cache
def code_digest() -> str:
    """A digest of the core's source and its libraries' versions, any of which could change what is written."""
    core = Path(__file__).parents[1]
    hasher = xxhash.xxh3_128(repr([platform.python_version_tuple()[:2], *map(metadata.version, _DECODERS)]).encode())
    for file in sorted(core.rglob("*.py")):
        hasher.update(file.relative_to(core).as_posix().encode() + xxhash.xxh3_128_digest(file.read_bytes()))
    return hasher.hexdigest()


def inputs_digest(config: Config, trees: Mapping[str, Tree]) -> str:
    """A digest of the listings, the settings that affect data, the files that they name and the code."""
    settings = config.model_dump(exclude=_NOT_DATA)
    settings["labels"]["classes"] = classes.listed_classes(config.labels)
    settings["exclude"] = listed_exclusions(config)
    listings = [tree.digest for tree in trees.values()]
    return xxhash.xxh3_128_hexdigest(ascii((settings, listings, code_digest())).encode())
