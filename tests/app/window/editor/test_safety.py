"""No edit is lost, and no file changes without an edit."""

import errno
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QPushButton

from maskcount.annotation import store as document_store
from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.edits import add_point, mask_unconfirmed_objects
from maskcount.annotation.labelme import read_labelme_annotation
from maskcount.annotation.locks import ImageLock
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, Origin
from maskcount.annotation.project import Completeness, read_project, update_project
from maskcount.app.window.editor import files
from maskcount.app.window.exception_log import ExceptionLog

# Starts the real command, clicks once, and stays open.
CLICK_SCRIPT = """
import sys
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from maskcount.app.cli.main import run_command_line
from maskcount.app.window.main_window import MainWindow

def click_canvas(window):
    window.context.directory_state.annotation_saved.connect(lambda: print("saved", "torch" in sys.modules, flush=True))
    QTest.mouseClick(window.editor.canvas, Qt.MouseButton.LeftButton)

MainWindow.preload_model = click_canvas
run_command_line(sys.argv[1:])
"""


def write_points(record, points, status, origin=Origin.USER):
    record.write_annotation(Annotation((640, 480), Objects.from_points(points, "berry", origin), status=status))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_second_window_is_read_only_until_the_first_is_killed_and_then_has_its_edit(open_window, image_directory):
    command = [sys.executable, "-c", CLICK_SCRIPT, str(image_directory)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "saved False\n"
            driver = open_window(image_directory)
            driver.wait_until(lambda: driver.session.read_only_reason)
            driver.click((50, 50))
            assert "read-only" in driver.workspace.notices.texts["read-only"]
        finally:
            process.kill()
    driver.wait_until(lambda: not driver.session.read_only_reason)
    assert driver.annotation.counts == {"object": 1}
    driver.click((50, 50))
    assert driver.read_saved().counts == {"object": 2}


def test_lock_follows_the_image_and_the_workspace(driver):
    first, second = (ImageLock(record, "bob") for record in driver.state.records[:2])
    driver.wait_until(first.get_holder_name)
    assert second.acquire()
    driver.press("D")
    driver.wait_until(lambda: driver.session.read_only_reason.startswith("bob "))
    driver.wait_until(first.acquire)
    second.release()
    driver.wait_until(lambda: not driver.session.read_only_reason)
    driver.workspace.set_active(False)
    driver.wait_until(second.acquire)


def test_blocked_lock_does_not_freeze_navigation_or_editing(driver, monkeypatch):
    is_unblocked, acquire = threading.Event(), ImageLock.acquire
    monkeypatch.setattr(ImageLock, "acquire", lambda lock: is_unblocked.wait(20) and acquire(lock))
    try:
        driver.press("D")
        driver.press("D")
        driver.click((100, 100))
        assert (driver.session.record.image_path.name, driver.read_saved().counts) == ("c.png", {"object": 1})
    finally:
        is_unblocked.set()


@contextmanager
def block_reads(monkeypatch, directory):
    """Opening a file in `directory` blocks until the block ends. Yields the threads that have tried."""
    is_unblocked, threads, open_file = threading.Event(), set(), Path.open

    def open_when_unblocked(path, *arguments, **options):
        if path.parent == directory and not is_unblocked.is_set():
            threads.add(threading.current_thread())
            is_unblocked.wait(10)
        return open_file(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_when_unblocked)
        patch.setattr(files, "READ_TIMEOUT_SECONDS", 0.05)
        try:
            yield threads
        finally:
            is_unblocked.set()


def test_blocked_read_does_not_freeze_navigation_and_no_edit_reaches_another_image(
    open_window, image_directory, monkeypatch
):
    records = find_image_records(image_directory)
    write_points(records[1], [(100, 100)], Status.DRAFT)
    write_points(records[2], [(100, 100), (200, 100)], Status.DRAFT)
    update_project(image_directory, lambda project: project)
    driver = open_window(image_directory)
    driver.state.index.refresh([])  # The project must be read again.
    with block_reads(monkeypatch, image_directory) as threads:
        for record in records[1:]:
            driver.press("D")
            driver.click((0.5, 0.5))
            driver.press("Return")
            assert (driver.session.record, driver.session.is_loading) == (record, True)
        driver.wait_until(lambda: threads)
        assert threading.main_thread() not in threads
    driver.wait_until(lambda: not driver.session.is_loading)
    driver.click((300, 100))
    driver.state.flush_edits()
    assert [record.read_annotation().counts for record in records] == [{}, {"berry": 1}, {"berry": 3}]
    assert driver.editor.image_list.get_row_state(records[1]).count == 1


def test_read_that_ends_while_the_editor_is_hidden_is_repeated_on_its_return(driver, image_directory, monkeypatch):
    with block_reads(monkeypatch, image_directory):
        driver.press("D")
        driver.workspace.set_active(False)
    write_points(driver.session.record, [(100, 100)], Status.DRAFT)
    driver.workspace.set_active(True)
    driver.wait_until(lambda: not driver.session.is_loading)
    assert (driver.session.record.image_path.name, driver.annotation.counts) == ("b.png", {"berry": 1})


def test_blocked_read_does_not_freeze_the_return_to_the_editor(driver, image_directory, monkeypatch):
    driver.workspace.set_active(False)
    write_points(driver.session.record, [(100, 100)], Status.DRAFT)
    with block_reads(monkeypatch, image_directory) as threads:
        driver.workspace.set_active(True)
        driver.wait_until(lambda: threads)
        assert threading.main_thread() not in threads
    driver.wait_until(lambda: driver.annotation.counts == {"berry": 1})


def test_edits_follow_an_image_that_is_renamed_while_open(driver, image_directory):
    driver.click((100, 100))
    driver.state.flush_edits()
    for suffix in (".png", ".json"):
        (image_directory / f"a{suffix}").rename(image_directory / f"row 1{suffix}")
    driver.click((200, 100))
    driver.state.flush_edits()
    driver.wait_until(lambda: driver.session.record.image_path.name == "row 1.png")
    assert driver.read_saved().counts == {"object": 2}
    driver.wait_until(lambda: driver.session.record in driver.editor.image_list.view.items)
    driver.wait_until(lambda: not driver.window.notices.texts)
    driver.press("Ctrl+Z")
    assert driver.read_saved().counts == {"object": 1}
    assert [path.name for path in image_directory.glob("[!.]*.json*")] == ["row 1.json"]


def test_imported_files_are_named_as_such_and_stay_complete_when_corrected(open_window, image_directory):
    records = find_image_records(image_directory)
    write_points(records[0], [(100, 100), (200, 100)], Status.EXTERNAL)
    write_points(records[1], [], Status.EXTERNAL)
    driver = open_window(image_directory)
    titles = [driver.editor.image_list.get_row_state(record).title for record in records]
    assert titles == ["Imported", "May be incomplete", "New"]
    assert "imported, not checked" in driver.hint
    driver.click((300, 100))
    assert read_project(image_directory).get_completeness(driver.read_saved()) is Completeness.IMPORTED


def test_browsing_other_tools_files_changes_nothing(open_window, shared_directory, tmp_path):
    directory = shutil.copytree(shared_directory / "labelme_files", tmp_path / "files")
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755)
    before = read_files(directory)
    driver = open_window(directory)
    for _ in driver.state.records:
        driver.press("D")
    driver.window.close()
    assert read_files(directory) == before


