"""Makes the report's pictures: from the shards, and from the source for a withheld sample or a refused build."""

import hashlib
import itertools
import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import astuple, replace

from shardsmith.errors import DamagedFileError, DataError, MissingFileError, SourceChangedError, StorageError
from shardsmith.examine.cache import CachedFile
from shardsmith.images import pixels
from shardsmith.images.fetch import read_image
from shardsmith.io import storage
from shardsmith.io.scratch import save_result
from shardsmith.model.samples import FLAGS, Action, CheckedSample, File, Pixels, Status, Values
from shardsmith.pictures.scene import Scene
from shardsmith.pictures.states import Caps, NoPictureError, SampleStates, of_record
from shardsmith.records import manifest
from shardsmith.records.lookup import find_record
from shardsmith.records.manifest import EDGES
from shardsmith.report.material import MOST_MARKS, Case, Figures, ListedFinding, ReportContent
from shardsmith.tasks.base import Schema
from shardsmith.tfrecord.reading import values_of
from shardsmith.versions.differences import differences
from shardsmith.write.records import encode, image_from_source
from shardsmith.write.samples import as_decided, fetch
from shardsmith.write.spec import WriteSpec

_CAPS = Caps(480, 24_000, MOST_MARKS)
_MOST_DIFFERENCES = 6


class Illustrator:
    def __init__(self, spec: WriteSpec) -> None:
        self._spec, self._build, self._plan, self._schema = spec, spec.build, spec.plan, spec.plan.schema
        self._opened: set[str] = set()

    def save_content(self, figures: Figures) -> int:
        """Returns the number of source files that only the pictures have needed."""
        shown, remote = self._plan.shown, self._build.is_remote
        cases = list(storage.read_ahead(self._case, shown.pictured, remote=remote))
        gallery = [one for one in storage.read_ahead(self._scene, shown.gallery, remote=remote) if one and one.image]
        scenes = storage.read_ahead(self._scene, shown.examples, remote=remote)
        examples = {name: scene for name, scene in zip(shown.examples, scenes, strict=True) if scene}
        save_result(ReportContent(figures, shown.findings, cases, gallery, examples), self._build.scratch)
        return len(self._opened)

    def _scene(self, sample_id: str) -> Scene | None:
        found = self._record(sample_id)
        with pixels.DECODING:
            return of_record(found[1], found[0], self._schema, _CAPS) if found else None

    def _case(self, pictured: ListedFinding) -> Case:
        finding, schema, sample = pictured.finding, self._schema, self._sample(pictured.sample_id)
        drawn = sorted(sample.objects, key=lambda item: item.location != finding.location)[:MOST_MARKS]
        sample = replace(sample, objects=tuple(replace(item, mask=()) for item in drawn))
        row = manifest.as_dict("samples", manifest.sample_row(sample, None, None)) | {"repair": sample.repair}
        objects = [manifest.as_dict("objects", one) for one in manifest.object_rows(sample, schema.class_ids)]
        found = self._record(sample.id) if sample.status is Status.WRITTEN else None
        twin = self._record(finding.twin) if finding.twin else None
        states = SampleStates(row, objects, schema, lambda: found and found[1], lambda: self._source_image(sample))
        subjects = [one for one in objects if finding.location and one["location"] == finding.location]
        with pixels.DECODING:
            scene = states.current(_CAPS)
            if twin:
                scenes = [scene, of_record(twin[1], twin[0], schema, _CAPS)]
                digest = found[1]["image/key/sha256"] if found else [sample.facts.sha256.encode()]
                is_copy = twin[1]["image/key/sha256"] == digest
                return Case(finding, scenes, _differences(sample, twin[1], schema) if is_copy else [])
            is_repair = finding.rule.startswith("image-") and finding.action is Action.REPAIRED
            if (is_repair and states.is_image_repaired) or (found and finding.rule == "label-variant"):
                return Case(finding, [states.before(scene, _CAPS, subjects), replace(scene, title="As written")])
        subjects = objects if finding.rule == "size-mismatch" else subjects
        return Case(finding, [states.with_subjects(scene, subjects) if subjects and schema.task.has_boxes else scene])

    def _sample(self, sample_id: str) -> CheckedSample:
        at = self._plan.shown.samples[sample_id]
        return as_decided(fetch(CachedFile(at.uri, at.xxh3), at.row), at.split, at.status, at.source_id, self._plan)

    def _record(self, sample_id: str) -> tuple[str, Values] | None:
        """A sample's split and its record. Verification reports whatever keeps that from being read."""
        at = self._plan.shown.samples[sample_id]
        if at.status != Status.WRITTEN or at.split is None:
            return None
        if self._plan.has_shards:
            groups = {at.split: self._plan.shards.groups[at.split]}
            with suppress(DataError, DamagedFileError, MissingFileError):
                found = find_record(self._build.folder, groups, self._build.rules.output.seed, sample_id)
                return found and (at.split, found[1])
            return None
        sample = self._sample(sample_id)
        with suppress(StorageError, SourceChangedError):
            record = values_of(encode(sample, image_from_source(sample, self._build), self._spec))
            self._note_opened(sample)
            return (at.split, record) if record else None
        return None

    def _source_image(self, sample: CheckedSample) -> bytes:
        image, settings = sample.image, self._build.rules
        if image is None or not 0 < image.size <= settings.limits.image_bytes or sample.facts.excess:
            raise NoPictureError("The file is empty" if image and not image.size else "The image is too large to show")
        if isinstance(image, Pixels):
            return pixels.as_png(image)
        try:
            content = read_image(image, self._build.sources[sample.source].layout.source.encoding, settings.limits)
        except (StorageError, SourceChangedError) as error:  # The build did not need the image.
            raise NoPictureError("The image could not be read") from error
        self._note_opened(sample)
        if hashlib.sha256(content).hexdigest() in settings.exclude:
            raise NoPictureError("An image that `exclude` names is not shown")
        return content

    def _note_opened(self, sample: CheckedSample) -> None:
        if isinstance(sample.image, File) and not self._plan.shown.samples[sample.id].was_opened:
            self._opened.add(sample.id)


def _differences(sample: CheckedSample, twin: Values, schema: Schema) -> list[str]:
    """How the labels of a copy differ from those of the record that has the same image."""
    if len(twin[schema.labels.key]) >= MOST_MARKS or not schema.task.has_classes:
        return []
    boxes = list(zip(*schema.columns("boxes", twin), strict=True))

    def row(label: str, box: Iterable[float]) -> dict[str, Any]:
        edges: list[Any] = [round(edge, 1) for edge in box] or [None] * 4
        return {"label": label, "area": None, **dict.fromkeys(FLAGS), **dict(zip(EDGES, edges, strict=True))}

    ours = [row(item.label, astuple(item.box) if item.box else ()) for item in sample.kept_objects]
    theirs = [
        row(name, map(operator.mul, boxes[at] if boxes else (), sample.size * 2))
        for at, (_, name) in enumerate(schema.classes_in(twin))
    ]
    return list(map(str, itertools.islice(differences(ours, theirs), _MOST_DIFFERENCES)))
