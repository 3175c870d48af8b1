"""Options that several subcommands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
    MPS = "mps"


ModelOption = Annotated[Path | None, typer.Option("--model", help="Model file. Default: the shipped model.")]
DeviceOption = Annotated[Device, typer.Option("--device", help="Where the model runs.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="Seed of every random choice.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line instead of a table.")]
AssumeFinishedOption = Annotated[
    bool, typer.Option("--assume-finished", help="Take other tools' files that have only rectangles as complete.")
]
ExemplarsOption = Annotated[
    Path | None, typer.Option("--exemplars", help="A reference image's LabelMe file, or a saved exemplar set.")
]
