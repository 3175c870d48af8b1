"""Probable errors, grouped per image, each with a one-key fix."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import override

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.errors import EditError
from ....annotation.labels import get_label_key
from ....annotation.model import Annotation
from ....annotation.sequences import group_items
from ....inference.review.findings import Finding, FindingKind, apply_fix, dismiss_finding
from ..theme import create_label
from ..widgets.controls import ENTER_KEYS, create_button, create_combo_box, fill_combo_box
from ..widgets.layout import create_column, create_row, set_split_layout
from ..widgets.table import Column, RowTable
from .actions import ReviewActions
from .finding_store import FindingStore
from .image_view import ImageView

type _Resolve = Callable[[Annotation, Finding], Annotation]

_MIN_SCORES = {"Any score": 0.0, "At least 50%": 0.5, "At least 80%": 0.8}


def _get_kind_title(kind: FindingKind) -> str:
    return kind.value.replace("_", " ").capitalize()


def _resolve_findings(resolve: _Resolve, findings: Sequence[Finding], annotation: Annotation) -> Annotation:
    """The first fix may make a later finding obsolete, which is then no failure."""
    annotation = resolve(annotation, findings[0])
    for finding in findings[1:]:
        with suppress(EditError):
            annotation = resolve(annotation, finding)
    return annotation


class FindingsPage(QWidget):
    def __init__(self, actions: ReviewActions, store: FindingStore) -> None:
        super().__init__()
        self._actions = actions
        self._state = actions.state
        self.store = store
        self._image_ranks: dict[ImageRecord, float] = {}
        """The highest score that each image has had since the filters changed, so that a fix does not move its rows."""
        self._group_titles: dict[Finding, str] = {}
        self.kind_box = create_combo_box("Kind", on_change=self._apply_filters)
        self.label_box = create_combo_box("Label", on_change=self._apply_filters)
        self.score_box = create_combo_box("Score", list(_MIN_SCORES.items()), self._apply_filters)
        self.name_field = QLineEdit(placeholderText="Filter by image name", clearButtonEnabled=True)
        self.group_box = QCheckBox("Group by image")
        self.group_box.setChecked(True)
        self.table = RowTable[Finding](
            [
                Column("Image", lambda finding: self._group_titles.get(finding)),
                Column("Finding", lambda finding: _get_kind_title(finding.kind), "Unchecked proposal"),
                Column("Score", lambda finding: finding.score, "100%", ".0%"),
            ]
        )
        self.table.horizontalHeader().setSectionsClickable(False)
        self._model_label = create_label(role="muted", is_wrapped=True)
        self.model_button = create_button("", self._toggle_model_check, "M")
        self.view = ImageView(actions.context)
        self.message_label = create_label(role="heading", is_wrapped=True)
        self.fix_button = create_button(
            "Fix", partial(self._resolve_selection, apply_fix), *ENTER_KEYS, is_primary=True
        )
        self._dismiss_button = create_button("Not an error", partial(self._resolve_selection, dismiss_finding), "N")
        self._original_button = create_button("Show the other image", self._toggle_original, "O")
        buttons = self._original_button, self._dismiss_button, self.fix_button
        footer = create_row(self.message_label, *buttons, stretched=self.message_label)
        filters = (
            create_row(self.kind_box, self.label_box, self.score_box, stretched=self.kind_box),
            create_row(self.name_field, self.group_box),
        )
        sidebar = create_column(self.model_button, self._model_label, *filters, self.table)
        set_split_layout(self, {sidebar: 460, create_column(self.view, footer, stretched=self.view): 930})
        self.setFocusProxy(self.table)
        store.changed.connect(self._update_rows)
        store.progressed.connect(self._update_model_controls)
        self.name_field.textChanged.connect(self._reset_rows)
        self.name_field.editingFinished.connect(self.table.setFocus)
        self.group_box.toggled.connect(self._apply_filters)
        self.table.current_changed.connect(self._show_current_finding)
        self.table.selectionModel().selectionChanged.connect(self._update_actions)
        self.view.annotation_changed.connect(self._update_actions)
        actions.record_reverted.connect(self._select_reverted_finding)
        self._state.replaced.connect(self._reset_rows)

    def select_record(self, record: ImageRecord) -> None:
        """Select the most probable finding of `record`, clearing the filters if they hide it."""
        if self.store.findings[record][0] not in self.table.rows:
            for box in (self.kind_box, self.label_box, self.score_box):
                box.setCurrentIndex(0)
            self.name_field.clear()
        self.table.select_first(lambda row: row.record == record)

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._update_rows()

    def _apply_filters(self) -> None:
        self._reset_rows()
        self.table.setFocus()

    def _reset_rows(self) -> None:
        self._image_ranks = {}
        self.table.set_rows([])
        self._update_rows()

    def _update_rows(self) -> None:
        if not self.isVisible():
            return
        findings = [finding for image_findings in self.store.findings.values() for finding in image_findings]
        counts = Counter(finding.kind for finding in findings)
        kinds = [kind for kind in FindingKind if counts[kind] or kind == self.kind_box.currentData()]
        kind_items = [(f"{_get_kind_title(kind)} ({counts[kind]:,})", kind.value) for kind in kinds]
        fill_combo_box(self.kind_box, [(f"All kinds ({len(findings):,})", None), *kind_items])
        label_items = [(label, get_label_key(label)) for label in self._state.labels]
        fill_combo_box(self.label_box, [("All labels", None), *label_items])
        self.label_box.setVisible(len(label_items) > 1)
        self.table.set_rows(self._arrange_findings(self._filter_findings(findings)))
        if not self.table.rows:
            is_busy = self.store.is_checking or self.store.model_task.is_running
            text = "No finding matches the filters." if findings else "No findings."
            self.view.show_placeholder("Checking…" if is_busy else text)
        self._update_actions()
        self._update_model_controls()

    def _filter_findings(self, findings: list[Finding]) -> list[Finding]:
        kind, label_key, min_score = (box.currentData() for box in (self.kind_box, self.label_box, self.score_box))
        text = self.name_field.text().strip().casefold()
        return [
            finding
            for finding in findings
            if kind in (None, finding.kind)
            and label_key in (None, get_label_key(finding.label))
            and finding.score >= min_score
            and (not text or text in self._state.get_name(finding.record).casefold())
        ]

    def _arrange_findings(self, findings: list[Finding]) -> list[Finding]:
        """Order `findings`, and name the image in the first row of each group."""
        is_grouped, ranks = self.group_box.isChecked(), self._image_ranks
        groups = group_items(findings, lambda finding: finding.record)
        self._group_titles = {}
        for record, group in groups.items():
            ranks[record] = max(ranks.get(record, 0), *(finding.score for finding in group))
            name = self._state.get_name(record)
            title = f"{name} ({len(group):,})" if len(group) > 1 else name
            self._group_titles |= {group[0]: title} if is_grouped else dict.fromkeys(group, name)
        if not is_grouped:
            return sorted(findings, key=lambda finding: -finding.score)
        records = sorted(filter(groups.__contains__, ranks), key=lambda record: -ranks[record])
        return [finding for record in records for finding in groups[record]]

    def _update_model_controls(self) -> None:
        store, title = self.store, "Find missing and spurious points"
        if store.model_task.is_running and not store.progress[0] and store.learning_progress[1]:
            title, text = "Stop", "The model has learned from {:,} of {:,} images.".format(*store.learning_progress)
        elif store.model_task.is_running:
            title, text = "Stop", "The model has checked {:,} of {:,} images.".format(*store.progress)
        elif unchecked_count := len(store.list_unchecked_summaries()):
            text = f"This runs the model on {unchecked_count:,} annotated images. You can work meanwhile."
        elif store.progress[1]:
            title, text = "Run the model again", "The model has checked every finished image."
        else:
            text = "No image is finished yet."
        if store.skipped_count:
            text += f" It skipped {store.skipped_count:,} without exemplar boxes."
        self.model_button.set_title(title)
        self.model_button.setEnabled(any(item.completeness.is_complete for item in self._state.summaries.values()))
        self._model_label.setText(text)

    def _toggle_model_check(self) -> None:
        if self.store.model_task.is_running:
            self.store.stop_model_check()
        else:
            self.store.start_model_check()

    def _show_current_finding(self) -> None:
        if finding := self.table.get_current_row():
            following = self.table.get_next_row()
            self.view.show_image(finding.record, finding.point, following.record if following else None)
        self._update_actions()

    def _toggle_original(self) -> None:
        if (finding := self.table.get_current_row()) and finding.original:
            self.view.show_image(finding.original if self.view.record == finding.record else finding.record)

    def _update_actions(self) -> None:
        finding, selection = self.table.get_current_row(), self.table.get_selected_rows()
        is_displayed = bool(finding and self.view.annotation and self.view.record == finding.record)
        for button in (self.fix_button, self._dismiss_button):
            button.setEnabled(is_displayed)
        self._original_button.setVisible(bool(finding and finding.original))
        is_original_shown = finding and self.view.record == finding.original
        self._original_button.set_title("Back to the copy" if is_original_shown else "Show the other image")
        self.message_label.setText(f"{_get_kind_title(finding.kind)}: {finding.message:.300}" if finding else "")
        title = finding.describe_fix() if finding else "Fix"
        self.fix_button.set_title(f"Fix {len(selection):,} findings" if len(selection) > 1 else title)
        displayed = [item for item in selection if item.record == self.view.record]
        self.view.show_findings(displayed, self.store.findings.get(self.view.record, ()) if self.view.record else ())
        if len(displayed) > 1 and self.view.record:
            self.view.show_image(self.view.record)

    def _resolve_selection(self, resolve: _Resolve) -> None:
        findings = [finding for finding in self.table.get_selected_rows() if finding.kind is not FindingKind.UNREADABLE]
        if not findings:
            return
        first_index = self.table.rows.index(findings[0])
        groups = group_items(findings, lambda finding: finding.record)
        subject = f"“{_get_kind_title(findings[0].kind)}” in {findings[0].record.image_path.name}"
        subject = subject if len(findings) == 1 else f"{len(findings):,} findings"
        edits = {record: partial(_resolve_findings, resolve, group) for record, group in groups.items()}
        self._actions.edit_annotations(f"{'Fixed' if resolve is apply_fix else 'Dismissed'} {subject}", edits)
        self.store.update_findings()
        self.table.select_index(first_index)

    def _select_reverted_finding(self) -> None:
        if self.isVisible():
            previous_rows = set(self.table.rows)
            self.store.update_findings()
            self.table.select_first(lambda row: row not in previous_rows)
