"""An export changes only its own files, and only those that differ."""

import json
import os
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from drawing import Folder, photo, thing
from failing import visible_files
from harness import build, invoke, invoke_json, once_before

from shardsmith.exports import steps
from shardsmith.exports.lock import locked
from shardsmith.records import order

pytestmark = pytest.mark.slow
TESTS = Path(__file__).parents[1]
MARKER = "shardsmith-export.json"


def export(out, kind, to, *flags):
    return invoke("export", out, "--format", kind, "--to", to, *flags)


def clean_export(out, kind, tmp_path):
    shutil.rmtree(tmp_path / "clean", ignore_errors=True)
    assert export(out, kind, tmp_path / "clean")[0] == 0
    return visible_files(tmp_path / "clean")


def inodes(folder):
    return {name: (folder / name).stat().st_ino for name in visible_files(folder)}


def rewritten(folder, change):
    """The files that `change` has added or replaced. Links keep the inodes of the old ones from being used again."""
    before = inodes(folder)
    kept = shutil.copytree(folder, folder.with_name("links"), copy_function=os.link)
    change()
    after = inodes(folder)
    shutil.rmtree(kept)
    return sorted(name for name in after if before.get(name) != after[name])


@pytest.fixture
def to(tmp_path):
    return tmp_path / "to"


@pytest.mark.parametrize("kind", ["coco", "yolo", "huggingface", "webdataset"])
def test_export_after_any_edits_equals_a_clean_one_and_keeps_the_users_files(voc, out, to, tmp_path, kind):
    rng, names, mine = random.Random(kind), ["a", "b", "A", "c", "d"], {}
    for night in range(4):
        for name in names:
            voc.add(name, [thing(rng.choice(["fox", "owl", f"new{night}"]))] if rng.random() < 0.4 else None)
        train = rng.sample(names, 3)
        build(voc.split("train", *train).split("val", *rng.sample(sorted({*names} - {*train}), 1)).root)
        assert export(out, kind, to)[0] == 0
        assert visible_files(to) == clean_export(out, kind, tmp_path) | mine
        for folder in {Path(name).parent for name in visible_files(to)}:
            mine[str(Folder(to).put(folder / f"mine{night}.txt", "mine").relative_to(to))] = b"mine"


def test_export_in_another_format_removes_only_its_own_files_and_keeps_the_folders_modes(detection, to, monkeypatch):
    to.mkdir(0o700)
    export(detection.folder, "coco", to)
    mine = ["annotations/captions_train.json", "val/predictions/a.txt", "runs/best.pt"]
    for name in mine:
        Folder(to).put(name, "mine")
    (to / "val").chmod(0o750)
    before = to.stat()
    monkeypatch.chdir(to)
    assert export(detection.folder, "webdataset", ".", "--split", "train")[0] == 0
    assert sorted(visible_files(to)) == sorted([*mine, MARKER, "label_map.csv", "train-00000.tar"])
    assert (os.path.samestat(before, to.stat()), to.stat().st_mode, (to / "val").stat().st_mode & 0o777) == (
        True,
        before.st_mode,
        0o750,
    )
    assert not (to / "train").exists()


@pytest.mark.parametrize(
    ("path", "make"),
    [
        ("images/train/b.jpg", lambda path: path.write_text("mine")),
        ("images/train/b.jpg", lambda path: path.write_bytes(photo("JPEGImages/b"))),
        ("labels/train/b.txt", Path.mkdir),
        ("labels/train/b.txt", lambda path: path.symlink_to("nowhere")),
        ("images/val", lambda path: path.write_text("mine")),
        ("images/val", lambda path: path.symlink_to(path.parents[2])),
    ],
)
def test_clash_with_a_users_file_is_named_and_changes_nothing(voc, out, to, path, make):
    build(voc.add("a").split("train", "a").root)
    export(out, "yolo", to)
    make(to / path)
    before = {name: (to / name).read_bytes() for name in (MARKER, "data.yaml", "labels/train/a.txt")}
    build(voc.add("a", []).add("b").add("c").split("train", "a", "b").split("val", "c").root)
    code, printed = export(out, "yolo", to)
    assert (code, f"{to / path} is in the way" in printed) == (2, True), printed
    assert {name: (to / name).read_bytes() for name in before} == before


