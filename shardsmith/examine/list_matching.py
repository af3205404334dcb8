"""Matches the lines of split lists to samples. A line may be a bare name, or a path from any machine."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from shardsmith.model.samples import ListedSample, ListEntry
from shardsmith.strings import names

_Tail = tuple[str, ...]
_Match = tuple[str, _Tail, str, str]  # Lines name the same samples if they share a root, a tail, a name and a split.
_Claim = tuple[bool, bool, str]  # Whether a line is secondary, whether it is a guess, and its split.


def apply_lists(
    samples: Sequence[ListedSample], entries: Sequence[ListEntry]
) -> tuple[list[ListedSample], list[ListEntry]]:
    """Matches samples and list lines that share a file name. Returns the samples with splits, and unmatched lines."""
    if not entries:
        return list(samples), []
    if len(entries) == len(entries[0].steps) == 1 and not entries[0].root and len(_stems(samples)) == 1:
        return [replace(sample, splits=(entries[0].split,)) for sample in samples], []  # By far the commonest case.
    roots = {entry.root for entry in entries}
    endings: dict[tuple[str, _Tail], set[str]] = defaultdict(set)
    for sample in samples:
        stem = names.stem_of(sample.filename)
        steps = tuple(stem.casefold().split("/"))
        for root in roots.intersection(
            (*names.lineage(sample.filename), *names.lineage(sample.annotation.file if sample.annotation else ""))
        ):
            for start in range(len(steps)):
                endings[root, steps[start:]].add(stem)

    # A line is a guess if it gives folders but only its file name matches. It counts only if no other line matches.
    stems_for: dict[_Match, set[str]] = {}
    lines: dict[tuple[_Match, _Claim], list[ListEntry]] = defaultdict(list)
    unmatched = []
    for entry in {
        (one.root, one.steps, one.split, one.is_secondary): one for one in sorted(entries, reverse=True)
    }.values():
        steps = tuple(step.casefold() for step in entry.steps)
        tail = next((steps[at:] for at in range(len(steps)) if (entry.root, steps[at:]) in endings), ())
        if (match := (entry.root, tail, entry.steps[-1], entry.split)) not in stems_for:
            stems_for[match] = _likeliest(endings[entry.root, tail], entry) if tail else set()
        is_guess = len(tail) == 1 < len(steps)
        if not stems_for[match] or (is_guess and len(stems_for[match]) > 1):
            unmatched.append(entry)
        else:
            lines[match, (entry.is_secondary, is_guess, entry.split)].append(entry)
    claims: dict[str, list[_Claim]] = defaultdict(list)
    for match, claim in lines:
        for stem in stems_for[match]:
            claims[stem].append(claim)
    best = {stem: min(claim[:2] for claim in found) for stem, found in claims.items()}
    for (match, (_, is_guess, _)), guesses in lines.items():
        if is_guess and not best[min(stems_for[match])][1]:
            unmatched += guesses
    splits = {
        stem: names.by_precedence(one[2] for one in found if one[:2] == best[stem]) for stem, found in claims.items()
    }
    listed = [replace(sample, splits=splits.get(names.stem_of(sample.filename), sample.splits)) for sample in samples]
    return listed, [entry for entry in unmatched if not entry.is_optional]


def _likeliest(stems: set[str], entry: ListEntry) -> set[str]:
    if len(stems) > 1:
        stems = {stem for stem in stems if names.name_of(stem) == entry.steps[-1]} or stems
        stems = {stem for stem in stems if names.split_of_folder(names.folder_of(stem)) == entry.split} or stems
    return stems


def _stems(samples: Sequence[ListedSample]) -> set[str]:
    return {names.stem_of(sample.filename) for sample in samples}
