"""A build costs what has changed, and gives the bytes of a clean one."""

import os
import random
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from drawing import SPOT, Folder, annotation, thing
from editing import EDITS, SMALL_SHARDS, Editor, filled
from exporting import CLASSIFICATION, DETECTION, random_shots
from harness import JobInThisProcess, build, decided, judged, once_before, validate

from flows import stages
from shardsmith.io.stores import disk
from shardsmith.prepare import digests

pytestmark = pytest.mark.slow
SEEDS = range(int(os.environ.get("SHARDSMITH_EDIT_SEEDS", "1")))


@pytest.fixture
def opened(voc, monkeypatch):
    """The source files that are really opened, whatever a summary says."""
    paths = set()

    def noting(path, *arguments):
        if path.startswith(f"{voc.root}/"):
            paths.add(path.removeprefix(f"{voc.root}/"))
        return open(path, *arguments)

    monkeypatch.setattr(disk, "open", noting, raising=False)
    return paths


@pytest.mark.parametrize("seed", SEEDS)
def test_incremental_build_equals_clean_build(tmp_path, seed):
    rng = random.Random(seed)
    editor = Editor(tmp_path, rng)
    before, reused = build(editor.voc.root, **editor.settings), 0
    for night, edit in enumerate(rng.sample(EDITS, len(EDITS))):
        getattr(editor, edit)()
        built, clean = editor.build_twice(tmp_path, night)
        assert built.files == clean.files, edit
        assert built.files != before.files, edit
        before, reused = built, reused + built.summary["work"]["shards_reused"]
    assert reused


@pytest.mark.parametrize("name", DETECTION | CLASSIFICATION)
def test_every_format_reads_the_same_from_the_cache(tmp_path, name):
    def verdicts(found):
        bare = [
            (one.id, one.splits, one.facts, one.findings, [(it.label, it.box) for it in one.objects])
            for one in found.samples
        ]
        return sorted(bare, key=lambda one: one[0]), found.findings

    raw, shots = Folder(tmp_path / "raw"), random_shots(name, 0)
    for night in range(1, 3):
        export = tmp_path / f"export{night}"
        (DETECTION | CLASSIFICATION)[name](Folder(export), shots)
        # Only the files that differ are touched, as by rsync.
        wanted = {file.relative_to(export): file.read_bytes() for file in export.rglob("*") if file.is_file()}
        for file in [file for file in raw.root.rglob("*") if file.is_file()]:
            if wanted.get(file.relative_to(raw.root)) != file.read_bytes():
                file.unlink()
        for path in (path for path in wanted if not (raw.root / path).exists()):
            raw.put(path, wanted[path])
        assert verdicts(decided(raw.root)) == verdicts(judged(raw.root, out=tmp_path / "clean"))
        other = random_shots(name, night)[0]
        shots = [shots[0]._replace(size=other.size, objects=other.objects), *shots[1:]]
    assert decided(raw.root).files_opened == 0


def test_one_edit_and_ten_new_samples_among_a_thousand_open_about_21_files(voc, opened):
    first = build(filled(voc, 1000).root, output=SMALL_SHARDS)
    assert first.summary["work"] == {"source_files_opened": 2000, "shards_written": 16, "shards_reused": 0}
    voc.add("n0500", [thing(box=(1, 2, 30, 40))], image=None)
    new = [f"new{number}" for number in range(10)]
    for stem in new:
        voc.add(stem)
    opened.clear()
    built = build(voc.root, output=SMALL_SHARDS)
    edited = {"Annotations/n0500.xml", *(f"Annotations/{x}.xml" for x in new), *(f"JPEGImages/{x}.jpg" for x in new)}
    assert edited <= opened
    assert built.summary["work"]["source_files_opened"] == len(opened) <= 22  # Detection looks at one more.
    same = [name for name in built.shards if built.shards[name] == first.shards[name]]
    assert built.summary["work"]["shards_reused"] == len(same) == 16 - built.summary["work"]["shards_written"] > 0
    assert all((built.folder / name).samefile(first.folder / name) for name in same)
    assert {key: built.summary["changes"][key] for key in ("added", "changed")} == {"added": 10, "changed": 1}


def test_unchanged_night_starts_no_job_and_opens_no_file(voc, out, opened, monkeypatch):
    classes = Folder(out.parent).put("classes.txt", "fox\n")
    first = build(voc.add("a").add("b").root, labels={"classes": str(classes)})
    opened.clear()
    shutil.rmtree(out / "cache")
    classes.write_text("fox\r\n")
    idle = {"gates": {"max_shrink": 0}, "runner": {"timeout": "1h"}, "schedule": {"cron": "0 2 * * *"}}
    with monkeypatch.context() as patch:
        patch.setattr(JobInThisProcess, "__init__", None)
        night = build(voc.root, labels={"classes": str(classes)}, **idle)
    assert (night.status, night.version, night.summary["splits"]) == ("unchanged", first.version, {"train": 2})
    assert (night.summary["work"]["source_files_opened"], opened) == (0, set())
    assert list((out / "versions").iterdir()) == [first.folder]

    classes.write_text("fox\nowl\n")
    assert build(voc.root, labels={"classes": str(classes)}).classes == {"fox": 1, "owl": 2}
    full = build(voc.root, labels={"classes": str(classes)}, full=True)
    assert full.summary["work"] == {"source_files_opened": 4, "shards_written": 1, "shards_reused": 0}


