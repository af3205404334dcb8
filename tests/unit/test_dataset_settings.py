"""Settings that span a dataset: rules, splits, where annotations and images lie, limits and near-duplicates."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from drawing import SPOT, Folder, Voc, photo, saved, thing
from harness import build, decided, judged
from PIL import Image

from shardsmith.config.load import Flags, load_config
from shardsmith.errors import ConfigError, DataError
from shardsmith.records import order
from shardsmith.rules import reference
from shardsmith.strings.parsing import load_json


@pytest.fixture
def dirty(voc):
    voc.add("outside", [thing(box=(8, 12, 99, 36))]).add("twice", [thing(), thing()]).add("capital", [thing("Fox")])
    voc.add("click", [thing(box=(1, 1, 1, 1))]).add("bare", xml=None).add("unlisted")
    voc.add("copy", image=photo("leak")).add("original", image=photo("leak"))
    return voc.split("train", "outside", "twice", "capital", "click", "bare", "copy").split("val", "original")


def test_keep_writes_what_would_be_left_out(dirty):
    lax = ("box-duplicate", "label-variant", "no-objects-left", "annotation-missing", "not-in-split", "split-leak")
    built = build(dirty.root, rules=dict.fromkeys(lax, "keep"))
    assert (built.summary["splits"], list(built.classes)) == ({"train": 7, "val": 1}, ["Fox", "fox"])
    assert len(built.records["JPEGImages/twice.jpg"]["image/object/area"]) == 2
    assert [gate["name"] for gate in built.summary["gates"] if not gate["passed"]] == ["max_leaked"]


def test_quarantine_withholds_and_fail_refuses_even_when_forced(dirty):
    built = build(
        dirty.root, rules=dict.fromkeys(("box-outside-image", "annotation-missing", "split-leak"), "quarantine")
    )
    for stem in ("outside", "bare", "copy"):
        assert built.outcomes[f"JPEGImages/{stem}.jpg"][0] == "quarantined"
    refused = build(dirty.root, rules={"box-duplicate": "fail", "image-missing": "fail"}, force=True)
    assert (refused.status, refused.error.count("is set to `fail`")) == ("refused", 1)
    assert "Annotations/twice.xml" in refused.error


@pytest.mark.parametrize(
    ("rules", "words"),
    [({"box-outside": "fail"}, "Did you mean box-outside-image"), ({"image-undecodable": "keep"}, "cannot be `keep`")],
)
def test_unsafe_or_unknown_override_is_an_error(dirty, rules, words):
    with pytest.raises(ConfigError, match=words):
        build(dirty.root, rules=rules)


def test_each_rule_has_a_summary_and_advice():
    assert all(rule.summary.endswith(".") and "\n\n" in rule.page for rule in reference.all_rules())


def test_splits_follow_the_shares_by_a_pinned_hash(voc):
    assert order.split_point("clip7") == 0.6305890898559408
    for number in range(40):
        voc.add(f"clip{number}")
    found = decided(voc.root, splits={"train": 0.7, "val": 0.2, "test": 0.1}, split_group=r"clip\d+").splits
    points = {name: order.split_point(Path(name).stem) for name in found}
    assert found == {name: "test" if at < 0.1 else "val" if at < 0.3 else "train" for name, at in points.items()}


def test_splits_keep_copies_and_groups_together_and_move_nothing_as_data_grows(voc):
    for number in range(12):
        voc.add(f"clip{number}_a").add(f"clip{number}_b").add(f"x{number}", image=photo(str(number // 2)))
    settings = {"splits": {"train": 0.5, "val": 0.5}, "split_group": r"^(clip\d+)_"}
    before = decided(voc.root, **settings).splits
    assert set(before.values()) == {"train", "val"}
    for number in range(12):
        assert before[f"JPEGImages/clip{number}_a.jpg"] == before[f"JPEGImages/clip{number}_b.jpg"]
        assert before[f"JPEGImages/x{number}.jpg"] == before[f"JPEGImages/x{number ^ 1}.jpg"]
    after = decided(voc.add("new").add("held", at=("JPEGImages/test", "Annotations/test")).root, **settings).splits
    assert before.items() < after.items()
    assert after["JPEGImages/test/held.jpg"] == "test"


def test_annotations_and_images_may_lie_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Voc(tmp_path).add("a", at=("photos", "first/xml")).add("a", [thing("owl")], image=None, at=("", "second/xml"))
    Voc(tmp_path).add("a", xml=None, at=("thumbnails", ""))
    shutil.make_archive("first", "zip", "first")

    def read(target, *annotations, images=None):
        [source] = load_config(target, Flags("out", None, annotations, images)).model_dump()["sources"]
        return judged(source["path"], out=tmp_path / "out", source=source).objects

    assert read(".", "second", images="photos") == {"photos/a.jpg": [("owl", SPOT)]}
    assert read("photos", "first/xml/*.xml") == {"a.jpg": [("fox", SPOT)]}
    assert read("second", images="photos") == {"photos/a.jpg": [("owl", SPOT)]}
    assert read("first.zip", "xml", images="photos") == {"photos/a.jpg": [("fox", SPOT)]}
    with pytest.raises(ConfigError, match="there are no annotations at"):
        read(".", "third")


def test_path_in_an_annotation_never_leads_outside_the_source(tmp_path):
    raw, secret = Folder(tmp_path / "raw"), Folder(tmp_path).put("secret.jpg", photo("secret"))
    raw.put("a.jpg", photo("a"))
    rows = "".join(f"{name},8,12,40,36,fox\n" for name in ("a.jpg", "../secret.jpg", secret, f"file://{secret}"))
    raw.put("labels.csv", rows)
    found = judged(raw.root)
    assert list(found.objects) == ["a.jpg"]
    assert [sample.image for sample in found.samples if sample.status != "written"] == [None] * 3


def test_no_code_runs_from_a_yolo_description(tmp_path):
    raw = Folder(tmp_path / "raw")
    raw.put("a.jpg", photo("a"))
    raw.put("a.txt", "0 0.5 0.5 0.1 0.1")
    raw.put("data.yaml", f"names: !!python/object/apply:os.mkdir [{tmp_path}/sprung]\ndownload: exit()\n")
    with pytest.raises(DataError, match=r"data\.yaml:1"):
        judged(raw.root)
    assert not (tmp_path / "sprung").exists()


def test_nesting_is_measured_outside_strings_only():
    document = {"a": ['[[[[ \\" ]] \\', {"b": "{{{{"}]}
    assert load_json(json.dumps(document).encode(), "utf-8", "f", 3) == document
    for content in (json.dumps(document).encode(), b"[" * 10_000_000):
        with pytest.raises(DataError, match=r"f: nested more than 2 deep, which passes limits\.nesting"):
            load_json(content, "utf-8", "f", 2)


def landscape(seed, size):
    """A picture with detail at every scale, as a photograph has."""
    rng = np.random.default_rng(seed)
    layers = (
        Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).resize((320, 240), 3)
        for side in (4, 9, 20, 50)
    )
    return Image.fromarray(np.mean([np.asarray(layer) for layer in layers], 0).astype(np.uint8)).resize(size)


def test_resized_copy_in_another_split_is_noted_and_written_if_the_gate_is_waived(tmp_path):
    raw = Folder(tmp_path / "raw")
    for seed in range(6):
        raw.put(f"train/class{seed % 2}/{seed}.jpg", saved(landscape(seed, (320, 240))))
    raw.put("val/class0/resized.png", saved(landscape(0, (130, 99)), "PNG"))
    raw.put("val/class0/turned.jpg", saved(landscape(1, (200, 150)).transpose(2), orientation=6, quality=50))
    raw.put("val/class0/tiny.jpg", saved(landscape(2, (80, 60))))
    raw.put("val/class0/other.jpg", saved(landscape(99, (320, 240))))
    raw.put("train/class1/same_split.jpg", saved(landscape(3, (200, 150))))
    built = build(raw.root, force=False, allow=["max_related"])
    assert sorted(name for name, outcome in built.outcomes.items() if "near-duplicate" in outcome) == [
        *("train/class0/0.jpg", "train/class0/2.jpg", "train/class1/1.jpg"),
        *("val/class0/resized.png", "val/class0/tiny.jpg", "val/class0/turned.jpg"),
    ]
    assert built.message("val/class0/resized.png") == "nearly the same picture as train/class0/0.jpg in train"
    assert len(built.records) == 11
