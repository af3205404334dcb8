"""Selecting, splitting and scaling in the config, and checks of one's own."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from drawing import Folder, photo, saved, scene, thing
from harness import boxes_of, build, current, invoke, invoke_json, judged, pixels_of
from masking import TWO, add, grey, mask_of

import shardsmith
from shardsmith.errors import ConfigError

pytestmark = pytest.mark.slow

OWL = thing("owl", (50, 4, 90, 60))
HALVES = {"splits": {"train": 0.5, "val": 0.5}}


def splits_of(built):
    return {name: record["split"] for name, record in built.records.items()}


@pytest.fixture
def mixed(voc):
    for number in range(20):
        voc.add(f"n{number}", [[thing()], [OWL], [thing("bat"), OWL], []][number % 4])
    return voc.split("train", *(f"n{n}" for n in range(16))).split("val", *(f"n{n}" for n in range(16, 20)))


def test_keep_gives_compact_ids_and_drop_empty_skips_only_what_it_has_emptied(mixed):
    built = build(mixed.root, labels={"classes": ["bat", "fox", "owl"], "keep": ["owl"], "drop_empty": True})
    assert (built.classes, built.summary["samples"]["written"], built.summary["findings"]) == (
        {"owl": 1},
        15,
        {"excluded": 5},
    )
    assert [built.outcomes[f"JPEGImages/n{n}.jpg"][0] for n in (0, 3)] == ["skipped", "written"]


def test_keep_leaves_a_masks_background_and_ignores_the_other_classes(tmp_path):
    add(raw := Folder(tmp_path / "raw"), "a", grey(TWO))
    raw.put("classes.txt", "background\nfox\nowl\n")
    found = judged(raw.root, labels={"keep": ["owl"]})
    assert (found.class_ids, found.masks) == (
        {"background": 0, "owl": 1},
        {"images/a.jpg": np.array([0, 255, 1])[TWO].tolist()},
    )


def test_source_renames_and_ignores_before_the_dataset_does(mixed):
    own = {"rename": {"Fox": "dog", "elk": "deer"}, "ignore": ["bat"]}
    built = build(mixed.root, source=own, labels={"rename": {"dog": "canine"}})
    assert built.classes == {"canine": 1, "owl": 2}
    assert "`rename` or `ignore` of source main matches no label for 'elk'." in built.summary["notes"]


@pytest.mark.parametrize(
    "settings",
    [
        {"labels": {"keep": ["fox"], "drop_empty": True}},
        {"source": {"ignore": ["owl"]}},
        {"source": {"rename": {"owl": "bird"}}},
        {"source": {"resplit": True}, "splits": {"train": 0.5, "test": 0.5}, "stratify": True},
        {"exclude": [f"main/JPEGImages/n{number}.jpg" for number in range(10, 20)]},
        {"output": {"max_side": 48}},
    ],
)
def test_change_on_purpose_is_no_loss_and_hides_none(mixed, out, settings):
    first = build(mixed.root, force=False)
    assert build(mixed.root, force=False, redeal="splits" in settings, **settings).error is None
    assert build(mixed.root, force=False, allow=["max_moved"] * ("splits" in settings)).status == "published"
    for file in mixed.root.glob("*/n[0-7].*"):
        file.unlink()
    refused = build(mixed.root, force=False, **settings)
    assert (first.status, refused.status, refused.gate("max_shrink")["passed"]) == ("published", "refused", False)


def test_sample_keeps_its_split_while_its_id_or_its_image_does(voc):
    for number in range(24):
        voc.add(f"n{number}")
    first = splits_of(build(voc.root, **HALVES))
    for number in range(24):
        voc.add(f"n{number}", image=photo(f"retouched {number}"))
    assert splits_of(build(voc.root, **HALVES, exclude=["JPEGImages/n0.jpg"])).items() < first.items()
    for number in range(1, 24):
        for file in voc.root.glob(f"*/n{number}.*"):
            file.unlink()
        voc.add(f"m{number}", image=photo(f"retouched {number}")).add(
            f"copy{number}", image=photo(f"retouched {number}")
        )
    last = splits_of(build(voc.root, **HALVES))
    assert last == {name: first[name.replace("/m", "/n").replace("/copy", "/n")] for name in last}
    assert (len(last), set(first.values())) == (47, {"train", "val"})
    assert splits_of(build(voc.root, **HALVES, split_group="^none")) == last


def test_stratify_puts_each_class_in_every_split_and_keeps_groups_together(voc):
    rng, shares = random.Random(0), {"train": 0.8, "val": 0.15, "test": 0.05}
    for number in range(140):
        rare = [thing(f"rare{number % 4}", (1, 1, 9, 9))] * (number < 40)
        voc.add(
            f"g{number // 2 if number >= 100 else 1000 + number}_{number}", [*rare, thing(rng.choice(["fox", "owl"]))]
        )
    settings = {"splits": shares, "split_group": r"^g\d+"}
    assert any("lacks" in note and "stratify" in note for note in build(voc.root, **settings).summary["notes"])
    built = build(voc.root, **settings, stratify=True, redeal=True)
    for one in built.summary["classes"]:
        total = sum(one["objects"].values())
        assert all(
            0 < one["objects"][split] == pytest.approx(total * share, abs=2.5) for split, share in shares.items()
        )
    assert set(
        Counter(group for group, _ in {(name.split("_")[0], at) for name, at in splits_of(built).items()}).values()
    ) == {1}
    assert (
        splits_of(build(voc.add("new").root, **settings, stratify=True, on_beam=True)).items()
        > splits_of(built).items()
    )


def test_max_side_scales_large_images_with_their_labels_and_leaves_small_ones(shapes, tmp_path):
    raw = Folder(shutil.copytree(shapes.folder.parents[2] / "raw", tmp_path / "raw"))
    output = {"masks": True, "keypoints": True, "oriented": True}
    assert build(raw.root, output=output | {"max_side": 96}).shards == shapes.shards
    built = build(raw.root, output=output | {"max_side": 48})
    record, sample = built.records["0.jpg"], shardsmith.open(built.folder).get("main/0.jpg", box_format="xyxy")
    assert (pixels_of(record).shape, boxes_of(record), record["image/object/area"]) == (
        (32, 48, 3),
        [("fox", (4, 6, 20, 18))],
        [192],
    )
    assert (sample["masks"][0, 6:18, 4:20].sum(), sample["masks"].sum(), sample["keypoints"][0, 0].tolist()) == (
        192,
        192,
        [12, 8, 2],
    )
    assert (sample["corners"].min(), sample["image"][8:16, 6:18].min() > 200) == (pytest.approx(4), True)


def test_max_side_scales_a_turned_image_and_its_class_mask(tmp_path):
    add(raw := Folder(tmp_path / "raw"), "a", grey(TWO))
    raw.put("images/a.jpg", saved(scene("a").rotate(90, expand=True), orientation=6))
    record = build(raw.root, output={"max_side": 48}).records["images/a.jpg"]
    assert (mask_of(record).tolist(), pixels_of(record)[8:16, 6:18].min() > 200) == (TWO[1::2, 1::2].tolist(), True)


def test_limit_takes_the_same_few_and_cannot_replace_a_full_version(mixed, out, tmp_path):
    trial = build(mixed.root, limit=5, on_beam=True)
    assert trial.summary["samples"] == {"written": 5, "quarantined": 0, "duplicate": 0, "skipped": 15}
    assert trial.records.keys() < build(mixed.root, limit=6, force=False).records.keys()
    assert invoke_json("check", mixed.root, "--limit", 5)["splits"] == trial.summary["splits"]
    full = build(mixed.root, force=False)
    code, printed = invoke("build", mixed.root, "--out", out, "--limit", 5, "--force", "--no-prefect")
    assert (code, "Give it another --out" in printed, current(out)) == (2, True, full.version)


def test_exclude_names_a_long_file_whose_edit_is_a_change(mixed):
    lines = [f"main/elsewhere/{number}.jpg" for number in range(100_000)]
    file = mixed.put(
        "../exclude.txt", "\r\n".join(["# Blurred", *lines, "main/JPEGImages/n1.jpg", ""]).encode("utf-16")
    )
    assert build(mixed.root, exclude=str(file)).summary["findings"] == {"excluded": 1}
    file.write_text("JPEGImages/n1.jpg\nJPEGImages/n2.jpg\n")
    assert build(mixed.root, exclude=str(file)).summary["findings"] == {"excluded": 2}
    with pytest.raises(ConfigError, match="exclude: there is no file"):
        build(mixed.root, exclude=f"{file}.gone")


def test_own_check_refuses_like_a_gate_and_one_that_raises_publishes_nothing(mixed, out, tmp_path):
    shutil.copy(Path(__file__).parents[2] / "examples/my_checks.py", tmp_path)
    (tmp_path / "broken_checks.py").write_text("def check(dataset):\n    return 1 / 0\n")

    def with_check(name, *flags):
        (tmp_path / "dataset.yaml").write_text(
            json.dumps({"out": "out", "sources": [{"path": "raw"}], "checks": [name]})
        )
        return invoke_json("build", tmp_path / "dataset.yaml", "--no-prefect", *flags)

    refused = with_check(name := "my_checks:every_class_is_evaluated")
    assert (refused["exit_code"], refused["gates"][-1]["complaints"][0]) == (1, "val has 1 of bat, and needs 2")
    assert "val has 1 of bat" in (Path(refused["path"]) / "report.html").read_text()
    failed = with_check("broken_checks:check", "--force")
    assert (failed["exit_code"], "ZeroDivisionError" in failed["error"], "broken_checks.py:2" in failed["error"]) == (
        3,
        True,
        True,
    )
    assert (with_check("my_checks:none")["exit_code"], (out / "catalog.json").exists()) == (2, False)
    waived = with_check(name, "--allow", "every_class_is_evaluated")
    assert (waived["status"], waived["gates"][-1]["waived"]) == ("published", True)
