"""The options that every subcommand takes, and what is built from them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...inference.pretrained import DownloadCallback
from .downloads import show_downloads
from .options import DeviceOption, JsonOption, ModelOption, SeedOption
from .output import ResultPrinter


@dataclass(frozen=True)
class SharedOptions:
    on_download: DownloadCallback
    model: ModelOption = None
    device: DeviceOption = "auto"
    seed: SeedOption = 0
    as_json: JsonOption = False

    def open_printer(self, *columns: str) -> ResultPrinter:
        return ResultPrinter(columns, as_json=self.as_json)


def add_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` as typer needs it: with a parameter per option in place of its first one, a SharedOptions."""
    own, shared = (
        list(inspect.signature(item, eval_str=True).parameters.values())[1:] for item in (command, SharedOptions)
    )

    def run_command(**values: Any) -> None:
        with show_downloads() as on_download:
            command(SharedOptions(on_download, *(values.pop(parameter.name) for parameter in shared)), **values)

    parameters = [*own, *shared]
    vars(run_command).update(__signature__=inspect.Signature(parameters))
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__doc__ = command.__doc__
    return run_command
