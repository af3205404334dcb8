"""The tools that check `infra/`, and a way to follow the Dockerfile with no Docker engine."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from string import Template

import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc as fn_api
from apache_beam.portability.api import beam_provision_api_pb2 as provision
from apache_beam.portability.api import beam_provision_api_pb2_grpc as provision_api
from parts import installed, program

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"

# What `docker build --check` runs. It is told that every base image is empty, so that it asks no registry.
_LINTER = """package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"runtime"

	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/client/llb/sourceresolver"
	"github.com/moby/buildkit/frontend/dockerfile/dockerfile2llb"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/opencontainers/go-digest"
)

type offline struct{}

func (offline) ResolveImageConfig(
	_ context.Context, name string, _ sourceresolver.Opt,
) (string, digest.Digest, []byte, error) {
	platform := `"os": "linux", "architecture": "` + runtime.GOARCH + `"`
	return name, "", []byte(`{` + platform + `, "config": {"Env": ["PATH=/bin"]}, "rootfs": {"diff_ids": ["0"]}}`), nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	text := must(io.ReadAll(os.Stdin))
	source := llb.NewSourceMap(nil, "Dockerfile", "Dockerfile", text)
	source.Definition = &llb.Definition{}
	options := dockerfile2llb.ConvertOpt{SourceMap: source, MetaResolver: offline{}}
	lint := must(dockerfile2llb.DockerfileLint(context.Background(), text, options))
	stages, _, _ := instructions.Parse(must(parser.Parse(bytes.NewReader(text))).AST, nil)
	json.NewEncoder(os.Stdout).Encode(map[string]any{"warnings": lint.Warnings, "error": lint.Error, "stages": stages})
}
"""


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


def from_conda(*packages, flags=()):
    def install(folder):
        shutil.rmtree(folder, ignore_errors=True)
        output_of(
            program("micromamba"),
            "create",
            "-y",
            "-p",
            folder,
            "--override-channels",
            "-cconda-forge",
            *flags,
            *packages,
        )

    return installed("-".join(packages).replace("=", "-"), install)


def docker_compose():
    return from_conda("docker-compose=5.5.1") / "bin/docker-compose"


def tofu_in(folder):
    """A function that runs OpenTofu on a copy of the module, with the provider from a mirror on this disk."""
    home = from_conda("opentofu=1.11.5", "terraform-provider-google=7.33.0")
    [providers] = (home / "plugins").iterdir()
    module = shutil.copytree(
        INFRA / "gcp", folder / "gcp", ignore=shutil.ignore_patterns(".*", "*.tfstate*", "*.tfvars")
    )
    # The package files its provider under Terraform's name for it, which a test's copy may just as well use.
    settings = module / "main.tf"
    settings.write_text(settings.read_text().replace('"hashicorp/', f'"{providers.name}/hashicorp/'))

    def tofu(*arguments):
        return output_of(home / "bin/tofu", *arguments, "-no-color", cwd=module)

    tofu("init", "-backend=false", f"-plugin-dir={providers.parent}")
    return tofu


def read_dockerfile(text, version="v0.25.1"):
    """BuildKit's `warnings`, `error` and `stages`."""

    def install(folder):
        folder.mkdir(exist_ok=True)
        (folder / "go.mod").write_text(f"module lint\ngo 1.24\nrequire github.com/moby/buildkit {version}\n")
        (folder / "main.go").write_text(_LINTER)
        output_of(program("go"), "build", "-mod=mod", "-o", "lint", cwd=folder)

    home = installed(f"buildkit-lint-{version}-{zlib.crc32(_LINTER.encode()):x}", install)
    return json.loads(output_of(home / "lint", input=text))


def beam_boot(version):
    """The entry point of Beam's image, built from that release's source."""

    def install(folder):
        package = f"github.com/apache/beam/sdks/v2/python/container@v{version}"
        output_of(program("go"), "install", package, env=os.environ | {"GOBIN": str(folder)})

    return installed(f"beam-boot-{version}", install) / "container"


class Image:
    """Follows the stages' instructions in a folder that stands for `/`. Files of other images are left out."""

    def __init__(self, root, *stages):
        self.root = self.working_folder = root
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_"))}
        (root / "bin").mkdir()
        (root / "bin/python").symlink_to(Path(sys.executable).resolve())
        self.environment = inherited | {"PATH": f"{root}/bin:{os.defpath}"}
        for stage in stages:
            for instruction in stage["Commands"]:
                self._follow(instruction)

    def program(self, name):
        return shutil.which(name, path=self.environment["PATH"])

    def run(self, *command, **environment):
        return output_of(*command, env=self.environment | environment, cwd=self.working_folder)

    def _follow(self, instruction):
        match instruction:
            case {"CmdLine": [script], "PrependShell": True}:
                self.run("sh", "-c", self._moved(script))
            case {"Env": pairs}:
                for pair in pairs:
                    self.environment[pair["Key"]] = Template(self._moved(pair["Value"])).substitute(self.environment)
            case {"SourcePaths": sources, "DestPath": target, "From": ""}:
                self._copy(sources, self.root / target.lstrip("/"))
            case {"Path": folder}:
                self.working_folder = self.root / folder.lstrip("/")
                self.working_folder.mkdir(parents=True)
            case _:
                assert instruction.get("From") or instruction.get("PrependShell") is False, instruction

    def _moved(self, text):
        return text.replace("/opt/", f"{self.root}/opt/")

    def _copy(self, sources, target):
        rules = (ROOT / ".dockerignore").read_text().splitlines()
        context = [rule[1:] for rule in rules if rule.startswith("!")]
        target.mkdir(parents=True, exist_ok=True)
        for name in context if sources == ["."] else sources:
            assert name in context, f".dockerignore hides {name}"
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(ROOT / name, target)


class _IdleRunner(provision_api.ProvisionServiceServicer, fn_api.BeamFnControlServicer, fn_api.BeamFnLoggingServicer):
    def __init__(self):
        self.address, self.workers, self.log = "", [], []

    def GetProvisionInfo(self, request, context):  # noqa: N802
        endpoints = {f"{name}_endpoint": {"url": self.address} for name in ("artifact", "control", "logging")}
        return provision.GetProvisionInfoResponse(info={"pipeline_options": {"options": {}}, **endpoints})

    def Control(self, replies, context):  # noqa: N802
        self.workers.append(dict(context.invocation_metadata())["worker_id"])
        return iter(())

    def Logging(self, batches, context):  # noqa: N802
        for batch in batches:
            self.log.extend(entry.message for entry in batch.log_entries)
        return iter(())


@contextmanager
def idle_runner():
    """The runner's side of Beam's worker protocol. It notes each worker that asks for work, and has none to give."""
    runner, server = _IdleRunner(), grpc.server(ThreadPoolExecutor(8))
    provision_api.add_ProvisionServiceServicer_to_server(runner, server)
    fn_api.add_BeamFnControlServicer_to_server(runner, server)
    fn_api.add_BeamFnLoggingServicer_to_server(runner, server)
    runner.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield runner
    finally:
        server.stop(0).wait()
