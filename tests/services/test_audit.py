"""Audits with a real pretrained model, which is downloaded from the Hugging Face hub."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import parts
import pytest
from drawing import Voc, landscape, saved, thing
from harness import COMMAND, invoke, invoke_json, run_json, wait_for
from PIL import ImageDraw
from starlette.testclient import TestClient

import shardsmith
from shardsmith.browse import server
from shardsmith.versions.opening import open_version

SHAPES, SWAPPED, SIZE = ("ring", "cross", "wedge"), (3, 10), (200, 150)


@pytest.fixture(scope="module")
def environment():
    return os.environ | {"PYTHONPATH": os.pathsep.join([parts.audit(), str(Path(__file__).parents[2])])}


def add(voc, number):
    rng, shape = random.Random(number), SHAPES[number % 3]
    image, x, y = landscape(str(number), SIZE), rng.randrange(10, 120), rng.randrange(10, 70)
    pen, box = ImageDraw.Draw(image), (x, y, x + 60, y + 60)
    if shape == "ring":
        pen.ellipse(box, outline="black", width=8)
    elif shape == "cross":
        pen.line(box, "black", 8), pen.line((x, y + 60, x + 60, y), "black", 8)
    else:
        pen.polygon([(x, y + 60), (x + 30, y), (x + 60, y + 60)], "black")
    label = SHAPES[(number + (number in SWAPPED)) % 3]
    voc.add(f"n{number}", [thing(label, box)], image=saved(image, quality=90), size=SIZE)


def configured(root, **settings):
    (root / "dataset.yaml").write_text(json.dumps({"out": "out", "sources": [{"path": "raw"}], **settings}))
    return root / "dataset.yaml"


@pytest.fixture(scope="module")
def audited(tmp_path_factory, environment):
    """Thirty shapes, of which two have the wrong label; a chessboard; and in val, a crop of a training picture."""
    voc = Voc((root := tmp_path_factory.mktemp("audit")) / "raw")
    for number in range(30):
        add(voc, number)
    board = landscape("board", SIZE)
    for x, y in ((x, y) for x in range(0, 200, 10) for y in range(0, 150, 10)):
        ImageDraw.Draw(board).rectangle((x, y, x + 9, y + 9), "white" if (x + y) % 20 else "black")
    voc.add("board", [], image=saved(board), size=SIZE).add(
        "crop", [], image=saved(board.crop((25, 15, 200, 150))), size=(175, 135)
    )
    voc.split("train", "board", *(f"n{number}" for number in range(29))).split("val", "crop", "n29")
    _, summary = run_json("build", configured(root, audit=True), "--no-prefect", env=environment)
    assert summary["error"] is None
    return root, summary


@pytest.fixture
def root(audited, tmp_path):
    return Path(shutil.copytree(audited[0], tmp_path / "copy"))


@pytest.mark.ci
def test_planted_faults_are_the_suspects(audited):
    every = shardsmith.open(audited[0] / "out").suspects().to_pylist()
    related = [one for one in every if one["rule"] == "related-suspect"]
    found = [one for one in every if one not in related[1:]]  # Drawn scenes are much alike.
    assert {
        (one["sample_id"].removeprefix("main/JPEGImages/"), one["rule"], one["suggested_label"]) for one in found
    } == {
        ("n3.jpg", "label-suspect", "ring"),
        ("n10.jpg", "label-suspect", "cross"),
        ("board.jpg", "image-outlier", None),
        ("crop.jpg", "image-outlier", None),
        ("crop.jpg", "related-suspect", None),
    }
    assert [one["score"] for one in found] == sorted((one["score"] for one in found), reverse=True)
    assert audited[1]["new_suspects"] == {"image-outlier": 2, "label-suspect": 2, "related-suspect": len(related)}


@pytest.mark.ci
def test_browse_shows_the_suspects_and_similar_pictures(audited):
    client = TestClient(server.application(open_version(str(audited[0] / "out")), "t"), base_url="http://127.0.0.1")
    client.get("/?token=t")
    assert "it looks like ring" in client.get("/suspects?rule=label-suspect").text
    similar = client.get("/sample?id=main/JPEGImages/crop.jpg").text.partition("Similar pictures")[2]
    assert "board.jpg" in similar.partition("</li>")[0]


def test_next_night_embeds_only_what_is_new_and_erasure_leaves_nothing(root, environment):
    add(voc := Voc(root / "raw"), 30)
    voc.split("train", "board", *(f"n{number}" for number in (*range(29), 30)))
    config = configured(root, exclude=["JPEGImages/n3.jpg"])
    version = invoke_json("build", config, "--no-prefect", "--force")["version"]
    _, found = run_json("audit", root / "out", env=environment)
    assert (found["embedded"], found["suspects"]["label-suspect"], found["new_suspects"].get("label-suspect")) == (
        2,
        1,
        None,
    )
    assert invoke("gc", root / "out", "--containing", "JPEGImages/n3.jpg", "--yes")[0] == 0
    assert [one.name for one in (root / "out/assessments").iterdir()] == [version]
    assert not (root / "out/cache/embeddings").exists()


def test_killed_audit_continues(root, environment):
    for folder in ("assessments", "cache/embeddings"):
        shutil.rmtree(root / "out" / folder)
    with subprocess.Popen([COMMAND, "audit", root / "out"], env=environment, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: any((root / "out/cache").glob("embeddings/*/*.parquet")))
        process.kill()
    _, found = run_json("audit", root / "out", env=environment)
    assert (found["embedded"] < 62, found["suspects"]["label-suspect"]) == (True, 2)


@pytest.mark.ci
def test_model_without_safe_weights_is_refused(root, environment):
    Voc(root / "model").put("config.json", "{}").with_name("pytorch_model.bin").touch()
    ended, found = run_json("audit", root / "out", "--model", root / "model", env=environment)
    assert (ended.returncode, "needs a config.json and a model.safetensors" in found["error"]) == (2, True)
