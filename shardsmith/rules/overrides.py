"""The config's `rules:`, which makes a rule stricter or, where that is safe, laxer."""

from collections.abc import Mapping

from msgspec.structs import replace

from shardsmith.samples import Action, Finding, Sample, Status

Overrides = Mapping[str, str]


def stricter(finding: Finding, overrides: Overrides) -> Finding:
    return replace(finding, action=Action.QUARANTINED) if overrides.get(finding.rule) == "quarantine" else finding


def enforce(sample: Sample, overrides: Overrides) -> Sample:
    """Quarantines the sample if it breaks a rule that is set to `quarantine`."""
    if not any(overrides.get(finding.rule) == "quarantine" for finding in sample.findings):
        return sample
    return replace(
        sample, status=Status.QUARANTINED, findings=tuple(stricter(one, overrides) for one in sample.findings)
    )
