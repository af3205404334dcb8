"""Installs the real programs that these tests need, once for each machine, and runs them on loopback."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardsmith-tests")
AS_LOCKED = ("--constraints", Path(__file__).parents[2] / "requirements.lock")
UV = str(Path(sys.executable).with_name("uv"))


def installed(name, install):
    """The folder that `install` has filled."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / name / ".ready").exists():
            install(CACHE / name)
            (CACHE / name / ".ready").touch()
    return CACHE / name


def program(name):
    assert shutil.which(name), f"These tests need `{name}` on PATH."
    return name


def environment_with(name, *requirements):
    """A virtual environment of its own, for packages that the project's lock must not have to agree with."""

    def install(folder):
        subprocess.run([UV, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([UV, "pip", "install", "--quiet", "--python", folder, *requirements], check=True)

    return installed(name, install)


def packages(name, *requirements):
    """A folder for PYTHONPATH, with packages that users would install beside Shardsmith."""

    def install(folder):
        command = [UV, "pip", "install", "--quiet", "--python", sys.executable, "--target", folder, *requirements]
        subprocess.run(command, check=True)

    return str(installed(name, install))


def fake_gcs_server(version="v1.56.1"):
    def install(folder):
        command = [program("go"), "install", f"github.com/fsouza/fake-gcs-server@{version}"]
        subprocess.run(command, env=os.environ | {"GOBIN": str(folder)}, check=True)

    return installed(f"fake-gcs-server-{version}", install) / "fake-gcs-server"


def tfds():
    return packages("tfds-4.9.10", "tensorflow-datasets==4.9.10", "tfrecord==1.14.6", *AS_LOCKED)


def audit():
    """The extra `audit`, as a value for PYTHONPATH."""
    others = packages("audit-5.27.1", "transformers==5.27.1", "faiss-cpu==1.16.1", "scipy==1.17.1", *AS_LOCKED)
    return os.pathsep.join([torch(), others])


def torch():
    return packages("torch-2.16.0-vision", "torch==2.16.0", "torchvision", *AS_LOCKED)


def moto_server(version="5.2.7"):
    return environment_with(f"moto-{version}", f"moto[server]=={version}") / "bin/moto_server"


def spark_home(version="3.5.10"):
    return next(environment_with(f"pyspark-{version}", f"pyspark=={version}").glob("lib/*/site-packages/pyspark"))


def chromium():
    if not shutil.which("chromium") and shutil.which("apt-get") and os.geteuid() == 0:
        for command in (["update"], ["install", "--yes", "--no-install-recommends", "chromium", "fonts-liberation"]):
            subprocess.run(["apt-get", "--quiet", *command], check=True)
    return shutil.which(program("chromium"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, port, log, **environment):
    """A program that has begun to listen on `port`. Leaving ends it, and all that it has started."""

    def listens():
        assert process.poll() is None, Path(log).read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    deadline = time.monotonic() + 180

    with (
        open(log, "w") as output,
        subprocess.Popen(
            list(map(str, command)),
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            while not listens():
                assert time.monotonic() < deadline, Path(log).read_text()
                time.sleep(0.05)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
