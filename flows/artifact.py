"""A build's summary as Markdown, for Prefect's UI."""

import re
from collections.abc import Iterable, Iterator, Sequence

from shardsmith.strings.text import counted, place_of, printable
from shardsmith.versions.summary import Changes, Summary

_CLASSES_SHOWN = 30


def markdown_of(summary: Summary) -> str:
    sections = [_outcome(summary), _counts(summary), _findings(summary), _gates(summary), _changes(summary.changes)]
    return "\n\n".join(block for section in sections for block in section if block) + "\n"


def one_line(text: str) -> str:
    return printable(text.replace("\n", " "))


def _code(text: str) -> str:
    """The user's text as a code span. Escaping is not enough, since the UI turns even an escaped URL into a link.

    A `|` ends a table's cell even inside a code span, so the user's text goes in lists.
    """
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {one_line(text)} {fence}"


def _outcome(summary: Summary) -> Iterator[str]:
    yield f"# {summary.status.capitalize()}: {_code(summary.name or '')}"
    yield from map(_code, filter(None, (summary.error or "").split("\n")))
    facts = [("Version", summary.version), ("Folder", summary.path), *(("Note", note) for note in summary.notes)]
    yield _list(f"{name}: {_code(value)}" for name, value in facts if value)


def _counts(summary: Summary) -> Iterator[str]:
    if not any(summary.samples.values()):
        return
    yield "## Counts"
    yield _table(("Samples", "Count"), ((status, f"{count:,}") for status, count in summary.samples.items()))
    yield _list(f"Split {_code(split)}: {counted(count, 'record')}" for split, count in summary.splits.items())
    shown = summary.classes[:_CLASSES_SHOWN]
    classes = [f"{_code(one.name)} {sum(one.objects.values()):,}" for one in shown]
    if classes:
        yield "Objects by class: " + ", ".join([*classes, *_more(len(summary.classes) - len(shown))])
    work = summary.work
    yield (
        f"This run opened {counted(work.source_files_opened, 'source file')}, "
        f"wrote {counted(work.shards_written, 'shard')} and reused {work.shards_reused:,}."
    )


def _findings(summary: Summary) -> Iterator[str]:
    if summary.rules:
        yield "## Findings"
    for rule in summary.rules:
        yield f"**{rule.rule}**: {rule.count:,} {rule.action}"
        examples = [f"{_code(place_of(one.file, one.location))} {_code(one.message)}" for one in rule.examples]
        yield _list([*examples, *_more(rule.count - len(examples))])


def _gates(summary: Summary) -> Iterator[str]:
    if not summary.gates:
        return
    yield "## Gates"
    rows = (
        (gate.name, "passed" if gate.passed else "**waived**" if gate.waived else "**failed**", gate.figures)
        for gate in summary.gates
    )
    yield _table(("Gate", "Verdict", "Measured"), rows)
    yield _list(f"{gate.name}: {_code(gate.message)}" for gate in summary.gates if gate.waived)


def _changes(changes: Changes | None) -> Iterator[str]:
    if changes is None:
        return
    yield "## Changes"
    yield f"Since {_code(changes.since)}: {changes}."
    yield _list(
        f"{one.kind} {_code(one.sample_id)} in {_code(one.split)}" + (f": {_code(one.detail)}" if one.detail else "")
        for one in changes.examples
    )


def _more(count: int) -> list[str]:
    return [f"and {count:,} more"] if count > 0 else []


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
