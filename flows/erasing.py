"""Erases a sample: from an output's builds and cache, from its exports, and from what their buckets keep."""

import shlex
from datetime import UTC, datetime
from typing import NamedTuple

from flows import exporting
from flows.sequence import with_retries
from shardsmith.errors import ConfigError, ShardsmithError
from shardsmith.examine.cache import has_sample
from shardsmith.exports import erasure
from shardsmith.exports.known import known_exports
from shardsmith.exports.marker import STATE, abandoned_folders, read_marker, staging_root
from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder
from shardsmith.strings.text import normal_path, quoted
from shardsmith.versions import cleanup
from shardsmith.versions.catalog import KnownExport, read_catalog
from shardsmith.versions.cleanup import Removal


class Erasure(NamedTuple):
    sample: str
    builds: Removal | None  # None if no build has the sample.
    exports: dict[str, KnownExport]  # The exports that can be reached, by folder.
    cleaned: dict[str, str]  # What is done to each export that holds the sample.
    remaining: dict[str, str]  # Why a copy is, or may be, still in each of these places.
    notes: list[str]

    @property
    def is_known(self) -> bool:
        return bool(self.builds or self.cleaned)


def plan(out: str, sample: str) -> Erasure:
    """Looks for the sample, and changes nothing."""
    builds, catalog = (
        cleanup.plan_erasure(out, sample, datetime.now(UTC), with_retries(has_sample)(out, sample)),
        read_catalog(out),
    )
    planned = Erasure(sample, builds, {}, {}, {}, [])
    for folder, known in known_exports(out, catalog).items():
        for other in abandoned_folders(folder):
            planned.remaining[other] = "A killed export left it. Take any files of yours out of it, then delete it."
        try:
            marker = with_retries(read_marker)(folder)
            if not marker and not storage.is_folder(f"{folder}/{STATE}"):
                if builds and known.version in builds.removed:
                    planned.remaining[folder] = "The export is no longer there. If it was moved, it has the sample."
                elif known.version not in catalog.ids:
                    planned.notes.append(f"The export in {folder} is no longer there. If it was moved, look into it.")
            elif marker and _is_another_outputs(VersionFolder(marker.path).out, out):
                if marker.version in (known.version, *catalog.ids) and with_retries(erasure.holds)(folder, out, sample):
                    planned.remaining[folder] = (
                        f"It is the export of {VersionFolder(marker.path).out}. Erase it there too."
                    )
            elif (
                not marker  # Otherwise another dataset may have been exported there since.
                or marker.version in (known.version, *catalog.ids)
                or VersionFolder(marker.path).out == normal_path(out)
            ):
                if with_retries(erasure.holds)(folder, out, sample):
                    planned.cleaned[folder] = "an export that holds the sample"
                planned.exports[folder] = known
                if doubtful := erasure.files_in_doubt(folder):
                    planned.remaining[folder] = doubtful
        except ShardsmithError as error:
            planned.remaining[folder] = str(error)
    has_staged_files = any(storage.is_folder(staging_root(folder)) for folder in planned.exports)
    if not (planned.is_known or has_staged_files) and all(map(storage.is_local, [out, *planned.exports])):
        raise unknown_sample(out, planned)
    return planned


def erase(out: str, planned: Erasure) -> Erasure:
    """Carries out a plan. Staged files and old object versions are removed even for a sample that is not known."""
    done = planned._replace(cleaned={}, remaining=dict(planned.remaining))
    # The exports come first: if one has no file list, its files are worked out from its version, which must exist.
    for folder in planned.exports:
        try:
            with_retries(erasure.erase)(folder, out, planned.sample)
        except ShardsmithError as error:
            done.remaining[folder] = str(error)
    if planned.is_known:
        builds = cleanup.erase(out, planned.sample, planned.builds or Removal({}, {}), datetime.now(UTC))
        done = done._replace(builds=builds)
    for folder in (one for one in planned.cleaned if done.remaining.get(one) == planned.remaining.get(one)):
        done.cleaned[folder] = _make_whole(out, folder, planned.exports[folder])
    for place in (out, *planned.exports):
        try:
            reasons = with_retries(cleanup.purge_old_versions if place == out else erasure.purge_old_versions)(place)
        except ShardsmithError as error:
            reasons = [str(error)]
        if reasons:
            done.remaining[place] = " ".join(filter(None, [done.remaining.get(place), *reasons]))
    if not planned.is_known:
        raise unknown_sample(out, done, has_purged=True)
    return done


def unknown_sample(out: str, found: Erasure, *, has_purged: bool = False) -> ConfigError:
    result = "only old object versions and what killed exports staged were" if has_purged else "nothing was"
    lines = [
        f"No version, refused build or export of {out} has the sample {quoted(found.sample)}, so {result} removed. "
        "Give its id as `shardsmith diff` shows it, its path as a finding does, or the SHA-256 of its image.",
        *["If a build that is gone had it, a copy may remain in:"] * bool(found.remaining),
        *(f"  {place}: {why}" for place, why in found.remaining.items()),
    ]
    return ConfigError("\n".join(lines))


def _is_another_outputs(exported_from: str, out: str) -> bool:
    """Whether an export was made from another output that is still there, such as the original of a copied one."""
    is_same = normal_path(storage.real(exported_from)) == normal_path(storage.real(out))
    return not is_same and storage.find(paths.catalog_file(exported_from)) is not None


def _make_whole(out: str, folder: str, known: KnownExport) -> str:
    """Completes an export after an erasure, if it may, and returns its state as a message.

    A configured export gets the current version. One that was made by hand is not given other data unasked.
    """
    if (marker := read_marker(folder)) is None:
        return "the sample's files are gone"
    fault = ""
    if known.configured:
        try:
            current = with_retries(exporting.export_again)(out, folder, marker)
        except ShardsmithError as error:
            fault = f"It could not be exported again: {error} "
        else:
            return f"it now holds version {current.version}"
    flags = [*(word for split in marker.splits for word in ("--split", split)), *["--labels-only"] * marker.labels_only]
    command = shlex.join(["shardsmith", "export", out, "--format", marker.format, "--to", folder, *flags])
    return f"the sample's files are gone. {fault}It is incomplete until you run: {command}"