def test_change_by_another_program_keeps_both_versions(driver, image_directory):
    record = driver.session.record
    driver.click((100, 100))
    record.write_annotation(add_point(driver.read_saved(), (300, 300), "theirs", 10))
    driver.wait_until(lambda: "theirs" in driver.annotation.counts)
    [copy_path] = image_directory.glob("*.conflict-*")
    assert read_labelme_annotation(copy_path).counts == {"object": 1}
    assert copy_path.name in driver.window.notices.texts["conflict"]
    driver.press("Ctrl+Z")
    assert driver.read_saved().counts == {"object": 1}


def test_pulled_card_is_reported_and_written_on_its_return(open_window, image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(document_store, "RETRY_INTERVAL_SECONDS", 0.05)
    driver = open_window(image_directory)
    driver.click((100, 100))
    driver.state.flush_edits()
    image_directory.rename(tmp_path / "pulled")
    driver.click((200, 100))
    driver.wait_until(lambda: "Your edits are safe" in driver.window.notices.texts.get("storage", ""))
    (tmp_path / "pulled").rename(image_directory)
    driver.wait_until(lambda: not driver.window.notices.texts)
    assert driver.session.record.read_annotation().counts == {"object": 2}
    assert not list(image_directory.glob("*.conflict-*"))


def test_edits_in_a_read_only_directory_reappear(open_window, image_directory, monkeypatch):
    open_file = Path.open

    def refuse_creation(path, mode="r", **options):  # Permissions do not apply to the superuser.
        if path.parent == image_directory and "r" not in mode:
            raise OSError(errno.EROFS, "Read-only file system")
        return open_file(path, mode, **options)

    monkeypatch.setattr(Path, "open", refuse_creation)
    driver = open_window(image_directory)
    driver.click((100, 100))
    driver.window.close()
    assert open_window(image_directory).annotation.counts == {"object": 1}
    assert not list(image_directory.glob("*.json"))


def test_broken_files_are_named_and_left_untouched(open_window, image_directory):
    (image_directory / "a.json").write_text('{"shapes": [')
    (image_directory / "b.png").write_bytes((image_directory / "b.png").read_bytes()[:900])
    before = read_files(image_directory)
    driver = open_window(image_directory)
    for name in ("a.json", "b.png"):
        assert name in driver.workspace.notices.texts["read-only"]
        for keys in ("W", "Return", "Return", "U", "V", "O"):
            driver.press(keys)
        driver.click((100, 100))
        driver.press("D")
    assert "read-only" not in driver.workspace.notices.texts
    driver.window.close()
    assert read_files(image_directory) == before


def test_unreviewed_points_stay_unconfirmed_until_finished(open_window, image_directory):
    record = find_image_records(image_directory)[0]
    write_points(record, [(100, 100), (200, 100), (300, 100)], Status.UNREVIEWED, Origin.MODEL)
    driver = open_window(record.annotation_path)
    driver.click((100, 100))
    saved = driver.read_saved()
    assert (saved.status, mask_unconfirmed_objects(saved).tolist()) == (Status.UNREVIEWED, [False, True, True])
    driver.press("Return")
    driver.state.flush_edits()
    assert (record.read_annotation().status, record.read_annotation().counts) == (Status.FINISHED, {"berry": 3})


def test_completeness_of_other_tools_files_is_asked_once(open_window, image_directory):
    for record in find_image_records(image_directory):
        write_points(record, [(100, 100)], Status.EXTERNAL)
    driver = open_window(image_directory)
    next(button for button in driver.workspace.notices.findChildren(QPushButton) if "Yes" in button.text()).click()
    assert read_project(image_directory).external_files_complete is True
    driver.click((200, 200))
    assert read_project(image_directory).is_complete(driver.read_saved())
    driver.window.close()
    assert not open_window(image_directory).workspace.notices.texts


def test_rework_reason_is_shown_after_another_workspace_writes_the_file(driver):
    record = driver.session.record
    record.write_annotation(driver.annotation.record_status(Status.NEEDS_REWORK, author="ann", reason="top row"))
    driver.state.announce_annotations([record])
    assert driver.workspace.notices.texts["review"] == "Needs rework: top row (ann)"


def test_unexpected_exception_saves_logs_and_names_the_log(driver):
    log = ExceptionLog()
    log.reported.connect(driver.window.report_error)
    try:
        driver.click((100, 100))
        QTimer.singleShot(0, lambda: 1 / 0)
        driver.wait_until(lambda: str(log.path) in driver.window.notices.texts.get("error", ""))
    finally:
        log.uninstall()
    assert "ZeroDivisionError" in log.path.read_text()
    assert driver.session.record.read_annotation().counts == {"object": 1}
