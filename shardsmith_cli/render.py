"""Summaries and reports, as a person reads them."""

import os
import shlex
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shardsmith.config.command import allowing
from shardsmith.io.paths import VersionFolder
from shardsmith.model.samples import Action, File
from shardsmith.rules.base import Rule
from shardsmith.strings.text import counted, file_size, place_of, some
from shardsmith.tasks.registry import task_named
from shardsmith.verify.spec import VerifyResult
from shardsmith.versions.summary import RuleCount, Summary
from shardsmith_cli.console import OUT, plain

if TYPE_CHECKING:  # It loads the image libraries, which `info` has no use for.
    from shardsmith.health.identify import Identity

_CLASSES_SHOWN = 30
_ACTION_STYLES = {
    Action.QUARANTINED: "red",
    Action.DUPLICATE: "red",
    Action.SKIPPED: "yellow",
    Action.DROPPED: "yellow",
    Action.REPAIRED: "green",
    Action.NOTED: "cyan",
}


def show_build(summary: Summary, out: str) -> None:
    if summary.status in ("unchanged", "held"):
        _show_standing(summary)
        _show_new_suspects(summary)
        return
    _show_sources(summary)
    if summary.path is None:
        return
    _show_inputs(summary)
    _show_labels(summary)
    _show_findings(summary.rules)
    _show_notes(summary)
    OUT.print()
    if summary.changes:
        show_field("Changes", f"{summary.changes}, since {summary.changes.since}")
        show_field("Work", _work(summary))
        OUT.print()
    folder = VersionFolder(near(summary.path))
    if summary.status != "published":
        show_field("Report", folder.report)
        show_field("Findings", f"{folder.table('findings')}/")
        show_field("Summary", folder.summary)
        show_field("Look", shlex.join(["shardsmith", "browse", f"{near(out)}@{summary.version}"]))
        if summary.changes:
            show_field("Next", shlex.join(["shardsmith", "diff", f"{near(out)}@{summary.version}"]))
        return
    OUT.print(
        plain("Published ", "bold green") + plain(f"{summary.name}, verified with TensorFlow, in {summary.seconds:g} s")
    )
    _show_splits(summary)
    OUT.print()
    _show_new_suspects(summary)
    show_field("Version", summary.version or "")
    show_field("Folder", f"{folder.uri}/")
    show_field("Report", folder.report)
    show_field("Look", shlex.join(["shardsmith", "browse", near(out)]))
    split = "train" if "train" in summary.splits else next(iter(summary.splits))
    show_field("Next", shlex.join(["shardsmith", "path", near(out), "--split", split]))


def show_refusal(summary: Summary) -> None:
    """Prints examples for each gate that has failed, and the command that waives them all."""
    failed = [gate for gate in summary.gates if not gate.passed and not gate.waived]
    if failed and (command := allowing(gate.name for gate in failed)):
        show_field("Accept", command)
    for gate in (gate for gate in failed if gate.examples):
        OUT.print()
        OUT.print(plain(gate.name, "bold") + plain(", for example:"))
        for one in gate.examples[:3]:
            OUT.print(plain(f"  {one.sample_id}  ") + plain(one.message, "dim"))


def show_check(summary: Summary, every_finding: Iterable[dict[str, str | None]] | None) -> None:
    _show_sources(summary)
    _show_inputs(summary)
    show_field("Splits", ", ".join(f"{count:,} {split}" for split, count in summary.splits.items()) or "none")
    _show_labels(summary)
    if every_finding is None:
        _show_findings(summary.rules)
    for row in every_finding or ():
        OUT.print(plain(f"{place_of(row['file'] or '', row['location'] or '')}  {row['rule']}  {row['message']}"))
    _show_notes(summary)
    OUT.print()
    for gate in summary.gates:
        verdict = ("passed", "green") if gate.passed else ("waived", "yellow") if gate.waived else ("failed", "red")
        show_field(verdict[0], f"{gate.name}: {gate.figures}", verdict[1])
    show_refusal(summary)
    total = sum(summary.findings.values())
    more = (
        " --all lists each one."
        if every_finding is None and any(one.count > len(one.examples) for one in summary.rules)
        else ""
    )
    OUT.print()
    OUT.print(
        f"{counted(total, 'finding')}.{more} `shardsmith explain RULE` says what to do." if total else "No findings."
    )


