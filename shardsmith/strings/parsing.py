"""Untrusted JSON and YAML, within a limit on nesting. A fault is a DataError that names the file and the place."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
import pydantic_core
import yaml

from shardsmith.errors import DataError
from shardsmith.strings.text import decode

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|\\u(d[89a-f][0-9a-f]{2})", re.IGNORECASE)
_BLOCK = 1 << 20
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as typed, so that classes named `007` or `no` survive, and refuses a repeated key."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^(?:~|null|)$"), ["~", "n", ""])


def load_yaml(content: bytes, file: str, nesting: int) -> tuple[Any, yaml.Node | None]:
    """The document, with every scalar but null as text, and its tree of nodes, which knows their lines."""
    try:
        depth = 0
        for event in yaml.parse(content, _TextLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > nesting:
                raise too_deep(file, nesting)
        loader = _TextLoader(content)
        root = loader.get_single_node()
        return loader.construct_document(root) if root else None, root
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DataError(f"{file}{line}: {error.problem}. Mend the YAML there.") from error
    except yaml.YAMLError as error:
        raise DataError(f"{file}: not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    except (ValueError, LookupError, AttributeError, TypeError) as error:  # A value that does not fit its `!!` tag.
        raise DataError(f"{file}: a tagged value cannot be read ({error}). Mend the YAML.") from error


def load_json(content: bytes, encoding: str, file: str, nesting: int) -> Any:
    """The document. A bare NaN, as Python writes it, is read as a number."""
    return parse_json(json_in_utf8(decode(content, encoding, file), file, nesting), file)


def json_in_utf8(text: str, file: str, nesting: int) -> bytes:
    """The JSON as UTF-8 that is safe to parse, whole or in pieces: not too deep, and with no lone surrogates."""
    content = text.encode()
    del text  # With one emoji in it, it takes four bytes for every character.
    if _json_depth(content) > nesting:
        raise too_deep(file, nesting)
    return (
        _ESCAPES.sub(_without_lone_surrogate, content) if b"\\" in content and _SURROGATE.search(content) else content
    )


def parse_json(content: bytes, file: str) -> Any:
    """Parses what `json_in_utf8` has returned, or a piece of it."""
    try:
        return pydantic_core.from_json(content)
    except ValueError as error:
        cause = "the file is empty" if not content.strip() else str(error).replace("EOF", "it is cut short")
        raise DataError(f"{file}: not valid JSON: {cause}. Export it again.") from error


def too_deep(file: str, nesting: int) -> DataError:
    return DataError(f"{file}: nested more than {nesting} deep, which passes limits.nesting.")


def _without_lone_surrogate(escape: re.Match[bytes]) -> bytes:
    """Replaces the escape of a lone surrogate, and leaves any other as it is.

    Python writes a file name's byte that is not UTF-8 as a lone surrogate. It becomes `%xx`, as in a listing.
    """
    if not escape[1]:
        return escape[0]
    code = int(escape[1], 16)
    return b"%%%02x" % (code & 0xFF) if 0xDC80 <= code <= 0xDCFF else rb"\ufffd"


def _json_depth(content: bytes) -> int:
    if b"\\" in content:
        content = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(content.translate(None, _NOT_STRUCTURE), np.uint8)
    deepest = depth = quotes = 0
    for start in range(0, len(marks), _BLOCK):
        block = marks[start : start + _BLOCK]
        in_text = np.logical_xor.accumulate(block == ord('"')) ^ bool(quotes)
        depths = depth + np.cumsum(_STEPS[block] * ~in_text, dtype=np.int32)
        deepest, depth, quotes = max(deepest, int(depths.max())), int(depths[-1]), int(in_text[-1])
    return deepest
