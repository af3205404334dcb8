"""Writes the files that TensorFlow Datasets needs to open a version, without using that library."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from shardsmith.errors import DataError
from shardsmith.io import storage
from shardsmith.io.paths import VersionFolder
from shardsmith.tasks.base import Count, Kind, Schema

_MOST_NAMES = 1_000_000  # A name's line number is its id.


class _Split(msgspec.Struct, rename="camel"):
    name: str
    shard_lengths: list[int]


class _Info(msgspec.Struct):
    splits: list[_Split]


def render(prefix: str, lengths: Mapping[str, Sequence[int]], schema: Schema) -> dict[str, bytes]:
    """Each file's content, by its name. `lengths` has the records in each shard, by split."""
    template = f"{prefix}{{SPLIT}}_{{SHARD_INDEX}}.{{FILEFORMAT}}" if prefix else "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}"
    info = {
        # The name of `out` would make two copies of a version differ.
        "name": "shardsmith",
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": [
            {"name": split, "shardLengths": list(map(str, counts)), "filepathTemplate": template}
            for split, counts in sorted(lengths.items())
        ],
    }
    features, files = _features(schema)
    described = _feature("features_dict.FeaturesDict", featuresDict={"features": features})
    files |= {"dataset_info.json": json.dumps(info, indent=2), "features.json": json.dumps(described, indent=2)}
    return {file: f"{text}\n".encode() for file, text in files.items()}


def shard_lengths(folder: VersionFolder) -> dict[str, list[int]]:
    try:
        info = msgspec.json.decode(storage.read(folder.dataset_info), type=_Info, strict=False)
    except msgspec.DecodeError as error:
        raise DataError(f"{folder.dataset_info} is damaged: {error}. Build again with --full.") from error
    return {split.name: split.shard_lengths for split in info.splits}


def class_files(schema: Schema) -> set[str]:
    """The names of the files that hold a version's class names."""
    return set(_features(schema)[1])


def _features(schema: Schema) -> tuple[dict[str, Any], dict[str, str]]:
    """TFDS's description of each feature, by key; and the text of each file of class names, by its name."""
    features, files, names = {}, {}, {number: name for name, number in schema.class_ids.items()}
    count = schema.num_classes
    for feature in (one for one in schema.features if one.count is not Count.OTHER):
        if feature.kind is Kind.CLASS_ID and count <= _MOST_NAMES:
            described = _feature("class_label_feature.ClassLabel", classLabel={"numClasses": str(count)})
            lines = (names.get(number) or _unused(number, schema) for number in range(count))
            files[f"{feature.key.replace('/', '.')}.labels.txt"] = "\n".join(lines)
        elif channels := {Kind.IMAGE: "3", Kind.MASK: "1", Kind.CLASS_MASK: "1"}.get(feature.kind):
            image = {"shape": {"dimensions": ["-1", "-1", channels]}, "dtype": "uint8"}
            described = _feature("image_feature.Image", image=image)
        else:
            tensor = {"shape": {}, "dtype": feature.dtype, "encoding": "none"}
            described = _feature("tensor_feature.Tensor", tensor=tensor)
        if feature.count is not Count.ONE:
            described = _feature("sequence_feature.Sequence", sequence={"feature": described, "length": "-1"})
        features[feature.key] = described
    return features, files


def _unused(number: int, schema: Schema) -> str:
    """A name for an id that has no class. TFDS drops a blank line, and refuses a name that comes twice."""
    name = "(background)" if number < schema.task.first_class_id else f"(unused {number})"
    while name in schema.class_ids:
        name = f"({name})"
    return name


def _feature(kind: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **content}
