"""The image list, with search, filter and sort."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, override

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QPainter
from PySide6.QtWidgets import QComboBox, QLineEdit, QStyle, QStyleOptionViewItem, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.model import Status, get_user_name
from ....annotation.project import Completeness
from ....inference.uncertainty import estimate_expected_errors
from ..context import WindowContext
from ..tasks import WindowTimer
from ..theme import STATUS_COLORS, STATUS_TITLES, create_label, get_status_title
from ..widgets.controls import create_combo_box
from ..widgets.grid import ItemGrid
from ..widgets.layout import create_column, create_row, set_panel_layout
from ..worker.client import WorkerTask
from .session import EditorSession

if TYPE_CHECKING:
    from ....inference.pipeline import Pipeline

PRIORITY_ORDER = "Worth labelling"
_THUMBNAIL_SIZE = QSize(60, 45)
_DONE_STATES = {state for state in Completeness if state.is_complete} | {Completeness.EXCLUDED}
_STATUS_RANKS = {status: rank for rank, status in enumerate([*Status, None])}


@dataclass(frozen=True)
class RowState:
    status: Status | None = None
    """None until the file is read, and if it is unreadable."""
    completeness: Completeness = Completeness.INCOMPLETE
    confirmed_count: int = 0
    proposed_count: int = 0

    @property
    def count(self) -> int:
        return self.confirmed_count + self.proposed_count

    @property
    def is_done(self) -> bool:
        return self.completeness in _DONE_STATES

    @property
    def title(self) -> str:
        return get_status_title(self.status, self.completeness) if self.status else ""


def rank_images(pipeline: Pipeline, records: Sequence[ImageRecord]) -> Iterator[Mapping[ImageRecord, float]]:
    """The worker job that yields, per image, the number of errors that the model expects to make in it."""
    for result in pipeline.count_all(records):
        if isinstance(result, FileError) or result.proposal is None or result.record is None:
            yield {}
        else:
            yield {result.record: estimate_expected_errors(result.annotation, result.proposal)}


class _SearchField(QLineEdit):
    """Enter and Escape leave the field instead of triggering the editor's shortcuts."""

    left = Signal()

    @override
    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Escape):
            event.accept()
            if event.type() == QEvent.Type.KeyPress:
                self.left.emit()
            return True
        return super().event(event)


