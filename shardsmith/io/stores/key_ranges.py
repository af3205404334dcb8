"""Lists a bucket's keys in parallel, without knowing beforehand how they are spread.

A store can begin a listing at any key. So when a page shows that its range has more, the rest is cut into ranges for
the idle threads. After a page from `img/0000` to `img/0999`, one cut is at `img/1`, and others at earlier letters.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

PAGES_AT_ONCE = 32
_LAST = "\U0010ffff"
_MOST_CUTS = 8

Objects = list[tuple[str, int, str]]
"""Key, size and fingerprint, in the order of the keys."""


class Page(NamedTuple):
    objects: Objects
    folders: list[str]
    token: str | None  # For the next page.


class _Range(NamedTuple):
    after: str
    through: str
    token: str | None = None


def in_parallel(
    ask: Callable[..., Page], prefix: str, skipped_folder: Callable[[str], str | None]
) -> Iterator[Objects]:
    """Yields every object once, in unordered batches. If a page ends in a skipped folder, the rest of it is skipped."""
    waiting = deque([_Range("", _LAST)])
    running: dict[Future[Page], _Range] = {}
    with ThreadPoolExecutor(PAGES_AT_ONCE) as pool:
        while waiting or running:
            while waiting and len(running) < PAGES_AT_ONCE:
                keys = waiting.popleft()
                running[pool.submit(ask, token=keys.token, start=None if keys.token else keys.after or None)] = keys
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                keys, page = running.pop(future), future.result()
                yield [one for one in page.objects if keys.after < one[0] <= keys.through]
                has_idle_threads = len(running) + len(waiting) + 1 < PAGES_AT_ONCE
                waiting += _rest(keys, page, len(prefix) if has_idle_threads else None, skipped_folder)


def _rest(keys: _Range, page: Page, fixed: int | None, skipped_folder: Callable[[str], str | None]) -> list[_Range]:
    """The ranges left to list after a page. Cuts keep the first `fixed` letters, and there are none if it is None."""
    if not page.token or not page.objects:
        return [keys._replace(token=page.token)] if page.token else []
    first, last = page.objects[0][0], page.objects[-1][0]
    if folder := skipped_folder(last):
        end = f"{folder}/{_LAST}"
        return [_Range(end, keys.through)] if end < keys.through else []
    if last >= keys.through:
        return []
    shared = len(os.path.commonprefix([first, last]))  # noqa: RUF071 - keys are compared letter by letter
    places = range(shared - 1, fixed - 1, -1) if fixed is not None else ()
    cuts = (last[:at] + chr(ord(last[at]) + 1) for at in places if " " <= last[at] < "~")
    ends = [*itertools.islice((cut for cut in cuts if cut < keys.through), _MOST_CUTS), keys.through]
    return [_Range(keys.after, ends[0], page.token), *itertools.starmap(_Range, itertools.pairwise(ends))]
