"""The File menu's Import Dataset dialog."""

from contextlib import suppress
from pathlib import Path
from typing import override

from PySide6.QtWidgets import QWidget

from ....annotation.errors import FileError
from ....annotation.formats.importing import guess_import_format, import_dataset
from ....annotation.formats.options import ImportFormat
from ....annotation.formats.transfer import TransferResult
from ..context import WindowContext
from ..widgets.controls import create_button
from .path_field import PathField
from .transfer_dialog import TransferDialog

_FORMATS: dict[str, tuple[str, str]] = {
    ImportFormat.COCO: ("COCO", "Choose the dataset's directory or one .json file."),
    ImportFormat.YOLO: ("YOLO", "Choose the dataset's directory or its .yaml file."),
    ImportFormat.CVAT: ("CVAT", "Choose an .xml file exported as CVAT for images 1.1, or its directory."),
    ImportFormat.VOC: ("Pascal VOC", "Choose the directory that holds the .xml files, as labelImg saves them."),
    ImportFormat.LABEL_STUDIO: ("Label Studio", "Choose a JSON or JSON-MIN export, and the images' directory."),
    ImportFormat.CSV: ("CSV", "Choose a table with the columns image, x, y and optionally label, or its directory."),
    ImportFormat.CELL_COUNTER: ("ImageJ Cell Counter", "Choose a marker file (.xml) or its directory."),
    ImportFormat.DOTDOTGOOSE: ("DotDotGoose", "Choose a .pnt file or its directory."),
    ImportFormat.FSC147: ("FSC-147", "Choose annotation_FSC147_384.json or its directory."),
    ImportFormat.GWHD: ("Global Wheat", "Choose a .csv file of the 2020 or 2021 release, or its directory."),
}


class ImportDialog(TransferDialog):
    def __init__(self, context: WindowContext, parent: QWidget | None) -> None:
        super().__init__(context, parent, "Import", _FORMATS)
        self.source_field = PathField(accepts_files=True)
        self.image_field = PathField("Only if they are not with the dataset")
        self.output_field = PathField("Existing annotations are kept")
        self.open_button = create_button("Open Imported Images", self._open_directory)
        self.open_button.hide()
        self._imported_directory = Path()
        self.form.addRow("&Dataset", self.source_field)
        self.form.addRow("&Images", self.image_field)
        self.form.addRow("&Output", self.output_field)
        self.buttons.insertWidget(0, self.open_button)
        self.report.setPlaceholderText("What could not be imported is listed here.")
        self.source_field.edit.textChanged.connect(self._suggest_values)
        self.transfer_completed.connect(self._offer_directory)

    @override
    def start(self) -> None:
        source, output, format_name = self.source_field.get_path(), self.output_field.get_path(), self.format_name
        if source is None or output is None:
            self.progress.show_text("Choose the dataset and the output directory.")
            return
        image_directory = self.image_field.get_path()
        self.open_button.hide()
        self.report.clear()
        self.start_transfer(
            lambda on_progress: import_dataset(
                source,
                format_name,
                output,
                image_directory,
                on_progress=on_progress,
                is_cancelled=self.task.is_cancelled,
            )
        )

    def _suggest_values(self) -> None:
        if source := self.source_field.get_path():
            with suppress(FileError):  # The path may be half typed.
                if format_name := guess_import_format(source):
                    self.format_box.setCurrentText(_FORMATS[format_name][0])
            dataset = source.parent if source.stem in ("data", "annotations") else source  # These name no dataset.
            self.output_field.suggest_path(dataset.parent / f"{dataset.stem}-imported")

    def _offer_directory(self, result: TransferResult) -> None:
        self._imported_directory = result.output
        self.open_button.setVisible(bool(result.image_count or result.omissions))
        self.open_button.setFocus()

    def _open_directory(self) -> None:
        try:
            self.context.directory_state.open_path(self._imported_directory)
        except FileError as error:
            self.progress.show_text(str(error))
        else:
            self.accept()
