"""Reads what labellers have sent back, and appends its differences to the corrections."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from shardsmith.config.model import Config
from shardsmith.corrections.file import CorrectionsFile
from shardsmith.corrections.lines import APPLIED, STALE, Correction, checked
from shardsmith.errors import ConfigError, DataError
from shardsmith.formats import xml
from shardsmith.formats.layout import ReaderContext
from shardsmith.io import storage
from shardsmith.labelling import cvat, label_studio
from shardsmith.labelling.differences import corrections_for
from shardsmith.labelling.sent import Returned, is_original, recall
from shardsmith.strings.names import extension_of, is_hidden_or_system, name_of
from shardsmith.strings.text import decode_head

_HEAD_BYTES = 1 << 16
_MOST_BYTES = 2 << 30


class Imported(NamedTuple):
    images: int
    lines: list[Correction]
    notes: list[str]


def import_returns(config: Config, folder: str) -> Imported:
    file, notes = CorrectionsFile.of(config), list[str]()
    by_key: dict[str, list[Returned]] = defaultdict(list)
    for returned in _read(config, folder):
        by_key[returned.sent.key].append(_usable(returned, notes))
    if not by_key:
        raise ConfigError(
            f'{folder} has no images in "CVAT for images" XML or in Label Studio\'s JSON. If it has a zip, unpack that.'
        )
    with file.locked():
        earlier, lines = defaultdict(list), list[Correction]()
        for line in file.lines().values():
            earlier[line.job].append(line)
        for key, versions in by_key.items():
            edited = _edited(versions)
            for line, result in corrections_for(edited, earlier[key]) if edited else ():
                try:
                    lines += [checked(line, config.limits)] * (result.outcome == APPLIED)
                except ValueError as error:
                    raise ConfigError(f"{versions[0].place}: {error}. Mend that in the labelling tool.") from error
                notes += [f"{line.sample_id}: cannot {line}, since {result.reason}."] * (result.outcome == STALE)
        if lines:
            file.append(lines)
    return Imported(len(by_key), lines, notes)


def _edited(versions: list[Returned]) -> Returned | None:
    """The copy of an image's labels to import, or None if there is only the one that was sent.

    There may be several copies, since the folder may have the file that was sent beside the one that has come back.
    """
    edited = [(one, lines) for one in versions if (lines := corrections_for(one, []))]
    if other := next((one for one, lines in edited if lines != edited[0][1]), None):
        raise ConfigError(
            f"{edited[0][0].place} and {other.place} give {other.sent.sample_id} different labels. "
            "Name the file that counts with --from."
        )
    # If a labeller has gone back to the labels that were sent, that undoes what an earlier import has added.
    return edited[0][0] if edited else next((one for one in versions if not one.is_original), None)


def _usable(returned: Returned, notes: list[str]) -> Returned:
    task, objects = returned.sent.task, []
    for item in returned.objects:
        if item.fault or not (item.label or item.text or not task.has_classes):
            fault = item.fault or "a shape has no label"
            raise ConfigError(f"{returned.place}: {fault}. Mend that in the labelling tool, and export it again.")
        is_shape = bool(item.box and item.box.ordered().area)
        is_as_sent = any(one.label == item.label and one.box for one in returned.sent.labels) and bool(item.box)
        if item.no_area or (task.has_geometry and not (is_shape or is_as_sent)):
            notes.append(f"{returned.place}: left out a {item.no_area or 'label with no area'}.")
        elif item.label or item.text.strip():
            objects.append(item)
    if task.has_one_label and len({item.label for item in objects}) != 1 and _has_other_labels(returned):
        notes.append(f"{returned.place}: {returned.sent.sample_id} needs just one label, so it stays as it is.")
        return returned._replace(objects=[one.as_object for one in returned.sent.labels], is_original=True)
    return returned._replace(objects=objects)


def _has_other_labels(returned: Returned) -> bool:
    return sorted(item.label for item in returned.objects) != sorted(one.label for one in returned.sent.labels)


def _read(config: Config, folder: str) -> Iterator[Returned]:
    if not ((named := storage.find(folder)) or storage.is_folder(folder)):
        raise ConfigError(f"--from: there is no folder {folder}.")
    context, own = ReaderContext(config.limits, config.output, "", {}), functools.partial(recall, config.out)
    for entry in sorted([named] if named else storage.walk(folder)):
        if (extension := extension_of(entry.uri)) not in ("xml", "json") or is_hidden_or_system(name_of(entry.uri)):
            continue
        head = decode_head(storage.read(entry.uri, 0, min(entry.size, _HEAD_BYTES)), "utf-8")
        is_other_xml = extension == "xml" and xml.root_tag(head) not in ("annotations", "")
        if is_other_xml or (
            extension == "json" and (head.lstrip().startswith("{") or name_of(entry.uri) == "labels.json")
        ):
            continue
        if entry.size > _MOST_BYTES:
            raise ConfigError(f"{entry.uri} is larger than 2 GiB. Export the job in parts.")
        tool, content = cvat if extension == "xml" else label_studio, storage.read(entry.uri)
        was_sent = is_original(config.out, content)
        try:
            yield from (one._replace(is_original=was_sent) for one in tool.returned(content, entry.uri, own, context))
        except DataError as error:
            raise ConfigError(str(error)) from error
