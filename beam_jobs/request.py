"""The request that a job's process receives. Imports no Beam."""

import ipaddress
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from shardsmith.config.model import Runner
from shardsmith.errors import ConfigError
from shardsmith.io import paths, storage

JobName = Literal["options", "cancel", "read", "check", "compare", "write", "verify", "export", "embed"]
Graph = Callable[[Any], None]
"""Adds a job's steps to a pipeline."""

CANCEL_SECONDS = 900
"""How long to keep trying to cancel a remote job. Dataflow can take minutes to accept that, and more to do it."""


class JobSettings(NamedTuple):
    """The runner, the deadline and the dataset that all the jobs of a build share."""

    runner: Runner
    deadline: datetime
    dataset: str = ""
    out: str = ""
    version: str = ""

    @property
    def label(self) -> str:
        """The dataset's name, in the characters that a service accepts."""
        return re.sub("[^a-z0-9]+", "-", self.dataset.lower()).strip("-")

    @property
    def is_detached(self) -> bool:
        """Whether a job would outlive the process that submits it."""
        return self.runner.name == "dataflow" or (self.runner.name == "spark" and "job_endpoint" in self.runner.options)

    def job_name(self, job: JobName) -> str:
        return f"shardsmith-{self.label[:20]}-{job}-{self.version}"

    def job_file(self, job: JobName) -> str:
        return f"{paths.jobs_root(self.out)}/{self.version}-{job}.json"


class Request(NamedTuple):
    job: JobName
    settings: JobSettings
    spec: object
    workers: int  # How many workers the job can keep busy, if the machine has that many cores.


def is_on_this_machine(runner: Runner) -> bool:
    if runner.name != "spark":
        return runner.name == "direct"
    addresses = (str(runner.options.get(name, "local")) for name in ("spark_master_url", "job_endpoint"))
    return all(is_local_master(address) or is_loopback(address) for address in addresses)


def is_local_master(master: object) -> bool:
    return str(master or "local").partition("[")[0] == "local"


def is_loopback(address: str) -> bool:
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_locations(places: Iterable[str], runner: Runner) -> None:
    local = next(filter(storage.is_local, places), None)
    if local and not is_on_this_machine(runner):
        raise ConfigError(
            f"{local} is on this machine, where the workers of {runner.name.title()} cannot reach it. "
            "Keep the sources, `out` and any exports in buckets, or use the direct runner."
        )
