"""The output that `export` and `import` share."""

from __future__ import annotations

from dataclasses import asdict

from ...annotation.formats.transfer import TransferResult
from .output import ResultPrinter, print_note


def print_transfer_result(result: TransferResult, dataset_format: str, *, as_json: bool) -> None:
    row = {
        "output": str(result.output),
        "format": dataset_format,
        "image_count": result.image_count,
        "object_count": result.object_count,
        **result.split_counts,
    }
    with ResultPrinter(list(row), as_json=as_json) as printer:
        print_remarks(result, printer)
        if result.image_count or not result.failures:
            printer.print_row(row | {"omissions": list(map(asdict, result.omissions)), "notes": result.notes})


def print_remarks(result: TransferResult, printer: ResultPrinter) -> None:
    for sentence in [*result.describe_omissions(), *result.notes]:
        print_note(sentence)
    for failure in result.failures:
        printer.print_failure(failure)
