"""Matches the lines of split lists to samples. A line may be a bare name, or a path from any machine."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from shardsmith import names
from shardsmith.samples import ListedSample, ListEntry

_Tail = tuple[str, ...]


def apply_lists(
    samples: Sequence[ListedSample], entries: Sequence[ListEntry]
) -> tuple[list[ListedSample], list[ListEntry]]:
    """For the samples and lines with one file name: the samples with their splits, and the unmatched lines."""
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
    claims: dict[str, list[tuple[bool, bool, str]]] = defaultdict(list)
    guesses, unmatched = [], []
    for entry in {
        (one.root, one.steps, one.split, one.is_secondary): one for one in sorted(entries, reverse=True)
    }.values():
        steps = tuple(step.casefold() for step in entry.steps)
        tail = next((steps[at:] for at in range(len(steps)) if (entry.root, steps[at:]) in endings), None)
        stems = _likeliest(endings[entry.root, tail], entry) if tail else set()
        is_guess = tail is not None and len(tail) == 1 < len(steps)
        if not stems or (is_guess and len(stems) > 1):
            unmatched.append(entry)
            continue
        for stem in stems:
            claims[stem].append((entry.is_secondary, is_guess, entry.split))
            guesses += [(entry, stem)] if is_guess else []
    best = {stem: min(claim[:2] for claim in found) for stem, found in claims.items()}
    unmatched += [entry for entry, stem in guesses if not best[stem][1]]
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
