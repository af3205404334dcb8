"""Makes the report's pictures: from the shards, and for a withheld sample from its source."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace
from PIL import Image, ImageColor, ImageDraw

from shardsmith import storage
from shardsmith.errors import DamagedFileError, DataError, MissingFileError, SourceChangedError, StorageError
from shardsmith.images import jpeg, pixels
from shardsmith.images.fetch import read_image
from shardsmith.images.inspect import probe
from shardsmith.paths import WITHHELD
from shardsmith.pipeline.counts import WriteCounts
from shardsmith.pipeline.plan import Plan
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.write import record_schema
from shardsmith.records.lookup import find_record
from shardsmith.report.material import COLOURS, Case, Mark, Picture, ReportContent
from shardsmith.report.survey import MOST_MARKS, PicturedFinding, Survey
from shardsmith.samples import IGNORE, Box, CheckedSample, File, Pixels, Repair, Status, Units
from shardsmith.scratch import save_result

_SIDE = 360
_MOST_BYTES = 20_000
_MOST_PIXELS = 40_000_000  # As decoded, which for a JPEG is at an eighth of its size.
_MOST_POINTS = 120
_END_OF_JPEG = b"\xff\xd9"


class _Overlay(NamedTuple):
    """What is drawn into a picture's pixels."""

    masks: Sequence[bytes]
    class_masks: Sequence[bytes]
    corners: Sequence[tuple[float, float]]


def save_content(survey: Survey, plan: Plan, spec: BuildSpec) -> WriteCounts:
    def case(pictured: PicturedFinding) -> Case:
        finding, sample = pictured
        is_written = sample.status is Status.WRITTEN
        picture = _stored(sample.id, plan, spec) if is_written else _withheld(sample, spec)
        if picture.jpeg and spec.rules.task.has_boxes:
            picture = replace(picture, marks=_marks(pictured, picture))
        return Case(finding, picture, _stored(finding.twin, plan, spec) if finding.twin else None)

    remote = spec.is_remote
    cases = list(storage.read_ahead(case, survey.pictured, remote=remote, size=lambda one: one.sample.image_bytes))
    gallery = storage.read_ahead(lambda one: _stored(one.sample_id, plan, spec), survey.gallery, remote=remote)
    save_result(
        ReportContent(survey.figures, survey.findings, cases, [one for one in gallery if one.jpeg]), spec.scratch
    )
    return WriteCounts(files_opened=len({one.sample.id for one in survey.pictured if _is_first_read(one.sample, spec)}))


def _stored(sample_id: str, plan: Plan, spec: BuildSpec) -> Picture:
    """A picture of exactly what the record holds, so that the report shows what a trainer will see."""
    found = None
    for split, count in plan.part_counts.items():
        # A planned split may end up with no record. Verification reports any other fault.
        with suppress(DataError, DamagedFileError, MissingFileError):
            if not found and split != WITHHELD:
                found = find_record(spec.folder, {split: count}, plan.seed, sample_id)
    if found is None:
        return Picture(sample_id, "")
    split, values = found
    schema = record_schema(plan, spec)
    labels, ids = [name.decode() for name in values[schema.class_name.key]], values[schema.class_id.key]
    boxes = zip(*schema.columns("boxes", values), strict=True)
    points = zip(*schema.columns("keypoints", values), strict=True)
    picture = Picture(
        sample_id,
        split,
        label="" if schema.task.has_boxes else ", ".join(labels),
        marks=tuple(Mark("object", *one) for one in zip(boxes, labels, ids, strict=False))[:MOST_MARKS],
        points=tuple((x, y) for x, y, visibility in points if visibility)[:_MOST_POINTS],
    )
    outlines = list(zip(*schema.columns("corners", values), strict=True))
    masks, class_masks = (next(iter(schema.columns(name, values)), []) for name in ("masks", "mask"))
    overlay = _Overlay(masks, class_masks, outlines)
    return _with_image(picture, values["image/encoded"][0], overlay=overlay)


