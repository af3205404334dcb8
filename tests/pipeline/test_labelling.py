"""Jobs for CVAT and Label Studio, and the corrections that come back."""

import json
import shutil

import pytest
from drawing import SPOT, photo, saved, scene, thing
from harness import invoke
from labelling import SOURCES, class_masks, outlines, send, tags, take
from lxml import etree
from masking import ids, mask_of
from mending import AS_DRAWN, OWL, Project
from PIL import Image

TOOLS = ["cvat", "label-studio"]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def edit_xml(job, change):
    tree = etree.parse(job / "annotations.xml")
    change({image.get("name").rpartition("-")[0]: image for image in tree.iter("image")})
    tree.write(job / "annotations.xml")


def edit_tasks(job, change):
    tasks = json.loads((job / "tasks.json").read_text())
    change(
        {one["data"]["image"].rpartition("/")[2].rpartition("-")[0]: one["annotations"][0]["result"] for one in tasks}
    )
    (job / "project-1-at-noon.json").write_text(json.dumps(tasks))


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("source", SOURCES)
def test_untouched_job_gives_no_correction(project, source, tool):
    source(project)
    assert project.build(force=True, output={"max_side": 70}).status == "published"
    assert take(project, send(project, tool)) == []


def test_edits_in_cvat_come_back_once_and_later_ones_follow(project, tmp_path):
    project.settings |= {"output": {"max_side": 48}, "labels": {"classes": ["fox", "owl"]}}
    project.draw("abcde").draw("f", [("fxo", SPOT)]).add("cut", image=photo("cut")[:900]).build(force=True)
    (names := tmp_path / "ids.txt").write_text("".join(f"JPEGImages/{name}.jpg\n" for name in (*"abcdf", "cut")))
    job = send(project, "cvat", "--samples", names)
    assert (len(list(job.glob("images/*"))), "'fxo' is not a declared" in (job / "annotations.xml").read_text()) == (
        5,
        True,
    )

    def change(images):
        images["a"][0].set("label", "owl")
        images["b"][0].set("xbr", "22")
        images["c"].remove(images["c"][0])
        etree.SubElement(images["d"], "box", label="fox", xtl="1", ytl="22", xbr="15", ybr="31")
        images["f"][0].set("label", "fox")

    edit_xml(job, change)
    (elsewhere := tmp_path / "returned").mkdir()
    shutil.copy(job / "annotations.xml", elsewhere)
    assert sorted(one["action"] for one in take(project, elsewhere)) == ["add", "move", "relabel", "relabel", "remove"]
    assert (take(project, job), len(project.lines)) == ([], 5)
    edit_xml(job, lambda images: images["a"][0].set("ybr", "20"))
    assert len(take(project, job)) == 1
    project.build(force=True, output={})
    owl = ("owl", OWL)
    assert [project.objects(name) for name in "abcdef"] == [
        [("owl", (8, 12, 40, 40)), owl],
        [("fox", (8, 12, 44, 36)), owl],
        [owl],
        [("fox", (2, 44, 30, 62)), *AS_DRAWN],
        AS_DRAWN,
        AS_DRAWN[:1],
    ]


def test_outlines_and_masks_come_back(project):
    outlines(project)
    project.build()
    job = send(project, "cvat")

    def change(images):
        images["a"][0].set("points", "8,12;44,12;8,36")
        images["c"][0].set("left", "60")

    edit_xml(job, change)
    take(project, job)
    rows = (row for row in project.build().table("objects") if not row["dropped"])
    stored = {row["sample_id"]: (row["xmax"], json.loads(row["outline"])) for row in rows}
    assert stored["main/a.jpg"] == (44, [[8, 12, 44, 12, 8, 36]])
    assert (stored["main/c.jpg"][0], stored["main/c.jpg"][1]["counts"][:2]) == (62, [64 * 60 + 4, 30])
    assert (len(stored["main/b.jpg"][1]), take(project, job)) == (2, [])


def test_class_mask_comes_back_with_its_ignored_pixels(project):
    class_masks(project)
    project.build()
    job = send(project, "cvat", "--where", "filename LIKE '%a.jpg'")

    def change(images):
        images["a"].remove(images["a"].find("mask[@label='owl']"))
        etree.SubElement(images["a"], "polygon", label="owl", points="30,30;50,30;50,50;30,50")

    edit_xml(job, change)
    take(project, job)
    expected = ids((255, (0, 0, 96, 2)), (1, SPOT), (2, (30, 30, 50, 50)))
    assert (mask_of(project.build().records["images/a.jpg"]).tolist(), take(project, job)) == (expected.tolist(), [])


