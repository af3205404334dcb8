"""Works out the files of an export that has no list of them: one of release 0.2, or one whose list is lost."""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from shardsmith.config.model import Export
from shardsmith.errors import DamagedFileError, MissingFileError, ShardsmithError
from shardsmith.exports import file_list, file_names
from shardsmith.exports.base import ExportSpec
from shardsmith.exports.file_list import FileGroup, FileList, OwnFile
from shardsmith.exports.formats import exporter
from shardsmith.exports.known import known_exports
from shardsmith.exports.lock import locked
from shardsmith.exports.marker import STATE, Marker, read_marker
from shardsmith.exports.plan import Record, named_records
from shardsmith.io import storage
from shardsmith.io.paths import Shard, VersionFolder
from shardsmith.records import manifest
from shardsmith.strings.text import normal_path
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.opening import read_summary


def list_of(folder: str, out: str) -> tuple[FileList, str | None]:
    """The export's list of files, stored or worked out, and the id of a lost version.

    The id is None unless the list had to be worked out and the export's version is gone.
    """
    if (listed := file_list.load(folder)) or not (marker := read_marker(folder)):
        return listed or FileList(), None
    if listed := _from_version(folder, marker, out):
        return listed, None
    return _from_marker(folder, marker), marker.version


def store_lists(out: str) -> None:
    """Stores a list of files for each known export that has none, before `gc` removes the version it comes from."""
    for folder in known_exports(out, read_catalog(out)):
        with suppress(ShardsmithError):  # The next export leaves its files alone, and says so.
            if not storage.find(f"{folder}/{file_list.LIST}") and read_marker(folder):
                with locked(folder):
                    listed, lost = list_of(folder, out)
                    if not lost:
                        file_list.save(folder, listed)


def _from_version(folder: str, marker: Marker, out: str) -> FileList | None:
    """Works out the list from the marker's version, in the output `out` or at its old path. None if it is gone.

    An image is the export's if it has its record's content, and any other file if it has the name that it was given.
    """
    export = Export(format=marker.format, to=folder, splits=list(marker.splits), labels_only=marker.labels_only)
    for version in (VersionFolder.of(out, marker.version), VersionFolder(marker.path)):
        with suppress(MissingFileError, DamagedFileError):
            spec = ExportSpec(read_summary(version), export)
            index = exporter(export.format).index_files(spec, {split: [] for split in spec.splits})
            groups = [FileGroup("", {name: "" for name, _ in index}, is_index=True)]
            for shard, records in named_records(spec).items():
                groups += _groups(shard, records, spec, is_of_0_2="entries" in (marker.model_extra or {}))
            return _list_of(groups)
    return None


def _from_marker(folder: str, marker: Marker) -> FileList:
    """Works out the list from the marker alone.

    Only the index files are certain, and other files with an export's names are in doubt. A marker of release 0.2
    also lists the top folder's `entries`.
    """
    index = {
        "coco": [f"annotations/instances_{split}.json" for split in marker.splits],
        "yolo": ["data.yaml"],
        "huggingface": ["README.md"],
        "webdataset": ["label_map.csv"],
    }
    at_the_top = {"label_map.csv", "id2label.json"}.intersection((marker.model_extra or {}).get("entries", ()))
    names = [*index.get(marker.format, ()), *at_the_top]
    splits = "|".join(marker.splits)
    pattern = re.compile(
        rf"((images|labels|masks)/)?({splits})/([^/]+/)?[^/]+\.(jpg|png|txt)|(data/)?({splits})-[-\dof]+\.(tar|parquet)"
    )
    found = (
        entry.uri.removeprefix(f"{folder}/") for entry in storage.walk(folder, lambda uri: uri.endswith(f"/{STATE}"))
    )
    in_doubt = {name for name in map(normal_path, found) if pattern.fullmatch(name)}
    return replace(_list_of([FileGroup("", dict.fromkeys(names, ""), is_index=True)]), in_doubt=in_doubt)


def _list_of(groups: list[FileGroup]) -> FileList:
    return FileList(groups, {name: OwnFile() for group in groups for name, xxh3 in group.files.items() if not xxh3})


def _groups(shard: Shard, records: list[Record], spec: ExportSpec, *, is_of_0_2: bool) -> Iterator[FileGroup]:
    split, kind = shard.split, spec.export.format
    if exporter(kind).PACKS_SHARDS:
        stem = f"{split}-{shard.number:05}"
        name = f"{stem}.tar" if kind == "webdataset" else f"data/{shard.name if is_of_0_2 else stem}.parquet"
        yield FileGroup("", {name: ""}, [(one.sample_id, one.source_sha256) for one in records])
        return
    has_class_folders = kind == "folders" and spec.schema.task.has_one_label
    rows = manifest.read_rows(spec.summary.folder, "objects", shard.name) if has_class_folders else []
    labels = {row["sample_id"]: (row["class_id"], row["label"]) for row in rows if not row["dropped"]}
    for one in records:
        if has_class_folders:  # Release 0.2 added a class's id to its folder only once, even if that name was taken.
            number, label = labels[one.sample_id]
            folders = [f"{split}/{spec.class_folders[number]}", f"{split}/{file_names.safe_name(label)}-{number}"]
        else:
            folders = [split if kind == "coco" else f"images/{split}"]
        image = f"{one.stem}.{'jpg' if one.format == 'jpeg' else 'png'}"
        files = {f"{folder}/{image}": one.xxh3 for folder in folders if not spec.export.labels_only}
        if kind != "coco" and not has_class_folders:
            files[f"labels/{split}/{one.stem}.txt" if kind == "yolo" else f"masks/{split}/{one.stem}.png"] = ""
        yield FileGroup("", files, [(one.sample_id, one.source_sha256)])
