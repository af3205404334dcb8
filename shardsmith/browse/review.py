"""Turns what a person decides about a sample into a line of the corrections, and tells which lines are pending."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

import xxhash
from msgspec import Struct
from msgspec.structs import astuple, replace

from shardsmith.browse.version import Sample, Version
from shardsmith.corrections import lines
from shardsmith.corrections.file import CorrectionsFile
from shardsmith.corrections.lines import APPLIED, DONE, Correction, Edges, Result, Verb
from shardsmith.corrections.objects import ObjectEditor, rounded
from shardsmith.corrections.stored import sizes_of, stored_objects
from shardsmith.errors import ConfigError, ShardsmithError
from shardsmith.model.samples import Action, Box, Status
from shardsmith.records import manifest
from shardsmith.rules.registry import RULES
from shardsmith.strings.text import quoted

PENDING = "pending"
_IN_A_TOOL = "Use your labelling tool for that: `shardsmith export --format cvat` writes a job"
_ALWAYS_NOTED = ("near-duplicate", "correction-stale")


class Decision(Struct, frozen=True, forbid_unknown_fields=True):
    """A reviewer's decision, as a page posts it."""

    version: str
    action: Verb | Literal["undo"]
    id: str = ""
    object: int | None = None  # Its index.
    label: str = ""  # A class, or a caption.
    box: Edges | None = None  # In pixels of the source's image.
    rule: str = ""
    note: str = ""
    line: str = ""  # The `name` of the line to undo.


class Line(NamedTuple):
    correction: Correction
    state: str  # `pending`, or the line's outcome in this version, or "" for a note.
    result: Result

    @property
    def name(self) -> str:
        return _name_of(self.correction)


class Reviewed(NamedTuple):
    """A sample with its pending lines applied."""

    editor: ObjectEditor
    lines: list[Line]
    is_undone: bool  # The version has a correction that the file no longer has.

    @property
    def pending(self) -> list[Line]:
        return [one for one in self.lines if one.state == PENDING]


class Review:
    def __init__(self, file: CorrectionsFile) -> None:
        self.file = file

    @property
    def fault(self) -> str:
        """Why the file cannot be read, if an edit has broken it."""
        try:
            self.file.lines()
        except ShardsmithError as error:
            return str(error)
        return ""

    def of(self, sample: Sample, version: Version) -> Reviewed:
        row, task = sample.states.row, version.schema.task
        editor = ObjectEditor(stored_objects(row, sample.states.objects), sizes_of(row)[1], task)
        built, found = defaultdict(list), []
        for entry in lines.in_manifest(row["corrections"]):
            built[entry["key"]].append(Result(entry["outcome"], entry.get("reason", ""), entry.get("object_index")))
        for line in (one for one in self.file.lines().values() if one.image == row["source_sha256"]):
            if line.action == "note":
                found.append(Line(line, "", editor.apply(line)))
            elif built[line.key]:
                found.append(Line(line, built[line.key][0].outcome, built[line.key].pop(0)))
            else:
                found.append(Line(line, PENDING, Result(APPLIED) if task.has_class_mask else editor.apply(line)))
        return Reviewed(editor, found, any(built.values()))

    def on_page(self, version: Version, places: Iterable[tuple[str, str]]) -> dict[str, list[Line]]:
        """The pending lines and the notes of some samples, by id."""
        images, by_part, found = {one.image for one in self.file.lines().values()}, defaultdict(list), {}
        for part, sample_id in places if images else ():
            by_part[part].append(sample_id)
        for part, sample_ids in by_part.items():
            for row in manifest.rows_for(version.table("samples", part), sample_ids):
                if row["source_sha256"] in images:
                    own = self.of(version.sample(part, row["sample_id"]), version).lines
                    found[row["sample_id"]] = [one for one in own if one.state in (PENDING, "")]
        return found

    def save(self, decision: Decision, sample: Sample, version: Version) -> Line:
        with self.file.locked():
            reviewed = self.of(sample, version)
            try:
                line = lines.checked(_line_for(decision, sample, reviewed, version), self.file.limits)
            except ValueError as error:
                raise ConfigError(f"That was not saved: {error}.") from error
            if line.action in ("exclude", "accept", "note") and any(one.correction == line for one in reviewed.lines):
                raise ConfigError("That has been saved already.")
            if (result := reviewed.editor.apply(line)).outcome != APPLIED:
                raise ConfigError(
                    f"That was not saved: {'it is so already' if result.outcome == DONE else result.reason}."
                )
            self.file.append([line])
        return Line(line, "" if line.action == "note" else PENDING, result)

    def undo(self, name: str) -> Correction:
        with self.file.locked():
            if not (line := next((one for one in self.file.lines().values() if _name_of(one) == name), None)):
                raise ConfigError(f"That line is no longer in {self.file.path.name}.")
            self.file.remove(line)
        return line


