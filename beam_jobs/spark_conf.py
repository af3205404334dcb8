"""The site's Spark settings. `spark-submit` would apply them, but the job server is started without it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from beam_jobs.request import is_local_master
from shardsmith.errors import ConfigError
from shardsmith.strings.text import decode

_SETTING = re.compile(r"^[ \t]*(spark\.[^\s=:]+)[ \t]*[=:]?[ \t]*(.*?)[ \t]*$", re.MULTILINE)
_OWN_SERVER = "Start Beam's job server yourself with spark-submit, and name its address in job_endpoint"


def settings(master: object) -> dict[str, str]:
    """Reads `spark-defaults.conf`, and refuses what only `spark-submit` can do. `master` is from the options."""
    if str(master).startswith("yarn"):
        raise ConfigError(f"spark_master_url is {master}, and Shardsmith does not submit to YARN. {_OWN_SERVER}.")
    if not (folder := _folder()) or not (file := folder / "spark-defaults.conf").is_file():
        return {}
    text = "\n".join(decode(file.read_bytes(), "utf-8", str(file)).splitlines())
    found = {key: re.sub(r"\\(.)", r"\1", value) for key, value in _SETTING.findall(re.sub(r"\\\n[ \t]*", "", text))}
    if not is_local_master(site_master := found.pop("spark.master", None)) and not master:
        raise ConfigError(
            f"{file} sets spark.master to {site_master}. Say where this build runs: set spark_master_url in "
            "runner.options to that, or to local[*]."
        )
    if found.get("spark.submit.deployMode") == "cluster":
        raise ConfigError(f"{file} sets spark.submit.deployMode to cluster, but the driver runs here. {_OWN_SERVER}.")
    if found.get("spark.jars.packages"):
        raise ConfigError(
            f"{file} sets spark.jars.packages, which only spark-submit fetches. List the jars in spark.jars."
        )
    if absent := [jar for jar in jars(found) if not Path(jar).is_file()]:
        raise ConfigError(f"{file} has {absent[0]} in spark.jars, which is no file on this machine. Download it here.")
    return found


def jars(found: Mapping[str, str]) -> list[str]:
    """The paths in `spark.jars`. They must be staged, since Beam replaces that setting with the files it stages."""
    listed = filter(None, map(str.strip, found.get("spark.jars", "").split(",")))
    return [re.sub("^(file|local):(//)?", "", jar) for jar in listed]


def java_flags(found: Mapping[str, str]) -> Iterator[str]:
    yield from (f"-D{key}={value}" for key, value in found.items())
    if memory := found.get("spark.driver.memory"):
        yield f"-Xmx{memory.lower().removesuffix('b')}{'m' * memory.isdigit()}"
    for key in ("spark.driver.defaultJavaOptions", "spark.driver.extraJavaOptions"):
        yield from shlex.split(found.get(key, ""))


def class_path(found: Mapping[str, str]) -> list[str]:
    """The site's additions to the class path. Spark and Hadoop look for their other files of settings there."""
    places = (found.get("spark.driver.extraClassPath"), *jars(found), _folder(), os.environ.get("HADOOP_CONF_DIR"))
    return [str(place) for place in places if place]


def _folder() -> Path | None:
    if named := os.environ.get("SPARK_CONF_DIR"):
        return Path(named).absolute()
    return Path(home, "conf").absolute() if (home := os.environ.get("SPARK_HOME")) else None
