"""Text as users save it, and as messages show it."""

import codecs
import difflib
import unicodedata
from collections.abc import Iterable

import webencodings

from shardsmith.errors import DataError, without_password

DOS_ENCODINGS = ("cp437", "cp737", "cp775", "cp850", "cp852", "cp857", "cp862")
"""The encodings that Windows uses for file names in a zip, and that the web's list of encodings lacks."""


def encoding_named(name: str) -> webencodings.Encoding:
    return webencodings.lookup(name) or webencodings.Encoding(name, codecs.lookup(name))


def decode(content: bytes, encoding: str, file: str) -> str:
    """Decodes a text file. A byte order mark wins over `encoding`."""
    try:
        text: str = webencodings.decode(content, encoding_named(encoding), "strict")[0]
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{file}:{line}: not {encoding} text. Save the file as UTF-8, or name its `encoding:` in the config."
        ) from error
    if "\0" in text:
        raise DataError(f"{file}: binary, or UTF-16 with no byte order mark. Save the file as UTF-8 text.")
    return text


def normal_path(path: str) -> str:
    """A path in NFC with `/`. Bytes of a file name that are not UTF-8 are spelled as `%xx`."""
    path = path.replace("\\", "/")
    if path.isascii():
        return path
    path = path.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")  # This undoes any locale.
    spelled = "".join(f"%{ord(char) & 0xFF:02x}" if "\udc80" <= char <= "\udcff" else char for char in path)
    return unicodedata.normalize("NFC", spelled)


def normal_name(name: str) -> str:
    """A class name in NFC, trimmed, and on one line, as `labels.txt` needs."""
    if name.isascii() and name.isprintable():
        return name.strip()
    lines = name.replace("\N{NO-BREAK SPACE}", " ").replace("\0", "").splitlines()
    return unicodedata.normalize("NFC", " ".join(filter(None, map(str.strip, lines))))


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word[:200], sorted(choices), 1, cutoff)), None)


def quoted(value: str) -> str:
    """A user's value for a message: in quotes, and cut if it is long."""
    value = without_password(value)  # Done first, since a password may not be recognised once it is cut.
    return repr(value if len(value) <= 80 else value[:77] + "...")


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(names: Iterable[str], most: int = 4) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def decode_head(head: bytes, encoding: str) -> str:
    """Decodes a file's first bytes, which may end inside a character, to tell what kind of file it is."""
    return str(webencodings.decode(head, encoding_named(encoding), "replace")[0])


def printable(text: str) -> str:
    """Escapes control characters and the bytes of a file name that are not UTF-8."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def place_of(file: str, location: str) -> str:
    return file + ":" * (location[:1] not in ("", "#")) + location


def file_size(count: int) -> str:
    unit = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**unit:,.1f} {'kMGT'[unit - 1]}B" if unit else counted(count, "byte")
