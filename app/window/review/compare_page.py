"""Agreement with another annotator or the model: a table per image, and merging one disagreement at a time."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QFileDialog, QWidget

from ....annotation.errors import FileError
from ....inference.review.comparison import Comparison, SkippedImage, compare_directories, describe_agreement
from ....inference.review.model_runs import compare_with_model
from ..tasks import BackgroundTask, WindowTimer
from ..theme import create_label
from ..widgets.controls import MessageLabel, add_shortcut, create_button
from ..widgets.layout import create_column, create_row, set_split_layout
from ..widgets.table import Column, RowTable
from ..worker.client import WorkerTask
from .actions import ReviewActions
from .merge_view import MergeView

_UPDATE_DELAY_MILLISECONDS = 300
_INTRODUCTION = "Compare this directory with a second annotator's files for the same images, or with the model."


class ComparePage(QWidget):
    def __init__(self, actions: ReviewActions) -> None:
        super().__init__()
        self._context = actions.context
        self._state = actions.state
        self._results: list[Comparison | SkippedImage | FileError] = []
        """As they were before any merge, so that the agreement stays that of the two annotators."""
        self._names = "", ""
        self._model_task = WorkerTask(
            actions.context.worker,
            lambda result: self._store_results([result]),
            self._report_failure,
            self._update_rows,
        )
        self._task = BackgroundTask("review-compare")
        self.merge_view = MergeView(actions)
        self.table = RowTable[Comparison](
            [
                Column("Image", lambda item: self._state.get_name(item.record)),
                Column("A", lambda item: item.counts.expected_count, "999", ","),
                Column("B − A", lambda item: item.count_difference, "+999", "+,"),
                Column("Precision", lambda item: item.counts.precision, "1.00", ".2f"),
                Column("Recall", lambda item: item.counts.recall, "1.00", ".2f"),
                Column("Open", self.merge_view.count_open_disagreements, "999", ",", tooltip="Undecided disagreements"),
            ],
            has_shortcuts=False,
        )
        add_shortcut(self.table, ("Up",), lambda: self.table.move_selection(-1))
        add_shortcut(self.table, ("D", "Down"), lambda: self.table.move_selection(1))
        self._note_label = MessageLabel("heading")
        self.summary_label = create_label(is_wrapped=True)
        self.ignore_box = QCheckBox("Ignore labels")
        self._stop_button = create_button("Stop", self._stop_comparison)
        sources = create_row(
            create_button("With another annotator…", self._choose_directory),
            create_button("With the model", self.compare_with_model),
            self.ignore_box,
        )
        status = create_row(self.summary_label, self._stop_button, stretched=self.summary_label)
        sidebar = create_column(sources, self._note_label, status, self.table, stretched=self.table)
        set_split_layout(self, {sidebar: 520, create_column(self.merge_view): 870})
        self.setFocusProxy(self.table)
        self._update_timer = WindowTimer(self, _UPDATE_DELAY_MILLISECONDS, self._update_rows)
        self.table.current_changed.connect(self._show_current_comparison)
        self.merge_view.disagreements_changed.connect(self.table.viewport().update)
        self.merge_view.image_merged.connect(self._select_next_open_image)
        actions.record_reverted.connect(lambda record: self.table.select_first(lambda row: row.record == record))
        self._state.replaced.connect(lambda: self.show_comparisons([], "", ""))
        self.show_comparisons([], "", "")

    @property
    def is_running(self) -> bool:
        return self._model_task.is_running or self._task.is_running

    def show_comparisons(self, comparisons: Sequence[Comparison], name_a: str, name_b: str, note: str = "") -> None:
        self._note_label.show_text(note)
        self.table.set_rows([])
        self._results = list(comparisons)
        self._names = name_a, name_b
        self.merge_view.reset(name_a, name_b)
        self._stop_comparison()

    def compare_with_directory(self, other_directory: Path) -> None:
        if directory := self._state.path:
            self._state.flush_edits()
            self.show_comparisons([], directory.name, other_directory.name)
            results = compare_directories(directory, other_directory, ignore_labels=self.ignore_box.isChecked())
            self._task.iterate(results, self._store_results, self._stop_comparison, self._report_failure)
            self._update_rows()

    def compare_with_model(self) -> None:
        self._state.flush_edits()
        self.show_comparisons([], "the annotation", "the model")
        self._model_task.start_job(
            compare_with_model, list(self._state.summaries.values()), self.ignore_box.isChecked()
        )
        self._update_rows()

    def _choose_directory(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "The other annotator's directory"):
            self.compare_with_directory(Path(name))

    def _store_results(self, results: Sequence[Comparison | SkippedImage | FileError]) -> None:
        self._results += results
        self._update_timer.schedule()

    def _report_failure(self, message: str) -> None:
        self._stop_comparison()
        self._state.error_reported.emit(message)

    def _stop_comparison(self) -> None:
        self._model_task.cancel()
        self._task.cancel()
        self._update_rows()

    def _update_rows(self) -> None:
        self._update_timer.stop()
        lines = ["A: {}.  B: {}.".format(*self._names)] if self._names[0] else []
        if comparisons := [item for item in self._results if isinstance(item, Comparison)]:
            lines.append(describe_agreement(comparisons))
        if skipped := [item for item in self._results if isinstance(item, SkippedImage)]:
            name, reason = skipped[0].record.image_path.name, skipped[0].reason
            lines.append(f"{len(skipped):,} not compared, such as {name}: {reason}")
        if failures := [item for item in self._results if isinstance(item, FileError)]:
            lines.append(f"{len(failures):,} unreadable, such as {failures[0]}")
        self.summary_label.setText("\n".join([*lines, "Comparing…"] if self.is_running else lines))
        self._stop_button.setVisible(self.is_running)
        self.table.set_rows(sorted(comparisons, key=lambda item: item.counts.f1))
        if not comparisons:
            self.merge_view.view.show_placeholder("" if self._names[0] else _INTRODUCTION)
        elif self.isVisible() and not self.is_running:
            self.table.setFocus()

    def _show_current_comparison(self) -> None:
        if comparison := self.table.get_current_row():
            following = self.table.get_next_row()
            self.merge_view.show_comparison(comparison, following.record if following else None)

    def _select_next_open_image(self) -> None:
        rows, start = self.table.rows, self.table.currentIndex().row()
        for index in (*range(start + 1, len(rows)), *range(start)):
            if self.merge_view.count_open_disagreements(rows[index]):
                self.table.select_index(index)
                return
        self._context.post_message("Every disagreement is decided. The open directory holds the merged annotations.")
