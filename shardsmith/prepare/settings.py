"""Tells which settings have changed between two builds. They are compared as summaries store them."""

from typing import Any

from shardsmith.config.model import Labels
from shardsmith.versions.summary import Summary

DATASET = ""
"""Stands in for a source's name, for the settings of the whole dataset."""
_FOR_SHAPES = ("units", "one_based", "sixth_column", "mask_values", "columns")


def for_splits(config: dict[str, Any]) -> dict[str, object]:
    """The settings by which samples are assigned to splits, by source. An earlier release did not store all of them."""
    sources: dict[str, object] = {one["name"]: (one["split"], one.get("resplit", False)) for one in config["sources"]}
    return sources | {DATASET: (config["splits"], config["split_group"], config.get("stratify", False))}


def for_labels(config: dict[str, Any]) -> dict[str, object]:
    """The settings by which labels become classes, by source."""
    sources: dict[str, object] = {
        one["name"]: (one.get("rename", {}), one.get("ignore", [])) for one in config["sources"]
    }
    return sources | {DATASET: labels_of(config)}


def min_scores(config: dict[str, Any]) -> dict[str, float | None]:
    return {one["name"]: one.get("min_score") for one in config["sources"]}


def labels_of(config: dict[str, Any]) -> Labels:
    return Labels.model_construct(**config["labels"])


def read_alike(current: Summary, new: Summary) -> bool:
    """Whether two configs read the same masks, keypoints and flags from the same annotations."""

    def reading(summary: Summary) -> object:
        return summary.task, {repr([one.get(key) for key in _FOR_SHAPES]) for one in summary.config["sources"]}

    return reading(current) == reading(new)


def select_alike(current: Summary, new: Summary) -> bool:
    """Whether two configs choose the same samples, labels and splits. Always False if either has a `limit`."""

    def selection(summary: Summary) -> object:
        config = summary.config
        excluded = summary.exclude_digest or config["exclude"]
        return (
            for_splits(config),
            for_labels(config),
            min_scores(config),
            config["rules"],
            (excluded, summary.corrections_digest),
            config.get("where"),
        )

    return selection(current) == selection(new) and not (current.config.get("limit") or new.config.get("limit"))
