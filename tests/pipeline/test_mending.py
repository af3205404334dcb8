"""A current version that has lost files or is damaged, and a catalog that contradicts it."""

import json
import os
import shutil

import pytest
from harness import build, invoke, validate

import shardsmith
from shardsmith.records import order


def test_build_mends_a_version_that_has_lost_a_file(voc):
    whole = build(voc.add("a").root)
    files = whole.files
    for pattern in ("label_map.pbtxt", "index/*", "manifest/objects/*"):
        next(whole.folder.glob(pattern)).unlink()
        whole = build(voc.root, force=False)
        assert (whole.status, whole.files) == ("published", files)
        assert "were lost or changed" in whole.summary["notes"][-1]
    assert build(voc.root).status == "unchanged"


def test_validate_names_the_cures_and_a_build_will_not_follow_a_wrong_catalog(voc, out):
    built = build(voc.add("a").root)
    (built.folder / "labels.txt").unlink()
    catalog = json.loads((out / "catalog.json").read_text())
    (out / "catalog.json").write_text(json.dumps(catalog | {"classes": [{"id": 1, "name": "owl"}]}))
    code, printed = invoke("validate", out)
    assert (code, "class id 1 is 'owl' there, but 'fox'" in printed) == (1, True)
    assert "Restore catalog.json" in printed
    assert "shardsmith build" in printed
    assert "A build would change ids" in build(voc.root).error


def flip_a_bit(file):
    """As a disk does: the size and the time stay."""
    before, content = file.stat(), bytearray(file.read_bytes())
    content[2 * len(content) // 3] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def read_all(out):
    with pytest.raises(shardsmith.DataError, match="The next `shardsmith build`"):
        list(shardsmith.open(out).samples("train"))


@pytest.mark.parametrize(
    ("pattern", "find"),
    [
        ("train-*", lambda out: invoke("validate", out)),
        ("train-*", lambda out: invoke("export", out, "--format", "yolo", "--to", out.with_name("yolo"))),
        ("train-*", read_all),
        ("index/train-*", lambda out: invoke("validate", out)),
    ],
)
def test_damage_that_anyone_has_found_is_mended_by_the_next_build(voc, out, pattern, find):
    first = build(voc.add("a").add("b").add("c").split("train", "a", "b").split("val", "c").root)
    files = first.files
    flip_a_bit(next(first.folder.glob(pattern)))
    find(out)
    shutil.rmtree(out / "cache")
    mended = build(voc.root, force=False)
    assert (mended.status, mended.files, "were mended" in mended.summary["notes"][-1]) == ("published", files, True)
    assert build(voc.root).status == "unchanged"


def test_damage_found_in_an_older_version_is_mended_where_the_current_one_shares_the_shard(voc, out, monkeypatch):
    monkeypatch.setattr(order, "LEAST_APPENDED_BYTES", 1)
    for number in range(20):
        voc.add(f"n{number}")
    first = build(voc.root)
    build(voc.add("appended").root)
    flip_a_bit(next(first.folder.glob("train-*")))
    assert invoke("validate", first.folder)[0] == 1
    assert (build(voc.add("later").root).status, validate(out).problems) == ("published", [])
