"""A job in CVAT's XML for images, with the list of labels that a new task needs."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lxml import etree
from lxml.builder import E
from msgspec.structs import astuple

from shardsmith.errors import ConfigError
from shardsmith.formats import cvat_shapes, groups, values, xml
from shardsmith.formats.layout import ReaderContext
from shardsmith.images import masks, strokes
from shardsmith.labelling.sent import Returned, Sent, Shown
from shardsmith.model.samples import Object, RleMask
from shardsmith.pictures.scene import colours_for
from shardsmith.strings.text import normal_name
from shardsmith.tasks.base import Task

_PROBLEMS, _CAPTION = "Shardsmith problems", "Shardsmith caption"


def files(images: Sequence[Shown], classes: Sequence[str], task: Task) -> dict[str, bytes]:
    names = [*(classes if task.has_classes else [_CAPTION]), _PROBLEMS]
    colours, labels = colours_for(enumerate(names)), list[dict[str, Any]]()
    for name in names:
        kind = "any" if task.has_geometry and name != _PROBLEMS else "tag"
        attribute = {"name": "text" if name in (_PROBLEMS, _CAPTION) else "problem", "input_type": "text"}
        attributes = [attribute | {"mutable": False, "default_value": "", "values": [""]}]
        labels.append({"name": name, "color": colours[name], "type": kind, "attributes": attributes})
    meta = E.meta(E.task(E.size(str(len(images))), E.mode("annotation"), E.labels(*map(_declared, labels))))
    root = E.annotations(E.version("1.1"), meta, *(_image(number, one) for number, one in enumerate(images)))
    return {
        "annotations.xml": etree.tostring(root, encoding="utf-8", xml_declaration=True, pretty_print=True),
        "labels.json": json.dumps(labels, indent=1).encode(),
    }


def returned(
    content: bytes, file: str, recall: Callable[[str, str], Sent], context: ReaderContext
) -> Iterator[Returned]:
    root = xml.parse(content, "utf-8", file, context.limits.nesting)
    if root.find("track") is not None:
        raise ConfigError(f'{file} holds video tracks. Export the task as "CVAT for images".')
    for image in (images := root.findall("image")):
        sent = recall(image.get("name", ""), place := f"{file}:{image.sourceline}")
        if values.size(image.get("width"), image.get("height")) != sent.size:
            raise ConfigError(f"{place}: the image is not of the size that was sent. Use the job's own images.")
        shapes = [shape for shape in image if normal_name(shape.get("label", "")) != _PROBLEMS]
        members = [(cvat_shapes.group_of(one), cvat_shapes.object_of(one, set(), {}, context)) for one in shapes]
        objects = list(groups.objects_of(members, context))
        if not sent.task.has_classes:
            objects = [Object("", str(one.sourceline), text=xml.text_of(one.find("attribute"))) for one in shapes]
        yield Returned(place, sent, objects)
    if images and not any(map(len, images)):
        raise ConfigError(f"{file} has no label at all. It seems that the job's annotations.xml was never uploaded.")


def _declared(label: dict[str, Any]) -> xml.Element:
    name = label["attributes"][0]["name"]
    attribute = E.attribute(E.name(name), E.mutable("False"), E.input_type("text"), E.default_value(), E.values())
    return E.label(E.name(label["name"]), E.color(label["color"]), E.type(label["type"]), E.attributes(attribute))


def _image(number: int, shown: Shown) -> xml.Element:
    """The XML of one image, which always has the tag for problems.

    If no tag comes back, the labeller has never seen the labels.
    """
    shapes = [_shape(item, problem, shown) for item, problem in shown.objects]
    problems = E.tag(E.attribute(shown.problems or "None", name="text"), label=_PROBLEMS, source="file")
    width, height = map(str, shown.size)
    return E.image(*shapes, problems, id=str(number), name=shown.file_name, width=width, height=height)


def _shape(item: Object, problem: str, shown: Shown) -> xml.Element:
    if item.text:
        return E.tag(E.attribute(item.text, name="text"), label=_CAPTION, source="file")
    attribute, common = E.attribute(problem, name="problem"), {"label": item.label, "source": "file"}
    if not (item.mask or item.box):
        return E.tag(attribute, common)
    common |= {"occluded": "0", "z_order": "0"}
    if item.box and not item.mask:
        edges = (f"{edge:.2f}" for edge in astuple(item.box))
        return E.box(attribute, common, dict(zip(("xtl", "ytl", "xbr", "ybr"), edges, strict=True)))
    if not isinstance(part := item.mask[0], RleMask):
        return E.polygon(attribute, common, points=";".join(map("{:.2f},{:.2f}".format, part[::2], part[1::2])))
    bitmap, left, top = strokes.patch_of(masks.strokes_of([part], *shown.size))
    place = {"left": left, "top": top, "width": bitmap.shape[1], "height": len(bitmap)}
    runs = ", ".join(map(str, masks.rle_of(bitmap.T).counts))  # CVAT counts row by row.
    return E.mask(attribute, common, {name: str(value) for name, value in place.items()}, rle=runs)
