"""Lists and grids of Python values, which paint only their visible cells."""

from collections.abc import Callable, Sequence
from typing import Any, override

from PySide6.QtCore import (
    QAbstractListModel,
    QEvent,
    QModelIndex,
    QObject,
    QPersistentModelIndex,
    QPointF,
    QSize,
    Qt,
    QTimer,
    Signal,
)
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import QApplication, QListView, QStyledItemDelegate, QStyleOptionViewItem

from ..theme import escape_tooltip

type _Index = QModelIndex | QPersistentModelIndex

_TEXT_ROLES = int(Qt.ItemDataRole.DisplayRole), int(Qt.ItemDataRole.AccessibleTextRole)
_TOOLTIP_ROLE = int(Qt.ItemDataRole.ToolTipRole)


class _ItemModel[T](QAbstractListModel):
    def __init__(self, get_text: Callable[[T], str] | None) -> None:
        super().__init__()
        self.items: Sequence[T] = ()
        self._get_text = get_text

    @override
    def rowCount(self, parent: _Index | None = None) -> int:
        return len(self.items)

    @override
    def data(self, index: _Index, role: int = _TEXT_ROLES[0]) -> Any:
        if role == _TOOLTIP_ROLE and self._get_text:
            return escape_tooltip(self._get_text(self.items[index.row()]))
        return self._get_text(self.items[index.row()]) if role in _TEXT_ROLES and self._get_text else None


class _PaintDelegate(QStyledItemDelegate):
    def __init__(self, paint_row: Callable[[QPainter, QStyleOptionViewItem, int], object], cell_size: QSize) -> None:
        super().__init__()
        self._paint_row = paint_row
        self.cell_size = cell_size

    @override
    def sizeHint(self, option: QStyleOptionViewItem, index: _Index) -> QSize:
        return self.cell_size

    @override
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        painter.save()
        painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        self._paint_row(painter, option, index.row())
        painter.restore()


class _DoubleClickGuard(QTimer):
    """Drops mouse presses while it runs, since a second click would reach whatever the first one opened."""

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not self.isActive():
            watched.removeEventFilter(self)
        return self.isActive() and event.type() in (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick)


class ItemGrid[T](QListView):
    """A click or Enter activates an item; with Ctrl or Shift, a click selects it."""

    current_changed = Signal()
    item_activated = Signal(object)

    def __init__(
        self,
        paint_item: Callable[[QPainter, QStyleOptionViewItem, T], object],
        cell_size: QSize,
        *,
        get_text: Callable[[T], str] | None = None,
        follows_pointer: bool = False,
        is_list: bool = False,
    ) -> None:
        """With `follows_pointer`, the item under the pointer is the current one. `is_list` gives one column."""
        super().__init__()
        self._model = _ItemModel(get_text)
        self._delegate = _PaintDelegate(
            lambda painter, option, row: paint_item(painter, option, self.items[row]), cell_size
        )
        self._pressed_index = -1
        self._press_position = QPointF()
        self._click_guard = _DoubleClickGuard(self, singleShot=True)
        self.setModel(self._model)
        self.setItemDelegate(self._delegate)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setFrameShape(QListView.Shape.NoFrame)
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        if not is_list:
            self.setFlow(QListView.Flow.LeftToRight)
            self.setWrapping(True)
            self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
            self.setSpacing(2)
            self.setStyleSheet("QListView { background: palette(window); }")
        self.verticalScrollBar().setSingleStep(30)
        self.selectionModel().currentChanged.connect(self.current_changed)
        if follows_pointer:
            self.entered.connect(self._select_without_scrolling)

    @property
    def items(self) -> Sequence[T]:
        return self._model.items

    def set_items(self, items: Sequence[T], get_key: Callable[[T], object] = lambda item: item) -> None:
        """The selection and the scroll position stay if the items' keys are unchanged."""
        if list(map(get_key, items)) == list(map(get_key, self.items)):
            self._model.items = items
            self.repaint_items()
        else:
            self._model.beginResetModel()
            self._model.items = items
            self._model.endResetModel()

    def get_current_item(self) -> T | None:
        return self.items[self.currentIndex().row()] if self.currentIndex().isValid() else None

    def get_selected_items(self) -> list[T]:
        return [self.items[row_index] for row_index in sorted(index.row() for index in self.selectedIndexes())]

    def select_index(self, index: int) -> None:
        model_index = self._model.index(min(max(index, 0), len(self.items) - 1))
        self.selectionModel().setCurrentIndex(model_index, self.selectionModel().SelectionFlag.ClearAndSelect)

    def count_fitting_cells(self, view_size: QSize) -> int:
        """Return how many cells need no scrolling, but at least one."""
        width = view_size.width() - self.verticalScrollBar().sizeHint().width() - self.spacing()
        pitch = self._delegate.cell_size + QSize(2 * self.spacing(), 2 * self.spacing())
        return max((width // pitch.width()) * (view_size.height() // pitch.height()), 1)

    def repaint_items(self) -> None:
        self.viewport().update()

    def _select_without_scrolling(self, index: QModelIndex) -> None:
        self.setAutoScroll(False)
        self.select_index(index.row())
        self.setAutoScroll(True)

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        is_plain_click = event.button() == Qt.MouseButton.LeftButton and not event.modifiers()
        self._pressed_index = self.indexAt(event.position().toPoint()).row() if is_plain_click else -1
        self._press_position = event.position()
        super().mousePressEvent(event)

    @override
    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        """The second click of a double click activates nothing, unless it is on another item."""
        if self.indexAt(event.position().toPoint()) != self.indexAt(self._press_position.toPoint()):
            self.mousePressEvent(event)

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        index, self._pressed_index = self._pressed_index, -1
        is_drag = (event.position() - self._press_position).manhattanLength() >= QApplication.startDragDistance()
        if 0 <= index < len(self.items) and not is_drag:
            window_handle = self.window().windowHandle()
            self.item_activated.emit(self.items[index])
            if window_handle and not self.isVisible():
                self._click_guard.start(QApplication.doubleClickInterval())
                window_handle.installEventFilter(self._click_guard)

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.currentIndex().isValid():
            self.item_activated.emit(self.get_current_item())
        else:
            super().keyPressEvent(event)

    @override
    def keyboardSearch(self, search: str) -> None:
        """Letters are shortcuts, and do not search."""
