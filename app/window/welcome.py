"""The page that is shown while no directory is open."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget, QWidget

from .commands import Command
from .theme import create_label, load_icon
from .widgets.controls import create_button, create_link
from .widgets.layout import create_column, create_row


class WelcomePage(QWidget):
    def __init__(
        self, commands: Sequence[Command], show_counts: Callable[[], object], recent_commands: Sequence[Command]
    ) -> None:
        """`commands` become buttons, of which the first is the primary one."""
        super().__init__()
        logo = create_label()
        logo.setPixmap(load_icon("application").pixmap(72, 72))
        self.buttons = [create_button(item.title, item.callback, is_primary=item is commands[0]) for item in commands]
        for button in self.buttons:
            button.setMinimumHeight(38)
        counts_button = create_link("Only need the numbers? Count a directory of images", show_counts)
        counts_button.setStyleSheet("padding: 0")
        column = create_column(
            None,
            logo,
            create_label("MaskCount", "title"),
            create_label("Draw boxes around three objects, and it finds and counts the others."),
            8,
            create_row(*self.buttons),
            create_label("You can also drop a directory or an image on this window.", "muted"),
            counts_button,
            spacing=12,
        )
        if recent_commands:
            heading = create_label("Recent directories", "heading")
            column.addLayout(create_column(12, heading, self._create_recent_list(recent_commands)))
        column.addStretch(1)
        self.setLayout(create_row(None, column, None))

    def _create_recent_list(self, commands: Sequence[Command]) -> QListWidget:
        widget = QListWidget()
        widget.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        widget.setSpacing(3)
        widget.setCursor(Qt.CursorShape.PointingHandCursor)
        widget.addItems([command.title for command in commands])
        widget.setFixedHeight(len(commands) * (widget.sizeHintForRow(0) + 6) + 8)
        for signal in (widget.clicked, widget.activated):
            signal.connect(lambda index: commands[index.row()].callback())
        return widget
