"""From a directory to a report file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...annotation.concurrency import ProgressCallback, track_progress
from ...annotation.errors import FileError
from ...annotation.proposal import Match
from ...inference.count_settings import CountSettings, read_count_settings
from ...inference.migration import open_directory
from ...inference.pretrained import DownloadCallback
from ...inference.survey.counting import add_counts, plan_counts, run_counts
from ...inference.survey.inventory import read_inventory
from ...inference.survey.settings import SURVEY_SECTION
from ...inference.survey.snapshot import SurveySnapshot
from ..counting import create_pipeline
from .html_report import write_html_report
from .rows import write_image_csv

type ReportWriter = Callable[[SurveySnapshot, Path], None]

WRITERS_BY_SUFFIX: dict[str, ReportWriter] = {
    ".html": write_html_report,
    ".htm": write_html_report,
    ".csv": write_image_csv,
}


class Survey:
    """The results of a directory per group, visit and label, as `maskcount report` computes them.

    The options are those of that command. Images whose counts are not cached are counted. Raises MaskCountError.

    Attributes:
        entries: Image name -> its group, visit, state and counts.
        summaries: The totals, means, yields and sizes.

    Example:
        survey = Survey(Path("orchard"))
        print([(row.group, row.visit, row.total.count) for row in survey.summaries])
        write_report(survey, Path("orchard.html"))
    """

    def __init__(
        self,
        directory: Path | str,
        *,
        exemplars: Path | str | None = None,
        model_path: Path | None = None,
        match: Match | str | None = None,
        use_learning: bool = True,
        assume_finished: bool = False,
        device: str = "auto",
        seed: int = 0,
        on_progress: ProgressCallback | None = None,
    ) -> None:
        snapshot = read_snapshot(Path(directory), assume_finished=assume_finished, on_progress=on_progress)
        settings = read_count_settings(
            snapshot.directory,
            model_path=model_path,
            exemplars=exemplars,
            match=match,
            use_learning=use_learning,
            seed=seed,
        )
        self.snapshot = count_pending_images(snapshot, settings, device, on_progress)
        self.entries = {entry.name: entry for entry in self.snapshot.entries}
        self.summaries = self.snapshot.summaries


def write_report(survey: Survey, path: Path | str) -> None:
    """Write the HTML report, or the CSV file of the counts per image, according to the suffix of `path`."""
    path = Path(path)
    if path.suffix.lower() not in WRITERS_BY_SUFFIX:
        raise FileError(path, "the suffix of a report must be .html or .csv")
    WRITERS_BY_SUFFIX[path.suffix.lower()](survey.snapshot, path)


def read_snapshot(directory: Path, *, assume_finished: bool, on_progress: ProgressCallback | None) -> SurveySnapshot:
    """Return the survey of `directory` without the model's counts."""
    if not directory.is_dir():
        raise FileError(directory, "not a directory")
    index = open_directory(directory.absolute(), assume_finished=assume_finished, on_progress=on_progress)
    return SurveySnapshot(read_inventory(index, on_progress=on_progress), SURVEY_SECTION.read(index.project))


def count_pending_images(
    survey: SurveySnapshot,
    settings: CountSettings,
    device: str,
    on_progress: ProgressCallback | None,
    on_download: DownloadCallback | None = None,
) -> SurveySnapshot:
    pipeline = create_pipeline(replace(settings, assume_finished=survey.inventory.assume_finished), device, on_download)
    labels = () if settings.selects_exemplars else pipeline.requested_labels
    requests = plan_counts(survey, settings.seed, labels)
    outcomes = run_counts(pipeline, requests) if requests else ()
    return add_counts(survey, track_progress(outcomes, len(requests), on_progress))
