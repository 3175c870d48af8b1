"""`maskcount download`."""

from pathlib import Path
from typing import Annotated

import typer

from ...inference.pretrained import download_models, import_bundle
from .downloads import show_downloads
from .options import DeviceOption, JsonOption, ModelOption, SeedOption
from .output import ResultPrinter


def run_command(
    output_directory: Annotated[Path | None, typer.Option(help="Also write a bundle for another machine here.")] = None,
    from_directory: Annotated[Path | None, typer.Option(help="Install this bundle instead of downloading.")] = None,
    include_all: Annotated[
        bool, typer.Option("--all", help="Also fetch what training from scratch and custom background words need.")
    ] = False,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Fetch and verify the pretrained models that counting needs, for work without a network."""
    if output_directory and from_directory:
        raise typer.BadParameter("--output-directory and --from-directory exclude each other")
    with ResultPrinter(["path", "bytes"], as_json=as_json) as printer, show_downloads() as on_download:
        if from_directory:
            paths = import_bundle(from_directory)
        else:
            paths = download_models(output_directory, on_download, model_path=model, include_all=include_all)
        for path in paths:
            printer.print_row({"path": str(path), "bytes": path.stat().st_size})