def test_file_that_a_user_adds_while_the_job_runs_is_not_overwritten(voc, out, to, monkeypatch):
    build(voc.add("a").root)
    once_before(monkeypatch, steps, "export_shard", lambda: Folder(to).put("data.yaml", "mine"))
    assert (export(out, "yolo", to)[0], visible_files(to)) == (2, {"data.yaml": b"mine"})


def test_nothing_is_removed_behind_a_link_that_took_the_place_of_an_exported_folder(voc, out, to):
    build(voc.add("a").root)
    export(out, "coco", to)
    shutil.rmtree(to / "train")
    (to / "train").symlink_to(voc.root / "JPEGImages")
    assert export(out, "coco", to, "--labels-only")[0] == 0
    assert (to / "train/a.jpg").read_bytes() == photo("JPEGImages/a")


def test_night_reads_and_writes_only_what_differs(voc, out, to, monkeypatch):
    exports, read = [{"format": "yolo", "to": str(to)}], []
    for number in range(20):
        voc.add(f"n{number}")
    build(voc.root, exports=exports)
    monkeypatch.setattr(
        steps, "records_at", lambda uri, places, own=steps.records_at: read.extend(places) or own(uri, places)
    )
    voc.add("n0", []).add("new")
    changed = rewritten(to, lambda: build(voc.root, exports=exports))
    assert changed == ["data.yaml", "images/train/new.jpg", "labels/train/n0.txt", "labels/train/new.txt", MARKER]
    assert len(read) == 2
    assert (set(rewritten(to, lambda: build(voc.root, exports=exports))) <= {MARKER}, len(read)) == (True, 2)


@pytest.mark.parametrize("kind", ["huggingface", "webdataset"])
def test_appended_shard_leaves_the_other_packed_files_alone(voc, out, to, monkeypatch, kind):
    monkeypatch.setattr(order, "LEAST_APPENDED_BYTES", 1)
    exports = [{"format": kind, "to": str(to)}]
    for number in range(8):
        voc.add(f"n{number}")
    build(voc.root, exports=exports)
    changed = rewritten(to, lambda: build(voc.add("new").root, exports=exports))
    assert [Path(name).stem for name in changed if "train" in name] == ["train-00001"]


def flip_a_bit(file):
    before, content = file.stat(), bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("harm", [Path.unlink, flip_a_bit])
@pytest.mark.parametrize(
    "name", ["train/a.jpg", "annotations/instances_train.json", MARKER, ".shardsmith/files.json.gz"]
)
def test_unchanged_build_mends_its_export(voc, to, name, harm):
    exports = [{"format": "coco", "to": str(to)}]
    build(voc.add("a").add("b").root, exports=exports)
    whole, other = visible_files(to), (to / "train/b.jpg").stat()
    harm(to / name)
    assert (build(voc.root, exports=exports).status, visible_files(to)) == ("unchanged", whole)
    assert (to / "train/b.jpg").stat().st_mtime_ns == other.st_mtime_ns


def test_class_that_is_gone_leaves_no_empty_folder(tmp_path, to):
    raw = Folder(tmp_path / "raw")
    for name in ("ant/a.jpg", "fox/b.jpg", "owl/c.jpg"):
        raw.put(name, photo(name))
    build(raw.root, exports=(exports := [{"format": "folders", "to": str(to)}]))
    assert build(raw.root, exports=exports, labels={"ignore": ["ant"]}).error is None
    assert sorted(folder.name for folder in (to / "train").iterdir()) == ["fox", "owl"]


def test_second_export_into_a_folder_is_refused_while_the_first_runs(detection, to):
    with locked(str(to)):
        code, printed = export(detection.folder, "yolo", to)
    assert (code, "Another export is writing" in printed, visible_files(to)) == (3, True, {})
    assert export(detection.folder, "yolo", to)[0] == 0


def test_changed_labels_never_have_the_total_size_that_ultralytics_has_cached(voc, to):
    exports, sizes = [{"format": "yolo", "to": str(to)}], []
    build(voc.add("a").add("b", [thing("owl")]).root, exports=exports)
    with open(to / "labels/train.cache", "wb") as cache:
        np.save(cache, np.zeros(1))
    for label, number in (("fox", "0"), ("owl", "1"), ("fox", "0")):
        build(voc.add("a", [thing(label)]).root, exports=exports)
        sizes.append(sum(file.stat().st_size for file in to.glob("labels/train/*")))
        assert [line[0] for line in (to / "labels/train/a.txt").read_text().strip().splitlines()] == [number]
    assert (len(set(sizes)), (to / "labels/train.cache").exists()) == (3, True)


