"""The image list, with search, filter and sort."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, override

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, QRectF, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QKeyEvent, QPainter
from PySide6.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QLineEdit,
    QListView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QVBoxLayout,
    QWidget,
)

from ....annotation.dataset import ImageRecord
from ....annotation.exemplars import Exemplar
from ....annotation.model import Status, get_user_name
from ..context import WindowContext
from ..theme import STATUS_COLORS, STATUS_TITLES, create_label
from ..thumbnails import ThumbnailLoader
from ..worker.client import WorkerRequest
from .image_list_model import ImageEntry, ImageListModel, ModelIndex
from .ranking import rank_images
from .session import EditorSession

PRIORITY_ORDER = "Worth labelling"
_THUMBNAIL_SIZE = QSize(60, 45)
_DONE_STATUSES = (Status.FINISHED, Status.APPROVED, Status.EXCLUDED)
_STATUS_RANKS = {status: rank for rank, status in enumerate([*Status, None])}


def _has_status(status: Status, entry: ImageEntry) -> bool:
    return entry.status is status


class _EntryDelegate(QStyledItemDelegate):
    def __init__(self, model: ImageListModel, thumbnails: ThumbnailLoader, parent: QWidget) -> None:
        super().__init__(parent)
        self._model, self._thumbnails = model, thumbnails

    @override
    def sizeHint(self, option: QStyleOptionViewItem, index: ModelIndex) -> QSize:
        return QSize(100, max(_THUMBNAIL_SIZE.height(), 2 * option.fontMetrics.height()) + 10)

    @override
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        entry, palette, rect = self._model.rows[index.row()], option.palette, option.rect
        if not entry.is_loaded:
            self._model.request_summary(entry)
        painter.save()
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        if option.state & QStyle.StateFlag.State_Selected:
            highlight = palette.accent().color()
            painter.fillRect(QRect(rect.left(), rect.top(), 3, rect.height()), highlight)
            highlight.setAlpha(55)
            painter.fillRect(rect, highlight)
        frame = QRect(rect.topLeft(), _THUMBNAIL_SIZE).translated(8, (rect.height() - _THUMBNAIL_SIZE.height()) // 2)
        painter.fillRect(frame, palette.alternateBase())
        thumbnail = self._thumbnails.get_thumbnail(entry.record)
        if thumbnail is not None and not thumbnail.isNull():
            source = QRect(QPoint(), _THUMBNAIL_SIZE.scaled(thumbnail.size(), Qt.AspectRatioMode.KeepAspectRatio))
            source.moveCenter(thumbnail.rect().center())
            painter.drawPixmap(frame, thumbnail, source)
        line_height = option.fontMetrics.height() + 2
        first = QRectF(
            frame.right() + 9, rect.center().y() - line_height + 1, rect.right() - frame.right() - 16, line_height
        )
        second = first.translated(0, line_height)
        painter.setPen(palette.text().color())
        painter.drawText(
            first, option.fontMetrics.elidedText(entry.name, Qt.TextElideMode.ElideMiddle, int(first.width()))
        )
        count_text = f"{entry.count:,}" if entry.count or entry.status in (Status.FINISHED, Status.APPROVED) else ""
        painter.drawText(second, Qt.AlignmentFlag.AlignRight, count_text)
        if entry.status or entry.failure:
            title = STATUS_TITLES[entry.status] if entry.status else "Unreadable"
            width = int(second.width()) - option.fontMetrics.horizontalAdvance(count_text) - 18
            painter.setPen(palette.placeholderText().color())
            painter.drawText(
                second.adjusted(13, 0, 0, 0), option.fontMetrics.elidedText(title, Qt.TextElideMode.ElideRight, width)
            )
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(STATUS_COLORS[entry.status or Status.NEEDS_REWORK]))
            painter.drawEllipse(QPointF(second.left() + 4, second.center().y() - 1), 4, 4)
        painter.restore()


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

    def __init__(
        self, context: WindowContext, session: EditorSession, get_exemplars: Callable[[], Sequence[Exemplar]]
    ) -> None:
        super().__init__()
        self._context, self._session, self._get_exemplars = context, session, get_exemplars
        self._ranking: WorkerRequest | None = None
        self._filters: dict[str, Callable[[ImageEntry], bool]] = {
            "All images": lambda entry: True,
            "To do": lambda entry: not self._is_done(entry),
            "Assigned to me": self._is_assigned,
            **{title: partial(_has_status, status) for status, title in STATUS_TITLES.items()},
        }
        self._sort_keys: dict[str, Callable[[ImageEntry], Any]] = {
            "By name": lambda entry: 0,
            "By status": lambda entry: _STATUS_RANKS[entry.status],
            "By count": lambda entry: -entry.count,
            PRIORITY_ORDER: lambda entry: (self._is_done(entry), -(entry.expected_error_count or 0)),
        }
        self._user_name = get_user_name()
        self.model = ImageListModel()
        self.search_field = _SearchField(placeholderText="Search", clearButtonEnabled=True)
        self.search_field.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.filter_box, self.sort_box = QComboBox(), QComboBox()
        self.filter_box.setToolTip("Filter")
        self.sort_box.setToolTip("Order")
        self.filter_box.addItems(list(self._filters))
        self.sort_box.addItems(list(self._sort_keys))
        self.view = QListView(uniformItemSizes=True)
        self.view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.view.setFrameShape(QListView.Shape.NoFrame)
        self.view.setModel(self.model)
        self.view.setItemDelegate(_EntryDelegate(self.model, context.thumbnails, self))
        self.progress_label = create_label(role="muted")
        choices = QHBoxLayout()
        for box in (self.filter_box, self.sort_box):
            box.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            box.setMinimumWidth(60)
            box.view().setMinimumWidth(box.view().sizeHintForColumn(0) + 30)
            box.currentIndexChanged.connect(self.arrange_rows)
            choices.addWidget(box, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(8, 4, 2, 0)
        layout.addWidget(self.search_field)
        layout.addLayout(choices)
        layout.addWidget(self.view, 1)
        layout.addWidget(self.progress_label)
        self._refresh_timer = QTimer(self, singleShot=True, interval=200)
        self._refresh_timer.timeout.connect(self.refresh)
        self.search_field.textChanged.connect(self.arrange_rows)
        self.sort_box.currentIndexChanged.connect(self.restart_ranking)
        self.view.pressed.connect(lambda index: self.record_requested.emit(self.model.rows[index.row()].record))
        self.model.entries_changed.connect(self._schedule_refresh)
        context.thumbnails.thumbnail_loaded.connect(self._show_thumbnail)
        context.annotation_saved.connect(self._reload_entry)
        context.model_changed.connect(self.restart_ranking)
        session.image_opened.connect(self._show_current_record)
        session.edited.connect(self._store_current_summary)

    def load_directory(self) -> None:
        assert self._context.directory is not None
        self.model.set_records(self._context.directory, self._context.records)
        self.search_field.clear()
        self.filter_box.setCurrentIndex(0)
        self.sort_box.setCurrentIndex(0)
        self.arrange_rows()
        self.refresh()

    def get_neighbor(self, step: int) -> ImageRecord | None:
        """Return the record `step` rows from the current one, or None past either end."""
        row = self._find_current_row()
        row = 0 if row is None else row + step
        return self.model.rows[row].record if 0 <= row < len(self.model.rows) else None

    def get_next_to_label(self) -> ImageRecord | None:
        """Return the next image that is not done, wrapping around; in priority order, the top one."""
        rows, row = self.model.rows, self._find_current_row()
        start = 0 if row is None or self.sort_box.currentText() == PRIORITY_ORDER else row
        candidates = (entry.record for entry in (*rows[start:], *rows[:start]) if not self._is_done(entry))
        return next((record for record in candidates if record != self._session.record), None)

    def arrange_rows(self) -> None:
        """The current image stays listed under any filter, so that its neighbors remain defined."""
        query, is_accepted = self.search_field.text().casefold(), self._filters[self.filter_box.currentText()]
        current = self._get_current_entry()
        scroll_position = self.view.verticalScrollBar().value()
        self.model.arrange_rows(
            lambda entry: query in entry.name.casefold() and (entry is current or is_accepted(entry)),
            self._sort_keys[self.sort_box.currentText()],
        )
        self._select_current_row()
        self.view.verticalScrollBar().setValue(scroll_position)

    def restart_ranking(self) -> None:
        if self._ranking is not None:
            self._ranking.cancel()
            self._ranking = None
        if self.sort_box.currentText() != PRIORITY_ORDER:
            return
        exemplars = self._get_exemplars()
        if not exemplars:
            self._context.post_message("Draw boxes on one image first, so that the other images can be ranked.")
        records = [entry.record for entry in self.model.entries.values() if not self._is_done(entry)]
        self._ranking = self._context.worker.run_job(rank_images, records, exemplars)
        self._ranking.value_received.connect(self._store_rank)
        self._ranking.failed.connect(self._context.post_message)

    def shut_down(self) -> None:
        self._refresh_timer.stop()
        self.model.shut_down()

    def _is_done(self, entry: ImageEntry) -> bool:
        if entry.status is Status.EXTERNAL:
            return bool(self._session.project and self._session.project.external_files_complete)
        return entry.status in _DONE_STATUSES

    def _is_assigned(self, entry: ImageEntry) -> bool:
        return self._session.project is not None and self._session.project.get_assignee(entry.record) == self._user_name

    def _get_current_entry(self) -> ImageEntry | None:
        return self.model.entries.get(self._session.record) if self._session.record else None

    def _find_current_row(self) -> int | None:
        entry = self._get_current_entry()
        return self.model.rows.index(entry) if entry and entry in self.model.rows else None

    def _select_current_row(self) -> None:
        row = self._find_current_row()
        if row is not None and row != self.view.currentIndex().row():
            self.view.setCurrentIndex(self.model.index(row))

    def _show_current_record(self) -> None:
        self._select_current_row()
        self._schedule_refresh()

    def _show_thumbnail(self) -> None:
        self.view.viewport().update()

    def _store_current_summary(self) -> None:
        record, annotation = self._session.record, self._session.annotation
        assert record is not None
        self.model.postpone_loading()
        self.model.set_summary(record, annotation.status, sum(annotation.counts.values()))

    def _reload_entry(self, record: ImageRecord) -> None:
        if record == self._session.record and not self._session.read_only_reason:
            self._store_current_summary()
        elif entry := self.model.entries.get(record):
            self.model.request_summary(entry)

    def _store_rank(self, rank: tuple[ImageRecord, float] | None) -> None:
        if rank and (entry := self.model.entries.get(rank[0])):
            entry.expected_error_count = rank[1]
            self._schedule_refresh()

    def _schedule_refresh(self) -> None:
        if not self._refresh_timer.isActive():
            self._refresh_timer.start()

    def refresh(self) -> None:
        entries = self.model.entries.values()
        if self.filter_box.currentIndex() or self.sort_box.currentIndex():
            self.arrange_rows()
        text = f"{sum(self._is_done(entry) for entry in entries):,} of {len(entries):,} done"
        if self._ranking is not None:
            text += f", {sum(entry.expected_error_count is not None for entry in entries):,} ranked"
        self.progress_label.setText(text)
        self.view.viewport().update()
