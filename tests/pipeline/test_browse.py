"""What `browse` serves, and the findings and changes that commands give. `services/test_browser.py` uses it."""

import csv
import io
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from browsing import TOKEN, Browser
from drawing import Voc, photo, saved, scene, thing
from harness import COMMAND, build, invoke, invoke_json
from serving import eventually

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


def test_page_number_of_any_length_gives_the_last_page(browser):
    assert browser.listed(sort="name", page="9" * 5000, status="quarantined") == ["cut", "gone"]


def test_choices_have_their_counts_and_samples_can_be_sorted(browser):
    choices = browser.page("/", split="train").xpath("//input[@name='status']/../text()")
    assert choices == ["duplicate (1)", "quarantined (2)", "withheld (3)", "written (4)"]
    assert browser.listed(sort="objects")[0] == "many"


def test_sample_page_has_its_place_its_repair_and_its_twin(browser):
    def page(name):
        return browser.page("/sample", id=f"main/JPEGImages/{name}.jpg")

    assert "Annotations/past.xml:4" in page("past").text_content()
    assert len(page("past").xpath("//section//g[@class='before']")) == 1
    frames = [one.split()[2:] for one in page("turned").xpath("//section//svg/@viewbox")]
    assert frames == [["400", "600"], ["600", "400"]]
    assert page("leak").xpath("//figure//a/@href") == ["/sample?id=main/JPEGImages/many.jpg"]


def test_classes_mark_their_gaps_and_have_a_crop_for_each_object(browser):
    rows = browser.page("/classes", sort="name").xpath("//table/tr")
    assert [(row.findtext("th/a"), len(row.find_class("gap"))) for row in rows] == [
        (FORMULA, 1),
        ("fox", 0),
        ("owl", 0),
    ]
    assert [len(one.xpath("//image")) for one in browser.pictures("/class", label="owl")] == [1, 1]


def test_changes_have_the_old_and_the_new_labels(browser, built):
    assert browser.page("/changes", kind="changed").xpath("//svg//text/text()") == ["fox → owl"]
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
    assert [row["file"] for row in rows] == [f"'{FORMULA}.jpg"]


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


@pytest.mark.parametrize("given", ["", TOKEN[:-1], f"{TOKEN}0", "%C3%A9"])
def test_nothing_is_served_without_the_token(built, given):
    stranger = Browser(built.folder).client
    stranger.cookies.clear()
    requests = [(method, route.path) for route in stranger.app.routes for method in route.methods]
    replies = [
        stranger.request(method, f"{path}?token={given}", headers={"Cookie": f"shardsmith-80={given}"})
        for method, path in [*requests, ("GET", "/none"), ("GET", "/classes/"), ("DELETE", "/")]
    ]
    assert {(reply.status_code, "set-cookie" in reply.headers) for reply in replies} == {(403, False)}
    assert all("`shardsmith browse` printed" in reply.text for reply in replies if reply.request.method != "HEAD")


def test_token_is_in_no_page_and_no_referrer(browser):
    reply = browser.client.get("/", params={"token": TOKEN})
    assert (reply.status_code, TOKEN in reply.text, reply.headers["referrer-policy"]) == (200, False, "no-referrer")
    assert "HttpOnly; SameSite=Lax" in reply.headers["set-cookie"]


def test_two_servers_work_in_one_browser_which_is_opened_with_a_private_file(built, tmp_path):
    opener, opened, addresses = tmp_path / "browser", tmp_path / "opened", []
    opener.write_text(f'#!/bin/sh\necho "$@" >> "{opened}"\n')
    opener.chmod(0o700)
    opened.touch()
    with ExitStack() as stack, httpx.Client(trust_env=False) as client:
        for count in (1, 2):
            command, environment = [COMMAND, "browse", built.folder, "--port", "0"], {"BROWSER": str(opener)}
            server = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
            )
            stack.callback(server.terminate)
            addresses.append(re.search(r"http\S+", server.stdout.readline())[0])
            eventually(lambda count=count: len(opened.read_text().split()) == count)
            assert client.get(addresses[-1]).status_code == 200
        pages = [Path(uri.removeprefix("file://")) for uri in opened.read_text().split()]
        for page, address in zip(pages, addresses, strict=True):
            assert (address in page.read_text(), page.parent.stat().st_mode & 0o077) == (True, 0)
            assert "plain.jpg" in client.get(address.partition("?")[0] + "exclude.txt").text
    assert len({address.partition("?")[2] for address in addresses}) == 2
    assert not any(page.exists() for page in pages)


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
    assert browser.page("/changes").xpath("//image")


def test_notebook_shows_a_summary_and_a_picture(built):
    dataset = shardsmith.open(built.folder)
    assert "<th>owl</th><td>1</td><td>1</td>" in dataset._repr_html_()
    assert dataset.show("main/JPEGImages/many.jpg")._repr_html_().count('class="box"') == 3
    with pytest.raises(KeyError, match="No record has the id"):
        dataset.show("main/none.jpg")
