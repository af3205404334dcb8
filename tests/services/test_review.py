"""Corrections and the comparing pages of `browse`, in headless Chromium, at a desk's width and a phone's."""

import re
from contextlib import ExitStack

import parts
import pytest
from drawing import SPOT, photo, saved, scene, thing
from harness import COMMAND
from masking import CORNER, TWO, add, grey, ids
from mending import AS_DRAWN, OWL, Project
from serving import eventually

pytestmark = pytest.mark.ci

DESK, PHONE = {"width": 1300, "height": 850}, {"width": 360, "height": 780}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def opened(browser, project, tmp_path):
    """Starts `browse` on the project's config, and gives its first page. No script may fail on any page."""
    faults = []

    def open_page(viewport=DESK):
        port, log = parts.free_port(), tmp_path / "log"
        stack.enter_context(parts.running([COMMAND, "browse", project.config, "--no-open", "--port", port], port, log))
        page = stack.enter_context(browser.new_page(viewport=viewport, base_url=f"http://127.0.0.1:{port}"))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(eventually(lambda: re.search(r"http\S+", log.read_text()))[0])
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []


def sample(name):
    return f"/sample?id=main/JPEGImages/{name}.jpg"


def drag(page, start, end):
    """From one pixel of the picture to another."""
    frame = page.locator("#stage .photo").bounding_box()
    for at, (x, y) in enumerate((start, end)):
        page.mouse.move(frame["x"] + x * frame["width"] / 96, frame["y"] + y * frame["height"] / 64, steps=3)
        (page.mouse.up if at else page.mouse.down)()


def saved_lines(page, count):
    page.locator("#corrections [data-undo]").nth(count - 1).wait_for()
    page.wait_for_load_state()


