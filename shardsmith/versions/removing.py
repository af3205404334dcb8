"""Removes the files that one build wrote. Whatever others have put into its folder stays."""

import posixpath
from collections.abc import Collection, Iterator

from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder, shards_of
from shardsmith.records import tfds
from shardsmith.versions.catalog import Catalog, update
from shardsmith.versions.opening import summary_if_any

_USUAL_SPLITS = ("train", "val", "test")


def remove_build(out: str, version: str, catalog: Catalog) -> bool:
    """Removes a build's files, and returns whether it had any. `catalog` is from before the build was unlisted."""
    folder, scratch = VersionFolder.of(out, version), paths.scratch_folder(out, version)
    real = VersionFolder(storage.real(folder.uri))  # So the walk follows no link out of the folder.
    candidates = {
        entry.uri.removeprefix(real.file("")) for entry in storage.walk(real.uri, lambda uri: not real.may_own(uri))
    }
    own = set(_written(folder, version, catalog, candidates))
    had_files = bool(own) or storage.is_folder(scratch)
    # The summary and the scratch folder go last, since they say which files are the build's.
    storage.remove_all(folder.uri, (uri for uri in map(folder.file, own) if uri != folder.summary))
    storage.abort_uploads(folder.uri)
    storage.remove_empty(folder.uri, own)
    if storage.children(folder.uri) not in ([], [posixpath.basename(folder.summary)]):
        update(out, lambda latest: latest.amended(collected=sorted({*latest.collected, version})))
    storage.remove_file(folder.summary)
    storage.remove_empty(paths.versions_root(out), [f"{version}/"])
    storage.remove(scratch)
    storage.remove(paths.damage_folder(out, version))
    return had_files


def _written(folder: VersionFolder, version: str, catalog: Catalog, candidates: Collection[str]) -> Iterator[str]:
    """Yields the files that this build wrote, out of `candidates`, whose names any build could have given."""
    if summary := summary_if_any(folder.out, version):
        shards = [shard for one in summary.shards.items() for shard in shards_of(*one)]
        stems = {stem for shard in shards for stem in (shard.name, summary.folder.stem(shard))}
    else:  # The build was killed, or its summary is lost.
        stems = set(storage.children(paths.begun_shards(paths.scratch_folder(folder.out, version))))
    # Without a summary or begun shards, as in a killed build of release 0.2, a shard must be of a known split.
    splits = (
        ()
        if summary or stems or version in catalog.collected
        else {*_USUAL_SPLITS, *(split for one in catalog.versions for split in one.splits)}
    )
    class_files = tfds.class_files(summary.record_schema) if summary and summary.classes else None
    for name in candidates:
        if name.endswith(".labels.txt") and class_files is not None and name not in class_files:
            continue
        stem = paths.shard_stem_in(name)
        # A split whose samples were all withheld has these two parts of the manifest, and no shard.
        has_both_parts = all(f"manifest/{table}/{stem}.parquet" in candidates for table in ("samples", "objects"))
        if not stem or stem in stems or has_both_parts or any(paths.is_of_split(stem, split) for split in splits):
            yield name
