"""`evaluate` scores predictions as the usual tools do, refuses those that do not fit, and keeps the run."""

import json
import random

import numpy as np
import pytest
from albums import shot
from clinic import Clinic
from drawing import SPOT, Folder
from harness import build, invoke, invoke_json
from masking import CORNER, TWO, add, grey, ids
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from starlette.testclient import TestClient

import shardsmith
from shardsmith.browse import server
from shardsmith.versions.opening import open_version

VAL = {"split": "val"}
BOX = [8, 12, 32, 24]


def scored(out, predictions, *flags, name="first"):
    if not hasattr(predictions, "exists"):
        text = predictions if isinstance(predictions, str) else json.dumps(predictions)
        predictions = Folder(out.parent).put("predictions", text)
    return invoke_json("evaluate", out, predictions, "--name", name, *flags)


def page(out, address):
    client = TestClient(server.application(open_version(str(out)), "token"), base_url="http://127.0.0.1")
    client.get("/?token=token")
    reply = client.get(address)
    assert reply.status_code == 200, reply.text
    return reply.text


def result(number, **changes):
    return {"image_id": f"{number}.jpg", "category_id": 1 + number % 2, "score": 0.9, "bbox": BOX} | changes


RIGHT = [result(number) for number in range(12)]


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    clinic = Clinic(tmp_path_factory.mktemp("boxes") / "raw").fill(12)
    clinic.boxes.append({"id": 99, "image_id": 0, "category_id": 2, "bbox": [50, 4, 40, 50], "iscrowd": 1})
    clinic.build(source=VAL)
    return clinic.root.with_name("out")


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    raw = Folder(tmp_path_factory.mktemp("classes") / "raw")
    for number in range(18):
        raw.put(f"{('bat', 'fox', 'owl')[number % 3]}/{number}.jpg", shot(str(number)))
    build(raw.root, source=VAL)
    return raw.root.with_name("out")


def test_measures_equal_those_of_pycocotools_in_all_and_by_field(boxes, tmp_path):
    invoke_json("export", boxes, "--format", "coco", "--to", tmp_path, "--labels-only")
    rng, truth = random.Random(0), COCO(tmp_path / "annotations/instances_val.json")
    results = [
        {"image_id": one["image_id"], "category_id": rng.choice([one["category_id"]] * 4 + [1, 2])}
        | {"score": round(rng.random(), 1), "bbox": [edge + rng.uniform(-4, 4) for edge in one["bbox"]]}
        for one in [*truth.anns.values()] * 2
    ]
    found = scored(boxes, results)
    north = [number for number, image in truth.imgs.items() if image["site"] == "north"]
    for images, measures in ((list(truth.imgs), found["measures"]), (north, found["fields"]["site"]["north"])):
        scores = COCOeval(truth, truth.loadRes(results), "bbox")
        scores.params.imgIds = images
        scores.evaluate(), scores.accumulate(), scores.summarize()
        assert list(measures.values())[:12] == pytest.approx([one if one >= 0 else None for one in scores.stats])
    assert 0.2 < found["measures"]["AP"] < 0.8
    assert found["measures"]["AP"] == pytest.approx(np.mean([one["AP"] for one in found["classes"].values()]))


def test_field_of_objects_leaves_the_others_out(boxes):
    found = scored(boxes, [one for at, one in enumerate(RIGHT) if at % 5], "--by", "Occluded")["fields"]["occluded"]
    assert (found["true"]["AP"], found["false"]["AP"]) == pytest.approx((0, 1))


def test_yolo_files_count_classes_from_zero(boxes, tmp_path):
    for number in range(12):
        Folder(tmp_path).put(f"{number}.txt", f"\ufeff{number % 2} 0.25 0.375 0.333333 0.375 0.9\r\n")
    assert scored(boxes, tmp_path)["measures"]["AP"] == pytest.approx(1)
    Folder(tmp_path).put("3.txt", "1 0.25 0.375 0.3 0.3\n")
    assert "3.txt:1 is not `class x y width height score`" in scored(boxes, tmp_path)["error"]


