"""A mistyped or missing name of a split never becomes a split of its own."""

import pytest
from drawing import Folder, photo
from harness import build

from shardsmith.formats.split_columns import split_column


def table(tmp_path, odd, heading="split"):
    """Writes 24 images for training, 8 for validation and one for each odd cell. The odd ones come first."""
    folder, cells = Folder(tmp_path / "raw"), [*odd, *["train"] * 24, *["validation"] * 8]
    rows = [f"filename,label,{heading}"]
    for number, cell in enumerate(cells):
        folder.put(f"images/n{number}.jpg", photo(f"n{number}"))
        rows.append(f"n{number}.jpg,{('fox', 'owl')[number % 2]},{cell}")
    folder.put("labels.csv", "\n".join(rows).encode())
    return folder.root


def misspelled(built):
    found = (row for row in built.table("findings") if row["rule"] == "split-misspelled")
    return {row["file"]: (row["action"], row["message"].split()[-1]) for row in found}


@pytest.mark.parametrize("heading", ["split", "belongs_to"])
def test_samples_of_a_misspelled_split_are_quarantined(tmp_path, heading):
    built = build(table(tmp_path, ["trian", "train.", "validaton"], heading))
    assert built.summary["splits"] == {"train": 24, "val": 8}
    assert misspelled(built) == {
        "images/n0.jpg": ("quarantined", "train"),
        "images/n1.jpg": ("quarantined", "train"),
        "images/n2.jpg": ("quarantined", "val"),
    }


def test_misspelling_is_found_when_the_usual_split_is_assigned_afresh(tmp_path):
    source = {"path": str(table(tmp_path, ["tra"] * 3)), "resplit": ["train"]}
    built = build(tmp_path / "raw", sources=[source], splits={"train": 0.75, "test": 0.25})
    assert set(built.summary["splits"]) == {"train", "val", "test"}
    assert misspelled(built) == {f"images/n{number}.jpg": ("quarantined", "train") for number in range(3)}


def test_splits_that_are_meant_keep_their_names(tmp_path):
    built = build(table(tmp_path, ["holdout", "val2", "trainA", "cal", "cal", "cal"]))
    assert built.summary["splits"] == {"train": 24, "val": 8, "holdout": 1, "val2": 1, "traina": 1, "cal": 3}
    assert misspelled(built) == {}


def test_keep_makes_it_a_split_of_its_own(tmp_path):
    built = build(table(tmp_path, ["rain"]), rules={"split-misspelled": "keep"})
    assert built.summary["splits"] == {"train": 24, "val": 8, "rain": 1}
    assert misspelled(built) == {"images/n0.jpg": ("noted", "train")}


@pytest.mark.parametrize("heading", ["split", "belongs_to"])
def test_placeholders_are_empty_cells_and_wide_letters_are_letters(tmp_path, heading):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "val")
    built = build(table(tmp_path, ["", "N/A", "nan", "-", wide], heading))
    assert built.summary["splits"] == {"train": 28, "val": 9}


def test_misspelling_is_found_though_the_usual_split_is_absent(tmp_path):
    assert misspelled(build(table(tmp_path, ["tset"]))) == {"images/n0.jpg": ("quarantined", "test")}


def test_split_that_the_config_names_is_meant(tmp_path):
    built = build(table(tmp_path, ["cal"]), splits={"train": 0.8, "cal": 0.2})
    assert built.summary["splits"] == {"train": 24, "val": 8, "cal": 1}


def test_resplit_does_not_make_a_split_look_rare(tmp_path):
    source = {"path": str(table(tmp_path, ["cal"] * 3)), "resplit": ["train", "val"]}
    built = build(tmp_path / "raw", sources=[source], splits={"train": 0.75, "val": 0.25})
    assert built.summary["splits"]["cal"] == 3


@pytest.mark.parametrize(
    ("cells", "heading"),
    [
        ({"origin": ["train", "test"], "subset": ["train", "val"], "split": ["train", "val"]}, "split"),
        ({"origin": ["train", "test"], "subset": ["train", "val"]}, "subset"),
        ({"comment": ["test", "train", *["N/A"] * 20]}, ""),
        ({"is_valid": ["True", "False", "N/A"]}, "is_valid"),
    ],
)
def test_column_of_splits_is_the_one_with_the_best_heading(cells, heading):
    assert split_column(cells) == heading
