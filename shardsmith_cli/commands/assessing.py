"""The commands that judge a published version's labels, and a model's predictions: `audit`, `evaluate` and `runs`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from beam_jobs.options import from_flags
from shardsmith.config.model import AuditSettings, Runner
from shardsmith.io import storage
from shardsmith.versions.opening import open_version
from shardsmith_cli.commands import options
from shardsmith_cli.commands.registration import command
from shardsmith_cli.console import print_json

_SUSPECTS_PRINTED = 100

app = typer.Typer()


@command(app, "datasets/voc")
def audit(
    out: options.Out,
    beam_options: options.BeamOptions = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A model on the Hugging Face hub, or a folder. By default, the config's."),
    ] = None,
    runner: options.RunnerName = None,
    as_json: options.Json = False,
) -> None:
    """Rank the labels and the pictures that are probably wrong, with a pretrained model."""
    from flows import auditing, stages
    from flows.sequence import with_retries
    from shardsmith.config.load import section_from
    from shardsmith.versions.assessments import Assessments
    from shardsmith_cli.progress import progress_display
    from shardsmith_cli.render_assessments import show_audit

    auditing.check_installed()
    chosen = section_from(Runner, name=runner, options=from_flags(beam_options or []))
    summary = with_retries(open_version)(out)
    model = model or (summary.config.get("audit") or {}).get("model") or AuditSettings().model
    with progress_display() as watcher, stages.watching(watcher):
        result, is_new = with_retries(auditing.audit)(summary, model, chosen, datetime.now(UTC) + chosen.timeout)
    worst = Assessments.of(summary).table("audit/suspects").drop_columns("part")[:_SUSPECTS_PRINTED].to_pylist()
    result = result if is_new else result.amended(embedded=0)
    if as_json:
        print_json(result.model_dump(mode="json") | {"worst": worst})
    else:
        show_audit(result, worst, out)


@command(app, "datasets/voc predictions.json --name baseline --split val")
def evaluate(
    out: options.Out,
    predictions: Annotated[
        str,
        typer.Argument(
            metavar="PREDICTIONS",
            help="COCO results, a folder of YOLO files, a table of classes or scores, or a folder of masks.",
        ),
    ],
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="Replaces a run of this name, version and split.")
    ],
    split: Annotated[str, typer.Option(metavar="NAME", help="The split that the predictions are for.")] = "val",
    by: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Give the measures by this field. May be repeated.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Score predictions that seem to be for other classes, images or sizes.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Score a model's predictions on a split, and store the run."""
    from flows.sequence import with_retries
    from shardsmith.evaluation import run
    from shardsmith_cli.render_assessments import show_run

    result = with_retries(run.evaluate)(
        with_retries(open_version)(out), storage.resolve(predictions), name, split, by or [], force
    )
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        show_run(result, out)


@command(app, "datasets/voc baseline larger")
def runs(
    out: options.Out,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAMES", help="Only these runs, which are then compared by class.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List and compare the runs that `evaluate` has stored."""
    from shardsmith.errors import ConfigError
    from shardsmith.strings.text import quoted, some
    from shardsmith.versions.assessments import Assessments, all_runs
    from shardsmith.versions.opening import root_and_version
    from shardsmith_cli.render_assessments import show_runs

    stored = Assessments.of(open_version(out))
    found = stored.runs() if root_and_version(out)[1] else all_runs(stored.out)
    if unknown := [name for name in names or () if all(one.name != name for one in found)]:
        known = some(dict.fromkeys(one.name for one in found), 12) or "none"
        raise ConfigError(f"{out} has no run {quoted(unknown[0])}. Its runs: {known}.")
    found = [one for one in found if not names or one.name in names]
    if as_json:
        print_json([one.model_dump(mode="json") for one in found])
    else:
        show_runs(found, by_class=bool(names))
