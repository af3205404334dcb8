"""Shows that a change alters no result: `python benchmarks/compare.py COMMIT TARGET...`.

Each target, a source or a config, is built by the code of that commit and by this checkout. The two must end in the
same way, and store the same shards, indexes, label maps, manifests and counts.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

ROOT = Path(__file__).parents[1]
# The other fields of a summary hold times, paths, digests of the code, and sentences that may be reworded.
COUNTS = ("status", "exit_code", "task", "splits", "shards", "classes", "input_images", "samples", "findings", "work")
OPAQUE = dict.fromkeys(("recipe", "content_xxh3", "details_xxh3", "fingerprint"))


def stored(summary: dict[str, Any]) -> dict[str, Any]:
    """Every result of a build, by name, in a form that can be compared."""
    results = {field: summary[field] for field in COUNTS}
    results["gates"] = [(gate["name"], gate["measured"]) for gate in summary["gates"]]
    folder = Path(summary["path"] or os.devnull)
    for file in filter(Path.is_file, folder.rglob("*")):
        name = str(file.relative_to(folder))
        if file.suffix == ".parquet":
            rows = [str(row | OPAQUE) for row in pq.read_table(file).to_pylist()]
            results[name] = sorted(rows)
        elif name not in ("summary.json", "report.html"):
            results[name] = hashlib.sha256(file.read_bytes()).hexdigest()
    return results


def built(code: Path, target: str, out: Path) -> dict[str, Any]:
    command = [sys.executable, "-P", "-c", "from shardsmith_cli.main import main; main()", "build", target]
    flags = ["--out", str(out), "--no-prefect", "--force", "--json"]
    result = subprocess.run([*command, *flags], env=os.environ | {"PYTHONPATH": str(code)}, capture_output=True)
    return stored(json.loads(result.stdout))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("targets", nargs="+")
    given, differing, shards = parser.parse_args(), 0, 0
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(2) as pool:
        archive = subprocess.check_output(["git", "archive", "--prefix=code/", given.commit], cwd=ROOT)
        subprocess.run(["tar", "-xC", work], input=archive, check=True)
        for target in given.targets:
            with tempfile.TemporaryDirectory(dir=work) as outputs:
                outs = [Path(outputs, side, "out") for side in ("old", "new")]
                old, new = pool.map(built, (Path(work, "code"), ROOT), [target] * 2, outs)
            shards += sum(name.endswith(".tfrecord") for name in old)
            if names := sorted(name for name in {*old, *new} if old.get(name) != new.get(name)):
                differing += 1
                print(f"{target} differs in {', '.join(names)}", flush=True)
    print(
        f"{len(given.targets) - differing} targets are the same and {differing} differ; {shards} shards were compared"
    )
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
