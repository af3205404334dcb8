"""What `report.html` holds. `services/test_browser.py` opens it."""

import base64
import hashlib
import io
import random

import lxml.html
import numpy as np
from drawing import photo, saved, scene, thing
from harness import build, invoke
from PIL import Image

from shardsmith.report import material, page, survey
from shardsmith.rules.reference import all_rules
from shardsmith.samples import Finding
from shardsmith.versions.opening import open_version
from shardsmith.versions.summary import RuleCount


def page_of(built):
    return lxml.html.fromstring((built.folder / "report.html").read_bytes())


def pictures(element):
    sources = element.xpath(".//img/@src")
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(one.partition(",")[2])))) for one in sources]


def words(element):
    return " ".join(element.text_content().split())


def test_pictures_are_found_though_a_split_has_lost_all_to_another(voc):
    voc.add("a").add("b").add("c").split("train", "a", "b").split("val", "a", "b").split("test", "c")
    built = build(voc.root)
    assert (len(built.summary["splits"]), len(pictures(page_of(built).get_element_by_id("gallery")))) == (2, 3)


def test_findings_are_pictured_with_the_box_before_and_after(detection):
    report = page_of(detection)
    assert "Published" in words(report.find(".//h1"))
    [clipped] = report.xpath("//article[@data-rule='box-outside-image']")
    boxes = {one.get("class").split()[0]: one.get("style") for one in clipped.xpath(".//div[img]/i")}
    assert boxes == {
        "before": "left:4.0%;top:24.0%;width:96.5%;height:48.0%",
        "after": "left:4.0%;top:24.0%;width:96.0%;height:48.0%",
    }
    assert [one.shape for one in pictures(clipped)] == [(50, 200, 3)]
    assert [one.shape for one in pictures(report.xpath("//article[@data-rule='image-undecodable']")[0])] == [
        (64, 96, 3)
    ]
    assert len(pictures(report.get_element_by_id("gallery"))) == 24
    assert "96 \N{MULTIPLICATION SIGN} 6489" in words(report.get_element_by_id("sizes"))


def test_refused_build_has_its_reason_its_changes_and_a_leak_side_by_side(voc, out):
    build(voc.add("a").add("b").split("train", "a", "copy").split("val", "b").root)
    refused = build(voc.add("copy", image=photo("JPEGImages/b")).add("a", [thing("owl")], image=None).root, force=False)
    report = page_of(refused)
    assert (refused.status, list(refused.folder.glob("*.tfrecord"))) == ("refused", [])
    assert "max_leaked failed" in words(report.find(".//header"))
    assert "main/JPEGImages/a.jpgchanged, train: label" in words(report.get_element_by_id("changes"))
    [pair] = report.xpath("//article[@data-rule='split-leak']//div[@class='pair']")
    assert (
        np.array_equal(*pictures(pair)),
        "train JPEGImages/copy.jpg" in words(pair),
        "val JPEGImages/b.jpg" in words(pair),
    ) == (True,) * 3
    assert invoke("report", f"{out}@{refused.version}") == (0, f"{refused.folder}/report.html\n")


def test_excluded_image_is_never_pictured_and_a_pictured_one_can_be_erased(voc, out):
    digest = hashlib.sha256(photo("private")).hexdigest()
    first = build(voc.add("a").add("b").add("unlabelled", image=photo("private"), xml=None).root)
    assert len(pictures(page_of(first))) == 3
    second = build(voc.root, exclude=[digest, "main/JPEGImages/b.jpg"])
    assert len(pictures(page_of(second))) == 1
    assert invoke("gc", out, "--containing", digest)[0] == 0
    assert (first.folder.exists(), second.folder.exists()) == (False, True)


def test_few_withheld_images_are_opened_and_they_are_counted(voc):
    for number in range(300):
        voc.add(f"u{number}", image=b"" if number < 2 else photo("u"), xml=None)
    built = build(voc.add("a").root)
    assert built.summary["work"]["source_files_opened"] == 2 + 2  # Of the four that are pictured, two are empty.
    assert "200 of the 300 findings" in words(page_of(built))


def test_report_of_the_worst_material_stays_under_10_mb(detection):
    name, rng = '"' * 300, random.Random(0)
    marks = tuple(material.Mark("before", (0.1, 0.1, 0.9, 0.9), name) for _ in range(2 * survey.MOST_MARKS))
    picture = material.Picture(name, name, name, rng.randbytes(20_000), (500, 500), marks, ((0.5, 0.5),) * 120)
    findings = [Finding(name, name, rule.name, rule.action, name) for _ in range(50) for rule in all_rules()]
    cases = [material.Case(one, picture, picture) for one in findings[:120]]
    rules = [RuleCount(rule=rule.name, action=rule.action, count=10**9, examples=[]) for rule in all_rules()]
    summary = open_version(str(detection.folder)).amended(rules=rules)
    html = page.render(summary, material.ReportContent(material.Figures(), findings, cases, [picture] * survey.GALLERY))
    assert 3_000_000 < len(html.encode()) < 10_000_000


def test_noisy_photograph_gets_a_small_picture(voc):
    built = build(voc.add("a", image=saved(scene("a", size=(900, 900)), quality=100), size=(900, 900)).root)
    assert [one.shape for one in pictures(page_of(built))] == [(360, 360, 3)]
    assert (built.folder / "report.html").stat().st_size < 50_000
