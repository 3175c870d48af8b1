"""CSV tables as spreadsheets save them: any usual delimiter, title rows, and the locale's number format."""

from __future__ import annotations

import csv
import io
import re
from _csv import Reader
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import FileError
from ..limits import MAX_ANNOTATION_FILE_BYTES
from ..storage import read_text

_MAX_TITLE_ROW_COUNT = 50
# The first cells of the rows that a spreadsheet or ImageJ's Summarize appends.
_SUMMARY_TITLES = frozenset({"total", "grand total", "sum", "average", "mean", "sd", "min", "max"})
_GROUPED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

csv.field_size_limit(MAX_ANNOTATION_FILE_BYTES)  # A Global Wheat row holds all boxes of an image in one field.


@dataclass(frozen=True)
class Table:
    path: Path
    columns: Collection[str]
    rows: Mapping[int, dict[str, str]]
    """Line number -> the stripped cell of each column. Empty rows and final totals are left out."""
    delimiter: str

    def normalize_numbers(self, columns: Iterable[str]) -> None:
        """Rewrite the cells of `columns` for `float`. The file's unambiguous numbers decide its decimal mark."""
        present_columns = [column for column in columns if column in self.columns]
        cells = [(number, row, column) for number, row in self.rows.items() for column in present_columns]
        texts = [row[column] for _, row, column in cells]
        marks = {
            found[-1] for text in texts if (found := re.findall("[.,]", text)) and not _GROUPED_INTEGER.fullmatch(text)
        }
        decimal_mark = marks.pop() if len(marks) == 1 else None
        usual_mark = "," if self.delimiter == ";" else "."
        for line_number, row, column in cells:
            text = re.sub(r"[\s'’]", "", row[column]).replace("−", "-")  # noqa: RUF001 (a Swiss group separator)
            is_grouped = _GROUPED_INTEGER.fullmatch(text) is not None
            if is_grouped and decimal_mark is None and usual_mark not in text:
                cause = f"`{column}` is {text}, which may be a fraction or thousands; save it without digit grouping"
                raise FileError(self.path, f"line {line_number}: {cause}")
            mark = (decimal_mark or usual_mark) if is_grouped else max(".,", key=text.rfind)
            text = text.replace("." if mark == "," else ",", "").replace(",", ".")
            try:
                float(text or 0)
            except ValueError:
                cause = f"line {line_number}: `{column}` is {row[column]!r:.80}; expected a number"
                raise FileError(self.path, cause) from None
            row[column] = text


def read_table(
    path: Path, aliases: Mapping[str, Collection[str]], is_header: Callable[[set[str]], bool]
) -> Table | None:
    """Return the rows below the first row whose columns pass `is_header`, or None if there is no such row.

    `aliases` maps each column to its titles, in lower case without separators and in order of preference.
    Any other column is called `column 1` and so on.
    """
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for header in reader:
                titles = _normalize_titles(header)
                indices = {
                    column: matches[0]
                    for column, names in aliases.items()
                    if (matches := [titles.index(name) for name in names if name in titles])
                }
                if is_header(set(indices)):
                    indices |= {f"column {i + 1}": i for i in range(len(header)) if i not in indices.values()}
                    return Table(path, indices, _read_rows(reader, header, indices), delimiter)
                if reader.line_num > _MAX_TITLE_ROW_COUNT:
                    break
        except csv.Error as error:
            raise FileError(path, f"line {reader.line_num}: invalid CSV: {error}") from error
    return None


def _normalize_titles(header: Iterable[str]) -> list[str]:
    return [re.sub(r"[(\[](?:px|pixels?)[)\]]|[\W_]", "", title.casefold()) for title in header]


def _read_rows(reader: Reader, header: list[str], indices: Mapping[str, int]) -> dict[int, dict[str, str]]:
    rows = {}
    summary_line_numbers: list[int] = []
    for cells in reader:
        if any(map(str.strip, cells[len(header) :])):
            raise csv.Error(f"it has {len(cells)} cells; the header has {len(header)}")
        if any(map(str.strip, cells)) and cells != header:
            is_summary = any(cell.strip(" :").casefold() in _SUMMARY_TITLES for cell in cells[:2])
            summary_line_numbers = (
                [*summary_line_numbers, reader.line_num][-len(_SUMMARY_TITLES) :] if is_summary else []
            )
            cells += [""] * (len(header) - len(cells))  # Some programs drop the empty cells at the end of a row.
            rows[reader.line_num] = {column: cells[index].strip() for column, index in indices.items()}
    for line_number in summary_line_numbers:
        del rows[line_number]
    return rows


def normalize_length(text: str) -> str:
    """Rewrite a whole number for `float`. A spreadsheet may have written 1024 as `1,024`, `1024,0` or `1.024E+03`."""
    return re.sub(r"[\s']|^(\d{1,3})[.,](?=\d{3}(?:[.,]|$))", r"\1", text).replace(",", ".")
