"""The rules as users read about them. `python -m shardsmith.rules.reference` prints docs/rules.md."""

import sys
from collections.abc import Mapping

from shardsmith.errors import ConfigError
from shardsmith.rules import apply, near_duplicates  # noqa: F401 - importing a rule is what registers it
from shardsmith.rules.registry import RULES, Rule
from shardsmith.text import nearest

_INTRODUCTION = """\
# Rules

<!-- Made from the rules' docstrings by `make docs`. -->

A finding names the rule that a sample broke, and what was done: `noted` (written as it is), `repaired`, `dropped` (the
object is left out), or the sample is withheld as `quarantined`, `duplicate` or `skipped`. `shardsmith explain RULE`
prints a rule's page.

`rules:` in the config changes that, as in `rules: {box-outside-image: quarantine}`. `quarantine` withholds the sample,
`fail` refuses the build even with `--force`, and `keep`, where a page offers it, writes what would be left out.
"""


def all_rules() -> list[Rule]:
    return sorted(RULES.values())


def rule_named(name: str, setting: str = "") -> Rule:
    rules = {rule.name: rule for rule in RULES.values()}
    if name not in rules:
        hint = f"Did you mean {guess}?" if (guess := nearest(name, rules)) else "`shardsmith explain` lists them."
        raise ConfigError(f"{setting}{name!r} is not a rule. {hint}")
    return rules[name]


def check_overrides(overrides: Mapping[str, str]) -> None:
    for name, choice in overrides.items():
        if choice not in (choices := rule_named(name, "`rules`: ").choices):
            raise ConfigError(
                f"`rules.{name}` cannot be `{choice}`, only {' or '.join(choices)}. See `shardsmith explain {name}`."
            )


def markdown() -> str:
    rules = all_rules()
    rows = "".join(f"| [`{rule.name}`](#{rule.name}) | {rule.action} | {rule.summary} |\n" for rule in rules)
    pages = "".join(
        f"\n## {rule.name}\n\n{rule.page}\n\nIn `rules:` it may be {', '.join(f'`{one}`' for one in rule.choices)}.\n"
        for rule in rules
    )
    return f"{_INTRODUCTION}\n| Rule | Action | When |\n| --- | --- | --- |\n{rows}{pages}"


if __name__ == "__main__":
    sys.stdout.write(markdown())
