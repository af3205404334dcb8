"""Exports. `services/test_readers.py` reads them with other people's libraries."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from drawing import Folder, photo, saved, scene
from exporting import coco, random_shots
from failing import visible_files
from harness import build, invoke, invoke_json, jobs_in_this_process, once_before
from PIL import Image
from pycocotools import mask as rles
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shardsmith.errors import StorageError
from shardsmith.exports import file_names, steps
from shardsmith.exports.outlines import outline_of

MARKER = "shardsmith-export.json"


def export(built, kind, to, *flags):
    found = invoke_json("export", built.folder, "--format", kind, "--to", to, *flags)
    assert "error" not in found, found
    return found["notes"]


def labels_of(built, *keys):
    """By the image's digest, which an export must not change."""
    return {
        record["image/key/sha256"][0]: (record["split"], [record[f"image/{key}"] for key in keys])
        for record in built.all_records
    }


def assert_same(built, again, *keys):
    ours, theirs = labels_of(built, *keys), labels_of(again, *keys)
    assert theirs == {
        key: (split, [pytest.approx(one, abs=2e-4) for one in lists]) for key, (split, lists) in ours.items()
    }


BOXES = ("object/class/text", *(f"object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")))


@pytest.mark.parametrize("seed", range(3))
def test_building_from_an_export_gives_the_same_boxes(tmp_path, seed):
    coco(Folder(tmp_path / "raw"), random_shots("coco", seed))
    built = build(tmp_path / "raw")
    for kind in ("coco", "yolo", "huggingface"):
        export(built, kind, tmp_path / kind)
        assert_same(built, build(tmp_path / kind, tmp_path / f"{kind}-out"), *BOXES)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("coco", ["masks", "keypoints"]),
        ("huggingface", ["masks", "keypoints", "oriented"]),
        *(("yolo", [option]) for option in ("masks", "keypoints", "oriented")),
    ],
)
def test_building_from_an_export_gives_the_same_shapes(shapes, tmp_path, kind, options):
    keys = {
        "masks": ["object/mask"],
        "keypoints": ["object/keypoint/x", "object/keypoint/visibility"],
        "oriented": ["object/oriented/x", "object/oriented/y"],
    }
    output = dict.fromkeys(options, True)
    built = build(shapes.folder.parents[2] / "raw", tmp_path / "first", output=output)
    export(built, kind, tmp_path / "raw")
    assert_same(built, build(tmp_path / "raw", output=output), *BOXES, *(key for one in options for key in keys[one]))


@pytest.mark.parametrize(
    ("name", "kind", "key"),
    [
        ("segmentation", "folders", "segmentation/class/encoded"),
        ("segmentation", "huggingface", "segmentation/class/text"),
        ("cifar", "folders", "class/text"),
        ("cifar", "huggingface", "class/text"),
        ("multilabel", "huggingface", "class/text"),
    ],
)
def test_building_from_an_export_gives_the_same_classes(request, tmp_path, name, kind, key):
    export(built := request.getfixturevalue(name), kind, tmp_path / "raw")
    again = build(tmp_path / "raw", task="multilabel" if name == "multilabel" else None)
    assert (labels_of(again, key), again.classes) == (labels_of(built, key), built.classes)


def test_outline_of_any_mask_is_drawn_as_that_mask():
    rng = np.random.default_rng(0)
    for _ in range(100):
        mask = np.kron(rng.random((6, 7)) < rng.uniform(0.2, 0.9), np.ones((2, 1), np.uint8))
        assert np.array_equal(rles.decode(rles.frPyObjects([outline_of(mask).ravel().tolist()], 12, 7))[..., 0], mask)


def test_coco_labels_scored_against_themselves_give_ap_1(shapes, tmp_path):
    with jobs_in_this_process(on_beam=True):
        assert export(shapes, "coco", tmp_path / "coco", "--labels-only") == [
            "This format cannot hold corners, so each box is upright."
        ]
    truth = COCO(tmp_path / "coco/annotations/instances_train.json")
    assert sorted(truth.imgs) == sorted(row["source_id"] for row in shapes.table("samples"))
    assert not (tmp_path / "coco/train").exists()
    for kind in ("bbox", "segm"):
        scoring = COCOeval(truth, truth.loadRes([one | {"score": 1} for one in truth.dataset["annotations"]]), kind)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        assert scoring.stats[0] == pytest.approx(1)


def test_names_that_collide_or_cannot_be_a_files_stay_apart(tmp_path):
    raw = Folder(tmp_path / "raw")
    for name in ("Cat/x/a.jpg", "Cat/y/A.jpg", "cat/a.png", "cat/b.jpg", "a:b/c?.jpg"):
        raw.put(name, photo(name))
    built = build(raw.root, rules={"label-variant": "keep"})
    notes = export(built, "folders", tmp_path / "folders")
    names = [name.lower() for name in visible_files(tmp_path / "folders") if "/" in name]
    assert (len(set(names)), len({name.split("/")[1] for name in names})) == (5, 3)
    assert {"train/cat-2/b.jpg", "train/a_b/c_.jpg"} < set(names)
    assert "'a:b' is 'a_b'" in notes[0]


def test_each_class_and_each_image_has_a_name_of_its_own():
    wanted = dict(enumerate(["a:b", "a?b", "a_b-1", "A_B-1-1", "é", "e\N{COMBINING ACUTE ACCENT}", "dog"]))
    names = file_names.apart(wanted)
    assert len({file_names.comparable(name) for name in names.values()}) == len(wanted)
    assert [names[number] for number in (0, 2, 3, 6)] == ["a_b-0", "a_b-1", "A_B-1-1", "dog"]


