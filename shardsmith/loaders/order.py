"""Which records a host reads in an epoch, and in which order.

An epoch has one order for all hosts. Each step takes the next `batch_size * num_hosts` of it, so a run can resume at
any step, and with any number of hosts that keeps that product.

To shuffle, the records are cut into blocks of neighbours, which each cost one ranged read. The blocks are shuffled, and
`_LANES` of them at a time are dealt out like cards: the first record of each, then the second, and so on. So a batch
has its records from different blocks. Host h takes every place that leaves h when divided by the number of hosts. If
that number divides `_LANES`, it gets whole blocks.
"""

from collections.abc import Iterator

import numpy as np

from shardsmith.loaders.epochs import Epoch

_LANES = 192
_BLOCK_BYTES = 1 << 20
_LEAST_BLOCKS = 4 * _LANES  # A small split has smaller blocks, down to single records.
_EARLY_STEPS = 6  # A DataLoader with two workers asks for five batches before it gives the first.
_STORED_BYTES = 32 << 20  # The bytes that are read at once when there is no shuffling.


def host_records(epoch: Epoch, number: int, step: int) -> Iterator[np.ndarray]:
    """The numbers of a host's records from a step on, in groups that are best read together."""
    summary, total = epoch.form.summary, epoch.total
    record_bytes = max(1, summary.shard_bytes[epoch.split] // summary.splits[epoch.split])
    keys = _mixed(
        _mixed(_mixed(np.array([epoch.seed % 2**64], np.uint64)) + np.uint64(number)) + np.arange(3, dtype=np.uint64)
    )
    records = epoch.chosen.listed(float(keys[0]) / 2**64) if epoch.chosen else None
    if epoch.shuffle:
        block = max(1, min(_BLOCK_BYTES // record_bytes, total // _LEAST_BLOCKS))
        places = _shuffled(epoch, step, block, keys[1], int(keys[2]) % total)
    else:
        places = _stored(epoch, step, max(1, _STORED_BYTES // record_bytes // epoch.batch_size))
    return (own if records is None else records[own] for own in places if own.size)


def _shuffled(epoch: Epoch, step: int, block: int, key: np.uint64, shift: int) -> Iterator[np.ndarray]:
    """A host's positions in the shuffled order, from `step` on and in groups.

    `shift` moves the blocks' boundaries, so that a record has other neighbours in each epoch.
    """
    total, hosts, window = epoch.total, epoch.num_hosts, _LANES * block
    blocks = np.argsort(_mixed(key + np.arange(total // block, dtype=np.uint64)), kind="stable")
    start, stop = step * epoch.global_batch_size, min(total, epoch.steps * epoch.global_batch_size)
    # The first steps are read on their own, so that they need not wait for whole blocks.
    early = start + max(_LANES, _EARLY_STEPS * epoch.global_batch_size)
    ends = sorted({min(early, stop), *range(start - start % window + window, stop, window), stop})
    for first, end in zip([start, *ends], ends, strict=False):
        at = np.arange(first + (epoch.host_index - first) % hosts, end, hosts)
        dealt, rest = at[at < len(blocks) * block], at[at >= len(blocks) * block]
        before = dealt // window * _LANES
        turn, lane = np.divmod(dealt % window, np.minimum(_LANES, len(blocks) - before))
        yield (np.concatenate([blocks[before + lane] * block + turn, rest]) + shift) % total


def _stored(epoch: Epoch, step: int, steps_at_once: int) -> Iterator[np.ndarray]:
    """A host's positions in the stored order, from `step` on and in groups.

    Each batch is a run of consecutive records. A short last step is shared evenly among the hosts.
    """
    size, (whole, left) = epoch.batch_size, divmod(epoch.total, epoch.global_batch_size)
    for first in range(step, whole, steps_at_once):
        starts = np.arange(first, min(first + steps_at_once, whole)) * epoch.global_batch_size + epoch.host_index * size
        yield (starts[:, None] + np.arange(size)).ravel()
    if step <= whole < epoch.steps:
        yield np.array_split(np.arange(epoch.total - left, epoch.total), epoch.num_hosts)[epoch.host_index]


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64. NumPy's own generators may change between its releases, and an order must outlast an upgrade."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(values ^ values >> np.uint64(31))
