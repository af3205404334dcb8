"""The process that deploys datasets and starts their runs, started by `flows.serving`.

Each run is a child in this process's group, so no run outlives `serve`.
"""

import asyncio
import json
import tempfile

from shardsmith.system import processes


def main(private_folder: str) -> None:
    wait_for_request = processes.watch_parent()
    # Prefect would keep the folders of runs in /tmp/runner_storage, which any account can create first.
    tempfile.tempdir = private_folder
    asyncio.run(_serve(json.loads(wait_for_request())))


async def _serve(datasets: list[dict[str, str]]) -> None:
    from flows.build import build_dataset

    # isort: split
    from prefect import get_client
    from prefect.client.schemas.actions import DeploymentUpdate
    from prefect.runner import Runner
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    runner = Runner("shardsmith")
    for dataset in datasets:
        deployment = await runner.aadd_flow(
            build_dataset,
            name=dataset["name"],
            schedule=Cron(dataset["cron"], timezone=dataset["timezone"]),
            parameters={"config": dataset["config"]},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        async with get_client() as client:  # Clears the limit that release 0.2 set. `locks.py` says why.
            await client.update_deployment(deployment, DeploymentUpdate(concurrency_limit=None))
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):  # Until it has started, SIGTERM would not pause the schedules.
        await asyncio.sleep(0.05)
    if runner.started:
        processes.reply(b"ready")
    await running