def triangles(tmp_path):
    """JPEGs and PNGs with no mask, one or two. Each is half of a box of 48 by 32 pixels."""
    raw = Folder(tmp_path / "raw")
    for number, kind in enumerate(["JPEG", "PNG"] * 3):
        raw.put(f"images/{number}.{kind.lower()}", saved(scene(str(number)), kind))
        raw.put(f"labels/{number}.txt", "".join(["0 0 0 0.5 0 0 0.5\n", "0 1 1 0.5 1 1 0.5\n"][: number // 2]))
    return build(raw.root, output={"masks": True})


def test_coco_images_name_their_samples_by_ids_that_fit_a_double_and_masks_have_their_own_area(tmp_path):
    export(built := triangles(tmp_path), "coco", tmp_path / "coco")
    document = json.loads((tmp_path / "coco/annotations/instances_train.json").read_text(), parse_int=float)
    assert {one["sample_id"]: int(one["id"]) for one in document["images"]} == {
        one["image/sample_id"][0].decode(): int(one["image/source_id"][0]) for one in built.all_records
    }
    truth = COCO(tmp_path / "coco/annotations/instances_train.json")
    areas = [one["area"] for one in truth.anns.values()]
    assert areas == [truth.annToMask(one).sum() for one in truth.anns.values()] == pytest.approx([768] * 6, rel=0.02)
    assert [area for one in built.all_records for area in one["image/object/area"]] == [768] * 6


def test_version_of_an_earlier_release_is_exported_with_the_ids_of_its_next_build(tmp_path):
    released = Path(shutil.copytree(Path(__file__).parents[1] / "format-1", tmp_path / "released"))
    invoke("export", released / "out", "--format", "coco", "--to", tmp_path / "coco")
    images = COCO(tmp_path / "coco/annotations/instances_train.json").imgs.values()
    rows = [row for row in build(released / "raw").table("samples") if row["shard"] and row["split"] == "train"]
    assert {one["sample_id"]: one["id"] for one in images} == {row["sample_id"]: row["source_id"] for row in rows}


def test_webdataset_samples_all_have_the_same_members(tmp_path):
    export(built := triangles(tmp_path), "webdataset", tmp_path / "tars")
    with tarfile.open(tmp_path / "tars/train-00000.tar") as archive:
        members = {one.name: archive.extractfile(one).read() for one in archive}
    assert len(members) == 2 * len(built.all_records)
    for record in built.all_records:
        key = record["image/source_id"][0].decode()
        masks = [rles.decode(one).tolist() for one in json.loads(members[f"{key}.json"])["masks"]]
        assert members[f"{key}.jpg"] == record["image/encoded"][0]
        assert masks == [np.asarray(Image.open(io.BytesIO(one))).tolist() for one in record["image/object/mask"]]


def test_export_replaces_only_its_own_files_and_a_failed_one_replaces_none(detection, tmp_path, monkeypatch):
    (to := tmp_path / "to").mkdir()
    (to / "mine.txt").write_text("mine")
    code, printed = invoke("export", detection.folder, "--format", "yolo", "--to", to)
    assert (code, "holds files that Shardsmith did not export" in printed, list(visible_files(to))) == (
        2,
        True,
        ["mine.txt"],
    )
    (to / "mine.txt").unlink()
    assert "This format cannot hold `difficult`, which is set on 87 objects." in export(detection, "yolo", to)
    (to / "mine.txt").write_text("mine")
    before = visible_files(to)

    def fail():
        raise StorageError("The disk is full.")

    once_before(monkeypatch, steps, "read_results", fail)
    assert (invoke("export", detection.folder, "--format", "coco", "--to", to)[0], visible_files(to)) == (3, before)
    export(detection, "coco", to, "--split", "train")
    assert {file.name for file in to.iterdir()} == {"annotations", "train", "mine.txt", MARKER, ".shardsmith"}
    assert (json.loads((to / MARKER).read_text())["version"], list(tmp_path.iterdir())) == (
        detection.version,
        [to],
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--format", "folders", "--labels-only"], "A labels-only export cannot use class folders"),
        (["--format", "voc"], "`format` is 'voc'"),
        (["--format", "coco", "--split", "test"], "has no split 'test'"),
    ],
)
def test_wrong_usage_is_named(detection, tmp_path, flags, words):
    code, printed = invoke("export", detection.folder, "--to", tmp_path / "to", *flags)
    assert (code, words in printed, list(tmp_path.iterdir())) == (2, True, [])


def test_build_refreshes_its_exports_and_stays_published_if_one_fails(voc, tmp_path, monkeypatch):
    exports, marker = [{"format": "yolo", "to": str(tmp_path / "yolo")}], tmp_path / "yolo" / MARKER
    first = build(voc.add("a").root, exports=exports)
    assert build(voc.root, exports=exports).summary["notes"] == []

    def fail():
        raise StorageError("The disk is full.")

    once_before(monkeypatch, steps, "export_shard", fail)
    second = build(voc.add("b").root, exports=exports)
    assert (second.status, second.summary["exit_code"], json.loads(marker.read_text())["version"]) == (
        "published",
        3,
        first.version,
    )
    assert (build(voc.root, exports=exports).status, json.loads(marker.read_text())["version"]) == (
        "unchanged",
        second.version,
    )
    assert (
        invoke_json(
            "build", voc.put("../c.yaml", "{out: out, sources: [{path: raw}], exports: [{format: coco, to: raw/x}]}")
        )["exit_code"]
        == 2
    )


def test_format_that_cannot_hold_the_task_names_those_that_can(multilabel, tmp_path):
    code, output = invoke("export", multilabel.folder, "--format", "yolo", "--to", tmp_path / "yolo")[:2]
    assert (code, (tmp_path / "yolo").exists()) == (2, False)
    assert "cannot hold a multilabel dataset. Choose from huggingface, webdataset" in " ".join(output.split())
