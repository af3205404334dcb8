"""The arguments that several commands share."""

from typing import Annotated, get_args

import typer

from shardsmith.config import values

Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="A dataset's folder, archive or file of records; or a YAML config.")
]
Out = Annotated[
    str, typer.Argument(metavar="OUT", help="A dataset's output folder, or OUT@VERSION or OUT@PIN for one version.")
]
OutFlag = Annotated[str | None, typer.Option("--out", metavar="OUT", help="Where versions go. Wins over the config's.")]
BeamOptions = Annotated[
    list[str] | None,
    typer.Argument(metavar="BEAM_OPTIONS", help="After `--`: options for Beam, such as `--direct_num_workers=2`."),
]
Format = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help=f"One of {', '.join(get_args(values.Format))}. Detected when left out.",
    ),
]
Task = Annotated[
    str | None,
    typer.Option(
        "--task", metavar="TASK", help=f"One of {', '.join(get_args(values.TaskName))}. Detected when left out."
    ),
]
Annotations = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="The annotations to read: a file, a folder or a glob. May be repeated."),
]
Images = Annotated[str | None, typer.Option(metavar="FOLDER", help="Where the images are.")]
Limit = Annotated[int | None, typer.Option(metavar="N", min=1, help="Take only N samples, for a trial.")]
RunnerName = Annotated[str | None, typer.Option(metavar="NAME", help="direct (this machine), spark or dataflow.")]
Allow = Annotated[list[str] | None, typer.Option(metavar="GATE", help="Waive a gate or a check. May be repeated.")]
Force = Annotated[bool, typer.Option("--force", help="Waive all gates and checks, but never verification.")]
Redeal = Annotated[bool, typer.Option("--redeal", help="Assign the splits afresh. Earlier scores no longer compare.")]
NoPrefect = Annotated[bool, typer.Option("--no-prefect", help="Run the same stages without Prefect, which is quicker.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as output.max_side=1024. May be repeated."),
]
Where = Annotated[
    str | None, typer.Option(metavar="SQL", help="Only the samples that pass this filter, such as \"site = 'north'\".")
]
