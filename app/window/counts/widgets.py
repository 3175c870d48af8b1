"""Small widgets that the Counts workspace and its dialogs share."""

from collections.abc import Callable, Sequence

from PySide6.QtWidgets import QComboBox, QDialog, QPushButton, QWidget


def create_button(text: str, on_click: Callable[[], object], *, is_primary: bool = False) -> QPushButton:
    """In a dialog, Enter presses only the primary button."""
    button = QPushButton(text, autoDefault=False)
    button.clicked.connect(on_click)
    if is_primary:
        button.setProperty("role", "primary")
        button.setDefault(True)
    return button


def create_combo_box(accessible_name: str) -> QComboBox:
    combo_box = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
    combo_box.setAccessibleName(accessible_name)
    combo_box.setMaximumWidth(280)
    return combo_box


def fill_combo_box(combo_box: QComboBox, items: Sequence[tuple[str, object]]) -> None:
    """Replace the (text, data) items without a signal, keeping the selected data if it is still there."""
    selected = combo_box.currentData()
    if [data for _, data in items] == [combo_box.itemData(index) for index in range(combo_box.count())]:
        for index, (text, _) in enumerate(items):
            combo_box.setItemText(index, text)
        return
    combo_box.blockSignals(True)
    combo_box.clear()
    for text, data in items:
        combo_box.addItem(text, data)
    combo_box.setCurrentIndex(max(combo_box.findData(selected), 0))
    combo_box.blockSignals(False)


def resize_dialog(dialog: QDialog, parent: QWidget) -> None:
    """Make `dialog` almost as large as the window of `parent`."""
    dialog.resize(parent.window().size() * 0.9)
