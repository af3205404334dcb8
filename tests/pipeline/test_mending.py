"""A current version that has lost files, and a catalog that contradicts it."""

import json

from harness import build, invoke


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
