"""The files that say which class each value of a mask stands for."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from shardsmith.config.model import Source
from shardsmith.errors import DataError
from shardsmith.formats import mask_json
from shardsmith.formats.csv_columns import reader
from shardsmith.formats.layout import ReaderContext, UnusableError
from shardsmith.images.class_masks import colour_value, parsed
from shardsmith.io.files import read_file
from shardsmith.model.samples import File, LabelKind
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.parsing import load_json
from shardsmith.strings.text import decode, normal_name, quoted, some

_MAX_BYTES = 1 << 20
_COLOUR = r"(?P<red>\d{1,3})[\s,]+(?P<green>\d{1,3})[\s,]+(?P<blue>\d{1,3})"
_LINES = (
    rf"(?P<name>[^:]+):\s*{_COLOUR}\s*(:.*)?",  # The labelmap.txt of CVAT and Datumaro.
    rf"{_COLOUR}\s+(?P<name>.+)",  # CamVid's label_colors.txt.
    r"(?P<value>\d{1,5})(\s*[:,=]\s*|[.)]\s+|\s+-\s+|\s+)(?P<name>.+)",
)
_NUMBER_LAST = r"(?P<name>.*[^\s:,=])(\s*[:,=]\s*|\s+)(?P<value>\d{1,5})"
JSON_DIGEST = "json:"
"""Starts the digest of a table in JSON."""
_HEADINGS = {
    "value": ("pixelvalue", "value", "idx", "index", "id", "classid", "labelid"),
    "name": ("name", "classname", "classnames", "class", "label", "labelname"),
    **{colour: (colour, colour[0]) for colour in ("red", "green", "blue")},
    "hex": ("color", "colour", "hex"),
}


class MaskTable(NamedTuple):
    origin: str  # A file or a setting.
    rows: tuple[tuple[int | None, str], ...]  # Each value with its class. A list of names has no values.
    has_colours: bool = False  # The values are colours, even those that are grey.
    colours: tuple[tuple[int | None, str], ...] = ()  # The same classes by colour, if the rows have numbers.
    files: frozenset[str] = frozenset()


def find_table(tree: Tree, mask_folders: Collection[str], source: Source, context: ReaderContext) -> MaskTable | None:
    """The class table nearest above the mask folders. Several must agree. JSON is used only if there is no other."""
    tables = [_text_table(file, source) for file in _nearest(tree, mask_folders, "csv", "txt", "names")]
    kept = context.mask_values
    # If an earlier build chose its classes without the JSON file, using it now would change all their ids.
    if not tables and (not kept or kept.is_provisional or kept.table_digest.startswith(JSON_DIGEST)):
        found = (_json_table(file, source, context) for file in _nearest(tree, mask_folders, "json"))
        tables = [table for table in found if table.rows]
    tables = [table for table in tables if table.rows[0][0] is not None] or tables
    if len({table.rows for table in tables}) > 1:
        raise UnusableError(
            f"{some(table.origin for table in tables)} name different classes for the masks. Keep one, or set the "
            "source's `mask_values`.",
            label_kind=LabelKind.MASKS,
        )
    return tables[0]._replace(files=frozenset(table.origin for table in tables)) if tables else None


def _nearest(tree: Tree, mask_folders: Collection[str], *kinds: str) -> list[File]:
    files = [file for file in tree.files_of(*kinds) if names.is_mask_table(file.path)]
    chosen: set[File] = set()
    by_folder: dict[str, list[File]] = defaultdict(list)
    for file in files:
        by_folder[names.folder_of(file.path)].append(file)
    for folder in mask_folders:
        levels = map(by_folder.get, names.lineage(folder))
        chosen.update(next(filter(None, levels), files if len(files) == 1 else []))
    for file in chosen:
        if file.size > _MAX_BYTES:
            raise DataError(
                f"{file.path} is larger than 1 MiB, the most for a table of classes. Mend it, or remove it."
            )
    return sorted(chosen, key=lambda file: file.path)


def _json_table(file: File, source: Source, context: ReaderContext) -> MaskTable:
    document = load_json(read_file(file), source.encoding, file.path, context.limits.nesting)
    numbered, coloured = mask_json.rows_in(document, file.path)
    owners: dict[int | None, str] = {}
    for value, name in (rows := numbered or coloured):
        if value is not None and owners.setdefault(value, name) != name:
            raise DataError(f"{file.path}: {quoted(name)} has the value of {quoted(owners[value])}. Mend it there.")
    if numbered and numbered[0][0] is not None:
        rows = tuple(sorted(numbered))
    return MaskTable(file.path, rows, not numbered, coloured if numbered else ())


def _text_table(file: File, source: Source) -> MaskTable:
    text = decode(read_file(file), source.encoding, file.path)
    lines = {at: line.strip() for at, line in enumerate(text.splitlines(), 1) if line.strip(",; \t")}
    lines = {at: line for at, line in lines.items() if not line.startswith("#")}
    if not lines:
        raise DataError(f"{file.path} lists no class. Give one name a line, or remove it.")
    fields = _with_header(lines) or _without_header(lines, file)
    rows: dict[int, tuple[int | None, str]] = {}
    for at, found in fields.items():
        try:
            rows[at] = _value(found), normal_name(found["name"])
        except (KeyError, ValueError):
            rows[at] = None, ""
        if not rows[at][1]:
            raise DataError(f"{file.path}:{at}: the line needs a class, and its grey value or colour. Mend it there.")
    owners: dict[int | None, str] = {}
    for at, (value, name) in rows.items():
        if value is not None and owners.setdefault(value, name) != name:
            raise DataError(
                f"{file.path}:{at}: {quoted(name)} has the value of {quoted(owners[value])}. Mend it there."
            )
    return MaskTable(
        file.path, tuple(rows.values()), any("red" in one or "value" not in one for one in fields.values())
    )


def _with_header(lines: dict[int, str]) -> dict[int, dict[str, str]]:
    """The cells of a table by their role, if one of its first lines is a header with a column of names."""
    for start, delimiter in ((start, delimiter) for start in list(lines)[:5] for delimiter in ",;\t"):
        keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in lines[start].split(delimiter)]
        columns = {role: keys.index(key) for role, known in _HEADINGS.items() for key in known[::-1] if key in keys}
        if "name" in columns and len(columns) > 1:
            rows = {at: _cells(line, delimiter) for at, line in lines.items() if at > start and line != lines[start]}
            return {at: {role: row[n] for role, n in columns.items() if n < len(row)} for at, row in rows.items()}
    return {}


def _without_header(lines: dict[int, str], file: File) -> dict[int, dict[str, str]]:
    if names.kind_of(file.path) == "csv":
        delimiter = max(",;\t", key="".join(lines.values()).count)
        rows = {at: _cells(line, delimiter) for at, line in lines.items()}
        roles = {1: ("name",), 2: ("value", "name"), 4: ("name", "red", "green", "blue")}.get(
            max(map(len, rows.values()))
        )
        if roles == ("value", "name") and all(row[-1].isdigit() and not row[0].isdigit() for row in rows.values()):
            roles = ("name", "value")
        return {at: dict(zip(roles or (), row + [""] * 4, strict=False)) for at, row in rows.items()}
    for pattern in _LINES:
        matches = {at: re.fullmatch(pattern, line) for at, line in lines.items()}
        if 2 * sum(map(bool, matches.values())) > len(matches):
            return {at: match.groupdict() if match else {} for at, match in matches.items()}
    numbered = {at: match.groupdict() for at, line in lines.items() if (match := re.fullmatch(_NUMBER_LAST, line))}
    # In `zone 1` and `zone 2`, the number is part of the name.
    if (
        1
        < len(lines)
        == len({one["name"] for one in numbered.values()})
        == len({one["value"] for one in numbered.values()})
    ):
        return numbered
    return {at: {"name": line.partition("::")[0]} for at, line in lines.items() if line != "__ignore__"}


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(reader([line], delimiter))]


def _value(fields: dict[str, str]) -> int | None:
    if "red" in fields:
        return colour_value(*bytes(int(fields[colour].removesuffix(".0")) for colour in ("red", "green", "blue")))
    if "value" in fields:
        return parsed(fields["value"].removesuffix(".0"))
    return parsed("#" + fields["hex"].removeprefix("#")) if "hex" in fields else None
