"""The images and the options in a file of the VGG Image Annotator, in one form for JSON and CSV."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import values
from shardsmith.formats.csv_columns import Table
from shardsmith.formats.csv_rows import data_rows
from shardsmith.formats.json_exports import items_of, load
from shardsmith.formats.layout import ReaderContext
from shardsmith.formats.values import mapping
from shardsmith.io.files import read_file
from shardsmith.model.samples import File
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import decode

HEADER = r"""(?i:region_shape_attributes)[" ]*[,;\t\r\n]"""
"""A pattern that matches the header of VIA's CSV files."""

_COLUMNS = ("filename", "file_size", "file_attributes", "region_shape_attributes", "region_attributes")

Attributes = dict[str, list[str]]
"""The text of each attribute that has one, or the ids of its chosen options."""

Options = dict[tuple[str, str, str], str]
"""The name of each option: by `region` or `file`, the attribute and the option's id."""


class Region(NamedTuple):
    location: str
    shape: dict[str, Any]
    attributes: Attributes


class Image(NamedTuple):
    location: str
    name: str
    size: float | None  # In bytes. VIA tells pictures apart by their name and their size together.
    attributes: Attributes
    regions: list[Region]


def read(file: File, source: Source, context: ReaderContext) -> tuple[list[Image], Options]:
    """The images in a file, and its options. Only a project file has options."""
    if names.kind_of(file.path) == "csv":
        return _from_csv(file, source, context), {}
    document = load(file, source, context)
    project = mapping(document)
    return list(_from_json(project.get("_via_img_metadata", document), file)), _options(project.get("_via_attributes"))


def _from_json(document: Any, file: File) -> Iterator[Image]:
    for location, item in items_of(document, file, "images"):
        name, given = values.name(item.get("filename")), item.get("regions")
        if not name or not isinstance(given, list | dict):
            raise DataError(f"{file.path}: {location} needs a `filename` and `regions`. Export the file again.")
        regions = [
            _region(f"{location}.regions[{key}]", *map(mapping(region).get, ("shape_attributes", "region_attributes")))
            for key, region in (given.items() if isinstance(given, dict) else enumerate(given))
            if region is not None
        ]
        size, attributes = values.number(item.get("size")), _attributes(item.get("file_attributes"))
        yield Image(location, _file_name(name), size, attributes, regions)


def _from_csv(file: File, source: Source, context: ReaderContext) -> list[Image]:
    lines = list(io.StringIO(decode(read_file(file), source.encoding, file.path), newline=None))
    skipped = next((at for at, line in enumerate(lines) if re.search(HEADER, f"{line}\n")), 0)
    heading = "".join(lines[skipped : skipped + 1])
    delimiter = max(",;\t", key=heading.count)
    header = tuple(cell.strip('#" \n') for cell in heading.split(delimiter))
    columns = {title.lower(): at for at, title in enumerate(header)}
    if lacking := [title for title in _COLUMNS if title not in columns]:
        raise DataError(f"{file.path}:{skipped + 1}: the header has no column `{lacking[0]}`. Export the file again.")
    images: dict[tuple[str, float | None], Image] = {}
    for line, cells in data_rows(["\n"] * (skipped + 1) + lines[skipped + 1 :], Table(delimiter, 0, header, {}), file):
        name, size, *texts = (cells[columns[title]] for title in _COLUMNS)
        texts = ["" if text == "undefined" else text for text in texts]  # VIA writes that for a value that it lacks.
        own, shape, attributes = (
            load_json(text.encode() or b"{}", "utf-8", f"{file.path}:{line}", context.limits.nesting) for text in texts
        )
        image = Image(str(line), _file_name(values.name(name)), values.number(size), _attributes(own), [])
        image = images.setdefault((name, image.size), image)
        if shape or _attributes(attributes):
            image.regions.append(_region(str(line), shape, attributes))
    return list(images.values())


def _region(location: str, shape: Any, attributes: Any) -> Region:
    return Region(location, mapping(shape), _attributes(attributes))


def _attributes(given: Any) -> Attributes:
    found = {}
    for key, value in mapping(given).items():
        chosen = [option for option in value if value[option]] if isinstance(value, dict) else [value]
        if texts := list(filter(None, map(values.name, chosen))):
            found[key] = texts
    return found


def _options(declared: Any) -> Options:
    """The names of a project's options. One with no unique name keeps its id, as do options of the type `image`."""
    found: Options = {}
    for scope in ("region", "file"):
        for key, attribute in mapping(mapping(declared).get(scope)).items():
            kind, options = map(mapping(attribute).get, ("type", "options"))
            if kind != "image":
                given = {values.name(one): values.name(name) for one, name in mapping(options).items()}
                uses = Counter(name or one for one, name in given.items())
                found |= {(scope, key, one): name if uses[name] == 1 else one for one, name in given.items()}
    return found


def _file_name(name: str) -> str:
    """The file name in an image's URL, which is never fetched. Any other name is returned as it is."""
    return unquote(names.name_of(name.partition("?")[0])) if "://" in name else name
