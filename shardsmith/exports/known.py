"""The exports that an output knows of, so that a sample can be erased from them too."""

from shardsmith.errors import StorageError, TransientStorageError
from shardsmith.exports.base import ExportSpec
from shardsmith.io import storage
from shardsmith.versions.catalog import Catalog, KnownExport, update
from shardsmith.versions.opening import output_of, summary_if_any


def remember(spec: ExportSpec, is_configured: bool) -> None:
    """Notes an export in the catalog before any of it is written, unless this account may only read the output."""
    folder = storage.real(spec.export.to).encode(errors="replace").decode()

    def change(catalog: Catalog) -> Catalog:
        known = catalog.exports.get(folder, KnownExport())
        known = known.amended(version=spec.summary.version, configured=is_configured or known.configured)
        return catalog.amended(exports=catalog.exports | {folder: known})

    try:
        if out := output_of(spec.summary):
            update(out, change)
    except TransientStorageError:
        raise
    except StorageError:
        if is_configured:
            raise


def known_exports(out: str, catalog: Catalog) -> dict[str, KnownExport]:
    """The exports that an output knows of, by folder.

    Release 0.2 noted an export only in the settings of the versions that it was configured for.
    """
    summaries = filter(None, (summary_if_any(out, version) for version in catalog.ids))
    configured = {
        storage.real(export["to"]): KnownExport(version=summary.version, configured=True)
        for summary in summaries
        for export in summary.config.get("exports", ())
    }
    return configured | catalog.exports
