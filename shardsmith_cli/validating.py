"""Runs `validate` on a published version or on another tool's records, and shows the result."""

import posixpath
import shlex

import msgspec

from beam_jobs.progress import Progress
from flows import stages
from shardsmith.errors import ConfigError, DataError
from shardsmith.io import storage
from shardsmith.model.samples import File
from shardsmith.records import damage
from shardsmith.strings.names import before_wildcard
from shardsmith.strings.text import counted
from shardsmith.tfrecord import label_maps
from shardsmith.verify import foreign
from shardsmith.verify.spec import VerifyResult
from shardsmith.versions.integrity import CATALOG_CURE, catalog_disagreement
from shardsmith.versions.opening import is_output, open_version
from shardsmith.versions.summary import Summary
from shardsmith_cli.console import OUT, plain, print_json
from shardsmith_cli.progress import progress_display
from shardsmith_cli.render import near, show_report

_SHOWN_PER_RULE = 100
_CATALOG = "catalog.json"


def validate_and_show(path: str, label_map: str | None, *, deep: bool, as_json: bool) -> str | None:
    """Validates and shows the result. Returns the reason why the records are not fit to train on, or None."""
    if label_map is not None:
        label_map = storage.resolve(label_map)
        if storage.find(label_map) is None:
            raise ConfigError(f"--label-map: there is no file {label_map}.")
        try:
            label_maps.read(label_map)
        except DataError as error:
            raise ConfigError(f"--label-map: {error}") from error
    if is_output(path):
        return _version(open_version(path), label_map, deep, as_json)
    if not (files := foreign.record_files(storage.resolve(path))):
        raise ConfigError(
            f"{path} holds neither a published version nor TFRecords. `shardsmith inspect` says what a file is."
        )
    return _records(path, files, label_map, as_json)


def _version(summary: Summary, label_map: str | None, deep: bool, as_json: bool) -> str | None:
    with progress_display() as watcher, stages.watching(watcher):
        report = stages.validate(summary, deep=deep)
    damaged = report.faulty_shards.union(problem.file for problem in report.problems)
    next_steps = {damage.report(summary.folder.file(name)) for name in damaged}
    if fault := catalog_disagreement(summary):
        report.add_problem(_CATALOG, fault)
    if label_map:
        _compare(summary, label_map, report)
    if as_json:
        print_json(
            {
                "valid": not report.problem_count,
                "version": summary.version,
                "path": summary.path,
                "records": sum(report.records.values()),
                "decoded": report.decoded,
                "problem_count": report.problem_count,
                "problems": msgspec.to_builtins(report.problems),
            }
        )
    else:
        show_report(summary, report)
    if report.problem_count:
        cure = " ".join([_cure(report, label_map), *sorted(next_steps)[:1]])
        return f"version {summary.version} has {counted(report.problem_count, 'problem')}. {cure}"
    return None


def _cure(report: VerifyResult, label_map: str | None) -> str:
    files = {problem.file for problem in report.problems}
    cures = ["Do not train on it as it is."]
    if _CATALOG in files:
        cures.append(CATALOG_CURE)
    if label_map and near(label_map) in files:
        cures.append("Give the trainer the version's own label_map.pbtxt.")
    return " ".join(cures)


def _compare(summary: Summary, label_map: str, report: VerifyResult) -> None:
    first = min((one.id for one in summary.classes), default=0)
    listed = label_maps.by_id(label_maps.read(label_map), first)
    for one in summary.classes:
        if one.objects and listed.get(one.id) != one.name:
            there = f"has {listed[one.id]!r}" if one.id in listed else "has nothing"
            report.add_problem(
                near(label_map), f"class id {one.id} is {one.name!r} in the records, and this map {there}"
            )


def _records(path: str, files: list[File], label_map: str | None, as_json: bool) -> str | None:
    beside = label_maps.beside(files[0].uri, [file.uri for file in files])
    with progress_display() as watcher:
        audit = foreign.audit(
            files,
            label_map or (beside.uri if beside else None),
            lambda count: watcher(Progress("Reading records", count)),
        )
    command = _mend_command(path, files, label_map, bool(audit.without_pixels)) if audit.problem_count else None
    if as_json:
        print_json({"valid": not audit.problem_count, **msgspec.to_builtins(audit), "mend": command})
    else:
        _show(audit, command)
    return f"{path} has {counted(audit.problem_count, 'problem')}." if audit.problem_count else None


def _mend_command(path: str, files: list[File], label_map: str | None, needs_images: bool) -> str:
    uri = storage.resolve(path)
    is_glob = not storage.find(uri) and not storage.is_folder(uri)
    source = [near(before_wildcard(uri)), "--annotations", path] if is_glob else [path]
    if label_map:  # For records that have ids and no names.
        source += [*([] if is_glob else ["--annotations", path]), "--annotations", near(label_map)]
    stem = posixpath.basename(uri if len(files) > 1 and not is_glob else files[0].uri).partition(".")[0] or "records"
    images = ["--images", "IMAGE_FOLDER"] if needs_images else []
    # Records with many faults would trip the gates, and the user has just seen what those are.
    return shlex.join(
        ["shardsmith", "build", *source, "--format", "tfrecord", *images, "--out", f"{stem}-mended", "--force"]
    )


def _show(audit: foreign.Audit, command: str | None) -> None:
    for rule, count in audit.findings.items():
        OUT.print(plain(rule, "bold") + plain(f"  {count:,}", "red"))
        problems = [problem for problem in audit.problems if problem.rule == rule][:_SHOWN_PER_RULE]
        for problem in problems:
            place = (
                problem.file
                + f", record {problem.record}" * bool(problem.record)
                + f" ({problem.image})" * bool(problem.image)
            )
            OUT.print(plain(f"  {place}  ") + plain(problem.message, "dim"))
        if count > len(problems):
            OUT.print(plain(f"  and {count - len(problems):,} more, which --json lists", "dim"))
        OUT.print()
    against = f"the label map {near(audit.label_map)}" if audit.label_map else "no label map; --label-map gives one"
    read = f"{counted(audit.records, 'record')} in {counted(len(audit.files), 'file')}, with {against}."
    OUT.print(plain(f"Read {read}") if command else plain("Valid ", "bold green") + plain(read))
    if command:
        OUT.print("This writes a copy with the boxes and ids mended, and without what cannot be:")
        OUT.print(plain(f"  {command}", "bold"))
