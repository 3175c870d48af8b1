"""The File menu's Export Dataset dialog, with a preview that follows its settings."""

from functools import partial
from typing import Any, override

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtWidgets import QCheckBox, QSpinBox, QStyleOptionViewItem, QWidget

from ....annotation.formats.options import MIN_TILE_SIZE, SPLIT_NAMES, ExportFormat, ExportOptions
from ....annotation.formats.preview import CROP_SIDE, ExportPreview, LabelTotal, PreviewCrop
from ...exporting import export_dataset, preview_export
from ..context import WindowContext
from ..tasks import WindowTimer
from ..widgets.controls import create_combo_box
from ..widgets.grid import ItemGrid
from ..widgets.layout import create_row
from ..widgets.table import Column, RowTable
from .box_fitter import WorkerBoxFitter
from .path_field import PathField
from .transfer_dialog import TransferDialog

_FORMATS: dict[str, tuple[str, str]] = {
    ExportFormat.LABELME: ("LabelMe", "Images with their annotation files, for labelme and X-AnyLabeling."),
    ExportFormat.YOLO: ("YOLO", "A box per object, for Ultralytics."),
    ExportFormat.COCO: ("COCO", "A box and a center keypoint per object."),
    ExportFormat.CVAT: ("CVAT", "A box per object, or a point where none is known, as a CVAT project."),
    ExportFormat.FSC147: ("FSC-147", "Points, three exemplars and density maps, for counting models."),
    ExportFormat.CSV: ("CSV", "One row per object with its box and size, for spreadsheets and scripts."),
    ExportFormat.GEOJSON: ("GeoJSON", "The objects of orthomosaics as points on a map, for QGIS."),
}
_COLUMNS: list[Column[LabelTotal]] = [
    Column("Split", lambda total: total.split, "train"),
    Column("Label", lambda total: total.label),
    Column("Images", lambda total: total.image_count, "10,000", ","),
    Column("Objects", lambda total: total.object_count, "1,000,000", ","),
]
_DEFAULT_TILE_SIZE = 768
_MAX_SPIN_VALUE = 2**31 - 1
_PREVIEW_DELAY_MILLISECONDS = 400
_DISPLAYED_CROP_SIDE = 88


