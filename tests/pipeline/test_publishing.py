"""Gates, duplicates, the stored layout, and what a build does when something goes wrong around it."""

import errno
import hashlib
import json
import os
import struct

import pytest
from drawing import Voc, photo, thing
from harness import build, current, once_before, validate, values_of

from flows import stages
from shardsmith.errors import ConfigError
from shardsmith.io.stores import disk
from shardsmith.records import order
from shardsmith.versions.opening import open_version
from shardsmith.write import stage as write


def test_hashes_are_pinned():
    assert order.order_key("main/JPEGImages/é.jpg", 0) == 0x59F0434C37130E46FB3A760637184330
    assert order.order_key("main/JPEGImages/é.jpg", 1) == 0xDC12D0451835785DD15FEB95D1BBC05D
    assert order.source_id("main/JPEGImages/é.jpg") == 293824233841474


@pytest.mark.parametrize(
    ("records", "size", "count"),
    [(1000, 100, 1), (1000, 101, 2), (1000, 500, 8), (127, 9000, 2), (128, 9000, 4), (5, 9000, 1)],
)
def test_shard_count_is_a_power_of_two_with_32_records_on_average(records, size, count):
    assert order.shard_count(records, size, 100) == count


@pytest.mark.parametrize(("records", "count"), [(8192, 1), (8193, 2), (50_000, 8)])
def test_many_tiny_records_get_several_shards(records, count):
    assert order.shard_count(records, records, 128 << 20) == count


def test_order_is_a_hash_that_holds_as_data_grows_and_shards_split(voc, tmp_path):
    for number in range(70):
        voc.add(f"n{number:03}")
    before = build(voc.root)
    for number in range(70, 140):
        voc.add(f"n{number:03}")
    after = build(voc.root, output={"shard_size": "1kB"})
    assert list(after.shards) == [f"train-0000{index}-of-00004.tfrecord" for index in range(4)]
    assert [name for name in after.records if name in before.records] == list(before.records) != sorted(before.records)
    reseeded = build(voc.root, tmp_path / "reseeded", output={"seed": 1})
    assert list(reseeded.records) != list(after.records)
    assert reseeded.records == after.records

    for row in after.table("samples"):
        record = after.shards[row["shard"]][row["offset"] : row["offset"] + row["length"]]
        assert struct.unpack("<Q", record[:8]) == (row["length"] - 16,)
        assert values_of(record[12:-4])["image/sample_id"] == [row["sample_id"].encode()]
    for row in after.table("shards"):
        lines = (after.folder / "index" / row["path"].replace(".tfrecord", ".idx")).read_text().splitlines()
        assert (len(lines), sum(map(int, lines[-1].split()))) == (row["records"], len(after.shards[row["path"]]))


def test_copies_are_noted_within_a_split_and_withheld_across_splits(voc):
    for split, stem, picture, label in [
        *[("train", "a", "A", "fox"), ("train", "b", "A", "fox"), ("train", "c", "A", "owl")],
        *[("train", "d", "B", "fox"), ("val", "d", "B", "fox"), ("test", "z", "B", "fox")],
        *[("train", "e", "C", "rare"), ("val", "e", "C", "fox"), ("val", "a", "D", "fox")],
    ]:
        voc.add(stem, [thing(label)], image=photo(picture), at=(split, split))
    built = build(voc.root)
    assert {name: outcome for name, outcome in built.outcomes.items() if outcome != ("written",)} == {
        **dict.fromkeys(("train/b.jpg", "train/c.jpg"), ("written", "duplicate-image")),
        **dict.fromkeys(("train/d.jpg", "val/d.jpg", "train/e.jpg"), ("duplicate", "split-leak")),
    }
    assert built.message("train/b.jpg").endswith("agree")
    assert built.message("train/c.jpg").endswith("differ")
    assert built.summary["splits"] == {"train": 3, "val": 2, "test": 1}
    assert list(built.classes) == ["fox", "owl"]
    assert (built.gate("max_leaked")["measured"], built.gate("max_leaked")["waived"]) == (1, True)


