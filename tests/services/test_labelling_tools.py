"""Jobs on a real Label Studio server, and in Datumaro, which is CVAT's own library of formats."""

import json
import subprocess

import httpx
import parts
import pytest
from labelling import SOURCES, boxes, outlines, send, take
from mending import OWL, Project

TOKEN = "0123456789abcdef0123456789abcdef01234567"
THROUGH_DATUMARO = """
import json, sys
from datumaro import Dataset
dataset = Dataset.import_from(sys.argv[1], "cvat")
print(json.dumps([(item.media.data.shape[:2], [one.type.name for one in item.annotations]) for item in dataset]))
dataset.export(sys.argv[2], "cvat")
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("studio"), parts.free_port()
    program = parts.environment_with("label-studio-1.23.2", "label-studio==1.23.2") / "bin/label-studio"
    command = [program, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", port, "--data-dir", home]
    command += [
        "--username",
        "test@example.com",
        "--password",
        TOKEN,
        "--user-token",
        TOKEN,
        "--enable-legacy-api-token",
    ]
    offline = {
        "LATEST_VERSION_CHECK": "false",
        "COLLECT_ANALYTICS": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    files = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(home / "job")}
    headers = {"Authorization": f"Token {TOKEN}"}
    with (
        parts.running(command, port, home / "log", **offline, **files, PYTHONPATH="", XDG_DATA_HOME=str(home)),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False) as client,
    ):
        yield client, home / "job"


def uploaded(studio, job):
    """Sets a project up as the docs say, and returns its address."""
    client, root = studio
    root.unlink(missing_ok=True)
    root.symlink_to(job)
    settings = {"title": "A job", "label_config": (job / "interface.xml").read_text()}
    number = client.post("/api/projects/", json=settings).raise_for_status().json()["id"]
    client.post("/api/storages/localfiles/", json={"project": number, "path": f"{root}/images"}).raise_for_status()
    client.post(
        f"/api/projects/{number}/import", files={"file": ("tasks.json", (job / "tasks.json").read_bytes())}
    ).raise_for_status()
    return f"/api/projects/{number}"


def downloaded(client, address, folder):
    folder.mkdir(exist_ok=True)
    content = client.get(f"{address}/export", params={"exportType": "JSON"}).raise_for_status().content
    (folder / "export.json").write_bytes(content)
    return json.loads(content)


@pytest.mark.parametrize("source", SOURCES)
def test_label_studio_serves_the_images_and_returns_an_untouched_job_as_it_was(project, studio, source, tmp_path):
    source(project)
    built, client = project.build(force=True), studio[0]
    tasks = downloaded(client, uploaded(studio, send(project, "label-studio")), tmp_path / "back")
    assert len(tasks) == built.summary["samples"]["written"]
    assert all(client.get(task["data"]["image"]).content.startswith(b"\xff\xd8") for task in tasks)
    assert all(task["annotations"][0]["result"] for task in tasks)
    assert take(project, tmp_path / "back") == []


def test_edit_in_label_studio_comes_back(project, studio, tmp_path):
    project.draw("a").build()
    client, address = studio[0], uploaded(studio, send(project, "label-studio"))
    [annotation] = downloaded(client, address, tmp_path / "back")[0]["annotations"]
    annotation["result"][0]["value"] |= {"x": 25, "width": 25, "rectanglelabels": ["owl"]}
    client.patch(f"/api/annotations/{annotation['id']}/", json={"result": annotation["result"]}).raise_for_status()
    downloaded(client, address, tmp_path / "back")
    assert take(project, tmp_path / "back")
    project.build(force=True)
    assert project.objects("a") == [("owl", (24, 12, 48, 36)), ("owl", OWL)]


def test_label_studio_decodes_a_brush_as_it_was_meant(project):
    outlines(project)
    project.build()
    script = """
import json, sys
from label_studio_sdk.converter.brush import decode_rle
for task in json.load(open(sys.argv[1])):
    if "/c-" in task["data"]["image"]:
        alpha = decode_rle(task["annotations"][0]["result"][0]["value"]["rle"]).reshape(64, 96, 4)[..., 3]
        print(alpha[4:34, 50:52].min(), (alpha > 0).sum())
"""
    python = parts.environment_with("label-studio-1.23.2", "label-studio==1.23.2") / "bin/python"
    assert subprocess.check_output(
        [python, "-I", "-c", script, send(project, "label-studio") / "tasks.json"]
    ).split() == [b"255", b"60"]


@pytest.mark.parametrize(("source", "shapes"), [(boxes, {"bbox"}), (outlines, {"polygon", "mask"})])
def test_datumaro_reads_a_job_and_writes_it_back_unchanged(project, source, shapes, tmp_path):
    source(project)
    project.build(force=True)
    python = parts.environment_with("datumaro-1.13.12", "datumaro==1.13.12") / "bin/python"
    items = json.loads(
        subprocess.check_output([python, "-I", "-c", THROUGH_DATUMARO, send(project, "cvat"), tmp_path / "back"])
    )
    assert {tuple(size) for size, _ in items} == {(64, 96)}
    assert {kind for _, kinds in items for kind in kinds} == {"label", *shapes}
    assert take(project, tmp_path / "back") == []
