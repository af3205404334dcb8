"""Writes a job: the images of some samples, written or withheld, with their labels and the text of each problem."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from shardsmith.browse.version import Sample, Version
from shardsmith.corrections.lines import as_outline
from shardsmith.corrections.objects import edges_of
from shardsmith.corrections.stored import sizes_of
from shardsmith.errors import ConfigError
from shardsmith.exports.marker import check_apart
from shardsmith.io import paths, storage
from shardsmith.labelling import cvat, label_studio
from shardsmith.labelling.pictures import Picture, picture_of
from shardsmith.labelling.sent import Label, Sent, Shown, as_text, file_name_for, remember
from shardsmith.model.samples import Object, RleMask, Status
from shardsmith.model.units import scaled
from shardsmith.model.vocabulary import is_background
from shardsmith.pictures.states import NoPictureError
from shardsmith.records import manifest
from shardsmith.strings.names import EXPORT_MARKER, is_hidden_or_system
from shardsmith.strings.text import counted, quoted, some
from shardsmith.versions.assessments import Assessments
from shardsmith.versions.filters import matching_ids
from shardsmith.versions.summary import Summary

TOOLS = {"cvat": cvat, "label-studio": label_studio}
MOST_IMAGES = 50_000


class Job(NamedTuple):
    splits: dict[str, int]
    notes: list[str]


def write_job(summary: Summary, tool: str, to: str, places: list[tuple[str, str]]) -> Job:
    """Writes a job for `tool` into the folder `to`. `places` has the part and the id of each sample."""
    version, assessments = Version(summary), Assessments.of(summary)
    check_apart(to, list(paths.owned_folders(assessments.out)))
    if storage.find(to) or not all(map(is_hidden_or_system, storage.children(to))):
        raise ConfigError(f"{to} is not empty, and a job there may have been worked on. Choose a new folder.")
    suspects, left_out, splits = assessments.suspects(), defaultdict[str, list[str]](list), Counter[str]()
    every_sent, every_shown, name = dict[str, Sent](), list[Shown](), paths.new_version_id(datetime.now(UTC))

    def images() -> Iterator[tuple[str, list[bytes]]]:
        for part, sample_id in places:
            sample = version.sample(part, sample_id)
            try:
                if sample.states.row["source_sha256"] in every_sent:
                    raise NoPictureError("A copy of the image is in the job, and a correction goes for every copy")
                picture = picture_of(sample, version)
            except NoPictureError as error:
                left_out[str(error)].append(sample_id)
                continue
            splits[sample.states.row["split"] or "in no split"] += 1
            every_sent[sample.states.row["source_sha256"]] = sent = _sent(name, sample, picture, summary)
            every_shown.append(shown := _shown(sent, sample, picture, suspects))
            yield f"images/{shown.file_name}", [picture.content]

    list(storage.write_all(to, images()))
    notes = [f"Left out {some(ids)}. {reason}." for reason, ids in left_out.items()]
    if not every_sent:
        raise ConfigError(" ".join(["No sample can be sent.", *notes]))
    labels = sorted({one.label for own in every_sent.values() for one in own.labels} - {""})
    classes = dict.fromkeys(map(as_text, [*(one.name for one in summary.classes), *labels]))
    files = TOOLS[tool].files(every_shown, list(classes), version.schema.task)
    remember(assessments.out, every_sent.values(), files.values())
    files[EXPORT_MARKER] = json.dumps({"format": tool, "dataset": summary.name, "version": summary.version}).encode()
    list(storage.write_all(to, ((path, [content]) for path, content in files.items())))
    return Job(dict(splits), notes + ["A job has no keypoints. They stay as they are."] * bool(summary.keypoints))


def chosen_samples(
    summary: Summary, named: Collection[str] | None, where: str | None, splits: Collection[str]
) -> list[tuple[str, str]]:
    """The part and the id of each sample that is named and passes the filters. A name may omit the source's name."""
    parts = sorted(manifest.parts_of(summary.folder, "samples"))
    passing = dict(matching_ids(summary, where, parts)) if where is not None else None
    found, unknown = [], set(named or ())
    for part in parts:
        wanted = None if passing is None else set(passing[part]["sample_id"].to_pylist() if part in passing else ())
        for row in manifest.read_rows(
            summary.folder, "samples", part, ["sample_id", "source_sha256", "split", "status"]
        ):
            keys = {row["sample_id"], row["sample_id"].partition("/")[2], row["source_sha256"]}
            unknown -= keys
            is_named = named is None or any(key in named for key in keys)
            if is_named and (wanted is None or row["sample_id"] in wanted) and (not splits or row["split"] in splits):
                found.append((row["status"] != Status.WRITTEN, part, row["sample_id"]))
    if unknown:
        raise ConfigError(f"--samples: version {summary.version} has no sample {some(map(quoted, sorted(unknown)))}.")
    if not 0 < len(found) <= MOST_IMAGES:
        raise ConfigError(f"That chooses {counted(len(found), 'sample')}, and a job has from 1 to {MOST_IMAGES:,}.")
    return [(part, sample_id) for _, part, sample_id in sorted(found)]  # Of two copies, the written one is sent.


def _sent(job: str, sample: Sample, picture: Picture, summary: Summary) -> Sent:
    row, has_mask = sample.states.row, summary.record_schema.task.has_class_mask
    source_size = sizes_of(row)[1] if summary.record_schema.task.has_geometry else picture.size
    scale = [source / side for source, side in zip(source_size, picture.size, strict=True)]
    items = (scaled(item, *scale) for item in picture.objects.values())
    grounds = (one.name for one in summary.classes if has_mask and (is_background(one.name) or one.name == "0"))
    return Sent(
        *(job, row["source_sha256"], row["sample_id"], str(summary.task), picture.size, source_size),
        labels=[Label(one.label, one.text, edges_of(one), as_outline(one.mask), one.corners) for one in items],
        background=next(grounds, ""),
        has_outlines=bool(summary.outlines or summary.masks or any(one.mask for one in picture.objects.values())),
        has_corners=summary.oriented,
    )


def _shown(sent: Sent, sample: Sample, picture: Picture, suspects: pa.Table) -> Shown:
    problems = list[tuple[str, set[int]]]()
    for one in sample.findings:
        rows = (row for row in sample.states.objects if one["location"] and row["location"] == one["location"])
        problems.append((f"{one['rule']}: {one['message']}".replace("`", ""), {row["object_index"] for row in rows}))
    for one in manifest.rows_for(suspects, [sent.sample_id]):
        name = f"{quoted(one['label'])}, " if one["label"] else ""
        problems.append((f"{one['rule']}: {name}{one['message']}", {one["object_index"]}))
    objects = [
        (_drawn(item), as_text("; ".join(text for text, meant in problems if at in meant)))
        for at, item in picture.objects.items()
        if not (sent.background and item.label == sent.background)
    ]
    text = as_text("\n".join(text for text, _ in problems))
    return Shown(file_name_for(sent, picture.extension), sent.size, text, objects)


def _drawn(item: Object) -> Object:
    """The object as the labelling tool gets it. A turned box becomes a polygon."""
    mask: tuple[tuple[float, ...] | RleMask, ...] = item.mask or ((item.corners,) if item.corners else ())
    return replace(
        item, label=as_text(item.label), text=as_text(item.text), mask=mask, box=item.box and item.box.ordered()
    )
