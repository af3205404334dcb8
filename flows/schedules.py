"""Which datasets to build when: read from their configs, and checked before anything starts."""

import asyncio
import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import flows.prefect_defaults  # noqa: F401

# isort: split
from prefect.server.schemas.schedules import CronSchedule

from shardsmith.config.load import load_config
from shardsmith.errors import ConfigError
from shardsmith.io import storage
from shardsmith.strings.text import quoted

_NOT_IN_A_DEPLOYMENT_NAME = re.compile(r"[/%&<>]|\.(?=py$)")


class Dataset(NamedTuple):
    name: str  # The name of its Prefect deployment.
    config: str
    out: str
    cron: str
    timezone: str
    webhook_env: str | None

    def next_run(self) -> datetime:
        """The next scheduled time. Raises ValueError if the cron text is malformed, or matches no future date."""
        [date] = asyncio.run(CronSchedule(cron=self.cron, timezone=self.timezone).get_dates(1))
        return date


def read_datasets(files: Sequence[str]) -> list[Dataset]:
    """Reads each config's dataset, and reports all invalid configs in one error. A file named twice counts once."""
    datasets: dict[str, Dataset] = {}
    faults = []
    for file in {storage.resolve(file): file for file in files}.values():
        try:
            dataset = _read(file)
            for other_file, other in datasets.items():
                _check_no_conflict(file, dataset, other_file, other)
            datasets[file] = dataset
        except ConfigError as error:
            faults.append(str(error))
    if faults:
        raise ConfigError("\n".join(faults))
    return list(datasets.values())


def _read(file: str) -> Dataset:
    if not file.lower().endswith((".yaml", ".yml")):
        raise ConfigError(f"{file}: not a YAML config. `shardsmith init` writes one; give it a `schedule`.")
    if not storage.find(storage.resolve(file)):
        raise ConfigError(f"{file}: no such file. Name a dataset's YAML config.")
    config = load_config(file)
    if config.schedule is None:
        raise ConfigError(
            f'{file}: has no `schedule`. Add one, such as `schedule: {{cron: "0 2 * * *"}}` for 02:00 UTC each night, '
            "or build it once with `shardsmith build`."
        )
    name, schedule = _NOT_IN_A_DEPLOYMENT_NAME.sub("-", config.title), config.schedule
    webhook = config.notify.webhook_env if config.notify else None
    dataset = Dataset(name, storage.resolve(file), storage.real(config.out), schedule.cron, schedule.timezone, webhook)
    try:
        dataset.next_run()
    except ValueError as error:
        raise ConfigError(
            f"{file}: `schedule.cron` is {quoted(schedule.cron)}, which is not cron, or never comes. "
            'Give minute, hour, day of month, month and day of week, such as "0 2 * * *" for 02:00 each night.'
        ) from error
    return dataset


def _check_no_conflict(file: str, dataset: Dataset, other_file: str, other: Dataset) -> None:
    if dataset.out == other.out:
        raise ConfigError(
            f"{file}: `out` is {dataset.out}, as in {other_file}, so each would replace the other's version. "
            "Give each an `out` of its own, or list both sources in one config."
        )
    if dataset.name == other.name:
        raise ConfigError(
            f"{file}: the dataset is called {quoted(dataset.name)}, as is that of {other_file}, "
            "and Prefect tells schedules apart by name. Give one of them another `name`."
        )
