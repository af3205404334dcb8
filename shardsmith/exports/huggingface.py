"""Hugging Face: a Parquet file for each shard, with typed features, and a dataset card."""

import itertools
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from shardsmith.exports.base import Context, ExportedFile, ExportSpec, Item, lost_outlines, pose_files, renumbered
from shardsmith.io.paths import Shard
from shardsmith.model.samples import FLAGS
from shardsmith.tasks.base import Task

_GROUP_ROWS = 100  # As Hugging Face advises for images, since its viewer reads a whole group at once.
_CARD_CLASSES = 100
_DTYPES = {"boolean": "bool", "integer": "int64", "float": "float64", "text": "string"}
_OWN_COLUMNS = {
    *(
        "image",
        "file_name",
        "sample_id",
        "image_id",
        "width",
        "height",
        "objects",
        "mask",
        "label",
        "labels",
        "captions",
    ),
    *("labelled", "label_fields", "bbox", "category", "area", "masks", "corners", "keypoints", *FLAGS),
}


class _Type(NamedTuple):
    """A column's type, for Arrow and for `datasets`."""

    arrow: Any
    feature: Any


def _value(dtype: str) -> _Type:
    return _Type(pa.type_for_alias(dtype), {"dtype": dtype, "_type": "Value"})


def _list(inner: _Type) -> _Type:
    return _Type(pa.list_(inner.arrow), {"feature": inner.feature, "_type": "Sequence"})


def _struct(fields: dict[str, _Type]) -> _Type:
    return _Type(
        pa.struct({key: one.arrow for key, one in fields.items()}), {key: one.feature for key, one in fields.items()}
    )


_IMAGE = _Type(pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"_type": "Image"})


PACKS_SHARDS = True


def takes(task: Task) -> bool:
    return True


def files(shard: Shard, items: Iterable[Item], spec: ExportSpec, context: Context) -> Iterator[ExportedFile]:
    columns = _columns(spec)
    metadata = {"huggingface": json.dumps({"info": {"features": columns.feature}})}
    if spec.schema.task.has_class_mask:
        metadata["id2label"] = json.dumps({one.id: one.name for one in spec.summary.classes})
    schema = pa.schema(columns.arrow, metadata)

    def blocks() -> Iterator[bytes]:
        rows = (_row(item, spec) for item in items)
        with tempfile.TemporaryFile() as file:
            with pq.ParquetWriter(file, schema, use_dictionary=False, write_statistics=False) as writer:
                while group := list(itertools.islice(rows, _GROUP_ROWS)):
                    writer.write_table(pa.Table.from_pylist(group, schema))
            file.seek(0)
            yield from iter(lambda: file.read(1 << 20), b"")

    yield f"data/{shard.split}-{shard.number:05}.parquet", blocks()


def index_files(spec: ExportSpec, labels: Mapping[str, list[list[str]]]) -> Iterator[ExportedFile]:
    summary, task = spec.summary, spec.schema.task
    category = (
        "object-detection"
        if task.has_boxes
        else "image-segmentation"
        if task.has_class_mask
        else "image-classification"
        if task.has_classes
        else "image-to-text"
    )
    # A wider pattern would take in the files that others keep in that folder.
    data_files = [{"split": split, "path": f"data/{split}-{'[0-9]' * 5}.parquet"} for split in spec.splits]
    head = {
        "pretty_name": summary.name,
        "task_categories": [category],
        "configs": [{"config_name": "default", "data_files": data_files}],
    }
    numbers = {one.id: one.id if task.has_class_mask else at for at, one in enumerate(summary.classes)}
    lines = [
        f"---\n{yaml.safe_dump(head, sort_keys=False)}---\n",
        f"# {_text(summary.name or '')}\n",
        f"Version {summary.version} of a {task.name} dataset, exported by Shardsmith.",
        *["A box is x, y, width and height, in pixels."] * task.has_boxes,
        *["`labelled` has the classes that the image's source labels. Others may be in it unlabelled."]
        * bool(spec.labelled),
        *["A pixel of `mask` is a class number, and 255 means ignore."] * task.has_class_mask,
        "\n| Split | Rows |\n| --- | --- |",
        *(f"| {_text(split)} | {spec.counts[split]:,} |" for split in spec.splits),
        *["\n| Number | Class |\n| --- | --- |"] * task.has_classes,
        *(f"| {numbers[one.id]} | {_text(one.name)} |" for one in summary.classes[:_CARD_CLASSES]),
        *[f"| | and {len(numbers) - _CARD_CLASSES:,} more |"] * (len(numbers) > _CARD_CLASSES),
    ]
    yield "README.md", ["\n".join([*lines, ""]).encode()]
    yield from pose_files(spec)
    if task.has_class_mask:
        yield "id2label.json", [json.dumps({one.id: one.name for one in summary.classes}).encode()]


