"""Gates: shares of a whole dataset, beyond which a build is refused."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from shardsmith.build.tally import Tally, Topic
from shardsmith.config.model import Gates
from shardsmith.errors import ConfigError
from shardsmith.sources.names import is_evaluation
from shardsmith.text import counted, nearest
from shardsmith.versions.summary import Gate, Summary

NAMES = tuple(Gates.model_fields)


class _Measure(NamedTuple):
    part: Topic
    whole: Topic
    fact: str
    advice: str


_MEASURES = {
    "max_quarantined": _Measure(
        Topic.QUARANTINED,
        Topic.LABELLED,
        "labelled samples of source {} are quarantined",
        "Mend them or name them in `exclude`",
    ),
    "max_far_outside": _Measure(
        Topic.FAR_OUTSIDE,
        Topic.BOXES,
        "boxes of source {} lose over a fifth of their area to clipping",
        "Check that they are corners in pixels of these images",
    ),
    "max_leaked": _Measure(
        Topic.LEAKED, Topic.CLAIMED, "samples of {} are also in another split", "Take the copies out of one split"
    ),
}


def check_waivers(allow: Collection[str]) -> None:
    for name in allow:
        if name not in NAMES:
            hint = f"Did you mean {guess}?" if (guess := nearest(name, NAMES)) else f"They are {', '.join(NAMES)}."
            raise ConfigError(f"--allow {name}: there is no such gate. {hint}")


def evaluate(tally: Tally, limits: Gates, waived: Collection[str]) -> list[Gate]:
    """Each gate, measured on the source or the split that fares worst."""
    gates = []
    for name, measure in _MEASURES.items():
        parts, wholes, limit = tally.by(measure.part), +tally.by(measure.whole), getattr(limits, name)
        if name == "max_leaked":
            wholes = Counter({split: count for split, count in wholes.items() if is_evaluation(split)})
        if not wholes:
            gates.append(Gate(name=name, passed=True, measured=0, limit=limit, message="Nothing to measure."))
            continue
        shares = {key: parts[key] / whole for key, whole in wholes.items()}
        worst = max(shares, key=shares.__getitem__)
        share, passed = shares[worst], shares[worst] <= limit
        message = (
            f"{parts[worst]:,} of {wholes[worst]:,} {measure.fact.format(worst)}: {share:.1%}, limit {limit * 100:g}%."
        )
        if not passed and name not in waived:
            message += f" {measure.advice}; or raise gates.{name}, or waive it once with --allow {name}."
        is_waived = not passed and name in waived
        gates.append(Gate(name=name, passed=passed, waived=is_waived, measured=share, limit=limit, message=message))
    return gates


def refusal(summary: Summary, overrides: Mapping[str, str]) -> str | None:
    """Why the data may not be published, if it may not. Only gates can be waived."""
    reasons = [f"{gate.name}: {gate.message}" for gate in summary.gates if not gate.passed and not gate.waived]
    for rule in summary.rules:
        if overrides.get(rule.rule) == "fail":
            first = f"{rule.examples[0].file}: {rule.examples[0].message}"
            reasons.append(
                f"{rule.rule} is set to `fail` in `rules`, and has {counted(rule.count, 'finding')}. {first}."
            )
    if not summary.splits:
        rules = ", ".join(f"{count:,} {rule}" for rule, count in summary.findings.items()) or "none"
        reasons.insert(0, f"No sample is fit to be written, so there is nothing to publish. Findings: {rules}.")
    elif not summary.classes:
        flags = " LabelMe's `flags` are not read as labels." * any(one.format == "labelme" for one in summary.sources)
        reasons.insert(0, "No image has an object, so there are no classes." + flags)
    return "\n".join(reasons) or None
