"""The manual is true: its tables are the code's, and its links lead there."""

import os
import re
import subprocess

import generate
import jsonschema
import pytest
import yaml
from harness import invoke
from manual import ON_PATH, PAGES, ROOT, blocks_of


def test_generated_files_are_up_to_date():
    assert [file.name for file, text in generate.files().items() if file.read_text() != text] == [], "Run `make docs`."


def test_links_lead_to_a_file_and_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(((?!https?:)[^)]+)\)", page.read_text())]
    assert len(links) > 50
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), (page.name, link)
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (page.name, link)


def test_troubleshooting_quotes_real_messages():
    table = (ROOT / "docs/troubleshooting.md").read_text().partition("## In a build")[2]
    quotes = re.findall("`(.*?)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    source = "".join(file.read_text() for file in ROOT.glob("[sbf]*/**/*.py"))
    assert len(quotes) > 10
    assert [quote for quote in quotes if quote not in source] == []


def test_schema_takes_the_manuals_configs_and_refuses_a_typo():
    validator = jsonschema.Draft202012Validator(generate.schema())
    shown = [block for page in PAGES for language, block in blocks_of(page) if language == "yaml" and "${" not in block]
    least = {"out": "out", "sources": [{"path": "raw", "annotations": "a.json"}], "labels": {"classes": [7, "cat"]}}
    assert len(shown) > 2
    for text in (*shown, (ROOT / "examples/nightly.yaml").read_text()):
        validator.validate(least | yaml.safe_load(text))
    for typo in ({"gate": {}}, {"rules": {"box-emtpy": "fail"}}, {"retention": {"min_age": "a week"}}):
        assert not validator.is_valid(least | typo)


@pytest.mark.parametrize("name", generate.commands())
def test_help_has_an_example(name):
    code, text = invoke(name, "--help")
    assert code == 0
    assert f"Example: shardsmith {name}" in text


@pytest.mark.parametrize(("typed", "offered"), [("ro", ["rollback"]), ("build --f", ["--format", "--force", "--full"])])
def test_tab_completes_commands_and_flags(typed, offered):
    script = f"""
        eval "$(_SHARDSMITH_COMPLETE=source_bash shardsmith)"
        COMP_WORDS=(shardsmith {typed}) COMP_CWORD={len(typed.split())}
        _shardsmith_completion shardsmith
        echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], env=os.environ | ON_PATH, text=True).split() == offered
