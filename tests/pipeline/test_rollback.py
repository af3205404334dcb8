"""A rollback restores all that later builds changed in the catalog. The ids that they issued stay reserved."""

import json

import pytest
from drawing import Folder, thing
from harness import build, invoke
from masking import TWO, add, grey

GOOD = {"cat": 1, "dog": 2}


def catalog_of(out):
    return json.loads((out / "catalog.json").read_text())


def state_of(out):
    return {key: catalog_of(out)[key] for key in ("classes", "renames", "mask_values", "task", "retention")}


def roll_back(out, *version):
    assert (invoke("rollback", out, *version)[0], invoke("resume", out)[0]) == (0, 0)


def roll_back_as_release_0_2(out, version):
    catalog = catalog_of(out)
    for one in catalog["versions"]:
        del one["last_settings"]
    (out / "catalog.json").write_text(json.dumps(catalog | {"current": version}))


def all_are_valid(out):
    return all(invoke("validate", f"{out}@{one['id']}")[0] == 0 for one in catalog_of(out)["versions"])


@pytest.fixture
def good(voc):
    return build(voc.add("a", [thing("cat")]).add("b", [thing("dog")]).root)


@pytest.mark.slow
@pytest.mark.parametrize("go_back", [roll_back, roll_back_as_release_0_2])
@pytest.mark.parametrize(
    "rename",
    [{"dog": "wolf"}, {"dog": "cat"}, {"dog": "cat", "cat": "dog"}, {"dog": "wolf", "pup": "dog"}, {"pup": "cub"}],
)
def test_old_config_has_its_old_ids_after_a_rollback(good, voc, out, rename, go_back):
    build(voc.add("c", [thing("pup")]).root, labels={"rename": rename}, retention={"keep_last": 2})
    go_back(out, good.version)
    assert all_are_valid(out)
    assert "keep_last: 14" in invoke("gc", out, "--dry-run")[1]
    built = build(voc.add("c", [thing("dog")]).root, force=False)
    assert (built.status, built.classes) == ("published", GOOD)
    assert build(voc.add("d", [thing("elk")]).root).classes == GOOD | {"elk": 4}
    assert all_are_valid(out)


def test_rolling_back_several_versions_and_forward_again_restores_each_state(good, voc, out):
    assert build(voc.root, retention={"keep_last": 30}).status == "unchanged"
    states = {good.version: state_of(out)}
    for name, kept in (("wolf", 9), ("hound", 8)):
        built = build(voc.root, labels={"rename": {"dog": name}}, retention={"keep_last": kept})
        states[built.version] = state_of(out)
    for version in (*states, *reversed(states)):
        roll_back(out, version)
        assert state_of(out) == states[version]


def test_class_of_a_bad_build_is_new_until_it_is_declared_and_then_has_its_id(good, voc, out):
    build(voc.add("c", [thing("pup")]).root)
    build(voc.root, labels={"rename": {"pup": "cub"}})
    roll_back(out, good.version)
    assert (build(voc.add("c", [thing("dog")]).root).folder / "labels.txt").read_text() == "1:cat\n2:dog\n"
    assert not build(voc.add("c", [thing("pup")]).root, force=False).gate("max_new_classes")["passed"]
    assert build(voc.root, labels={"classes": ["cat", "dog", "pup"]}).classes == GOOD | {"pup": 3}


def test_class_that_is_renamed_to_a_reserved_name_keeps_its_own_id(good, voc, out):
    build(voc.add("b", [thing("wolf")]).root)
    roll_back(out)
    assert build(voc.add("b", [thing("dog")]).root, labels={"rename": {"dog": "wolf"}}).classes == {"cat": 1, "wolf": 2}
    assert [one["id"] for one in catalog_of(out)["classes"]] == [1, 2, 3]


@pytest.mark.parametrize("go_back", [roll_back, roll_back_as_release_0_2])
def test_rollback_restores_what_the_values_of_masks_mean(tmp_path, out, go_back):
    add(raw := Folder(tmp_path / "raw"), "a", grey(TWO))
    good = build(raw.root, source={"mask_values": {"0": "background", "1": "fox", "2": "owl"}})
    build(raw.root, source={"mask_values": {"0": "background", "1": "owl", "2": "fox"}})
    go_back(out, good.version)
    assert build(raw.root).shards == good.shards


def test_catalog_that_was_edited_after_a_rollback_stops_the_build(good, voc, out):
    build(voc.root, labels={"rename": {"dog": "wolf"}})
    roll_back(out)
    (out / "catalog.json").write_text((out / "catalog.json").read_text().replace('"dog"', '"elk"'))
    assert "A build would change ids" in build(voc.root).error
