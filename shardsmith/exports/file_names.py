"""Names for exported files that any file system takes, and that stay apart even where letter case is ignored."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from shardsmith import names

_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*]|^[.\s]|[.\s]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE)
_MOST_BYTES = 200


def safe_name(name: str) -> str:
    return _UNSAFE.sub("_", name.encode()[:_MOST_BYTES].decode(errors="ignore")) or "_"


def stem_for(filename: str) -> str:
    return safe_name(names.stem_of(names.name_of(filename)).replace("#", "_"))


def comparable(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def apart(wanted: Iterable[tuple[int, str]]) -> dict[int, str]:
    """A safe name for each number. One that would collide gets its number at the end."""
    safe = {number: safe_name(name) for number, name in wanted}
    counts = Counter(map(comparable, safe.values()))
    return {number: name if counts[comparable(name)] == 1 else f"{name}-{number}" for number, name in safe.items()}
