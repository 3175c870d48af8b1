"""The File menu's Export Dataset and Import Dataset dialogs."""

from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QPushButton, QSpinBox, QWidget

from ....annotation.errors import FileError
from ....annotation.formats.exporting import export_dataset
from ....annotation.formats.importing import import_dataset
from ....annotation.formats.options import MIN_TILE_SIZE, SPLIT_NAMES, ExportFormat, ExportOptions, ImportFormat
from ....annotation.formats.transfer import TransferResult
from ..context import WindowContext
from .path_field import PathField
from .transfer_dialog import TransferDialog

_EXPORT_FORMATS: dict[str, tuple[str, str]] = {
    ExportFormat.LABELME: ("LabelMe", "Images with their annotation files, for labelme and X-AnyLabeling."),
    ExportFormat.FSC147: ("FSC-147", "Points, three exemplars and density maps, for counting models."),
    ExportFormat.COCO: ("COCO", "Boxes with center keypoints. Each point gets a box of estimated size."),
    ExportFormat.YOLO: ("YOLO", "Boxes for Ultralytics. Each point gets a box of estimated size."),
    ExportFormat.CVAT: ("CVAT", "Points and boxes as CVAT for images 1.1."),
    ExportFormat.CSV: ("CSV", "One row per object, for spreadsheets and scripts."),
}
_IMPORT_FORMATS: dict[str, tuple[str, str]] = {
    ImportFormat.COCO: ("COCO", "Choose the dataset's directory or one .json file."),
    ImportFormat.YOLO: ("YOLO", "Choose the dataset's directory or its .yaml file."),
    ImportFormat.CVAT: ("CVAT", "Choose an .xml file exported as CVAT for images 1.1, or its directory."),
    ImportFormat.FSC147: ("FSC-147", "Choose annotation_FSC147_384.json or its directory."),
    ImportFormat.DOTDOTGOOSE: ("DotDotGoose", "Choose a .pnt file or its directory."),
    ImportFormat.GWHD: ("Global Wheat", "Choose a .csv file of the 2020 or 2021 release, or its directory."),
}
_FORMATS_BY_SUFFIX = {
    ".yaml": ImportFormat.YOLO,
    ".xml": ImportFormat.CVAT,
    ".pnt": ImportFormat.DOTDOTGOOSE,
    ".csv": ImportFormat.GWHD,
}
_DEFAULT_TILE_SIZE = 768
_MAX_SPIN_VALUE = 2**31 - 1


class ExportDialog(TransferDialog):
    def __init__(self, context: WindowContext, parent: QWidget | None) -> None:
        super().__init__(context, parent, "Export", _EXPORT_FORMATS)
        self.source_field, self.output_field = PathField(), PathField("A new or empty directory")
        self.source_field.edit.setText(str(context.directory or ""))
        self.selection_box = QComboBox()
        self.selection_box.addItems(["Finished and approved", "Approved only"])
        self.assume_finished_box = QCheckBox("Take all files from other tools as finished")
        self.split_boxes = [
            QSpinBox(prefix=f"{name} ", maximum=100, value=int(weight))
            for name, weight in zip(SPLIT_NAMES, ExportOptions().split_weights, strict=True)
        ]
        self.seed_box = QSpinBox(prefix="seed ", maximum=_MAX_SPIN_VALUE, value=min(context.seed, _MAX_SPIN_VALUE))
        self.tile_box = QCheckBox("Cut into tiles of at most")
        self.tile_size_box = QSpinBox(suffix=" px", minimum=MIN_TILE_SIZE, maximum=20_000, value=_DEFAULT_TILE_SIZE)
        self._tile_row = _create_row(self.tile_box, self.tile_size_box)
        self.form.addRow("F&rom", self.source_field)
        self.form.addRow("&To", self.output_field)
        self.form.addRow("&Images", self.selection_box)
        self.form.addRow("", self.assume_finished_box)
        self.form.addRow("Split", _create_row(*self.split_boxes, self.seed_box))
        self.form.addRow("Tiles", self._tile_row)
        self._update_form()
        self.format_box.currentIndexChanged.connect(self._update_form)
        self.source_field.edit.textChanged.connect(self._update_form)
        self.start_button.clicked.connect(self._start_export)

    def _update_form(self) -> None:
        self.form.setRowVisible(self._tile_row, self.format_name == ExportFormat.FSC147)
        if source := self.source_field.get_path():
            self.output_field.suggest_path(source.parent / f"{source.name}-{self.format_name}")

    def _start_export(self) -> None:
        source, output, format_name = self.source_field.get_path(), self.output_field.get_path(), self.format_name
        weights = tuple(box.value() for box in self.split_boxes)
        if source is None or output is None or not any(weights):
            self.status_label.setText("Choose both directories, and at least one split above 0.")
            return
        has_tiles = format_name == ExportFormat.FSC147 and self.tile_box.isChecked()
        options = ExportOptions(
            approved_only=self.selection_box.currentIndex() == 1,
            assume_finished=self.assume_finished_box.isChecked(),
            split_weights=weights,
            seed=self.seed_box.value(),
            tile_size=self.tile_size_box.value() if has_tiles else None,
        )
        self.start_transfer(
            lambda on_progress, is_cancelled: export_dataset(
                source, format_name, output, options, on_progress=on_progress, is_cancelled=is_cancelled
            )
        )


