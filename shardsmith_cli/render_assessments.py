"""Prints audits and runs."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from shardsmith.report.wording import measure
from shardsmith.strings.text import counted
from shardsmith.versions.assessments import Audit, Measures, Run
from shardsmith_cli.console import OUT, plain
from shardsmith_cli.render import show_field, show_table

_WORST, _ROWS, _MEASURES = 10, 30, 4


def show_audit(audit: Audit, worst: Sequence[Mapping[str, Any]], out: str) -> None:
    OUT.print(plain("Audited ", "bold green") + plain(f"version {audit.version} with {audit.model}"))
    looked_at = f"{counted(audit.pictures, 'picture')} and {counted(audit.labels, 'label')}"
    show_field("Work", f"{looked_at}, with {counted(audit.embedded, 'new embedding')}")
    show_field("Suspects", _counts(audit.suspects) + f"; {sum(audit.new_suspects.values()):,} new" * bool(worst))
    for note in audit.notes:
        show_field("Note", note, "yellow")
    if worst:
        OUT.print()
        for one in worst[:_WORST]:
            which = "" if one["label"] is None else f", object {one['object_index']} ({one['label']})"
            OUT.print(plain(f"  {one['score']:.2f}  {one['sample_id']}{which}: {one['message']}"))
        OUT.print("\nThese are the model's guesses, and no label has been changed.")
    show_field("Look", shlex.join(["shardsmith", "browse", out]))


def show_run(run: Run, out: str) -> None:
    scored = f"{run.name} on {counted(run.images, 'image')} of {run.split}, version {run.version}"
    OUT.print(plain("Scored ", "bold green") + plain(scored))
    show_table(["measure", ""], ([name, measure(value)] for name, value in run.measures.items() if value is not None))
    _show_measures("class", run.classes)
    for field, values in run.fields.items():
        _show_measures(field, values)
    if mistakes := [one for one in run.confusion if one.label != one.predicted][:_WORST]:
        OUT.print()
        rows = ([one.label or "(nothing)", one.predicted or "(nothing)", f"{one.count:,}"] for one in mistakes)
        show_table(["labelled", "predicted", "count"], rows)
    OUT.print()
    show_field("Suspects", _counts(run.suspects))
    show_field("Look", shlex.join(["shardsmith", "browse", out]))


def show_runs(runs: Sequence[Run], *, by_class: bool) -> None:
    """Prints the runs, with one table for those that were scored on the same images and labels."""
    if not runs:
        OUT.print("There are no runs yet. Store one with `shardsmith evaluate`.")
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.split, run.split_digest), []).append(run)
    for (split, digest), group in groups.items():
        OUT.print(plain(f"{split}, {counted(group[0].images, 'image')}, digest {digest[:12]}", "bold"))
        names = list(group[0].measures)[:_MEASURES]
        rows = ([one.name, one.version, *(measure(one.measures.get(name)) for name in names)] for one in group)
        show_table(["run", "version", *names], rows)
        if by_class:
            OUT.print()
            main = next(iter(next(iter(group[0].classes.values()))))
            rows = (
                [name, *(measure(one.classes.get(name, {}).get(main)) for one in group)] for name in group[0].classes
            )
            show_table([f"{main} of the class", *(one.name for one in group)], rows)
        OUT.print()
    if len(groups) > 1:
        show_field(
            "Note", "Runs in different tables were scored on different data, so they cannot be compared.", "yellow"
        )


def _show_measures(title: str, rows: Mapping[str, Measures]) -> None:
    """Prints a table with each row's first few measures, and its last one, which is a count."""
    known = {name: found for name, found in rows.items() if next(iter(found.values())) is not None}
    if known:
        every = list(next(iter(known.values())))
        names = list(dict.fromkeys([*every[: _MEASURES - 1], every[-1]]))
        OUT.print()
        shown = itertools.islice(known.items(), _ROWS)
        show_table([title, *names], ([name, *(measure(found[one]) for one in names)] for name, found in shown))
    if len(known) > _ROWS:
        OUT.print(f"  --json has the other {len(known) - _ROWS:,}.")


def _counts(by_rule: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {rule}" for rule, count in by_rule.items()) or "none"
