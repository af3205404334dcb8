"""Each stage works from stored tables: what `examine` looks at again, what `decide` settles, and what `write` skips."""

import json
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from drawing import Folder, annotation, photo, thing
from editing import filled
from harness import build, decided, invoke, invoke_json, validate

from shardsmith.examine import check, compaction
from shardsmith.model.samples import Box, CheckedSample, ImageFacts, Object, RleMask
from shardsmith.records.content import content_key
from shardsmith.write import samples


@pytest.fixture
def touched(monkeypatch):
    """The files of the samples that have met the rules, and of those that the write job has been sent."""
    checked, sent, rules, pages = [], [], check.check_annotation, samples.contents_of
    monkeypatch.setattr(check, "check_annotation", lambda one, *rest: checked.append(one.filename) or rules(one, *rest))
    monkeypatch.setattr(samples, "contents_of", lambda page: sent.extend(range(len(page))) or pages(page))

    def since_last_call():
        found = sorted(checked), len(sent)
        checked.clear()
        sent.clear()
        return found

    return since_last_call


def deltas(out):
    return len(list((out / "cache/results").iterdir()))


def test_only_the_samples_whose_inputs_have_changed_meet_the_rules_and_the_shuffle(voc, touched):
    stems = [f"n{number:04}" for number in range(6)]
    build(filled(voc, 6).split("train", *stems[:4]).split("val", *stems[4:]).root)
    touched()
    voc.add("n0001", [thing(box=(1, 2, 30, 40))], image=None).add("new").split("train", *stems[:4], "new")
    (voc.root / "Annotations/n0002.xml").unlink()
    build(voc.root)
    assert touched() == ([f"JPEGImages/{stem}.jpg" for stem in ("n0001", "n0002", "new")], 3)


def test_one_edit_to_a_coco_file_checks_one_sample(tmp_path, touched):
    def put(width):
        images = [{"id": at, "file_name": f"{at}.jpg"} for at in range(5)]
        boxes = [{"image_id": at, "category_id": 1, "bbox": [1, 2, width if at == 1 else 9, 9]} for at in range(5)]
        raw.put(
            "all.json", json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "fox"}]})
        )

    raw = Folder(tmp_path / "raw")
    for at in range(5):
        raw.put(f"{at}.jpg", photo(str(at)))
    put(9)
    decided(raw.root)
    touched()
    put(20.5)
    assert (decided(raw.root).objects["1.jpg"], touched()[0]) == ([("fox", (1, 2, 21.5, 11))], ["1.jpg"])


def test_more_objects_of_a_known_spelling_check_nothing_else_and_a_new_winner_checks_all(voc, touched):
    decided(voc.add("a", [thing("fox")]).add("b", [thing("Fox")]).add("c", [thing("fox")]).root)
    touched()
    assert (list(decided(voc.add("d").root).class_ids), touched()[0]) == (["fox"], ["JPEGImages/d.jpg"])
    for stem in "efg":
        voc.add(stem, [thing("Fox")])
    assert {label for objects in decided(voc.root).objects.values() for label, _ in objects} == {"Fox"}


def test_annotation_follows_the_image_that_it_names_in_another_group(voc):
    def outcomes():
        return {name.removeprefix("JPEGImages/"): found[0] for name, found in decided(voc.root).outcomes.items()}

    voc.add("a").put("Annotations/label.xml", annotation("picture.jpg", [thing()]))
    assert outcomes() == {"a.jpg": "written", "label.jpg": "quarantined"}
    voc.put("JPEGImages/picture.jpg", photo("picture"))
    assert outcomes() == {"a.jpg": "written", "picture.jpg": "written"}
    own = voc.put("JPEGImages/label.jpg", photo("label"))
    assert outcomes() == {"a.jpg": "written", "label.jpg": "written", "picture.jpg": "skipped"}
    own.unlink()
    assert outcomes() == {"a.jpg": "written", "picture.jpg": "written"}
    (voc.root / "Annotations/label.xml").unlink()
    assert outcomes() == {"a.jpg": "written", "picture.jpg": "skipped"}


def test_deltas_are_compacted_and_nothing_is_read_again(voc, out, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "_MOST_DELTAS", 4)
    decided(filled(voc, 20).root)
    counts = []
    for night in range(5):
        assert decided(voc.add(f"night{night}", [thing(box=(1, 2, 300, 40))]).root).files_opened <= 2
        counts.append(deltas(out))
    assert max(counts) <= 6
    assert decided(voc.root, output={"seed": 1}).files_opened == 0
    assert build(voc.root).files == build(voc.root, tmp_path / "clean").files


