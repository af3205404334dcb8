"""The Python API: a published version, and the ways to read it. Each method loads what it needs when it is called."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from shardsmith.errors import ConfigError
from shardsmith.io.paths import Shard
from shardsmith.loaders.epochs import Balance, BoxFormat, Epoch, Fit, Remainder, SampleFormat, check_split, torch_hosts
from shardsmith.versions.opening import open_version
from shardsmith.versions.summary import Summary

if TYPE_CHECKING:
    import pyarrow as pa

    from shardsmith.loaders.cache import RecordCache
    from shardsmith.loaders.chosen import Chosen
    from shardsmith.loaders.records import Records


def open(  # noqa: A001
    out: str | os.PathLike[str], *, cache: str | os.PathLike[str] | None = None, cache_size: int | str = "20GB"
) -> "Dataset":
    """Opens the current version of `OUT`, `OUT@VERSION`, `OUT@PIN` or a version's folder; on a disk or in a bucket.

    `cache` is a local folder, in which the loaders keep up to `cache_size` of a bucket's records.
    """
    summary = open_version(os.fspath(out))
    if cache is None:
        return Dataset(summary)
    from shardsmith.loaders.cache import cache_for

    return Dataset(summary, cache_for(summary, os.fspath(cache), cache_size))


class Dataset:
    """One version, from `shardsmith.open`. It stays that version, whatever is published later."""

    def __init__(self, summary: Summary, cache: "RecordCache | None" = None) -> None:
        self._summary, self._cache = summary, cache
        # A run may make a loader for each epoch, which must not read the manifests again.
        self._records: dict[object, Records] = {}
        self._choices: dict[object, Chosen | None] = {}

    def __repr__(self) -> str:
        return f"<Dataset {self._summary.name}@{self.version}: {self.task}, {self.splits}>"

    def _repr_html_(self) -> str:
        from shardsmith.pictures.notebook import summary_html

        return summary_html(self._summary)

    @property
    def version(self) -> str:
        return str(self._summary.version)

    @property
    def path(self) -> str:
        """The version's folder."""
        return self._summary.folder.uri

    @property
    def task(self) -> str:
        """`detection`, `classification`, `segmentation`, `multilabel` or `captions`."""
        return str(self._summary.task)

    @property
    def splits(self) -> dict[str, int]:
        """How many records each has."""
        return dict(self._summary.splits)

    @property
    def classes(self) -> dict[int, str]:
        """The names by id. Ids may have gaps."""
        return {one.id: one.name for one in self._summary.classes}

    @property
    def num_classes(self) -> int:
        """The largest id + 1: how many outputs a model needs. In detection, 0 is the background."""
        return max(self.classes, default=-1) + 1

    @property
    def fields(self) -> dict[str, dict[str, str]]:
        """The type of each field by its name, under `samples` and under `objects`."""
        return {of: self._summary.field_types(of) for of in ("samples", "objects")}

    def shards(self, split: str) -> list[str]:
        """The TFRecord files of a split, in their order."""
        check_split(self._summary, split)
        return list(self._summary.folder.shards(split, self._summary.shards[split]))

    def table(self, name: str) -> "pa.Table":
        """A whole manifest: `samples`, `objects`, `findings` or `shards`."""
        from shardsmith.records import manifest
        from shardsmith.versions import tables

        if name not in manifest.SCHEMAS:
            raise ConfigError(f"There is no table {name!r}. Choose from {', '.join(manifest.SCHEMAS)}.")
        return tables.whole_table(self._summary, name)

    def suspects(self) -> "pa.Table":
        """What `shardsmith audit` and `shardsmith evaluate` take to be wrong, the worst first. These are guesses."""
        from shardsmith.versions.assessments import Assessments

        stored = Assessments.of(self._summary)
        if not (stored.audit() or stored.runs()):
            raise ConfigError(f"Version {self.version} has not been audited. Run `shardsmith audit` on its output.")
        return stored.suspects().drop_columns("part")

    def get(
        self,
        sample_id: str,
        *,
        image_size: tuple[int, int] | None = None,
        box_format: BoxFormat = "rel_yxyx",
        fit: Fit = "stretch",
        encoded: bool = False,
        fields: Sequence[str] = (),
    ) -> dict[str, Any]:
        """One sample as NumPy arrays, with its `split`. Raises KeyError if no record has that id."""
        from shardsmith.loaders.arrays import decoded
        from shardsmith.loaders.fields import field_features
        from shardsmith.tfrecord.reading import values_of

        form = SampleFormat(self._summary, image_size, box_format, fit, encoded, fields)
        shard, values = self._record(sample_id)
        if fields:
            by_id = field_features(self._summary, shard.name, form.loaded_fields)
            values |= values_of(by_id[values["image/sample_id"][0].decode()]) or {}
        return decoded(values, form) | {"split": shard.split}

    def show(self, sample_id: str) -> Any:
        """A sample's picture with its labels, for a notebook to show. Raises KeyError if no record has that id."""
        from shardsmith.pictures import notebook, states

        shard, values = self._record(sample_id)
        caps = states.Caps(2 * notebook.SIDE, 500_000, 1000)
        return notebook.Picture(states.of_record(values, shard.split, self._summary.record_schema, caps))

    def samples(
        self,
        split: str,
        *,
        image_size: tuple[int, int] | None = None,
        box_format: BoxFormat = "rel_yxyx",
        fit: Fit = "stretch",
        encoded: bool = False,
        where: str | None = None,
        fields: Sequence[str] = (),
    ) -> Sequence[dict[str, Any]]:
        """A split's samples as NumPy arrays. With `encoded`, `image` is the bytes of a JPEG or a PNG."""
        from shardsmith.loaders.samples import Samples

        form = SampleFormat(self._summary, image_size, box_format, fit, encoded, fields)
        return Samples(form, split, self._records_of(split, form), self._chosen(split, where))

    def tf_dataset(
        self,
        split: str,
        batch_size: int,
        *,
        image_size: tuple[int, int] | None = None,
        box_format: BoxFormat = "rel_yxyx",
        fit: Fit = "stretch",
        remainder: Remainder = "keep",
        shuffle: bool = False,
        seed: int = 0,
        num_hosts: int = 1,
        host_index: int = 0,
        where: str | None = None,
        fields: Sequence[str] = (),
        balance: Balance | None = None,
        epoch: int | None = None,
        step: int = 0,
    ) -> Any:
        """One epoch as a `tf.data.Dataset` of batches, from `step` on. `image_size` is (height, width)."""
        form = SampleFormat(self._summary, image_size, box_format, fit, fields=fields)
        chosen = self._chosen(split, where, balance)
        batches = Epoch(form, split, batch_size, remainder, shuffle, seed, num_hosts, host_index, chosen=chosen)
        from shardsmith.loaders import for_tensorflow

        return for_tensorflow.dataset(batches, self._records_of(split, form), epoch, step)

    def torch_dataset(
        self,
        split: str,
        *,
        image_size: tuple[int, int] | None = None,
        box_format: BoxFormat = "rel_yxyx",
        fit: Fit = "stretch",
        transform: Callable[[dict[str, Any]], Any] | None = None,
        where: str | None = None,
        fields: Sequence[str] = (),
    ) -> Any:
        """A map-style PyTorch dataset of single samples, with the channels first."""
        form, chosen = (
            SampleFormat(self._summary, image_size, box_format, fit, fields=fields),
            self._chosen(split, where),
        )
        from shardsmith.loaders import for_torch, samples

        return for_torch.TensorSamples(
            form, samples.Samples(form, split, self._records_of(split, form), chosen), transform
        )

    def torch_loader(
        self,
        split: str,
        batch_size: int,
        *,
        image_size: tuple[int, int] | None = None,
        box_format: BoxFormat = "rel_yxyx",
        fit: Fit = "stretch",
        remainder: Remainder = "keep",
        shuffle: bool = False,
        seed: int = 0,
        num_hosts: int | None = None,
        host_index: int | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        where: str | None = None,
        fields: Sequence[str] = (),
        balance: Balance | None = None,
        epoch: int = 0,
        step: int = 0,
        **loader_options: Any,
    ) -> Any:
        """As `tf_dataset`, for PyTorch. `loader_options`, such as `num_workers`, go to the DataLoader."""
        form = SampleFormat(self._summary, image_size, box_format, fit, fields=fields)
        hosts, chosen = torch_hosts(num_hosts, host_index), self._chosen(split, where, balance)
        batches = Epoch(form, split, batch_size, remainder, shuffle, seed, *hosts, bool(transform), chosen)
        from shardsmith.loaders import for_torch

        if isinstance(balance, Mapping):  # torch.load refuses a checkpoint that has NumPy's numbers.
            balance = {str(source): float(weight) for source, weight in balance.items()}
        settings = {"where": where, "balance": balance}
        loader = for_torch.Loader(batches, self._records_of(split, form), transform, settings, **loader_options)
        loader.start_at(epoch, step)
        return loader

    def _chosen(self, split: str, where: str | None, balance: Balance | None = None) -> "Chosen | None":
        from shardsmith.loaders.choosing import choose

        check_split(self._summary, split)
        if (key := repr((split, where, balance))) not in self._choices:
            self._choices[key] = choose(self._summary, split, where, balance)
        return self._choices[key]

    def _records_of(self, split: str, form: SampleFormat) -> "Records":
        from shardsmith.loaders.records import Records

        check_split(self._summary, split)
        if (key := (split, form.loaded_fields)) not in self._records:
            self._records[key] = Records(self._summary, split, form.loaded_fields, self._cache)
        return self._records[key]

    def _record(self, sample_id: str) -> tuple[Shard, dict[str, list[Any]]]:
        from shardsmith.records.lookup import find_record
        from shardsmith.strings.text import normal_path

        summary = self._summary
        if (found := find_record(summary.folder, summary.groups, summary.seed, normal_path(sample_id))) is None:
            raise KeyError(f"No record has the id {sample_id!r}. The table `samples` has every id, with its status.")
        return found
