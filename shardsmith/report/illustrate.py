"""Makes the report's pictures: from the shards, and for a withheld sample from its source."""

import hashlib
import itertools
import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import astuple, replace

from shardsmith import storage
from shardsmith.errors import DamagedFileError, DataError, MissingFileError, SourceChangedError, StorageError
from shardsmith.images import pixels
from shardsmith.images.fetch import read_image
from shardsmith.paths import WITHHELD
from shardsmith.pictures.scene import Scene
from shardsmith.pictures.states import Caps, NoPictureError, SampleStates, of_record
from shardsmith.pipeline.counts import WriteCounts
from shardsmith.pipeline.plan import Plan
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.write import record_schema
from shardsmith.records import manifest
from shardsmith.records.lookup import find_record
from shardsmith.records.manifest import EDGES
from shardsmith.report.material import Case, ReportContent
from shardsmith.report.survey import MOST_MARKS, PicturedFinding, Survey
from shardsmith.samples import FLAGS, Action, CheckedSample, File, Pixels, Status, Values
from shardsmith.scratch import save_result
from shardsmith.tasks.base import Schema
from shardsmith.versions.differences import differences

_CAPS = Caps(480, 24_000, MOST_MARKS)
_MOST_DIFFERENCES = 6


def save_content(survey: Survey, plan: Plan, spec: BuildSpec) -> WriteCounts:
    def gallery_scene(sample_id: str) -> Scene | None:
        found = _record(sample_id, plan, spec)
        with pixels.DECODING:
            return of_record(found[1], found[0], record_schema(plan, spec), _CAPS) if found else None

    opened: set[str] = set()
    remote = spec.is_remote
    cases = list(
        storage.read_ahead(
            lambda one: _case(one, plan, spec, opened),
            survey.pictured,
            remote=remote,
            size=lambda one: one.sample.image_bytes,
        )
    )
    gallery = storage.read_ahead(lambda one: gallery_scene(one.sample_id), survey.gallery, remote=remote)
    save_result(
        ReportContent(survey.figures, survey.findings, cases, [one for one in gallery if one and one.image]),
        spec.scratch,
    )
    return WriteCounts(files_opened=len(opened))


def _case(pictured: PicturedFinding, plan: Plan, spec: BuildSpec, opened: set[str]) -> Case:
    finding, sample = pictured
    row = manifest.as_dict("samples", manifest.sample_row(sample, None, spec.rules.output))
    row["repair"] = sample.repair
    objects = [manifest.as_dict("objects", one) for one in manifest.object_rows(sample, plan.class_ids)]
    found, schema = (
        _record(sample.id, plan, spec) if sample.status is Status.WRITTEN else None,
        record_schema(plan, spec),
    )
    twin = _record(finding.twin, plan, spec) if finding.twin else None
    states = SampleStates(row, objects, schema, lambda: found and found[1], lambda: _source_image(sample, spec, opened))
    subjects = [one for one in objects if finding.location and one["location"] == finding.location]
    with pixels.DECODING:
        scene = states.current(_CAPS)
        if twin:
            scenes = [scene, of_record(twin[1], twin[0], schema, _CAPS)]
            is_copy = twin[1]["image/key/sha256"] == (
                found[1]["image/key/sha256"] if found else [sample.facts.sha256.encode()]
            )
            return Case(finding, scenes, _differences(sample, twin[1], schema) if is_copy else [])
        if (states.is_image_repaired and finding.rule.startswith("image-") and finding.action is Action.REPAIRED) or (
            found and finding.rule == "label-variant"
        ):
            return Case(finding, [states.before(scene, _CAPS, subjects), replace(scene, title="As written")])
    subjects = objects if finding.rule == "size-mismatch" else subjects
    return Case(finding, [states.with_subjects(scene, subjects) if subjects and schema.task.has_boxes else scene])


def _differences(sample: CheckedSample, twin: Values, schema: Schema) -> list[str]:
    """How the labels of a copy differ from those of the record that has the same image."""
    if len(twin[schema.class_id.key]) >= MOST_MARKS:
        return []
    boxes = list(zip(*schema.columns("boxes", twin), strict=True))

    def row(label: str, box: Iterable[float]) -> dict[str, Any]:
        edges: list[Any] = [round(edge, 1) for edge in box] or [None] * 4
        return {"label": label, "area": None, **dict.fromkeys(FLAGS), **dict(zip(EDGES, edges, strict=True))}

    ours = [row(item.label, astuple(item.box) if item.box else ()) for item in sample.kept_objects]
    theirs = [
        row(name.decode(), map(operator.mul, boxes[at] if boxes else (), sample.size * 2))
        for at, name in enumerate(twin[schema.class_name.key])
    ]
    return list(map(str, itertools.islice(differences(ours, theirs), _MOST_DIFFERENCES)))


def _record(sample_id: str, plan: Plan, spec: BuildSpec) -> tuple[str, Values] | None:
    for split, groups in plan.groups.items():
        # A planned split may end up with no record. Verification reports any other fault.
        with suppress(DataError, DamagedFileError, MissingFileError):
            if split != WITHHELD and (found := find_record(spec.folder, {split: groups}, plan.seed, sample_id)):
                return found
    return None


def _source_image(sample: CheckedSample, spec: BuildSpec, opened: set[str]) -> bytes:
    image, settings = sample.image, spec.rules
    if image is None or not 0 < image.size <= settings.limits.image_bytes or sample.facts.excess:
        raise NoPictureError("The file is empty" if image and not image.size else "The image is too large to show")
    if isinstance(image, Pixels):
        return pixels.as_png(image)
    try:
        content = read_image(image, spec.sources[sample.source].layout.source.encoding, settings.limits)
    except (StorageError, SourceChangedError) as error:  # The build did not need the image.
        raise NoPictureError("The image could not be read") from error
    if isinstance(image, File) and (image.cached_facts or not sample.facts.sha256):
        opened.add(sample.id)
    if hashlib.sha256(content).hexdigest() in settings.exclude:
        raise NoPictureError("An image that `exclude` names is not shown")
    return content
