"""Relatives share a split, and a source whose own splits part them is refused."""

import io
import random
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from albums import THREE, TWO, Album, moves, shot
from drawing import landscape, saved
from harness import decided, invoke, jobs_in_this_process
from PIL import Image

from shardsmith.config.model import Limits
from shardsmith.decide import search
from shardsmith.decide.near_duplicates import near_duplicates
from shardsmith.images import signatures
from shardsmith.images.inspect import probe


@pytest.fixture
def album(tmp_path):
    return Album(tmp_path / "raw")


def parted(splits, group_of):
    found = defaultdict(set)
    for name, split in splits.items():
        found[group_of(name.rpartition("/")[2])].add(split)
    assert len(set(splits.values())) > 1
    return sorted(group for group, own in found.items() if len(own) > 1)


def test_signature_is_pinned():
    y, x = np.indices((48, 64))
    signature = signatures.signature_of((x * y + 40 * (x > 20)) % 256, (64, 48), 1)
    assert np.abs(np.frombuffer(signature, np.int8)[:6] - np.array([0, -44, -71, -82, -93, -95])).max() <= 1


def test_copies_that_are_resized_mirrored_or_turned_share_a_split(album):
    for number in range(24):
        album.add(f"a{number}", shot(str(number)))
        album.add(f"b{number}", shot(str(number), 60, list(Image.Transpose)[number % 7], (150, 110)))
    assert parted(decided(album.root, splits=THREE).splits, lambda name: name[1:]) == []