def _withheld(sample: CheckedSample, spec: BuildSpec) -> Picture:
    settings, image = spec.rules, sample.image
    label = "" if settings.task.has_geometry else ", ".join(item.label for item in sample.objects[:3])
    picture = Picture(sample.id, sample.split or "", label)
    if image is None or not _is_read(sample, spec):
        return picture
    try:
        content = (
            pixels.as_png(image)
            if isinstance(image, Pixels)
            else read_image(image, spec.sources[sample.source].layout.source.encoding, settings.limits)
        )
    except (StorageError, SourceChangedError):  # The build did not need the image.
        return picture
    with pixels.DECODING:
        facts = sample.facts if sample.facts.sha256 else probe(content, settings.limits)
    if facts.sha256 in settings.exclude or facts.excess:
        return picture
    # With an end mark, a JPEG that is cut short decodes as far as it goes.
    content += _END_OF_JPEG * content.startswith(jpeg.SIGNATURE)
    return _with_image(replace(picture, sha256=facts.sha256), content, turn=sample.repair in (Repair.TURN, None))


def _is_read(sample: CheckedSample, spec: BuildSpec) -> bool:
    return 0 < sample.image_bytes <= spec.rules.limits.image_bytes and not sample.facts.excess


def _is_first_read(sample: CheckedSample, spec: BuildSpec) -> bool:
    image, is_withheld = sample.image, sample.status is not Status.WRITTEN
    return (
        is_withheld
        and _is_read(sample, spec)
        and isinstance(image, File)
        and bool(image.cached_facts or not sample.facts.sha256)
    )


def _marks(pictured: PicturedFinding, picture: Picture) -> tuple[Mark, ...]:
    """The boxes to draw: that of the finding's object before and after its repair, or else all of them."""
    (finding, sample), is_written = pictured, pictured.sample.status is Status.WRITTEN
    subjects = [item for item in sample.objects if finding.location and item.location == finding.location]
    if finding.rule == "size-mismatch" or (not subjects and not is_written and not finding.twin):
        subjects = list(sample.objects)
    is_scaled = sample.units is Units.PIXELS

    def mark(kind: str, box: Box | None, label: str) -> list[Mark]:
        return [Mark(kind, box.fractions(picture.size if is_scaled else (1, 1)), label)] if box else []

    if not subjects:
        return picture.marks or tuple(one for item in sample.objects for one in mark("object", item.box, item.label))
    marks = [one for item in sample.objects if item not in subjects for one in mark("other", item.box, "")]
    for item in subjects:
        after = item.box if is_written and not item.dropped else None
        marks += mark("after", after, item.label) + mark("before", item.raw, "" if after else item.label) * (
            item.raw != after
        )
    return tuple(marks)


def _with_image(picture: Picture, content: bytes, *, turn: bool = False, overlay: _Overlay | None = None) -> Picture:
    with pixels.DECODING, suppress(*pixels.DAMAGE):
        opened = pixels.opened(content)
        size, orientation = opened.size, pixels.orientation_of(opened)
        opened.draft("RGB", (_SIDE * 2 // 3,) * 2)
        if opened.width * opened.height > _MOST_PIXELS:
            return picture
        image = pixels.in_eight_bits(pixels.as_stored(opened, orientation)).convert("RGB")
        if turn and orientation in pixels.TURNS:
            image = image.transpose(pixels.TURNS[orientation])
        width, height = sorted(size, reverse=image.width > image.height)
        image.thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        if overlay and width * height <= _MOST_PIXELS:
            _draw(overlay, picture.marks, image)
        for quality in (95, 75, 50, 25, 10)[max(image.size) > _SIDE // 2 :]:
            image.save(buffer := io.BytesIO(), "JPEG", quality=quality, comment=b"")
            if buffer.tell() <= _MOST_BYTES:
                return replace(picture, jpeg=buffer.getvalue(), size=(width, height))
    return picture


def _draw(overlay: _Overlay, marks: Sequence[Mark], image: Image.Image) -> None:
    for mark, opened in zip(marks, map(pixels.opened, overlay.masks), strict=False):
        tint = opened.resize(image.size, Image.Resampling.NEAREST).point([0] + [90] * 255)
        image.paste(COLOURS[mark.class_id % len(COLOURS)], mask=tint)
    for mask in (pixels.opened(one).resize(image.size, Image.Resampling.NEAREST) for one in overlay.class_masks):
        tint = mask.point([40] + [140] * (IGNORE - 1) + [0])  # The first class is most often the background.
        mask.putpalette([part for at in range(256) for part in ImageColor.getrgb(COLOURS[at % len(COLOURS)])])
        image.paste(mask.convert("RGB"), mask=tint)
    points = [(x * image.width, y * image.height) for x, y in overlay.corners]
    for at, mark in enumerate(marks if points else ()):
        ImageDraw.Draw(image).polygon(points[4 * at : 4 * at + 4], outline=COLOURS[mark.class_id % len(COLOURS)])