def _line_for(decision: Decision, sample: Sample, reviewed: Reviewed, version: Version) -> Correction:
    assert decision.action != "undo"
    row, editor, at = sample.states.row, reviewed.editor, decision.object
    if not row["source_sha256"]:
        raise ValueError("the build has not opened this image, and a correction finds its image by content")
    line = Correction(image=row["source_sha256"], sample_id=row["sample_id"], action=decision.action)
    line = replace(line, note=decision.note.strip()[:2000])
    if decision.action == "exclude":
        return line
    is_repeated = decision.rule == "box-duplicate" and decision.action == "accept"  # A repeated box counts as removed.
    if at is not None and not (
        0 <= at < len(editor.objects) and (is_repeated or "remove" not in editor.objects[at].correction)
    ):
        raise ValueError("the object has been removed")
    if at is not None and decision.action != "add":
        line = replace(line, object=editor.target(at))
    if decision.action == "note":
        if not line.note:
            raise ValueError("the note is empty")
        return line
    if decision.action == "accept":
        _check_acceptable(decision.rule)
        return replace(line, rule=decision.rule, box=decision.box)
    _check_editable(decision, sample, reviewed, version)
    if decision.action in ("relabel", "add"):
        line = replace(line, **{"label" if version.schema.task.has_classes else "text": decision.label})
    if decision.action in ("move", "add") and decision.box:
        line = replace(line, box=rounded(astuple(Box(*decision.box).ordered().clipped(sizes_of(row)[1]))))
    if decision.action in ("add", "remove") and version.schema.task.has_boxes:
        line = replace(line, count=editor.count(line.object.label if line.object else line.label))
    return line


def _check_acceptable(rule: str) -> None:
    if rule in RULES and (
        RULES[rule].action not in (Action.NOTED, Action.REPAIRED, Action.DROPPED) or rule in _ALWAYS_NOTED
    ):
        raise ValueError(f"{rule} cannot be accepted. Mend the sample, or exclude it")


def _check_editable(decision: Decision, sample: Sample, reviewed: Reviewed, version: Version) -> None:
    summary, task = version.summary, version.schema.task
    has_outline = decision.object is not None and bool(reviewed.editor.objects[decision.object].mask)
    if reviewed.is_undone:
        raise ValueError("a correction of this sample has been undone. Build first, so that the page has its labels")
    if sample.states.row["status"] == Status.SKIPPED:
        raise ValueError("the sample is skipped")
    if task.has_class_mask or (decision.action == "add" and summary.masks):
        raise ValueError(f"masks are not drawn here. {_IN_A_TOOL}")
    if decision.action == "move" and (has_outline or summary.oriented):
        raise ValueError(f"outlines and turned boxes are not drawn here. {_IN_A_TOOL}")
    if decision.action != "add" and decision.object is None:
        raise ValueError("choose an object first")
    if decision.action in ("relabel", "add") and task.has_classes and decision.label not in version.schema.class_ids:
        raise ValueError(f"{quoted(decision.label)} is not a class")


def _name_of(line: Correction) -> str:
    return xxhash.xxh3_64_hexdigest(lines.encoded(line))
