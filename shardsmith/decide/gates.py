"""Gates: limits on a whole dataset, beyond which a build is refused."""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from shardsmith.config.model import Config, Gates
from shardsmith.decide.measuring import Measurements
from shardsmith.errors import ConfigError
from shardsmith.strings.text import counted, nearest, some
from shardsmith.versions.catalog import Catalog
from shardsmith.versions.summary import Gate, Losses, Summary

NAMES = (*Gates.model_fields, "freeze")


class GateInputs(NamedTuple):
    """What the gates need, besides the build itself."""

    config: Config
    waived: Collection[str]
    catalog: Catalog
    current: Summary | None


def waived_gates(config: Config, allow: Collection[str], force: bool) -> tuple[str, ...]:
    """The gates and the checks that are waived. A check may be named by its function alone."""
    every = {name: name for name in (*NAMES, *config.checks)}
    names = {name.rpartition(":")[2]: name for name in config.checks} | every
    for name in allow:
        if name not in names:
            hint = f"Did you mean {guess}?" if (guess := nearest(name, names)) else f"They are {', '.join(every)}."
            raise ConfigError(f"--allow {name}: there is no such gate. {hint}")
    return tuple(every) if force else tuple(names[name] for name in allow)


def check_trial(config: Config, catalog: Catalog, current: Summary | None) -> None:
    if config.limit and catalog.current and not (current and current.config.get("limit")):
        raise ConfigError(
            f"{config.out} holds a full version, which a trial with --limit would replace. Give it another --out."
        )


def with_gates(summary: Summary, measured: Measurements, inputs: GateInputs) -> Summary:
    """The summary with each gate's verdict. Waiving a gate on losses resets its running total."""
    config = inputs.config
    limits = [*config.gates, *[("freeze", 0)] * bool(config.freeze)]
    gates = [_gate(name, limit, measured, inputs) for name, limit in limits]
    waived, losses = {gate.name for gate in gates if gate.waived}, summary.losses
    losses = Losses(
        records={} if "max_shrink" in waived else losses.records,
        objects={} if "max_object_loss" in waived else losses.objects,
    )
    return summary.amended(gates=gates, losses=losses)


def _gate(name: str, limit: float, measured: Measurements, inputs: GateInputs) -> Gate:
    gate = Gate(name=name, passed=True, measured=0, limit=limit, message="Nothing to measure.")
    is_waived, version = name in inputs.waived, inputs.catalog.current
    if found := measured.get(name):
        gate = gate.amended(measured=found.measured)
        gate = gate.amended(message=f"{found.fact}: {gate.figures}.")
        if found.measured <= limit:
            return gate
        setting = "" if name == "freeze" else f"raise gates.{name}, or "
        advice = "" if is_waived else f" {found.advice}; or {setting}waive it once with --allow {name}."
        return gate.amended(
            passed=False, waived=is_waived, message=gate.message + advice, examples=list(found.examples)
        )
    if name in measured or not version:
        return gate
    fact = f"The summary of version {version} is lost or damaged, so there is nothing to compare with."
    advice = " Restore it or roll back; or check this build's counts, and publish it once with --force."
    if name == "max_moved":
        fact = "A file in the output's `memory` folder is lost or damaged, so pictures from training may go unnoticed."
        advice = " Restore it; or let --allow max_moved make the memory again from the versions that are left."
    elif inputs.current:
        fact = f"A frozen split has changed, and the manifest of version {version} is too damaged to tell how."
        advice = " Undo the change, or accept it once with --allow freeze."
    return gate.amended(passed=False, waived=is_waived, measurable=False, message=fact + advice * (not is_waived))


def refusal(summary: Summary, overrides: Mapping[str, str]) -> str | None:
    """Why the data may not be published, if it may not. Only gates can be waived."""
    failed = itertools.groupby(
        (one for one in summary.gates if not one.passed and not one.waived), lambda one: one.message
    )
    reasons = [f"{', '.join(gate.name for gate in gates)}: {message}" for message, gates in failed]
    for rule in summary.rules:
        if overrides.get(rule.rule) == "fail":
            first = f"{rule.examples[0].file}: {rule.examples[0].message}"
            reasons.append(
                f"{rule.rule} is set to `fail` in `rules`, and has {counted(rule.count, 'finding')}. {first}."
            )
    if not summary.splits:
        rules = ", ".join(f"{count:,} {rule}" for rule, count in summary.findings.items()) or "none"
        reasons.insert(0, f"No sample is fit to be written, so there is nothing to publish. Findings: {rules}.")
    elif not (summary.classes or summary.texts):
        flags = " LabelMe's `flags` are not read as labels." * any(one.format == "labelme" for one in summary.sources)
        reasons.insert(0, "No image has an object, so there are no classes." + flags)
    elif empty := _empty_splits(summary):
        reasons.insert(0, empty)
    if reasons and (count := summary.findings.get("label-conflict")):
        reasons.append(
            f"{counted(count, 'image has', 'images have')} several labels. If that is meant, add --task multilabel, "
            "or set `task: multilabel`."
        )
    return "\n".join(reasons) or None


def _empty_splits(summary: Summary) -> str | None:
    """Why a split that the config names has no record, if there is one. A trial may be too small to fill them all."""
    config = summary.config
    shared = [split for split, share in config["splits"].items() if share and split not in summary.splits]
    named = [*config["freeze"], *(one["split"] for one in config["sources"] if one["split"])]
    if config["limit"] or not (empty := shared or [split for split in named if split not in summary.splits]):
        return None
    if not shared:
        cause = "The config names it in `freeze` or as a source's `split`. Check its spelling, and the findings."
    elif not any(one.assigned for one in summary.sources):
        cause = (
            "Every sample has a split from its source. Name one of those in the source's `resplit`, or take the "
            "split out of `splits`."
        )
    elif summary.changes:
        cause = (
            "An evaluation split takes only new pictures that have no relative in another split. Add some, take the "
            "split out of `splits`, or assign all samples afresh with --redeal."
        )
    else:
        cause = (
            "Relatives stay together, and there are too few groups of them. Add pictures, or take it out of `splits`."
        )
    return f"No record is in {some(dict.fromkeys(empty))}. {cause}"
