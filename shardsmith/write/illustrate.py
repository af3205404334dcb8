"""Makes the report's pictures: from the shards, and from the source for a withheld sample or a refused build."""

import functools
import hashlib
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from shardsmith.errors import DamagedFileError, DataError, MissingFileError, SourceChangedError, StorageError
from shardsmith.examine.cache import CachedFile
from shardsmith.examine.class_masks import source_masks
from shardsmith.images import pixels
from shardsmith.images.fetch import read_image
from shardsmith.io import storage
from shardsmith.io.scratch import save_result
from shardsmith.model.samples import Action, CheckedSample, File, Finding, Object, Pixels, Status, Values
from shardsmith.pictures.comparison import compare, with_changed_pixels
from shardsmith.pictures.scene import Scene
from shardsmith.pictures.source_masks import with_mask
from shardsmith.pictures.states import Caps, NoPictureError, SampleStates, of_record
from shardsmith.records import manifest
from shardsmith.records.lookup import find_record
from shardsmith.report.material import MOST_MARKS, Case, Figures, ListedFinding, ReportContent
from shardsmith.rules.doubtful_boxes import close_pairs
from shardsmith.tfrecord.reading import values_of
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
        """Makes the pictures and saves the report's content. Returns how many source files were opened just for it."""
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
        finding, sample = pictured.finding, self._sample(pictured.sample_id)
        meant = _objects_meant(finding, sample)
        states = self._states(sample, meant)
        subjects = states.objects if finding.rule == "size-mismatch" else states.objects[: len(meant)]
        # The record is read before the lock is taken, so that other threads do not wait for the store.
        has_record = bool(states.record)
        with pixels.DECODING:
            scene = states.current(_CAPS)
            if finding.twin and (twin := self._record(finding.twin)):
                return self._twins(finding, states, [scene, of_record(twin[1], twin[0], self._schema, _CAPS)])
            if sample.class_mask and sample.class_mask.picture and finding.file == sample.class_mask.file:
                scene = self._with_mask(sample, scene, _CAPS.side)
                return Case(finding, [replace(scene, sample_id=f"{sample.source}/{finding.file}")])
            is_repair = finding.rule.startswith("image-") and finding.action is Action.REPAIRED
            if (is_repair and states.is_image_repaired) or (has_record and finding.rule == "label-variant"):
                return Case(finding, [states.before(scene, _CAPS, subjects), replace(scene, title="As written")])
        has_marks = subjects and self._schema.task.has_boxes
        return Case(finding, [states.with_subjects(scene, subjects) if has_marks else scene])

    def _states(self, sample: CheckedSample, first: Sequence[Object] = ()) -> SampleStates:
        drawn = sorted(sample.objects, key=lambda item: not any(item is one for one in first))[:MOST_MARKS]
        plain = replace(sample, objects=tuple(replace(item, mask=()) for item in drawn))
        row = manifest.as_dict("samples", manifest.sample_row(plain, None, None)) | {"repair": sample.repair}
        objects = [manifest.as_dict("objects", one) for one in manifest.object_rows(plain, self._schema.class_ids)]
        return SampleStates(
            *(row, objects, self._schema),
            record=lambda: found[1] if (found := self._record(sample.id)) else None,
            source=lambda: self._source_image(sample),
            with_mask=functools.partial(self._with_mask, sample),
        )

    def _twins(self, finding: Finding, states: SampleStates, scenes: list[Scene]) -> Case:
        """The case that shows a sample beside its twin. If their images are identical, differing labels are marked."""
        twin, size = self._states(self._sample(finding.twin)), scenes[1].size
        is_cut = max(len(states.objects), len(twin.objects)) >= MOST_MARKS
        if is_cut or twin.row["source_sha256"] != states.row["source_sha256"]:
            return Case(finding, scenes)
        scene, differences, more = compare(scenes[1], states.labels(size), twin.labels(size), _MOST_DIFFERENCES)
        scene = with_changed_pixels(scene, scenes[0]) if self._schema.task.has_class_mask else scene
        return Case(finding, [scenes[0], scene], differences + [f"and {more:,} more"] * bool(more))

    def _with_mask(self, sample: CheckedSample, scene: Scene, side: int) -> Scene:
        with suppress(StorageError, SourceChangedError, *pixels.DAMAGE):
            scene = with_mask(scene, *source_masks(sample, self._build.rules.limits, side), self._schema.class_ids)
            if (mask := sample.class_mask) and mask.picture and mask.size != sample.source_size:
                return replace(scene, title=f"Stretched from {mask.size[0]}x{mask.size[1]}")
        return scene

    def _sample(self, sample_id: str) -> CheckedSample:
        at = self._plan.shown.samples[sample_id]
        return as_decided(fetch(CachedFile(at.uri, at.xxh3), at.row), at.split, at.status, at.source_id, self._plan)

    def _record(self, sample_id: str) -> tuple[str, Values] | None:
        """A sample's split and record, or None if it has none or it cannot be read. Verification reports damage."""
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
        if (
            digest := hashlib.sha256(content).hexdigest()
        ) in settings.exclude or digest in self._build.corrections.excluded:
            raise NoPictureError("An excluded image is not shown")
        return content

    def _note_opened(self, sample: CheckedSample) -> None:
        if isinstance(sample.image, File) and not self._plan.shown.samples[sample.id].was_opened:
            self._opened.add(sample.id)


def _objects_meant(finding: Finding, sample: CheckedSample) -> list[Object]:
    """The object at the finding's place and, if the finding is about two boxes, the other."""
    meant = [item for item in sample.objects if finding.location and item.location == finding.location]
    if finding.rule in ("box-conflict", "box-near-duplicate"):
        pairs = close_pairs(sample, same_class=finding.rule == "box-near-duplicate")
        meant += [other for item, other, _ in pairs if item.location == finding.location and other not in meant]
    elif finding.rule == "box-duplicate":
        meant += [
            item for item in sample.kept_objects if (item.label, item.box) in {(one.label, one.box) for one in meant}
        ]
    return meant