def test_exclude_takes_ids_and_digests_and_lifts_a_gate(voc):
    voc.add("a").add("b", image=b"junk").add("c", image=b"other junk").add("d", image=None)
    exclude = [
        "main/JPEGImages/b.jpg",
        hashlib.sha256(b"other junk").hexdigest().upper(),
        "main/JPEGImages/d.jpg",
        "e.jpg",
    ]
    built = build(voc.root, force=False, exclude=exclude)
    assert built.summary["samples"] == {"written": 1, "quarantined": 0, "duplicate": 0, "skipped": 3}
    assert built.summary["findings"] == {"excluded": 3}
    assert "`exclude` matches no sample for 'e.jpg'" in " ".join(built.summary["notes"])


def test_refused_build_keeps_its_findings_and_leaves_the_current_version(voc, out):
    for number in range(19):
        voc.add(f"n{number}")
    first = build(voc.add("bad", image=b"").add("unlabelled", xml=None).root, force=False)
    assert first.gate("max_quarantined")["measured"] == 0.05
    refused = build(voc.add("worse", image=b"").root, force=False, allow=["max_leaked"])
    assert (refused.status, refused.summary["exit_code"], current(out)) == ("refused", 1, first.summary["version"])
    assert "2 of 21" in refused.error
    assert "gates.max_quarantined" in refused.error
    assert refused.outcomes["JPEGImages/worse.jpg"] == ("quarantined", "image-undecodable")
    assert json.loads((refused.folder / "summary.json").read_text())["status"] == "refused"
    assert not list(refused.folder.glob("*.tfrecord"))
    with pytest.raises(ConfigError, match="not published"):
        open_version(str(refused.folder))

    assert build(voc.root, force=False, gates={"max_quarantined": 0.1}).status == "published"
    waived = build(voc.root, force=False, full=True, allow=["max_quarantined"])
    assert (waived.status, waived.gate("max_quarantined")["passed"], waived.gate("max_quarantined")["waived"]) == (
        "published",
        False,
        True,
    )
    assert open_version(f"{out}@{first.summary['version']}").path == str(first.folder)
    assert not [file for file in (out / "cache/builds").rglob("*") if file.is_file()]


def test_boxes_in_the_wrong_convention_are_refused(voc):
    voc.add("a", [thing(), thing(box=(80, 0, 99, 9))]).add("b", [thing(), thing(box=(80, 0, 101, 9))])
    assert build(voc.root, force=False).gate("max_far_outside") | {"message": ""} == {
        "measurable": True,
        "complaints": None,
        "examples": [],
        "name": "max_far_outside",
        "passed": True,
        "waived": False,
        "measured": 0.25,
        "limit": 0.25,
        "message": "",
    }
    assert build(voc.add("c", [thing(box=(60, 40, 150, 100))]).root, force=False).error.startswith(
        "max_far_outside: 2 of 5"
    )


def test_sample_in_two_lists_counts_as_leaked(voc):
    voc.add("a").add("b").add("c").split("train", "a", "b").split("val", "b", "c")
    assert build(voc.root, force=False).error.startswith("max_leaked: 1 of 2 samples of val")


def test_empty_result_is_refused_even_when_forced(voc, out):
    built = build(voc.add("a", image=b"").root, force=True)
    assert (built.status, "1 image-undecodable" in built.error) == ("refused", True)
    assert not (out / "catalog.json").exists()


def test_backgrounds_alone_are_published_only_if_the_classes_are_known(voc):
    assert build(voc.add("a", []).root).error == "No image has an object, so there are no classes."
    assert build(voc.root, labels={"classes": ["fox"]}).status == "published"


def test_several_sources_share_classes_but_not_a_task(voc, tmp_path):
    field = Voc(tmp_path / "field").add("a", [thing("Fox"), thing("owl")], image=photo("field"))
    sources = [{"path": str(voc.add("a").add("b").root)}, {"name": "field", "path": str(field.root), "split": "test"}]
    built = build(voc.root, sources=sources)
    assert (built.summary["splits"], built.classes) == ({"train": 2, "test": 1}, {"fox": 1, "owl": 2})
    sources[1] = {"name": "tiny", "path": str(field.put("../tiny/data_batch_1.bin", bytes(3073 * 2)).parent.resolve())}
    assert "One dataset serves one task" in build(voc.root, sources=sources).error


