"""The panel on the right: counts, exemplars, threshold, display, regions, comments and guidelines."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QCursor
from PySide6.QtWidgets import QWidget

from ....annotation.model import Comment
from ....annotation.regions import mask_points_in_polygon
from ....inference.review.workflow import add_comment, set_comment_resolved
from ..canvas.viewport import Point
from ..tasks import WindowTimer
from ..theme import create_label
from ..widgets.controls import MessageLabel, create_button, create_link
from ..widgets.dialogs import ask_text
from ..widgets.layout import create_column, create_panel, create_row, create_scroll_area
from .background_words_dialog import BackgroundWordsDialog
from .count_display import CountDisplay
from .display_panel import DisplayPanel
from .editor import Editor
from .exemplar_panel import ExemplarSetMenu, ExemplarStrip
from .match_panel import MatchPanel
from .region_tool import replace_region
from .session import Tool
from .size_dialogs import SizeDialog, format_size, get_scale, measure_sizes
from .snapshot import is_match_warning
from .threshold_slider import ThresholdSlider

type _Row = tuple[str, dict[str, Callable[[], object]]]
"""A text and its buttons."""


def _create_line(label: QWidget, *buttons: QWidget) -> QWidget:
    layout = create_row(label, stretched=label, spacing=0)
    for button in buttons:
        layout.addWidget(button, 0, Qt.AlignmentFlag.AlignTop)
    return create_panel(layout, 0)


class _Section(QWidget):
    def __init__(self, title: str, *widgets: QWidget, link: QWidget | None = None) -> None:
        super().__init__()
        self.heading = create_label(title, "heading")
        self.column = create_column(_create_line(self.heading, *([link] if link else [])), *widgets, spacing=4)
        self.setLayout(self.column)


class _ListSection(_Section):
    """Rows of text with buttons. It is hidden while it has none."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.texts: list[str] = []
        self._rows: Sequence[_Row] = ()
        self._lines: list[QWidget] = []
        self.hide()

    def set_rows(self, rows: Sequence[_Row]) -> None:
        self._rows = rows
        if self.texts == [text for text, _ in rows]:
            return
        self.texts = [text for text, _ in rows]
        for line in self._lines:
            line.hide()
            line.deleteLater()
        self._lines = []
        for index, (text, buttons) in enumerate(rows):
            links = [create_link(title, partial(self._run_callback, index, title)) for title in buttons]
            self._lines.append(_create_line(create_label(text, is_wrapped=True), *links))
            self.column.addWidget(self._lines[-1])
        self.setVisible(bool(rows))

    def _run_callback(self, index: int, title: str) -> None:
        self._rows[index][1][title]()