def show_identity(file: File, identity: "Identity") -> None:
    OUT.print(plain(f"{file.path}: ") + plain(identity.kind, "bold") + plain(f", {file_size(file.size)}"))
    for fact in identity.facts:
        OUT.print(plain(f"  {fact}"))
    for number, record in enumerate(identity.records or (), 1):
        OUT.print(f"\nRecord {number}", style="bold")
        width = max(map(len, record), default=0)
        for key, values in record.items():
            OUT.print(plain(f"  {key:<{width}}  ", "dim") + plain(", ".join(map(str, values))))
    if identity.advice:
        OUT.print()
        OUT.print(plain(identity.advice, "yellow"))


def show_rules(rules: Sequence[Rule]) -> None:
    width = max(len(rule.name) for rule in rules)
    for rule in rules:
        action = plain(f"{rule.action:<13}", _ACTION_STYLES[rule.action])
        OUT.print(plain(f"{rule.name:<{width}}  ", "bold") + action + plain(rule.summary))


def show_rule(rule: Rule) -> None:
    OUT.print(plain(rule.name, "bold") + plain(f"  {rule.action}", _ACTION_STYLES[rule.action]))
    for paragraph in (*rule.page.split("\n\n"), f"In the config's `rules:` it may be {' or '.join(rule.choices)}."):
        OUT.print("\n" + textwrap.fill(paragraph, min(OUT.width, 100), break_on_hyphens=False))


def show_info(summary: Summary, batch_size: int | None) -> None:
    show_field("Dataset", f"{summary.name} ({summary.task})")
    show_field("Version", summary.version or "")
    show_field("Folder", f"{near(summary.path or '')}/")
    _show_inputs(summary)
    show_field("Findings", ", ".join(f"{count:,} {rule}" for rule, count in summary.findings.items()) or "none")
    if waived := [gate.name for gate in summary.gates if gate.waived]:
        show_field("Waived", ", ".join(waived), "yellow")
    OUT.print()
    _show_splits(summary)
    OUT.print()
    if batch_size:
        steps = [
            (split, *(f"{count:,}" for count in one.values())) for split, one in batches(summary, batch_size).items()
        ]
        show_table((f"batches of {batch_size:,}", "full", "remainder", "steps (keep or pad)"), steps)
        OUT.print()
    rows = [
        (one.name, str(one.id), *(f"{one.objects.get(split, 0):,}" for split in summary.splits))
        for one in summary.classes[:_CLASSES_SHOWN]
    ]
    if rows:
        show_table(("class", "id", *summary.splits), rows)
    if len(summary.classes) > _CLASSES_SHOWN:
        OUT.print(f"  and {len(summary.classes) - _CLASSES_SHOWN:,} more, which --json lists")
    _show_labelled(summary)
    if summary.fields:
        OUT.print()
        rows = [
            (
                one.name[:60],
                one.of,
                one.type,
                f"{one.distinct:,}",
                *(f"{one.counts.get(split, 0):,}" for split in summary.splits),
            )
            for one in summary.fields
        ]
        show_table(("field", "of", "type", "values", *summary.splits), rows)


def _show_labels(summary: Summary) -> None:
    if counts := summary.corrections:
        words = {"applied": "applied", "done": "already in the source", "stale": "stale"}
        listed = ", ".join(f"{counts[name]:,} {word}" for name, word in words.items() if counts[name])
        show_field("Corrected", listed or "nothing")
    if summary.texts:
        show_field("Captions", f"{sum(summary.texts.values()):,}")
    else:
        show_field("Classes", some((one.name for one in summary.classes), 10) or "none")
    if summary.fields:
        show_field("Fields", some(dict.fromkeys(one.name[:60] for one in summary.fields), 10))
    _show_labelled(summary)


def _show_labelled(summary: Summary) -> None:
    """Prints the classes that some source does not label, with each source's count of objects."""
    if not summary.is_partly_labelled:
        return
    labelled = {name: set(ids) for name, ids in summary.labelled.items()}
    partly = [one for one in summary.classes if not all(one.id in ids for ids in labelled.values())]
    rows = [
        (
            one.name,
            *(
                f"{source.objects.get(one.name, 0):,}" if one.id in labelled[source.name] else "not labelled"
                for source in summary.sources
            ),
        )
        for one in partly[:_CLASSES_SHOWN]
    ]
    OUT.print()
    show_table(("class", *labelled), rows)
    more = f" The summary has {len(partly) - len(rows):,} more." * (len(partly) > len(rows))
    OUT.print(f"  The loaders give `labelled`, so that a loss can leave out what a source does not label.{more}")


