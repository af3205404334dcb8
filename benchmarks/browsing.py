"""Times `browse` on a million samples of ten fields and ten objects: `python browsing.py VERSION FOLDER SAMPLES`.

The manifest is made up, in FOLDER. Its rows refer to the real records of VERSION, so every picture is drawn.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

PART_SAMPLES, OBJECTS_EACH = 1000, 10
FILTERS = (
    *("split=val", "label=kind3", "label=kind3&size=small", "size=large", "q=00123", "rule=box-tiny"),
    *("status=written&sort=objects", "sort=name&page=900"),
)
FIELDS = {"site": "text", "patient": "text", **{f"value{number}": "float" for number in range(8)}}
WHERE = "site = 'north' AND patient < '{:06}'"


def enlarge(version: Path, folder: Path, count: int) -> None:
    shutil.copytree(version, folder, ignore=shutil.ignore_patterns("manifest"))
    real = {name: pq.read_table(version / "manifest" / name) for name in ("samples", "objects", "findings")}
    parts, rng = count // PART_SAMPLES, np.random.default_rng(0)
    for part in range(parts):
        split = "train" if part % 7 else "val"
        files = np.array([f"JPEGImages/{number * parts + part:07}.jpg" for number in range(PART_SAMPLES)])
        ids, flagged = np.char.add("main/", files), PART_SAMPLES // 10
        texts = rng.choice(["north", "south"], PART_SAMPLES), np.char.mod("%06d", rng.integers(0, 10**5, PART_SAMPLES))
        fields = pa.StructArray.from_arrays([*texts, *rng.random((8, PART_SAMPLES))], list(FIELDS))
        columns = {
            "samples": {"sample_id": ids, "filename": files, "split": [split] * PART_SAMPLES, "fields": fields},
            "objects": {
                "sample_id": ids.repeat(OBJECTS_EACH),
                "object_index": np.tile(np.arange(OBJECTS_EACH), PART_SAMPLES),
                **{name: rng.random(PART_SAMPLES * OBJECTS_EACH) * 20_000 for name in ("area", "xmax", "ymax")},
            },
            "findings": {"sample_id": ids[:flagged], "rule": ["box-tiny"] * flagged},
        }
        for name, own in columns.items():
            table = real[name].take(rng.integers(0, len(real[name]), len(own["sample_id"])))
            for column, values in own.items():
                table = table.set_column(table.column_names.index(column), column, pa.array(values))
            (folder / "manifest" / name).mkdir(parents=True, exist_ok=True)
            pq.write_table(
                table, folder / f"manifest/{name}/{split}-{part:05}-of-{parts:05}.parquet", compression="zstd"
            )
    summary = json.loads((folder / "summary.json").read_text())
    summary["samples"]["written"], summary["shards"] = count, {"train": parts}
    summary["fields"] = [{"name": name, "of": "samples", "type": kind} for name, kind in FIELDS.items()]
    (folder / "summary.json").write_text(json.dumps(summary))


def fetched(address: str) -> float:
    """The time at which a page has arrived."""
    with urllib.request.urlopen(address) as response:
        assert b"/tile.svg" in response.read()
    return time.perf_counter()


def main(version: str, folder: str, count: str) -> None:
    if not Path(folder).exists():
        enlarge(Path(version), Path(folder), int(count))
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("shardsmith"), "browse", folder, "--no-open", "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(word for word in server.stdout.readline().split() if word.startswith("http"))
            figures = {"first page": fetched(address) - start, "filters ready": fetched(f"{address}&sort=name") - start}
            times = {one: [-time.perf_counter() + fetched(f"{address}&{one}") for _ in range(3)] for one in FILTERS}
            figures["slowest filter"] = max(map(statistics.median, times.values()))
            searches = (f"{address}&q={urllib.parse.quote(WHERE.format(5000 + at))}" for at in range(5))
            figures["filter on fields"] = statistics.median(-time.perf_counter() + fetched(one) for one in searches)
            status = Path(f"/proc/{server.pid}/status").read_text()
            figures["memory"] = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
        finally:
            server.terminate()
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
