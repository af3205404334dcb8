"""A picture that was ever published for training never enters evaluation."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from albums import THREE, TWO, Album, moves, shot
from drawing import landscape, saved
from harness import build, invoke
from PIL import Image

pytestmark = pytest.mark.slow


@pytest.fixture
def album(tmp_path):
    return Album(tmp_path / "raw")


def remembered(out):
    return {row["sample_id"] for row in pq.read_table(out / "memory").to_pylist()}


def test_pictures_keep_their_splits_when_they_come_back_renamed_saved_again_and_mirrored(album, out):
    first = album.fill(range(40)).publish(splits=TWO)
    assert len(first.placed) == 40
    album.empty().fill(range(100, 120)).publish(splits=TWO, force=True, retention={"keep_last": 1, "min_age": "0s"})
    shutil.rmtree(out / "cache")
    assert not first.folder.exists()
    for number in range(40):
        album.add(f"back{number}", shot(f"n{number}", 70, Image.Transpose.FLIP_LEFT_RIGHT if number % 2 else None))
    last = album.publish(splits=TWO, allow=["max_class_drift"])
    assert {name: last.placed[f"back{name[1:]}"] for name in first.placed} == first.placed


def test_new_pictures_of_a_group_that_is_gone_get_its_split(album):
    for number in range(20):
        album.add(f"p{number}_a")
    first = album.publish(splits=TWO, split_group="^(.+)_", stratify=True)
    album.empty()
    for number in range(20):
        album.add(f"p{number}_b")
    last = album.publish(splits={"train": 0.2, "val": 0.8}, split_group="^(.+)_")
    assert {name[:-1] + "a": split for name, split in last.placed.items()} == first.placed


def test_what_a_rolled_back_version_trained_on_stays_in_training(album, out):
    album.fill(range(20)).publish(splits=TWO)
    trained = album.fill(range(20, 50)).publish(splits={"train": 0.95, "val": 0.05}).members("train")
    assert invoke("rollback", out)[0] == invoke("resume", out)[0] == 0
    assert album.publish(splits=TWO).members("train") == trained


def test_smaller_share_moves_just_its_surplus_and_a_larger_one_moves_nothing(album):
    first = album.fill(range(100)).publish(splits=THREE, stratify=True)
    second = album.publish(splits={"train": 0.7, "val": 0.1, "test": 0.2}, stratify=True)
    assert list(moves(first, second).values()) == [("val", "train")] * 10
    assert [one["objects"]["val"] for one in second.summary["classes"]] == [5, 5]
    third = album.fill(range(100, 120)).publish(splits={"train": 0.4, "val": 0.4, "test": 0.2}, stratify=True)
    assert (moves(second, third), third.summary["splits"]["val"] > 20) == ({}, True)


def test_redeal_is_needed_to_carve_evaluation_out_of_published_training(album, out):
    album.fill(range(40)).publish()
    assert "--redeal" in album.build(splits=TWO).error
    dealt = album.publish(splits=TWO, redeal=True)
    assert "earlier models cannot be compared" in " ".join(dealt.summary["notes"])
    assert dealt.placed == build(album.root, out.with_name("clean"), splits=TWO).placed
    assert moves(dealt, album.fill([40]).publish(splits=TWO)) == {}


def test_rollback_of_a_redeal_keeps_both_training_sets_out_of_evaluation(album, out):
    first = album.fill(range(60)).publish(splits=TWO, stratify=True)
    second = album.publish(splits={"train": 0.5, "val": 0.5}, redeal=True)
    assert invoke("rollback", out)[0] == invoke("resume", out)[0] == 0
    last = album.fill([60]).publish(splits=TWO, stratify=True)
    assert {*first.members("train"), *second.members("train")}.isdisjoint(last.members("val"))


@pytest.mark.parametrize("quality", [90, 60])
def test_source_that_moves_a_picture_from_training_is_refused_once(album, quality):
    album.fill(range(20), "train/").fill(range(20, 30), "val/").publish()
    album.drop("n3").publish()
    refused = album.add("val/other", shot("n3", quality)).build()
    assert refused.failed == {"max_moved"}
    assert refused.gate("max_moved")["examples"][0]["message"].endswith("for training as main/images/train/n3.jpg")
    album.publish(allow=["max_moved"])
    album.add("val/other", shot("n3", 75)).publish()


def test_new_copy_of_a_training_picture_in_evaluation_is_the_one_withheld(album):
    album.fill(range(20), "train/").fill(range(20, 45), "val/").publish()
    assert album.add("val/copy", shot("n3")).publish().outcomes["images/val/copy.jpg"] == ("duplicate", "split-leak")


def test_frozen_split_refuses_any_change_but_a_new_name(album):
    settings = {"splits": THREE, "freeze": ["test"]}
    first = album.fill(range(40)).publish(**settings)
    one, other, *_ = first.members("test")
    album.drop(one).add("renamed", shot(one), f"{int(one[1:]) % 2} 0.3 0.3 0.3 0.3")
    assert album.publish(**settings).summary["split_digests"] == first.summary["split_digests"]
    for change in (lambda: album.add(other, rows="0 0.3 0.301 0.3 0.3"), lambda: album.drop(other)):
        refused = change().build(**settings)
        assert (refused.failed, len(refused.gate("freeze")["examples"])) == ({"freeze"}, 1)
        album.publish(**settings, allow=["freeze"])
    relative = album.add("again", shot(other, 60)).publish(**settings)
    assert relative.message("images/again.jpg").endswith("which was in test")
    assert album.add(other).build(**settings).failed == {"freeze"}
    assert other in album.publish(**settings, allow=["freeze"]).members("test")


def test_relative_of_a_frozen_picture_is_withheld_under_the_name_of_a_training_picture(album):
    first = album.fill(range(40)).publish(**(settings := {"splits": THREE, "freeze": ["test"]}))
    name = first.members("train")[0]
    album.put(f"images/{name}.jpg", shot(first.members("test")[0], 70, Image.Transpose.FLIP_LEFT_RIGHT))
    assert album.publish(**settings).outcomes[f"images/{name}.jpg"] == ("duplicate", "held-out-relative")


@pytest.mark.parametrize("freeze", [[], ["test"]])
def test_build_after_a_rollback_takes_what_has_trained_out_of_evaluation(album, out, freeze):
    album.fill(range(60)).publish(splits=THREE)
    trained = album.publish(splits={"train": 0.75, "val": 0.2, "test": 0.05}).members("train")
    assert invoke("rollback", out)[0] == invoke("resume", out)[0] == 0
    last = album.build(splits=THREE, freeze=freeze)
    assert (last.failed, last.members("train")) == ({"freeze"} if freeze else set(), trained)


def test_picture_that_trained_as_another_file_cannot_return_to_evaluation(album):
    album.fill(range(30), "train/").fill(range(30, 60), "val/").publish()
    album.drop("n30").add("train/n30", shot("n30", 70)).publish()
    assert album.drop("n30").fill([30], "val/").build().failed == {"max_moved"}


def test_later_frames_of_a_video_get_the_split_of_its_frames_that_are_gone(album):
    def film(frames):
        for clip in range(12):
            scene = landscape(f"clip{clip}", (200, 64))
            for frame in frames:
                album.add(f"v{clip}_{frame}", saved(scene.crop((4 * frame, 0, 4 * frame + 150, 64))))
        return {(name.partition("_")[0], split) for name, split in album.publish(splits=TWO).placed.items()}

    first = film(range(6))
    album.empty()
    assert (film(range(6, 12)), len(first)) == (first, 12)


def test_erasure_takes_a_sample_out_of_the_memory_even_when_no_version_has_it(album, out):
    album.fill(range(20)).add("private").publish(splits=TWO)
    album.drop("private").publish(splits=TWO, retention={"keep_last": 1, "min_age": "0s"})
    shutil.rmtree(out / "cache")
    assert "main/images/private.jpg" in remembered(out)
    assert invoke("gc", out, "--containing", "images/private.jpg", "--yes")[0] == 0
    assert len(remembered(out)) == 20
    assert album.fill([20]).publish(splits=TWO).gate("max_moved")["passed"]


def test_lost_memory_refuses_the_build_until_it_is_made_again_from_the_versions(album, out):
    first = album.fill(range(30)).publish(splits=TWO, stratify=True)
    shutil.rmtree(out / "memory")
    assert "`memory` folder is lost" in album.fill([30]).build(splits=TWO).error
    assert moves(first, album.publish(splits=TWO, allow=["max_moved"])) == {}
    assert len(remembered(out)) == 31


def test_only_a_published_version_leaves_a_memory(album, out):
    album.fill(range(20)).publish()
    last = album.fill([20]).publish()
    assert album.drop(*(f"n{number}" for number in range(10))).build().status == "refused"
    assert [one.name for one in (out / "memory").iterdir()] == [last.version]


@pytest.mark.parametrize("number", [1, 2])
def test_output_of_an_earlier_format_starts_its_memory_from_its_records(album, out, number):
    shutil.copytree(Path(__file__).parents[1] / f"format-{number}/out", out)
    catalog = json.loads((out / "catalog.json").read_text())
    rows = [
        row
        for version in catalog["versions"]
        for row in pq.read_table(out / "versions" / version["id"] / "manifest/samples").to_pylist()
        if row["status"] == "written"
    ]
    album.fill(range(10)).publish(force=True, source={"format": "yolo"})
    memory = pq.read_table(out / "memory").to_pylist()
    trained = {row["source_sha256"] for row in memory if row["was_trained"] and row["signature"]}
    assert trained >= {row["source_sha256"] for row in rows if row["split"] == "train"} != set()


def test_rollback_brings_the_configured_export_back(album, out):
    exports = [{"format": "yolo", "to": str(out.with_name("yolo"))}]
    for count in (6, 9):
        album.fill(range(count)).publish(exports=exports)
    assert "has that version too" in invoke("rollback", out)[1]
    assert len(list(out.with_name("yolo").glob("images/train/*"))) == 6
