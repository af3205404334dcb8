"""The gates that hold a build to the current version."""

import shutil

import pyarrow as pa
import pytest
from drawing import Folder, Voc, photo, thing
from harness import build, config_for, current, invoke, run_json

from shardsmith.decide import baseline, losses, measures
from shardsmith.io.database import temporary_database
from shardsmith.versions.summary import Summary


def summary(splits, classes, task="detection"):
    listed = [
        {"id": number, "name": name, "objects": objects} for number, (name, objects) in enumerate(classes.items())
    ]
    return Summary(status="published", task=task, splits=splits, classes=listed)


def measured(old, new):
    old, new = (one.amended(config=config_for("raw/a").without_secrets()) for one in (old, new))
    totals, slack = baseline.compare_totals(old, new), measures.Slack(0.1, 0)
    readings = {
        "max_new_classes": measures.new_classes(old, new, totals, ()),
        "max_class_drift": measures.drift(totals, new, slack),
    }
    with temporary_database() as database:
        database.load_rows("renamed", dict.fromkeys(("source", "name"), pa.string()), ())
        lost = losses.measure_losses(database, old, None, new, totals, (slack, slack))
    readings |= {"max_shrink": lost.shrink, "max_object_loss": lost.object_loss}
    return {name: round(reading.measured, 3) for name, reading in readings.items() if reading and reading.measured}


SPLITS = {"train": 80, "val": 20}
FOX, OWL = {"train": 80, "val": 20}, {"train": 40, "val": 10}
BEFORE = summary(SPLITS, {"fox": FOX, "owl": OWL})


def test_growth_measures_nothing_and_each_split_is_held_on_its_own():
    doubled = {name: {split: 2 * count for split, count in one.items()} for name, one in (("fox", FOX), ("owl", OWL))}
    assert measured(BEFORE, summary({"train": 160, "val": 40}, doubled)) == {}
    moved = {"fox": {"train": 90, "val": 10}, "owl": OWL}
    assert measured(BEFORE, summary({"train": 85, "val": 15}, moved)) == {"max_shrink": 0.25, "max_object_loss": 0.333}


def test_drift_is_the_jensen_shannon_distance_in_bits():
    swapped = summary(SPLITS, {"fox": OWL, "owl": FOX})
    assert measured(BEFORE, swapped) == {"max_class_drift": 0.286}
    apart = measured(summary(SPLITS, {"fox": FOX}), summary(SPLITS, {"fox": {}, "owl": FOX}))
    assert apart == {"max_class_drift": 1, "max_shrink": 1, "max_new_classes": 1}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    voc = Voc(tmp_path_factory.mktemp("gates") / "raw")
    for number in range(20):
        voc.add(f"n{number}", [thing(), thing("owl", (1, 1, 9, 9))], at=("val",) * 2 if number < 5 else ("train",) * 2)
    build(voc.root, force=False)
    return voc.root.parent


@pytest.fixture
def night(published, tmp_path):
    shutil.copytree(published, tmp_path, dirs_exist_ok=True)
    return Voc(tmp_path / "raw")


def test_typo_is_refused_night_after_night_and_gets_no_id(night, out):
    before = current(out)
    night.add("n7", [thing("fxo"), thing("owl", (1, 1, 9, 9))], at=("train", "train"))
    for _ in range(2):
        refused = build(night.root, force=False)
        assert refused.error.startswith("max_new_classes: 'fxo' (1 object) is undeclared and new")
        assert (refused.status, current(out), "fxo" in (out / "catalog.json").read_text()) == ("refused", before, False)
    assert "changed  main/train/n7.jpg  train: label" in invoke("diff", f"{out}@{refused.version}")[1]
    assert f"{refused.version}  refused           20  1 changed; failed max_new_classes" in invoke("versions", out)[1]
    assert build(night.root, force=False, labels={"rename": {"fxo": "fox"}}).classes == {"fox": 1, "owl": 2}
    assert build(night.root, force=False, labels={"classes": ["fox", "owl", "fxo"]}).classes["fxo"] == 3


def test_lost_split_is_refused_by_check_too_and_a_waiver_is_the_new_baseline(night, out):
    shutil.rmtree(night.root / "val")
    result, checked = run_json("check", night.put("../dataset.yaml", "out: out\nsources: [{path: raw}]\n"))
    assert (result.returncode, "No record is left in val" in checked["error"]) == (1, True)
    assert build(night.root, force=False, allow=["max_shrink"]).error.startswith("max_object_loss: 10 of 10 objects")
    waived = build(night.root, force=False, allow=["max_shrink", "max_object_loss"])
    assert (waived.status, waived.gate("max_shrink")["waived"]) == ("published", True)
    assert build(night.root, force=False).status == "unchanged"


def test_class_that_the_source_declares_is_no_typo(tmp_path):
    yolo = Folder(tmp_path / "raw")
    for number, names in enumerate(["fox", "fox\nowl"]):
        yolo.put("classes.txt", names)
        yolo.put(f"images/{number}.jpg", photo(names))
        yolo.put(f"labels/{number}.txt", f"{number} 0.5 0.5 0.2 0.2\n")
        built = build(yolo.root, force=False, allow=["max_class_drift"])
    assert (built.status, built.classes) == ("published", {"fox": 1, "owl": 2})


def test_file_of_another_format_that_arrives_later_does_not_change_the_reading(voc):
    first = build(voc.add("a").add("b").root)
    voc.put("boxes.csv", "filename,xmin,ymin,xmax,ymax,class\na.jpg,1,1,9,9,fox\nb.jpg,1,1,9,9,fox")
    later = build(voc.root)
    assert (later.status, later.version) == ("unchanged", first.version)


@pytest.mark.parametrize("damage", [b"", b"{}", b'{"status": "published"}'])
def test_gate_that_cannot_compare_refuses(night, out, damage):
    (out / "versions" / current(out) / "summary.json").write_bytes(damage)
    refused = build(night.root, force=False)
    assert (refused.status, "is lost or damaged, so there is nothing to compare" in refused.error) == ("refused", True)
    assert refused.failed == {
        *("max_changed", "max_unlabelled", "max_shrink", "max_object_loss", "max_new_classes", "max_class_drift")
    }


def test_each_source_is_held_on_its_own():
    def with_sources(small):
        sources = [
            {"name": name, "path": "", "format": "voc", "layout": "", "records": count, "objects": {"fox": count}}
            for name, count in (("big", 91), ("small", small))
        ]
        fox = {"name": "fox", "id": 1, "objects": {"train": 91 + small}}
        return Summary(status="published", task="detection", splits=fox["objects"], classes=[fox], sources=sources)

    assert measured(with_sources(9), with_sources(6)) == {"max_shrink": 0.333, "max_object_loss": 0.333}
