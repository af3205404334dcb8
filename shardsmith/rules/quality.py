"""Rules on a picture's focus and exposure. Each compares it with the other pictures of its source.

A condition may use `sharpness`; `highlights`, which is how far the lightest parts are from black; and `shadows`, which
is how far the darkest parts are from white. With `_quartiles` after its name, each has the source's two quartiles.
"""

from shardsmith.model.samples import Action
from shardsmith.rules.base import PairOutcome, pair_rule


def _is_low(measure: str, share: float) -> str:
    """The SQL condition that a measure is below a share of its lower quartile, and below Tukey's fence in log scale."""
    lower, upper = f"{measure}_quartiles[1]", f"{measure}_quartiles[2]"
    return f"{lower} > 0 AND {measure} < {lower} * least({share}, ({lower} / {upper}) ** 1.5)"


@pair_rule(Action.NOTED)
def image_blurred() -> PairOutcome:
    """The picture is far less sharp than the others of its source.

    It is written. Its `sharpness` is in the manifest. That is measured at about an eighth of the full size, so a blur
    of only a few pixels goes unseen. A source of fewer than 20 pictures is not judged by this rule or the next two.
    """
    return PairOutcome(
        _is_low("sharpness", 0.7), "format('its sharpness is {:.2f}, far below the rest of its source', sharpness)"
    )


@pair_rule(Action.NOTED)
def image_dark() -> PairOutcome:
    """Even the lightest parts of the picture are far darker than those of the others of its source.

    It is written. Its `brightness` and `contrast` are in the manifest.
    """
    return PairOutcome(
        _is_low("highlights", 0.35), "format('its brightness is {:.2f}, far below the rest of its source', brightness)"
    )


@pair_rule(Action.NOTED)
def image_bright() -> PairOutcome:
    """Even the darkest parts of the picture are far lighter than those of the others of its source.

    It is written. Its `brightness` and `contrast` are in the manifest.
    """
    return PairOutcome(
        _is_low("shadows", 0.5), "format('its brightness is {:.2f}, far above the rest of its source', brightness)"
    )
