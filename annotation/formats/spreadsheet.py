"""CSV files that Excel opens correctly: UTF-8 with a byte order mark, and text that is never a formula."""

from __future__ import annotations

import codecs
import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import batched, chain
from pathlib import Path

from ..storage import open_atomically

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_BATCH_ROW_COUNT = 1000


def write_spreadsheet(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write `rows` atomically. Pass numbers as numbers: a `str` that starts like a formula gets an apostrophe.

    None and NaN become empty cells, and a `datetime` becomes `2026-07-31 14:05:00`.
    """
    with open_atomically(path) as file:
        file.writelines(encode_spreadsheet(header, rows))


def encode_spreadsheet(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[bytes]:
    """Yield the file's content in chunks."""
    yield codecs.BOM_UTF8
    for batch in batched(chain([header], rows), _BATCH_ROW_COUNT):
        text = io.StringIO()
        csv.writer(text).writerows(map(_format_cell, row) for row in batch)
        yield text.getvalue().encode(errors="backslashreplace")


def unescape_cell(text: str) -> str:
    """Remove the apostrophe that `encode_spreadsheet` puts before text that starts like a formula."""
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_PREFIXES) or text.startswith(("\t", "\r"))


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (str, Path)):
        text = str(value)
        return f"'{text}" if _is_formula(text) else text
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%S")
    return value
