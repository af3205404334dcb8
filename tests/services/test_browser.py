"""`report.html` and `browse` in headless Chromium."""

import re

import parts
import pytest
from drawing import Voc, photo, thing
from harness import COMMAND, build
from serving import eventually

from shardsmith.browse.access import redirect_file

pytestmark = pytest.mark.ci

HOSTILE = "<script>alert(1)</script><img src=//x onerror=alert(2)>"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    voc = Voc(tmp_path_factory.mktemp("report") / "raw")
    voc.add("a", [thing(HOSTILE)]).add('"><svg onload=alert(3)>', [thing(HOSTILE, (5, 5, 120, 50))])
    voc.add("past", [thing(box=(5, 5, 97, 50))]).add("cut", image=photo("cut")[:900])
    for number in range(201):
        voc.add(f"u{number:03}", image=b"", xml=None)
    return build(voc.root, name="</title><script>alert(4)</script>").folder / "report.html"


@pytest.fixture
def page(browser, report):
    page, events = browser.new_page(), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(str(event)))
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert {event.partition("?")[0] for event in events} == {report.as_uri()}


def test_names_stay_text_and_every_picture_loads(page):
    assert page.locator("#classes th", has_text=HOSTILE).inner_text() == HOSTILE
    assert (page.title().startswith("</title><script>"), page.locator("script, img").count()) == (True, 1)
    widths = """images => Promise.all(images.map(async (image) => {
        const copy = Object.assign(new Image(), {src: image.href.baseVal});
        await copy.decode();
        return copy.naturalWidth;
    }))"""
    assert page.locator("image.photo").evaluate_all(widths) == [96] * 6


def test_filter_narrows_the_findings(page):
    def shown():
        return page.locator("article:visible").evaluate_all("rules => rules.map(rule => rule.dataset.rule)")

    assert shown() == ["image-undecodable", "box-outside-image", "annotation-missing"]
    page.get_by_role("searchbox").fill("PAST clipped")
    assert (shown(), page.locator("article figure:visible").count()) == (["box-outside-image"], 1)
    page.locator("label", has_text="quarantined").click()
    assert (shown(), page.locator("#nothing").is_visible()) == ([], True)
    page.get_by_role("searchbox").fill("")
    assert shown() == ["image-undecodable"]


@pytest.mark.parametrize("width", [340, 1400])
def test_page_fits_the_window(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_filter_finds_ids_says_when_the_list_is_cut_and_survives_back(page):
    page.get_by_role("searchbox").fill("main/JPEGImages/past.jpg repaired")
    assert page.locator("article:visible").count() == 1
    page.get_by_role("searchbox").fill("u200")
    assert "shardsmith findings /" in page.locator("#cut:visible").inner_text()
    page.get_by_role("link", name="Gallery").click()
    page.go_back()
    page.reload()
    assert (page.get_by_role("searchbox").input_value(), page.locator("article:visible").count()) == ("u200", 0)


def test_picture_enlarges_and_its_boxes_can_be_hidden(page):
    page.locator("#gallery button").first.click()
    assert (
        page.locator("#viewer svg").bounding_box()["width"] > 800,
        page.locator("#viewer .box:visible").count(),
    ) == (True, 1)
    page.get_by_label("Show the labels").uncheck()
    assert page.locator("#viewer .box:visible").count() == 0


@pytest.fixture(scope="module")
def printed_address(report, tmp_path_factory):
    port = parts.free_port()
    command = [COMMAND, "browse", report.parent, "--no-open", "--port", port]
    with parts.running(command, port, log := tmp_path_factory.mktemp("browse") / "log"):
        yield eventually(lambda: re.search(r"http\S+", log.read_text()))[0]


@pytest.fixture
def address(printed_address):
    return printed_address.partition("/?")[0]


@pytest.fixture
def app(browser, address, printed_address):
    page, events = browser.new_page(), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(str(event)))
    page.on("request", lambda request: request.url.startswith(("data:", address)) or events.append(request.url))
    page.goto(printed_address)
    yield page
    page.close()
    assert events == []


def test_redirect_file_leads_to_the_pictures_and_the_token_leaves_the_address(browser, address, printed_address):
    with browser.new_page() as page, redirect_file(printed_address) as file:
        assert page.goto(address).status == 403
        page.goto(file, wait_until="commit")
        page.wait_for_url(f"{address}/")
        assert page.reload().status == 200
        page.wait_for_function("() => document.querySelector('.grid img').naturalWidth > 0")


def test_app_keeps_each_view_in_its_address(app, address):
    app.get_by_label("Status", exact=True).click()
    app.get_by_label("written (3)").click()
    app.wait_for_url(f"{address}/?status=written")
    assert (
        app.locator(".grid img").evaluate_all("images => images.map(image => image.alt.includes('main/'))")
        == [True] * 3
    )
    app.locator(".grid a").first.click()
    app.get_by_label("Boxes").uncheck()
    app.get_by_role("button", name="Zoom in").click()
    width = app.locator("#stage svg").bounding_box()["width"]
    app.reload()
    assert (app.locator("#stage .box:visible").count(), app.locator("#stage svg").bounding_box()["width"]) == (0, width)
    app.go_back()
    assert (app.get_by_label("Status", exact=True).inner_text(), app.locator(".grid img").count()) == ("written", 3)


def test_app_is_usable_by_keyboard_and_downloads_a_selection(app, address):
    app.keyboard.press("/")
    app.keyboard.type("past\n")
    app.wait_for_url(f"{address}/?q=past")
    app.get_by_role("checkbox").press("Space")
    app.goto(address)
    app.keyboard.press("ArrowRight")
    app.wait_for_url("**page=2")
    with app.expect_download() as download:
        app.get_by_role("button", name="List for exclude").press("Enter")
    assert download.value.path().read_text() == "main/JPEGImages/past.jpg\n"


@pytest.mark.parametrize("path", ["/", "/sample?id=main/JPEGImages/a.jpg", "/classes", "/class?label=fox", "/changes"])
def test_app_fits_a_narrow_screen_and_shows_names_as_text(app, address, path):
    app.set_viewport_size({"width": 340, "height": 800})
    app.goto(address + path)
    assert (app.evaluate("document.documentElement.scrollWidth"), app.locator("script").count()) == (340, 1)
