"""Scores predictions, and stores the run with its version."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from shardsmith.corrections.accepted import without_accepted
from shardsmith.errors import ConfigError
from shardsmith.evaluation.boxes import BoxScorer
from shardsmith.evaluation.classes import ClassScorer
from shardsmith.evaluation.masks import MaskScorer
from shardsmith.evaluation.scoring import Scorer
from shardsmith.evaluation.truth import Row, Truth
from shardsmith.io import storage
from shardsmith.loaders.epochs import check_split
from shardsmith.strings.text import nearest, quoted, some
from shardsmith.versions import assessments
from shardsmith.versions.assessments import Assessments, Confusion, Measures, Run, as_table
from shardsmith.versions.summary import Summary

_MOST_VALUES = 200
_SOURCE = "source"


def evaluate(summary: Summary, predictions: str, name: str, split: str, by: Sequence[str], force: bool) -> Run:
    """Scores the predictions on a split, and stores the run.

    The measures are also broken down by each field in `by`. Without `by`, they are broken down by source, and by each
    field of the samples that has few values.
    """
    task, stored = summary.record_schema.task, Assessments.of(summary)
    if not assessments.RUN_NAME.fullmatch(name):
        raise ConfigError(f"--name {quoted(name)} may have up to 60 letters, digits, dots, dashes and underscores.")
    if not task.has_classes:
        raise ConfigError(f"A dataset of {task.name} has no classes, so there is nothing to score.")
    if not (storage.is_folder(predictions) or storage.find(predictions)):
        raise ConfigError(f"{predictions}: no such file or folder.")
    check_split(summary, split)
    fields = [_field_named(one, summary) for one in by] or list(_usual_fields(summary))
    truth = Truth(summary, split)
    kind = BoxScorer if task.has_boxes else MaskScorer if task.has_class_mask else ClassScorer
    scorer: Scorer = kind(predictions, truth)
    if not force:
        scorer.check()
    measures, classes = scorer.measures(np.ones(len(truth.samples), bool))
    suspects = as_table(assessments.SUSPECTS, (one | {"run": name} for one in scorer.suspects))
    suspects = without_accepted(suspects, summary)
    run = Run(
        name=name,
        version=str(summary.version),
        split=split,
        split_digest=summary.split_digests.get(split) or str(summary.version),  # Earlier formats have no digests.
        created_at=datetime.now(UTC),
        predictions=predictions.encode(errors="replace").decode(),
        images=len(truth.samples),
        measures=measures,
        classes=classes,
        fields={field: _by_value(field, truth, scorer) for field in fields},
        confusion=[
            Confusion(label=label, predicted=other, count=count)
            for (label, other), count in scorer.confusion.most_common()
        ],
        suspects=assessments.counts_by_rule(suspects),
    )
    tables = {"suspects": suspects, "outcomes": as_table(assessments.OUTCOMES, scorer.outcomes)}
    stored.save(run, itertools.chain(tables.items(), scorer.further_tables.items()))
    return run


def _usual_fields(summary: Summary) -> Iterator[str]:
    if summary.sources[1:]:
        yield _SOURCE
    yield from (one.name for one in summary.fields if one.of == "samples" and len(one.values) > 1)


def _field_named(name: str, summary: Summary) -> str:
    has_boxes = summary.record_schema.task.has_boxes
    known = [*(one.name for one in summary.fields if one.of == "samples" or has_boxes), _SOURCE]
    if found := next((one for one in known if one.lower() == name.lower()), None):
        return found
    hint = f"Did you mean {quoted(near)}?" if (near := nearest(name, known)) else f"Choose from {some(known, 12)}."
    raise ConfigError(f"--by: there is no field {quoted(name)}. {hint}")


def _by_value(field: str, truth: Truth, scorer: Scorer) -> dict[str, Measures]:
    is_own = field in truth.summary.field_types("samples")
    is_of_objects = not is_own and field in truth.summary.field_types("objects")

    def value(row: Row) -> Any:
        return (row["fields"] or {}).get(field) if is_own or is_of_objects else row[_SOURCE]

    found = np.array([value(one) for one in (truth.objects if is_of_objects else truth.samples)], object)
    if len(values := sorted(set(found), key=lambda one: (one is None, one))) > _MOST_VALUES:
        raise ConfigError(
            f"--by: {quoted(field)} has {len(values):,} values in {truth.split}. The limit is {_MOST_VALUES}."
        )
    if is_of_objects and isinstance(scorer, BoxScorer):
        return {_text(one): scorer.measures_of_objects((found == one).tolist()) for one in values}
    return {_text(one): scorer.measures(found == one)[0] | {"images": int((found == one).sum())} for one in values}


def _text(value: Any) -> str:
    return "(no value)" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
