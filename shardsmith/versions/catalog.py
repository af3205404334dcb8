"""`catalog.json`: which versions are published. Every change is one conditional write of it."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from shardsmith.config.values import Duration
from shardsmith.errors import ShardsmithError, StorageError
from shardsmith.io import storage
from shardsmith.io.paths import VersionFolder, catalog_file, memory_folder
from shardsmith.model.samples import PixelRange
from shardsmith.versions import documents
from shardsmith.versions.documents import Document, Stored
from shardsmith.versions.summary import Summary


class HeldError(ShardsmithError):
    """A rollback holds the current version, so no build may publish."""


class IssuedClass(Stored):
    id: int
    name: str


class StoredRetention(Stored):
    keep_last: int
    min_age: Duration


class LastSettings(Stored):
    """The settings that a build can store without publishing a version."""

    retention: StoredRetention | None


class Version(Stored):
    id: str
    published_at: datetime
    splits: dict[str, int]
    replaced_at: datetime | None = None  # When it last stopped being the current one.
    rolled_back: bool = False  # A rollback went from it to an earlier version.
    last_settings: LastSettings | None = None  # As they were when it was replaced. Release 0.2 did not store them.


class Pin(Stored):
    version: str
    until: datetime | None = None

    def holds(self, now: datetime) -> bool:
        return self.until is None or now < self.until


class Hold(Stored):
    since: datetime
    rolled_back_from: str | None


class KnownExport(Stored):
    version: str | None = None  # The version that was last exported to the folder.
    configured: bool = False  # A build keeps it up to date.


class StoredMemory(Stored):
    version: str  # The version that it was published with: the newest, even if that has since been removed.
    parts: int


class Catalog(Document):
    current: str | None
    versions: list[Version]  # The oldest first.
    classes: list[IssuedClass]
    task: str | None = None
    memory: StoredMemory | None = None  # Formats 1 and 2 have none.
    renames: dict[str, str] = {}  # The `labels.rename` under which the classes got their present names.
    mask_values: dict[str, dict[str, Any]] = {}  # What the pixels of each source's masks were taken to mean.
    pixel_ranges: dict[str, PixelRange] = {}  # By source: the values of deep images that become black and white.
    pins: dict[str, Pin] = {}  # By name.
    hold: Hold | None = None
    retention: StoredRetention | None = None  # The last build's setting, which `gc` uses.
    collected_at: datetime | None = None
    collected: list[str] = []  # The builds that `gc` has removed, but whose folders still hold other people's files.
    exports: dict[str, KnownExport] = {}  # By folder.

    @property
    def ids(self) -> list[str]:
        return [version.id for version in self.versions]

    def pins_of(self, version: str, now: datetime) -> list[str]:
        return [name for name, pin in self.pins.items() if pin.version == version and pin.holds(now)]

    def is_rolled_back(self, version: Version) -> bool:
        # Format 1's first release noted it only in the hold.
        is_left = self.hold is not None and self.hold.rolled_back_from == version.id
        return version.rolled_back or (is_left and self.ids.index(version.id) > self.ids.index(str(self.current)))

    def with_current(self, current: str, now: datetime) -> "Catalog":
        stamps: dict[str | None, dict[str, object]] = {
            self.current: {"replaced_at": now, "last_settings": LastSettings(retention=self.retention)},
            current: {"replaced_at": None, "last_settings": None},
        }
        return self.amended(current=current, versions=[one.amended(**stamps.get(one.id, {})) for one in self.versions])

    def with_classes_of(self, summary: Summary) -> "Catalog":
        """Takes a version's class names, `labels.rename` and task. The ids that the version lacks stay reserved."""
        issued, own = {one.id: one for one in self.classes}, {one.name: one.id for one in summary.classes}
        taken = set(own.values())
        ids = with_reserved(own, {one.name: one.id for one in self.classes if one.id not in taken})
        classes = [
            issued.get(number, IssuedClass(id=number, name=name)).amended(name=name)
            for name, number in sorted(ids.items(), key=lambda item: item[1])
        ]
        return self.amended(classes=classes, task=summary.task, renames=summary.config["labels"]["rename"])


def with_reserved(ids: Mapping[str, int], reserved: Mapping[str, int]) -> dict[str, int]:
    """Adds reserved ids to those in use. One whose name is in use gets another name, which no label will have."""
    return {**ids, **{f"{name} (reserved id {at})" if name in ids else name: at for name, at in reserved.items()}}


def mask_values_of(summary: Summary) -> dict[str, dict[str, Any]]:
    return {one.name: one.mask_values for one in summary.sources if one.mask_values}


def pixel_ranges_of(summary: Summary) -> dict[str, PixelRange]:
    """The pixel ranges that a version stores in the catalog. A trial has seen too few images to settle any."""
    return {} if summary.config.get("limit") else summary.pixel_ranges


def read_catalog(out: str) -> Catalog:
    return _read(out)[0]


def update(out: str, change: Callable[[Catalog], Catalog]) -> Catalog:
    """Applies a change atomically. If someone else writes first, the change is applied to their catalog."""
    while True:
        catalog, content = _read(out)
        changed = change(catalog)
        if changed == catalog or storage.replace_if(catalog_file(out), changed.to_bytes(), content):
            return changed


def publish(out: str, base: Catalog, summary: Summary, deadline: datetime) -> None:
    """Makes a verified version the current one, unless another has been published since the build began."""
    version = str(summary.version)

    def change(catalog: Catalog) -> Catalog:
        now = datetime.now(UTC)
        if version in catalog.ids:  # An earlier attempt has committed, but its reply was lost.
            return catalog
        if catalog.hold:
            raise HeldError(f"{out} was rolled back during the build.")
        if (catalog.current, catalog.classes, catalog.memory) != (base.current, base.classes, base.memory):
            raise StorageError(
                f"Another build published to {out} first, so this one was discarded. "
                "Build again if its sources or settings were newer."
            )
        if now >= deadline:  # From then on, `gc` may be removing its files.
            raise ShardsmithError("The build ran out of time just before it could publish. Raise runner.timeout.")
        return _with_version(catalog, summary, now)

    if version not in read_catalog(out).ids:
        folder = VersionFolder.of(out, version)
        storage.write(folder.summary, [summary.to_bytes()])
        storage.flush(folder.uri)
        storage.flush(memory_folder(out, version))
        update(out, change)


def _read(out: str) -> tuple[Catalog, bytes | None]:
    uri = catalog_file(out)
    if storage.find(uri) is None:
        return Catalog(current=None, versions=[], classes=[]), None
    content = storage.read(uri)
    return documents.parse(Catalog, content, uri), content


def _with_version(catalog: Catalog, summary: Summary, now: datetime) -> Catalog:
    version = Version(id=str(summary.version), published_at=now, splits=summary.splits)
    catalog = catalog.with_classes_of(summary).amended(
        format_version=summary.format_version,
        versions=[*catalog.versions, version],
        memory=StoredMemory(version=version.id, parts=summary.memory_parts),
        mask_values=catalog.mask_values | mask_values_of(summary),
        pixel_ranges=catalog.pixel_ranges | pixel_ranges_of(summary),
    )
    return catalog.with_current(version.id, now)
