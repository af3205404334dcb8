"""PyTorch's loader in real training processes, which are killed and resumed."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import parts

ROOT = Path(__file__).parents[2]

TRAINER = """
import json, os, signal, sys
import shardsmith, torch
from torch import distributed

out, work, rank, hosts, workers, last = *sys.argv[1:3], *map(int, sys.argv[3:])
distributed.init_process_group("gloo", f"file://{work}/meeting-{hosts}-{last}", rank=rank, world_size=hosts)
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
dataset = shardsmith.open(out, cache=f"{work}/cache")
options = {"shuffle": True, "num_workers": workers, "transform": lambda one: one | {"draw": torch.rand(())}}
loader = dataset.torch_loader("train", 48 // hosts, **options)
first = 0
if os.path.exists(f"{work}/checkpoint"):
    saved = torch.load(f"{work}/checkpoint")
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])
    first = saved["loader"]["epoch"]
for epoch in range(first, 3):
    loader.set_epoch(epoch)
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["image"].float().mean((2, 3)) / 255), batch["label"]).backward()
        optimizer.step()
        state = loader.state_dict()
        print(json.dumps([state["epoch"], state["step"], batch["sample_id"], batch["draw"].tolist()]), flush=True)
        if rank == 0:
            torch.save({"model": model.state_dict(), "loader": state}, f"{work}/checkpoint")
        distributed.barrier()
        if 9 * state["epoch"] + state["step"] == last:
            os.killpg(0, signal.SIGKILL)  # This process and its workers, which have a group of their own.
try:
    loader.load_state_dict(loader.state_dict() | {"version": "another"})
except shardsmith.ConfigError as error:
    assert "Open OUT@another" in str(error)
else:
    sys.exit("It took the state of another version.")
"""


def train(out, work, hosts, workers, last=0):
    """For each step, its place, and the ids and the random numbers of each host."""
    work.mkdir(exist_ok=True)
    environment = os.environ | {"PYTHONPATH": f"{parts.torch()}{os.pathsep}{ROOT}", "GLOO_SOCKET_IFNAME": "lo"}
    commands = (
        [sys.executable, "-c", TRAINER, out, *map(str, (work, rank, hosts, workers, last))] for rank in range(hosts)
    )
    processes = [
        subprocess.Popen(one, env=environment, stdout=subprocess.PIPE, start_new_session=True) for one in commands
    ]
    try:
        printed = [list(map(json.loads, one.communicate(timeout=300)[0].splitlines())) for one in processes]
    finally:
        for process in processes:
            process.kill()
    assert (-signal.SIGKILL if last else 0) in {one.returncode for one in processes}
    return [(own[0][:2], [one[2] for one in own], [one[3] for one in own]) for own in zip(*printed, strict=True)]


def merged(steps):
    return [(place, sorted(name for own in ids for name in own)) for place, ids, _ in steps]


def test_killed_run_resumes_with_the_batches_of_an_unbroken_one(cifar, gcs, tmp_path):
    unbroken = train(str(cifar.folder), tmp_path / "unbroken", 2, 1)
    assert [len({name for _, ids in merged(unbroken[at : at + 9]) for name in ids}) for at in (0, 9, 18)] == [400] * 3
    out = gcs.upload(cifar.folder, f"{gcs.bucket()}/version")
    steps = train(out, tmp_path / "broken", 2, 2, last=7) + train(out, tmp_path / "broken", 2, 0, last=18)
    assert steps == unbroken[:18]
    gcs.requests.clear()
    assert merged(train(out, tmp_path / "broken", 1, 2)) == merged(unbroken[18:])
    assert not any(".tfrecord" in request.path for request in gcs.requests)
