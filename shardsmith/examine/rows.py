"""A checked sample's rows in the cache's tables. They have all that `decide` needs to know of it."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import xxhash
from msgspec.structs import astuple, replace

from shardsmith.config.model import Output
from shardsmith.examine.check import CheckState
from shardsmith.examine.entries import image_key
from shardsmith.examine.tables import Table, decoder, encoded
from shardsmith.model.geometry import is_upright, quadrilateral
from shardsmith.model.keypoints import keypoint_names
from shardsmith.model.samples import CheckedSample, Embedded, File, Object, PairedSample, Status
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records import manifest, order
from shardsmith.records.content import content_key
from shardsmith.records.manifest import Row
from shardsmith.rules.selection import exclusions_of

decoded_sample: Callable[[bytes], CheckedSample] = decoder(CheckedSample)
_NO_SHAPES = ((), 0, 0, 0, 0, 0, 0)


def rows_of(states: Iterable[CheckState], spec: BuildSpec, pairing_round: int) -> dict[Table, list[Row]]:
    tables: dict[Table, list[Row]] = {"samples": [], "objects": [], "findings": [], "images": []}
    for at, state in enumerate(states):
        sample, key, number = state.sample, (state.key,), (2 * at + pairing_round,)
        objects = list(manifest.object_rows(sample, {}))
        findings = [manifest.finding_row(one, sample.id) for one in sample.findings]
        tables["samples"].append(key + number + _sample_row(state, (objects, findings), spec))
        tables["objects"] += [key + row for row in objects]
        tables["findings"] += [key + number + row for row in findings]
        if isinstance(image := sample.image, File | Embedded) and not image.cached_facts and sample.facts.sha256:
            tables["images"].append((image_key(image, spec.rules.limits), msgspec.msgpack.encode(sample.facts)))
    return tables


def was_opened(sample: CheckedSample) -> bool:
    """Whether inspecting the sample has opened a file of its own."""
    return isinstance(sample.image, File) and not sample.image.cached_facts and bool(sample.facts.sha256)


def _sample_row(state: CheckState, other_rows: object, spec: BuildSpec) -> Row:
    """The sample's row of the cache's table `samples`, from the column `sample_id` on."""
    sample, paired, facts = state.sample, state.context.paired, state.sample.facts
    output, annotation, sample_id = spec.rules.output, state.context.annotation, sample.id
    is_written, is_skipped = sample.status is Status.WRITTEN, sample.status is Status.SKIPPED
    kept = sample.kept_objects if is_written else []
    content = content_key(sample) if is_written else None
    native_id = annotation.native_id if output.source_id == "native" else None
    group = spec.splits.group_of(sample.stored_filename)
    needs_split = state.needs_image and not sample.splits and not is_skipped
    boxes = [] if is_skipped else [item.far_outside for item in sample.objects if item.box and not item.ignored]
    labels = b"".join(
        sorted([msgspec.msgpack.encode((item.text or item.label, item.box or item.area)) for item in kept])
    )
    poses, keypoints, *shapes = _shapes(kept)
    fields = _fields(sample)
    own_row = manifest.sample_row(sample, content, None)
    image = sample.image
    is_fresh = isinstance(image, File | Embedded) and not image.cached_facts
    if isinstance(image, File | Embedded) and image.cached_facts:
        sample = replace(sample, image=replace(image, cached_facts=None))
    return (
        *(sample_id, sample.source, sample.stored_filename, sample.status.value),
        *(sample.annotation_file or None, facts.sha256 or None, sample.repair and sample.repair.value, content),
        sample.details_key,
        *(image.size if image else None, *sample.size, _usual_id(sample_id, native_id, output), native_id),
        *(sample.corrections, spec.corrections.digest_for(facts.sha256, sample_id)),
        xxhash.xxh3_64_intdigest(msgspec.msgpack.encode((own_row, other_rows, fields))),
        order.order_key(sample_id, output.seed) >> 64,
        *(sample.splits, needs_split, group, order.split_point(group or facts.sha256) if needs_split else None),
        bool(facts.sha256) and not (facts.damage or facts.excess or is_skipped),
        paired.list_entry and paired.list_entry.file,
        *([item.label for item in kept], xxhash.xxh3_64_intdigest(labels), facts.signature or None, fields),
        *manifest.quality_columns(sample),
        sorted(exclusions_of(sample, state.context)) if is_skipped else [],
        [item.label for item in annotation.objects if item.ignored] if is_written else [],
        *(poses, keypoints, len(boxes), sum(boxes), *shapes),
        *(image is not None and image == annotation.embedded, is_fresh and bool(facts.sha256)),
        *(state.trial_key, _suits_trial(paired, spec), paired.is_beyond_limit),
        state.needs_image and facts.levels is not None,
        *(state.levels and list(map(float, astuple(state.levels))), sample.pixel_range, encoded(sample)),
    )


def _fields(sample: CheckedSample) -> list[Row]:
    rows: list[Row] = [(None, True, one.name, one.type.value, one.text) for one in sample.fields if one.name]
    for at, item in enumerate(sample.objects):
        if item.fields:
            rows += [(at, not item.dropped, one.name, one.type.value, one.text) for one in item.fields if one.name]
    return rows


def _usual_id(sample_id: str, native_id: str | None, output: Output) -> int | None:
    if native_id is None:
        return order.source_id(sample_id, output.source_id)
    return int(native_id) if order.is_source_id(native_id) else None


def _shapes(objects: Iterable[Object]) -> tuple[Any, ...]:
    """The values of the columns `poses` and `keypoints`, and then of those from `outlined` to `other_polygons`."""
    if not (shaped := [item for item in objects if item.mask or item.corners or item.keypoints]):
        return _NO_SHAPES
    posed = [item for item in shaped if item.keypoints]
    outlines = [item.mask for item in shaped if item.mask]
    turned = [item.may_be_polygon for item in shaped if item.corners and not is_upright(item.corners)]
    poses = {(item.label, item.pose, () if item.pose else keypoint_names(item)) for item in posed}
    return (
        sorted(msgspec.json.encode(one).decode() for one in poses),
        max((len(item.keypoints) // 3 for item in posed), default=0),
        *(len(outlines), sum(max(item.keypoints[2::3]) > 0 for item in posed)),
        *(turned.count(False), turned.count(True), sum(not quadrilateral(one) for one in outlines)),
    )


def _suits_trial(paired: PairedSample, spec: BuildSpec) -> bool:
    """Whether a sample counts towards `limit`: it is likely to be written, as far as is known without its image."""
    is_labelled = paired.image and (paired.annotation or paired.is_background)
    has_place = paired.splits or not paired.needs_list
    return bool(spec.limit and is_labelled and has_place and paired.id not in spec.rules.exclude)