@pytest.mark.parametrize("viewport", [DESK, PHONE], ids=["desk", "phone"])
def test_labels_are_mended_built_and_seen_in_changes(project, opened, viewport):
    project.draw("abcde").build()
    page = opened(viewport)
    page.goto("/class?label=fox")
    first, second, _, fourth, last = (
        one[-5] for one in page.locator(".wall li").evaluate_all("all => all.map(one => one.dataset.id)")
    )
    for key in "2rxua":  # Quick keys: relabel, remove, exclude, undo that, and accept in its place.
        page.keyboard.press(key)
    page.get_by_text("pending: accept").wait_for()
    assert [one["action"] for one in project.lines] == ["relabel", "remove", "accept"]
    assert page.locator(".current").get_attribute("data-id")[-5] == fourth

    page.get_by_role("button", name=re.compile("^Move")).click()
    page.get_by_text("Drag a box").wait_for()
    drag(page, (10, 14), (44, 40))
    saved_lines(page, 1)
    page.get_by_role("button", name="Add").click()
    page.get_by_label("Drag a box").fill("2, 44, 30, 62")
    page.keyboard.press("Enter")
    page.get_by_text("Now choose its class").wait_for()
    page.get_by_role("button", name="fox").click()
    saved_lines(page, 2)
    assert sorted(page.locator("#stage text").all_text_contents()) == ["added fox", "moved fox", "owl"]

    page.goto("/changes")
    project.build()
    page.evaluate("dispatchEvent(new Event('focus'))")
    page.get_by_role("link", name="Open it").click()
    page.get_by_role("heading", name="3 changes").wait_for()
    assert sorted(page.locator(".changes text").all_text_contents()) == [
        "added fox",
        "fox → owl",
        "moved fox",
        "removed fox",
    ]
    width = page.locator(".stage svg").first.bounding_box()["width"]
    page.get_by_role("button", name="Zoom in").first.click()
    assert page.locator(".stage svg").first.bounding_box()["width"] == pytest.approx(1.5 * width, abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    assert [project.objects(name)[:-1] for name in (first, second, fourth, last)] == [
        [("owl", SPOT)],
        [],
        [("fox", (2, 44, 30, 62)), ("fox", (10, 14, 44, 40))],
        AS_DRAWN[:1],
    ]


def test_keys_links_and_the_way_back(project, opened):
    project.draw([f"n{number:02}" for number in range(64)]).add("cut", image=photo("cut")[:900]).add("bare", xml=None)
    project.build()
    page = opened()
    page.get_by_label("Status", exact=True).press("ArrowDown")
    page.get_by_label("withheld (2)").press("Enter")
    page.wait_for_url("**/?status=withheld")
    page.wait_for_function("() => document.activeElement.value === 'withheld'")
    page.get_by_label("written (64)").click()
    page.get_by_role("heading", name="66 samples").wait_for()
    page.wait_for_load_state()
    page.wait_for_function("() => document.activeElement.value === 'written'")
    page.get_by_label("Order").focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**sort=name")
    page.wait_for_function("() => document.activeElement.name === 'sort'")

    page.goto(sample("n63") + "&sort=name")
    for key in ("+", "+", "+", "ArrowLeft", "ArrowUp"):
        page.keyboard.press(key)
    page.wait_for_function("() => /at=0\\.4/.test(location.search)")
    place = "() => [stage.scrollLeft, stage.scrollTop].map(one => Math.round(one / 4))"
    spot, address = page.evaluate(place), page.url
    page.goto("/")
    page.goto(address)
    assert (page.evaluate(place), "n63" in page.url) == (pytest.approx(spot, abs=1), True)
    page.keyboard.press("/")
    assert page.evaluate("document.activeElement.type") == "search"
    page.get_by_role("link", name="Back to the grid").click()
    page.wait_for_url("**page=2*/**")
    assert 0 < page.locator("li:target").bounding_box()["y"] < DESK["height"]

    page.goto("/class?label=owl")
    page.locator("#crop-64 .pick").check()
    page.get_by_label("A note on the last one").fill("a bat")
    page.locator("#crop-64 img").dblclick()
    assert page.locator("tr.current .pick").is_checked()
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert ".xml,5,owl: a bat" in download.value.path().read_text()
    page.get_by_role("link", name="Back to the wall").click()
    page.wait_for_url("**#crop-64")
    assert page.locator("#crop-64.current").bounding_box()["y"] < DESK["height"]


def test_twins_are_in_view_on_a_phone_with_their_own_zoom_and_layers(project, opened):
    project.draw("a").add("leak", [thing("owl", OWL)], image=photo("a"))
    for number in range(4):
        project.add(f"near{number}", image=saved(scene("a"), quality=60 + number))
    project.draw("b").split("val", "a").split("train", "b", "leak", *(f"near{number}" for number in range(4)))
    project.build(force=True)
    page = opened(PHONE)
    page.goto(sample("a"))
    page.get_by_alt_text("main/JPEGImages/leak.jpg").click()
    page.get_by_text("removed fox at").wait_for()
    bottoms = page.locator(".twins img, .stage").evaluate_all(
        "all => all.map(one => one.getBoundingClientRect().bottom)"
    )
    assert (len(bottoms), max(bottoms) < page.locator("#review").bounding_box()["y"]) == (7, True)
    page.get_by_label("Boxes").last.uncheck()
    assert [page.locator(".stage").nth(at).locator(".box:visible").count() for at in (0, 1)] == [2, 0]
    for path in (sample("a"), "/classes", "/"):
        page.goto(path)
        overflows = page.locator(".scroll, html").evaluate_all(
            "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
        )
        assert (overflows, "`" in page.inner_text("body")) == (0, False)


def test_changed_pixels_of_a_refused_build_are_marked(project, opened):
    for regions in (TWO, ids((2, SPOT), (1, CORNER))):
        project.put("classes.txt", "background\nfox\nowl\n")
        for name in "abc":
            add(project, name, grey(regions))
        project.build()
    page = opened()
    page.goto("/changes")
    assert "nothing of it was published" in page.inner_text("main")
    assert page.locator(".stage").first.locator("image.mask:visible").count() == 4
    assert "area of fox: 768 to 600\n" in page.inner_text("main")
