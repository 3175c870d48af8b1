"""The button that saves reports and marked images, in a background thread."""

from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QFileDialog, QMenu, QMessageBox, QProgressDialog, QPushButton

from ....annotation.concurrency import ProgressCallback
from ....annotation.errors import FileError
from ....inference.survey.snapshot import SurveySnapshot
from ...reports.html_report import write_html_report
from ...reports.marked_images import write_marked_images
from ...reports.report import ReportWriter
from ...reports.rows import write_geojson, write_group_csv, write_image_csv
from ..tasks import BackgroundTask
from ..theme import show_message

_FILE_REPORTS: dict[str, tuple[str, str, ReportWriter]] = {
    "Report to read or print (HTML)…": ("counts", "html", write_html_report),
    "Results per group, for Excel (CSV)…": ("groups", "csv", write_group_csv),
    "Counts per image, for Excel (CSV)…": ("images", "csv", write_image_csv),
    "Positions of the images, for QGIS (GeoJSON)…": ("map", "geojson", write_geojson),
}
"""Menu text -> a word for the file name, the suffix and the writer."""
_MAX_LISTED_ERROR_COUNT = 10


class ReportButton(QPushButton):
    def __init__(self, edit_details: Callable[[], object]) -> None:
        super().__init__("Save report")
        self.survey: SurveySnapshot | None = None
        self.task = BackgroundTask("report")
        self._output_directory: Path | None = None
        menu = QMenu(self)
        for text, (kind, suffix, write) in _FILE_REPORTS.items():
            menu.addAction(text, partial(self._choose_file, kind, suffix, write))
        menu.addAction("Marked images at full size…", self._choose_directory)
        menu.addSeparator()
        menu.addAction("Farm, variety and notes…", edit_details)
        self.setMenu(menu)

    def save_file(self, write: ReportWriter, path: Path) -> None:
        self._save(path, lambda survey, _: write(survey, path))

    def save_marked_images(self, path: Path) -> None:
        self._save(path, lambda survey, on_progress: write_marked_images(survey, path, on_progress))

    def _choose_file(self, kind: str, suffix: str, write: ReportWriter) -> None:
        assert self.survey is not None
        directory = self._output_directory or self.survey.directory.parent
        dialog = QFileDialog(self, "Save report", str(directory), f"{suffix.upper()} (*.{suffix})")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(suffix)
        dialog.selectFile(f"{self.survey.title} {kind} {date.today()}.{suffix}")
        if dialog.exec():
            path = Path(dialog.selectedFiles()[0])
            self._output_directory = path.parent
            self.save_file(write, path)
        dialog.deleteLater()

    def _choose_directory(self) -> None:
        assert self.survey is not None
        directory = self._output_directory or self.survey.directory.parent
        if name := QFileDialog.getExistingDirectory(self, "Where to save the marked images", str(directory)):
            self._output_directory = Path(name)
            self.save_marked_images(Path(name) / f"{self.survey.title} marked")

    def _save(self, path: Path, write: Callable[[SurveySnapshot, ProgressCallback], list[FileError] | None]) -> None:
        assert self.survey is not None
        progress = QProgressDialog("Saving…", "Cancel", 0, 0, self, autoReset=False, autoClose=False)
        progress.setWindowTitle("Save report")

        def show_progress(completed_count: int, total_count: int) -> None:
            progress.setMaximum(total_count)
            progress.setValue(completed_count)

        def show_outcome(title: str, text: str) -> QMessageBox:
            progress.hide()
            progress.deleteLater()
            return show_message(self, title, text)

        def show_result(errors: list[FileError] | None) -> None:
            lines = [f"Saved to {path}"]
            if errors:
                lines += [f"\n{len(errors):,} could not be saved:", *map(str, errors[:_MAX_LISTED_ERROR_COUNT])]
            button = show_outcome("Saved", "\n".join(lines)).addButton("Open", QMessageBox.ButtonRole.ActionRole)
            button.clicked.connect(lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(path)))

        progress.canceled.connect(self.task.cancel)
        progress.canceled.connect(progress.deleteLater)
        progress.setModal(True)
        progress.show()
        self.task.start(
            partial(write, self.survey), show_progress, show_result, lambda message: show_outcome("Not saved", message)
        )
