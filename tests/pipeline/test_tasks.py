"""Segmentation, several labels and oriented boxes, from the build to the loaders."""

import shutil

import numpy as np
import pytest
from drawing import SPOT, Folder, photo, thing
from harness import build, invoke, judged
from masking import TWO, add, grey, ids, mask_of

import shardsmith
from shardsmith.decide import notes
from shardsmith.errors import ConfigError
from shardsmith.write import records


def test_segmentation_is_stored_counted_and_loaded(segmentation):
    wanted = ids((255, (7, 11, 41, 37)), (1, SPOT))
    assert mask_of(segmentation.records["images/val/0.jpg"]).tolist() == wanted.tolist()
    rows = [row for row in segmentation.table("objects") if row["sample_id"] == "main/images/val/0.jpg"]
    assert {row["label"]: row["area"] for row in rows} == {"ground": 96 * 64 - 34 * 26, "patch": 32 * 24}
    dataset = shardsmith.open(segmentation.folder)
    small = dataset.get("main/images/val/0.jpg", image_size=(32, 48))["mask"]
    [batch] = dataset.tf_dataset("val", 4, image_size=(32, 48), remainder="pad").as_numpy_iterator()
    at = batch["sample_id"].tolist().index(b"main/images/val/0.jpg")
    assert small.tolist() == batch["mask"][at].tolist() == wanted[1::2, 1::2].tolist()
    assert (set(batch), set(batch["mask"][3].flat)) == ({"image", "labelled", "mask", "sample_id", "valid"}, {255})


def test_new_masks_cannot_change_what_old_ones_mean_and_an_edited_one_is_a_change(tmp_path):
    raw = Folder(tmp_path / "raw")
    add(raw, "a", grey(ids((255, SPOT))))
    add(raw, "b", grey(ids((255, SPOT))))
    first = build(raw.root)
    add(raw, "b", grey(ids((255, (9, 12, 41, 36)))))
    for number in range(5):
        add(raw, f"n{number}", grey(TWO))
    second = build(raw.root)
    assert (second.classes, second.summary["findings"]) == (first.classes, {"label-unknown": 5})
    assert second.records["images/a.jpg"] == first.records["images/a.jpg"]
    assert "changed  main/images/b.jpg  train: mask" in invoke("diff", tmp_path / "out")[1]


def test_mask_value_that_is_no_class_is_never_published(segmentation, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "stored_mask", lambda *_: grey(ids((1, SPOT), (7, (0, 0, 1, 1)))))
    built = build(shutil.copytree(segmentation.folder.parents[2] / "raw", tmp_path / "raw"))
    assert (built.status, "its mask has the class ids [0, 1, 7]" in built.error) == ("failed", True)


def test_segmentation_has_at_most_255_classes(tmp_path):
    add(raw := Folder(tmp_path / "raw"), "a", grey(TWO))
    assert "at most 255 classes" in build(raw.root, labels={"classes": [f"c{n}" for n in range(256)]}).error


def test_several_labels_are_lists_in_records_and_ones_in_batches(multilabel):
    assert multilabel.classes == {"owl": 0, "fox": 1, "bat": 2}
    assert [multilabel.records[name]["image/class/label"] for name in ("both.jpg", "none.jpg")] == [[0, 1], []]
    dataset = shardsmith.open(multilabel.folder)
    [batch] = dataset.tf_dataset("train", 3).as_numpy_iterator()
    assert sorted(batch["labels"].tolist()) == [[0, 0, 0], [0, 1, 0], [1, 1, 0]]
    assert dataset.get("main/one.jpg")["labels"].tolist() == [0, 1, 0]


def test_several_labels_without_the_task_are_refused_by_its_name(multilabel, tmp_path):
    refused = build(multilabel.folder.parents[2] / "raw", tmp_path / "out", force=False)
    assert "1 image has several labels. If that is meant, add --task multilabel" in refused.error


def test_labels_come_from_boxes_or_from_one_cell(voc, tmp_path):
    voc.add("a", [thing(), thing("owl", (200, 1, 300, 9)), thing(box=(1, 1, 5, 5))])
    assert judged(voc.root, task="multilabel").objects == {"JPEGImages/a.jpg": ["fox", "owl"]}
    raw = Folder(tmp_path / "cells")
    raw.put("a.jpg", photo("a"))
    raw.put("labels.csv", "image,tags\na.jpg,clear  primary clear\n")
    assert judged(raw.root, task="multilabel", source={"label_separator": " "}).objects == {
        "a.jpg": ["clear", "primary"]
    }
    assert notes.joined_tags(["clear primary", "clear", "haze primary"]) == ("clear primary", " ")
    assert notes.joined_tags(["golden retriever", "labrador retriever", "pug"]) is None


def test_corners_are_loaded_in_the_unit_of_the_boxes(shapes):
    dataset, wanted = shardsmith.open(shapes.folder), [(8, 12), (8, 36), (40, 12), (40, 36)]
    [corners] = dataset.get("main/0.jpg", box_format="xyxy")["corners"]
    assert sorted(map(tuple, np.round(corners).tolist())) == wanted
    [batch] = dataset.tf_dataset("train", 5, box_format="xyxy").as_numpy_iterator()
    assert batch["corners"].shape == (5, 2, 4, 2)
    assert batch["corners"][batch["sample_id"].tolist().index(b"main/0.jpg"), 0].tolist() == corners.tolist()


def test_turned_box_that_the_setting_makes_upright_gets_a_note(voc):
    turned = "<attributes><attribute><name>rotation</name><value>20</value></attribute></attributes>"
    built = build(voc.add("a", [thing(extra=turned)]).root, output={"oriented": False})
    assert "1 turned box became upright, since output.oriented is false." in built.summary["notes"]
    with pytest.raises(ConfigError, match=r"output\.oriented does not apply to multilabel"):
        judged(voc.root, task="multilabel", output={"oriented": True})
