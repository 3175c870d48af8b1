"""The disagreements of one image. A key takes A's or B's version of each, and A's file becomes the merged one."""

from collections.abc import Callable
from functools import partial, reduce

from PySide6.QtCore import Signal
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QLabel, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.model import Annotation
from ....annotation.palette import format_hex_color
from ....inference.review.comparison import (
    AGREED_COLOR,
    ONLY_A_COLOR,
    ONLY_B_COLOR,
    Comparison,
    compare_annotations,
    list_disagreements,
)
from ....inference.review.findings import Finding, dismiss_finding, edit_annotation, remove_dismissed
from ..canvas import MarkerLayer, MarkerShape
from ..canvas.markers import render_marker
from ..theme import create_label
from ..widgets.controls import add_shortcut, create_button
from ..widgets.layout import create_column, create_panel, create_row
from .actions import ReviewActions
from .image_view import ImageView

# Agreed, only A and only B: color, shape and padding. The shapes differ for color-blind users.
_MARKER_STYLES = (
    (format_hex_color(AGREED_COLOR), MarkerShape.PLUS, 0),
    (format_hex_color(ONLY_A_COLOR), MarkerShape.CIRCLE, 7),
    (format_hex_color(ONLY_B_COLOR), MarkerShape.SQUARE, 7),
)


class MergeView(QWidget):
    """Keeping A's version is stored as a dismissed finding, so both decisions are in the file and can be undone."""

    disagreements_changed = Signal()
    image_merged = Signal()

    def __init__(self, actions: ReviewActions) -> None:
        super().__init__()
        self._actions = actions
        self.view = ImageView(actions.context, shows_objects=False)
        self.legend_labels = [create_label() for _ in _MARKER_STYLES]
        self.message_label = create_label(role="heading", is_wrapped=True)
        self._next_button = create_button("Next disagreement", self._show_next_disagreement, "N")
        self._decision_buttons = []
        for key, title, decide in (("A", "Keep A's", dismiss_finding), ("B", "Take B's", edit_annotation)):
            tooltip = f"Shift+{key} decides all that remain in this image."
            button = create_button(title, partial(self._decide, decide), key, tooltip=tooltip)
            add_shortcut(button, (f"Shift+{key}",), partial(self._decide, decide, is_all=True), repeats=False)
            self._decision_buttons.append(button)
        legend = create_row()
        for (color, shape, _), label in zip(_MARKER_STYLES, self.legend_labels, strict=True):
            sprite = QPixmap(render_marker(shape, color, 6, 2))
            sprite.setDevicePixelRatio(2)
            legend.addLayout(create_row(QLabel(pixmap=sprite), label, 10))
        legend.addStretch()
        buttons = create_row(
            self.message_label, self._next_button, *self._decision_buttons, stretched=self.message_label
        )
        self._footer = create_panel(create_column(legend, buttons), 0)
        self.setLayout(create_column(self.view, self._footer, stretched=self.view))
        self.view.annotation_changed.connect(self._update_disagreements)
        self.reset("", "")

    def reset(self, name_a: str, name_b: str) -> None:
        self._legend_titles = "Both", f"Only {name_a:.30} (A)", f"Only {name_b:.30} (B)"
        self._comparison: Comparison | None = None
        self._open_counts: dict[ImageRecord, int] = {}
        self.disagreements: list[Finding] = []
        self._index = -1
        """The index of the disagreement in view, or -1 for the whole image."""
        self._footer.hide()

    def count_open_disagreements(self, comparison: Comparison) -> int:
        return self._open_counts.get(comparison.record, comparison.open_count)

    def show_comparison(self, comparison: Comparison, next_record: ImageRecord | None) -> None:
        self._comparison = comparison
        self._index = -1
        self.view.show_image(comparison.record, next_record=next_record)
        self._update_disagreements()
        self._footer.show()

    def _update_disagreements(self) -> None:
        """Compare again, since decisions, undo and the editor change A."""
        comparison, annotation = self._comparison, self.view.annotation
        previous = self.disagreements
        self.disagreements = []
        # In a graded qualification test, A is a reference that is stored elsewhere.
        is_mergeable = self.view.record in self._actions.state.summaries
        if comparison and annotation and comparison.record == self.view.record:
            if is_mergeable:
                comparison = compare_annotations(
                    comparison.record, annotation, comparison.annotation_b, ignore_labels=comparison.ignores_labels
                )
            self.disagreements = remove_dismissed(annotation, list_disagreements(comparison))
            self._open_counts[comparison.record] = len(self.disagreements)
            self._show_objects(comparison)
        if self._index >= 0 and self.disagreements:
            restored = (index for index, finding in enumerate(self.disagreements) if finding not in previous)
            self._index = next(restored, self._index) % len(self.disagreements)
        else:
            self._index = -1
        for button in self._decision_buttons:
            button.setVisible(is_mergeable)
        self._show_disagreement()
        self.disagreements_changed.emit()

    def _show_objects(self, comparison: Comparison) -> None:
        groups = comparison.agreed, comparison.only_a, comparison.only_b
        layers = {}
        for objects, title, label, (color, shape, padding) in zip(
            groups, self._legend_titles, self.legend_labels, _MARKER_STYLES, strict=True
        ):
            label.setText(f"{title}: {len(objects):,}")
            layers[title] = MarkerLayer(objects.centers, color, comparison.object_side, shape, padding)
        self.view.canvas.set_layers(layers)

    def _show_next_disagreement(self) -> None:
        self._index = (self._index + 1) % len(self.disagreements)
        self._show_disagreement()

    def _show_disagreement(self) -> None:
        count = len(self.disagreements)
        for button in (self._next_button, *self._decision_buttons):
            button.setEnabled(count > 0)
        finding = self.disagreements[self._index] if self._index >= 0 else None
        self.view.show_findings([finding] if finding else [])
        if finding:
            self.view.show_image(finding.record, finding.point)
            self.message_label.setText(f"{self._index + 1:,} of {count:,}: {finding.message:.200}")
        else:
            self.message_label.setText(f"Undecided disagreements: {count:,}" if self.view.annotation else "")

    def _decide(self, decide: Callable[[Annotation, Finding], Annotation], *, is_all: bool = False) -> None:
        if self._index < 0 and not is_all:  # A key never decides a disagreement that is not in view.
            self._show_next_disagreement()
            return
        findings = self.disagreements if is_all else [self.disagreements[self._index]]
        record = findings[0].record
        verb = "Kept A's" if decide is dismiss_finding else "Took B's"
        description = f"{verb} version of {len(findings):,} in {record.image_path.name}"
        is_saved = self._actions.edit_annotations(description, {record: partial(reduce, decide, findings)})
        if is_saved and not self.disagreements:
            self.image_merged.emit()
