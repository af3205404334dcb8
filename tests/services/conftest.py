import sys

import emulators
import parts
import pytest
from drawing import Voc, photo, thing
from harness import build
from serving import Project


@pytest.fixture
def project(tmp_path, prefect_home):
    project = Project(tmp_path, prefect_home)
    yield project
    project.clear_up()


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    with emulators.gcs(tmp_path_factory.mktemp("gcs")) as emulator:
        yield emulator


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with emulators.s3(tmp_path_factory.mktemp("s3")) as emulator:
        yield emulator


@pytest.fixture(scope="session", params=["gcs", "s3"])
def store(request):
    return request.getfixturevalue(request.param)


class Dataset:
    """A source with a few faults, and what the direct runner makes of it on a disk."""

    def __init__(self, folder, count):
        self.voc = Voc(folder / "raw")
        names = [f"n{number}" for number in range(count)]
        for number, name in enumerate(names):
            self.voc.add(name, [thing(["fox", "owl"][number % 2], (5, 5, 90 + number % 9, 50))])
        self.voc.add("cut", image=photo("cut")[:900]).add("é [1]#?+%41")
        self.voc.split("train", "cut", "é [1]#?+%41", *names[count // 5 :]).split("val", *names[: count // 5])
        self.settings = {"output": {"shard_size": "400kB"}}
        self.on_disk = build(self.voc.root, **self.settings)


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """Its files fill more than one page of a listing."""
    return Dataset(tmp_path_factory.mktemp("large"), 520)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return Dataset(tmp_path_factory.mktemp("small"), 30)


@pytest.fixture(scope="module")
def browser():
    sys.path.append(parts.packages("playwright-1.66.1", "playwright==1.66.1"))
    from playwright.sync_api import sync_playwright

    flags = [
        "--disable-quic",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=parts.chromium(), args=flags)
