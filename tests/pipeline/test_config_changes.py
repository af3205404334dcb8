"""A change of config excuses the samples and labels that it touches from the gates, and no others."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from drawing import Folder, Voc, photo, thing
from harness import build, invoke_json
from masking import TWO, add, grey

pytestmark = pytest.mark.slow

COUNT, VAL, GULLS = 40, range(37, 40), (2, 3, 4, 5)
SHARES = {"train": 0.5, "dev": 0.5}
FIRST = [f"main/JPEGImages/n{number}.jpg" for number in range(20, 30)]
OTHER = {"name": "other", "path": "other"}
MAIN = {"path": "raw"}


def draw(root, numbers=range(COUNT), common="cat", rare="dog", gull="gull"):
    """Mostly cats. Every fourth image also has a bat, and images 30 to 35 have nothing else."""
    voc = Voc(root / "raw")
    for number in numbers:
        things = [thing(gull if number in GULLS else rare if number % 10 == 9 else common)] * (not 30 <= number < 36)
        things += [thing("bat", (50, 4, 90, 60))] * (number % 4 == 0 or not things)
        voc.add(f"n{number}", things * (1 + (10 <= number < 18)))
    return voc


def remove(root, numbers):
    for file in (file for number in numbers for file in (root / "raw").glob(f"*/n{number}.*")):
        file.unlink()


def run(root, command="build", *flags, **settings):
    (root / "dataset.yaml").write_text(json.dumps({"out": "out", "sources": [MAIN], **settings}))
    return invoke_json(command, root / "dataset.yaml", *["--no-prefect"] * (command == "build"), *flags)


def failed(summary):
    return [gate["name"] for gate in summary["gates"] if not gate["passed"]]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    root = tmp_path_factory.mktemp("changes")
    draw(root).split("train", *(f"n{n}" for n in range(VAL[0]))).split("val", *(f"n{n}" for n in VAL))
    for number in range(20):
        Voc(root / "other").add(f"m{number}", [thing("bat")])
    (root / "few.txt").write_text(FIRST[0])
    (root / "many.txt").write_text("\n".join(FIRST))
    return root


@pytest.fixture
def root(drawn, tmp_path):
    return shutil.copytree(drawn, tmp_path / "night")


DIGESTS = [hashlib.sha256(photo(f"JPEGImages/n{number}")).hexdigest() for number in range(20, 30)]
CHANGES = {
    "exclude": ({"exclude": FIRST[:1]}, {"exclude": FIRST}),
    "file of exclusions": ({"exclude": "few.txt"}, {"exclude": "many.txt"}),
    "digests": ({}, {"exclude": DIGESTS}),
    "keep": ({"labels": {"keep": ["cat", "dog", "gull"]}}, {}),
    "drop_empty": ({"labels": {"ignore": ["bat"]}}, {"labels": {"ignore": ["bat"], "drop_empty": True}}),
    "keep and drop_empty": ({"labels": {"keep": ["cat", "dog", "gull"], "drop_empty": True}}, {}),
    "rename": ({"labels": {"rename": {"bat": "moth"}}}, {}),
    "merge": ({"labels": {"rename": {"bat": "dog"}}}, {}),
    "source's rename": ({}, {"sources": [MAIN | {"rename": {"Bat": "moth"}}]}),
    "source's ignore": ({"sources": [MAIN | {"ignore": ["bat"]}]}, {}),
    "resplit": ({}, {"sources": [MAIN | {"resplit": True}], "splits": SHARES}),
    "split": ({}, {"sources": [MAIN | {"split": "test"}]}),
    "another source's splits": (
        {"sources": [MAIN, OTHER], "splits": {"train": 0.5, "val": 0.5}},
        {"sources": [MAIN, OTHER], "splits": SHARES, "stratify": True, "split_group": "m1"},
    ),
    "added source": ({}, {"sources": [MAIN, OTHER]}),
    "renamed source": ({}, {"sources": [MAIN | {"name": "field"}]}),
    "rules": ({}, {"rules": {"box-duplicate": "keep"}}),
    "quarantine": ({}, {"rules": {"box-duplicate": "quarantine"}, "gates": {"max_quarantined": 0.5}}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_change_and_its_reverse_publish_sound_data_and_hide_no_fault(root, drawn, change):
    before, after = CHANGES[change]
    run(root, **before)
    remove(root, VAL)
    draw(root, range(VAL[0]), common="dog", rare="cat")
    faulty = run(root, "check", **after)
    [shrink] = [gate for gate in faulty["gates"] if gate["name"] == "max_shrink"]
    assert (shrink["measured"], "val" in shrink["message"]) == (1, True)
    assert {"max_class_drift", "max_changed"} <= set(failed(faulty))
    shutil.copytree(drawn / "raw", root / "raw", dirs_exist_ok=True)
    for command, settings in (("build", after), ("check", before)):
        sound = run(root, command, "--allow", "max_moved", *["--redeal"] * ("splits" in settings), **settings)
        assert (sound["error"], [gate["measured"] for gate in sound["gates"][5:]]) == (None, [0] * 6)
        assert "max_moved" not in failed(sound) or change in ("resplit", "split")


def test_check_and_build_both_refuse_a_lost_class_under_a_new_config(root):
    run(root)
    draw(root, GULLS, gull="cat")
    checked, built = (run(root, command, exclude=FIRST, labels={"ignore": ["bat"]}) for command in ("check", "build"))
    assert (checked["gates"], "No object is left of 'gull'" in built["error"]) == (built["gates"], True)


@pytest.mark.parametrize("exclude", [FIRST, DIGESTS, [f"Annotations/n{number}.xml" for number in range(20, 30)]])
def test_sample_may_be_excluded_and_deleted_on_one_night(root, exclude):
    run(root)
    remove(root, range(20, 30))
    assert "max_shrink" in failed(run(root))
    assert run(root, exclude=exclude)["status"] == "published"


def test_samples_that_return_hide_no_loss_and_bring_no_typo(root):
    draw(root, [20], common="heron")
    run(root, exclude=FIRST)
    assert run(root, "check")["status"] == "passed"
    draw(root, [0], common="cta")
    remove(root, range(10, 20))
    assert failed(run(root)) == ["max_shrink", "max_object_loss", "max_new_classes", "max_class_drift"]


def test_images_that_turn_into_an_excluded_placeholder_are_a_loss(root):
    run(root)
    for number in range(10):
        Voc(root / "raw").put(f"JPEGImages/n{number}.jpg", photo("not available"))
    assert "max_shrink" in failed(run(root, exclude=[hashlib.sha256(photo("not available")).hexdigest()]))


def test_source_that_is_renamed_and_moved_is_known_by_its_images(root):
    run(root)
    remove(root, VAL)
    (root / "raw").rename(root / "moved")
    assert "No record is left in val" in run(root, sources=[{"name": "field", "path": "moved"}])["error"]


def test_renamed_source_does_not_publish_what_exclude_names_under_its_old_name(root):
    run(root, exclude=FIRST)
    renamed = {"sources": [MAIN | {"name": "field"}]}
    assert "Begin its entries with field/" in run(root, exclude=FIRST, **renamed)["error"]
    assert run(root, exclude=[entry.replace("main", "field") for entry in FIRST], **renamed)["status"] == "published"


def test_trial_is_compared_on_its_own_samples(root):
    assert [run(root, limit=limit)["status"] for limit in (20, 3, 20)] == ["published"] * 3
    draw(root, common="dog", rare="cat")
    assert all("max_class_drift" in failed(run(root, **limit)) for limit in ({"limit": 20}, {"limit": 30}, {}))
    assert run(draw(root).root.parent)["status"] == "published"


def test_removed_rename_keeps_the_id_whether_or_not_the_source_has_followed_it(root):
    def ids(**rename):
        built = run(root, labels={"rename": rename})
        assert built["status"] == "published", built["error"]
        return [one["name"] for one in built["classes"]]

    assert ids(dog="wolf") == ["bat", "cat", "gull", "wolf"]
    assert ids(dog="hound") == ["bat", "cat", "gull", "hound"]
    assert (ids(), ids(dog="wolf")[3]) == (["bat", "cat", "gull", "dog"], "wolf")
    remove(draw(root, rare="wolf").root.parent, [9])
    assert ids() == ["bat", "cat", "gull", "wolf"]


def test_damaged_manifest_excuses_nothing_and_blocks_nothing(root):
    for file in Path(run(root)["path"]).glob("manifest/objects/*"):
        file.write_bytes(b"")
    assert "max_shrink" in failed(run(root, exclude=FIRST))
    assert run(root, exclude=FIRST[:1])["status"] == "published"


def test_classes_of_images_may_be_ignored_merged_and_parted_again(tmp_path):
    raw = Folder(tmp_path / "raw")
    for name in (f"{label}/{number}.jpg" for label in ("fox", "owl", "bat") for number in range(4)):
        raw.put(name, photo(name))
    for labels in ({"keep": ["fox"]}, {}, {"ignore": ["Owl"]}, {"rename": {"owl": "bat"}}, {}):
        assert build(raw.root, force=False, labels=labels).status == "published"
    shutil.rmtree(raw.root / "bat")
    assert "No object is left of 'bat'" in build(raw.root, force=False, labels={"ignore": ["owl"]}).error


def test_classes_of_masks_may_be_ignored_merged_and_parted_again(tmp_path):
    add(raw := Folder(tmp_path / "raw"), "a", grey(TWO))
    raw.put("classes.txt", "background\nfox\nowl\n")
    merged, emptied = {"rename": {"owl": "fox"}}, {"keep": ["owl"], "drop_empty": True}
    for labels in (merged, {}, merged, {"ignore": ["owl"]}, emptied, {}):
        assert build(raw.root, force=False, labels=labels).error is None


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_version_of_an_earlier_release_is_compared_under_a_new_config(tmp_path, stored):
    root = shutil.copytree(Path(__file__).parents[1] / stored, tmp_path / "night")
    settings = {"gates": {"max_quarantined": 0.5}, "labels": {"rename": {"owl": "bird"}}}
    settings["exclude"] = ["JPEGImages/later.jpg"]
    assert run(root, "check", **settings)["error"] is None
    (root / "raw/ImageSets/Main/val.txt").unlink()
    assert "No record is left in val" in run(root, **settings)["error"]


def test_source_with_a_new_name_and_other_paths_is_known_by_its_images(tmp_path):
    draw(tmp_path / "january")
    run(tmp_path, sources=[{"name": "january", "path": "january"}])
    (draw(tmp_path / "february", range(20)).root).rename(tmp_path / "february/export")
    assert "max_shrink" in failed(run(tmp_path, sources=[{"name": "february", "path": "february"}]))
