"""Reads file names that are not UTF-8. Neither an archive nor a disk says which encoding they have."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from shardsmith.errors import ConfigError
from shardsmith.io import storage
from shardsmith.model.samples import File
from shardsmith.strings.names import IMAGE, is_hidden_or_system, kind_of
from shardsmith.strings.text import encoding_named, normal_path, printable

HEAD_BYTES = 8 << 20
"""How much of a text file is looked at, to tell which setting a message should advise."""

_TEXT_KINDS = ("xml", "json", "jsonl", "csv", "tsv", "txt", "yaml", "yml", "names", "pbtxt")
_LIKELY = {
    "gbk": "simplified Chinese",
    "big5": "traditional Chinese",
    "shift_jis": "Japanese",
    "euc-kr": "Korean",
    "cp850": "Western European, in a zip from Windows",
    "windows-1252": "Western European",
    "ibm866": "Cyrillic, in a zip from Windows",
    "windows-1251": "Cyrillic",
}
_NAMES_SHOWN = 3
# In the East Asian encodings, a character's second byte may be that of a backslash.
_SEPARATOR = re.compile(rb"/|(?<![\x80-\xff])\\")


def decoded(name: bytes, encoding: str) -> str | None:
    """A name as text, or None if it is neither in that encoding nor in UTF-8.

    The setting may be meant only for the source's text files, so UTF-8 is tried too. If both fit, the reading with
    fewer non-ASCII characters wins, since a misread UTF-8 name has more of them.
    """
    readings = (_reading(name, one) for one in dict.fromkeys((encoding, "utf-8")))
    return min((one for one in readings if one is not None), key=_beyond_ascii, default=None)


def files_on_disk(root: str, walk: Callable[[], Iterable[storage.Entry]], encoding: str) -> Iterator[File]:
    """The files of a walk. Their names are read in `encoding` only if some of them are not UTF-8.

    An image's folder may be its class, so its name must be readable. Any other name is spelled with `%xx` if it is not.
    """

    def raw(entry: storage.Entry) -> bytes:
        return entry.uri[len(root) :].lstrip("/").encode("utf-8", "surrogateescape")

    may_differ = encoding != "utf-8" and storage.is_local(root)
    used = encoding if may_differ and any(_reading(raw(one), "utf-8") is None for one in walk()) else "utf-8"
    unread: set[bytes] = set()
    for entry in walk():
        if (path := raw(entry)).isascii():
            yield File(normal_path(path.decode()), *entry)
            continue
        parts = [(part, decoded(part, used)) for part in path.split(b"/")]
        spelled = "/".join(text or part.decode("utf-8", "surrogateescape") for part, text in parts)
        file = File(normal_path(spelled), *entry)
        if kind_of(file.path) == IMAGE:
            unread.update(part for part, text in parts[:-1] if text is None)
        yield file
    if unread:
        texts = (storage.read(one.uri, 0, min(one.size, HEAD_BYTES)) for one in walk() if one.size and is_text(one.uri))
        raise unreadable(root, sorted(unread), encoding, texts)


def is_text(path: str) -> bool:
    return kind_of(path) in _TEXT_KINDS


def is_ignored(path: bytes) -> bool:
    parts = (part.decode("latin-1") for part in _SEPARATOR.split(path))
    return any(is_hidden_or_system(part) for part in parts if part not in (".", ".."))


def unreadable(place: str, paths: Iterable[bytes], encoding: str, texts: Iterable[bytes]) -> ConfigError:
    """The error for these paths. It shows how they read in each likely encoding that fits them all.

    `texts` are the starts of the source's text files. If they are UTF-8, `encoding` would garble their labels.
    """
    parts = (part for path in paths for part in _SEPARATOR.split(path))
    names = list(dict.fromkeys(part for part in parts if not part.isascii()))
    example = next((name for name in names if decoded(name, encoding) is None), names[0])
    if any(map(_needs_utf8, texts)):
        setting, remark = "name_encoding", "Its text files are UTF-8, so leave `encoding` as it is."
    else:
        setting, remark = (
            "encoding",
            "That is for its text files too. `name_encoding` is for the names alone, and wins.",
        )
    lines = [
        f"  --set {setting}={one:<14}# {language}: "
        + ", ".join(printable(str(_reading(name, one))) for name in names[:_NAMES_SHOWN])
        for one, language in _LIKELY.items()
        if all(_reading(name, one) is not None for name in names)
    ]
    fact = f"{place} has names that are not {encoding}, such as {ascii(example)[1:]}."
    return ConfigError("\n".join([f"{fact} Set the `{setting}` in which they read right:", *lines, remark]))


def _needs_utf8(head: bytes) -> bool:
    with suppress(UnicodeError):
        return not codecs.getincrementaldecoder("utf-8-sig")().decode(head).isascii()
    return False


def _beyond_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))


def _reading(name: bytes, encoding: str) -> str | None:
    with suppress(UnicodeError):
        return str(encoding_named(encoding).codec_info.decode(name)[0])
    return None
