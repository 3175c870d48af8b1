"""The status of the displayed image, and the actions that change it."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QInputDialog, QWidget

from ....annotation.checks import exclude_annotation, restore_annotation
from ....annotation.dataset import ImageRecord
from ....annotation.index import ImageSummary
from ....annotation.model import Annotation, Status, StatusEvent
from ....annotation.store import Edit
from ....inference.review import workflow
from ..theme import STATUS_TITLES, create_label, format_time
from ..widgets.controls import ENTER_KEYS, create_button
from ..widgets.layout import create_column, create_row
from .actions import ReviewActions
from .image_view import ImageView

_EXCLUSION_REASONS = ("Out of focus", "Too dark or too bright", "Duplicate", "Wrong subject")
_MAX_EVENT_COUNT = 6


def describe_status(summary: ImageSummary) -> str:
    if summary.status is Status.EXTERNAL:
        return "Imported" if summary.completeness.is_complete else "May be incomplete"
    is_between_rounds = summary.status is Status.FINISHED and workflow.get_review_rounds(summary)
    return "Round 1 done" if is_between_rounds else STATUS_TITLES[summary.status]


def describe_event(event: StatusEvent, annotation: Annotation) -> str:
    text = f"{STATUS_TITLES[event.status]} by {event.author}, {format_time(event.time)}"
    if event.status is Status.APPROVED:
        text = f"{event.reason.capitalize() or 'Approved'}: {event.author}, {format_time(event.time)}"
        return text if event.shapes_hash == annotation.shapes_hash else f"{text} (edited since)"
    return f"{text}: {event.reason:.200}" if event.reason else text


class VerdictPanel(QWidget):
    verdict_recorded = Signal()

    def __init__(
        self, actions: ReviewActions, view: ImageView, get_selected_records: Callable[[], list[ImageRecord]]
    ) -> None:
        super().__init__()
        self._actions = actions
        self._state = actions.state
        self._view = view
        self._get_selected_records = get_selected_records
        self.status_label = create_label(role="heading", is_wrapped=True)
        self._counts_label = create_label(is_wrapped=True)
        self.events_label = create_label(role="muted", is_wrapped=True)
        self.approve_button = create_button("Approve", self._approve, *ENTER_KEYS, is_primary=True)
        self._rework_button = create_button("Rework…", self._request_rework, "R")
        self._exclude_button = create_button("Exclude…", self._toggle_exclusion, "X")
        buttons = create_row(self._rework_button, self._exclude_button)
        self.setLayout(
            create_column(self.approve_button, buttons, self.status_label, self._counts_label, self.events_label)
        )
        view.annotation_changed.connect(self.update_labels)
        self.update_labels()

    def block_approval(self) -> None:
        """Keep a repeated key from approving the same image's second round, until the view changes."""
        self.approve_button.setEnabled(False)

    def update_labels(self) -> None:
        annotation, round_count = self._view.annotation, self._state.project.review_round_count
        self.setEnabled(annotation is not None)
        if annotation is None:
            if self._view.record is None:
                for label in (self.status_label, self._counts_label, self.events_label):
                    label.clear()
            return
        next_round = workflow.get_next_round(annotation, round_count)
        self.approve_button.setEnabled(bool(self._list_approvable_records()))
        title = f"Approve round {next_round} of 2" if next_round and round_count > 1 else "Approve"
        selected_count = len(self._get_selected_records())
        self.approve_button.set_title(f"Approve {selected_count:,} images" if selected_count > 1 else title)
        self._rework_button.setEnabled(annotation.status not in (Status.NEW, Status.EXCLUDED))
        self._exclude_button.set_title("Include" if annotation.status is Status.EXCLUDED else "Exclude…")
        note = ": not ready for review" if annotation.status in (Status.NEW, Status.DRAFT) else ""
        summary = self._state.summaries.get(self._view.record) if self._view.record else None
        self.status_label.setText(describe_status(summary) + note if summary else "")
        counts = [f"{count:,} {label:.60}" for label, count in list(annotation.counts.items())[:10]]
        self._counts_label.setText(", ".join(counts) or "No objects")
        events = [event for event in reversed(annotation.events) if event.author][:_MAX_EVENT_COUNT]
        self.events_label.setText("\n".join(describe_event(event, annotation) for event in events))

    def _list_approvable_records(self) -> list[ImageRecord]:
        summaries, round_count = self._state.summaries, self._state.project.review_round_count
        records = filter(summaries.__contains__, self._get_selected_records())
        return [record for record in records if workflow.get_next_round(summaries[record], round_count)]

    def _record_verdict(
        self, template: str, records: list[ImageRecord], create_edit: Callable[[], Edit | None]
    ) -> None:
        """`template` is the step's description, with a placeholder for the images."""
        # The view can change while `create_edit` shows a dialog.
        record, annotation = self._view.record, self._view.annotation
        if record and annotation and records and (edit := create_edit()):
            subject = records[0].image_path.name if len(records) == 1 else f"{len(records):,} images"
            edits = dict.fromkeys(records, edit)
            if self._actions.edit_annotations(template.format(subject), edits, {record: annotation}):
                self.verdict_recorded.emit()

    def _approve(self) -> None:
        records, round_count = self._list_approvable_records(), self._state.project.review_round_count
        rounds = {workflow.get_next_round(self._state.summaries[record], round_count) for record in records}
        template = "Approved {}" if rounds == {round_count} else "Recorded a review round of {}; approval takes two"
        self._record_verdict(template, records, lambda: partial(workflow.approve_annotation, round_count=round_count))

    def _request_rework(self) -> None:
        def create_edit() -> Edit | None:
            reason, is_accepted = QInputDialog.getText(self, "Request rework", "What should the annotator change?")
            return partial(workflow.request_rework, reason=reason) if is_accepted else None

        self._record_verdict("Requested rework of {}", self._get_selected_records(), create_edit)

    def _toggle_exclusion(self) -> None:
        def create_edit() -> Edit | None:
            reason, is_accepted = QInputDialog.getItem(self, "Exclude image", "Reason:", _EXCLUSION_REASONS)
            return partial(exclude_annotation, reason=reason) if is_accepted else None

        if self._view.annotation and self._view.annotation.status is Status.EXCLUDED:
            self._record_verdict("Included {}", self._get_selected_records(), lambda: restore_annotation)
        else:
            self._record_verdict("Excluded {}", self._get_selected_records(), create_edit)