def batches(summary: Summary, size: int) -> dict[str, dict[str, int]]:
    return {
        split: {"full_batches": records // size, "remainder": records % size, "steps": -(-records // size)}
        for split, records in summary.splits.items()
    }


def show_report(summary: Summary, report: VerifyResult) -> None:
    for problem in report.problems:
        OUT.print(plain(str(problem)))
    if report.problem_count > len(report.problems):
        OUT.print(f"and {report.problem_count - len(report.problems):,} more")
    if not report.problem_count:
        records, shards = (
            counted(sum(report.records.values()), "record"),
            counted(sum(summary.shards.values()), "shard"),
        )
        facts = (
            f"version {summary.version}: TensorFlow read {records} in {shards}, and decoded {report.decoded:,} of them."
        )
        OUT.print(plain("Valid ", "bold green") + plain(facts))


def _show_new_suspects(summary: Summary) -> None:
    if summary.new_suspects is not None:
        show_field(
            "Suspects", ", ".join(f"{count:,} new {rule}" for rule, count in summary.new_suspects.items()) or "none new"
        )


def _show_standing(summary: Summary) -> None:
    if summary.status == "held":
        OUT.print(plain("Held ", "bold yellow") + plain(f"{summary.name}, so nothing was built"))
    else:
        OUT.print(plain("Unchanged ", "bold green") + plain(f"{summary.name}: same sources, same settings"))
    show_field("Version", summary.version or "")
    show_field("Folder", f"{near(summary.path or '')}/")
    for note in summary.notes:
        show_field("Note", note, "yellow")


def _work(summary: Summary) -> str:
    work = summary.work
    shards = f"{counted(work.shards_written, 'shard')} written, {work.shards_reused:,} reused"
    return f"{counted(work.source_files_opened, 'source file')} opened; {shards}"


def _show_sources(summary: Summary) -> None:
    for source in summary.sources:
        show_field("Source", f"{near(source.path)}: {source.layout}")


def _show_notes(summary: Summary) -> None:
    is_build = summary.path is not None
    notes = [
        *summary.notes,
        *(f"{gate.name} was waived: {gate.message}" for gate in summary.gates if gate.waived and is_build),
    ]
    if notes:
        OUT.print()
    for note in notes:
        show_field("Note", note, "yellow")


def _show_inputs(summary: Summary) -> None:
    statuses = ", ".join(f"{count:,} {status}" for status, count in summary.samples.items() if count)
    show_field("Inputs", f"{counted(sum(summary.samples.values()), 'sample')}: {statuses}")


def _show_splits(summary: Summary) -> None:
    has_objects, objects = task_named(summary.task).has_boxes or summary.texts, summary.objects_by_split
    rows = [
        (
            split,
            f"{records:,}",
            *([f"{objects[split]:,}"] if has_objects else []),
            f"{summary.shards[split]:,}",
            file_size(summary.shard_bytes[split]),
        )
        for split, records in summary.splits.items()
    ]
    show_table(
        ("split", "records", *(["captions" if summary.texts else "objects"] if has_objects else []), "shards", "size"),
        rows,
    )


def _show_findings(rules: Sequence[RuleCount]) -> None:
    for action, style in _ACTION_STYLES.items():
        for rule in (rule for rule in rules if rule.action == action):
            OUT.print()
            OUT.print(plain(rule.rule, "bold") + plain(f"  {rule.count:,} {_done(action)}", style))
            for example in rule.examples:
                OUT.print(plain(f"  {place_of(example.file, example.location)}  ") + plain(example.message, "dim"))
            if rule.count > len(rule.examples):
                OUT.print(plain(f"  and {rule.count - len(rule.examples):,} more", "dim"))


def _done(action: Action) -> str:
    return "withheld" if action is Action.DUPLICATE else action.value


def show_field(name: str, value: str, style: str = "bold") -> None:
    OUT.print(Text.assemble((f"{name:<10}", style), plain(value)))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for number, heading in enumerate(headings):
        table.add_column(plain(heading), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    OUT.print(Padding(table, (0, 0, 0, 2), expand=False))


def near(path: str) -> str:
    """The path relative to the working folder if it lies below it, and otherwise unchanged."""
    return path.removeprefix(os.getcwd().rstrip("/") + "/") if os.getcwd() != "/" else path