def notes(spec: ExportSpec, counts: Counter[str]) -> Iterator[str]:
    yield from lost_outlines(spec)
    if not spec.schema.task.has_class_mask:
        yield from renumbered(spec)


def _columns(spec: ExportSpec) -> _Type:
    schema, numbers = spec.schema, _list(_value("float64"))
    label = _Type(pa.int64(), {"names": [one.name for one in spec.summary.classes], "_type": "ClassLabel"})
    columns = {"file_name": _value("string")} if spec.export.labels_only else {"image": _IMAGE}
    columns |= {"sample_id": _value("string"), **dict.fromkeys(("image_id", "width", "height"), _value("int64"))}
    if schema.task.has_boxes:
        fields = {"bbox": numbers, "category": label, "area": _value("float64"), **dict.fromkeys(FLAGS, _value("bool"))}
        optional = {"masks": _IMAGE, "corners": numbers, "keypoints": numbers}
        fields |= {name: kind for name, kind in optional.items() if name in schema.arrays}
        fields |= _field_types(spec, "objects")
        columns["objects"] = _struct({name: _list(kind) for name, kind in fields.items()})
    elif schema.task.has_class_mask:
        columns["mask"] = _IMAGE
    elif schema.task.has_classes:
        columns |= {"label": label} if schema.task.has_one_label else {"labels": _list(label)}
    else:
        columns["captions"] = _list(_value("string"))
    if not schema.task.has_boxes and (fields := _field_types(spec, "objects")):
        columns["label_fields"] = _struct({name: _list(kind) for name, kind in fields.items()})
    if spec.labelled:
        columns["labelled"] = _list(_value("int64"))
    return _struct(columns | _field_types(spec, "samples"))


def _field_types(spec: ExportSpec, of: str) -> dict[str, _Type]:
    return {_column_of(name): _value(_DTYPES[kind]) for name, kind in spec.summary.field_types(of).items()}


def _column_of(field: str) -> str:
    return f"field_{field}" if field in _OWN_COLUMNS else field


def _row(item: Item, spec: ExportSpec) -> dict[str, Any]:
    """The values of every column that there could be. The schema chooses among them."""
    indexes, objects, labelled = spec.class_indexes, item.objects, spec.labelled.get(item.source, ())
    labels = [indexes[number] for number in item.class_ids]
    of_labels = {
        _column_of(name): [one.get(name) for one in item.label_fields] for name in spec.summary.field_types("objects")
    }
    return {
        **{_column_of(name): value for name, value in item.fields.items()},
        "captions": item.texts,
        "label_fields": of_labels,
        "labelled": [number if item.schema.task.has_class_mask else indexes[number] for number in labelled],
        "image": {"bytes": item.image, "path": item.file_name},
        "file_name": item.file_name,
        "sample_id": item.sample_id,
        **dict(zip(("image_id", "width", "height"), (item.source_id, *item.size), strict=True)),
        "label": labels[0] if labels else None,
        "labels": labels,
        "mask": {"bytes": item.class_mask, "path": None} if item.schema.task.has_class_mask else None,
        "objects": {
            "bbox": [one.box for one in objects],
            "category": labels,
            **of_labels,
            **{name: [getattr(one, name) for one in objects] for name in ("area", "corners", "keypoints")},
            **{flag: [one.flags[flag] for one in objects] for flag in FLAGS},
            "masks": [{"bytes": one.mask, "path": None} for one in objects],
        },
    }


def _text(name: str) -> str:
    """Escapes a name, so that Markdown shows it as plain text."""
    return re.sub(r"[^\w ,-]|_", lambda match: f"&#{ord(match[0])};", name)