class SidePanel(QWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor = editor
        self._session = editor.session
        canvas, exemplars, labels = editor.canvas, editor.exemplars, editor.labels
        self.count_display = CountDisplay(editor)
        self.warning_label = MessageLabel()
        self.exemplar_strip = ExemplarStrip(editor)
        self.set_menu = ExemplarSetMenu(editor)
        self.match_panel = MatchPanel(self._session)
        self.size_label = create_label(role="muted", is_wrapped=True)
        self.size_dialog: SizeDialog | None = None
        self._exemplar_section = _Section(
            "",
            self.exemplar_strip,
            self.match_panel,
            link=create_link("Sets…", lambda: self.set_menu.popup(QCursor.pos())),
        )
        self.threshold_slider = ThresholdSlider()
        self.threshold_slider.threshold_changed.connect(self._session.set_threshold)
        self.threshold_slider.reset_requested.connect(partial(self._session.set_threshold, None))
        self._threshold_label = create_label(role="muted")
        self.display_panel = DisplayPanel(editor)
        self.word_label = create_label(role="muted", is_wrapped=True)
        self.regions, self.comments = _ListSection("Regions"), _ListSection("Comments")
        self.guidelines = _ListSection("Guidelines")
        tooltip = "Accept the proposed points, mark the image finished and open the next (Enter)"
        self.finish_button = create_button("Finish and next   ⏎", editor.finish_image, is_primary=True, tooltip=tooltip)
        word_line = _create_line(self.word_label, create_link("Edit…", self.edit_background_words))
        size_line = _create_line(self.size_label, create_link("Sizes…", self.show_sizes))
        display_links = _create_line(
            QWidget(),
            create_link("Color…", self.display_panel.choose_label_color),
            create_link("Reset", self.display_panel.reset_display),
        )
        add_link = create_link("Add label…", labels.add_label)
        threshold_section = _Section("Score threshold", self.threshold_slider, link=self._threshold_label)
        display_section = _Section("Display", self.display_panel, word_line, link=display_links)
        self._advanced_widgets = add_link, size_line, self._exemplar_section, threshold_section, display_section
        self._lay_out(
            _Section("Count", self.count_display, self.warning_label, size_line, link=add_link),
            self._exemplar_section,
            threshold_section,
            self.regions,
            self.comments,
            display_section,
            self.guidelines,
        )
        # Only the count follows an edit at once. The rest stays off the path from the click to the paint.
        self._timer = WindowTimer(self, 60, self.refresh)
        self._session.changed.connect(self._timer.schedule)
        canvas.comment_requested.connect(self._add_comment)
        exemplars.changed.connect(self._timer.schedule)
        self.refresh()

    def _lay_out(self, *sections: QWidget) -> None:
        scroll_area = create_scroll_area(create_column(*sections, None, spacing=14), 6)
        self.setLayout(create_column(scroll_area, create_row(6, self.finish_button, 6), stretched=scroll_area))
        for widget in self.findChildren(QWidget):  # The keys stay with the canvas.
            widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)

    def set_simplified(self, is_simplified: bool) -> None:
        for widget in self._advanced_widgets:
            widget.setVisible(not is_simplified)

    def show_sizes(self) -> None:
        self.size_dialog = self.size_dialog or SizeDialog(self._session, self)
        self.size_dialog.show()
        self.refresh()

    def edit_background_words(self) -> None:
        BackgroundWordsDialog(self._editor.context, self._session, self).open()

    def refresh(self) -> None:
        session, proposal = self._session, self._session.proposal
        self.exemplar_strip.refresh()
        self.match_panel.refresh()
        sizes = measure_sizes(session, session.active_label)
        median = f"{format_size(float(np.median(sizes)))} {get_scale(session).unit}" if len(sizes) else "none yet"
        suffix = ", filtered" if session.active_label in session.image_project.size_ranges else ""
        self.size_label.setText(f"Median size: {median}{suffix}")
        if self.size_dialog is not None and self.size_dialog.isVisible():
            self.size_dialog.refresh()
        is_shared = self._editor.exemplars.shared and not self._editor.exemplars.own
        self._exemplar_section.heading.setText("Exemplars of the directory" if is_shared else "Exemplars")
        self.threshold_slider.setEnabled(proposal is not None)
        if proposal is None:
            self.threshold_slider.set_scores(np.zeros(0), 0.5)
        else:
            self.threshold_slider.set_scores(proposal.scores, proposal.threshold)
        self._threshold_label.setText("" if proposal is None else f"{proposal.threshold:.2f}")
        warnings = proposal.warnings if proposal is not None and not session.annotation.is_finished else ()
        warnings = tuple(text for text in warnings if not is_match_warning(text))
        self.warning_label.show_text("\n".join(warnings))
        word = proposal.background_word if proposal is not None else ""
        self.word_label.setText(f"Background word: {word or 'automatic'}")
        self.finish_button.setEnabled(session.record is not None and not session.read_only_reason)
        self.regions.set_rows(self._list_regions())
        self.comments.set_rows(self._list_comments())
        self.guidelines.set_rows([(session.project.guidelines, {})] if session.project.guidelines else [])

    def _list_regions(self) -> list[_Row]:
        annotation = self._session.annotation
        rows: list[_Row] = []
        for index, region in enumerate(annotation.regions):
            text = "not counted" if region.is_excluded else self._describe_counts(region.vertices)
            buttons: dict[str, Callable[[], object]] = {
                "Rename": partial(self._rename_region, index),
                "Delete": partial(self._delete_region, index),
            }
            rows.append((f"{region.name}: {text}", buttons))
        return rows

    def _describe_counts(self, vertices: Sequence[tuple[float, float]]) -> str:
        tables = self._session.annotation.counted_objects, self._session.proposed
        labels = np.concatenate([table.labels[mask_points_in_polygon(table.centers, vertices)] for table in tables])
        if len(self._session.labels) == 1:
            return f"{len(labels):,}"
        return ", ".join(f"{(labels == label).sum():,} {label}" for label in self._session.labels)

    def _rename_region(self, index: int) -> None:
        session, region = self._session, self._session.annotation.regions[index]

        def apply_name(name: str) -> None:
            if session.annotation.regions[index : index + 1] == (region,):
                session.apply_edit(replace_region(session.annotation, index, replace(region, name=name)))

        ask_text(self, "Rename Region", "Name of the region:", apply_name, region.name)

    def _delete_region(self, index: int) -> None:
        self._session.apply_edit(replace_region(self._session.annotation, index, None))

    def _list_comments(self) -> list[_Row]:
        return [
            (
                f"{number}. {comment.text} ({comment.author})",
                {
                    "Show": partial(self._editor.canvas.focus_point, comment.position),
                    "Resolve": partial(self._resolve_comment, comment),
                },
            )
            for number, comment in enumerate(self._session.annotation.comments, 1)
            if not comment.is_resolved
        ]

    def _add_comment(self, point: Point) -> None:
        def apply_text(text: str) -> None:
            self._session.apply_edit(add_comment(self._session.annotation, point, text))

        self._session.set_tool(Tool.POINT)
        if self._session.check_editable():
            ask_text(self, "Add Comment", "Comment on this position:", apply_text)

    def _resolve_comment(self, comment: Comment) -> None:
        self._session.apply_edit(set_comment_resolved(self._session.annotation, comment, True))
