"""The button that saves reports and marked images, in a background thread."""

from collections.abc import Callable
from datetime import date
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QFileDialog, QMenu, QMessageBox, QProgressDialog, QPushButton

from ....annotation.errors import FileError
from ....inference.survey.inspection import ProgressCallback
from ....inference.survey.spot_check import estimate_corrected_totals
from ....inference.survey.statistics import summarize_groups
from ....inference.survey.survey import Survey
from ...reports.csv_report import write_group_csv, write_image_csv
from ...reports.html_report import write_html_report
from ...reports.marked_images import write_marked_images
from ..theme import show_message
from .task import ProgressTask

_MAX_LISTED_ERROR_COUNT = 10


class ReportButton(QPushButton):
    def __init__(self) -> None:
        super().__init__("Save report")
        self.survey: Survey | None = None
        self.task = ProgressTask("report", self)
        self._output_directory: Path | None = None
        menu = QMenu(self)
        menu.addAction("Report to read or print (HTML)…", lambda: self._choose_file("counts", "html", self.save_html))
        menu.addAction(
            "Counts per image, for Excel (CSV)…", lambda: self._choose_file("images", "csv", self.save_image_csv)
        )
        menu.addAction(
            "Results per group, for Excel (CSV)…", lambda: self._choose_file("groups", "csv", self.save_group_csv)
        )
        menu.addAction("Marked images at full size…", self._choose_directory)
        self.setMenu(menu)

    def save_html(self, survey: Survey, path: Path) -> None:
        entries, setup = dict(survey.entries), survey.setup
        self._save(
            path,
            lambda _: write_html_report(
                path, survey.title, list(entries.values()), estimate_corrected_totals(survey.store, entries), setup
            ),
        )

    def save_image_csv(self, survey: Survey, path: Path) -> None:
        entries = list(survey.entries.values())
        self._save(path, lambda _: write_image_csv(path, entries))

    def save_group_csv(self, survey: Survey, path: Path) -> None:
        entries = dict(survey.entries)
        self._save(
            path,
            lambda _: write_group_csv(
                path, summarize_groups(list(entries.values())), estimate_corrected_totals(survey.store, entries)
            ),
        )

    def save_marked_images(self, survey: Survey, path: Path) -> None:
        entries = list(survey.entries.values())
        self._save(path, lambda on_progress: write_marked_images(entries, survey.directory, path, on_progress))

    def _choose_file(self, kind: str, suffix: str, save: Callable[[Survey, Path], None]) -> None:
        assert self.survey is not None
        directory = self._output_directory or self.survey.directory.parent
        dialog = QFileDialog(self, "Save report", str(directory), f"{suffix.upper()} (*.{suffix})")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(suffix)
        dialog.selectFile(f"{self.survey.title} {kind} {date.today()}.{suffix}")
        if dialog.exec():
            path = Path(dialog.selectedFiles()[0])
            self._output_directory = path.parent
            save(self.survey, path)
        dialog.deleteLater()

    def _choose_directory(self) -> None:
        assert self.survey is not None
        directory = self._output_directory or self.survey.directory.parent
        if name := QFileDialog.getExistingDirectory(self, "Where to save the marked images", str(directory)):
            self._output_directory = Path(name)
            self.save_marked_images(self.survey, Path(name) / f"{self.survey.title} marked")

    def _save(self, path: Path, write: Callable[[ProgressCallback], list[FileError] | None]) -> None:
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
        self.task.start(write, show_progress, show_result, lambda message: show_outcome("Not saved", message))
