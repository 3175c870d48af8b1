from dataclasses import replace

from PySide6.QtCore import Qt

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.project import read_project, update_project


def test_findings_are_fixed_dismissed_and_undone_by_key(
    workspace, context, directory, fakes, open_directory, press_key, wait_until
):
    record = fakes.write_image(directory, "a", fakes.create_annotation([*fakes.CENTERS[3:-1], (41, 91), (80, 215)]))
    page = workspace.findings_page
    open_directory(page)
    assert [finding.kind for finding in page.table.rows] == ["duplicate"]
    press_key("M")
    wait_until(
        lambda: len(page.table.rows) == 3 and page.fix_button.isEnabled() and not page.store.model_task.is_running
    )
    findings = list(page.table.rows)
    page.table.select_index(0)
    x1, y1, x2, y2 = page.view.canvas.viewport.box
    assert x1 < findings[0].point[0] < x2 < x1 + 300 and y1 < findings[0].point[1] < y2
    press_key("N")
    assert page.table.rows == findings[1:]
    press_key("Ctrl+Z")
    assert page.table.get_current_row() == findings[0]
    for _ in findings:
        press_key("Return")
    assert page.table.rows == []
    assert sorted(record.read_annotation().objects.centers.tolist()) == sorted(fakes.CENTERS.tolist())


def test_selected_findings_are_one_undo_step(workspace, directory, fakes, open_directory, press_key, wait_until):
    labels = dict(zip("abcd", ["berry", "berry", "Berry", "bery"], strict=True))
    records = [fakes.write_image(directory, name, fakes.create_annotation(label=labels[name])) for name in labels]
    page = workspace.findings_page
    open_directory(page)
    wait_until(page.fix_button.isEnabled)
    page.table.selectAll()
    press_key("Return")
    assert [record.read_annotation().counts for record in records] == [{"berry": 12}] * 4
    press_key("Ctrl+Z")
    assert [record.read_annotation().counts for record in records] == [{label: 12} for label in labels.values()]


def test_queue_shows_the_findings_of_the_model(workspace, directory, fakes, open_directory, press_key, wait_until):
    fakes.write_image(directory, "a", fakes.create_annotation([*fakes.CENTERS[3:], (41, 91)]))
    record = fakes.write_image(directory, "b", fakes.create_annotation(fakes.CENTERS[3:-1]))
    page = workspace.findings_page
    open_directory(page)
    page.kind_box.setCurrentIndex(page.kind_box.findData("duplicate"))
    press_key("M")
    wait_until(lambda: record in workspace.store.findings)
    press_key("1")
    press_key("D")
    wait_until(lambda: workspace.queue_page.view.annotation and workspace.queue_page.view.record == record)
    assert workspace.queue_page.findings_button.text() == "Show 1 probable error  (G)"
    press_key("G")
    assert (page.table.get_current_row().record, page.table.get_current_row().kind) == (record, "missing")


def test_findings_stay_grouped_and_the_selection_skips_none(
    workspace, directory, fakes, open_directory, press_key, wait_until
):
    for name, offsets in {"a": (0, 3, 4), "b": (1, 2)}.items():
        duplicates = [(x + offset, y) for (x, y), offset in zip(fakes.CENTERS[3:], offsets, strict=False)]
        fakes.write_image(directory, name, fakes.create_annotation([*fakes.CENTERS[3:], *duplicates]))
    page = workspace.findings_page
    open_directory(page)
    wait_until(page.fix_button.isEnabled)
    findings = list(page.table.rows)
    assert [finding.record.image_path.stem for finding in findings] == list("aaabb")
    page.name_field.setText("B.png")
    assert page.table.rows == findings[3:]
    page.name_field.clear()
    wait_until(page.fix_button.isEnabled)
    page.table.setFocus()
    press_key("Shift+Down")
    assert len(page.view.canvas._levels[2]["findings"].points) == 2
    press_key("Return")
    assert (page.table.rows, page.table.get_current_row()) == (findings[2:], findings[2])


def test_keys_merge_two_annotations(workspace, directory, tmp_path, fakes, open_directory, press_key, wait_until):
    records = [fakes.write_image(directory, name, fakes.create_annotation(fakes.CENTERS[3:-1])) for name in "ab"]
    other = fakes.create_annotation(fakes.CENTERS[4:])
    other = replace(other, objects=other.objects.assign([3], labels="leaf"))
    for name, annotation in {"a": other, "b": fakes.create_annotation()}.items():
        fakes.write_image(tmp_path / "other", name, annotation)
    page = workspace.compare_page
    open_directory(page)
    page.compare_with_directory(tmp_path / "other")
    wait_until(lambda: page.merge_view.disagreements)
    assert [finding.kind for finding in page.merge_view.disagreements] == ["spurious", "wrong_label", "missing"]
    for key in ("B", "B", "Ctrl+Z", "A", "B", "B"):  # The first key only shows the first disagreement.
        press_key(key)
    assert records[0].read_annotation().counts == {"berry": 11, "leaf": 1}
    wait_until(lambda: page.merge_view.disagreements)
    press_key("Shift+B")
    assert records[1].read_annotation().counts == {"berry": 12}
    page.compare_with_directory(tmp_path / "other")
    wait_until(lambda: not page.is_running)
    assert [row.open_count for row in page.table.rows] == [0, 0]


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
    qtbot.mouseClick(
        page.grid.viewport(), Qt.MouseButton.LeftButton, pos=page.grid.visualRect(page.grid.currentIndex()).center()
    )
    assert record.read_annotation().objects == fakes.create_annotation().objects
    assert page.is_deleted(page.sheet.get_crop(0))
    page.grid.repaint()
    press_key("Del")
    assert record.read_annotation().counts == {"berry": 13}
    press_key("Ctrl+Z")
    assert page.is_deleted(page.sheet.get_crop(0))
    workspace.show_page(workspace.queue_page)
    workspace.review_actions.edit_annotations("", {record: lambda _: fakes.create_annotation(fakes.CENTERS[3:] + 1)})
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
    wait_until(lambda: page.merge_view.disagreements)
    press_key("N")
    assert page.merge_view.view.focus_point == (200, 150)


def test_statistics_follow_edits(workspace, context, directory, fakes, open_directory):
    record = fakes.write_image(directory, "a", fakes.create_annotation())
    page = workspace.statistics_page
    open_directory(page)
    assert (page.value_labels["Objects"].text(), page.histogram.bars[1].caption) == ("12", "1 (100%)")
    record.write_annotation(fakes.create_annotation([]))
    context.directory_state.announce_annotations([record])
    assert (page.value_labels["Objects"].text(), page.histogram.bars[0].caption) == ("3", "1 (100%)")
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
    wait_until(lambda: workspace.compare_page.isVisible() and panel.results_table.rows)
    assert [row.is_passed for row in panel.results_table.rows] == [True]
    panel.distribute_button.click()
    assert read_project(directory).assignments == {"b.png": "li"}
