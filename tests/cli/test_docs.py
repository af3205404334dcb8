"""The manual is true: its commands run and print what it shows, its tables are the code's, and its links lead there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import generate
import jsonschema
import pytest
import yaml
from harness import COMMAND, invoke

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
ON_PATH = {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
# The environment is the one that runs this test, and the suite is not run again from within.
MAKE = 'make() { command make --old-file=.venv/.ready $([ "$1" = demo ] || echo --dry-run) "$@"; }\n'


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md"])
def test_commands_of_a_page_run_and_print_what_it_shows(page, tmp_path):
    (tmp_path / "Makefile").symlink_to(ROOT / "Makefile")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    environment = os.environ | ON_PATH | {"PREFECT_HOME": str(tmp_path / ".prefect")}
    printed = ""
    for language, block in blocks_of(ROOT / page):
        if language == "text":
            for line in block.splitlines():
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(f"^{pattern}$", printed, re.MULTILINE), f"{line}\nis not in\n{printed}"
            continue
        script = re.sub(r"(.*?) +# exits with (\d)", r"code=0; \1 || code=$?; [ $code = \2 ]", block)
        command = ["bash", "-ec", MAKE + script] if language == "sh" else [sys.executable, "-c", block]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, block + result.stdout + result.stderr
        printed = result.stdout + result.stderr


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