class ImageListPanel(QWidget):
    record_requested = Signal(object)

    def __init__(self, context: WindowContext, session: EditorSession) -> None:
        super().__init__()
        self._context = context
        self._state = context.directory_state
        self._session = session
        self.queue: Sequence[ImageRecord] = ()
        """If not empty, the only images that are listed."""
        self._visited: dict[ImageRecord, RowState] = {}
        self._ranking = WorkerTask(context.worker, self._store_ranks, context.post_message)
        self._expected_error_counts: dict[ImageRecord, float] = {}
        user_name = get_user_name()
        self._filters: dict[str, Callable[[ImageRecord], bool]] = {
            "All images": lambda record: True,
            "To do": lambda record: not self._is_done(record),
            "Assigned to me": lambda record: self._state.get_assignee(record) == user_name,
            **{title: partial(self._has_status, status) for status, title in STATUS_TITLES.items()},
        }
        self._sort_keys: dict[str, Callable[[ImageRecord], Any]] = {
            "By name": lambda record: 0,
            "By status": lambda record: _STATUS_RANKS[self.get_row_state(record).status],
            "By count": lambda record: -self.get_row_state(record).count,
            PRIORITY_ORDER: lambda record: (self._is_done(record), -self._expected_error_counts.get(record, 0)),
        }
        self.search_field = _SearchField(placeholderText="Search", clearButtonEnabled=True)
        self.search_field.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.filter_box = self._create_choice_box("Filter", self._filters)
        self.sort_box = self._create_choice_box("Order", self._sort_keys)
        row_size = QSize(100, max(_THUMBNAIL_SIZE.height(), 2 * self.fontMetrics().height()) + 10)
        self.view = ItemGrid(self._paint_row, row_size, get_text=self._describe_record, is_list=True)
        self.view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.progress_label = create_label(role="muted")
        choices = create_row(self.filter_box, self.sort_box)
        set_panel_layout(
            self, create_column(self.search_field, choices, self.view, self.progress_label, stretched=self.view), 4
        )
        self._refresh_timer = WindowTimer(self, 200, self._refresh)
        self.search_field.textChanged.connect(self.arrange_rows)
        self.sort_box.currentIndexChanged.connect(self.restart_ranking)
        self.view.pressed.connect(lambda index: self.record_requested.emit(self.view.items[index.row()]))
        context.thumbnails.thumbnail_loaded.connect(self.view.repaint_items)
        self._state.summaries_changed.connect(self._adopt_summaries)
        self._state.model_changed.connect(self.restart_ranking)
        session.image_opened.connect(self._select_current_row)
        session.changed.connect(self._store_current_state)

    def reset(self) -> None:
        """Return to the initial search, filter and order, for another directory."""
        self._visited.clear()
        self._expected_error_counts.clear()
        self.search_field.clear()
        self.filter_box.setCurrentIndex(0)
        self.sort_box.setCurrentIndex(0)

    def get_row_state(self, record: ImageRecord) -> RowState:
        return self._visited.get(record) or self._get_stored_state(record)

    def get_neighbor(self, step: int) -> ImageRecord | None:
        """Return the record `step` rows from the current one, or None past either end."""
        row = self._find_current_row()
        row = 0 if row is None else row + step
        return self.view.items[row] if 0 <= row < len(self.view.items) else None

    def get_next_to_label(self) -> ImageRecord | None:
        """Return the next image that is not done, wrapping around; in priority order, the top one."""
        if self.queue:
            return self.get_neighbor(1)
        rows, row = self.view.items, self._find_current_row()
        start = 0 if row is None or self.sort_box.currentText() == PRIORITY_ORDER else row
        candidates = (record for record in (*rows[start:], *rows[:start]) if not self._is_done(record))
        return next((record for record in candidates if record != self._session.record), None)

    def arrange_rows(self) -> None:
        """The current image stays listed under any filter, so that its neighbors remain defined."""
        query, is_accepted = self.search_field.text().casefold(), self._filters[self.filter_box.currentText()]
        rows = [record for record in self._state.records if is_accepted(record) or record == self._session.record]
        if query:
            rows = [record for record in rows if query in self._state.get_name(record).casefold()]
        scroll_position = self.view.verticalScrollBar().value()
        self.view.set_items(self.queue or sorted(rows, key=self._sort_keys[self.sort_box.currentText()]))
        self._select_current_row()
        self.view.verticalScrollBar().setValue(scroll_position)
        self._refresh_timer.schedule()

    def restart_ranking(self) -> None:
        self._ranking.cancel()
        if self.sort_box.currentText() == PRIORITY_ORDER:
            records = [record for record in self._state.records if not self._is_done(record)]
            self._ranking.start_job(rank_images, records)

    def _create_choice_box(self, name: str, choices: Mapping[str, object]) -> QComboBox:
        box = create_combo_box(name, [(title, title) for title in choices], self.arrange_rows)
        box.setToolTip(name)
        box.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        box.setMinimumWidth(60)
        box.view().setMinimumWidth(box.view().sizeHintForColumn(0) + 30)
        return box

    def _describe_record(self, record: ImageRecord) -> str:
        return str(self._state.failures.get(record) or self._state.get_name(record))

    def _get_stored_state(self, record: ImageRecord) -> RowState:
        summary = self._state.summaries.get(record)
        return RowState(summary.status, summary.completeness, summary.total_count) if summary else RowState()

    def _is_done(self, record: ImageRecord) -> bool:
        return self.get_row_state(record).is_done

    def _has_status(self, status: Status, record: ImageRecord) -> bool:
        return self.get_row_state(record).status is status

    def _find_current_row(self) -> int | None:
        rows, row, record = self.view.items, self.view.currentIndex().row(), self._session.record
        if 0 <= row < len(rows) and rows[row] == record:
            return row
        return rows.index(record) if record and record in rows else None

    def _select_current_row(self) -> None:
        row = self._find_current_row()
        if row is not None and row != self.view.currentIndex().row():
            self.view.select_index(row)

    def _store_current_state(self) -> None:
        """The row follows the screen, whose edits may not be saved yet and whose proposed points never are."""
        session, annotation = self._session, self._session.annotation
        if session.record is not None and session.record not in self._state.failures and not session.is_loading:
            project, confirmed_count = session.image_project, sum(annotation.counts.values())
            self._visited[session.record] = RowState(
                project.get_status(annotation),
                project.get_completeness(annotation),
                confirmed_count,
                len(session.proposed),
            )
            self._refresh_timer.schedule()

    def _adopt_summaries(self, records: list[ImageRecord]) -> None:
        for record in (self._visited.keys() & records) - {self._session.record}:
            if self._get_stored_state(record) != replace(self._visited[record], proposed_count=0):
                del self._visited[record]
        self._refresh_timer.schedule()

    def _store_ranks(self, ranks: Mapping[ImageRecord, float]) -> None:
        self._expected_error_counts.update(ranks)
        self._refresh_timer.schedule()

    def _refresh(self) -> None:
        if self.filter_box.currentIndex() or self.sort_box.currentIndex():
            self.arrange_rows()
            self._refresh_timer.stop()
        done_count = sum(summary.completeness in _DONE_STATES for summary in self._state.summaries.values())
        text = f"{done_count:,} of {len(self._state.records):,} done"
        if self.sort_box.currentText() == PRIORITY_ORDER:
            text += f", {len(self._expected_error_counts):,} ranked"
        self.progress_label.setText(text)
        self.view.repaint_items()

    def _paint_row(self, painter: QPainter, option: QStyleOptionViewItem, record: ImageRecord) -> None:
        palette, rect, metrics = option.palette, option.rect, option.fontMetrics
        state = self.get_row_state(record)
        if option.state & QStyle.StateFlag.State_Selected:
            highlight = palette.accent().color()
            painter.fillRect(QRect(rect.left(), rect.top(), 3, rect.height()), highlight)
            highlight.setAlpha(55)
            painter.fillRect(rect, highlight)
        frame = QRect(rect.topLeft(), _THUMBNAIL_SIZE).translated(8, (rect.height() - _THUMBNAIL_SIZE.height()) // 2)
        painter.fillRect(frame, palette.alternateBase())
        thumbnail = self._context.thumbnails.get_thumbnail(record)
        if thumbnail is not None and not thumbnail.isNull():
            source = QRect(QPoint(), _THUMBNAIL_SIZE.scaled(thumbnail.size(), Qt.AspectRatioMode.KeepAspectRatio))
            source.moveCenter(thumbnail.rect().center())
            painter.drawPixmap(frame, thumbnail, source)
        line_height = metrics.height() + 2
        first = QRectF(
            frame.right() + 9, rect.center().y() - line_height + 1, rect.right() - frame.right() - 16, line_height
        )
        second = first.translated(0, line_height)
        painter.setPen(palette.text().color())
        painter.drawText(
            first, metrics.elidedText(self._state.get_name(record), Qt.TextElideMode.ElideMiddle, int(first.width()))
        )
        count_text = f"{state.count:,}" if state.count or state.completeness.is_complete else ""
        painter.drawText(second, Qt.AlignmentFlag.AlignRight, count_text)
        is_unreadable = record in self._state.failures
        if title := "Unreadable" if is_unreadable else state.title:
            width = int(second.width()) - metrics.horizontalAdvance(count_text) - 18
            painter.setPen(palette.placeholderText().color())
            painter.drawText(
                second.adjusted(13, 0, 0, 0), metrics.elidedText(title, Qt.TextElideMode.ElideRight, width)
            )
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(
                QColor(STATUS_COLORS[state.status if state.status and not is_unreadable else Status.NEEDS_REWORK])
            )
            painter.drawEllipse(QPointF(second.left() + 4, second.center().y() - 1), 4, 4)
