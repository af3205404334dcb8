"""A job as Label Studio's tasks, with the labelling interface that a new project needs."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lxml import etree
from lxml.builder import E

from shardsmith.errors import ConfigError
from shardsmith.formats.label_studio_regions import region_object
from shardsmith.formats.label_studio_tasks import tasks_of
from shardsmith.formats.layout import ReaderContext
from shardsmith.images import masks
from shardsmith.labelling.sent import Returned, Sent, Shown
from shardsmith.model.samples import File, Object, RleMask
from shardsmith.model.units import scaled
from shardsmith.pictures.scene import colours_for
from shardsmith.strings.parsing import load_json
from shardsmith.tasks.base import Task

_SHAPES = ("RectangleLabels", "PolygonLabels", "BrushLabels")
_CAPTIONS = "textarea"
_CHANNELS, _LONGEST_RUN = 4, 1 << 16


def files(images: Sequence[Shown], classes: Sequence[str], task: Task) -> dict[str, bytes]:
    """The job's files by name: the tasks and the labelling interface.

    Labels are sent as annotations. Predictions are shown only if a project asks for them, and would be lost if not.
    """
    has_outlines = task.has_class_mask or any(item.mask for one in images for item, _ in one.objects)
    colours = colours_for(enumerate(classes))
    if task.has_geometry:
        controls = [
            E(
                tag,
                *(E.Label(value=name, background=colours[name]) for name in classes),
                name=tag.lower(),
                toName="image",
            )
            for tag in _SHAPES[not task.has_boxes : 3 if has_outlines else 1]
        ]
    elif task.has_classes:
        choice = "single" if task.has_one_label else "multiple"
        controls = [
            E.Choices(*(E.Choice(value=name) for name in classes), name="choices", toName="image", choice=choice)
        ]
    else:
        controls = [E.TextArea(name=_CAPTIONS, toName="image", editable="true", rows="2")]
    view = E.View(
        E.Text(name="problems", value="$problems"), *controls, E.Image(name="image", value="$image", zoom="true")
    )
    tasks = [
        {
            "data": {
                "image": f"/data/local-files/?d=images/{one.file_name}",
                "problems": one.problems or "No problem is known.",
            },
            "annotations": [{"result": _results(one, task)}],
        }
        for one in images
    ]
    return {
        "tasks.json": ("[\n" + ",\n".join(map(json.dumps, tasks)) + "\n]\n").encode(),
        "interface.xml": etree.tostring(view, encoding="unicode", pretty_print=True).encode(),
    }


def returned(
    content: bytes, file: str, recall: Callable[[str, str], Sent], context: ReaderContext
) -> Iterator[Returned]:
    document = load_json(content, "utf-8", file, context.limits.nesting)
    for task in tasks_of(document, File(file, file, len(content), ""), is_multilabel=True):
        if task.is_flat:
            raise ConfigError(f"{file} is JSON-MIN, which leaves out some of the labels. Export the project as JSON.")
        sent = recall(task.images.get("image", [""])[0], place := f"{file}:{task.location}")
        if not task.annotations:  # The labeller has skipped it.
            continue
        objects = [
            scaled(region_object(path[-1], region.location, region.value, sent.size, context), *sent.size)
            for region in task.regions
            for path in [path for paths in region.labels.values() for path in paths] or [("",)]
        ]
        objects += [
            Object(path[-1], one.location) for one in task.choices for own in one.labels.values() for path in own
        ]
        texts = task.data.get(_CAPTIONS) or []
        objects += [
            Object("", task.location, text=str(text)) for text in (texts if isinstance(texts, list) else [texts])
        ]
        yield Returned(place, sent, objects)


def _results(shown: Shown, task: Task) -> list[dict[str, Any]]:
    def result(number: int, kind: str, value: dict[str, Any]) -> dict[str, Any]:
        return {"id": f"s{number}", "from_name": kind, "to_name": "image", "type": kind, "value": value}

    if not task.has_geometry:
        names = [item.text or item.label for item, _ in shown.objects]
        kind, key = ("choices", "choices") if task.has_classes else (_CAPTIONS, "text")
        return [result(0, kind, {key: names})] if names else []
    frame = {"original_width": shown.size[0], "original_height": shown.size[1], "image_rotation": 0}
    return [
        result(number, *_region(item, shown.size)) | frame | ({"meta": {"text": [problem]}} if problem else {})
        for number, (item, problem) in enumerate(shown.objects)
    ]


def _region(item: Object, size: tuple[int, int]) -> tuple[str, dict[str, Any]]:
    item, value = scaled(item, 100 / size[0], 100 / size[1]), dict[str, Any]()
    if (box := item.box) and not item.mask:
        kind, sides = "rectanglelabels", {"width": box.x_max - box.x_min, "height": box.y_max - box.y_min}
        value = {"x": box.x_min, "y": box.y_min, **sides, "rotation": 0}
    elif isinstance(part := item.mask[0], RleMask):
        kind, value = "brushlabels", {"format": "rle", "rle": _packed(part)}
    else:
        kind, value = "polygonlabels", {"points": list(zip(part[::2], part[1::2], strict=True)), "closed": True}
    return kind, value | {kind: [item.label]}


def _packed(mask: RleMask) -> list[int]:
    """The mask in Label Studio's run-length encoding of RGBA pixels, which `label_studio_regions._alpha` describes."""
    bits = [f"{mask.width * mask.height * _CHANNELS:032b}{7:05b}", *(f"{width - 1:04b}" for width in (3, 4, 8, 16))]
    for at, count in enumerate(masks.rle_of(masks.bitmap_of(mask).T).counts):
        for start in range(0, count * _CHANNELS, _LONGEST_RUN):
            bits.append(f"111{min(count * _CHANNELS - start, _LONGEST_RUN) - 1:016b}{255 * (at % 2):08b}")
    whole = "".join(bits)
    return list((int(whole, 2) << -len(whole) % 8).to_bytes(-(-len(whole) // 8)))
