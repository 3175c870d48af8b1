from dataclasses import replace

from PySide6.QtCore import Qt

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.project import read_project, update_project


def test_findings_are_fixed_dismissed_and_undone_by_key(
    workspace, context, directory, fakes, open_directory, press_key, wait_until
):
    record = fakes.write_image(directory, "a", fakes.create_annotation([*fakes.CENTERS[3:-1], (41, 91), (80, 215)]))
    page, editor_requests = workspace.findings_page, []
    context.editor_requested.connect(lambda *request: editor_requests.append(request))
    open_directory(page)
    assert [finding.kind for finding in page.table.rows] == ["duplicate"]
    press_key("M")
    wait_until(lambda: len(page.table.rows) == 3 and page.fix_button.isEnabled() and not page.store.is_model_running)
    findings = list(page.table.rows)
    page.table.select_index(0)
    x1, y1, x2, y2 = page.view.canvas.viewport.box
    assert x1 < findings[0].point[0] < x2 < x1 + 300 and y1 < findings[0].point[1] < y2
    press_key("E")
    assert editor_requests == [(record, findings[0].point)]
    press_key("N")
    assert page.table.rows == findings[1:]
    press_key("Ctrl+Z")
    assert page.table.get_current_row() == findings[0]
    for _ in findings:
        press_key("Return")
    assert page.table.rows == []
    assert sorted(record.read_annotation().objects.centers.tolist()) == sorted(fakes.CENTERS.tolist())


def test_selected_findings_are_one_undo_step(workspace, directory, fakes, open_directory, press_key, wait_until):
    labels = dict(zip("abcd", ["berry", "berry", "Berry", "BERRY"], strict=True))
    records = [fakes.write_image(directory, name, fakes.create_annotation(label=labels[name])) for name in labels]
    page = workspace.findings_page
    open_directory(page)
    wait_until(page.fix_button.isEnabled)
    page.table.selectAll()
    press_key("Return")
    assert [record.read_annotation().counts for record in records] == [{"berry": 12}] * 4
    press_key("Ctrl+Z")
    assert [record.read_annotation().counts for record in records] == [{label: 12} for label in labels.values()]


def test_duplicate_image_is_found_in_the_background(workspace, directory, fakes, open_directory, press_key, wait_until):
    original, copy = (fakes.write_image(directory, name, seed=1) for name in "ab")
    page = workspace.findings_page
    open_directory(page)
    wait_until(page.fix_button.isEnabled)
    press_key("O")
    assert page.view.record == original
    press_key("O")
    wait_until(page.fix_button.isEnabled)
    press_key("Return")
    assert copy.read_annotation().status == "excluded"


def test_click_on_the_contact_sheet_deletes_and_restores(
    qtbot, workspace, directory, fakes, open_directory, press_key, wait_until
):
    record = fakes.write_image(directory, "a", fakes.create_annotation([*fakes.CENTERS[3:], (80, 215)]))
    page = workspace.contact_sheet_page
    open_directory(page)
    wait_until(lambda: len(page.sheet) == 13)
    qtbot.mouseClick(page.grid.viewport(), Qt.MouseButton.LeftButton, pos=page.grid.get_cell_rect(0).center())
    assert record.read_annotation().objects == fakes.create_annotation().objects
    assert page.is_deleted(page.sheet.get_crop(0))
    page.grid.repaint()
    press_key("Del")
    assert record.read_annotation().counts == {"berry": 13}
    press_key("Ctrl+Z")
    assert page.is_deleted(page.sheet.get_crop(0))
    workspace.show_page(workspace.queue_page)
    workspace.history.edit_annotations("", [(record, lambda _: fakes.create_annotation(fakes.CENTERS[3:] + 1))])
    workspace.show_page(page)
    wait_until(lambda: len(page.sheet) == 12)


def test_comparison_lists_the_worst_image_first(
    workspace, directory, tmp_path, fakes, open_directory, press_key, wait_until
):
    for name, points in {"a": fakes.CENTERS[3:], "b": fakes.CENTERS[3:-2]}.items():
        fakes.write_image(directory, name, fakes.create_annotation(points))
        fakes.write_image(tmp_path / "other", name, fakes.create_annotation())
    page = workspace.compare_page
    open_directory(page)
    for start_comparison in (lambda: page.compare_with_directory(tmp_path / "other"), page.compare_with_model):
        start_comparison()
        wait_until(lambda: not page.is_running)
        assert [row.count_difference for row in page.table.rows] == [2, 0]
        assert "recall 1.000" in page.summary_label.text()
    page.table.select_index(0)
    press_key("N")
    assert page.view.focus_point == (200, 150)


def test_statistics_follow_edits(workspace, context, directory, fakes, open_directory):
    record = fakes.write_image(directory, "a", fakes.create_annotation())
    page = workspace.statistics_page
    open_directory(page)
    assert (page.value_labels["Objects"].text(), page.histogram.counts["10–24"]) == ("12", 1)
    record.write_annotation(fakes.create_annotation([]))
    context.reload_annotation(record)
    assert (page.value_labels["Objects"].text(), page.histogram.counts["0–9"]) == ("3", 1)
    assert not page.grab().isNull()


def test_settings_are_saved_on_leaving_and_undone(qtbot, workspace, directory, fakes, open_directory, press_key):
    fakes.write_image(directory, "a")
    page = workspace.project_page
    open_directory(page)
    page.labels_field.setFocus()
    qtbot.keyClicks(page.labels_field, "stage 1")
    page.rounds_box.setCurrentIndex(0)
    workspace.show_page(workspace.queue_page)
    assert (read_project(directory).labels, read_project(directory).review_round_count) == (("stage 1",), 1)
    press_key("Ctrl+Z")
    assert (read_project(directory).labels, page.labels_field.toPlainText()) == ((), "")


def test_conflicting_guidelines_are_replaced_only_by_a_second_save(workspace, directory, fakes, open_directory):
    fakes.write_image(directory, "a")
    page = workspace.project_page
    open_directory(page)
    page.guidelines_field.setPlainText("Anna's")
    update_project(directory, lambda project: replace(project, guidelines="Ben's"))
    page.save_button.click()
    workspace.show_page(workspace.queue_page)
    assert (read_project(directory).guidelines, page.guidelines_field.toPlainText()) == ("Ben's", "Anna's")
    page.save_button.click()
    assert read_project(directory).guidelines == "Anna's"


def test_qualified_annotator_receives_images(workspace, directory, tmp_path, fakes, open_directory, wait_until):
    fakes.write_image(directory, "a", fakes.create_annotation())
    fakes.write_image(directory, "b")
    panel = workspace.project_page.team_panel
    open_directory(workspace.project_page)
    panel.candidate_field.setText("li")
    panel.create_test(tmp_path)
    wait_until(panel.test_label.text)
    [test_directory] = tmp_path.glob("qualification-li-*")
    find_image_records(test_directory)[0].write_annotation(fakes.create_annotation())
    panel.grade_test(test_directory)
    wait_until(workspace.compare_page.isVisible)
    assert [row.is_passed for row in panel.results_table.rows] == [True]
    panel.distribute_button.click()
    assert read_project(directory).assignments == {"b.png": "li"}
