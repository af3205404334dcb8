"""The commands that look into a problem: `validate`, `inspect`, `explain` and `doctor`."""

import itertools
from typing import Annotated

import typer

from shardsmith.errors import ConfigError, ShardsmithError
from shardsmith.text import counted
from shardsmith_cli.commands.options import (
    Json,
    Verbose,
)
from shardsmith_cli.console import OUT, plain, print_json, refuse, reporting

app = typer.Typer()

_STYLES = {"ok": "green", "note": "yellow", "fault": "bold red"}


@app.command(epilog="Example: shardsmith validate train.record --label-map label_map.pbtxt")
def validate(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="An output folder, or any tool's TFRecords: a file, folder or glob.")
    ],
    deep: Annotated[bool, typer.Option("--deep", help="Decode every image of a version, not only a sample.")] = False,
    label_map: Annotated[
        str | None, typer.Option(metavar="FILE", help="A label map to check the class ids against.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check that a version, or any tool's TFRecords, can be trained on."""
    from shardsmith_cli.validating import validate_and_show

    with reporting(verbose, as_json):
        refusal = validate_and_show(path, label_map, deep=deep, as_json=as_json)
    refuse(refusal)


@app.command(epilog="Example: shardsmith inspect label_map.pbtxt")
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Any file.")],
    records: Annotated[int, typer.Option(metavar="N", min=0, help="How many records to show.")] = 1,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Say what a file really is, and show records readably."""
    from shardsmith import storage
    from shardsmith.health.identify import identify
    from shardsmith.samples import File
    from shardsmith.text import normal_path
    from shardsmith_cli.render import show_identity

    with reporting(verbose, as_json):
        if (entry := storage.find(storage.resolve(file))) is None:
            raise ConfigError(f"{file} is not a file. For a dataset's folder, use `shardsmith check`.")
        found = File(normal_path(file), *entry)
        identity = identify(found, records)
        if as_json:
            print_json({"path": found.path, "bytes": found.size, **identity._asdict()})
        else:
            show_identity(found, identity)


@app.command(epilog="Example: shardsmith explain box-outside-image")
def explain(
    rule: Annotated[str | None, typer.Argument(metavar="RULE", help="Without one, all rules are listed.")] = None,
    as_json: Json = False,
) -> None:
    """Say what a rule finds, and what you can do about it."""
    from shardsmith.rules.reference import all_rules, rule_named
    from shardsmith_cli.render import show_rule, show_rules

    with reporting(as_json=as_json):
        if as_json:
            print_json(rule_named(rule)._asdict() if rule else {"rules": [one._asdict() for one in all_rules()]})
        elif rule:
            show_rule(rule_named(rule))
        else:
            show_rules(all_rules())


@app.command(epilog="Example: shardsmith doctor dataset.yaml")
def doctor(
    config: Annotated[str | None, typer.Argument(metavar="CONFIG", help="Also try this config's stores.")] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Look for libraries that clash, and try a config's stores."""
    from shardsmith.config.load import load_config
    from shardsmith.health.libraries import check_libraries
    from shardsmith.health.stores import check_stores

    with reporting(verbose, as_json):
        checks = []
        for check in itertools.chain(check_libraries(), check_stores(load_config(config)) if config else ()):
            checks.append(check)
            if not as_json:
                verdict = plain(f"{check.verdict:<7}", _STYLES[check.verdict])
                OUT.print(verdict + plain(f"{check.name:<12}", "bold") + plain(check.found))
                if check.advice:
                    OUT.print(plain(f"{'':<19}{check.advice}"))
        faults = sum(check.verdict == "fault" for check in checks)
        if as_json:
            print_json({"healthy": not faults, "checks": [check._asdict() for check in checks]})
    with reporting():
        if faults:
            raise ShardsmithError(f"Found {counted(faults, 'fault')}.")
