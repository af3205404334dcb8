"""Names for exported files that are valid on any file system, and distinct even where letter case is ignored."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

from shardsmith.strings import names

_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*]|^[.\s]|[.\s]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE)
_MOST_BYTES = 200


def safe_name(name: str) -> str:
    return _UNSAFE.sub("_", name.encode()[:_MOST_BYTES].decode(errors="ignore")) or "_"


def stem_for(filename: str) -> str:
    return safe_name(names.stem_of(names.name_of(filename)).replace("#", "_"))


def comparable(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def apart(wanted: Mapping[int, str]) -> dict[int, str]:
    """A safe and unique name for each number. Names that would collide get their number appended until they differ."""
    chosen = {number: safe_name(name) for number, name in wanted.items()}
    counts = Counter(map(comparable, chosen.values()))
    taken = {name for name, count in counts.items() if count == 1}
    for number in sorted(number for number, name in chosen.items() if counts[comparable(name)] > 1):
        chosen[number] += f"-{number}"
        while comparable(chosen[number]) in taken:
            chosen[number] += f"-{number}"
        taken.add(comparable(chosen[number]))
    return chosen