@pytest.mark.parametrize(
    "pattern",
    ["p{}_jpg.rf.{:032x}", "p{}_jpg-rf-{:032x}_jpg.rf.abcdef", "x_original_p{}.jpg_{:08x}-0000-0000-0000-{:012x}"],
)
def test_siblings_are_known_by_an_exporters_names(album, pattern):
    for number in range(60):
        album.add(pattern.format(number // 3, number, number))
    assert parted(decided(album.root, splits=TWO).splits, lambda name: name.split("p")[1][:2].strip("_.j")) == []


def test_equal_stems_in_two_class_folders_are_no_siblings(tmp_path):
    raw = Album(tmp_path / "raw")
    (raw.root / "classes.txt").unlink()
    for number in range(8):
        raw.put(f"train/fox/{number}_jpg.rf.{number:032x}.jpg", shot(f"fox{number}"))
        raw.put(f"val/owl/{number}_jpg.rf.{number + 9:032x}.jpg", shot(f"owl{number}"))
    assert raw.publish().summary["findings"] == {}


def test_frames_of_a_panning_camera_share_a_split_though_they_are_no_near_duplicates(album):
    for clip in range(12):
        scene = landscape(f"clip{clip}", (160, 64))
        for frame in range(6):
            album.add(f"{6 * clip + frame}", saved(scene.crop((4 * frame, 0, 4 * frame + 120, 64))))
    assert parted(decided(album.root, splits=THREE).splits, lambda name: int(name[:-4]) // 6) == []


def test_relations_chain_and_copies_win_over_split_group(album):
    for number in range(12):
        album.add(f"a{number}_1").add(f"a{number}_2", shot(f"shared{number}"))
        album.add(f"b{number}_1").add(f"b{number}_2", shot(f"shared{number}"))
    splits = decided(album.root, splits=THREE, split_group="^(.+)_").splits
    assert (len(splits), parted(splits, lambda name: name[1:-6])) == (48, [])


def test_pictures_of_a_fixed_camera_are_split_and_their_copies_stay_together(album):
    rng = random.Random(0)
    for number in range(150):
        image = landscape("yard", (160, 120))
        image.paste(landscape(f"visitor{number}", (28, 28)), (rng.randrange(130), rng.randrange(90)))
        album.add(f"a{number}", saved(image, quality=90))
        if number < 20:
            album.add(f"b{number}", saved(image, quality=75))
    built = album.publish(splits=TWO)
    assert 30 < built.summary["splits"]["val"] < 70
    assert parted(built.placed, lambda name: name[1:]) == []
    assert "pictures look alike" in " ".join(built.summary["notes"])


def test_crowd_takes_linear_work_and_hides_no_pair(monkeypatch):
    rng, count, compared = np.random.default_rng(0), 6000, []
    crowd = rng.normal(0, 40, signatures.SIZE) + rng.normal(0, 8, (count, signatures.SIZE))
    rows = np.concatenate([crowd, crowd[:200] + rng.normal(0, 0.7, (200, signatures.SIZE))]).clip(-127, 127)
    page = {"picture": range(len(rows)), "state": [0] * len(rows), "signature": list(map(bytes, rows.astype(np.int8)))}
    distances = signatures.distances
    monkeypatch.setattr(signatures, "distances", lambda a, b: compared.append(len(a) * len(b)) or distances(a, b))
    found = search.matches_among(pa.table(page))
    verdict = near_duplicates(zip(*found.sort_by("distance").to_pydict().values(), strict=True), len(rows))
    assert sorted(tuple(sorted(pair[:2])) for pair in verdict.pairs) == [(at, count + at) for at in range(200)]
    assert sum(compared) <= 8 * 128 * len(rows)


def test_pictures_that_fill_several_buckets_still_find_their_copies(album, monkeypatch):
    monkeypatch.setattr(search, "_BUCKET", 10)
    monkeypatch.setattr(search, "_LEAF", 4)
    for number in range(24):
        album.add(f"a{number}", shot(str(number))).add(f"b{number}", shot(str(number), 70, Image.Transpose.ROTATE_90))
    assert parted(decided(album.root, splits=THREE).splits, lambda name: name[1:]) == []


def test_source_that_parts_relatives_is_refused_with_the_pairs_or_has_them_withheld(album):
    album.fill(range(30), "train/").fill(range(30, 40), "val/").add("train/small", shot("n31", size=(48, 32)))
    refused = album.build()
    assert refused.failed == {"max_related"}
    assert refused.gate("max_related")["examples"] == [
        {
            "sample_id": "main/images/val/n31.jpg",
            "message": "nearly the same picture as images/train/small.jpg in train",
        }
    ]
    assert "images/train/small.jpg" in (refused.folder / "report.html").read_text()
    outcomes = album.publish(rules={"near-duplicate": "withhold"}).outcomes
    assert {name: found for name, found in outcomes.items() if found != ("written",)} == {
        "images/train/small.jpg": ("duplicate", "near-duplicate")
    }


def test_one_sample_that_only_resembles_another_does_not_refuse_but_two_do(album):
    def second_shot(name):
        image = landscape(name)
        image.paste(landscape("visitor", (16, 16)), (40, 20))
        return saved(image)

    built = album.fill(range(20), "train/").fill(range(20, 24), "val/").add("val/a", second_shot("n1")).publish()
    assert built.message("images/val/a.jpg") == "much like images/train/n1.jpg in train"
    assert album.build(gates={"max_related": 0}, full=True).failed == {"max_related"}
    assert album.add("val/b", second_shot("n2")).build().failed == {"max_related"}


def test_new_picture_that_ties_two_groups_takes_the_evaluation_side_into_training(album):
    for number in range(30):
        album.add(f"p{number}_a").add(f"p{number}_b")
    first = album.publish(splits=TWO, split_group="^(.+)_")
    val, train = first.members("val")[0][:-2], first.members("train")[0]
    album.add(f"{val}_c", shot(train, quality=60))
    last = album.publish(splits=TWO, split_group="^(.+)_")
    assert moves(first, last) == dict.fromkeys((f"{val}_a", f"{val}_b"), ("val", "train"))
    assert "Moved into training" in " ".join(last.summary["notes"])


def test_new_picture_that_ties_a_frozen_group_to_training_is_withheld(album):
    for number in range(30):
        album.add(f"p{number}_a")
    settings = {"splits": TWO, "split_group": "^(.+)_", "freeze": ["val"]}
    first = album.publish(**settings)
    val, train = first.members("val")[0], first.members("train")[0]
    album.add(f"{val[:-1]}c", shot(train, quality=60))
    for number in range(20):
        album.add(f"q{number}_a")
    last = album.publish(**settings)
    assert (moves(first, last), last.members("val")) == ({}, first.members("val"))
    assert last.message(f"images/{val[:-1]}c.jpg") == f"related to images/{val}.jpg, which is in val"
    assert last.summary["split_digests"]["val"] == first.summary["split_digests"]["val"]
    assert last.summary["split_digests"]["train"] != first.summary["split_digests"]["train"]


def test_resplit_of_train_leaves_test_alone_and_does_not_leak_it(album):
    album.fill(range(30), "train/").fill(range(30, 36), "test/").add("train/copy", shot("n30", quality=60))
    built = album.publish(source={"resplit": ["train"]}, splits=TWO)
    assert built.members("test") == [f"n{number}" for number in range(30, 36)]
    assert built.members("val")
    assert built.outcomes["images/train/copy.jpg"] == ("duplicate", "held-out-relative")


def test_split_that_stays_empty_refuses_the_build_and_a_small_dataset_fills_its_splits(album):
    for number in range(12):
        album.add(f"p{number % 2}_{number}")
    assert album.build(force=True, splits=THREE, split_group="^(.+)_").error.startswith("No record is in ")
    assert album.build(force=True, freeze=["tset"]).error.startswith("No record is in tset. The config names it")
    assert len(album.publish(splits={"train": 0.98, "val": 0.01, "test": 0.01}).summary["splits"]) == 3


def test_refusal_prints_examples_and_the_command_that_accepts_it(album, out):
    album.fill(range(10), "train/").add("val/copy", shot("n1", quality=60))
    with jobs_in_this_process():
        code, printed = invoke("build", album.root, "--out", out, "--no-prefect")
    assert code == 1
    assert f"shardsmith build {album.root} --out {out} --no-prefect --allow max_related" in printed
    assert "main/images/val/copy.jpg  nearly the same picture as images/train/n1.jpg in train" in printed


def with_stars():
    sky = Image.new("RGB", (640, 480), (3, 3, 6))
    sky.putpixel((100, 200), (255, 255, 255))
    return sky


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_only_a_flat_picture_is_blank(kind):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 4, (480, 640, 3), np.uint8))
    dusk = Image.linear_gradient("L").point(lambda value: 20 + value // 16)
    flat = [Image.new("RGB", (64, 48), colour) for colour in ("black", "white", "green")]
    found = [probe(saved(one, kind), Limits()).is_blank for one in (*flat, noise, with_stars(), dusk)]
    assert found == [True] * 4 + [False] * 2
    assert Image.open(io.BytesIO(saved(with_stars(), kind))).getextrema()[0][1] > 50


def test_numbered_pictures_of_two_exports_are_no_siblings(tmp_path):
    for source in "ab":
        for number in range(12):
            split = "val" if number % 4 == "ab".index(source) else "train"
            Album(tmp_path / source).add(f"{split}/{number}_jpg.rf.{source * 30}{number:02}")
    sources = [{"name": name, "path": str(tmp_path / name)} for name in "ab"]
    assert Album(tmp_path / "a").publish(sources=sources).summary["findings"] == {}
