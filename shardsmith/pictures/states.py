"""Makes the scenes of a sample: as its record has it, as its source has it, and before and after a repair."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from shardsmith.errors import ShardsmithError
from shardsmith.model.samples import Repair, Status, Values
from shardsmith.pictures import rasters
from shardsmith.pictures.scene import Mark, Scene, colours_for
from shardsmith.records.manifest import EDGES
from shardsmith.tasks.base import Schema

Row = dict[str, Any]
_LARGEST_FRACTION = 2
_TEXTS_SHOWN, _TEXT_SHOWN = 5, 500
_CHANGES = ("dropped", "raw_label", "correction")


class Caps(NamedTuple):
    """The limits on one scene."""

    side: int
    most_bytes: int
    most_marks: int


TILE, FULL = Caps(480, 60_000, 300), Caps(6000, 30 << 20, 10_000)


class NoPictureError(ShardsmithError):
    """A sample's image cannot be shown. The message is the notice that stands in its place."""


class SampleStates:
    """One sample, from its rows of the manifest. The record and the source's image are read only when needed."""

    def __init__(
        self,
        row: Row,
        objects: list[Row],
        schema: Schema,
        record: Callable[[], Values | None],
        source: Callable[[], bytes],
        with_mask: Callable[[Scene, int], Scene],
    ) -> None:
        """`with_mask` draws the class mask of a sample that has no record, given the longest side in pixels."""
        self._with_mask = with_mask
        self.row, self.objects, self._schema, self._read_record, self._source = row, objects, schema, record, source

    @cached_property
    def record(self) -> Values | None:
        return self._read_record() if self.row["status"] == Status.WRITTEN else None

    @property
    def is_image_repaired(self) -> bool:
        return self.row["repair"] in (Repair.TURN, Repair.CONVERT, Repair.SCALE)

    @property
    def repaired_objects(self) -> list[Row]:
        """The objects that were dropped, relabelled, corrected or moved between the source and the record."""
        if self.row["status"] != Status.WRITTEN:
            return []
        changed = (one for one in self.objects if not self._schema.task.has_class_mask or one["dropped"])
        return [one for one in changed if any(map(one.get, _CHANGES)) or not self._has_kept_its_box(one)]

    def labels(self, size: tuple[int, int]) -> list[Row]:
        """The sample's objects or, if it is withheld, those that it would have. Boxes are in pixels of `size`."""
        found = []
        for item in self._shown_objects:
            edges = self.edges(item, size, is_raw=item["xmin"] is None) or ()
            box = [round(edge * side, 2) for edge, side in zip(edges, size * 2, strict=False)]
            found.append(item | {"fields": None} | dict(zip(EDGES, box, strict=False)))
        return found

    @property
    def _shown_objects(self) -> list[Row]:
        if self.row["status"] == Status.WRITTEN:
            return [one for one in self.objects if not one["dropped"]]
        return [one for one in self.objects if "remove" not in (one["correction"] or "")]

    def image(self) -> tuple[bytes, bool]:
        """The picture that the labels belong to, and whether it still has to be turned by its EXIF tag."""
        if self.record:
            return self.record["image/encoded"][0], False
        return self._source(), self.row["repair"] in (None, Repair.TURN)

    def current(self, caps: Caps) -> Scene:
        """The scene of the sample's record or, if it has none, of the image and the labels in its source."""
        if self.record:
            return of_record(self.record, self.row["split"], self._schema, caps)
        objects = self._shown_objects
        scene = self._from_source(caps, turn=self.row["repair"] in (None, Repair.TURN))
        marks = (self._mark("object", one, scene, is_raw=one["xmin"] is None) for one in objects[: caps.most_marks])
        texts = _shown([one["text"] for one in objects if one["text"]])
        scene = replace(scene, classes=_colours(objects), marks=tuple(filter(None, marks)), texts=texts)
        has_mask = self._schema.task.has_class_mask and self.row["annotation"] and scene.image
        return self._with_mask(scene, caps.side) if has_mask else scene

    def before(self, after: Scene, caps: Caps, subjects: list[Row]) -> Scene:
        """The scene of the sample as its source has it, with `subjects` marked.

        The image is not turned by its EXIF tag, since TensorFlow would not turn it either.
        """
        scene = self._from_source(caps, turn=False) if self.is_image_repaired else replace(after, overlays=())
        indexes, objects = {one["object_index"] for one in subjects}, self.objects[: caps.most_marks]
        marks = (
            self._mark("before" if one["object_index"] in indexes else "object", one, scene, is_raw=True)
            for one in objects
        )
        names = {one["raw_label"] or one["label"] for one in objects if one["correction"] != "add"}
        classes = colours_for((self._schema.class_ids.get(name), name) for name in names)
        return replace(scene, title="In the source", classes=classes, marks=tuple(filter(None, marks)))

    def with_subjects(self, scene: Scene, subjects: list[Row]) -> Scene:
        """The scene with each of `subjects` marked before and after its repair, and the other objects unlabelled."""
        indexes = {one["object_index"] for one in subjects}

        def marks(item: Row) -> Iterator[Mark | None]:
            if item["object_index"] not in indexes:
                yield self._mark("other", item | {"label": "", "raw_label": None}, scene, is_raw=item["xmin"] is None)
                return
            yield (after := self._mark("after", item, scene, is_raw=False))
            if not after or not self._has_kept_its_box(item):
                yield self._mark(
                    "before", item | {"label": "", "raw_label": None} if after else item, scene, is_raw=True
                )

        return replace(scene, overlays=(), marks=tuple(mark for item in self.objects for mark in marks(item) if mark))

    def edges(self, item: Row, size: tuple[int, int], *, is_raw: bool) -> tuple[float, ...] | None:
        """An object's box, in fractions. A sample that was withheld early may still have its source's fractions."""
        if None in (box := [item["raw_" * is_raw + edge] for edge in EDGES]):
            return None
        if is_raw and self.row["status"] != Status.WRITTEN and max(box) <= _LARGEST_FRACTION:
            return tuple(box)
        sides = [self.row[f"source_{side}" * is_raw or side] or self.row[side] for side in ("width", "height")]
        is_known = self.row["status"] == Status.WRITTEN
        return tuple(edge / side for edge, side in zip(box, (sides if is_known else list(size)) * 2, strict=True))

    def _mark(self, kind: str, item: Row, scene: Scene, *, is_raw: bool) -> Mark | None:
        edges = self.edges(item, scene.size, is_raw=is_raw)
        if edges and is_raw and self.row["repair"] == Repair.TURN and scene.sha256 and self.record:
            sides = [self.row[f"source_{side}"] or self.row[side] for side in ("width", "height")]
            edges = tuple(edge * old / new for edge, old, new in zip(edges, sides * 2, scene.size * 2, strict=True))
        return Mark(kind, edges, (is_raw and item["raw_label"]) or item["label"]) if edges else None

    def _has_kept_its_box(self, item: Row) -> bool:
        raw, now = (self.edges(item, (1, 1), is_raw=is_raw) for is_raw in (True, False))
        return not raw or not now or max(abs(one - other) for one, other in zip(raw, now, strict=True)) < 1e-6

    def _from_source(self, caps: Caps, *, turn: bool) -> Scene:
        scene = Scene(self.row["sample_id"], self.row["split"] or "")
        try:
            content = self._source()
        except NoPictureError as error:
            return replace(scene, notice=str(error))
        return _with_image(replace(scene, sha256=hashlib.sha256(content).hexdigest()), content, caps, turn=turn)