def test_of_two_racing_builds_one_publishes(voc, out, monkeypatch):
    winners = []
    once_before(monkeypatch, stages, "publish", lambda: winners.append(build(voc.root)))
    loser = build(voc.add("a").root)
    assert (winners[0].status, loser.status, current(out)) == ("published", "failed", winners[0].summary["version"])
    assert "Another build published" in loser.error
    assert validate(out).problems == []


def test_commit_whose_reply_was_lost_is_recognised(voc, out, monkeypatch, no_waiting):
    sync = disk._sync

    def fail_after_the_rename(path):
        if path == str(out):
            raise OSError(errno.EIO, "Input/output error")
        sync(path)

    monkeypatch.setattr(disk, "_sync", fail_after_the_rename)
    built = build(voc.add("a").root)
    assert (built.status, len(json.loads((out / "catalog.json").read_text())["versions"])) == ("published", 1)


def test_storage_error_is_retried_and_never_becomes_a_finding(voc, monkeypatch, no_waiting):
    failures = [OSError(errno.ETIMEDOUT, "Connection timed out")] * 2

    def flaky_open(path, *arguments):
        if path.endswith(".jpg") and failures:
            raise failures.pop()
        return open(path, *arguments)

    monkeypatch.setattr(disk, "open", flaky_open, raising=False)
    built = build(voc.add("a").root)
    assert (built.status, built.summary["findings"], failures) == ("published", {}, [])
    failures += [OSError(errno.ETIMEDOUT, "Connection timed out")] * 9
    failed = build(voc.root, full=True)
    assert (failed.status, failed.summary["exit_code"], len(failures)) == ("failed", 3, 5)
    assert failed.error.startswith(f"Cannot read {voc.root}/JPEGImages/a.jpg: Connection timed out.")


def test_full_disk_is_named_and_leaves_nothing_behind(voc, out, monkeypatch):
    replace = os.replace

    def full(draft, path):
        if path.endswith(".idx"):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(draft, path)

    monkeypatch.setattr(os, "replace", full)
    built = build(voc.add("a").root)
    assert "No space left on device. Free some space" in built.error
    assert not [file for file in out.rglob("*") if file.is_file() and "results" not in file.parts]


def test_image_that_changes_during_the_build_causes_a_fresh_listing(voc, out, monkeypatch):
    edited = photo("JPEGImages/a").replace(b"JFIF\0\1\1", b"JFIF\0\1\2")
    once_before(monkeypatch, write, "write_part", lambda: voc.put("JPEGImages/a.jpg", edited))
    built = build(voc.add("a").root)
    assert built.records["JPEGImages/a.jpg"]["image/encoded"] == [edited]
    assert list((out / "versions").iterdir()) == [built.folder]


def test_bundles_may_run_twice(voc, tmp_path):
    voc.add("a").add("b", image=b"")
    twice = build(voc.root, runner={"options": {"direct_runner_bundle_repeat": 1}})
    assert twice.shards == build(voc.root, tmp_path / "once").shards


def test_catalog_keeps_unknown_fields_and_refuses_a_newer_format(voc, out):
    build(voc.add("a").root)
    catalog = json.loads((out / "catalog.json").read_text())
    catalog["later"] = catalog["versions"][0]["later"] = catalog["classes"][0]["later"] = [1]
    (out / "catalog.json").write_text(json.dumps(catalog))
    build(voc.add("b").root)
    catalog = json.loads((out / "catalog.json").read_text())
    assert catalog["later"] == catalog["versions"][0]["later"] == catalog["classes"][0]["later"] == [1]
    (out / "catalog.json").write_text('{"format_version": 4}')
    assert "format_version 4" in build(voc.root).error
    (out / "catalog.json").write_text("{}")
    assert "catalog.json is damaged" in build(voc.root).error
