"""The fields that a loader is asked for. They are read from the manifest, and appended to each record as features.

Two serialized `tf.train.Example`s, one after the other, parse as one that has the features of both.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardsmith.errors import ConfigError
from shardsmith.model.samples import Values
from shardsmith.strings.text import nearest, quoted, some
from shardsmith.versions.summary import Summary

_DTYPES = {"boolean": "bool", "integer": "int64", "float": "float64", "text": "string"}
_TAKEN = ("image", "sample_id", "valid", "num_objects", "labelled", "split", "visibility", "labels")


class LoadedField(NamedTuple):
    """A field that a loader is asked for. Its feature holds the values as text, which is empty for a missing value."""

    name: str
    array: str  # Its name in what the loaders give. `has_ARRAY` says which of its values are there.
    dtype: str
    is_per_object: bool

    @property
    def key(self) -> str:
        return f"field/{self.array}"

    def arrays(self, values: Values) -> dict[str, Any]:
        import numpy as np  # `shardsmith info` imports this module, and does not need NumPy.

        texts = [text.decode() for text in values.get(self.key, ())]
        found: Any = texts
        if self.dtype != "string":
            convert = float if self.dtype == "float64" else int
            found = np.array([convert(text or self.missing) for text in texts], self.dtype)
        arrays = {self.array: found, f"has_{self.array}": np.array(list(map(bool, texts)), bool)}
        return arrays if self.is_per_object else {name: array[0] for name, array in arrays.items()}

    @property
    def missing(self) -> str:
        return "nan" if self.dtype == "float64" else "0"


def loaded_fields(summary: Summary, wanted: Sequence[str]) -> tuple[LoadedField, ...]:
    """Looks up the fields with the wanted names.

    If samples and objects both have a field of that name, it means the samples'. `objects.NAME` means the objects'.
    """
    if isinstance(wanted, str):
        raise ConfigError(f"fields is {wanted!r}. Give a list of names, such as [{wanted!r}].")
    known = {one.name: one for one in reversed(summary.fields)} | {
        f"{one.of}.{one.name}": one for one in summary.fields
    }
    schema, found = summary.record_schema, []
    for name in dict.fromkeys(wanted):
        if (field := known.get(name)) is None:
            names = [one.name for one in summary.fields]
            guess = nearest(str(name), names)
            advice = f"Did you mean {quoted(guess)}?" if guess else f"Its fields are: {some(names, 20) or 'none'}."
            raise ConfigError(f"{summary.name} has no field {name!r}. {advice}")
        if field.of == "objects" and not (schema.labels.is_per_object or schema.task.has_one_label):
            raise ConfigError(f"{name!r} is a field of labels, which {summary.task} does not give one by one.")
        array = f"{field.of}.{name}" if name in (*_TAKEN, *schema.arrays) else name
        is_per_object = field.of == "objects" and schema.labels.is_per_object
        found.append(LoadedField(f"{field.of}.{field.name}", array, _DTYPES[field.type], is_per_object))
    return tuple(found)


def field_features(summary: Summary, part: str, fields: Sequence[LoadedField]) -> dict[str, bytes]:
    """The serialized features to append to each record of one part of the manifest, by sample id."""
    from shardsmith.records import manifest
    from shardsmith.tfrecord.messages import Example

    texts: dict[str, dict[str, list[bytes]]] = defaultdict(lambda: {one.key: [] for one in fields})
    for table in ("samples", "objects"):
        own = {one.key: one.name.partition(".")[2] for one in fields if one.name.startswith(table)}
        if own or table == "samples":
            columns = [
                "sample_id",
                "dropped" if table == "objects" else "offset",
                *(f"fields.{one}" for one in own.values()),
            ]
            for row in manifest.read_rows(summary.folder, table, part, columns):
                if not row.get("dropped") and row.get("offset", 0) is not None:
                    found = texts[row["sample_id"]]
                    for key, name in own.items():
                        found[key].append(_text_of(row["fields"][name]))
    examples = {}
    for sample_id, features in texts.items():
        example = Example()
        for key, values in features.items():
            example.features.feature[key].bytes_list.SetInParent()
            example.features.feature[key].bytes_list.value.extend(values)
        examples[sample_id] = bytes(example.SerializeToString())
    return examples


def _text_of(value: object) -> bytes:
    return b"" if value is None else str(int(value) if isinstance(value, bool) else value).encode()
