"""The grid of marked images with their counts."""

from collections.abc import Sequence

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QPainter, QPixmap
from PySide6.QtWidgets import QApplication, QStyle, QStyleOptionViewItem

from ....annotation.cache import LruCache
from ....annotation.model import Status
from ....inference.survey.model import ImageEntry, ImageState
from ...reports.marked_images import draw_entry
from ...reports.messages import describe_counts, describe_state, format_visit
from ..canvas.pyramid import convert_to_qimage, view_qimage
from ..theme import STATUS_COLORS
from ..thumbnails import ThumbnailLoader
from ..widgets.grid import ItemGrid

_PICTURE_SIZE = QSize(240, 180)
_MARGIN = 6
_CACHED_PICTURE_COUNT = 100
_CHECKED_COLOR = STATUS_COLORS[Status.FINISHED]
_WARNING_COLOR = STATUS_COLORS[Status.NEEDS_REWORK]


class Gallery(ItemGrid[ImageEntry]):
    def __init__(self, thumbnails: ThumbnailLoader) -> None:
        text_height = 3 * (QFontMetrics(QApplication.font()).height() + 2)
        card_size = _PICTURE_SIZE + QSize(2 * _MARGIN, 3 * _MARGIN + text_height)
        super().__init__(self._paint_card, card_size, get_text=_describe_entry)
        self._thumbnails = thumbnails
        self._labels: tuple[str, ...] = ()
        self._marked_pictures = LruCache[object, QPixmap](_CACHED_PICTURE_COUNT)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.setAccessibleName("Images")
        thumbnails.thumbnail_loaded.connect(self.repaint_items)

    def show_entries(self, entries: Sequence[ImageEntry], labels: Sequence[str]) -> None:
        self._labels = tuple(labels)
        self.set_items(entries, lambda entry: entry.name)

    def _paint_card(self, painter: QPainter, option: QStyleOptionViewItem, entry: ImageEntry) -> None:
        palette = QApplication.palette()
        is_active = option.state & (QStyle.StateFlag.State_Selected | QStyle.StateFlag.State_MouseOver)
        painter.setPen(palette.highlight().color() if is_active else palette.mid().color())
        painter.setBrush(palette.mid() if option.state & QStyle.StateFlag.State_Selected else palette.base())
        painter.drawRoundedRect(option.rect.toRectF().adjusted(0.5, 0.5, -0.5, -0.5), 5, 5)
        area = QRect(option.rect.left() + _MARGIN, option.rect.top() + _MARGIN, *_PICTURE_SIZE.toTuple())
        self._paint_picture(painter, area, entry)

        status, muted = describe_state(entry), palette.placeholderText().color()
        rows = [(describe_counts(entry), palette.text().color(), True), (status, muted, False)]
        if not entry.state.is_counted:
            status_color = QColor(_WARNING_COLOR) if entry.state.is_left_out else muted
            rows = [(status, status_color, True), (entry.note, muted, False)]
        elif entry.note:
            rows[1] = f"⚠ {status}. {entry.note}", QColor(_WARNING_COLOR), False
        elif entry.state is ImageState.CHECKED:
            rows[1] = f"✓ {status}", QColor(_CHECKED_COLOR), True
        row_height = option.fontMetrics.height() + 2
        for row_index, (text, color, is_bold) in enumerate([*rows, (entry.name, muted, False)]):
            font = QFont(option.font)
            font.setBold(is_bold)
            painter.setFont(font)
            painter.setPen(color)
            mode = Qt.TextElideMode.ElideMiddle if row_index == len(rows) else Qt.TextElideMode.ElideRight
            rect = QRect(area.left(), area.bottom() + _MARGIN + row_index * row_height, area.width(), row_height)
            flags = Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine
            painter.drawText(rect, flags, painter.fontMetrics().elidedText(text, mode, area.width()))

    def _paint_picture(self, painter: QPainter, area: QRect, entry: ImageEntry) -> None:
        side = round(_PICTURE_SIZE.width() * painter.device().devicePixelRatioF())
        thumbnail = self._thumbnails.get_thumbnail(entry.record, side)
        if thumbnail is None or thumbnail.isNull():
            return

        def mark_thumbnail() -> QPixmap:
            image = thumbnail.toImage()
            return QPixmap.fromImage(convert_to_qimage(draw_entry(view_qimage(image)[..., 2::-1], entry, self._labels)))

        key = entry.measurement, self._labels, thumbnail.cacheKey()
        picture = self._marked_pictures.get_or_compute(key, mark_thumbnail) if entry.counts else thumbnail
        target = QRect(area.topLeft(), picture.size().scaled(area.size(), Qt.AspectRatioMode.KeepAspectRatio))
        target.moveCenter(area.center())
        painter.setOpacity(0.35 if entry.state.is_left_out else 1)
        painter.drawPixmap(target, picture)
        painter.setOpacity(1)


def _describe_entry(entry: ImageEntry) -> str:
    origin = f"{entry.group}, {format_visit(entry.visit)}"
    return "\n".join(filter(None, (entry.name, origin, describe_counts(entry), describe_state(entry), entry.note)))
