"""An output's history, and the changes that a person makes to it: rolling back, resuming and pinning."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple, TypeVar

from shardsmith.errors import ConfigError, StorageError
from shardsmith.io import paths, storage
from shardsmith.strings.text import quoted, some
from shardsmith.versions.catalog import (
    Catalog,
    Hold,
    Pin,
    StoredRetention,
    mask_values_of,
    pixel_ranges_of,
    read_catalog,
    update,
)
from shardsmith.versions.opening import (
    check_listed,
    has_its_shards,
    is_root,
    root_and_version,
    summary_if_any,
    version_named,
)
from shardsmith.versions.summary import Summary

T = TypeVar("T")


class Build(NamedTuple):
    """A published version, or a build that was not published and has left its summary."""

    id: str
    status: str
    time: datetime
    splits: dict[str, int]
    pins: list[str]
    summary: Summary | None
    rolled_back: bool = False


def locate(reference: str, version: str | None = None) -> tuple[str, str | None]:
    """The output root in `OUT` or `OUT@VERSION`, and the version that either that or `version` names."""
    out, attached = root_and_version(reference)
    if not is_root(out):
        raise ConfigError(f"{reference} is not a dataset's output. Name the folder that a build had as its --out.")
    version = version and version_named(out, version)
    if attached and version and attached != version:
        raise ConfigError(f"Both {attached} and {version} are named. Give one version.")
    return out, version or attached


def unlisted_builds(out: str, catalog: Catalog) -> dict[str, datetime]:
    """The builds that have files here and are not published, with the time at which each began."""
    names = {*storage.folders(paths.versions_root(out)), *storage.folders(paths.scratch_root(out))}
    return {name: start for name in sorted(names - set(catalog.ids)) if (start := paths.start_of(name))}


def check_catalog_is_kept(out: str) -> None:
    """Stops if the catalog is lost, since a build would renumber the classes and `gc` would remove every version."""
    if storage.find(uri := paths.catalog_file(out)):
        return
    # A build keeps its scratch folder until it has published, so these are not first builds that were killed.
    for name in set(storage.folders(paths.versions_root(out))) - set(storage.folders(paths.scratch_root(out))):
        summary = summary_if_any(out, name) if paths.start_of(name) else None
        if summary and summary.status == "published" and not storage.find(uri):
            raise StorageError(
                f"{uri} is missing, though version {name} was published here. "
                "Restore it from a backup, or build into a new folder."
            )


def builds(out: str, catalog: Catalog, now: datetime) -> list[Build]:
    """Lists the versions and the unpublished builds, the newest first."""
    found = [
        Build(
            one.id,
            "published",
            one.published_at,
            one.splits,
            catalog.pins_of(one.id, now),
            summary_if_any(out, one.id),
            catalog.is_rolled_back(one),
        )
        for one in catalog.versions
    ]
    for name, start in unlisted_builds(out, catalog).items():
        if (summary := summary_if_any(out, name)) and summary.status != "published":
            found.append(Build(name, summary.status, summary.started_at or start, summary.splits, [], summary))
    return sorted(found, key=lambda build: build.time, reverse=True)


def built_upon(out: str, catalog: Catalog, version: str | None) -> str | None:
    """The version that was current when this one was built or, if that is gone, the nearest before it."""
    summary = summary_if_any(out, version)
    if summary and summary.changes and summary.changes.since in catalog.ids:
        return summary.changes.since
    earlier = catalog.ids[: catalog.ids.index(version)] if version in catalog.ids else []
    return earlier[-1] if earlier else None


def pair_to_compare(out: str, old: str | None, new: str | None) -> tuple[str | None, str]:
    """Fills in the two ids of a diff. Either may be that of a refused build."""
    catalog = read_catalog(out)
    old, new = old and version_named(out, old), new or catalog.current or ""
    for version in (new, old) if old else (new,):
        if not (paths.start_of(version) and summary_if_any(out, version)):
            check_listed(out, catalog, version)
    return old or built_upon(out, catalog, new), new


def rollback(out: str, version: str | None, now: datetime) -> Catalog:
    """Makes a version the current one and holds it there. By default, it is the one that the current one replaced.

    All else that later builds have changed in the catalog is restored too, but the ids that they issued stay reserved.
    """

    def change(catalog: Catalog) -> Catalog:
        target = version or built_upon(out, catalog, catalog.current)
        if target is None:
            raise ConfigError(
                f"{out} has no earlier version to roll back to. `shardsmith versions` lists those it has."
            )
        check_listed(out, catalog, target)
        if not ((summary := summary_if_any(out, target)) and summary.config and has_its_shards(summary)):
            raise StorageError(f"Version {target} has lost files. Name another; `shardsmith versions` lists them.")
        catalog = as_restored(out, catalog)
        if catalog.hold and target == catalog.current:
            return catalog
        marks = {catalog.current: catalog.current in catalog.ids[catalog.ids.index(target) :], target: False}
        versions = [one.amended(rolled_back=marks[one.id]) if one.id in marks else one for one in catalog.versions]
        hold = Hold(since=now, rolled_back_from=catalog.current)
        moved = catalog.amended(versions=versions, hold=hold).with_current(target, now)
        if target == catalog.current:
            return moved
        kept = catalog.versions[catalog.ids.index(target)].last_settings
        return _with_state_of(out, moved, summary).amended(retention=kept.retention if kept else _retention_of(summary))

    return update(out, change)


def as_restored(out: str, catalog: Catalog) -> Catalog:
    """The catalog with an old rollback completed. Releases 0.1 and 0.2 moved `current`, and restored nothing else."""
    if not (current := summary_if_any(out, catalog.current)) or not _is_left_unrestored(catalog, current):
        return catalog
    restored, newest = _with_state_of(out, catalog, current), summary_if_any(out, catalog.ids[-1])
    # Any other retention was stored after the rollback, by a build that ended as `unchanged`.
    is_from_newest = newest is not None and catalog.retention == _retention_of(newest)
    return restored.amended(retention=_retention_of(current)) if is_from_newest else restored


def _is_left_unrestored(catalog: Catalog, current: Summary) -> bool:
    """Whether an earlier release rolled back to the current version, and the catalog is still that of a later one."""
    if not (current.config and current.classes):
        return False
    newest = catalog.versions[-1]
    if newest.id != catalog.current:
        return newest.last_settings is None
    return bool(catalog.renames != current.config["labels"]["rename"])  # `gc` has removed the later version.


def _with_state_of(out: str, catalog: Catalog, target: Summary) -> Catalog:
    """The catalog with a version's classes, and with what each source's masks and deep images meant at its time."""
    position = catalog.ids.index(str(catalog.current))
    summaries = (summary_if_any(out, name) for name in reversed(catalog.ids[position + 1 :]))
    later = [one for one in summaries if one and one.config]
    summaries = (summary_if_any(out, one.id) for one in catalog.versions[:position] if not one.rolled_back)
    up_to_target = [*filter(None, summaries), target]

    def restored(remembered: dict[str, T], committed_by: Callable[[Summary], dict[str, T]]) -> dict[str, T]:
        undone = {source for one in later for source in committed_by(one)}
        kept = {source: value for source, value in remembered.items() if source not in undone}
        return kept | {source: value for one in up_to_target for source, value in committed_by(one).items()}

    for summary in (*later, target):  # A reserved id ends with the name that it was issued for.
        catalog = catalog.with_classes_of(summary)
    return catalog.amended(
        mask_values=restored(catalog.mask_values, mask_values_of),
        pixel_ranges=restored(catalog.pixel_ranges, pixel_ranges_of),
    )


def _retention_of(summary: Summary) -> StoredRetention | None:
    return StoredRetention.model_validate(stored) if (stored := summary.config.get("retention")) else None


def resume(out: str) -> bool:
    """Lets builds publish again. Returns whether they were held."""
    was_held = read_catalog(out).hold is not None
    update(out, lambda catalog: as_restored(out, catalog).amended(hold=None))
    return was_held


def pin(out: str, version: str | None, name: str, span: timedelta | None, now: datetime) -> Pin:
    """Keeps a version, by default the current one, from `gc`: until it is unpinned, or for a span."""
    if not name.strip() or not name.isprintable():
        raise ConfigError(f"--name {quoted(name)}: give a pin a name on one line, such as that of the training run.")

    def change(catalog: Catalog) -> Catalog:
        target = version or catalog.current or ""
        check_listed(out, catalog, target)
        if (taken := catalog.pins.get(name)) and taken.version != target and taken.holds(now):
            raise ConfigError(f"The pin {quoted(name)} keeps version {taken.version}. Unpin it, or use another name.")
        kept = (taken or Pin(version=target)).amended(version=target, until=None if span is None else now + span)
        return catalog.amended(pins=catalog.pins | {name: kept})

    return update(out, change).pins[name]


def unpin(out: str, name: str) -> Pin:
    pins = read_catalog(out).pins
    if name not in pins:
        known = f"Its pins are {some(map(quoted, pins))}" if pins else "It has none"
        raise ConfigError(f"{out} has no pin {quoted(name)}. {known}.")
    update(out, lambda catalog: catalog.amended(pins={key: one for key, one in catalog.pins.items() if key != name}))
    return pins[name]