def test_confident_disagreements_are_suspects_and_are_shown(tmp_path):
    Clinic(tmp_path / "raw", ("<cat>", "dog")).fill(12).build(source=VAL)
    wrong = [result(0, category_id=2), result(1, bbox=[8, 12, 32, 52], score=0.8), result(2, bbox=[60, 30, 20, 20])]
    found = scored(out := tmp_path / "out", [*wrong, result(3, category_id=1, score=0.4), result(2), *RIGHT[4:]])
    suspects = shardsmith.open(out).suspects().select(["sample_id", "object_index", "rule", "suggested_label"])
    assert [tuple(one.values()) for one in suspects.to_pylist()] == [
        ("main/images/0.jpg", 0, "label-suspect", "dog"),
        ("main/images/2.jpg", None, "object-missing", "<cat>"),
        ("main/images/1.jpg", 0, "box-loose", None),
    ]
    assert {"label": "<cat>", "predicted": "dog", "count": 1} in found["confusion"]
    assert "Labelled &lt;cat&gt;" in page(out, "/suspects")

    def listed(query):
        return [number for number in range(12) if f'alt="main/images/{number}.jpg"' in page(out, f"/runs?{query}")]

    assert (listed("outcome=miss"), listed("outcome=false-positive")) == ([0, 1, 3], [0, 1, 2, 3])
    assert (listed("cell=1&label=dog&predicted=%3Ccat%3E"), listed("cell=1&label=&predicted=dog")) == ([3], [1])
    assert ">dog 0.90<" in page(out, "/sample?id=main/images/0.jpg&run=first.val")


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ([result(number, image_id=100 + number) for number in range(12)], "12 of its 12 images are not in val"),
        ([result(number, category_id=number % 2) for number in range(12)], "classes that this version lacks: 0"),
        ([result(number, category_id=2 - number % 2) for number in range(12)], "says 'dog' for 6 of 6 'cat'"),
        ([result(number, bbox=[0.1, 0.2, 0.3, 0.4]) for number in range(12)], "no better than chance"),
        ([result(number, bbox=[4, 6, 16, 12]) for number in range(12)], "for the images at 0.50 times their size"),
        ([result(number, bbox=[80, 120, 320, 240]) for number in range(12)], "end far outside their images"),
        ([result(0, score=None)], "[0] has no `score`"),
        ([], "has no predictions"),
    ],
)
def test_boxes_that_do_not_fit_are_refused_and_not_stored(boxes, results, cause):
    assert cause in scored(boxes, results, name="unfit")["error"]
    assert "unfit" not in invoke("runs", boxes)[1]


def test_class_that_a_source_does_not_label_is_no_false_positive(tmp_path):
    cats, dogs = (Clinic(tmp_path / name, [name]).fill(3, name) for name in ("cat", "dog"))
    build(
        cats.root,
        tmp_path / "out",
        sources=[{"path": str(one.root), "name": one.root.name, **VAL} for one in (cats, dogs)],
    )
    results = [
        result(0, image_id=f"{name}{at}", category_id=1 + (name == "dog")) for name in ("cat", "dog") for at in range(3)
    ]
    found = scored(tmp_path / "out", [result(1, image_id="cat0", score=1, bbox=[60, 30, 20, 20]), *results])
    assert (found["measures"]["AP"], found["suspects"], list(found["fields"]["source"])) == (
        pytest.approx(1),
        {},
        ["cat", "dog"],
    )


def test_runs_on_other_data_are_kept_apart_and_go_with_their_version(tmp_path):
    clinic, out = Clinic(tmp_path / "raw").fill(12), tmp_path / "out"
    first = clinic.build(source=VAL)
    before = first.files
    scored(out, RIGHT, name="a"), scored(out, RIGHT[:6], name="b")
    assert (first.files, "different data" in invoke("runs", out)[1]) == (before, False)
    clinic.boxes[0]["bbox"] = [9, 12, 32, 24]
    second = clinic.build(source=VAL)
    scored(out, RIGHT, name="c")
    assert ("different data" in invoke("runs", out)[1], "AP of the class" in invoke("runs", out, "a", "b")[1]) == (
        True,
        True,
    )
    clinic.boxes[1]["bbox"] = [9, 12, 32, 24]
    clinic.build(source=VAL, retention={"keep_last": 2, "min_age": 0})
    assert [one.name for one in (out / "assessments").iterdir()] == [second.version]
    assert [one["name"] for one in invoke_json("runs", out)] == ["c"]


def table(header, cells, numbers=range(18)):
    return "\n".join([header, *(f"{number}.jpg,{cells(number)}" for number in numbers)])


