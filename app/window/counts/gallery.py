"""The grid of marked images with their counts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, override

from PySide6.QtCore import (
    QAbstractListModel,
    QEvent,
    QModelIndex,
    QObject,
    QPersistentModelIndex,
    QPointF,
    QRect,
    QSize,
    Qt,
    QTimer,
    Signal,
)
from PySide6.QtGui import QColor, QFont, QKeyEvent, QMouseEvent, QPainter, QPixmap
from PySide6.QtWidgets import QApplication, QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from ....annotation.model import Status
from ....inference.survey.model import ImageEntry, ImageState
from ...reports.marked_images import draw_entry
from ...reports.messages import describe_counts, describe_state
from ..canvas.pyramid import convert_to_qimage, view_qimage
from ..theme import STATUS_COLORS, escape_tooltip
from ..thumbnails import ThumbnailLoader

type Index = QModelIndex | QPersistentModelIndex

_PICTURE_SIZE = QSize(240, 180)
_MARGIN = 6
_CACHED_PICTURE_COUNT = 100
_CHECKED_COLOR = STATUS_COLORS[Status.FINISHED]
_WARNING_COLOR = STATUS_COLORS[Status.NEEDS_REWORK]


class GalleryModel(QAbstractListModel):
    def __init__(self) -> None:
        super().__init__()
        self.entries: Sequence[ImageEntry] = ()
        self.labels: tuple[str, ...] = ()

    @override
    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.entries)

    @override
    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role not in (Qt.ItemDataRole.AccessibleTextRole, Qt.ItemDataRole.ToolTipRole):
            return None
        entry = self.entries[index.row()]
        lines = entry.name, f"Group: {entry.group}", describe_counts(entry), describe_state(entry), entry.note
        text = "\n".join(filter(None, lines))
        return escape_tooltip(text) if role == Qt.ItemDataRole.ToolTipRole else text


class _CardDelegate(QStyledItemDelegate):
    def __init__(self, model: GalleryModel, thumbnails: ThumbnailLoader, parent: QListView) -> None:
        super().__init__(parent)
        self._model, self._thumbnails = model, thumbnails
        self._mark_thumbnail = lru_cache(_CACHED_PICTURE_COUNT)(self._draw_thumbnail)

    @override
    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return _PICTURE_SIZE + QSize(2 * _MARGIN, 3 * _MARGIN + 3 * (option.fontMetrics.height() + 2))

    @override
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        entry, palette = self._model.entries[index.row()], QApplication.palette()
        is_active = option.state & (QStyle.StateFlag.State_Selected | QStyle.StateFlag.State_MouseOver)
        painter.save()
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        painter.setPen(palette.highlight().color() if is_active else palette.mid().color())
        painter.setBrush(palette.mid() if option.state & QStyle.StateFlag.State_Selected else palette.base())
        painter.drawRoundedRect(option.rect.toRectF().adjusted(0.5, 0.5, -0.5, -0.5), 5, 5)
        area = QRect(option.rect.left() + _MARGIN, option.rect.top() + _MARGIN, *_PICTURE_SIZE.toTuple())
        self._paint_picture(painter, area, entry)

        is_checked, muted = entry.state is ImageState.CHECKED, palette.placeholderText().color()
        status = "✓ " * is_checked + describe_state(entry)
        rows = [
            (describe_counts(entry), palette.text().color(), True),
            (f"⚠ {status}. {entry.note}", QColor(_WARNING_COLOR), False)
            if entry.note
            else (status, QColor(_CHECKED_COLOR) if is_checked else muted, is_checked),
            (entry.name, muted, False),
        ]
        if not entry.state.is_counted:
            rows[:2] = [
                (status, QColor(_WARNING_COLOR) if entry.state.is_left_out else muted, True),
                (entry.note, muted, False),
            ]
        row_height = option.fontMetrics.height() + 2
        for row_index, (text, color, is_bold) in enumerate(rows):
            font = QFont(option.font)
            font.setBold(is_bold)
            painter.setFont(font)
            painter.setPen(color)
            mode = Qt.TextElideMode.ElideMiddle if row_index == 2 else Qt.TextElideMode.ElideRight
            rect = QRect(area.left(), area.bottom() + _MARGIN + row_index * row_height, area.width(), row_height)
            flags = Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine
            painter.drawText(rect, flags, painter.fontMetrics().elidedText(text, mode, area.width()))
        painter.restore()

    def _paint_picture(self, painter: QPainter, area: QRect, entry: ImageEntry) -> None:
        side = round(_PICTURE_SIZE.width() * painter.device().devicePixelRatioF())
        thumbnail = self._thumbnails.get_thumbnail(entry.record, side)
        if thumbnail is None or thumbnail.isNull():
            return
        if entry.counts:
            thumbnail = self._mark_thumbnail(entry, self._model.labels, side)
        target = QRect(area.topLeft(), thumbnail.size().scaled(area.size(), Qt.AspectRatioMode.KeepAspectRatio))
        target.moveCenter(area.center())
        painter.setOpacity(0.35 if entry.state.is_left_out else 1)
        painter.drawPixmap(target, thumbnail)
        painter.setOpacity(1)

    def _draw_thumbnail(self, entry: ImageEntry, labels: tuple[str, ...], side: int) -> QPixmap:
        thumbnail = self._thumbnails.get_thumbnail(entry.record, side)
        assert thumbnail is not None
        image = thumbnail.toImage()
        return QPixmap.fromImage(convert_to_qimage(draw_entry(view_qimage(image)[..., 2::-1], entry, labels)))


class _DoubleClickGuard(QTimer):
    """Drops mouse presses while it runs. The second click of a double click would add a point in the editor."""

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not self.isActive():
            watched.removeEventFilter(self)
        return self.isActive() and event.type() in (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick)


class Gallery(QListView):
    """A click or Enter opens an image; with Ctrl or Shift, a click selects it."""

    entry_opened = Signal(object)

    def __init__(self, thumbnails: ThumbnailLoader) -> None:
        super().__init__()
        self.entry_model = GalleryModel()
        self._pressed_entry: ImageEntry | None = None
        self._press_position = QPointF()
        self._click_guard = _DoubleClickGuard(self, singleShot=True)
        self.setModel(self.entry_model)
        self.setItemDelegate(_CardDelegate(self.entry_model, thumbnails, self))
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.setFrameShape(QListView.Shape.NoFrame)
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        self.setSpacing(4)
        self.setAccessibleName("Images")
        self.setStyleSheet("QListView { background: palette(window); }")
        self.verticalScrollBar().setSingleStep(30)
        thumbnails.thumbnail_loaded.connect(self._repaint_cards)

    def show_entries(self, entries: Sequence[ImageEntry], labels: Sequence[str]) -> None:
        """The selection and the scroll position are kept while the same images are listed."""
        model = self.entry_model
        if [entry.name for entry in entries] == [entry.name for entry in model.entries]:
            model.entries, model.labels = entries, tuple(labels)
            self._repaint_cards()
        else:
            model.beginResetModel()
            model.entries, model.labels = entries, tuple(labels)
            model.endResetModel()

    def get_selected_entries(self) -> list[ImageEntry]:
        return [self.entry_model.entries[index.row()] for index in self.selectedIndexes()]

    def _repaint_cards(self) -> None:
        self.viewport().update()

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        is_plain_click = event.button() == Qt.MouseButton.LeftButton and not event.modifiers()
        index = self.indexAt(event.position().toPoint())
        self._pressed_entry = self.entry_model.entries[index.row()] if is_plain_click and index.isValid() else None
        self._press_position = event.position()
        super().mousePressEvent(event)

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        entry, self._pressed_entry = self._pressed_entry, None
        if entry and (event.position() - self._press_position).manhattanLength() < QApplication.startDragDistance():
            self._click_guard.start(QApplication.doubleClickInterval())
            self.window().windowHandle().installEventFilter(self._click_guard)
            self.entry_opened.emit(entry)

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.currentIndex().isValid():
            self.entry_opened.emit(self.entry_model.entries[self.currentIndex().row()])
        else:
            super().keyPressEvent(event)
