"""An output's history, as a person reads it."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import typer

from shardsmith.strings.text import counted
from shardsmith.versions.catalog import Catalog
from shardsmith.versions.history import Build
from shardsmith.versions.summary import Changes
from shardsmith_cli.console import ERR, OUT, plain
from shardsmith_cli.render import near

_STYLES = {"added": "green", "removed": "red", "moved": "yellow", "changed": "cyan"}


def hold_advice(out: str) -> str:
    return f"Builds do nothing until you run: {shlex.join(['shardsmith', 'resume', near(out)])}"


def show_versions(out: str, catalog: Catalog, builds: Sequence[Build]) -> None:
    rows = [
        (
            build,
            "current" if build.id == catalog.current else "rolled back" if build.rolled_back else build.status,
            f"{sum(build.splits.values()):,}",
        )
        for build in builds
    ]
    width = max((len(records) for _, _, records in rows), default=0)
    OUT.print(f"{'version':<22}  {'status':<11}  {'records':>{width}}  what happened", style="dim")
    for build, status, records in rows:
        style = {"current": "bold green", "published": ""}.get(status, "red")
        OUT.print(
            plain(f"{build.id:<22}  {status:<11}", style) + plain(f"  {records:>{max(width, 7)}}  {_news(build)}")
        )
    if catalog.hold:
        OUT.print()
        OUT.print(
            plain("Held ", "bold yellow") + plain(f"since {catalog.hold.since:%Y-%m-%d %H:%M} UTC. {hold_advice(out)}")
        )


def versions_document(catalog: Catalog, builds: Sequence[Build]) -> dict[str, Any]:
    def described(build: Build) -> dict[str, Any]:
        summary = build.summary
        return {
            "id": build.id,
            "status": build.status,
            "rolled_back": build.rolled_back,
            "time": build.time.isoformat(),
            "splits": build.splits,
            "pins": build.pins,
            "changes": summary.changes.counts if summary and summary.changes else None,
            "error": summary.error if summary else None,
        }

    return catalog.model_dump(mode="json", include={"current", "hold", "pins"}) | {
        "versions": [described(build) for build in builds if build.status == "published"],
        "unpublished": [described(build) for build in builds if build.status != "published"],
    }


def show_changes(version: str, changes: Changes) -> None:
    between = f"From {changes.since} to {version}" if changes.since else f"{version} has no version before it"
    OUT.print(plain(f"{between}: ") + plain(str(changes), "bold"))
    for kind, count in changes.counts.items():
        examples = [change for change in changes.examples if change.kind == kind]
        if examples:
            OUT.print()
        for change in examples:
            facts = ": ".join(filter(None, (change.split, change.detail)))
            OUT.print(plain(f"{kind:<9}", _STYLES[kind]) + plain(f"{change.sample_id}  ") + plain(facts, "dim"))
            for value in change.values:
                OUT.print(plain(f"{'':<11}{value}"))
            if change.more:
                OUT.print(f"{'':<11}and {change.more:,} more", style="dim")
        if count > len(examples):
            OUT.print(f"{'':<9}and {count - len(examples):,} more, which --all lists", style="dim")


def show_removal(removed: Mapping[str, str], closing: str, *, dry_run: bool) -> None:
    for name, why in removed.items():
        OUT.print(plain("Would remove " if dry_run else "Removed ", "bold") + plain(f"{name}: {why}"))
    if not removed:
        OUT.print(plain(f"Nothing to remove. {closing}".strip()))


def show_erasure(
    sample: str, removed: Mapping[str, str], exports: Mapping[str, str], notes: Sequence[str], *, dry_run: bool
) -> None:
    if removed or not exports:
        show_removal(removed, f"No version holds {sample}.", dry_run=dry_run)
    for folder, what in exports.items():
        OUT.print(
            plain("Would erase it from " if dry_run else "Erased it from ", "bold") + plain(f"{near(folder)}: {what}")
        )
    if not dry_run:
        OUT.print("Removed the cached results, so the next build reads every source file.")
    for note in notes:
        OUT.print(plain("Note ", "yellow") + plain(note))


def remaining_copies(places: Mapping[str, str]) -> str | None:
    lines = "".join(f"\n  {near(place)}: {why}" for place, why in places.items())
    return f"the sample is not gone yet. A copy is, or may be, still in:{lines}" if places else None


def confirm_removal(removed: Mapping[str, str], exports: Mapping[str, str]) -> bool:
    for name, why in removed.items():
        ERR.print(plain("Will remove ", "bold") + plain(f"{name}: {why}"))
    for folder, why in exports.items():
        ERR.print(plain("Will erase it from ", "bold") + plain(f"{near(folder)}: {why}"))
    builds = f"{counted(len(removed), 'whole build')}, with all samples"
    what = builds if removed else "these files" if exports else "old object versions, and what killed exports staged"
    question = f"Remove {what}? This cannot be undone."
    with suppress(typer.Abort):
        return typer.confirm(question, err=True)
    return False


def erasure_refusal(kept: Mapping[str, str]) -> str | None:
    if not kept:
        return None
    lines = "".join(f"\n  {name}: {why}" for name, why in kept.items())
    return (
        f"nothing was removed, since the sample is, or may be, still in:{lines}\n"
        "Remove it from the source or name it in `exclude`, build, unpin what is pinned, and run this again. "
        "A damaged version goes by retention: see --keep-last."
    )


def _news(build: Build) -> str:
    summary = build.summary
    if summary is None:
        return "its summary is lost"
    failed = [gate for gate in summary.gates if not gate.passed]
    news = [str(summary.changes)] if summary.changes else []
    news += [f"{'waived' if gate.waived else 'failed'} {gate.name}" for gate in failed]
    if summary.error and all(gate.waived for gate in failed):
        news.append(summary.error.partition(". ")[0].partition("\n")[0])
    return "; ".join([*news, *(f"pinned as {name}" for name in build.pins)])
