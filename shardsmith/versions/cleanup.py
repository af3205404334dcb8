"""Frees space: removes expired versions, the files of dead builds, or everything that holds one sample.

The catalog is written before any file is removed. So a reader never finds a listed version half gone, and a build or a
pin that comes at the same moment either is seen here or fails its own conditional write.
"""

import functools
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from shardsmith.config.model import Retention, Runner
from shardsmith.errors import DamagedFileError, MissingFileError, StorageError
from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder
from shardsmith.model.samples import Status
from shardsmith.records import manifest
from shardsmith.strings.text import quoted, some
from shardsmith.versions import assessments, memory, tables
from shardsmith.versions.catalog import Catalog, StoredRetention, read_catalog, update
from shardsmith.versions.history import check_catalog_is_kept, unlisted_builds
from shardsmith.versions.opening import read_summary, summary_if_any
from shardsmith.versions.removing import remove_build
from shardsmith.versions.summary import Summary

_LONGEST_UPLOAD = timedelta(days=1)


class Removal(NamedTuple):
    """The reason why each version or build is removed, or why it had to be kept, by its id."""

    removed: dict[str, str]
    kept: dict[str, str]


class _Trace(Enum):
    """What a build has of a sample."""

    NONE = auto()
    NAMED = auto()  # The config excludes it, so only its name is in the manifest.
    HELD = auto()  # The build has stored it, or may show it.
    UNKNOWN = auto()  # The build is too damaged to tell.


def claim(out: str, version: str, deadline: datetime) -> None:
    """Stores a build's deadline, until which `gc` leaves its files alone."""
    storage.write(paths.deadline_file(out, version), [deadline.isoformat().encode()])


def stored_retention(catalog: Catalog) -> Retention:
    kept = catalog.retention
    return Retention(keep_last=kept.keep_last, min_age=kept.min_age) if kept else Retention()


def store_retention(out: str, policy: Retention | None) -> None:
    def change(catalog: Catalog) -> Catalog:
        if policy is None:
            return catalog.amended(retention=None)
        return catalog.amended(retention=(catalog.retention or StoredRetention(**dict(policy))).amended(**dict(policy)))

    update(out, change)


def expired_versions(catalog: Catalog, policy: Retention, now: datetime) -> list[str]:
    """The ids of the versions that are past retention. Rolled-back versions do not use up `keep_last`."""
    sound = [version.id for version in catalog.versions if not catalog.is_rolled_back(version)]
    return [
        version.id
        for version in catalog.versions[: -policy.keep_last]
        if version.id not in sound[-policy.keep_last :]
        and now - (version.replaced_at or now) >= policy.min_age
        and not _protection(catalog, version.id, now)
    ]


def collect(out: str, policy: Retention, now: datetime, *, dry_run: bool = False) -> Removal:
    """Applies retention. A refused build is kept for `min_age` too, so that people can see why it was refused."""

    def decide(catalog: Catalog) -> Removal:
        removed = dict.fromkeys(expired_versions(catalog, policy, now), "past its retention")
        for name, start in _unlisted(out, catalog).items():
            if now >= _deadline(out, name, start):
                summary = summary_if_any(out, name)
                if summary is None or summary.status == "published":
                    removed[name] = "never finished" if summary is None else "not in the catalog"
                elif now - start >= policy.min_age:
                    removed[name] = f"a {summary.status} build"
        return Removal(removed, {})

    return _carry_out(out, decide, now, dry_run)


def plan_erasure(out: str, sample: str, now: datetime, is_cached: bool) -> Removal | None:
    """The builds to remove so that none holds a sample. If any must be kept, none is to be removed.

    None if neither a build, the memory nor the cache knows the sample.
    """
    check_catalog_is_kept(out)
    removal, is_known = _erasure(out, read_catalog(out), sample, now)
    is_known = is_known or is_cached or memory.erase(out, functools.partial(is_sample, sample), dry_run=True)
    return removal if is_known else None