@pytest.fixture
def released(tmp_path):
    """An output of release 0.2, and that release's exports of it. Since then, `later.jpg` has left the source."""
    shutil.copytree(TESTS / "format-2", tmp_path / "moved")
    (tmp_path / "moved/raw/Annotations/later.xml").unlink()
    return Path(shutil.copytree(TESTS / "format-2-exports", tmp_path / "moved/exports")).parent


@pytest.mark.parametrize("kind", ["coco", "yolo", "huggingface", "webdataset"])
def test_export_of_release_0_2_is_taken_over_without_the_users_files(released, tmp_path, kind):
    to = released / "exports" / kind
    mine = {str(Path(name).with_name("mine.txt")): b"mine" for name in visible_files(to)}
    for name in mine:
        Folder(to).put(name, "mine")
    settings = {"exports": [{"format": kind, "to": str(to)}], "retention": {"keep_last": 1, "min_age": "0s"}}
    assert build(released / "raw", **settings).error is None
    assert visible_files(to) == clean_export(released / "out", kind, tmp_path) | mine


def test_files_of_an_old_export_whose_version_is_gone_stay_if_they_are_in_doubt(released):
    to = released / "exports/yolo"
    build(released / "raw", retention={"keep_last": 1, "min_age": "0s"})
    (to / "labels/val/edge.txt").write_text("mine")
    code, printed = export(released / "out", "yolo", to)
    assert (code, "labels/val/edge.txt is in the way" in printed) == (2, True)
    (to / "labels/val/edge.txt").unlink()
    for _ in range(2):
        note = invoke_json("export", released / "out", "--format", "yolo", "--to", to)["notes"][-1]
        assert "may be stale: images/train/later.jpg, labels/train/later.txt." in note
    assert ((to / "images/train/later.jpg").exists(), json.loads((to / MARKER).read_text())["complete"]) == (True, True)
    build(released / "raw", exclude=["main/JPEGImages/other.jpg"])
    code, printed = invoke("gc", released / "out", "--containing", "main/JPEGImages/other.jpg")
    assert (code, "images/train/later.jpg" in printed, list(to.rglob("other.*"))) == (1, True, [])


def test_users_file_with_todays_name_in_an_export_of_release_0_2_is_a_clash(released):
    mine = Folder(to := released / "exports/huggingface").put("data/train-00000.parquet", "mine")
    assert (export(released / "out", "huggingface", to)[0], mine.read_text()) == (2, "mine")


def test_export_inside_a_folder_of_images_outside_the_source_is_left_out(voc, out, tmp_path):
    source = {"images": str((voc.add("a").root / "JPEGImages").rename(tmp_path / "pictures"))}
    build(voc.root, source=source)
    export(out, "coco", tmp_path / "pictures/coco")
    assert build(voc.root, source=source).status == "unchanged"


def test_folder_that_a_killed_export_of_release_0_2_left_is_named_and_kept(voc, out, to):
    stranded = Folder(to.parent).put(".shardsmith-to-20200101-000000-abcdef-old/best.pt", "mine")
    build(voc.add("a").root)
    assert (stranded.parent.name in export(out, "yolo", to)[1], stranded.read_text()) == (True, "mine")


def test_export_is_no_part_of_a_source_unless_it_is_the_source(voc, out, to, tmp_path):
    first = build(voc.add("a").add("b").root)
    export(out, "coco", to)
    shutil.copytree(to, voc.root / "JPEGImages/renamed copy")
    assert build(voc.root).status == "unchanged"
    again = build(voc.root, tmp_path / "again")
    assert (again.shards, "JPEGImages/renamed copy/" in again.summary["notes"][0]) == (first.shards, True)
    for name, folder in (("source", voc.root), ("export", to)):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            for file in folder.rglob("*"):
                archive.write(file, file.relative_to(tmp_path))
    named = {"annotations": [str(voc.root / "JPEGImages/renamed copy/annotations")], "format": "coco"}
    builds = [build(tmp_path / name, tmp_path / f"{name}-out") for name in ("source.zip", "export.zip", "to")]
    builds.append(build(voc.root, tmp_path / "named", source=named))
    assert [(one.summary["sources"][0]["format"], one.summary["splits"]) for one in builds] == [
        (kind, {"train": 2}) for kind in ("voc", "coco", "coco", "coco")
    ]
