"""A text file beside each image, with one caption on each line."""

import re
from dataclasses import dataclass, replace

from shardsmith.config.model import Source
from shardsmith.formats import values
from shardsmith.formats.class_columns import is_prose
from shardsmith.formats.folder_pairs import FileKind, find_pairs
from shardsmith.formats.layout import AmbiguousError, Choice, Layout, ReaderContext, UnusableError
from shardsmith.formats.per_image import PerImageLayout, shared_fields
from shardsmith.formats.split_lists import find_lists
from shardsmith.io.files import read_range
from shardsmith.model.samples import Annotation, File, LabelKind
from shardsmith.sources.tree import Tree
from shardsmith.strings import names
from shardsmith.strings.text import decode, decode_head, quoted

_HEAD_BYTES = 2000


@dataclass(frozen=True, kw_only=True)
class CaptionsLayout(PerImageLayout):
    def annotation(self, content: bytes, file: File) -> Annotation:
        lines = enumerate(re.split(r"\r\n?|\n", decode(content, self.source.encoding, file.path)), 1)
        return Annotation(file.path, tuple(values.caption(text, str(line)) for line, text in lines if text.strip()))


def find(tree: Tree, source: Source, context: ReaderContext) -> Layout | None:
    is_wanted = bool(source.format) or context.wants(LabelKind.TEXTS)
    if context.task and not is_wanted:
        return None
    found = []
    for extension in ("caption", "txt"):
        kind = FileKind(
            "Captions", extension, lambda head: "" if _is_text(_first_line(head, source), is_wanted) else None
        )
        try:
            found += [(kind, pairs)] if (pairs := find_pairs(tree, kind)) and pairs.labelled else []
        except UnusableError:  # Any file may hold text, so only those that are named after images count.
            if is_wanted and extension == "txt" and not found:
                raise
    if not found:
        return None
    kind, pairs = max(found, key=lambda one: one[1].labelled)
    examples = [file for folder in pairs.folders for file in tree.folders[folder].examples[kind.extension]]
    heads = (read_range(file, 0, _HEAD_BYTES) for file in examples[:64] if not names.is_side_file(file.path))
    lines = [line for head in heads if (line := _first_line(head, source))]
    if lines and not (is_wanted or kind.extension == "caption" or is_prose(lines, "", is_separated=False)):
        fact = f"the text files of its images hold a few words, such as {quoted(lines[0])}, which may be classes."
        choice = Choice({"task": "captions"}, "each line is a caption")
        raise AmbiguousError(fact, [choice], pairs.labelled, LabelKind.TEXTS)
    fields = shared_fields(kind, pairs._replace(notes=()), find_lists(tree, source, pairs.folders), source, context)
    return replace(CaptionsLayout(**fields), label_kind=LabelKind.TEXTS)


def _first_line(head: bytes, source: Source) -> str:
    return next(iter(decode_head(head, source.encoding).strip().splitlines()), "")


def _is_text(line: str, is_wanted: bool) -> bool:
    """Whether a line may be a caption. A line of mostly numbers is a box or a polygon, whatever its class name."""
    words = re.split(r"[\s,;]+", line)
    numbers = sum(values.number(word) is not None for word in words)
    is_shape = numbers >= 4 and 2 * numbers >= len(words)
    has_words = any(map(str.isalpha, line)) and not re.match(r"imagesource:|gsd:|[#{]|<\?", line)
    return bool(line) and not is_shape and (is_wanted or has_words)
