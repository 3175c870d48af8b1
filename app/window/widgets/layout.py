"""Rows, columns, forms and panels."""

from collections.abc import Mapping

from PySide6.QtWidgets import (
    QBoxLayout,
    QFormLayout,
    QHBoxLayout,
    QLayout,
    QScrollArea,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

type LayoutItem = QWidget | QLayout | int | None
"""An integer is a fixed space in pixels, and None is a stretchable space."""

_INHERITED_SPACING = -1


def _fill_layout[T: QBoxLayout](layout: T, items: tuple[LayoutItem, ...], stretched: LayoutItem, spacing: int) -> T:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for item in items:
        match item:
            case None:
                layout.addStretch(1)
            case int():
                layout.addSpacing(item)
            case QLayout():
                layout.addLayout(item, int(item is stretched))
            case _:
                layout.addWidget(item, int(item is stretched))
    return layout


def create_row(*items: LayoutItem, stretched: LayoutItem = None, spacing: int = _INHERITED_SPACING) -> QHBoxLayout:
    return _fill_layout(QHBoxLayout(), items, stretched, spacing)


def create_column(*items: LayoutItem, stretched: LayoutItem = None, spacing: int = _INHERITED_SPACING) -> QVBoxLayout:
    return _fill_layout(QVBoxLayout(), items, stretched, spacing)


def create_form(rows: Mapping[str, QWidget | QLayout]) -> QFormLayout:
    form = QFormLayout()
    form.setContentsMargins(0, 0, 0, 0)
    for title, field in rows.items():
        form.addRow(title, field)
    return form


def set_panel_layout(widget: QWidget, layout: QLayout, margin: int = 10) -> None:
    layout.setContentsMargins(margin, margin, margin, margin)
    widget.setLayout(layout)


def create_panel(layout: QLayout, margin: int = 8) -> QWidget:
    panel = QWidget()
    set_panel_layout(panel, layout, margin)
    return panel


def set_split_layout(page: QWidget, panels: Mapping[QLayout, int]) -> None:
    """Lay out `page` as resizable panels with the given initial widths. The widest takes further space."""
    splitter = QSplitter(childrenCollapsible=False)
    for index, (layout, width) in enumerate(panels.items()):
        splitter.addWidget(create_panel(layout))
        splitter.setStretchFactor(index, int(width == max(panels.values())))
    splitter.setSizes(list(panels.values()))
    page.setLayout(create_column(splitter))


def create_scroll_area(layout: QLayout, margin: int = 8) -> QScrollArea:
    scroll_area = QScrollArea(widgetResizable=True)
    scroll_area.setFrameShape(QScrollArea.Shape.NoFrame)
    scroll_area.setWidget(create_panel(layout, margin))
    return scroll_area
