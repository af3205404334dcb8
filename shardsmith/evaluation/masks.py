"""Scores a folder of predicted masks, in which a pixel is a class id: intersection over union."""

import io
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from PIL import Image

from shardsmith.errors import DataError
from shardsmith.evaluation.plausibility import check_class_order
from shardsmith.evaluation.scoring import Pairs, mean, ratio
from shardsmith.evaluation.truth import Row, Truth
from shardsmith.images import pixels
from shardsmith.io import storage
from shardsmith.model.samples import IGNORE
from shardsmith.model.vocabulary import is_background
from shardsmith.records.lookup import record_at
from shardsmith.strings import names
from shardsmith.tasks.segmentation import CLASS_MASK
from shardsmith.versions.assessments import MASKS, Measures, as_table

_LEAST_SHARE = 0.01  # An image is listed under a confusion cell that has at least this share of its pixels.


class MaskScorer:
    """Scores predicted class masks. They have no confidence scores, so there are no suspects."""

    def __init__(self, folder: str, truth: Truth) -> None:
        if not storage.is_folder(folder):
            raise DataError(f"{folder} is not a folder. Name one with a PNG of class ids for each image.")
        files = sorted(entry.uri for entry in storage.walk(folder) if names.extension_of(entry.uri) == "png")
        files = [one for one in files if not names.name_of(one).startswith(".")]
        rows = truth.rows_named([one.removeprefix(f"{folder}/") for one in files], folder)
        truth.check_complete(rows, folder)
        self._folder, self._truth, masks = folder, truth, defaultdict(list)
        self._counts: dict[int, Pairs] = {}
        self.outcomes: list[Row] = []
        self.suspects: list[Row] = []
        for row, counts, png in storage.read_ahead(self._compare, zip(rows.tolist(), files, strict=True), remote=True):
            self._counts[row] = counts
            masks[truth.samples[row]["part"]].append(truth.place(row) | {"png": png})
            self.outcomes += (
                truth.place(row)
                | {"label": label, "predicted": found, "outcome": "hit" if label == found else "wrong-class"}
                for (label, found), count in counts.items()
                if count >= _LEAST_SHARE * counts.total()
            )
        self.further_tables: Mapping[str, pa.Table] = {
            f"masks/{part}": as_table(MASKS, own) for part, own in masks.items()
        }
        self.confusion = self._summed(np.ones(len(rows), bool))

    def check(self) -> None:
        check_class_order(self.confusion, self._folder)

    def measures(self, samples: np.ndarray) -> tuple[Measures, dict[str, Measures]]:
        pairs, wanted, given = self._summed(samples), Counter[str | None](), Counter[str | None]()
        for (label, predicted), count in pairs.items():
            wanted[label] += count
            given[predicted] += count
        classes: dict[str, Measures] = {
            name: {
                "IoU": ratio(pairs[name, name], wanted[name] + given[name] - pairs[name, name]),
                "pixels": wanted[name],
            }
            for name in self._truth.class_names.values()
        }
        accuracy = ratio(sum(pairs[name, name] for name in classes), pairs.total())
        return {"mean_IoU": mean(one["IoU"] for one in classes.values()), "pixel_accuracy": accuracy}, classes

    def _summed(self, samples: np.ndarray) -> Pairs:
        total: Pairs = Counter()
        for row in np.flatnonzero(samples).tolist():
            total.update(self._counts[row])
        return total

    def _compare(self, given: tuple[int, str]) -> tuple[int, Pairs, bytes]:
        (row, file), truth = given, self._truth
        sample, known = truth.samples[row], truth.class_names
        record = record_at(
            truth.summary.folder.file(sample["shard"]), sample["offset"], sample["length"], sample["record_xxh3"]
        )
        labels = np.asarray(pixels.opened_record(record[CLASS_MASK][0]))
        predicted = _decoded(storage.read(file), file, (sample["width"], sample["height"]))
        if unknown := sorted(set(np.unique(predicted).tolist()) - known.keys() - {IGNORE}):
            raise truth.unknown_classes(unknown, file)
        if set(np.unique(predicted[labels != IGNORE]).tolist()) in ({IGNORE}, {0, IGNORE}):
            raise DataError(f"{file} is white where a class may be meant, and 255 is no class. Save the class ids.")
        predicted = predicted.astype(np.uint8)
        counts = np.bincount((labels.astype(np.int32) << 8 | predicted).ravel())
        pairs: Pairs = Counter()
        for label, found in (divmod(int(code), 256) for code in np.flatnonzero(counts)):
            # Where a source has only background, there may well be a class that it does not label.
            is_unlabelled = found in known and found not in truth.labelled[row]
            if label != IGNORE and not (is_unlabelled and (label == 0 or is_background(known[label]))):
                pairs[known[label], known.get(found)] = int(counts[label << 8 | found])
        return row, pairs, pixels.encoded(Image.fromarray(predicted), "PNG")


def _decoded(content: bytes, file: str, size: tuple[int, int]) -> np.ndarray:
    try:
        image = Image.open(io.BytesIO(content), formats=["PNG"])
        if image.size != size:
            raise DataError(
                f"{file} is {image.width}x{image.height}, and this version stores its image as {size[0]}x{size[1]}. "
                "Resize the prediction to that."
            )
        values = np.asarray(image)
    except (*pixels.DAMAGE, Image.DecompressionBombError) as error:
        raise DataError(f"{file} cannot be decoded as a PNG. Save it again.") from error
    if values.ndim == 3 and (values.shape[2] < 3 or np.ptp(values[..., :3], axis=2).any()):
        raise DataError(f"{file} has colours. Save a grey or a palette PNG in which each pixel is a class id.")
    return (values[..., 0] if values.ndim == 3 else values).astype(np.int64)
