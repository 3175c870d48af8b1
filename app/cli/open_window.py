"""`maskcount [PATH]`."""

from pathlib import Path
from typing import Annotated

import typer

from ...annotation.errors import FileError, MaskCountError
from ...annotation.platforms import has_display
from .options import DeviceOption, JsonOption, ModelOption, SeedOption


def run_command(
    path: Annotated[Path | None, typer.Argument(help="An image, a LabelMe file or a directory.")] = None,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Open the window. The word `open` may be left out."""
    if path is not None and not path.exists():
        raise FileError(path, "no such file or directory; `maskcount --help` lists the commands")
    if model is not None:
        from ...inference.model_info import read_model_info

        read_model_info(model)
    if not has_display():
        raise MaskCountError("there is no display to open the window on; `maskcount --help` lists the other commands")
    from ..window.launch import open_window

    open_window(path, model, device, seed)
