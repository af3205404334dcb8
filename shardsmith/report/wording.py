"""What the report and `browse` say about statuses, actions and gates, for a reader who is new to them."""

from typing import NamedTuple

STATUSES = {
    "written": "In the records that a trainer gets",
    "quarantined": "Left out, since the image or its labels are faulty",
    "duplicate": "Left out, since the same image is in another split",
    "skipped": "Left out, since it has no labels or no split, or the config says so",
}
ACTIONS = STATUSES | {
    "noted": "Nothing was changed",
    "repaired": "Written, with the fault put right",
    "dropped": "One object was left out, and its image was kept",
}


class GateText(NamedTuple):
    meaning: str
    cause: str  # What a failure means, as a sentence.
    rules: tuple[str, ...] = ()  # The rules and the actions whose findings lie behind a failure.


_CHECK = GateText("A check of your own, from the config", "A check of your own found faults.")
_GATES = {
    "max_quarantined": GateText(
        "The share of samples that are faulty", "Too many samples are faulty.", ("quarantined",)
    ),
    "max_far_outside": GateText(
        "The share of boxes that lie far outside their image",
        "Too many boxes lie far outside their images.",
        ("box-outside-image", "box-empty"),
    ),
    "max_leaked": GateText(
        "The share of evaluation images that another split has too",
        "Too many evaluation images are also in another split.",
        ("split-leak",),
    ),
    "max_shrink": GateText(
        "The share of records lost since the current version",
        "Too many records have gone since the current version.",
        ("quarantined", "skipped", "duplicate", "split-missing"),
    ),
    "max_object_loss": GateText(
        "The share of objects lost since the current version",
        "Too many objects have gone since the current version.",
        ("dropped", "quarantined"),
    ),
    "max_new_classes": GateText(
        "New classes that nothing declares", "There is a new class that nothing declares, which is often a typo."
    ),
    "max_class_drift": GateText(
        "How far the mix of classes has moved", "The mix of classes has changed more than is usual."
    ),
}


def gate_text(name: str) -> GateText:
    return _GATES.get(name, _CHECK)