def erase(out: str, sample: str, planned: Removal, now: datetime) -> Removal:
    """Carries out a plan, and clears the memory and the cache, unless the plan no longer holds."""

    def decide(catalog: Catalog) -> Removal:
        removal, _ = _erasure(out, catalog, sample, now)
        if removal.kept or removal.removed.keys() - planned.removed.keys():
            raise StorageError(
                f"{out} has changed since its versions were listed, so none was removed. Run this again."
            )
        return removal

    decide(read_catalog(out))
    # A build that begins before this is done is found below, so it cannot bring the sample back unnoticed.
    memory.erase(out, functools.partial(is_sample, sample))
    removal = _carry_out(out, decide, now, dry_run=False)
    sweep_cache(out, now)
    storage.remove(paths.embedding_cache(out))
    assessments.erase_sent(out, functools.partial(is_sample, sample))
    return removal


def purge_old_versions(out: str) -> list[str]:
    """Removes what a bucket keeps of the cache, the memory and removed builds. Returns why some is still there."""
    listed = read_catalog(out).ids

    def is_wanted(name: str) -> bool:
        top, version, *_ = [*name.split("/"), ""]
        if f"{out}/{top}" == paths.versions_root(out):
            return (
                version not in listed
                and bool(paths.start_of(version))
                and VersionFolder.of(out, version).owns(f"{out}/{name}")
            )
        if f"{out}/{top}" == paths.memory_root(out):
            return bool(paths.start_of(version))
        if f"{out}/{top}" == paths.assessments_root(out):
            return version not in listed and bool(paths.start_of(version))
        caches = (paths.result_cache, paths.archive_cache, paths.embedding_cache, paths.scratch_root)
        return f"{out}/{top}/{version}" in (folder(out) for folder in caches)

    return storage.purge_old_versions(out, is_wanted)


def is_sample(wanted: str, sample_id: str, sha256: str | None) -> bool:
    """Whether what a user has typed is this sample's id, its path or its image's digest."""
    return wanted in (sample_id, sample_id.partition("/")[2], sha256)


def _unlisted(out: str, catalog: Catalog) -> dict[str, datetime]:
    """The unpublished builds with their start times, except removed ones whose folders hold only others' files."""
    return {
        name: start
        for name, start in unlisted_builds(out, catalog).items()
        if name not in catalog.collected
        or storage.find(VersionFolder.of(out, name).summary)
        or storage.is_folder(paths.scratch_folder(out, name))
    }


def _erasure(out: str, catalog: Catalog, sample: str, now: datetime) -> tuple[Removal, bool]:
    """The builds to remove or keep in order to erase a sample, and whether any build knows the sample."""
    removal, unlisted = Removal({}, {}), _unlisted(out, catalog)
    summaries = {name: summary_if_any(out, name) for name in unlisted}
    ended = {name: summary.status for name, summary in summaries.items() if summary and summary.status != "published"}
    traces = {name: _trace(VersionFolder.of(out, name), sample) for name in (*catalog.ids, *ended)}
    for name, trace in ((name, trace) for name, trace in traces.items() if trace in (_Trace.HELD, _Trace.UNKNOWN)):
        if name in ended:
            removal.removed[name] = (
                f"a {ended[name]} build that {'holds' if trace is _Trace.HELD else 'may hold'} the sample"
            )
        elif (
            why := _protection(catalog, name, now) if trace is _Trace.HELD else "its manifest or its summary is damaged"
        ):
            removal.kept[name] = why
        else:
            removal.removed[name] = "holds the sample"
    for name in (name for name in unlisted if name not in ended):
        if now >= (deadline := _deadline(out, name, unlisted[name])):
            removal.removed[name] = "never finished"
        else:
            removal.kept[name] = f"a build that may be running until {deadline:%Y-%m-%d %H:%M} UTC"
    return Removal({}, removal.kept) if removal.kept else removal, not set(traces.values()) <= {_Trace.NONE}


