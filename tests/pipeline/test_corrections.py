"""Corrections in a build: how a line finds its object, what becomes of one that no longer fits, and the gates."""

import json
import shutil

import pytest
from drawing import SPOT, annotation, photo, saved, scene, thing
from harness import build, decided, invoke, judged
from masking import CORNER, TWO, add, grey, ids, mask_of
from mending import AS_DRAWN, FOX, OWL, Project, digest

from shardsmith.errors import ConfigError
from shardsmith.examine import groups

MOVED, NEW = (10, 14, 44, 40), (2, 44, 30, 62)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def outcome(project, **settings):
    """The objects of the one sample, and what has become of each line."""
    found = judged(project.root, **project.settings, **settings)
    [sample] = found.samples
    return sorted(next(iter(found.objects.values()), [])), [one["outcome"] for one in json.loads(sample.corrections)]


def test_corrections_survive_names_order_format_and_scaling(project):
    project.settings["splits"] = {"train": 0.5, "val": 0.5}
    before = project.draw("abcdefgh").build()
    project.correct("a", "relabel", object=FOX, label="owl").correct("b", "move", object=FOX, box=MOVED)
    project.correct("c", "remove", object=FOX).correct("d", "add", label="fox", box=NEW, note="half hidden")
    built = project.build()
    wanted = {
        "a": [("owl", SPOT)],
        "b": [("fox", MOVED)],
        "c": [],
        "d": [("fox", NEW), ("fox", SPOT)],
        "e": AS_DRAWN[:1],
    }
    wanted = {name: [*objects, ("owl", OWL)] for name, objects in wanted.items()}
    assert {name: project.objects(name) for name in wanted} == wanted
    assert (built.placed, built.summary["corrections"]) == (before.placed, {"applied": 4, "done": 0, "stale": 0})
    marks = {row["sample_id"][-5]: row["correction"] for row in built.table("objects") if row["correction"]}
    assert marks == {"a": "relabel", "b": "move", "c": "remove", "d": "add"}
    assert invoke("diff", project.out)[1].count("by a correction") == 4
    assert project.correct("e", "note", note="fine").build().status == "unchanged"

    shutil.rmtree(project.root)
    for name in "abcdefgh":  # YOLO, with other names, the objects the other way round, and rounded fractions.
        project.put(f"images/new-{name}.jpg", photo(name))
        project.put(f"labels/new-{name}.txt", "1 0.729 0.5 0.417 0.875\n0 0.25 0.375 0.333 0.375\n")
    project.put("classes.txt", "fox\nowl\n")
    built = project.build(output={"max_side": 48}, source={"format": "yolo"})
    halved = {name: [(label, tuple(edge / 2 for edge in box)) for label, box in own] for name, own in wanted.items()}
    assert {name: project.objects(f"images/new-{name}.jpg") for name in wanted} == halved
    assert built.placed == {f"new-{name}": split for name, split in before.placed.items()}


def test_new_line_has_only_its_own_sample_checked_again(project, monkeypatch):
    project.draw("abcdef").correct("a", "remove", object=FOX).build()
    checked, original = [], groups.check_samples
    monkeypatch.setattr(groups, "check_samples", lambda batch, *rest: checked.extend(batch) or original(batch, *rest))
    project.correct("b", "remove", object=FOX).build()
    assert [sample.filename for _, sample in checked] == ["JPEGImages/b.jpg"]


def test_incremental_build_with_changing_corrections_equals_a_clean_one(project, tmp_path):
    project.draw("abcdef").correct("a", "remove", object=FOX).correct(
        "b", "remove", object={"label": "fox", "box": NEW}
    )
    project.build()
    project.file.write_text("\n" + project.file.read_text().partition("\n")[2])
    built = project.correct("c", "exclude").build()
    assert project.objects("a") == AS_DRAWN
    assert built.files == build(project.root, tmp_path / "clean", **project.settings).files


