"""Makes the report's pictures: from the shards, and for a withheld sample from its source."""

import io
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace
from PIL import Image

from shardsmith import storage
from shardsmith.errors import DamagedFileError, DataError, MissingFileError, SourceChangedError, StorageError
from shardsmith.images import jpeg, pixels
from shardsmith.images.fetch import read_image
from shardsmith.images.inspect import probe
from shardsmith.paths import WITHHELD
from shardsmith.pipeline.plan import Plan
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.tally import Tally, Topic
from shardsmith.records import keys
from shardsmith.records.lookup import find_record
from shardsmith.report import material
from shardsmith.report.material import COLOURS, Case, Mark, Material, Picture
from shardsmith.report.survey import MOST_MARKS, Exhibit, Survey
from shardsmith.samples import Box, File, Pixels, Repair, Sample, Status, Task, Units

_SIDE = 360
_MOST_BYTES = 20_000
_MOST_PIXELS = 40_000_000  # As decoded, which for a JPEG is at an eighth of its size.
_MOST_POINTS = 120
_END_OF_JPEG = b"\xff\xd9"


def save_material(survey: Survey, plan: Plan, spec: BuildSpec) -> Tally:
    def case(exhibit: Exhibit) -> Case:
        finding, sample = exhibit
        is_written = sample.status is Status.WRITTEN
        picture = _stored(sample.id, plan, spec) if is_written else _withheld(sample, spec)
        if picture.jpeg and spec.book.task is Task.DETECTION:
            picture = replace(picture, marks=_marks(exhibit, picture))
        return Case(finding, picture, _stored(finding.twin, plan, spec) if finding.twin else None)

    remote = spec.is_remote
    cases = list(storage.read_ahead(case, survey.exhibits, remote=remote, size=lambda one: one.sample.image_bytes))
    gallery = storage.read_ahead(lambda one: _stored(one.sample_id, plan, spec), survey.gallery, remote=remote)
    material.save(Material(survey.figures, survey.findings, cases, [one for one in gallery if one.jpeg]), spec.scratch)
    tally = Tally()
    tally.add(Topic.OPENED, count=len({one.sample.id for one in survey.exhibits if _is_first_read(one.sample, spec)}))
    return tally


def _stored(sample_id: str, plan: Plan, spec: BuildSpec) -> Picture:
    """Just what the record holds, so that the report shows what a trainer will see."""
    found = None
    for split, count in plan.part_counts.items():
        # A planned split may end up with no record. Of any other fault, verification will speak.
        with suppress(DataError, DamagedFileError, MissingFileError):
            if not found and split != WITHHELD:
                found = find_record(spec.folder, {split: count}, plan.seed, sample_id)
    if found is None:
        return Picture(sample_id, "")
    split, values = found
    boxes = zip(
        *(values.get(key, ()) for key in (*keys.EDGES, "image/object/class/text", "image/object/class/label")),
        strict=True,
    )
    points = zip(*(values.get(key, ()) for key in keys.KEYPOINTS), strict=True)
    picture = Picture(
        sample_id,
        split,
        label=b"".join(values.get("image/class/text", ())).decode(),
        marks=tuple(Mark("object", box[:4], box[4].decode(), box[5]) for box in boxes)[:MOST_MARKS],
        points=tuple((x, y) for x, y, visibility in points if visibility)[:_MOST_POINTS],
    )
    return _with_image(picture, values["image/encoded"][0], masks=values.get(keys.MASK, ()))


def _withheld(sample: Sample, spec: BuildSpec) -> Picture:
    book, image = spec.book, sample.image
    label = ", ".join(item.label for item in sample.objects[:3]) if book.task is Task.CLASSIFICATION else ""
    picture = Picture(sample.id, sample.split or "", label)
    if image is None or not _is_read(sample, spec):
        return picture
    try:
        content = (
            pixels.as_png(image)
            if isinstance(image, Pixels)
            else read_image(image, book.sources[sample.source].encoding, book.limits)
        )
    except (StorageError, SourceChangedError):  # The build has done without it.
        return picture
    with pixels.DECODING:
        facts = sample.facts or probe(content, book.limits)
    if facts.sha256 in book.exclude or facts.excess:
        return picture
    # With an end mark, a JPEG that is cut short decodes as far as it goes.
    content += _END_OF_JPEG * content.startswith(jpeg.SIGNATURE)
    return _with_image(replace(picture, sha256=facts.sha256), content, turn=sample.repair in (Repair.TURN, None))


def _is_read(sample: Sample, spec: BuildSpec) -> bool:
    return sample.image_bytes <= spec.book.limits.image_bytes and not (sample.facts and sample.facts.excess)


def _is_first_read(sample: Sample, spec: BuildSpec) -> bool:
    image, is_withheld = sample.image, sample.status is not Status.WRITTEN
    return is_withheld and _is_read(sample, spec) and isinstance(image, File) and bool(image.known or not sample.facts)


def _marks(exhibit: Exhibit, picture: Picture) -> tuple[Mark, ...]:
    """The object that the finding is about, as it was and as it is; or else all of them."""
    (finding, sample), is_written = exhibit, exhibit.sample.status is Status.WRITTEN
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


def _with_image(picture: Picture, content: bytes, *, turn: bool = False, masks: Sequence[bytes] = ()) -> Picture:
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
        for mark, mask in zip(picture.marks, map(pixels.opened, masks), strict=False):
            if mask.width * mask.height <= _MOST_PIXELS:
                tint = mask.resize(image.size, Image.Resampling.NEAREST).point([0] + [90] * 255)
                image.paste(COLOURS[mark.class_id % len(COLOURS)], mask=tint)
        for quality in (95, 75, 50, 25, 10)[max(image.size) > _SIDE // 2 :]:
            image.save(buffer := io.BytesIO(), "JPEG", quality=quality, comment=b"")
            if buffer.tell() <= _MOST_BYTES:
                return replace(picture, jpeg=buffer.getvalue(), size=(width, height))
    return picture
