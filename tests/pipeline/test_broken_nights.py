"""A broken file is nobody's copy. It keeps its split, or gets its first one when it is mended."""

import hashlib
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from drawing import photo, saved, scene
from harness import build

pytestmark = pytest.mark.slow

PLACEHOLDER, ERROR_PAGE = photo("not available"), b"<html>403 Forbidden</html>"
SETTINGS = {
    "splits": {"train": 0.5, "val": 0.25, "test": 0.25},
    "exclude": [hashlib.sha256(PLACEHOLDER).hexdigest()],
    "limits": {"image_megapixels": 0.01, "image_bytes": 30_000},
}
FAULTS = [
    *(lambda file, content=content: file.write_bytes(content) for content in (b"", ERROR_PAGE, PLACEHOLDER)),
    lambda file: file.write_bytes(photo("any")[:300]),
    lambda file: file.write_bytes(bytes(40_000)),
    lambda file: file.write_bytes(saved(scene("large", size=(120, 120)))),
    lambda file: file.write_bytes(saved(scene("thumbnail", None, (16, 16)))),
    lambda file: file.symlink_to("nowhere"),
    lambda file: None,
]


def draw(voc, numbers=range(36), edit=""):
    for number in numbers:
        (voc.root / f"JPEGImages/n{number}.png").unlink(missing_ok=True)
        voc.add(f"n{number}", image=saved(scene(f"{number}{edit}"), "PNG"), extension="png")
    return voc.root


def spoil(voc, numbers, faults=FAULTS):
    for number in numbers:
        (file := voc.root / f"JPEGImages/n{number}.png").unlink(missing_ok=True)
        faults[number % len(faults)](file)
    return voc.root


def splits_of(built):
    return {row["filename"]: row["split"] for row in built.table("samples") if row["status"] == "written"}


@pytest.mark.parametrize("more", [{}, {"stratify": True}, {"split_group": r"^n(\d)\d"}])
def test_files_that_are_broken_for_several_nights_keep_their_splits(voc, more):
    before = splits_of(build(draw(voc), **SETTINGS, **more))
    assert len(splits_of(build(spoil(voc, range(32)), **SETTINGS, **more))) == 4
    build(spoil(voc, range(32), FAULTS[::-1]), **SETTINGS, **more)
    assert splits_of(build(draw(voc, edit="saved again"), **SETTINGS, **more)) == before


def test_file_that_arrives_broken_gets_its_first_split_when_it_is_mended(voc, tmp_path):
    clean = splits_of(build(draw(voc), tmp_path / "clean", **SETTINGS))
    broken = build(spoil(voc, range(32)), **SETTINGS)
    assert {row["split"] for row in broken.table("samples") if row["status"] != "written"} == {None}
    assert splits_of(build(draw(voc), **SETTINGS)) == clean


def test_splits_outlast_a_damaged_manifest(voc):
    first = build(draw(voc), **SETTINGS, stratify=True)
    before, files = splits_of(first), sorted(first.folder.glob("manifest/samples/*"))
    files[0].unlink()
    files[1].write_bytes(b"damaged")
    assert splits_of(build(draw(voc, edit="saved again"), **SETTINGS, stratify=True)) == before


def as_release_0_2(built):
    """Rewrites a version as that release stored it, with all the equal broken files in one split."""
    summary = json.loads((built.folder / "summary.json").read_text())
    del summary["sources"][0]["assigned"]
    (built.folder / "summary.json").write_text(json.dumps(summary))
    for file in built.folder.glob("manifest/samples/not-written-*"):
        table = pq.read_table(file)
        pq.write_table(table.set_column(3, "split", pa.array(["train"] * len(table))), file)


def test_splits_that_release_0_2_gave_to_broken_files_do_not_count(voc, tmp_path):
    clean = splits_of(build(draw(voc), tmp_path / "clean", **SETTINGS))
    for broken in (range(8), range(20), range(24)):
        as_release_0_2(build(spoil(voc, broken, FAULTS[:3]), **SETTINGS))
    draw(voc, range(8))
    assert splits_of(build(draw(voc, range(8, 36), "saved again"), **SETTINGS)) == clean