class ExportDialog(TransferDialog):
    def __init__(self, context: WindowContext, parent: QWidget | None) -> None:
        super().__init__(context, parent, "Export", _FORMATS)
        self._fitter = WorkerBoxFitter(context.worker, self.task.is_cancelled)
        self._preview_timer = WindowTimer(self, _PREVIEW_DELAY_MILLISECONDS, self._start_preview)
        self.source_field = PathField()
        self.source_field.edit.setText(str(context.directory_state.path or ""))
        self.output_field = PathField("A new or empty directory")
        self.selection_box = create_combo_box("Images", [("Finished and approved", False), ("Approved only", True)])
        self.assume_finished_box = QCheckBox("Take all files from other tools as finished")
        self.fit_box = QCheckBox("Let the model give a box to each point that has none")
        self.fit_box.setEnabled(context.directory_state.path is not None)  # The open directory chooses the model.
        self.split_boxes = [
            QSpinBox(prefix=f"{name} ", maximum=100, value=int(weight))
            for name, weight in zip(SPLIT_NAMES, ExportOptions().split_weights, strict=True)
        ]
        self.seed_box = QSpinBox(prefix="seed ", maximum=_MAX_SPIN_VALUE, value=min(context.seed, _MAX_SPIN_VALUE))
        self.tile_box = QCheckBox("Cut into tiles of at most")
        self.tile_size_box = QSpinBox(suffix=" px", minimum=MIN_TILE_SIZE, maximum=20_000, value=_DEFAULT_TILE_SIZE)
        self._split_row = create_row(*self.split_boxes, self.seed_box, None)
        self._tile_row = create_row(self.tile_box, self.tile_size_box, None)
        self.form.addRow("F&rom", self.source_field)
        self.form.addRow("&Output", self.output_field)
        self.form.addRow("Images", create_row(self.selection_box, self.assume_finished_box, None))
        self.form.addRow("&Boxes", self.fit_box)
        self.form.addRow("Split", self._split_row)
        self.form.addRow("Tiles", self._tile_row)

        self.total_table = RowTable(_COLUMNS, has_shortcuts=False)
        self.total_table.setFixedWidth(350)
        cell_size = QSize(_DISPLAYED_CROP_SIDE, _DISPLAYED_CROP_SIDE + 2 * self.fontMetrics().height())
        self.crop_grid = ItemGrid(_paint_crop, cell_size, get_text=_describe_crop)
        self.crop_grid.setAccessibleName("Sample crops")
        self.column.insertLayout(2, create_row(self.total_table, self.crop_grid, stretched=self.crop_grid), 3)
        self.resize(980, 760)

        self.finished.connect(self._preview_timer.stop)
        self.source_field.edit.textChanged.connect(self._update_form)
        for combo_box in (self.format_box, self.selection_box):
            combo_box.currentIndexChanged.connect(self._update_form)
        for check_box in (self.assume_finished_box, self.fit_box):
            check_box.toggled.connect(self._update_form)
        for spin_box in (*self.split_boxes, self.seed_box):
            spin_box.valueChanged.connect(self._update_form)
        context.directory_state.flush_edits()
        self._update_form()

    @override
    def start(self) -> None:
        self._preview_timer.stop()
        if (output := self.output_field.get_path()) is None:
            self.progress.show_text("Choose the output directory.")
        elif arguments := self._read_arguments():
            self.start_transfer(lambda on_progress: export_dataset(output=output, on_progress=on_progress, **arguments))

    def _read_arguments(self) -> dict[str, Any] | None:
        """Return the arguments that the export and its preview share, or None after saying what is missing."""
        source, weights = self.source_field.get_path(), tuple(box.value() for box in self.split_boxes)
        if source is None or not any(weights):
            self.progress.show_text("Choose the directory to export, and at least one split above 0.")
            return None
        has_tiles = self.format_name == ExportFormat.FSC147 and self.tile_box.isChecked()
        options = ExportOptions(
            approved_only=self.selection_box.currentData(),
            assume_finished=self.assume_finished_box.isChecked(),
            split_weights=weights,
            seed=self.seed_box.value(),
            tile_size=self.tile_size_box.value() if has_tiles else None,
        )
        return {
            "directory": source,
            "dataset_format": self.format_name,
            "options": options,
            "fit_boxes": self._fitter.fit_boxes if self.fit_box.isChecked() else None,
            "is_cancelled": self.task.is_cancelled,
        }

    def _update_form(self) -> None:
        self.form.setRowVisible(self._tile_row, self.format_name == ExportFormat.FSC147)
        self.form.setRowVisible(self._split_row, self.format_name != ExportFormat.GEOJSON)
        if source := self.source_field.get_path():
            self.output_field.suggest_path(source.parent / f"{source.name}-{self.format_name}")
        self.task.cancel()
        self.total_table.set_rows([])
        self.crop_grid.set_items([])
        self.report.clear()
        self.progress.show_progress("Preparing the preview…")
        self._preview_timer.start()

    def _start_preview(self) -> None:
        if arguments := self._read_arguments():
            self.task.start(
                lambda on_progress: preview_export(on_progress=on_progress, **arguments),
                partial(self.progress.show_progress, "Preparing the preview…"),
                self._show_preview,
                self.progress.show_text,
            )

    def _show_preview(self, preview: ExportPreview) -> None:
        result = preview.result
        self.progress.show_text(
            f"Preview: {result.describe_amounts()}." if result.image_count else "Nothing to export."
        )
        self.total_table.set_rows(preview.totals)
        self.crop_grid.set_items(preview.crops)
        self.show_report(result)


def _describe_crop(crop: PreviewCrop) -> str:
    return f"{crop.label} in {crop.image_name}, with a box that is {crop.box_source}"


def _paint_crop(painter: QPainter, option: QStyleOptionViewItem, crop: PreviewCrop) -> None:
    image = QImage(crop.pixels.data, CROP_SIDE, CROP_SIDE, 3 * CROP_SIDE, QImage.Format.Format_RGB888)
    painter.drawImage(QRect(option.rect.topLeft(), QSize(_DISPLAYED_CROP_SIDE, _DISPLAYED_CROP_SIDE)), image)
    label = option.fontMetrics.elidedText(crop.label, Qt.TextElideMode.ElideRight, _DISPLAYED_CROP_SIDE)
    painter.setPen(option.palette.text().color())
    caption_rect = option.rect.adjusted(0, _DISPLAYED_CROP_SIDE, 0, 0)
    painter.drawText(caption_rect, Qt.AlignmentFlag.AlignHCenter, f"{label}\n{crop.box_source}")
