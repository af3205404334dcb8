"""What the report and `browse` say about statuses, actions and gates, for a reader who is new to them."""

from typing import NamedTuple

STATUSES = {
    "written": "In the records that a trainer gets",
    "quarantined": "Left out, since the image or its labels are faulty",
    "duplicate": "Left out, since a copy or a relative is in another split",
    "skipped": "Left out, since it has no labels or no split, or the config says so",
}
UNPUBLISHED = "It would have a record, but this build was not published"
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
    "max_related": GateText(
        "The share of evaluation images with a relative in another split",
        "Too many evaluation images have a relative in another split.",
        ("near-duplicate",),
    ),
    "max_moved": GateText(
        "Pictures that have moved from training to evaluation",
        "Pictures that models have been trained on would now be used to evaluate them.",
    ),
    "max_changed": GateText(
        "The share of samples whose labels or pictures changed", "Too many labels or pictures have changed at once."
    ),
    "max_unlabelled": GateText(
        "The rise in the share of images with no label file",
        "Many more images have no label file, and would be taken for background.",
        ("annotation-missing",),
    ),
    "freeze": GateText("Changes to the frozen splits", "A frozen split would change."),
    "max_shrink": GateText(
        "The share of records lost since their highest level",
        "Too many records have gone.",
        ("quarantined", "skipped", "duplicate", "split-missing"),
    ),
    "max_object_loss": GateText(
        "The share of objects lost since their highest level",
        "Too many objects have gone.",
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


def measure(value: float | None) -> str:
    """A run's score or count as text, or a dash if there was nothing to measure it on."""
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