def test_label_studio_export_counts_beside_the_file_that_was_sent(project):
    tags(project)
    project.build()
    job = send(project, "label-studio")
    edit_tasks(job, lambda results: (results["a"][0]["value"].update(choices=["owl & <bat>"]), results["b"].clear()))
    code, printed = invoke("corrections", project.config, "--from", job)
    assert (code, "relabel 'fox' as 'owl & <bat>'" in printed, "needs just one label" in printed) == (0, True, True)
    assert project.build().records["fox/a.jpg"]["image/class/text"] == [b"owl & <bat>"]


def test_what_cannot_be_trusted_stops_the_import_and_adds_nothing(project):
    project.draw("ab").build()
    job = send(project, "cvat")
    sent = (job / "annotations.xml").read_bytes()
    for change, cause in (
        (lambda images: [image.remove(one) for image in images.values() for one in list(image)], "never uploaded"),
        (lambda images: images["b"].set("name", "b.jpg"), "Keep the images' names"),
        (lambda images: images["b"].set("width", "48"), "not of the size"),
        (lambda images: images["b"][0].set("xtl", "left"), "Mend that in the labelling tool"),
    ):
        (job / "annotations.xml").write_bytes(sent.replace(b'label="owl"', b'label="fox"'))
        edit_xml(job, change)
        code, printed = invoke("corrections", project.config, "--from", job)
        assert (code, cause in " ".join(printed.split()), project.lines) == (2, True, [])
    assert invoke("export", project.out, "--format", "cvat", "--to", job)[0] == 2


def test_erasure_takes_what_was_sent(project):
    project.draw("ab").build()
    send(project, "cvat")
    project.correct("a", "exclude").build()
    assert invoke("gc", project.out, "--containing", "main/JPEGImages/a.jpg")[0] == 0
    assert [json.loads(file.read_text())["sample_id"] for file in project.out.glob("assessments/sent/*.json")] == [
        "main/JPEGImages/b.jpg"
    ]


def test_labeller_may_go_back_and_a_second_job_undoes_nothing(project, tmp_path):
    project.draw("a").build()
    first = send(project, "cvat").rename(tmp_path / "first")
    second = send(project, "cvat")
    edit_xml(first, lambda images: images["a"][0].set("label", "owl"))
    edit_xml(second, lambda images: images["a"][1].set("rotation", "3"))
    assert [[(one["action"], "corners" in one) for one in take(project, job)] for job in (first, second)] == [
        [("relabel", False)],
        [("move", False)],
    ]
    edit_xml(first, lambda images: images["a"][0].set("label", "fox"))
    assert [one["label"] for one in take(project, first)] == ["fox"]


@pytest.mark.parametrize("tool", TOOLS)
def test_refused_first_build_is_sent_in_the_frame_of_its_labels(project, tool):
    outlines(project)
    project.put(
        "coco.json", (project.root / "coco.json").read_text().replace('"category_id": 1', '"category_id": 2', 1)
    )
    assert project.build(output={"max_side": 48}, rules={"label-unknown": "fail"}).status == "refused"
    job = send(project, tool)
    assert (len(list(job.glob("images/*"))), take(project, job)) == (3, [])


def test_quarantined_sample_is_sent_the_way_up_and_at_the_size_of_its_boxes(project):
    image = saved(scene("a"), orientation=3)
    project.draw("b").add("a", [thing("fxo", (16, 24, 80, 72))], image=image, size=(192, 128))
    source = {"exif_frame": "stored", "on_size_mismatch": "rescale"}
    project.build(force=True, source=source, labels={"classes": ["fox", "owl"]})
    job = send(project, "cvat", "--where", "status = 'quarantined'")
    [box] = etree.parse(job / "annotations.xml").iter("box")
    assert [float(box.get(edge)) for edge in ("xtl", "ytl", "xbr", "ybr")] == list(SPOT)
    assert Image.open(next(job.glob("images/*"))).convert("L").getpixel((24, 24)) > 240
