"""Checks of your own, for a config in this folder with `checks: [my_checks:every_class_is_evaluated]`."""

from collections import Counter
from collections.abc import Iterator

import shardsmith

LEAST = 2


def every_class_is_evaluated(dataset: shardsmith.Dataset) -> Iterator[str]:
    """Each message refuses the version. A function that gives none lets it be published."""
    samples = dataset.table("samples").select(["sample_id", "split"])
    objects = dataset.table("objects").select(["sample_id", "label", "dropped"]).join(samples, "sample_id").to_pylist()
    in_val = Counter(row["label"] for row in objects if row["split"] == "val" and not row["dropped"])
    for name in dataset.classes.values():
        if in_val[name] < LEAST:
            yield f"val has {in_val[name]} of {name}, and needs {LEAST}"
