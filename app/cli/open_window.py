"""`maskcount [PATH]`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.errors import FileError, MaskCountError
from .options import Device, DeviceOption, JsonOption, ModelOption, SeedOption


def run_command(
    path: Annotated[Path | None, typer.Argument(help="An image, a LabelMe file or a directory.")] = None,
    model: ModelOption = None,
    device: DeviceOption = Device.AUTO,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Open the window. The word `open` may be left out."""
    if path is not None and not path.exists():
        raise FileError(path, "no such file or directory; `maskcount --help` lists the commands")
    if model is not None:
        from ...inference.model_info import read_model_info

        read_model_info(model)
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise MaskCountError("there is no display to open the window on; `maskcount --help` lists the other commands")
    from ..window.launch import open_window

    open_window(path, model, device.value, seed)
