"""The status of the displayed image, and the actions that change it."""

from collections.abc import Callable, Mapping
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QInputDialog, QWidget

from ....annotation.checks import exclude_annotation, restore_annotation
from ....annotation.dataset import ImageRecord
from ....annotation.index import ImageSummary
from ....annotation.model import Annotation, Status, StatusEvent
from ....annotation.store import Edit
from ....inference.review import workflow
from ..theme import STATUS_TITLES, create_label, format_time, get_status_title
from ..widgets.controls import ENTER_KEYS, create_button
from ..widgets.layout import create_column, create_row
from .actions import ReviewActions
from .image_view import ImageView

_EXCLUSION_REASONS = ("Out of focus", "Too dark or too bright", "Duplicate", "Wrong subject")
_MAX_EVENT_COUNT = 6


def describe_status(summary: ImageSummary) -> str:
    is_between_rounds = summary.status is Status.FINISHED and workflow.get_review_rounds(summary)
    return "Round 1 done" if is_between_rounds else get_status_title(summary.status, summary.completeness)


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
        annotation, round_count = self._view.annotation, self._state.get_round_count(self._view.record)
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
        return [record for record in self._get_selected_records() if self._get_next_round(record)]

    def _get_next_round(self, record: ImageRecord) -> int | None:
        summary = self._state.summaries.get(record)
        return workflow.get_next_round(summary, self._state.get_round_count(record)) if summary else None

    def _record_verdict(
        self, template: str, edits: Mapping[ImageRecord, Edit], displayed: Mapping[ImageRecord, Annotation]
    ) -> None:
        """`template` is the step's description, with a placeholder for the images."""
        if edits and displayed:
            subject = next(iter(edits)).image_path.name if len(edits) == 1 else f"{len(edits):,} images"
            if self._actions.edit_annotations(template.format(subject), edits, displayed):
                self.verdict_recorded.emit()

    def _approve(self) -> None:
        round_counts = {record: self._state.get_round_count(record) for record in self._list_approvable_records()}
        is_final = all(self._get_next_round(record) == count for record, count in round_counts.items())
        self._record_verdict(
            "Approved {}" if is_final else "Recorded a review round of {}; approval takes two",
            {record: partial(workflow.approve_annotation, round_count=count) for record, count in round_counts.items()},
            self._view.get_displayed(),
        )

    def _request_rework(self) -> None:
        # The selection and the view can change while a dialog is open.
        records, displayed = self._get_selected_records(), self._view.get_displayed()
        reason, is_accepted = QInputDialog.getText(self, "Request rework", "What should the annotator change?")
        if is_accepted:
            edit = partial(workflow.request_rework, reason=reason)
            self._record_verdict("Requested rework of {}", dict.fromkeys(records, edit), displayed)

    def _toggle_exclusion(self) -> None:
        records, displayed = self._get_selected_records(), self._view.get_displayed()
        if self._view.annotation and self._view.annotation.status is Status.EXCLUDED:
            self._record_verdict("Included {}", dict.fromkeys(records, restore_annotation), displayed)
            return
        reason, is_accepted = QInputDialog.getItem(self, "Exclude image", "Reason:", _EXCLUSION_REASONS)
        if is_accepted:
            edit = partial(exclude_annotation, reason=reason)
            self._record_verdict("Excluded {}", dict.fromkeys(records, edit), displayed)
