"""`maskcount download`."""

from pathlib import Path
from typing import Annotated

import typer

from ...inference.pretrained import download_models, import_bundle
from .shared import SharedOptions, add_shared_options


@add_shared_options
def run_command(
    shared: SharedOptions,
    output_directory: Annotated[Path | None, typer.Option(help="Also write a bundle for another machine here.")] = None,
    from_directory: Annotated[Path | None, typer.Option(help="Install this bundle instead of downloading.")] = None,
    include_all: Annotated[
        bool, typer.Option("--all", help="Also fetch what training from scratch and custom background words need.")
    ] = False,
) -> None:
    """Fetch and verify the pretrained models that counting needs, for work without a network."""
    if output_directory and from_directory:
        raise typer.BadParameter("--output-directory and --from-directory exclude each other")
    with shared.open_printer("path", "bytes") as printer:
        if from_directory:
            paths = import_bundle(from_directory)
        else:
            paths = download_models(
                output_directory, shared.on_download, model_path=shared.model, include_all=include_all
            )
        for path in paths:
            printer.print_row({"path": str(path), "bytes": path.stat().st_size})