class ImportDialog(TransferDialog):
    def __init__(self, context: WindowContext, parent: QWidget | None) -> None:
        super().__init__(context, parent, "Import", _IMPORT_FORMATS)
        self.source_field = PathField(accepts_files=True)
        self.image_field = PathField("Only if they are not with the dataset")
        self.output_field = PathField("Existing annotations are kept")
        self.open_button = QPushButton("Open Imported Images")
        self.open_button.hide()
        self._imported_directory = Path()
        self.form.addRow("&Dataset", self.source_field)
        self.form.addRow("&Images", self.image_field)
        self.form.addRow("&To", self.output_field)
        self.buttons.insertWidget(0, self.open_button)
        self.source_field.edit.textChanged.connect(self._suggest_values)
        self.start_button.clicked.connect(self._start_import)
        self.transfer_completed.connect(self._offer_directory)
        self.open_button.clicked.connect(self._open_directory)

    def _suggest_values(self) -> None:
        if source := self.source_field.get_path():
            if format_name := _FORMATS_BY_SUFFIX.get(source.suffix.lower()):
                self.format_box.setCurrentText(_IMPORT_FORMATS[format_name][0])
            self.output_field.suggest_path(source.parent / f"{source.stem}-imported")

    def _start_import(self) -> None:
        source, output, format_name = self.source_field.get_path(), self.output_field.get_path(), self.format_name
        if source is None or output is None:
            self.status_label.setText("Choose the dataset and the output directory.")
            return
        image_directory = self.image_field.get_path()
        self.open_button.hide()
        self.start_transfer(
            lambda on_progress, is_cancelled: import_dataset(
                source, format_name, output, image_directory, on_progress=on_progress, is_cancelled=is_cancelled
            )
        )

    def _offer_directory(self, result: TransferResult) -> None:
        self._imported_directory = result.output
        self.open_button.setVisible(bool(result.image_count or result.omissions))
        self.open_button.setFocus()

    def _open_directory(self) -> None:
        try:
            self.context.open_path(self._imported_directory)
        except FileError as error:
            self.status_label.setText(str(error))
        else:
            self.accept()


def show_export_dialog(context: WindowContext, parent: QWidget) -> ExportDialog:
    dialog = ExportDialog(context, parent)
    dialog.open()
    return dialog


def show_import_dialog(context: WindowContext, parent: QWidget) -> ImportDialog:
    dialog = ImportDialog(context, parent)
    dialog.open()
    return dialog


def _create_row(*widgets: QWidget) -> QHBoxLayout:
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget)
    row.addStretch()
    return row
