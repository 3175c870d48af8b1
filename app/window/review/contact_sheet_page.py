"""The crop of every counted object, least typical first. A click deletes an object or restores it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import override

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QPixmap, QShowEvent
from PySide6.QtWidgets import QListView, QStyle, QStyleOptionViewItem, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.edits import ObjectReference, add_objects, delete_selection
from ....annotation.errors import EditError, FileError
from ....annotation.model import Annotation, Status
from ....annotation.objects import Objects
from ....inference.review.contact_sheet import ContactSheet, Crop, CropStore, collect_references
from ..canvas.pyramid import convert_to_qimage
from ..tasks import BackgroundTask, WindowTimer
from ..theme import create_label
from ..widgets.controls import add_shortcut, create_button, create_combo_box, fill_combo_box
from ..widgets.grid import ItemGrid
from ..widgets.layout import create_column, create_row, set_split_layout
from .actions import ReviewActions
from .image_view import HIGHLIGHT_COLOR, ImageView

_PREVIEW_DELAY_MILLISECONDS = 120
_CELL_SIZE = QSize(92, 92)


class ContactSheetPage(QWidget):
    def __init__(self, actions: ReviewActions, get_queue_record: Callable[[], ImageRecord | None]) -> None:
        super().__init__()
        self._actions = actions
        self._state = state = actions.state
        self._get_queue_record = get_queue_record
        self._store = CropStore()
        self._full_sheet = self.sheet = self._store.create_sheet([])
        self._records: list[ImageRecord] = []
        self._is_outdated, self._has_new_objects = True, False
        self._current_objects: dict[ImageRecord, set[ObjectReference]] = {}
        """The objects of the images that were edited after the sheet was made."""
        self._deleted_rows: dict[Crop, Objects] = {}
        self._task = BackgroundTask("review-crops")
        self._load_pixmap = lru_cache(maxsize=1000)(self._decode_pixmap)
        scopes = [("All images", False), ("The queue's current image", True)]
        self.scope_box = create_combo_box("Images", scopes, self._crop_images)
        self.label_box = create_combo_box("Label", on_change=self._apply_label_filter)
        self.status_label = create_label(role="muted", is_wrapped=True)
        self._stop_button = create_button("Show what is ready", self._rank_crops)
        self.grid = ItemGrid[int](self._paint_crop, _CELL_SIZE, follows_pointer=True)
        self.grid.setLayoutMode(QListView.LayoutMode.Batched)
        self.grid.setBatchSize(2000)
        add_shortcut(self.grid, ("Del", "Backspace"), self._toggle_current_object, repeats=False)
        add_shortcut(self.grid, ("A",), lambda: self.grid.select_index(self.grid.currentIndex().row() - 1))
        add_shortcut(self.grid, ("D",), lambda: self.grid.select_index(self.grid.currentIndex().row() + 1))
        self.view = ImageView(actions.context)
        controls = create_row(
            self.scope_box, self.label_box, self.status_label, self._stop_button, stretched=self.status_label
        )
        set_split_layout(
            self, {create_column(controls, self.grid, stretched=self.grid): 900, create_column(self.view): 490}
        )
        self.setFocusProxy(self.grid)
        self._preview_timer = WindowTimer(self, _PREVIEW_DELAY_MILLISECONDS, self._preview_current_crop)
        self.grid.current_changed.connect(self._preview_timer.start)
        self.grid.item_activated.connect(self._toggle_current_object)
        self.view.annotation_changed.connect(lambda: self.view.highlight_point(self.view.focus_point))
        actions.context.closed.connect(lambda: self._store.close())
        state.replaced.connect(self._clear)
        state.scan_finished.connect(self._update_if_outdated)
        state.summaries_changed.connect(self._track_edits)

    def is_deleted(self, crop: Crop) -> bool:
        return crop.record in self._current_objects and crop.reference not in self._current_objects[crop.record]

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._is_outdated |= self._has_new_objects or self._list_records() != self._records
        self._update_if_outdated()

    def _decode_pixmap(self, crop: Crop) -> QPixmap:
        return QPixmap.fromImage(convert_to_qimage(self._store.read_pixels(crop)))

    def _paint_crop(self, painter: QPainter, option: QStyleOptionViewItem, index: int) -> None:
        crop, rect = self.sheet.get_crop(index), option.rect
        painter.drawPixmap(rect, self._load_pixmap(crop))
        if self.is_deleted(crop):
            painter.fillRect(rect, QColor(0, 0, 0, 150))
            cross = rect.adjusted(22, 22, -22, -22)
            painter.setPen(QPen(QColor("#ff5449"), 4))
            painter.drawLine(cross.topLeft(), cross.bottomRight())
            painter.drawLine(cross.topRight(), cross.bottomLeft())
        else:
            for color, width in ((QColor(0, 0, 0, 170), 5), (QColor("white"), 3)):
                painter.setPen(QPen(color, width, c=Qt.PenCapStyle.RoundCap))
                painter.drawPoint(rect.center())
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setPen(QPen(QColor(HIGHLIGHT_COLOR), 3))
            painter.drawRect(rect.adjusted(2, 2, -2, -2))

    def _list_records(self) -> list[ImageRecord]:
        if self.scope_box.currentIndex():
            return list(filter(None, [self._get_queue_record()]))
        summaries = list(self._state.summaries.values())
        return [item.record for item in summaries if item.total_count and item.status is not Status.EXCLUDED]

    def _clear(self) -> None:
        self._task.cancel()
        self._show_sheet(self._store.create_sheet([]))
        self._task.submit(self._store.close)
        self._store, self._records, self._is_outdated = CropStore(), [], True
        self._load_pixmap.cache_clear()

    def _update_if_outdated(self) -> None:
        if self._is_outdated and self.isVisible() and self._state.is_loaded:
            self._crop_images()

    def _crop_images(self) -> None:
        store, records, results = self._store, self._list_records(), []

        def add_images() -> Iterator[FileError | None]:
            for record in records:
                try:
                    store.add_image(record)
                    yield None
                except FileError as error:
                    yield error

        def show_progress(batch: list[FileError | None]) -> None:
            results.extend(batch)
            self.status_label.setText(f"Cropping image {len(results):,} of {len(records):,}…")
            for error in filter(None, batch):
                self._state.error_reported.emit(str(error))

        self._show_sheet(store.create_sheet([]))
        self._records, self._current_objects, self._deleted_rows = records, {}, {}
        self._is_outdated = self._has_new_objects = False
        self._task.iterate(add_images(), show_progress, self._rank_crops)
        self.view.show_placeholder("")
        self._stop_button.show()
        show_progress([])

    def _rank_crops(self) -> None:
        self._task.cancel()
        self._stop_button.hide()
        self.status_label.setText("Sorting…")
        self._task.submit(partial(self._store.create_sheet, self._records), self._show_sheet)

    def _show_sheet(self, sheet: ContactSheet) -> None:
        self._full_sheet = sheet
        counts = Counter(map(self._state.labels.get_spelling, sheet.labels.tolist()))
        items = [(f"{label:.40} ({count:,})", label) for label, count in counts.most_common()]
        fill_combo_box(self.label_box, [(f"All labels ({len(sheet):,})", None), *items])
        hint = "Least typical first. Click a wrong one to delete it, and again to restore it."
        self.status_label.setText(hint if len(sheet) else "No objects.")
        self._stop_button.hide()
        self._apply_label_filter()

    def _apply_label_filter(self) -> None:
        label = self.label_box.currentData()
        self.sheet = self._full_sheet if label is None else self._full_sheet.select_label(label)
        self.grid.set_items(range(len(self.sheet)))
        self.grid.select_index(0)
        self._preview_timer.start()
        if not len(self.sheet):
            self.view.show_placeholder("")
        elif self.isVisible():
            self.grid.setFocus()

    def _track_edits(self, records: list[ImageRecord]) -> None:
        """Deleted objects keep their cells. New ones require a new sheet, which is made when the page is next shown."""
        for record in set(records).intersection(self._records):
            with suppress(FileError):  # The queue lists the image as unreadable.
                objects = record.read_annotation().counted_objects
                self._current_objects[record] = collect_references(objects.labels, objects.boxes)
                self._has_new_objects |= not self._current_objects[record] <= self._store.list_references(record)
        self.grid.repaint_items()

    def _preview_current_crop(self) -> None:
        if (index := self.grid.get_current_item()) is not None:
            crop = self.sheet.get_crop(index)
            self.view.show_image(crop.record, crop.reference.center)
            self.view.highlight_point(crop.reference.center)

    def _toggle_current_object(self) -> None:
        if (index := self.grid.get_current_item()) is None:
            return
        crop = self.sheet.get_crop(index)

        def delete_row(annotation: Annotation) -> Annotation:
            self._deleted_rows[crop] = annotation.objects[[crop.reference.find_row(annotation.objects)]]
            return delete_selection(annotation, crop.reference.select(annotation))

        def restore_row(annotation: Annotation) -> Annotation:
            if crop not in self._deleted_rows:
                raise EditError("this object was moved or deleted elsewhere")
            return add_objects(annotation, self._deleted_rows[crop])

        verb, edit = ("Restored", restore_row) if self.is_deleted(crop) else ("Deleted", delete_row)
        self._actions.edit_annotations(f"{verb} an object in {crop.record.image_path.name}", {crop.record: edit})
