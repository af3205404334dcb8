"""Public datasets, from `shared/data` beside the checkout. Their photographs may not be copied into it."""

from pathlib import Path

import pytest
from harness import build

DATA = Path(__file__).parents[2] / "shared/data"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="there is no shared/data folder beside the checkout")


@pytest.mark.parametrize(
    ("folder", "splits", "objects", "findings"),
    [
        ("bccd/BCCD", {"train": 205, "val": 87, "test": 72}, 4886, {"box-empty": 2}),
        ("raccoon", {"train": 200}, 217, {"duplicate-image": 4}),
    ],
)
def test_counts_are_the_published_ones(tmp_path, folder, splits, objects, findings):
    built = build(DATA / folder, tmp_path, force=False)
    assert (built.summary["splits"], built.summary["findings"]) == (splits, findings)
    assert sum(len(record["image/object/class/label"]) for record in built.records.values()) == objects