@pytest.mark.parametrize(
    ("source", "lines", "objects", "outcomes"),
    [
        ([("owl", SPOT)], [("relabel", {"object": FOX, "label": "owl"})], [("owl", SPOT)], ["done"]),
        ([("fox", MOVED)], [("move", {"object": FOX, "box": MOVED})], [("fox", MOVED)], ["done"]),
        ([("owl", OWL)], [("remove", {"object": FOX})], [("owl", OWL)], ["done"]),
        ([("fox", OWL)], [("remove", {"object": FOX, "count": 2})], [("fox", OWL)], ["done"]),
        ([("fox", (3, 44, 30, 62))], [("add", {"label": "fox", "box": NEW})], [("fox", (3, 44, 30, 62))], ["done"]),
        (
            [("owl", NEW)],
            [("relabel", {"object": FOX, "label": "owl"}), ("move", {"object": FOX | {"label": "owl"}, "box": NEW})],
            [("owl", NEW)],
            ["done", "done"],
        ),
        (
            [("fox", NEW)],
            [("add", {"label": "fox", "box": NEW, "count": 1}), ("remove", {"object": FOX, "count": 2})],
            [("fox", NEW)],
            ["done", "done"],
        ),
        (
            [("owl", SPOT)],
            [("add", FOX), ("relabel", {"object": FOX, "label": "owl"})],
            [("owl", SPOT)],
            ["done", "done"],
        ),
        (
            [("fox", SPOT), ("owl", SPOT)],
            [("relabel", {"object": FOX, "label": "owl"}), ("remove", {"object": FOX | {"label": "owl"}})],
            [("owl", SPOT)],
            ["applied", "applied"],
        ),
        ([("fox", SPOT)], [("remove", {"object": {"label": "fxo"}})], [("fox", SPOT)], ["stale"]),
        ([("fox", MOVED)], [("remove", {"object": FOX, "count": 2})], [("fox", MOVED)], ["stale"]),
        # The source has moved the object, or has given it another class.
        ([("fox", MOVED)], [("relabel", {"object": FOX, "label": "owl"})], [("fox", MOVED)], ["stale"]),
        ([("fox", MOVED)], [("remove", {"object": FOX})], [("fox", MOVED)], ["stale"]),
        ([("bat", SPOT)], [("remove", {"object": FOX})], [("bat", SPOT)], ["stale"]),
        ([("fox", MOVED)], [("add", {"label": "fox", "box": SPOT, "count": 0})], [("fox", MOVED)], ["stale"]),
        # Of two that were nearly the same, the source has removed the wrong one. The other must stay.
        ([("fox", (9, 12, 40, 36))], [("remove", {"object": FOX, "count": 2})], [("fox", (9, 12, 40, 36))], ["stale"]),
        (
            [("fox", (9, 12, 40, 36)), ("fox", SPOT)],
            [("remove", {"object": FOX})],
            [("fox", (9, 12, 40, 36))],
            ["applied"],
        ),
        ([("fox", SPOT), ("fox", SPOT)], [("remove", {"object": FOX})], [], ["applied"]),
        (
            [("fox", SPOT), ("fox", OWL)],
            [("remove", {"object": {"label": "fox"}})],
            [("fox", SPOT), ("fox", OWL)],
            ["stale"],
        ),
        (
            [("fox", MOVED)],
            [("add", {"label": "fox", "box": SPOT, "count": 1})],
            [("fox", SPOT), ("fox", MOVED)],
            ["applied"],
        ),
        (
            [("fox", ("?", 1, 2, 3))],
            [("move", {"object": {"label": "fox"}, "box": SPOT})],
            [("fox", SPOT)],
            ["applied"],
        ),
    ],
)
def test_line_is_applied_done_or_stale(project, source, lines, objects, outcomes):
    project.draw("a", source)
    for action, rest in lines:
        project.correct("a", action, **rest)
    assert outcome(project) == (objects, outcomes)


def test_correction_comes_before_the_rules_and_follows_the_config(project):
    project.draw("a", [("fxo", SPOT), ("owl", OWL)]).correct("a", "relabel", object=FOX | {"label": "fxo"}, label="fox")
    assert outcome(project, labels={"classes": ["fox", "owl"]})[0] == AS_DRAWN
    assert outcome(project, labels={"rename": {"fox": "vixen"}})[0] == [("owl", OWL), ("vixen", SPOT)]
    assert outcome(project, source={"rename": {"fox": "vixen"}})[0] == [("owl", OWL), ("vixen", SPOT)]
    assert outcome(project, labels={"ignore": ["fox"]})[0] == [("owl", OWL)]


def test_line_is_in_pixels_of_the_image_after_it_is_turned_and_its_boxes_are_rescaled(project):
    image = saved(scene("a").rotate(90, expand=True), orientation=6)
    project.add("a", [thing(box=(16, 24, 80, 72)), thing("owl", (100, 8, 180, 120))], image=image, size=(192, 128))
    [sample] = judged(project.root).samples
    project.correct("a", "move", image=sample.facts.sha256, object=FOX, box=MOVED)
    assert outcome(project, source={"on_size_mismatch": "rescale"})[0] == [("fox", MOVED), ("owl", OWL)]


