"""From a directory to a report file."""

from __future__ import annotations

from pathlib import Path

from ...annotation.errors import FileError
from ...annotation.exemplars import read_exemplars
from ...inference.survey.counting import OWN_BOXES_TITLE, CountSetup, count_records
from ...inference.survey.inspection import ProgressCallback
from ...inference.survey.spot_check import estimate_corrected_totals
from ...inference.survey.survey import Survey
from .csv_report import write_image_csv
from .html_report import write_html_report

REPORT_SUFFIXES = (".html", ".htm", ".csv")


def count_pending_images(
    survey: Survey,
    exemplar_path: Path | None = None,
    model_path: Path | None = None,
    *,
    device: str = "auto",
    seed: int = 0,
    on_progress: ProgressCallback | None = None,
) -> None:
    """Count the images of `survey` that have no valid count, storing each result as it arrives.

    With neither path, the counts that are stored for the directory stay as they are. If there are none, the shipped
    model counts the images that have their own exemplar boxes.
    """
    if exemplar_path is None and model_path is None:
        if survey.setup and not survey.setup.needs_image_exemplars:
            return
        if not survey.list_pending_records():
            return
    exemplars = read_exemplars(exemplar_path) if exemplar_path else []
    title = ", ".join(path.stem for path in (exemplar_path, model_path) if path) or OWN_BOXES_TITLE
    setup = CountSetup.create(title, model_path, exemplars)
    survey.select_setup(setup)
    records = survey.list_pending_records(seed)
    if not records:
        return
    from ...inference.counter import Counter

    results = count_records(Counter(model_path, device, seed), records, setup, survey.directory)
    for index, (record, result) in enumerate(results):
        survey.add_result(record, result)
        if on_progress:
            on_progress(index + 1, len(records))


def write_report(survey: Survey, path: Path) -> None:
    """Write the HTML report, or the CSV file of the counts per image, according to the suffix of `path`."""
    if path.suffix.lower() not in REPORT_SUFFIXES:
        raise FileError(path, "the suffix of a report must be .html or .csv")
    entries = list(survey.entries.values())
    if path.suffix.lower() == ".csv":
        write_image_csv(path, entries)
    else:
        spot_checks = estimate_corrected_totals(survey.store, survey.entries)
        write_html_report(path, survey.title, entries, spot_checks, survey.setup)
