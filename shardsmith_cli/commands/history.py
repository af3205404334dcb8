"""The commands on an output's history."""

import sys
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from shardsmith.config.values import duration, sample_key, spelled
from shardsmith.errors import ConfigError, DataError, ShardsmithError
from shardsmith.io.paths import VersionFolder
from shardsmith.versions import history
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.opening import read_summary
from shardsmith_cli.commands.options import Json, Out
from shardsmith_cli.commands.registration import command
from shardsmith_cli.console import OUT, plain, print_json
from shardsmith_cli.render_history import (
    confirm_removal,
    erasure_refusal,
    hold_advice,
    remaining_copies,
    show_changes,
    show_erasure,
    show_removal,
    show_versions,
    versions_document,
)

app = typer.Typer()

Root = Annotated[str, typer.Argument(metavar="OUT", help="A dataset's output folder.")]
PinName = Annotated[str, typer.Option("--name", metavar="NAME", help="The pin's name, such as that of a training run.")]


@command(app, "datasets/voc")
def versions(out: Root, as_json: Json = False) -> None:
    """List the versions and the refused builds, newest first."""
    root, _ = history.locate(out)
    catalog = read_catalog(root)
    builds = history.builds(root, catalog, datetime.now(UTC))
    if as_json:
        print_json(versions_document(catalog, builds))
    else:
        show_versions(root, catalog, builds)


@command(app, "datasets/voc")
def diff(
    out: Out,
    old: Annotated[str | None, typer.Argument(metavar="A", help="By default, the one that B was built upon.")] = None,
    new: Annotated[str | None, typer.Argument(metavar="B", help="By default, the current version.")] = None,
    show_all: Annotated[bool, typer.Option("--all", help="List every sample, and not the first few.")] = False,
    as_json: Json = False,
) -> None:
    """Show the samples that differ from version A to B. B may be a refused build."""
    from shardsmith.versions.diff import changes_between, counted_changes

    root, new = history.locate(out, new)
    old, new = history.pair_to_compare(root, old, new)
    before = read_summary(VersionFolder.of(root, old)) if old else None
    changes = changes_between(before, read_summary(VersionFolder.of(root, new)))
    found = counted_changes(old or "", changes, None if show_all or as_json else 10)
    if as_json:
        listed = [change.model_dump() for change in found.examples]
        print_json({"since": old, "version": new, **found.counts, "samples": listed})
    else:
        show_changes(new, found)


