"""Corrections that are made in `browse`, and what its pages say about changes."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import lxml.html
import pytest
from browsing import Browser
from drawing import SPOT, photo, saved, scene, thing
from harness import invoke
from masking import CORNER, TWO, add, grey, ids
from mending import AS_DRAWN, OWL, Project, digest

from shardsmith.corrections.accepted import without_accepted
from shardsmith.versions.assessments import SUSPECTS, as_table
from shardsmith.versions.opening import open_version


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def named(name):
    return f"main/JPEGImages/{name}.jpg"


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_actions_build_on_one_another_and_are_pending_until_a_build_has_them(project):
    project.settings["output"] = {"max_side": 48}
    project.draw("abc").build()
    browser = project.browser()
    browser.decide("relabel", id=named("a"), object=0, label="owl")
    browser.decide("move", id=named("a"), object=0, box=[44, 40, 10, 14])
    browser.decide("add", id=named("a"), label="fox", box=[2, 44, 30, 70])
    undone = browser.decide("remove", id=named("a"), object=2).json()["line"]
    assert browser.decide("relabel", id=named("a"), object=2, label="owl").status_code == 400
    browser.decide("undo", line=undone)
    browser.decide("exclude", id=named("b"))
    browser.decide("note", id=named("c"), object=1, note="<b>Is it?</b>")
    assert browser.text("/sample", id=named("a")).count("pending ") == 3
    assert "pending: relabel owl" in browser.text("/class", label="fox")
    assert "note: <b>Is it?</b>" in browser.text("/")

    built = project.build(output={})
    assert project.objects("a") == [("fox", (2, 44, 30, 64)), ("owl", (10, 14, 44, 40)), ("owl", OWL)]
    [link] = browser.page("/").xpath("//p[@id='newer' and not(@hidden)]/a/@href")
    old = browser.version
    assert built.version in browser.text(link)
    assert (
        "pending" in browser.text("/sample", id=named("a")),
        browser.page("/").xpath("//p[@id='newer']/@hidden"),
    ) == (False, [""])
    assert browser.decide("exclude", id=named("c"), version=old).status_code == 409


def test_only_the_own_pages_of_a_config_can_write(project):
    project.draw("a").build()
    browser, decision = project.browser(), {"action": "exclude", "id": named("a")}
    assert Browser(project.out).decide(**decision).status_code == 403
    assert not Browser(project.out).page("/sample", id=named("a")).xpath("//*[@id='review']")
    for headers in ({"Origin": "http://127.0.0.1:9"}, {"Content-Type": "text/plain"}, {"Sec-Fetch-Site": "same-site"}):
        assert browser.decide(**decision, headers=headers).status_code == 403
    version = browser.version
    browser.client.cookies.clear()
    assert (browser.decide(**decision, version=version).status_code, project.lines) == (403, [])


def test_two_servers_and_an_editor_lose_no_line(project):
    project.draw("a").build()
    project.file.write_text(json.dumps({"image": digest("a"), "action": "note", "note": "by hand"}))
    browsers = [project.browser() for _ in range(2)]

    def work(number):
        reply = browsers[number % 2].decide("note", id=named("a"), note=str(number)).json()
        if number % 3 == 0:
            browsers[number % 2].decide("undo", line=reply["line"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(18)))
    assert {line["note"] for line in project.lines} == {"by hand", *(str(number) for number in range(18) if number % 3)}
    project.file.write_text(broken := project.file.read_text() + "{")
    assert "fixes.jsonl:14" in browsers[0].decide("exclude", id=named("a")).json()["message"]
    assert (project.file.read_text(), "fixes.jsonl:14" in browsers[0].text("/sample", id=named("a"))) == (broken, True)


def test_withheld_sample_is_mended_once_and_an_accepted_suspect_does_not_return(project):
    project.settings["labels"] = {"classes": ["fox", "owl"]}
    project.draw("ab").draw(["c"], [("fxo", SPOT), ("owl", (50, 4, 99, 60)), ("owl", (5, 5, 5, 9))])
    project.build(force=True)
    browser = project.browser()
    rules = [row["rule"] for row in rows_of(browser.client.get("/findings.csv", params={"q": "c.jpg"}))]
    assert sorted(rules) == ["box-empty", "box-outside-image", "label-unknown"]
    browser.decide("relabel", id=named("c"), object=0, label="fox")
    browser.decide("move", id=named("c"), object=1, box=OWL)
    browser.decide("remove", id=named("c"), object=2)
    browser.decide("accept", id=named("a"), object=1, rule="label-suspect")
    built = project.build()
    assert (project.objects("c"), built.table("findings")) == (AS_DRAWN, [])
    part = next(built.folder.glob("manifest/samples/train*")).stem
    rows = [{"sample_id": named("a"), "object_index": at, "rule": "label-suspect", "part": part} for at in (0, 1)]
    assert without_accepted(as_table(SUSPECTS, rows), open_version(str(project.out)))["object_index"].to_pylist() == [0]


def test_second_list_for_exclude_keeps_the_first_and_no_page_pictures_them(project, tmp_path):
    (listed := tmp_path / "exclude.txt").write_text("")
    project.settings["exclude"] = str(listed)
    project.draw("abcd").build()
    for name in "ab":
        listed.write_bytes(Browser(project.out).client.post("/exclude.txt", data={"id": named(name)}).content)
        built = project.build()
    assert built.members("train") == ["c", "d"]
    browser = Browser(project.out)
    assert ("excluded" in browser.text("/changes"), browser.page("/changes").xpath("//image")) == (True, [])
    assert not browser.page("/tile.svg", id=named("b"), version=built.summary["changes"]["since"]).xpath("//image")
    assert len(browser.pictures("/class", label="fox")) == 2


def test_downloads_have_every_finding_and_what_was_chosen_by_eye(project, tmp_path):
    images = [{"id": at, "file_name": f"{at}.jpg", "width": 96, "height": 64} for at in range(2)]
    objects = [{"image_id": at, "category_id": 1, "bbox": [8, 12, 32, 24]} for at in range(3)]
    project.put(
        "coco.json", json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1, "name": "fox"}]})
    )
    for at in range(2):
        project.put(f"{at}.jpg", photo(str(at)))
    built = project.build()
    browser = Browser(project.out)
    invoke("findings", project.out, "--csv", tmp_path / "all.csv")
    assert browser.client.get("/findings.csv").content == (tmp_path / "all.csv").read_bytes()
    assert [row["rule"] for row in rows_of(browser.client.get("/findings.csv"))] == ["annotation-orphan"]
    [row] = rows_of(browser.client.post("/findings.csv", data={"object": "0:main/1.jpg", "note 0:main/1.jpg": "a cat"}))
    location = next(one["location"] for one in built.table("objects") if one["sample_id"] == "main/1.jpg")
    assert (row["file"], row["line"], row["problem"]) == ("coco.json", location, "fox: a cat")
    assert browser.listed(q=f"coco.json{':' * (location[0] != '#')}{location}") == ["1"]


def test_grid_takes_several_values_counts_them_rightly_and_finds_places(project):
    project.draw("ab").draw("c", [("bat", (1, 1, 5, 5))]).add("cut", image=photo("cut")[:900]).add("bare", xml=None)
    project.build(force=True)
    browser = Browser(project.out)
    assert browser.listed(status="withheld", sort="name") == ["bare", "cut"]
    assert browser.listed(label=["bat", "owl"], sort="name") == ["a", "b", "c"]
    assert browser.page("/", size="tiny").xpath("//input[@name='label']/../text()") == ["bat (1)"]
    for text in (
        "Annotations/b.xml:4",
        "Annotations/b.xml:14",
        f"  {project.root}/JPEGImages/b.jpg ",
        f"{project.root}/Annotations/b.xml",
    ):
        assert browser.listed(q=text) == ["b"]
    assert "1 class " in browser.text("/classes", q=" owl ")
    assert "`" not in browser.text("/", q="nothing = 1")
    assert named("a") in browser.text("/sample", id=named("a"), part="withheld-00000-of-00001")


def test_changes_are_marked_on_one_picture_and_named_the_gravest_first(project):
    crowd = [("fox", (3 * at, 2, 3 * at + 2, 12)) for at in range(31)]
    project.draw(["edited", "order", "spoilt"]).draw(["crowd"], crowd).build()
    project.draw(["edited"], [("fox", (12, 12, 44, 36)), ("bat", OWL)]).draw(["order"], AS_DRAWN[::-1])
    project.draw(
        ["crowd"], [(label, (left, top + 1, right, bottom)) for label, (left, top, right, bottom) in crowd[:-1]]
    )
    project.add("spoilt", image=photo("spoilt")[:900]).build(force=True)
    page = Browser(project.out).page("/changes")
    cards = {
        card.xpath("string(p/a)").rpartition("/")[2][:-4]: card for card in page.xpath("//ul[@class='changes']/li")
    }
    assert sorted(cards["edited"].xpath(".//svg//text/text()")) == ["moved fox", "owl → bat"]
    assert (len(cards["edited"].xpath(".//svg")), len(cards["edited"].xpath(".//g[@class='before']"))) == (1, 1)
    assert "no change of labels" in cards["order"].text_content()
    values = [one.text_content() for one in cards["crowd"].xpath("p")[1:]]
    assert (values[0], values[-1]) == ("removed fox at (90, 2, 92, 12)", "and 11 more")
    assert "image-undecodable" in cards["spoilt"].text_content()
    assert "quarantined" in Browser(project.out).text(cards["spoilt"].xpath("p/a/@href")[0])


def test_refused_segmentation_build_has_its_masks_and_says_that_nothing_was_published(project):
    project.put("classes.txt", "background\nfox\nowl\n")
    for name in "abc":
        add(project, name, grey(TWO))
    project.build()
    for name in "abc":
        add(project, name, grey(ids((2, SPOT), (1, CORNER))))
    refused = project.build()
    assert refused.status == "refused"
    browser = Browser(refused.folder.parents[1].with_name(f"out@{refused.version}"))
    page = browser.page("/sample", id="main/images/a.jpg")
    assert (len(page.xpath("//*[@id='stage']//image[@class='mask']")), "a trainer" in page.text_content()) == (3, False)
    changes = browser.page("/changes")
    assert set(changes.xpath("//svg//text/text()")) == {"fox → owl", "owl → fox"}
    assert "nothing of it was published" in changes.text_content()
    assert "area of fox: 768 to 600" in changes.text_content()
    assert browser.listed(q="masks/b.png") == ["b"]


def test_every_twin_is_linked_from_each_of_them(project):
    project.draw("ab").add("leak", [thing("owl")], image=photo("a"))
    for number in range(5):
        project.add(f"near{number}", image=saved(scene("b"), quality=60 + number))
    project.split("val", "a", "b").split("train", "leak", *(f"near{number}" for number in range(5))).build(force=True)
    browser = Browser(project.out)

    def twins(name):
        return sorted(browser.page("/sample", id=named(name)).xpath("//nav[@class='twins']//img/@alt"))

    assert (twins("a"), twins("b")) == ([named("leak")], [named(f"near{number}") for number in range(5)])
    assert len(twins("near3")) == 5
    assert 'label: "fox" to "owl"' in browser.text("/sample", id=named("a"))


def test_report_marks_both_boxes_and_shows_a_faulty_mask_on_its_image(project, tmp_path):
    def figure(built, rule):
        return lxml.html.parse(built.folder / "report.html").xpath(f"//article[@data-rule='{rule}']//figure")[0]

    built = project.draw("a", [("fox", SPOT), ("owl", OWL), ("bat", (8, 12, 40, 37))]).build()
    assert sorted(figure(built, "box-conflict").xpath(".//text/text()")) == ["bat", "fox"]
    (tmp_path / "masks").mkdir()
    masks = Project(tmp_path / "masks")
    masks.put("classes.txt", "background\nfox\nowl\n")
    contents = {
        "small": TWO[::2, ::2],
        "unknown": ids((1, SPOT), (9, CORNER)),
        "stray": ids((1, SPOT), (9, (0, 0, 1, 1))),
    }
    for name, mask in (contents | dict.fromkeys("abcd", TWO)).items():
        add(masks, name, grey(mask))
    built = masks.build(force=True, source={"mask_values": {"0": "background", "1": "fox", "2": "owl"}})
    for name, rule in zip(contents, ("size-mismatch", "label-unknown", "mask-stray-pixels"), strict=True):
        shown = figure(built, rule)
        assert (f"masks/{name}.png" in shown.text_content(), len(shown.xpath(".//image[@class='mask']"))) == (True, 3)
        assert ("no class" in shown.xpath("string(p)")) == (name != "small")


def test_mask_cannot_be_drawn_here(project):
    add(project, "a", grey(TWO)), add(project, "b", grey(TWO))
    project.build()
    reply = project.browser().decide("remove", id="main/images/a.jpg", object=0)
    assert ("labelling tool" in reply.json()["message"], project.lines) == (True, [])


def test_excluded_image_is_not_pictured_under_another_name(project):
    project.draw("abcd").build()
    for file in project.root.glob("*/a.*"):
        file.unlink()
    project.draw("a", stem="renamed").add("copy", image=photo("a"), xml=None).correct("a", "exclude").build()
    browser = Browser(project.out)
    assert not browser.page("/changes").xpath("//image") + browser.page("/tile.svg", id=named("copy")).xpath("//image")


def test_box_that_is_listed_twice_is_one_tile_and_its_finding_can_be_accepted(project):
    project.draw("a", [("fox", SPOT), ("fox", SPOT)]).build()
    browser = project.browser()
    assert len(browser.pictures("/class", label="fox")) == 1
    browser.decide("accept", id=named("a"), object=1, rule="box-duplicate")
    assert (project.build().table("findings"), project.objects("a")) == ([], AS_DRAWN[:1])
