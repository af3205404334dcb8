"""Blurred, dark and bright pictures are found among the others of their source."""

import io

import numpy as np
import pytest
from drawing import thing
from harness import build
from PIL import Image, ImageFilter

SPOILERS = {
    "image-blurred": lambda image: image.filter(ImageFilter.GaussianBlur(5)),
    "image-dark": lambda image: image.point(lambda value: value // 10),
    "image-bright": lambda image: image.point(lambda value: 230 + value // 10),
}


def picture(seed, *spoilers):
    cells = np.random.default_rng(seed).integers(256, size=(8, 12), dtype=np.uint8)
    image = Image.fromarray(cells).resize((96, 64), Image.Resampling.NEAREST)
    for name in spoilers:
        image = SPOILERS[name](image)
    image.save(content := io.BytesIO(), "JPEG", quality=95)
    return content.getvalue()


def fill(voc, count, *spoilers):
    for number in range(count):
        voc.add(f"n{number}", [thing()]).put(f"JPEGImages/n{number}.jpg", picture(number, *spoilers))


@pytest.fixture
def spoiled(voc):
    fill(voc, 24)
    for number, name in enumerate(SPOILERS):
        voc.put(f"JPEGImages/n{number}.jpg", picture(number, name))
    return voc


def found(built):
    return {(row["file"].removeprefix("JPEGImages/"), row["rule"], row["action"]) for row in built.table("findings")}


def test_each_spoiled_picture_is_noted_and_written(spoiled):
    built = build(spoiled.root)
    assert found(built) == {(f"n{number}.jpg", name, "noted") for number, name in enumerate(SPOILERS)}
    assert built.summary["samples"]["written"] == 24
    scores = {row["filename"].removeprefix("JPEGImages/"): row for row in built.table("samples")}
    assert (scores["n1.jpg"]["brightness"], scores["n2.jpg"]["brightness"]) == pytest.approx((0.05, 0.95), abs=0.01)
    assert scores["n3.jpg"]["contrast"] == pytest.approx(0.29, abs=0.04)  # That of a uniform distribution.


@pytest.mark.parametrize("name", SPOILERS)
def test_source_that_is_all_alike_has_no_finding(voc, name):
    fill(voc, 24, name)
    assert found(build(voc.root)) == set()


def test_picture_is_judged_again_when_its_source_changes(voc):
    fill(voc, 20, "image-dark")
    assert found(build(voc.root)) == set()
    for number in range(1, 20):
        voc.put(f"JPEGImages/n{number}.jpg", picture(number))
    assert found(build(voc.root)) == {("n0.jpg", "image-dark", "noted")}


def test_stricter_rules_quarantine_a_picture_once(spoiled):
    spoiled.put("JPEGImages/n0.jpg", picture(0, "image-blurred", "image-dark"))
    rules = dict.fromkeys(("image-blurred", "image-dark"), "quarantine")
    built = build(spoiled.root, rules=rules, splits={"train": 0.5, "val": 0.5})
    assert (built.summary["samples"]["quarantined"], len(built.records), len(built.table("samples"))) == (2, 22, 24)


def test_scores_serve_a_filter(spoiled):
    built = build(spoiled.root, where="brightness BETWEEN 0.1 AND 0.9")
    assert built.summary["findings"] == {"filtered-out": 2, "image-blurred": 1}
