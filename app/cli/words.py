"""`maskcount words`."""

from pathlib import Path
from typing import Annotated

import typer

from ...inference.vision_language import DEFAULT_MODEL_NAME, suggest_background_words
from .options import JsonOption
from .output import ResultPrinter


def run_command(
    image: Annotated[Path, typer.Argument(help="A typical image.")],
    label: Annotated[list[str], typer.Option(help="What is counted, and so is not background.")],
    model_name: Annotated[str, typer.Option(help="A Hugging Face name or a directory.")] = DEFAULT_MODEL_NAME,
    as_json: JsonOption = False,
) -> None:
    """Ask a local vision-language model for background words, to pass to `count --background-words`."""
    from ...annotation.dataset import get_image_record

    words = suggest_background_words(get_image_record(image).read_pixels(), label, model_name)
    with ResultPrinter(["image", "words"], as_json=as_json) as printer:
        printer.print_row({"image": str(image), "words": words})
