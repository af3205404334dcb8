"""Reads a detector's predictions: a file of COCO results, or a folder of YOLO text files with scores."""

from typing import Any, NamedTuple

import numpy as np

from shardsmith.config.model import Limits
from shardsmith.errors import DataError
from shardsmith.evaluation.truth import Truth
from shardsmith.formats import values
from shardsmith.io import storage
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import decode


class Detections(NamedTuple):
    rows: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # The left, the top, the width and the height, in the pixels of the stored image.


def read_detections(place: str, truth: Truth) -> Detections:
    found = _from_yolo(place, truth) if storage.is_folder(place) else _from_coco(place, truth)
    if not len(found.rows):
        raise DataError(f"{place} has no predictions. Name a file of COCO results, or a folder of YOLO text files.")
    if unknown := sorted(set(found.class_ids.tolist()) - truth.class_names.keys()):
        raise truth.unknown_classes(unknown, place)
    sizes = _sizes(truth)[found.rows]
    if (outside := (found.boxes[:, :2] + found.boxes[:, 2:] > 1.2 * sizes + 2).any(axis=1)).mean() > 0.1:
        raise DataError(
            f"{place}: {outside.sum():,} of {len(outside):,} boxes end far outside their images. A COCO box is "
            "[left, top, width, height], in the pixels of the image as this version stores it."
        )
    return found


def _sizes(truth: Truth) -> np.ndarray:
    return np.array([(one["width"], one["height"]) for one in truth.samples], float)


def _from_coco(file: str, truth: Truth) -> Detections:
    results = load_json(storage.read(file), "utf-8", file, Limits().nesting)
    images: dict[str, str] = {}
    if isinstance(results, dict) and "annotations" in results:  # Some tools write a whole COCO file.
        listed = map(values.mapping, values.listed(results.get("images")))
        images = {values.name(one.get("id")): values.name(one.get("file_name")) for one in listed}
        results = results["annotations"]
    if not isinstance(results, list):
        raise DataError(f"{file} is not a file of COCO results, which is a list with an entry for each box.")
    entries = list(map(values.mapping, results))
    numbers = np.array([_coco_numbers(one, f"{file}[{at}]") for at, one in enumerate(entries)]).reshape(-1, 6)
    ids = [values.name(one["image_id"]) for one in entries]
    # A file name is more reliable than an id, since Ultralytics turns a numeric file name into an id.
    named = [
        values.name(one.get("file_name")) or images.get(given, "") for one, given in zip(entries, ids, strict=True)
    ]
    rows = truth.rows_named(named, file) if all(named) else truth.rows_named(ids, file, may_be_ids=True)
    return Detections(rows, numbers[:, 0].astype(np.int64), numbers[:, 1], numbers[:, 2:])


def _coco_numbers(entry: dict[str, Any], place: str) -> list[float]:
    if missing := [key for key in ("image_id", "category_id", "score", "bbox") if entry.get(key) is None]:
        raise DataError(f"{place} has no `{missing[0]}`. Each result needs image_id, category_id, score and bbox.")
    numbers = values.numbers([entry["category_id"], entry["score"], *values.listed(entry["bbox"])])
    if not numbers or len(numbers) != 6 or not _is_class(numbers[0]) or min(numbers[4:]) < 0:
        raise DataError(f"{place} needs a whole category_id, a score, and a bbox of [left, top, width, height].")
    return numbers


def _from_yolo(folder: str, truth: Truth) -> Detections:
    """Reads a folder of YOLO text files. An image without a file has no detections.

    A class number is an index into the list of classes, as in a YOLO export.
    """
    paths = sorted(entry.uri.removeprefix(f"{folder}/") for entry in storage.walk(folder))
    paths = [one for one in paths if names.extension_of(one) == "txt" and not names.name_of(one).startswith(".")]
    paths = [one for one in paths if names.name_of(one).lower() != "classes.txt"]
    rows = truth.rows_named([f"{one[:-4]}.jpg" for one in paths], folder)
    contents = storage.read_ahead(
        lambda one: storage.read(f"{folder}/{one}"), paths, remote=not storage.is_local(folder)
    )
    lines = [
        [row, *_yolo_numbers(line, f"{folder}/{path}:{number}", len(truth.class_names))]
        for row, path, content in zip(rows, paths, contents, strict=True)
        for number, line in enumerate(decode(content, "utf-8", f"{folder}/{path}").splitlines(), 1)
        if line.strip()
    ]
    numbers = np.array(lines, float).reshape(-1, 7)
    rows, class_ids = numbers[:, 0].astype(np.int64), np.array(list(truth.class_names))[numbers[:, 1].astype(np.int64)]
    centres, sides = numbers[:, 2:4], numbers[:, 4:6]
    return Detections(
        rows, class_ids, numbers[:, 6], np.hstack([centres - sides / 2, sides]) * np.tile(_sizes(truth)[rows], 2)
    )


def _yolo_numbers(line: str, place: str, classes: int) -> list[float]:
    numbers = values.numbers(line.split())
    if not numbers or len(numbers) != 6 or not all(-0.1 <= one <= 1.1 for one in numbers[1:]) or min(numbers[3:]) < 0:
        raise DataError(
            f"{place} is not `class x y width height score`, with fractions of the image. "
            "Ultralytics writes the score with save_conf=True."
        )
    if not (_is_class(numbers[0]) and 0 <= numbers[0] < classes):
        raise DataError(
            f"{place} has the class {numbers[0]:g}, and a YOLO export of this version has 0 to {classes - 1}. "
            "Map the model's classes to those."
        )
    return numbers


def _is_class(number: float) -> bool:
    return float(number).is_integer() and abs(number) < 1 << 31
