"""The masks of Cityscapes, whose classes no file of the dataset names."""

import re
from collections.abc import Callable, Collection, Sequence

from shardsmith.formats.layout import MaskValues
from shardsmith.formats.mask_pairing import Pairing
from shardsmith.formats.mask_values import Probe
from shardsmith.model.samples import IGNORE, MaskReading

# The classes that the benchmark evaluates, by label id and in the order of their train ids.
_CLASSES = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
_LABEL_IDS = range(34)
_IN_DUMMIES = {0, 1, 2, 3}  # Unlabelled, ego vehicle, rectification border and out of the region of interest.
_ENDINGS = ("labelids", "labeltrainids", "color")  # The later ones are made from the first.
_SUFFIX = re.compile(rf"_gt(?:fine|coarse)_({'|'.join(_ENDINGS)})", re.IGNORECASE)


def without_derived(pairings: Sequence[Pairing]) -> list[Pairing]:
    """Keeps one mask for each Cityscapes annotation in a folder: label ids, or else train ids, or else colours."""
    present = {(one.folder, _ending(one)) for one in pairings}
    return [
        one
        for one in pairings
        if not _ending(one)
        or not any((one.folder, other) in present for other in _ENDINGS[: _ENDINGS.index(_ending(one))])
    ]


def has_its_names(pairings: Collection[Pairing]) -> bool:
    return {_ending(one) for one in pairings} in ({"labelids"}, {"labeltrainids"})


def meaning_of(pairings: Collection[Pairing], probes: Callable[[], Sequence[Probe]]) -> MaskValues | None:
    """The Cityscapes classes, in the order of their train ids, for masks of label ids or of train ids.

    None if the file names or the pixel values do not fit. Other datasets borrow the names, so both are checked.
    """
    if not has_its_names(pairings):
        return None
    values = _values(probes())
    if _ending(next(iter(pairings))) == "labelids":
        if not (7 in values and values <= {*_LABEL_IDS, IGNORE} and max(values - {IGNORE}) >= 21):
            return None
        void = (str(value) for value in (*_LABEL_IDS, IGNORE) if value not in _CLASSES)
        return MaskValues(MaskReading.INDEXES, {str(value): name for value, name in _CLASSES.items()}, tuple(void))
    if not ({0, IGNORE} <= values and 8 <= max(values - {IGNORE}) < len(_CLASSES)):
        return None
    classes = {str(at): name for at, name in enumerate(_CLASSES.values())}
    return MaskValues(MaskReading.INDEXES, classes, (str(IGNORE),), ids_are_values=True)


def are_dummies(pairings: Collection[Pairing], test: Sequence[Probe]) -> bool:
    """Whether masks are placeholders for the withheld labels of the test split."""
    void = _IN_DUMMIES if _ending(next(iter(pairings))) == "labelids" else set()
    return bool(test) and _values(test) <= {*void, IGNORE}


def _values(probes: Sequence[Probe]) -> set[int]:
    return {value for probe in probes for value in probe.indexes}


def _ending(one: Pairing) -> str:
    return match[1].lower() if (match := _SUFFIX.fullmatch(one.pattern.suffix)) else ""