def guess(number):
    """Image 0 is a bat that is taken for a fox."""
    return 1 if number == 0 else number % 3


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (
            "file,label,prediction,score",
            lambda at: f"{('bat', 'fox', 'owl')[at % 3]},{('bat', 'fox', 'owl')[guess(at)]},0.9",
        ),
        ("file,class_id,confidence", lambda at: f"{guess(at)},0.9"),
        ("file,owl,fox,bat", lambda at: ",".join("0.9" if one == guess(at) else "0.05" for one in (2, 1, 0))),
        (
            "file,label,class_0,class_1,class_2",
            lambda at: f"{at % 3}," + ",".join("90" if one == guess(at) else "5" for one in range(3)),
        ),
        (
            "file,bat,fox,owl,pred,score",
            lambda at: ",".join(str(int(one == at % 3)) for one in range(3)) + f",{guess(at)},0.9",
        ),
        ("file,logits", lambda at: f'"{[3 * (one == guess(at)) for one in range(3)]}"'),
    ],
)
def test_tables_of_classes_and_of_scores_agree(classes, header, cells):
    found = scored(classes, table(header, cells))
    assert found["measures"] == pytest.approx({"accuracy": 17 / 18, "macro_F1": (10 / 11 + 12 / 13 + 1) / 3})
    assert found["classes"]["bat"] == pytest.approx({"F1": 10 / 11, "precision": 1, "recall": 5 / 6, "images": 6})
    [suspect] = shardsmith.open(classes).suspects().to_pylist()
    assert (suspect["sample_id"], suspect["label"], suspect["suggested_label"]) == ("main/bat/0.jpg", "bat", "fox")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("file,pred", guess, range(17)), "no prediction for 1 of the 18 images"),
        (table("file,pred", guess, [0, *range(18)]), "several predictions for 1"),
        (table("file,pred", lambda at: at % 3 + 1), "lacks: '3'"),
        (table("file,pred", lambda at: (at + 1) % 3), "seems to number the classes in another way"),
        (table("file,label,answer", lambda at: f"{at % 3},{at}"), "which of the columns"),
        (table("file,bat,fox,owl,wolf", lambda at: "0.02,0.02,0.01,0.95"), "lacks: 'wolf'"),
        (
            "\n".join(["file,pred", *(f"test/{('bat', 'fox', 'owl')[at % 3]}/{at}.jpg,{at % 3}" for at in range(18))]),
            "18 of its 18 images are not in val",
        ),
    ],
)
def test_tables_that_do_not_fit_are_refused(classes, text, cause):
    assert cause in scored(classes, text, name="unfit")["error"]


def test_force_scores_classes_that_seem_to_be_in_another_order(classes):
    assert scored(classes, table("file,pred", lambda at: (at + 1) % 3), "--force")["measures"]["accuracy"] == 0


def test_model_that_always_says_one_class_is_scored(classes):
    assert scored(classes, table("file,pred", lambda at: "owl"))["measures"]["accuracy"] == pytest.approx(1 / 3)


def test_several_labels_are_scored_one_by_one(tmp_path):
    raw = Folder(tmp_path / "raw")
    for number in range(4):
        raw.put(f"{number}.jpg", shot(str(number)))
    raw.put("labels.csv", table("filename,fox,owl", lambda at: f"1,{at % 2}", range(4)))
    build(raw.root, source=VAL, task="multilabel")
    found = scored(tmp_path / "out", table("file,fox,owl", lambda at: f"0.9,{0.95 if at else 0.1}", range(4)))
    assert found["measures"] == pytest.approx({"macro_F1": 0.9, "micro_F1": 12 / 13, "accuracy": 0.75})
    assert found["suspects"] == {"object-missing": 1}
    with_truth = table("file,fox,owl,prob_fox,prob_owl", lambda at: f"1,{at % 2},90,{95 if at else 10}", range(4))
    assert scored(tmp_path / "out", with_truth)["measures"] == found["measures"]


def test_columns_of_several_labels_in_another_order_are_refused(tmp_path):
    raw = Folder(tmp_path / "raw")
    for number in range(12):
        raw.put(f"{number}.jpg", shot(str(number)))
    raw.put("labels.csv", table("filename,bat,fox,owl", lambda at: f"1,{at % 2},{1 - at % 2}", range(12)))
    build(raw.root, source=VAL, task="multilabel")
    swapped = table("file,bat,owl,fox", lambda at: f"1,{at % 2},{1 - at % 2}", range(12))
    assert "number the classes in another way" in scored(tmp_path / "out", swapped)["error"]


def test_masks_give_the_mean_iou_without_ignored_pixels(tmp_path):
    raw, predicted, out = Folder(tmp_path / "raw"), Folder(tmp_path / "predicted"), tmp_path / "out"
    add(raw, "a", grey(ids((1, SPOT), (2, CORNER), (255, (0, 0, 96, 4)))))
    raw.put("classes.txt", "background\nfox\nowl\n")
    build(raw.root, source=VAL)
    predicted.put("a.png", grey(ids((1, (8, 12, 24, 36)), (2, CORNER), (2, (0, 0, 96, 4)))))
    ground = 96 * 60 - 768 - 600
    found = scored(out, predicted.root)
    assert found["measures"]["mean_IoU"] == pytest.approx((ground / (ground + 384) + 0.5 + 1) / 3)
    assert 'class="mask"' in page(out, "/sample?id=main/images/a.jpg&run=first.val")
    assert "1 sample" in page(out, "/runs?cell=1&label=fox&predicted=background")
    for mask, cause in ((TWO[:32], "is 96x32"), (TWO * 100, "lacks: 100, 200"), (ids((255, SPOT)), "255 is no class")):
        predicted.put("a.png", grey(mask))
        assert cause in scored(out, predicted.root)["error"]
