"""Tries each library in a child process, alone and then together, so that a crash can be reported."""

import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from shardsmith.strings.text import some

_SECONDS = 300
_TITLES = {
    "protobuf": "protobuf",
    "tensorflow": "TensorFlow",
    "beam": "Beam",
    "pillow": "Pillow",
    "simplejpeg": "simplejpeg",
}
_OURS = {"tensorflow", "apache-beam", "shardsmith"}
_FRESH = "install Shardsmith in a new virtual environment, from its requirements.lock"
_PROTOBUF_CLASH = re.compile(
    r"Descriptors cannot (not )?be created|VersionError|[Gg]encode|File already exists in database|libprotobuf"
    r"|(ImportError|AttributeError).*(google\.protobuf|MessageFactory)|undefined symbol: \S*protobuf"
)
_IMAGE_CLASH = re.compile(
    r"Wrong JPEG library|JPEG parameter struct|(built|compiled) with libpng|[Ii]ncompatible libpng"
    r"|lib(jpeg|png|turbojpeg)[^ ]*\.(so|dylib)|undefined symbol: (jpeg|png)_"
)


class Check(NamedTuple):
    name: str
    verdict: Literal["ok", "note", "fault"]
    found: str
    advice: str = ""


def check_libraries() -> Iterator[Check]:
    yield Check("Python", "ok", f"{platform.python_version()} ({sys.executable})")
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda name: _probed(_TITLES[name], name), _TITLES))
        yield from map(_with_requirements, alone)
        # If two packages bring the same native library, both use the copy that is loaded first.
        if len(names := [name for name, check in zip(_TITLES, alone, strict=True) if check.verdict == "ok"]) > 1:
            orders = pool.map(lambda order: _probed("Together", *order), (names, names[::-1]))
            fault = next((check for check in orders if check.verdict == "fault"), None)
            yield fault or Check("Together", "ok", "they work in one process, loaded in either order")
    yield _java()


def _probed(title: str, *names: str) -> Check:
    command = [sys.executable, "-P", str(Path(__file__).with_name("probe.py")), *names]
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "2", "CUDA_VISIBLE_DEVICES": ""}
    try:
        result = subprocess.run(command, env=os.environ | quiet, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return Check(title, "fault", f"it did not load within {_SECONDS} s", f"To rule out a clash, {_FRESH}.")
    log, code = result.stderr.decode(errors="replace"), result.returncode
    if not code:
        return Check(title, "ok", result.stdout.decode(errors="replace").rpartition("\n")[2])
    telling = [line for line in log.splitlines() if _PROTOBUF_CLASH.search(line) or _IMAGE_CLASH.search(line)]
    said = next(iter(telling or log.strip().splitlines()[::-1]), f"exit code {code}").strip()[:300]
    found = f"crashed ({signal.strsignal(-code)})" + (f": {said}" if telling else "") if code < 0 else said
    return Check(title, "fault", found, _advice(log, code, names))


def _advice(log: str, code: int, names: tuple[str, ...]) -> str:
    if _PROTOBUF_CLASH.search(log):
        return f"This is a protobuf clash: the code was generated for another version. {_protobuf_cure()}"
    if code == -signal.SIGILL:
        return "It needs instructions that this processor lacks, such as AVX. Use another machine, or another build."
    is_native = code in (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS) and names not in (("beam",), ("protobuf",))
    if _IMAGE_CLASH.search(log) or is_native:
        paths = [name for name in ("LD_PRELOAD", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH") if os.environ.get(name)]
        unset = f"Unset {' and '.join(paths)}. If that is not enough, run" if paths else "Run"
        return (
            f"This is {'' if _IMAGE_CLASH.search(log) else 'probably '}an image-library clash: two copies of libjpeg "
            f"or libpng in one process. {unset} `pip install --force-reinstall --no-deps --only-binary :all: pillow "
            "simplejpeg`, whose wheels keep their copies to themselves."
        )
    return f"Reinstall it, or {_FRESH}."


def _with_requirements(check: Check) -> Check:
    """Adds a note or a fault to protobuf's check if an installed package requires another version of it."""
    if check.name != "protobuf" or check.verdict != "ok":
        return check
    version = check.found.split()[0]
    wanted = {name: one for name, one in _protobuf_requirements().items() if not one.specifier.contains(version, True)}
    if not wanted:
        return check
    needs = some(
        f"{name} needs {one.specifier}" for name, one in sorted(wanted.items(), key=lambda item: item[0] not in _OURS)
    )
    verdict: Literal["fault", "note"] = "fault" if wanted.keys() & _OURS else "note"
    return Check(check.name, verdict, f"{check.found}, but {needs}", f"This is a protobuf clash. {_protobuf_cure()}")


def _protobuf_cure() -> str:
    bounds = [bound for name, one in _protobuf_requirements().items() if name in _OURS for bound in one.specifier]
    lows, highs = (sorted(Version(one.version) for one in bounds if one.operator == sign) for sign in (">=", "<"))
    wanted = ",".join([*(f">={low}" for low in lows[-1:]), *(f"<{high.base_version}" for high in highs[:1])])
    return f"Run `pip install 'protobuf{wanted}'`, and keep any tool that needs another in an environment of its own."


def _protobuf_requirements() -> dict[str, Requirement]:
    found = {}
    for package in metadata.distributions():
        for line in (line for line in package.requires or () if line.lower().startswith("protobuf")):
            try:
                wanted = Requirement(line)
            except InvalidRequirement:
                continue
            if wanted.name.lower() == "protobuf" and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
                found[package.name.lower().replace("_", "-")] = wanted
    return found


def _java() -> Check:
    advice = "Only `--runner spark` needs it: a JDK, 11 or 17, and Maven."
    if (java := java_program("java")) is None:
        return Check("Java", "note", "not found", advice)
    said = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace").stderr
    version = match[1] if (match := re.search(r'version "([^"]+)"', said)) else "does not start"
    lacking = [name for name in ("javac", "mvn") if java_program(name) is None]
    if lacking or version.partition(".")[0] not in ("11", "17"):
        return Check("Java", "note", version + (f", without {' or '.join(lacking)}" if lacking else ""), advice)
    return Check("Java", "ok", f"{version}, with Maven")


def java_program(name: str) -> str | None:
    home = os.environ.get("JAVA_HOME")
    return (home and shutil.which(name, path=f"{home}/bin")) or shutil.which(name)