@command(app, "datasets/voc")
def rollback(
    out: Root,
    version: Annotated[
        str | None, typer.Argument(metavar="VERSION", help="By default, the one that the current version replaced.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Go back to an earlier version, with the configured exports, and hold it until `resume`."""
    from flows.exporting import restore_exports

    root, version = history.locate(out, version)
    catalog = history.rollback(root, version, datetime.now(UTC))
    if not as_json:
        OUT.print(plain("Rolled back ", "bold green") + plain(f"to version {catalog.current}."))
        OUT.print(plain(hold_advice(root)))
    restored, faults = restore_exports(root)
    if faults:
        raise ShardsmithError("\n".join([f"Version {catalog.current} is the current one.", *faults]))
    if as_json:
        print_json(catalog.model_dump(mode="json", include={"current", "hold"}) | {"exports": restored})
    for folder in () if as_json else restored:
        OUT.print(plain(f"The export in {folder} has that version too."))


@command(app, "datasets/voc")
def resume(out: Root, as_json: Json = False) -> None:
    """Let builds publish again after a rollback."""
    was_held = history.resume(history.locate(out)[0])
    if as_json:
        print_json({"was_held": was_held})
    elif was_held:
        OUT.print(plain("Resumed. ", "bold green") + plain("The next build publishes the sources as they then are."))
    else:
        OUT.print("Builds were not held, so nothing has changed.")


@command(app, "datasets/voc --name resnet-sweep --for 30d")
def pin(
    out: Out,
    name: PinName,
    span: Annotated[str | None, typer.Option("--for", metavar="TIME", help="Such as 30d. Else until `unpin`.")] = None,
    as_json: Json = False,
) -> None:
    """Keep a version from `gc`, as for a training run."""
    root, version = history.locate(out)
    kept = history.pin(root, version, name, _duration("--for", span), datetime.now(UTC))
    if as_json:
        print_json({"name": name, **kept.model_dump(mode="json")})
    else:
        until = f"until {kept.until:%Y-%m-%d %H:%M} UTC" if kept.until else "until it is unpinned"
        OUT.print(plain("Pinned ", "bold green") + plain(f"version {kept.version} as {name}, {until}."))


@command(app, "datasets/voc --name resnet-sweep")
def unpin(out: Root, name: PinName, as_json: Json = False) -> None:
    """Remove a pin."""
    freed = history.unpin(history.locate(out)[0], name)
    if as_json:
        print_json({"name": name, "version": freed.version})
    else:
        OUT.print(plain("Unpinned ", "bold green") + plain(f"{name}, which kept version {freed.version}."))


@command(app, "datasets/voc --dry-run")
def gc(
    out: Root,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    containing: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Instead, remove all that holds a sample: give its id, path or SHA-256."),
    ] = None,
    keep_last: Annotated[int | None, typer.Option(metavar="N", min=1, help="Wins over retention.keep_last.")] = None,
    min_age: Annotated[str | None, typer.Option(metavar="TIME", help="Wins over retention.min_age.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --containing, do not ask before removing.")] = False,
    as_json: Json = False,
) -> str | None:
    """Remove old versions and what dead builds have left. The current version and pinned ones stay."""
    from flows import stages
    from shardsmith.versions import cleanup

    root, version = history.locate(out)
    if version or (containing is not None and (keep_last or min_age or not containing)):
        raise ConfigError("gc takes OUT with no version, and either --containing ID or the flags of retention.")
    if containing:
        return _erase(root, sample_key(containing), dry_run=dry_run, yes=yes, as_json=as_json)
    given = {"keep_last": keep_last, "min_age": _duration("--min-age", min_age)}
    given = {name: value for name, value in given.items() if value is not None}
    policy = cleanup.stored_retention(history.as_restored(root, read_catalog(root))).model_copy(update=given)
    removal = stages.collect(root, policy, dry_run=dry_run)
    if as_json:
        print_json({"dry_run": dry_run, **removal._asdict()})
    else:
        why = f"Retention is keep_last: {policy.keep_last}, min_age: {spelled(policy.min_age)}."
        show_removal(removal.removed, why, dry_run=dry_run)
    return None


def _erase(out: str, sample: str, *, dry_run: bool, yes: bool, as_json: bool) -> str | None:
    """Runs `gc --containing`. Returns a message that says where the sample still is, or None if it is gone."""
    from flows import erasing

    erasure = erasing.plan(out, sample)
    if dry_run and not erasure.is_known:
        raise erasing.unknown_sample(out, erasure)
    removed, kept = erasure.builds or ({}, {})
    if kept:
        erasure = erasure._replace(cleaned={})
    elif not dry_run:
        must_ask = (removed or erasure.cleaned or not erasure.is_known) and not yes and sys.stdin and sys.stdin.isatty()
        if must_ask and not confirm_removal(removed, erasure.cleaned):
            raise DataError("nothing was removed, since that was not confirmed.")
        erasure = erasing.erase(out, erasure)
        removed, kept = erasure.builds or ({}, {})
    if as_json:
        others = {"exports": erasure.cleaned, "remaining": erasure.remaining, "notes": erasure.notes}
        print_json({"dry_run": dry_run, "removed": removed, "kept": kept, **others})
    elif not kept:
        show_erasure(sample, removed, erasure.cleaned, erasure.notes, dry_run=dry_run)
    return erasure_refusal(kept) or remaining_copies(erasure.remaining)


def _duration(flag: str, text: str | None) -> timedelta | None:

    try:
        return None if text is None else duration(text)
    except ValueError as error:
        raise ConfigError(f"{flag} {text}: {error}.") from error
