"""Learns the constant prefixes and suffixes that the names of a folder's files have."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardsmith.sources.mask_names import has_mask_word
from shardsmith.strings import names

_PREFIX_END = re.compile(r"(?<=[\W_])(?=[^\W_])|(?<=[^\W\d_])(?=\d)|(?<=[a-z])(?=[A-Z])")
_SUFFIX_START = re.compile(r"(?<=[^-_. ])(?=[-_. ])|(?<=\d)(?=[^\W\d_])|(?<=[a-z])(?=[A-Z])")
_MOST_PREFIXES, _MOST_SUFFIXES = 6, 12
_FEW_FILES = 4  # Among so few files, a prefix or a suffix may well occur only once.


class Pattern(NamedTuple):
    """The constant parts of some files' names. The core of a name is what lies between the prefix and the suffix."""

    prefix: str = ""
    suffix: str = ""
    extension: str = ""  # Only where nothing else tells a mask from its image.

    def core_of(self, path: str) -> str | None:
        """The core of a file's name, or None if the name does not fit the pattern."""
        stem = stem_of(path)
        end = len(stem) - len(self.suffix)
        fits = (
            len(self.prefix) <= end
            and stem[: len(self.prefix)].lower() == self.prefix.lower()
            and stem[end:].lower() == self.suffix.lower()
            and (not self.extension or self.extension == names.extension_of(path))
        )
        return stem[len(self.prefix) : end] if fits else None

    @property
    def text(self) -> str:
        return self.prefix + self.suffix


def stem_of(path: str) -> str:
    return names.name_of(path).rpartition(".")[0]


def patterns_in(paths: Sequence[str]) -> list[Pattern]:
    """The patterns that some of a folder's files share. The empty one is always among them."""
    stems = list(map(stem_of, paths))
    prefixes = Counter(stem[: at.start()] for stem in stems for at in _PREFIX_END.finditer(stem))
    suffixes = Counter(stem[at.start() :] for stem in stems for at in _SUFFIX_START.finditer(stem))
    for extension in sorted(
        set(map(names.extension_of, paths))
    ):  # In `catmask`, no mark shows where the suffix starts.
        alike = [stem_of(path) for path in paths if names.extension_of(path) == extension]
        start, end = _shared_start(alike), _shared_start([stem[::-1] for stem in alike])[::-1]
        for counts, shared in ((prefixes, start), (suffixes, end)):
            if len(alike) > 1 and len(shared) > 1 and shared.isalpha():
                counts[shared] = max(counts[shared], len(alike))
    least = 1 if len(stems) <= _FEW_FILES else 2
    patterns = [
        Pattern(prefix, suffix)
        for prefix in _commonest(prefixes, least, _MOST_PREFIXES)
        for suffix in _commonest(suffixes, least, _MOST_SUFFIXES)
    ]
    if len(stems) <= 2 * _FEW_FILES and any(map(has_mask_word, stems)):  # A folder may hold `image.png` and `mask.png`.
        patterns += [Pattern("", stem) for stem in stems]
    return [one for one in dict.fromkeys(patterns) if any(one.core_of(path) is not None for path in paths)]


@functools.lru_cache(maxsize=4096)
def reduced(one: Pattern, other: Pattern) -> tuple[Pattern, Pattern]:
    """Both patterns without the words that they share next to the core. Those words belong to the core."""
    starts = _differing(_PREFIX_END.split(pattern.prefix)[::-1] for pattern in (one, other))
    ends = _differing(_SUFFIX_START.split(pattern.suffix) for pattern in (one, other))
    first, second = (Pattern("".join(start[::-1]), "".join(end)) for start, end in zip(starts, ends, strict=True))
    return first, second


def _shared_start(texts: list[str]) -> str:
    pairs = zip(min(texts), max(texts), strict=False)
    return "".join(letter for letter, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _differing(lists: Iterable[list[str]]) -> tuple[list[str], list[str]]:
    one, other = lists
    while one and other and one[0].lower() == other[0].lower():
        one, other = one[1:], other[1:]
    return one, other


def _commonest(counts: Counter[str], least: int, most: int) -> list[str]:
    constant = [text for text, count in counts.items() if count >= least or has_mask_word(text)]
    constant.sort(key=lambda text: (-counts[text], len(text), text))
    # Each of several kinds of masks in one folder has many endings, which must not crowd out those of the others.
    worded = [text for text in constant[most:] if not any(map(str.isdigit, text[:2]))]
    return ["", *constant[:most], *worded[: 2 * most]]
