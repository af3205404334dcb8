"""Refuses predictions that are valid, and yet seem to be for other classes, other images or another size of image."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask as overlap

from shardsmith.errors import DataError
from shardsmith.evaluation.scoring import MATCH, Pairs
from shardsmith.evaluation.truth import Row
from shardsmith.strings.text import quoted, some

_LEAST_CASES = 5
_IMAGES_TRIED = 200
_MODEL_SIDES = (256, 320, 416, 512, 640, 800, 1024, 1280, 1333)
_OR_FORCE = "If the model and the labels really differ so much, add --force."


class ImageBoxes(NamedTuple):
    """One image's labelled and predicted boxes, as rows of left, top, width and height. Predictions are best first."""

    sample: Row
    labelled: np.ndarray
    labels: list[str]
    predicted: np.ndarray
    classes: list[str]


def check_class_order(pairs: Pairs, file: str) -> None:
    """Refuses predictions that would be right if their classes were renamed, as with shifted or reordered ids."""
    matched = {(label, predicted): count for (label, predicted), count in pairs.most_common() if label and predicted}
    labels, predictions = defaultdict[str, int](int), defaultdict[str, int](int)
    meant: dict[str, str] = {}
    for (label, predicted), count in matched.items():
        labels[label] += count
        predictions[predicted] += count
        if predicted not in meant and label not in meant.values():
            meant[predicted] = label
    renamed = {predicted: label for predicted, label in meant.items() if predicted != label}
    sure = {
        predicted: label
        for predicted, label in renamed.items()
        if matched[label, predicted] >= max(_LEAST_CASES, 0.9 * labels[label], 0.9 * predictions[predicted])
    }
    right = sum(count for (label, predicted), count in matched.items() if label == predicted)
    if_renamed, total = sum(matched[label, predicted] for predicted, label in meant.items()), sum(labels.values())
    # Always guessing one class, or guessing at random among many, must not look like a renaming.
    by_chance = max(labels.values(), default=0) + len(meant) + 2
    if len(sure) > 1 or (if_renamed >= max(total / 2, by_chance) and right < if_renamed / 4):
        raise _other_order(
            {(label, one): matched[label, one] for one, label in (sure or renamed).items()}, labels, file
        )


def check_column_order(labels: np.ndarray, chosen: np.ndarray, names: Sequence[str], file: str) -> None:
    """Like `check_class_order`, for multi-label tasks. The arrays have a row an image, and a column a class."""
    shared = labels.T.astype(np.float32) @ chosen.astype(np.float32)
    agreement = 2 * shared / np.maximum(labels.sum(axis=0)[:, None] + chosen.sum(axis=0), 1)
    renamed = {
        (names[label], names[predicted]): int(shared[label, predicted])
        for predicted, label in enumerate(agreement.argmax(axis=0))
        if shared[label, predicted] >= _LEAST_CASES
        and agreement[label, predicted] >= max(0.8, agreement[predicted, predicted] + 0.3)
    }
    if len(renamed) > 1:
        raise _other_order(renamed, dict(zip(names, labels.sum(axis=0).tolist(), strict=True)), file)


def check_boxes(images: Sequence[ImageBoxes], place: str) -> None:
    images = [one for one in images if len(one.labelled)]
    pairs: Pairs = Counter()
    for one in images:
        fits = _overlaps(one.predicted, one.labelled) >= MATCH
        pairs.update((one.labels[at], one.classes[fits[:, at].argmax()]) for at in np.flatnonzero(fits.any(axis=0)))
    tried = [one for one in images if len(one.predicted)]
    tried = tried[:: 1 + len(tried) // _IMAGES_TRIED]
    if sum(len(one.labelled) for one in tried) >= _LEAST_CASES:
        _check_scale(tried, place)
        own = _fits([(one.predicted, one.labelled) for one in tried]) >= MATCH
        others = _fits([(tried[at - 1].predicted, one.labelled) for at, one in enumerate(tried)]) >= MATCH
        if own.mean() < 0.25 and own.sum() <= 2 * others.sum() + (len(own) > 10):
            raise DataError(
                f"{place}: its surest boxes fit {own.sum():,} of {len(own):,} objects, which is no better than chance. "
                "A COCO box is [left, top, width, height] in pixels. An image_id is that of an export, and is the "
                f"source's own only with `output.source_id: native`. {_OR_FORCE}"
            )
    check_class_order(pairs, place)


def _check_scale(images: Sequence[ImageBoxes], place: str) -> None:
    def quality(factor: Callable[[Row], float]) -> float:
        return float(_fits([(one.predicted * factor(one.sample), one.labelled) for one in images]).mean())

    def from_source(sample: Row) -> float:
        return float(sample["width"] / (sample["source_width"] or sample["width"]))

    def from_side(side: int) -> Callable[[Row], float]:
        return lambda sample: max(sample["width"], sample["height"]) / side

    def constant(factor: float) -> Callable[[Row], float]:
        return lambda _: factor

    trials = {
        "at their size in the source": from_source,
        **{f"resized to {side} pixels": from_side(side) for side in _MODEL_SIDES},
        **{f"at {2 ** (step / 8):.2f} times their size": constant(2 ** (-step / 8)) for step in range(-16, 17)},
    }
    qualities = {name: quality(factor) for name, factor in trials.items()}
    best = max(qualities, key=qualities.__getitem__)
    # One of so many trials may help a poor model by chance. The source's size is a likely mistake, so its bar is lower.
    if qualities[best] > max(0.4, (1.1 if trials[best] is from_source else 1.5) * quality(constant(1))):
        raise DataError(
            f"{place}: its boxes seem to be for the images {best}. "
            f"Scale them to the size at which this version stores each image. {_OR_FORCE}"
        )


def _fits(images: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each object's best overlap with its image's top-scoring boxes. Among all the boxes, some would fit by chance."""
    found = (_overlaps(predicted[: 2 * len(labelled)], labelled) for predicted, labelled in images)
    return np.concatenate([one.max(axis=0, initial=0) for one in found])


def _overlaps(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    if not len(predicted):
        return np.zeros((0, len(labelled)))
    return np.asarray(overlap.iou(predicted, labelled, [0] * len(labelled)))


def _other_order(pairs: Mapping[tuple[str, str], int], totals: Mapping[str, int], file: str) -> DataError:
    examples = (
        f"it says {quoted(predicted)} for {count:,} of {totals[label]:,} {quoted(label)}"
        for (label, predicted), count in pairs.items()
    )
    return DataError(
        f"{file} seems to number the classes in another way: {some(examples, 3)}. "
        f"Map the model's classes to those that `shardsmith info` lists. YOLO files count them from 0. {_OR_FORCE}"
    )
