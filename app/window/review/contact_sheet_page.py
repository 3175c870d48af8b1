"""The crop of every counted object, least typical first. A click deletes an object or restores it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import override

from PySide6.QtCore import QSignalBlocker, QTimer
from PySide6.QtGui import QPixmap, QShowEvent
from PySide6.QtWidgets import QComboBox, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.model import Annotation, Status
from ....annotation.objects import Objects
from ....inference.review.contact_sheet import ContactSheet, Crop, CropStore
from ....inference.review.object_edits import ObjectReference, collect_references, delete_object
from ....inference.review.workflow import ReviewError
from ..canvas.pyramid import convert_to_qimage
from ..theme import create_label
from .crop_grid import CropGrid
from .history import ReviewHistory
from .image_view import ImageView
from .iteration import BackgroundIteration
from .state import ReviewState
from .widgets import KeyButton, create_column, create_row, set_split_layout

_PREVIEW_DELAY_MILLISECONDS = 120


class ContactSheetPage(QWidget):
    def __init__(
        self, state: ReviewState, history: ReviewHistory, get_queue_record: Callable[[], ImageRecord | None]
    ) -> None:
        super().__init__()
        self._state, self._history, self._get_queue_record = state, history, get_queue_record
        self._store = CropStore()
        self._full_sheet = self.sheet = self._store.create_sheet([])
        self._records: list[ImageRecord] = []
        self._is_outdated, self._has_new_objects = True, False
        self._current_objects: dict[ImageRecord, set[ObjectReference]] = {}
        """The objects of the images that were edited after the sheet was made."""
        self._deleted_rows: dict[Crop, Objects] = {}
        self._cropping = BackgroundIteration("review-crops", state.error_reported.emit)
        self._load_pixmap = lru_cache(maxsize=1000)(self._decode_pixmap)
        self.scope_box, self.label_box = QComboBox(), QComboBox()
        self.scope_box.addItems(["All images", "The queue's current image"])
        self.label_box.setMinimumWidth(170)
        self.status_label = create_label(role="muted", is_wrapped=True)
        self._stop_button = KeyButton("Show what is ready", self._rank_crops)
        self.grid = CropGrid(
            lambda index: self._load_pixmap(self.sheet.get_crop(index)),
            lambda index: self.is_deleted(self.sheet.get_crop(index)),
        )
        self.view = ImageView(state)
        controls = create_row(
            self.scope_box, self.label_box, self.status_label, self._stop_button, stretched=self.status_label
        )
        set_split_layout(
            self, {create_column(controls, self.grid, stretched=self.grid): 900, create_column(self.view): 490}
        )
        self.setFocusProxy(self.grid)
        self._preview_timer = QTimer(self, singleShot=True, interval=_PREVIEW_DELAY_MILLISECONDS)
        self._preview_timer.timeout.connect(self._preview_current_crop)
        self.grid.current_changed.connect(self._preview_timer.start)
        self.grid.current_activated.connect(self._toggle_current_object)
        self.view.annotation_changed.connect(self._highlight_focus_point)
        self.scope_box.currentIndexChanged.connect(self._crop_images)
        self.label_box.currentIndexChanged.connect(self._apply_label_filter)
        state.cleared.connect(self._clear)
        state.scan_finished.connect(self._update_if_outdated)
        state.summaries_changed.connect(self._track_edits)

    def is_deleted(self, crop: Crop) -> bool:
        return crop.record in self._current_objects and crop.reference not in self._current_objects[crop.record]

    def shut_down(self) -> None:
        self._preview_timer.stop()
        self._cropping.shut_down()
        self.view.shut_down()
        self.grid.set_cell_count(0)
        self._store.close()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._is_outdated |= self._has_new_objects or self._list_records() != self._records
        self._update_if_outdated()

    def _decode_pixmap(self, crop: Crop) -> QPixmap:
        return QPixmap.fromImage(convert_to_qimage(self._store.read_pixels(crop)))

    def _list_records(self) -> list[ImageRecord]:
        if self.scope_box.currentIndex():
            return list(filter(None, [self._get_queue_record()]))
        summaries = self._state.list_summaries()
        return [item.record for item in summaries if item.total_count and item.status is not Status.EXCLUDED]

    def _clear(self) -> None:
        self._cropping.cancel()
        self._show_sheet(self._store.create_sheet([]))
        self._cropping.executor.submit(self._store.close)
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
        self._cropping.start(add_images(), show_progress, self._rank_crops)
        self.view.show_placeholder("")
        self._stop_button.show()
        show_progress([])

    def _rank_crops(self) -> None:
        self._cropping.cancel()
        self._stop_button.hide()
        self.status_label.setText("Sorting…")
        self._cropping.executor.submit(partial(self._store.create_sheet, self._records), self._show_sheet)

    def _show_sheet(self, sheet: ContactSheet) -> None:
        self._full_sheet, selected_label = sheet, self.label_box.currentData()
        with QSignalBlocker(self.label_box):
            self.label_box.clear()
            self.label_box.addItem(f"All labels ({len(sheet):,})", None)
            for label, count in Counter(sheet.labels.tolist()).most_common():
                self.label_box.addItem(f"{label:.40} ({count:,})", label)
            self.label_box.setCurrentIndex(max(self.label_box.findData(selected_label), 0))
        hint = "Least typical first. Click a wrong one to delete it, and again to restore it."
        self.status_label.setText(hint if len(sheet) else "No objects.")
        self._stop_button.hide()
        self._apply_label_filter()

    def _apply_label_filter(self) -> None:
        label = self.label_box.currentData()
        self.sheet = self._full_sheet if label is None else self._full_sheet.select_label(label)
        self.grid.set_cell_count(len(self.sheet))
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
        self.grid.viewport().update()

    def _preview_current_crop(self) -> None:
        if len(self.sheet):
            crop = self.sheet.get_crop(self.grid.current_index)
            self.view.show_image(crop.record, crop.reference.center)
            self._highlight_focus_point()

    def _highlight_focus_point(self) -> None:
        if self.view.focus_point:
            self.view.set_highlights({"crop": self.view.create_ring(self.view.focus_point)})

    def _toggle_current_object(self) -> None:
        crop = self.sheet.get_crop(self.grid.current_index)

        def delete_row(annotation: Annotation) -> Annotation:
            self._deleted_rows[crop] = annotation.objects[[crop.reference.find_row(annotation.objects)]]
            return delete_object(annotation, crop.reference)

        def restore_row(annotation: Annotation) -> Annotation:
            if crop not in self._deleted_rows:
                raise ReviewError("this object was moved or deleted elsewhere")
            return replace(annotation, objects=Objects.concatenate([annotation.objects, self._deleted_rows[crop]]))

        verb, edit = ("Restored", restore_row) if self.is_deleted(crop) else ("Deleted", delete_row)
        self._history.edit_annotations(f"{verb} an object in {crop.record.image_path.name}", [(crop.record, edit)])