@pytest.mark.parametrize("edited", ["report/page.py", "moved/elsewhere.py"])
def test_upgrade_trusts_no_cached_result_and_publishes_nothing_if_none_differs(
    voc, opened, tmp_path, monkeypatch, request, edited
):
    first = build(voc.add("a").add("b").root)
    core = Folder(shutil.copytree(digests._CORE, tmp_path / "upgrade", ignore=shutil.ignore_patterns("*.pyc")))
    core.put(edited, "NEW = 1\n")
    monkeypatch.setattr(digests, "_CORE", core.root)
    digests.code_digest.cache_clear()
    request.addfinalizer(digests.code_digest.cache_clear)
    opened.clear()
    assert (build(voc.root).version, len(opened)) == (first.version, 4)
    examples = build(voc.add("c").root).summary["changes"]["examples"]
    assert [(one["kind"], one["sample_id"]) for one in examples] == [("added", "main/JPEGImages/c.jpg")]


def test_stray_or_touched_file_publishes_nothing_and_is_looked_at_once(voc, out, monkeypatch):
    first = build(voc.add("a").add("b").root)
    voc.add("a").put("notes.md", "Remember the owls.")
    assert (build(voc.root).status, list((out / "versions").iterdir())) == ("unchanged", [first.folder])
    with monkeypatch.context() as patch:
        patch.setattr(JobInThisProcess, "__init__", None)
        assert build(voc.root).status == "unchanged"
    found = build(voc.add("c", xml=None).root)  # No record differs, but there is a new finding.
    assert (found.status, found.summary["content_digest"]) == ("published", first.summary["content_digest"])


def test_build_with_the_same_results_mends_a_shard_that_was_overwritten(voc, out):
    [shard] = build(voc.add("a").root).folder.glob("*.tfrecord")
    shard.write_bytes(shard.read_bytes()[::-1])
    assert (build(voc.add("a").root).status, validate(out).problems) == ("published", [])


def test_link_turned_to_a_file_of_the_same_size_and_times_is_seen(voc, monkeypatch):
    monkeypatch.setattr(disk, "_stamp", lambda status: f"{status.st_size}-")  # As if written in one tick.
    link = voc.add("a", xml=None).add("b").root / "Annotations/a.xml"
    for label in ("fox", "owl"):
        target = voc.put(f"../{label}.xml", annotation("a.jpg", [thing(label)]))
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert decided(voc.root).objects["JPEGImages/a.jpg"] == [(label, SPOT)]


def test_edit_after_the_listing_is_not_cached_under_the_old_fingerprint(voc, monkeypatch):
    voc.add("a").add("b")
    once_before(monkeypatch, stages, "examine", lambda: voc.add("a", [thing("owl")], image=None))
    assert build(voc.root).records["JPEGImages/a.jpg"]["image/object/class/text"] == [b"owl"]
    assert build(voc.root).status == "unchanged"


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[200] ^= 0x20
    file.write_bytes(content)


DAMAGE = {
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "flipped": flip_a_byte,
    "other table": lambda file: pq.write_table(pa.table({"key": [1], "result": [None], "xxh3": [[]]}), file),
    "folder": lambda file: (file.unlink(), file.mkdir()),
}


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        *zip(("delta.json", "entries-*", "samples-*", "entries.content-*", "images-*"), DAMAGE, strict=True),
        ("samples.content-*", "cut"),
    ],
)
def test_damaged_cache_changes_no_result(voc, out, tmp_path, pattern, damage):
    build(filled(voc, 3).root)
    files = list((out / "cache/results").glob(f"*/{pattern}"))
    assert files
    for file in files:
        DAMAGE[damage](file)
    voc.add("n0000", [thing("fox", (1, 2, 30, 40))], image=None)
    assert build(voc.root).files == build(voc.root, tmp_path / "clean").files


def test_archive_packed_again_costs_its_edits_and_a_damaged_copy_changes_nothing(voc, out, tmp_path):
    def packed():
        with zipfile.ZipFile(tmp_path / "raw.zip", "w") as archive:
            for file in sorted(voc.root.rglob("*.*")):
                archive.write(file, file.relative_to(voc.root))
        return tmp_path / "raw.zip"

    filled(voc, 30)
    build(packed())
    voc.add("first")
    built = build(packed())
    assert built.summary["work"]["source_files_opened"] <= 3
    [pack] = (out / "cache/archives").glob("*/pack")
    pack.write_bytes(bytes(pack.stat().st_size))
    assert build(tmp_path / "raw.zip").status == "unchanged"
    assert build(tmp_path / "raw.zip", output={"seed": 1}).records == built.records


@pytest.mark.parametrize("damage", ["flipped", "cut", "lost", "no manifest"])
def test_damaged_current_version_is_replaced_by_a_sound_one(voc, out, tmp_path, damage):
    first = build(filled(voc, 70).root, output=SMALL_SHARDS)
    for shard in first.folder.glob("*.tfrecord"):
        DAMAGE.get(damage, os.unlink)(shard)
    if damage == "no manifest":
        shutil.rmtree(first.folder / "manifest")
    if damage == "flipped":  # Only reading shows it, and a night with no edit reads nothing.
        voc.add("new")
    built = build(voc.root, output=SMALL_SHARDS)
    assert (built.status, validate(out).problems) == ("published", [])
    assert built.files == build(voc.root, tmp_path / "clean", output=SMALL_SHARDS).files