def of_record(values: Values, split: str, schema: Schema, caps: Caps) -> Scene:
    """The scene of exactly what a record holds."""
    classes, texts = schema.classes_in(values), _shown(schema.texts_in(values))
    scene = Scene(values["image/sample_id"][0].decode(), split, classes=colours_for(classes), texts=texts)
    content, (width, height) = values["image/encoded"][0], (values["image/width"][0], values["image/height"][0])
    if max(width, height) <= caps.side and len(content) <= caps.most_bytes:
        scene = replace(scene, image=content, size=(width, height))
    else:
        scene = _with_image(scene, content, caps)
    corners, points = (list(zip(*schema.columns(name, values), strict=True)) for name in ("corners", "keypoints"))
    marks = tuple(
        Mark(
            "object",
            edges,
            classes[at][1],
            tuple(value for corner in corners[4 * at : 4 * at + 4] for value in corner),
            tuple(
                value
                for *point, seen in points[schema.keypoints * at : schema.keypoints * (at + 1)]
                if seen
                for value in point
            ),
        )
        for at, edges in zip(range(caps.most_marks), zip(*schema.columns("boxes", values), strict=True), strict=False)
    )
    masks: dict[str, np.ndarray] = {}
    if scene.image and width * height <= rasters.MOST_PIXELS:
        for mark, encoded in zip(marks, next(iter(schema.columns("masks", values)), ()), strict=False):
            masks[mark.label] = masks.get(mark.label, False) | (rasters.mask_pixels(encoded, caps.side) > 0)
        for [encoded] in schema.columns("mask", values):
            found = rasters.mask_pixels(encoded, caps.side)
            masks = {label: found == number for number, label in classes}
    return replace(scene, marks=marks, overlays=tuple(rasters.overlays(masks, scene.classes)))


def _with_image(scene: Scene, content: bytes, caps: Caps, *, turn: bool = False) -> Scene:
    if found := rasters.reduced(content, caps.side, caps.most_bytes, turn=turn):
        return replace(scene, image=found[0], size=found[1])
    return replace(scene, notice="The image cannot be decoded, or is too large to show")


def _shown(texts: list[str]) -> tuple[str, ...]:
    return tuple(text[:_TEXT_SHOWN] for text in texts[:_TEXTS_SHOWN])


def _colours(objects: list[Row]) -> dict[str, str]:
    return colours_for((one["class_id"], one["label"]) for one in objects if one["label"])
