"""Options that several subcommands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.proposal import Match


def _check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise typer.BadParameter(f"{name!r} is not auto, cpu, mps, cuda or cuda:N")
    return name


ModelOption = Annotated[Path | None, typer.Option("--model", help="Model file. Default: the directory's.")]
DeviceOption = Annotated[str, typer.Option("--device", callback=_check_device, help="auto, cpu, mps, cuda or cuda:N.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="Seed of every random choice.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line instead of a table.")]
AssumeFinishedOption = Annotated[
    bool, typer.Option("--assume-finished", help="Take every file of another tool as complete.")
]
ExemplarsOption = Annotated[
    Path | None, typer.Option("--exemplars", help="A reference image's LabelMe file, or a saved exemplar set.")
]
MatchOption = Annotated[
    Match | None,
    typer.Option(
        "--match",
        help="Count every object of the exemplars' kind, or only those of their appearance. "
        "Default: the directory's setting, or kind.",
    ),
]
NoLearningOption = Annotated[bool, typer.Option("--no-learning", help="Ignore the directory's other annotations.")]
