"""Feeds the Quick check view with the current image's questions, and applies its answers as edits."""

from PySide6.QtCore import QObject, Signal

from ....inference.questions import QUESTION_COUNT, is_worth_asking
from ..tasks import BackgroundTask, WindowTimer
from .image_loader import ImageLoader
from .learning import LearningController
from .overlays import OverlayController
from .quick_check import Answers, Question, QuickCheck, apply_answers, create_questions
from .session import EditorSession


class QuickCheckController(QObject):
    toggled = Signal(bool)

    def __init__(
        self, session: EditorSession, loader: ImageLoader, learning: LearningController, overlays: OverlayController
    ) -> None:
        super().__init__()
        self._session = session
        self._loader = loader
        self._learning = learning
        self._overlays = overlays
        self.is_active = False
        self._first_revision = 0
        self._is_worthwhile = True
        self._task = BackgroundTask("questions")
        self._timer = WindowTimer(self, 10, self._rank_questions)
        self.view = QuickCheck()
        self.view.answered.connect(self._apply_answers)
        self.view.undo_requested.connect(self._undo_answer)
        self.view.skipped.connect(self._schedule_ranking)
        self.view.close_requested.connect(self.stop)
        session.changed.connect(self._schedule_ranking)
        session.image_opened.connect(self.stop)
        overlays.margins_changed.connect(self._show_status)

    def start(self, *, is_grid: bool) -> None:
        session = self._session
        if not session.has_current_count or session.is_complete:
            session.message_posted.emit("Quick check needs a count of an unfinished image.")
        elif session.check_editable():
            if not self.is_active:
                self._first_revision = session.document.revision
            self.is_active = True
            self.view.set_labels({label: session.get_color(label) for label in session.labels})
            self.view.set_grid_shown(is_grid)
            self.toggled.emit(True)
            self._rank_questions()

    def stop(self) -> None:
        if self.is_active:
            self.is_active = False
            self._task.cancel()
            self.view.clear()
            self.toggled.emit(False)

    def _schedule_ranking(self) -> None:
        if self.is_active:
            self._task.cancel()
            self._timer.start()

    def _rank_questions(self) -> None:
        session, record, raster = self._session, self._session.record, self._loader.raster
        annotation, proposal = session.annotation, session.proposal
        if record is None or proposal is None or session.is_complete:
            self.stop()
        elif self.is_active and (self._learning.is_running or raster is None):
            self._timer.start()
        elif self.is_active and raster is not None:
            question_count = QUESTION_COUNT + len(self.view.skipped_keys)
            self._task.submit(
                lambda: (
                    create_questions(record, raster, annotation, proposal, question_count),
                    is_worth_asking(annotation, proposal),
                ),
                lambda result: self._show_questions(*result),
            )

    def _show_questions(self, questions: list[Question], is_worthwhile: bool) -> None:
        self._is_worthwhile = is_worthwhile
        self.view.set_questions(questions)
        self._show_status()

    def _show_status(self) -> None:
        if self.is_active:
            counts = self._session.counts.items()
            texts = [
                f"{count:,} {label} {self._overlays.format_interval(label, count)}".strip() for label, count in counts
            ]
            self.view.set_status(", ".join(texts), is_worthwhile=self._is_worthwhile)

    def _apply_answers(self, answers: Answers) -> None:
        """All answers of a grid are one undo step."""
        self._session.apply_edit(apply_answers(self._session.annotation, answers))
        self._schedule_ranking()

    def _undo_answer(self) -> None:
        """Edits from before the Quick check are not visible here, so they are not undone."""
        if self._session.document.revision != self._first_revision:
            self._session.undo_edit()
        self._schedule_ranking()
