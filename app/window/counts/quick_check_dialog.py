"""The dialog that asks yes-or-no questions on the most doubtful candidates of many images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from PySide6.QtWidgets import QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.palette import get_label_hex_color
from ....annotation.proposal import Proposal
from ....annotation.sequences import interleave_items
from ....annotation.store import Edit
from ....inference.questions import is_worth_asking
from ....inference.survey.model import ImageEntry
from ...reports.messages import format_estimate
from ..editor.quick_check import Answers, Question, QuickCheck, apply_answers, create_questions
from ..widgets.layout import create_row
from .check_dialog import CheckDialog, Scope
from .session import SurveySession

_IMAGE_COUNT = 5
_QUESTIONS_PER_IMAGE = 4


@dataclass(frozen=True, eq=False)
class _Round:
    questions: list[Question]
    status: str
    is_worthwhile: bool


class QuickCheckDialog(CheckDialog):
    def __init__(self, session: SurveySession, selection: list[ImageEntry], parent: QWidget) -> None:
        super().__init__("Quick check", session, selection, parent)
        self._answered_records: list[list[ImageRecord]] = []
        """Per step that can be undone."""
        self._request_count = 0
        self.view = QuickCheck()
        self.view.set_labels({label: get_label_hex_color(index) for index, label in enumerate(self.survey.labels)})
        self.view.answered.connect(self._store_answers)
        self.view.undo_requested.connect(self._undo_answers)
        self.view.close_requested.connect(self.accept)
        self.scope_box.currentIndexChanged.connect(lambda: self._load_questions([]))
        self.set_rows(create_row(self.scope_box, None), self.error_label, self.view, stretched=self.view)
        self.view.set_status("Looking for doubtful objects…", is_worthwhile=True)
        self._load_questions([])

    def _store_answers(self, answers: Answers) -> None:
        checks: dict[ImageRecord, tuple[Proposal, Edit]] = {}
        for question, _ in answers:
            own_answers = [answer for answer in answers if answer[0].record == question.record]
            checks[question.record] = question.proposal, partial(apply_answers, answers=own_answers)
        if written_records := self.store_checks(checks):
            self._answered_records.append(written_records)
        self._load_questions(written_records)

    def _undo_answers(self) -> None:
        records = self._answered_records.pop() if self._answered_records else []
        if records:
            self.session.undo_edit()
        self._load_questions(records)

    def _load_questions(self, changed_records: Sequence[ImageRecord]) -> None:
        """Only the latest request is shown, since an earlier one still lists questions that are answered."""
        self._request_count += 1
        request_index, scope = self._request_count, self.get_scope()
        for record in changed_records:
            self.task.submit(partial(self.update_result, record), None, self.error_label.show_text)

        def show_round(new_round: _Round | None) -> None:
            if new_round and request_index == self._request_count:
                self.view.set_questions(new_round.questions)
                self.view.set_status(new_round.status, is_worthwhile=new_round.is_worthwhile)
                self.view.setFocus()

        self.task.submit(
            lambda: self._create_round(scope) if request_index == self._request_count else None,
            show_round,
            self.error_label.show_text,
        )

    def _create_round(self, scope: Scope) -> _Round:
        entries = self.list_entries(scope)
        doubtful = sorted(
            (entry for entry in entries if entry.measurement.doubt), key=lambda entry: -entry.measurement.doubt
        )
        questions, is_worthwhile = [], False
        for entry in doubtful[:_IMAGE_COUNT]:
            result = self.session.read_result(entry.record)
            if (proposal := result.proposal) is not None:
                is_worthwhile |= is_worth_asking(result.annotation, proposal)
                raster = self.open_raster(entry.record)
                questions.append(
                    create_questions(entry.record, raster, result.annotation, proposal, _QUESTIONS_PER_IMAGE)
                )
        totals = {label: corrected.estimate_total(entries) for label, corrected in self.survey.corrections.items()}
        status = ", ".join(f"{label}: {format_estimate(total)}" for label, total in totals.items() if total.high)
        return _Round(list(interleave_items(questions)), status, is_worthwhile)
