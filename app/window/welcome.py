"""The page that is shown while no directory is open."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from .theme import create_label, create_tool_button, load_icon
from .widgets.controls import create_button
from .widgets.layout import create_column, create_row


class WelcomePage(QWidget):
    directory_requested = Signal()
    file_requested = Signal()
    demo_requested = Signal()
    counts_requested = Signal()
    path_requested = Signal(object)

    def __init__(self, recent_directories: Sequence[Path]) -> None:
        super().__init__()
        logo = create_label()
        logo.setPixmap(load_icon("application").pixmap(72, 72))
        self.demo_button = create_button("Try the demo", self.demo_requested.emit)
        buttons = (
            create_button("Open a directory…", self.directory_requested.emit, is_primary=True),
            create_button("Open an image…", self.file_requested.emit),
            self.demo_button,
        )
        for button in buttons:
            button.setMinimumHeight(38)
        counts_button = create_tool_button()
        counts_button.setText("Only need the numbers? Count a directory of images")
        counts_button.setProperty("role", "link")
        counts_button.setStyleSheet("padding: 0")
        counts_button.clicked.connect(self.counts_requested)
        column = create_column(
            None,
            logo,
            create_label("MaskCount", "title"),
            create_label("Draw boxes around three objects, and it finds and counts the others."),
            8,
            create_row(*buttons),
            create_label("You can also drop a directory or an image on this window.", "muted"),
            counts_button,
        )
        column.setSpacing(12)
        if recent_directories:
            heading = create_label("Recent directories", "heading")
            column.addLayout(create_column(12, heading, self._create_recent_list(recent_directories)))
        column.addStretch(1)
        self.setLayout(create_row(None, column, None))

    def _create_recent_list(self, directories: Sequence[Path]) -> QListWidget:
        widget = QListWidget()
        widget.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        widget.setSpacing(3)
        widget.setCursor(Qt.CursorShape.PointingHandCursor)
        widget.addItems([str(directory) for directory in directories])
        widget.setFixedHeight(len(directories) * (widget.sizeHintForRow(0) + 6) + 8)

        def request_path(item: QListWidgetItem) -> None:
            self.path_requested.emit(Path(item.text()))

        widget.itemClicked.connect(request_path)
        widget.itemActivated.connect(request_path)
        return widget
