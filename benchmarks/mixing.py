"""Prints how well shuffled batches are mixed, beside a true random order: `python mixing.py OUT FIRST_APPENDED`.

The samples from the number FIRST_APPENDED on lie in appended shards.
"""

import itertools
import sys
from pathlib import PurePosixPath

import numpy as np

import shardsmith

BATCH, HOSTS = 16, 4


def steps_of(dataset: shardsmith.Dataset, epoch: int) -> np.ndarray:
    """The samples' numbers, by step, by host and by row."""
    options = {"image_size": (8, 8), "remainder": "drop", "shuffle": True, "epoch": epoch, "num_hosts": HOSTS}
    hosts = (dataset.tf_dataset("train", BATCH, host_index=host, **options) for host in range(HOSTS))
    ids = [[batch["sample_id"] for batch in host.as_numpy_iterator()] for host in hosts]
    return np.vectorize(lambda name: int(PurePosixPath(name.decode()).stem))(ids).swapaxes(0, 1)


def pairs_in(steps: np.ndarray) -> set[tuple[int, int]]:
    return {pair for step in steps for pair in itertools.combinations(sorted(step.ravel().tolist()), 2)}


def report(name: str, first: np.ndarray, second: np.ndarray, first_appended: int) -> None:
    shares = (first >= first_appended).mean((1, 2))
    pairs, own = pairs_in(first), first[:, 0].ravel()
    print(
        f"  {name:<12}appended samples are {shares.mean():.1%} ± {shares.std():.1%} of a step;",
        f"{len(pairs & pairs_in(second)) / len(pairs):.1%} of a step's pairs meet again;",
        f"a host gets {np.isin(own, second[:, 0]).mean():.0%} of its samples again",
    )


def main(out: str, first_appended: str) -> None:
    dataset, rng = shardsmith.open(out), np.random.default_rng(0)
    first, second = (steps_of(dataset, epoch) for epoch in (0, 1))
    report("the loader", first, second, int(first_appended))
    report("at random", *(rng.permutation(first.ravel()).reshape(first.shape) for _ in range(2)), int(first_appended))


if __name__ == "__main__":
    main(*sys.argv[1:])
