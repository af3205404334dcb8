import os
import signal

# Before any import: tests reach loopback only, and libraries stay quiet.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    GCSFS_NO_TELEMETRY="1",
    CHECKPOINT_DISABLE="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
    TF_CPP_MIN_LOG_LEVEL="3",
)
for name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE"):
    os.environ.pop(name, None)
# A shell's background job ignores Ctrl-C, and so would the commands that tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pytest  # noqa: E402
import versions  # noqa: E402
from drawing import Voc  # noqa: E402

from flows import sequence  # noqa: E402


@pytest.fixture
def voc(tmp_path):
    return Voc(tmp_path / "raw")


@pytest.fixture
def out(voc):
    return voc.root.with_name("out")


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(sequence, "RETRY_DELAYS", (0, 0, 0))


@pytest.fixture(scope="session", autouse=True)
def prefect_home(tmp_path_factory):
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    return os.environ["PREFECT_HOME"]


@pytest.fixture(scope="session")
def detection(tmp_path_factory):
    return versions.detection(tmp_path_factory.mktemp("detection [1]"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return versions.shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def cifar(tmp_path_factory):
    return versions.cifar(tmp_path_factory.mktemp("cifar"))


@pytest.fixture(scope="session")
def segmentation(tmp_path_factory):
    return versions.segmentation(tmp_path_factory.mktemp("segmentation"))


@pytest.fixture(scope="session")
def multilabel(tmp_path_factory):
    return versions.multilabel(tmp_path_factory.mktemp("multilabel"))