def test_stale_line_is_named_by_its_present_number(project):
    project.draw("ab").correct("a", "remove", object={"label": "fox", "box": NEW}).correct(
        "z", "add", label="fox", box=NEW
    )
    project.correct("y", "exclude").build()
    project.file.write_text("\n" + project.file.read_text())
    built = project.build()
    found = {(row["file"], row["location"], row["sample_id"]) for row in built.table("findings")}
    assert found == {("fixes.jsonl", "2", "main/JPEGImages/a.jpg"), ("fixes.jsonl", "3", None)}
    assert built.summary["corrections"] == {"applied": 0, "done": 1, "stale": 2}
    assert project.build(rules={"correction-stale": "fail"}).status == "refused"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"action": "relabel"', "not one whole JSON object"),
        ("<<<<<<< HEAD", "not one whole JSON object"),
        ({"action": "delete"}, "the actions are relabel, move"),
        ({"action": "relabel", "object": FOX, "lable": "owl"}, "unknown field `lable`"),
        ({"action": "relabel", "object": FOX, "label": "owl", "box": NEW}, "takes no `box`"),
        ({"action": "add", "label": "fox", "box": [30, 30, 10, 10]}, "xmin, ymin, xmax and ymax"),
        ({"action": "exclude", "image": "a.jpg"}, "SHA-256"),
        ({"action": "accept", "rule": "box-tinny"}, "the nearest is box-tiny"),
        ({"action": "relabel", "object": FOX, "label": "Owl"}, "the nearest is 'owl'"),
    ],
)
def test_broken_line_stops_the_build_with_its_place(project, line, cause):
    project.draw("a").correct("a", "note", note="first")
    text = line if isinstance(line, str) else json.dumps({"image": digest("a"), **line})
    project.file.write_text(project.file.read_text() + text)
    with pytest.raises(ConfigError, match=f"fixes.jsonl:2: .*{cause}"):
        decided(project.root, **project.settings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_windows_saves_it_inside_the_source_is_read_and_is_no_source_file(project, encoding):
    line = json.dumps({"image": digest("a").upper(), "action": "remove", "object": FOX})
    project.settings["corrections"] = str(project.draw("a").put("metadata.jsonl", f"\r\n {line} \r\n".encode(encoding)))
    assert outcome(project) == ([("owl", OWL)], ["applied"])


def test_missing_file_stops_the_build(project):
    project.draw("a").file.unlink()
    assert invoke("build", project.config, "--no-prefect")[0] == 2


def test_gates_take_corrections_as_intended_but_not_in_a_frozen_split_or_when_lines_go_stale(project):
    names = [f"n{number}" for number in range(30)]
    project.draw(names).split("train", *names[:24]).split("test", *names[24:]).build()
    for name in names[:12]:
        project.correct(name, "relabel", object=FOX, label="bat").correct(name, "remove", object={"label": "owl"})
    for name in names[12:20]:
        project.correct(name, "exclude")
    built = project.build(freeze=["test"])
    assert (built.status, built.summary["splits"]) == ("published", {"train": 16, "test": 6})
    project.draw(names[:12], [("fox", NEW), ("owl", OWL)])
    assert "max_changed" in project.build(freeze=["test"]).failed
    project.draw(names[:12], [("bat", SPOT)])
    assert project.build(freeze=["test"]).summary["corrections"] == {"applied": 8, "done": 24, "stale": 0}
    assert project.correct("n29", "remove", object=FOX).build(freeze=["test"]).failed == {"freeze"}


def test_accept_silences_one_finding_and_hides_no_fault_that_withholds(project):
    tiny = [("fox", (8, 12, 9, 36)), ("fox", (20, 12, 21, 36))]
    project.draw("ab", tiny).draw("c", [("bat", SPOT)]).add("copy", image=photo("d")).draw("d")
    project.correct("a", "accept", rule="box-tiny", object={"label": "fox", "box": tiny[0][1]})
    project.correct("b", "accept", rule="box-tiny").correct("c", "accept", rule="label-unknown")
    project.correct("d", "accept", rule="duplicate-image")
    built = project.build(force=True, labels={"classes": ["fox", "owl"]}, rules={"box-tiny": "quarantine"})
    assert [built.outcomes[f"JPEGImages/{name}.jpg"] for name in "abcd"] == [
        ("quarantined", "box-tiny"),
        ("written",),
        ("quarantined", "correction-stale", "label-unknown"),
        ("written",),
    ]


def test_added_object_does_not_make_its_source_label_that_class(project, tmp_path):
    project.draw("ab", [("fox", SPOT)]).correct("a", "add", label="owl", box=OWL)
    (tmp_path / "other").mkdir()
    other = Project(tmp_path / "other").draw("cd", [("owl", OWL)])
    built = project.build(sources=[{"path": str(project.root)}, {"path": str(other.root), "name": "other"}])
    assert [one["labelled"] for one in built.summary["sources"]] == [["fox"], ["owl"]]


def test_labels_of_whole_images_and_captions_are_corrected(project):
    for name in "abc":
        project.put(f"{'fox' if name < 'c' else 'owl'}/{name}.jpg", photo(name))
    project.correct("a", "relabel", label="owl").correct("b", "remove", object={"label": "fox"})
    assert judged(project.root, **project.settings).objects == {
        "fox/a.jpg": ["owl"],
        "fox/b.jpg": ["fox"],
        "owl/c.jpg": ["owl"],
    }
    shutil.rmtree(project.root)
    project.file.write_text("")
    project.put("a.jpg", photo("a")), project.put("a.txt", "A dog sits in the reeds.\nIt is a picture of nothing much.")
    project.correct("a", "relabel", object={"text": "A dog sits in the reeds."}, text="A fox sits in the reeds.")
    project.correct("a", "remove", object={"text": "It is a picture of nothing much."}).correct(
        "a", "add", text="Dusk."
    )
    assert project.build().records["a.jpg"]["image/captions"] == [b"A fox sits in the reeds.", b"Dusk."]


def test_class_mask_is_corrected_as_a_whole_class_or_in_an_outline(project):
    project.put("classes.txt", "background\nfox\nowl\n")
    for name in "abc":
        add(project, name, grey(TWO))
    project.build()
    project.correct("a", "relabel", object={"label": "fox"}, label="owl")
    project.correct("b", "relabel", object={"label": "background"}, label="fox", outline=[[0, 0, 20, 0, 20, 20, 0, 20]])
    records = project.build().records
    expected = [ids((2, SPOT), (2, CORNER)), ids((1, (0, 0, 20, 20)), (1, SPOT), (2, CORNER)), TWO]
    assert [mask_of(records[f"images/{name}.jpg"]).tolist() for name in "abc"] == [one.tolist() for one in expected]


def test_old_lines_hide_no_swap_from_the_gates_and_lost_lines_are_seen(project):
    names = [f"n{number}" for number in range(30)]
    project.draw(names)
    for name in names:
        project.correct(name, "accept", object=FOX).correct(name, "add", label="bat", box=NEW)
    project.build()
    assert "max_changed" in project.draw(names, [("fox", OWL), ("owl", SPOT)]).build().failed
    project.draw(names).file.write_text("")
    assert {"max_changed", "max_object_loss"} <= project.build().failed


def test_line_that_misses_the_written_copy_is_stale(project):
    project.draw("ab").add("leak", [thing(box=MOVED)], image=photo("a")).split("val", "a").split("train", "b", "leak")
    built = project.correct("a", "remove", object={"label": "fox", "box": MOVED}).build(force=True)
    assert built.outcomes["JPEGImages/a.jpg"] == ("written", "correction-stale")


def test_relabel_lets_in_an_image_of_an_ignored_class(project):
    for name, folder in zip("abc", ("junk", "junk", "owl"), strict=True):
        project.put(f"{folder}/{name}.jpg", photo(name))
    assert list(project.build(labels={"ignore": ["junk"]}).placed) == ["c"]
    project.correct("a", "relabel", sample_id="main/junk/a.jpg", object={"label": "junk"}, label="owl")
    assert project.build(labels={"ignore": ["junk"]}).members("train") == ["a", "c"]


def test_accept_tells_objects_on_one_line_apart(project):
    tiny = [thing(box=(left, 12, left + 1, 36)) for left in (8, 20)]
    project.add("a", image=photo("a"), xml=annotation("a.jpg", tiny).replace("\n", ""))
    project.correct("a", "accept", object={"label": "fox", "box": (8, 12, 9, 36)})
    assert (
        judged(project.root, **project.settings).message("JPEGImages/a.jpg")
        == "'fox' at (20, 12, 21, 36) is 1x24 pixels"
    )
