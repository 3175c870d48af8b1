"""The page that is shown while no directory is open."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHBoxLayout, QListWidget, QListWidgetItem, QPushButton, QVBoxLayout, QWidget

from .theme import create_label, create_tool_button, load_icon


class WelcomePage(QWidget):
    directory_requested = Signal()
    file_requested = Signal()
    demo_requested = Signal()
    counts_requested = Signal()
    path_requested = Signal(object)

    def __init__(self, recent_directories: Sequence[Path]) -> None:
        super().__init__()
        column = QVBoxLayout()
        column.setSpacing(12)
        column.addStretch(2)
        logo = create_label()
        logo.setPixmap(load_icon("application").pixmap(72, 72))
        column.addWidget(logo)
        column.addWidget(create_label("MaskCount", "title"))
        column.addWidget(create_label("Draw boxes around three objects, and it finds and counts the others."))
        buttons = QHBoxLayout()
        self.demo_button = QPushButton("Try the demo")
        for button, signal in (
            (QPushButton("Open a directory…"), self.directory_requested),
            (QPushButton("Open an image…"), self.file_requested),
            (self.demo_button, self.demo_requested),
        ):
            button.setMinimumHeight(38)
            button.setProperty("role", "" if buttons.count() else "primary")
            button.clicked.connect(signal)
            buttons.addWidget(button)
        column.addSpacing(8)
        column.addLayout(buttons)
        column.addWidget(create_label("You can also drop a directory or an image on this window.", "muted"))
        counts_button = create_tool_button()
        counts_button.setText("Only need the numbers? Count a directory of images")
        counts_button.setProperty("role", "link")
        counts_button.setStyleSheet("padding: 0")
        counts_button.clicked.connect(self.counts_requested)
        column.addWidget(counts_button)
        if recent_directories:
            column.addSpacing(12)
            column.addWidget(create_label("Recent directories", "heading"))
            column.addWidget(self._create_recent_list(recent_directories))
        column.addStretch(3)
        layout = QHBoxLayout(self)
        layout.addStretch()
        layout.addLayout(column)
        layout.addStretch()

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