def test_refused_build_writes_no_shard_and_has_its_manifests_report_and_diff(voc, out):
    build(filled(voc, 4).root)
    for number in range(3):
        voc.add(f"n{number:04}", [thing("owl")], image=None)
    refused = build(voc.root, force=False)
    assert (refused.status, refused.summary["work"]["shards_written"], refused.summary["shards"]) == ("refused", 0, {})
    assert sorted(one.name for one in refused.folder.iterdir()) == ["manifest", "report.html", "summary.json"]
    assert [(row["status"], row["shard"]) for row in refused.table("samples")] == [("written", None)] * 4
    assert (refused.folder / "report.html").read_text().count("data:image/") >= 4
    listed = invoke_json("diff", f"{out}@{refused.version}")["samples"]
    assert (listed, len(listed)) == (refused.summary["changes"]["examples"], 3)


def test_check_with_an_output_gives_the_verdict_of_a_build_and_leaves_the_output_alone(voc, out, touched):
    build(filled(voc, 4).root)
    voc.add("n0000", [thing("fxo")], image=None)
    before = {file: file.stat().st_mtime_ns for file in out.rglob("*")}
    touched()
    checked = invoke_json("check", voc.root, "--out", out)
    assert ({file: file.stat().st_mtime_ns for file in out.rglob("*")}, touched()[0]) == (
        before,
        ["JPEGImages/n0000.jpg"],
    )
    built = build(voc.root, force=False).summary
    assert [checked[key] for key in ("exit_code", "gates", "changes")] == [1, built["gates"], built["changes"]]
    assert invoke("check", voc.root)[0] == 0


def test_queries_spill_to_disk_or_name_the_setting(voc, out):
    failed = build(voc.add("a").root, runner={"query_memory": "100kB"})
    assert (failed.summary["exit_code"], "raise runner.query_memory" in failed.error) == (3, True)
    assert (build(voc.root, runner={"query_memory": "100MB"}).status, validate(out).problems) == ("published", [])


def test_content_key_is_pinned_and_covers_flags_masks_and_keypoints():
    def key(**fields):
        item = Object("fox", fields.pop("location", "3"), box=Box(1, 2, 30, 40), **fields)
        return content_key(CheckedSample("main", "a.jpg", (), objects=(item,), facts=ImageFacts("ab"), size=(96, 64)))

    assert key() == key(location="9", raw_label="Fox") == "cd02a9e7659bc0379902a30d4eca387c"
    others = [{"difficult": True}, {"mask": ((1, 2, 3, 4, 5, 6),)}, {"mask": (RleMask((1, 3), 2, 2),)}]
    others += [{"keypoints": (1, 2, visible)} for visible in (1, 2)]
    assert len({key(), *(key(**one) for one in others)}) == 6


def test_two_equal_members_with_one_name_are_two_samples(tmp_path):
    with zipfile.ZipFile(tmp_path / "raw.zip", "w") as archive:
        for name in ("fox/a.jpg", "owl/b.jpg", "owl/caf\u00e9.jpg", "owl/cafe\u0301.jpg"):
            archive.writestr(name, photo(name[:5]))
    found = decided(tmp_path / "raw.zip")
    assert (found.input_images, sorted(one.status for one in found.samples)) == (
        4,
        ["quarantined"] * 2 + ["written"] * 2,
    )


def test_deltas_of_builds_that_did_not_see_each_other_double_no_sample(tmp_path, out):
    raw = Folder(tmp_path / "raw")
    table = pa.table(
        {"image": [{"bytes": photo(name), "path": f"{name}.jpg"} for name in "ab"], "label": ["fox", "owl"]}
    )
    pq.write_table(table, raw.put("data/train-00000-of-00001.parquet", b""))
    for name in ("out", "other"):
        decided(raw.root, out=tmp_path / name)
    shutil.copytree(tmp_path / "other/cache/results", out / "cache/results", dirs_exist_ok=True)
    assert [one.status for one in decided(raw.root).samples] == ["written"] * 2


def test_sample_that_only_the_cache_still_has_is_erased(voc, out):
    build(filled(voc, 6).add("private").root)
    for file in list(voc.root.rglob("private.*")):
        file.unlink()
    build(voc.root)
    invoke("gc", out, "--keep-last", "1", "--min-age", "0s")
    assert (invoke("gc", out, "--containing", "JPEGImages/nobody.jpg", "--yes")[0], deltas(out) > 0) == (2, True)
    assert (invoke("gc", out, "--containing", "JPEGImages/private.jpg", "--yes")[0], deltas(out)) == (0, 0)


def test_check_ends_as_a_build_would_for_an_unchanged_version_and_for_a_trial(voc, out):
    build(voc.add("a").add("cut", image=b"cut").root)
    assert [invoke("check", voc.root, "--out", out, *flags)[0] for flags in ((), ("--limit", "1"))] == [0, 2]
