"""Scores a classifier, of one label for each image or of several: accuracy, precision, recall and F1."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardsmith.evaluation.class_tables import read_classes
from shardsmith.evaluation.plausibility import check_class_order, check_column_order
from shardsmith.evaluation.scoring import CONFIDENT, Pairs, mean, ratio
from shardsmith.evaluation.truth import Row, Truth
from shardsmith.strings.text import quoted
from shardsmith.versions.assessments import Measures


class ClassScorer:
    def __init__(self, file: str, truth: Truth) -> None:
        self._file, self._truth, self._names = file, truth, list(truth.class_names.values())
        self._has_one = truth.summary.record_schema.task.has_one_label
        self._chosen, self._scores = read_classes(file, truth)
        self._labels = np.zeros_like(self._chosen)
        columns = {name: at for at, name in enumerate(self._names)}
        self._indexes: dict[tuple[int, int], int] = {}
        for item in truth.objects:
            self._indexes[item["row"], columns[str(item["label"])]] = item["object_index"]
        for place in self._indexes:
            self._labels[place] = True
        if not self._has_one:  # Ignores classes that the source does not label. A single label rules them out anyway.
            by_source = {ids: np.isin(list(truth.class_names), list(ids)) for ids in set(truth.labelled)}
            self._chosen &= np.array([by_source[ids] for ids in truth.labelled])
        self.outcomes = [one for row in range(len(truth.samples)) for one in self._outcomes(row)]
        self.confusion: Pairs = Counter((one["label"], one["predicted"]) for one in self.outcomes)
        self.further_tables: Mapping[str, pa.Table] = {}
        self.suspects = [suspect for one in self.outcomes if (suspect := _as_suspect(one))]

    def check(self) -> None:
        if self._has_one:
            check_class_order(self.confusion, self._file)
        else:
            check_column_order(self._labels, self._chosen, self._names, self._file)

    def measures(self, samples: np.ndarray) -> tuple[Measures, dict[str, Measures]]:
        labels, chosen = self._labels[samples], self._chosen[samples]
        hits, wanted, given = ((labels & chosen).sum(axis=0), labels.sum(axis=0), chosen.sum(axis=0))
        classes: dict[str, Measures] = {
            name: {
                "F1": ratio(2 * hits[at], wanted[at] + given[at]),
                "precision": ratio(hits[at], given[at]),
                "recall": ratio(hits[at], wanted[at]),
                "images": int(wanted[at]),
            }
            for at, name in enumerate(self._names)
        }
        accuracy = {"accuracy": ratio((labels == chosen).all(axis=1).sum(), len(labels))}
        macro = {"macro_F1": mean(one["F1"] for one in classes.values())}
        micro = {"micro_F1": ratio(2 * hits.sum(), wanted.sum() + given.sum())}
        return accuracy | macro if self._has_one else macro | micro | accuracy, classes

    def _outcomes(self, row: int) -> Iterator[Row]:
        labels, chosen = (set(np.flatnonzero(one[row]).tolist()) for one in (self._labels, self._chosen))
        pairs: list[tuple[int | None, int | None]] = (
            [(min(labels), min(chosen))]
            if self._has_one
            else [(at if at in labels else None, at if at in chosen else None) for at in sorted(labels | chosen)]
        )
        for label, predicted in pairs:
            outcome = "false-positive" if label is None else "miss" if predicted is None else "wrong-class"
            score = self._scores[row, label if predicted is None else predicted]
            yield self._truth.place(row) | {
                "object_index": None if label is None else self._indexes[row, label],
                "outcome": "hit" if label == predicted else outcome,
                "label": None if label is None else self._names[label],
                "predicted": None if predicted is None else self._names[predicted],
                "score": None if np.isnan(score) else float(score),
            }


def _as_suspect(found: Row) -> Row | None:
    if found["score"] is None or found["outcome"] == "hit":
        return None
    if found["outcome"] == "miss":
        # Most classes are absent from most images, so a low score says less than a high one.
        score, message = 1 - 10 * found["score"], f"the model does not find {quoted(found['label'])} in it"
    else:
        verb = "takes it for" if found["label"] else "finds"
        score, message = found["score"], f"the model {verb} {quoted(found['predicted'])}"
    rule = "label-suspect" if found["label"] else "object-missing"
    suspect = {"rule": rule, "score": score, "suggested_label": found["predicted"], "message": message}
    return found | suspect if score >= CONFIDENT else None
