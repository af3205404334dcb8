"""A large split keeps its shards: new samples go to its end, and only what is new or due is verified."""

import os
import random
import shutil

import pyarrow.parquet as pq
import pytest
from drawing import thing
from editing import EDITS, Editor, filled
from harness import build, invoke, validate

import shardsmith
from shardsmith.records import example, order
from shardsmith.verify import shard

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("SHARDSMITH_EDIT_SEEDS", "1")))
OUTPUT = {"shard_size": "130kB"}


@pytest.fixture(autouse=True)
def small_splits_count_as_large(monkeypatch):
    monkeypatch.setattr(order, "LEAST_APPENDED_BYTES", 100_000)


@pytest.fixture
def first(voc):
    built = build(filled(voc, 200).root, output=OUTPUT)
    assert built.summary["shard_groups"] == {"train": [4]}
    return built


def noted(monkeypatch, module, name, note):
    notes, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: notes.append(note(*given)) or original(*given))
    return notes


def grown(voc, name, count, **settings):
    for number in range(count):
        voc.add(f"{name}{number}")
    return build(voc.root, **{"output": OUTPUT} | settings)


def ages(built):
    return pq.read_table(built.folder / "manifest/verification.parquet")["age"].to_pylist()


def test_new_samples_go_to_the_end_and_the_version_stands_alone(voc, first, tmp_path):
    built = grown(voc, "new", 5, on_beam=True)
    assert list(built.shards) == [f"train-0000{number}-of-00005.tfrecord" for number in range(5)]
    assert all(
        (first.folder / old).samefile(built.folder / new) for old, new in zip(first.shards, built.shards, strict=False)
    )
    assert {record["image/filename"][0][11:14] for record in built.all_records[200:]} == {b"new"}
    dataset = shardsmith.open(shutil.copytree(built.folder, tmp_path / "copy"))
    assert [dataset.get(f"main/JPEGImages/{name}.jpg")["split"] for name in ("n0007", "new3")] == ["train"] * 2
    assert sum(len(batch["image"]) for batch in dataset.tf_dataset("train", 64)) == 205


def test_small_shards_are_merged_as_they_gather_and_a_split_is_sorted_when_much_is_appended(voc, first, tmp_path):
    groups = [grown(voc, f"night{night}_", 2).summary["shard_groups"]["train"] for night in range(6)]
    assert [len(one) for one in groups] == [2, 3, 4, 5, 2, 3]
    assert grown(voc, "many", 60).files == build(voc.root, tmp_path / "clean", output=OUTPUT).files


@pytest.mark.parametrize("settings", [{"full": True}, {"output": OUTPUT | {"max_appended": 0}}])
def test_clean_order_can_be_asked_for(voc, first, tmp_path, settings):
    grown(voc, "new", 3)
    assert (
        build(voc.root, **{"output": OUTPUT} | settings).files
        == build(voc.root, tmp_path / "clean", output=OUTPUT).files
    )


def test_edit_encodes_and_verifies_one_record_and_a_share_of_the_old_shards(voc, first, out, monkeypatch):
    encoded = noted(monkeypatch, example, "serialized", lambda sample, *_: sample.filename)
    read = noted(monkeypatch, shard, "_read_back", lambda path, name, rows, *_: [row["sample_id"] for row in rows])
    voc.add("n0007", [thing(box=(1, 2, 30, 40))], image=None)
    (voc.root / "Annotations/n0008.xml").unlink()
    built = build(voc.root, output=OUTPUT)
    assert set(encoded) == {"JPEGImages/n0007.jpg"}
    assert (any("main/JPEGImages/n0007.jpg" in ids for ids in read), sum(len(ids) > 1 for ids in read)) == (True, 1)
    assert (built.summary["work"]["shards_reused"] >= 2, validate(out, deep=True).problems) == (True, [])


def test_faulty_new_record_in_a_spliced_shard_is_not_published(voc, first, monkeypatch):
    original = example.serialized
    monkeypatch.setattr(example, "serialized", lambda *given: original(*given).replace(b"owl", b"awl"))
    built = build(voc.add("n0007", [thing("owl")], image=None).root, output=OUTPUT)
    assert "(main/JPEGImages/n0007.jpg): class id 2 is 'owl'" in built.error


@pytest.mark.parametrize(("keeps_its_time", "nights"), [(False, 1), (True, 4)])
def test_damage_is_found_at_once_or_in_turn_and_only_that_shard_is_made_again(voc, first, out, keeps_its_time, nights):
    file = first.folder / "train-00003-of-00004.tfrecord"
    before = file.stat()
    with open(file, "r+b") as content:
        content.seek(5000)
        content.write(b"rot")
    if keeps_its_time:
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    builds = [grown(voc, f"night{night}_", 1) for night in range(nights)]
    assert [any("were mended: train-00003" in note for note in one.summary["notes"]) for one in builds][::-1].index(
        True
    ) == 0
    assert (builds[-1].summary["work"]["shards_written"], validate(out).problems) == (2, [])
    assert max(ages(builds[-1])) <= nights


def test_removing_the_earlier_version_leaves_the_shared_shards_and_their_verdicts(voc, first, out):
    grown(voc, "new", 2)
    assert invoke("gc", out, "--keep-last", "1", "--min-age", "0s")[0] == 0
    assert (first.folder.exists(), ages(grown(voc, "more", 2))) == (False, [1, 0, 2, 2, 1, 0])
    assert validate(out).problems == []


@pytest.mark.parametrize("seed", SEEDS)
def test_incremental_build_has_the_content_of_a_clean_build(tmp_path, seed):
    def records(built):
        return sorted(built.all_records, key=lambda record: record["image/sample_id"])

    rng = random.Random(seed)
    editor, digests, most_groups = Editor(tmp_path, rng), set(), 0
    editor.settings["output"]["max_appended"] = 0.5
    build(editor.voc.root, **editor.settings)
    for night, edit in enumerate(rng.sample(EDITS, len(EDITS))):
        getattr(editor, edit)()
        built, clean = editor.build_twice(tmp_path, night)
        assert (built.summary["content_digest"], records(built)) == (clean.summary["content_digest"], records(clean)), (
            edit
        )
        assert built.outcomes == clean.outcomes, edit
        digests.add(built.summary["content_digest"])
        most_groups = max(most_groups, len(built.summary["shard_groups"]["train"]))
    assert (len(digests) > len(EDITS) / 2, most_groups > 1, validate(tmp_path / "out").problems) == (True, True, [])
