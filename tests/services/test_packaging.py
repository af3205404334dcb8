"""A wheel and a git URL install with pip and with uv, away from the checkout, and what they install works."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest
from parts import UV, free_port, running
from serving import eventually

ROOT = Path(__file__).parents[2]
PACKAGES = ("shardsmith", "beam_jobs", "flows", "shardsmith_cli")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, as a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    for words in ("init", "add --all", "-c user.name=test -c user.email=test@localhost commit --message=test"):
        run("git", *words.split(), cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, repository)  # By way of the source archive.
    return next(folder.glob("*.whl"))


@pytest.mark.ci
def test_wheel_has_every_file_of_the_packages(repository, wheel):
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == set(run("git", "ls-files", *PACKAGES, cwd=repository).splitlines())
    assert shipped >= {"shardsmith/dataset.schema.json", "shardsmith/py.typed", "shardsmith/report/report.html"}


@pytest.mark.parametrize(
    ("installer", "form", "flags"),
    [
        ("pip", "wheel", []),
        ("pip", "git", []),
        ("uv", "wheel", []),
        pytest.param("uv", "git", [], marks=pytest.mark.ci),
        pytest.param("uv", "wheel", ["--resolution=lowest-direct"], id="lowest-bounds"),
    ],
)
def test_installed_command_builds_exports_and_browses_beside_a_users_own_flows(
    installer, form, flags, repository, wheel, voc, tmp_path, monkeypatch
):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))  # An older Prefect cannot open a newer one's.
    environment, project = tmp_path / "environment", tmp_path / "project"
    python = environment / "bin/python"
    run(sys.executable, "-m", "venv", environment)
    install = [python, "-m", "pip", "install"] if installer == "pip" else [UV, "pip", "install", "--python", python]
    # uv takes only what it is given by name for a direct dependency.
    bounds = ["-r", repository / "pyproject.toml", "--extra=s3", "--extra=dataflow"] if flags else []
    run(*install, *flags, *bounds, wheel if form == "wheel" else f"git+{repository.as_uri()}", cwd=tmp_path)

    for name in ("flows", "beam_jobs"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise SystemExit('the user\\'s own package was imported')")
    voc.add("a").add("b")
    command = [environment / "bin/shardsmith", "build", voc.root, "--out", "out", "--json"]
    summary = json.loads(run(*command, "--", "--direct_num_workers=2", cwd=project))
    assert (summary["status"], summary["splits"]) == ("published", {"train": 2})
    assert "data:image/jpeg" in Path(summary["path"], "report.html").read_text()
    script = "import shardsmith; print(shardsmith.__file__, len(list(shardsmith.open('out').tf_dataset('train', 1))))"
    where, batches = run(python, "-c", script, cwd=project).split()
    assert (Path(where).is_relative_to(environment), batches) == (True, "2")
    run(command[0], "export", "out", "--format", "coco", "--to", "coco", cwd=project)
    assert len(json.loads((project / "coco/annotations/instances_train.json").read_text())["images"]) == 2
    port = free_port()
    with running([command[0], "browse", project / "out", "--no-open", "--port", port], port, tmp_path / "log"):
        address = eventually(lambda: re.search(r"http://\S+token=\S+", (tmp_path / "log").read_text()))[0]
        with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
            page = browser.get(address)
            assert "a.jpg" in page.text
            assets = re.findall(r'(?:href|src)="(/[^"]*\.(?:css|js))"', page.text)
            assert {browser.get(page.url.join(one)).status_code for one in assets} == {200}
    shutil.rmtree(environment)  # It takes gigabytes.


@pytest.mark.ci
def test_reader_opens_a_dataset_with_no_framework_in_under_450_mb(repository, tmp_path, shapes):
    run(UV, "build", "--python", sys.executable, "--out-dir", tmp_path, repository / "packaging/reader")
    run(UV, "venv", "--python", sys.executable, environment := tmp_path / "environment")
    run(UV, "pip", "install", "--python", environment, next(tmp_path.glob("*.whl")))
    script = """
import importlib.util, sys, shardsmith
dataset = shardsmith.open(sys.argv[1])
print(len(list(dataset.samples("train"))), dataset.get("main/0.jpg")["masks"].sum(), dataset.table("objects").num_rows)
print([name for name in ("apache_beam", "prefect", "tensorflow", "flows") if importlib.util.find_spec(name)])
try:
    shardsmith.build("anywhere")
except shardsmith.ConfigError as error:
    print(error)
"""
    printed = run(environment / "bin/python", "-I", "-c", script, shapes.folder).splitlines()
    assert (printed[:2], "only reads datasets" in printed[2]) == (["5 768 6", "[]"], True)
    assert sum(file.lstat().st_size for file in environment.rglob("*")) < 450e6
