import numpy as np
import pytest
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QColor

from maskcount.app.window.canvas.pyramid import view_qimage
from maskcount.app.window.theme import apply_theme
from maskcount.app.window.widgets.charts import Bar, BarChart, LineChart, MapChart, Series
from maskcount.app.window.widgets.grid import ItemGrid
from maskcount.app.window.widgets.table import Column, RowTable

COLOR = "#ff0000"


def show_widget(qtbot, widget):
    qtbot.addWidget(widget)
    widget.resize(400, 300)
    widget.show()
    qtbot.waitExposed(widget)
    return widget


def has_color(widget):
    image = widget.grab().toImage()
    columns, rows = range(0, image.width(), 2), range(0, image.height(), 2)
    return any(image.pixelColor(x, y) == QColor(COLOR) for x in columns for y in rows)


def test_table_sorts_numbers_in_names_and_keeps_the_current_row(qtbot):
    table = show_widget(qtbot, RowTable([Column("Name", str)]))
    table.set_rows(["Block 10", "block 2", "Block 1"])
    table.horizontalHeader().setSortIndicator(0, Qt.SortOrder.AscendingOrder)
    assert table.rows == ["Block 1", "block 2", "Block 10"]
    assert table.get_current_row() == "Block 10"


def test_right_aligned_column_keeps_its_distance_from_the_next(qtbot):
    apply_theme("light")
    columns = [Column("Images", len, "888", ","), Column("Checked", str)]
    table = show_widget(qtbot, RowTable(columns))
    table.set_rows(["Huge"])
    table.clearSelection()
    table.clearFocus()
    border = table.columnWidth(0)
    for widget in (table.horizontalHeader(), table.viewport()):
        image = widget.grab().toImage()
        text_columns = np.flatnonzero((view_qimage(image)[:, :, :3].max(axis=2) < 110).any(axis=0))
        assert text_columns[text_columns >= border].min() - text_columns[text_columns < border].max() >= 12


def test_grid_paints_only_visible_items_and_activates_the_clicked_one(qtbot):
    painted_items, activated_items = set(), []
    grid = ItemGrid(lambda _painter, _option, item: painted_items.add(item), QSize(90, 90))
    grid.item_activated.connect(activated_items.append)
    grid.set_items(range(10_000))
    show_widget(qtbot, grid).grab()
    for index, modifier in ((5, Qt.KeyboardModifier.NoModifier), (6, Qt.KeyboardModifier.ControlModifier)):
        position = grid.visualRect(grid.model().index(index)).center()
        qtbot.mouseClick(grid.viewport(), Qt.MouseButton.LeftButton, modifier, position)
    assert 6 < len(painted_items) < 30
    assert (activated_items, grid.get_selected_items()) == ([5], [5, 6])


@pytest.mark.parametrize(
    ("create_chart", "fill_chart"),
    [
        (BarChart, lambda chart: chart.set_bars([Bar("a", [(3, COLOR), (1, "#00f")], "4"), Bar("b", [])])),
        (lambda: BarChart(is_horizontal=True), lambda chart: chart.set_bars([Bar("a", [(3, COLOR)])])),
        (
            lambda: LineChart("Date", "Count", has_dates=True),
            lambda chart: chart.set_series([Series("<b>", [1e9, 1.1e9], [1, 2], COLOR, [0, 1], [2, 3])]),
        ),
        (MapChart, lambda chart: chart.set_points([(0, 0), (5, 2)], [COLOR] * 2, "ab")),
    ],
)
def test_chart_draws_its_data(qtbot, create_chart, fill_chart):
    chart = show_widget(qtbot, create_chart())
    assert not has_color(chart)
    fill_chart(chart)
    qtbot.waitUntil(lambda: has_color(chart))
