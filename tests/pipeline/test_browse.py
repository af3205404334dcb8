"""What `browse` serves, and the findings and changes that commands give. `services/test_browser.py` uses it."""

import csv
import io
import shutil
from pathlib import Path

import pytest
from browsing import Browser
from drawing import Voc, photo, saved, scene, thing
from harness import build, invoke, invoke_json

import shardsmith

FORMULA = "=SUM(1)"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two versions. The second has a fault of each kind."""
    voc = Voc(tmp_path_factory.mktemp("browse") / "raw")
    voc.add("plain").add("edited").add("gone").add(
        "many", [thing(), thing("owl", (50, 4, 54, 8)), thing(FORMULA, (1, 1, 90, 60))]
    )
    voc.split("train", "plain", "edited", "gone", "past", "cut", "turned", "leak").split("val", "many")
    build(voc.root)
    voc.add("edited", [thing("owl")]).add("past", [thing(box=(5, 5, 99, 50))]).add("cut", image=photo("cut")[:900])
    voc.add("turned", image=saved(scene("t").rotate(90, expand=True), orientation=6))
    voc.add("leak", image=photo("JPEGImages/many")).add("gone", image=b"").add(FORMULA, xml=None)
    return build(voc.root)


@pytest.fixture(scope="module")
def browser(built):
    return Browser(built.folder)


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, [FORMULA, "cut", "edited", "gone", "leak", "many", "past", "plain", "turned"]),
        ({"split": "val"}, ["many"]),
        ({"label": "owl"}, ["edited", "many"]),
        ({"label": "owl", "size": "tiny"}, ["many"]),
        ({"label": "fox", "size": "tiny"}, []),
        ({"status": "quarantined"}, ["cut", "gone"]),
        ({"rule": "box-outside-image"}, ["past"]),
        ({"action": "repaired", "q": "TURN"}, ["turned"]),
        ({"source": "other"}, []),
        ({"q": "' OR 1=1 --"}, []),
    ],
)
def test_filters(browser, parameters, expected):
    assert browser.listed(sort="name", page="99", **parameters) == expected


def test_choices_have_their_counts_and_samples_can_be_sorted(browser):
    choices = browser.page("/", split="train").xpath("//select[@name='status']/option/text()")
    assert choices == ["All", "duplicate (1)", "quarantined (2)", "written (4)"]
    assert browser.listed(sort="objects")[0] == "many"


def test_sample_page_has_its_place_its_repair_and_its_twin(browser):
    def page(name):
        return browser.page("/sample", id=f"main/JPEGImages/{name}.jpg")

    assert "Annotations/past.xml:4" in page("past").text_content()
    assert len(page("past").xpath("//section//g[@class='before']")) == 1
    frames = [one.split()[2:] for one in page("turned").xpath("//section//svg/@viewbox")]
    assert frames == [["400", "600"], ["600", "400"]]
    assert page("leak").xpath("//section//a/@href") == ["/sample?id=main/JPEGImages/many.jpg"]


def test_classes_mark_their_gaps_and_have_a_crop_for_each_object(browser):
    rows = browser.page("/classes", sort="name").xpath("//table/tr")
    assert [(row.findtext("th/a"), len(row.find_class("gap"))) for row in rows] == [
        (FORMULA, 1),
        ("fox", 0),
        ("owl", 0),
    ]
    assert [len(one.xpath("//image")) for one in browser.pictures("/class", label="owl")] == [1, 1]


def test_changes_have_the_old_and_the_new_labels(browser, built):
    assert [one.xpath("//text/text()") for one in browser.pictures("/changes", kind="changed")] == [["fox"], ["owl"]]
    assert 'label: "fox" to "owl"' in invoke("diff", built.folder.parents[1])[1]
    [change] = (one for one in invoke_json("diff", built.folder.parents[1])["samples"] if one["kind"] == "changed")
    assert [(one["field"], one["old"], one["new"]) for one in change["values"]] == [("label", "fox", "owl")]


def test_downloads_are_those_of_the_filter_or_the_selection_and_hold_no_formula(browser, built, tmp_path):
    response = browser.client.get("/findings.csv?rule=box-outside-image")
    assert [(row["file"], row["line"]) for row in rows_of(response)] == [("Annotations/past.xml", "4")]
    assert invoke("findings", built.folder, "--rule", "box-outside-image", "--csv", tmp_path / "f.csv")[0] == 0
    assert (tmp_path / "f.csv").read_bytes() == response.content
    chosen = {"id": ["main/JPEGImages/plain.jpg", "main/none"]}
    assert browser.client.post("/exclude.txt", data=chosen).text == "main/JPEGImages/plain.jpg\n"
    flat = Voc(tmp_path / "flat").add("a", at=("", "")).add(FORMULA, xml=None, at=("", ""))
    rows = rows_of(Browser(build(flat.root).folder).client.get("/findings.csv"))
    assert sorted(row["file"] for row in rows) == [f"'{FORMULA}.jpg", "a.xml"]


def test_only_what_the_manifest_names_is_served_and_only_to_this_machine(browser):
    assert browser.client.get("/", headers={"Host": "example.com"}).status_code == 400
    for address in (
        "/sample?id=main/../out/catalog.json",
        "/tile.svg?part=../../../catalog&id=x",
        "/tile.svg?version=../..",
        "/changes?old=../../raw",
        "/summary.json",
    ):
        assert browser.client.get(address).status_code == 404


def test_refused_build_is_drawn_from_its_sources_unless_they_have_changed(voc, out):
    voc.add("kept").add("moved").add("changed").add("cut", image=photo("cut")[:900])
    assert build(voc.root, force=False).status == "refused"
    (voc.root / "JPEGImages/moved.jpg").unlink()
    voc.put("JPEGImages/changed.jpg", photo("another"))
    found = [one.xpath("//svg/@aria-label")[0].partition(", ")[2] for one in Browser(out).pictures(sort="name")]
    assert found == [
        "The image has changed in the source since this build",
        "fox",
        "fox",
        "The image is no longer where it was in the source",
    ]


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("shapes", {"photo", "mask", "box", "corners", "points"}),
        ("segmentation", {"photo", "mask"}),
        ("multilabel", {"photo"}),
        ("cifar", {"photo"}),
    ],
)
def test_every_task_is_drawn(request, name, layers):
    browser = Browser(request.getfixturevalue(name).folder)
    page = browser.page(browser.page("/", sort="objects").xpath("//ul[@class='grid']//a/@href")[0])
    assert set(page.xpath("//div[@id='stage']//*[not(self::g or self::svg)]/@class")) == layers
    assert browser.pictures(browser.page("/classes").xpath("//table/tr/th/a/@href")[0])[0].xpath("//image")


def test_version_of_format_1_opens(tmp_path):
    browser = Browser(shutil.copytree(Path(__file__).parents[1] / "format-1/out", tmp_path / "out"))
    assert browser.listed(status="quarantined") == ["cut"]
    assert "In the records" in browser.text("/sample", id="main/JPEGImages/plain.jpg")
    assert any(one.xpath("//image") for one in browser.pictures("/changes"))


def test_notebook_shows_a_summary_and_a_picture(built):
    dataset = shardsmith.open(built.folder)
    assert "<th>owl</th><td>1</td><td>1</td>" in dataset._repr_html_()
    assert dataset.show("main/JPEGImages/many.jpg")._repr_html_().count('class="box"') == 3
    with pytest.raises(KeyError, match="No record has the id"):
        dataset.show("main/none.jpg")
