"""Tells which settings have changed between two builds. They are compared as summaries store them."""

from typing import Any

from shardsmith.versions.summary import Summary

DATASET = ""
"""Stands in for a source's name, for the settings of the whole dataset."""


def _for_splits(config: dict[str, Any]) -> dict[str, object]:
    """The settings by which samples are assigned to splits. An earlier release did not store all of them."""
    sources: dict[str, object] = {one["name"]: (one["split"], one.get("resplit", False)) for one in config["sources"]}
    return sources | {DATASET: (config["splits"], config["split_group"], config.get("stratify", False))}


def with_changed_splits(old_config: dict[str, Any], new_config: dict[str, Any]) -> frozenset[str]:
    """The names of the sources whose split settings have changed, and DATASET if those of the dataset have."""
    before, now = _for_splits(old_config), _for_splits(new_config)
    return frozenset(name for name in before.keys() & now.keys() if before[name] != now[name])


def splits_changed(current: Summary, new: Summary) -> bool:
    return bool(with_changed_splits(current.config, new.config))


def selection_changed(current: Summary, new: Summary) -> bool:
    """Whether the config now chooses other samples or objects. The gates follow `labels.rename` and `ignore` anyway."""
    shared = {one["name"] for one in current.config["sources"]} & {one["name"] for one in new.config["sources"]}

    def selection(summary: Summary) -> object:
        config, labels = summary.config, summary.config["labels"]
        sources = {one["name"]: (one.get("rename", {}), one.get("ignore", [])) for one in config["sources"]}
        emptied_by = labels.get("drop_empty", False) and (labels["ignore"], labels["rename"])
        excluded = summary.exclude_digest or sorted(config["exclude"])
        return set(labels.get("keep", ())), emptied_by, excluded, {name: sources[name] for name in shared}

    return selection(current) != selection(new)