def sweep_cache(out: str, now: datetime, keep: Collection[str] = (), own_build: str = "") -> None:
    """Removes the cache's folders except `keep`, unless another build may be reading them."""
    others = {name: paths.start_of(name) for name in storage.folders(paths.scratch_root(out)) if name != own_build}
    is_shared = any(start and now < _deadline(out, name, start) for name, start in others.items())
    # An erasure cannot wait. A build that loses its deltas to one makes them again.
    roots = [] if is_shared and own_build else [paths.result_cache(out)]
    for root in roots if is_shared else [*roots, paths.archive_cache(out)]:
        for name in filter(paths.is_cache_key, storage.folders(root)):
            if f"{root}/{name}" not in keep:
                storage.remove(f"{root}/{name}")


def _carry_out(out: str, decide: Callable[[Catalog], Removal], now: datetime, dry_run: bool) -> Removal:
    check_catalog_is_kept(out)
    if dry_run:
        return decide(read_catalog(out))
    removal, before = Removal({}, {}), Catalog(current=None, versions=[], classes=[])

    def unlist(catalog: Catalog) -> Catalog:
        nonlocal removal, before
        removal, before = decide(catalog), catalog
        pins = {name: pin for name, pin in catalog.pins.items() if pin.holds(now)}
        versions = [version for version in catalog.versions if version.id not in removal.removed]
        return catalog.amended(versions=versions, pins=pins, collected_at=now) if removal.removed else catalog

    listed = update(out, unlist).ids
    # A build was killed after publishing.
    for name in set(listed).intersection(storage.folders(paths.scratch_root(out))):
        storage.remove(paths.scratch_folder(out, name))
    for folder in paths.owned_folders(out):
        storage.abort_uploads(folder, now - _LONGEST_UPLOAD)
    removed = {name: why for name, why in removal.removed.items() if remove_build(out, name, before)}
    memory.sweep(out)
    assessments.sweep(out)
    return Removal(removed, removal.kept)


def _protection(catalog: Catalog, version: str, now: datetime) -> str | None:
    if version == catalog.current:
        return "the current version"
    return f"pinned as {some(map(quoted, pins))}" if (pins := catalog.pins_of(version, now)) else None


def _deadline(out: str, version: str, start: datetime) -> datetime:
    """When a build must have ended: at its stored deadline, or else after its own or the default time-out."""
    with suppress(MissingFileError, ValueError):
        if (claimed := datetime.fromisoformat(storage.read(paths.deadline_file(out, version)).decode())).tzinfo:
            return claimed
    summary = summary_if_any(out, version)
    return start + (Runner(timeout=summary.config["runner"]["timeout"]) if summary else Runner()).timeout


def _trace(folder: VersionFolder, sample: str) -> _Trace:
    try:
        trace = _trace_in_manifest(read_summary(folder), sample)
    except (MissingFileError, DamagedFileError):
        return _Trace.UNKNOWN
    # The report may picture an image that the build did not open, and whose digest only the report has.
    is_shown = storage.find(folder.report) and f'data-sha256="{sample}"'.encode() in storage.read(folder.report)
    return _Trace.HELD if is_shown else trace


def _trace_in_manifest(summary: Summary, sample: str) -> _Trace:
    trace = _Trace.NONE
    for part, rows in tables.samples_by_part(summary, ["sample_id", "source_sha256", "status"]):
        found = [row for row in rows if is_sample(sample, row["sample_id"], row["source_sha256"])]
        excluded = set()
        if any(row["status"] == Status.SKIPPED for row in found):
            findings = manifest.read_rows(summary.folder, "findings", part, ["sample_id", "rule"])
            excluded = {row["sample_id"] for row in findings if row["rule"] == "excluded"}
        if any(row["sample_id"] not in excluded for row in found):
            return _Trace.HELD
        trace = _Trace.NAMED if found else trace
    return trace
