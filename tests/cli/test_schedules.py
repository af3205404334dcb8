"""What needs no Prefect server: the text of a run's artifact, and the configs that `serve` turns down."""

import pytest
from drawing import thing
from harness import build, run
from lxml import html
from markdown_it import MarkdownIt

from flows.artifact import markdown_of
from shardsmith.versions.summary import Summary

NIGHTLY = "sources: [{path: raw}]\nschedule: {cron: '0 2 * * *'}\n"
OUR_TAGS = {"div", "h1", "h2", "p", "ul", "li", "code", "strong", "table", "thead", "tbody", "tr", "th", "td"}


def page_of(summary):
    markdown = markdown_of(Summary.model_validate(summary))
    return html.fromstring(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


def text_of(summary):
    return " ".join(page_of(summary).text_content().split())


def test_artifact_has_counts_findings_gates_and_the_diff(voc):
    first = build(voc.add("a", [thing("fox")]).root)
    second = build(voc.add("b", [thing("fox")]).add("c", image=b"").root)
    assert "Changes" not in text_of(first.summary)
    text = text_of(second.summary)
    for words in (
        f"Published: out Version: {second.version}",
        "written 2 quarantined 1",
        "Split train: 2 records",
        "fox 2",
        "1 quarantined JPEGImages/c.jpg",
        "max_quarantined waived 33.3%, limit 5%",
        f"Since {first.version}: 1 added. added main/JPEGImages/b.jpg",
    ):
        assert words in text


def test_artifact_of_a_run_that_read_nothing_gives_the_reason_alone():
    summary = {"status": "failed", "name": "pets", "error": "a.yaml:1: wrong.\na.yaml:2: wrong too."}
    assert text_of(summary) == "Failed: pets a.yaml:1: wrong. a.yaml:2: wrong too."


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        *(
            (text, text)
            for text in ("<img src=x>", "[a](b) ![c](d) www.e.test", "a|b\\|c\\", "`a` ``` <b>", "*a* &amp;")
        ),
        ("a\r# b\x1b\udcff", "a\\r# b\\x1b\\udcff"),
    ],
)
def test_users_text_stays_text_in_the_artifact(text, shown):
    summary = {
        "status": "refused",
        **dict.fromkeys(("name", "error", "path"), text),
        "notes": [text],
        "samples": {"written": 1},
        "splits": {text: 1},
        "classes": [{"id": 1, "name": text}],
        "rules": [
            {"rule": "r", "action": "noted", "count": 1, "examples": [{"file": text, "location": "", "message": text}]}
        ],
        "gates": [{"name": "g", "passed": False, "waived": True, "measured": 1, "limit": 0, "message": text}],
        "changes": {"since": "v", "examples": [{"kind": "added", "sample_id": text, "split": text, "detail": text}]},
    }
    page = page_of(summary)
    assert {element.tag for element in page.iter()} <= OUR_TAGS
    assert [code.text for code in page.iter("code")].count(shown) == 12


def test_serve_names_every_faulty_config_before_anything_starts(tmp_path):
    faults = {
        "unscheduled.yaml": ("out: b\nsources: [{path: raw}]", "has no `schedule`. Add one"),
        "word.yaml": ("out: c\n" + NIGHTLY.replace("0 2 * * *", "nightly"), "`schedule.cron` is 'nightly'"),
        "hour.yaml": ("out: d\n" + NIGHTLY.replace("0 2 * * *", "0 25 * * *"), "Give minute, hour, day of month"),
        "never.yaml": ("out: e\n" + NIGHTLY.replace("0 2 * * *", "0 2 31 2 *"), "never comes"),
        "zone.yaml": ("out: f\n" + NIGHTLY.replace("'}", "', timezone: Mars}"), ":3: `schedule.timezone` is 'Mars'"),
        "same-out.yaml": ("out: g/../a/\nname: g\n" + NIGHTLY, "as in a.yaml, so each would replace"),
        "same-name.yaml": ("out: other/a\n" + NIGHTLY, "the dataset is called 'a', as is that of a.yaml"),
        "gone.yaml": (None, "no such file"),
        "raw": (None, "not a YAML config"),
    }
    (tmp_path / "a.yaml").write_text("out: a\n" + NIGHTLY)
    for file, (text, _) in faults.items():
        if text:
            (tmp_path / file).write_text(text)
    result = run("serve", "./a.yaml", "a.yaml", *faults, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    for line, (file, (_, words)) in zip(
        result.stderr.removeprefix("Error: ").splitlines(), faults.items(), strict=True
    ):
        assert (line.startswith(f"{file}:"), words in line) == (True, True), line
