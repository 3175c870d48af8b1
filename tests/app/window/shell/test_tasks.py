import itertools
import threading

from PySide6.QtCore import QObject

from maskcount.annotation.errors import FileError
from maskcount.app.window.tasks import BackgroundTask, WindowTimer, shut_down_tasks


def raise_file_error():
    raise FileError("a.json", "truncated")


def test_results_and_errors_arrive_in_order_in_the_main_thread(qtbot):
    task, events = BackgroundTask("test"), []
    task.submit(threading.current_thread, lambda thread: events.append(thread is threading.current_thread()))
    task.submit(raise_file_error, on_error=events.append)
    task.submit(lambda: 3, events.append)
    qtbot.waitUntil(lambda: not task.is_running)
    assert events == [False, "a.json: truncated", 3]


def test_start_stops_the_running_function_without_its_callbacks(qtbot):
    task, results, progress = BackgroundTask("test"), [], []

    def report_forever(report_progress):
        for step in itertools.count():
            report_progress(step, 0)

    task.start(report_forever, lambda *values: progress.append(values), results.append, results.append)
    qtbot.waitUntil(lambda: bool(progress))
    task.start(lambda _: task.is_cancelled(), print, results.append)
    qtbot.waitUntil(lambda: not task.is_running)
    assert progress[0] == (0, 0)
    assert results == [False]


def test_iteration_delivers_the_values_before_an_error(qtbot):
    def generate_values():
        yield from range(5)
        raise_file_error()

    task, events = BackgroundTask("test"), []
    task.iterate(generate_values(), events.extend, lambda: events.append("finished"), events.append)
    qtbot.waitUntil(lambda: not task.is_running)
    assert events == [0, 1, 2, 3, 4, "a.json: truncated"]


def test_shutdown_runs_only_the_queues_that_ask_for_it(qtbot):
    endless_task, finishing_task, events = BackgroundTask("a"), BackgroundTask("b", finishes_queued=True), []
    endless_task.iterate(itertools.count(), lambda _: None)
    endless_task.submit(lambda: events.append("dropped"))
    finishing_task.submit(lambda: events.append("released"), events.append)
    shut_down_tasks()
    finishing_task.submit(lambda: events.append("late"))
    qtbot.wait(10)
    assert events == ["released"]


def test_timer_never_fires_after_the_shutdown(qtbot):
    owner, calls = QObject(), []
    timer = WindowTimer(owner, 0, lambda: calls.append("timeout"))
    timer.start()
    qtbot.waitUntil(lambda: calls == ["timeout"])
    shut_down_tasks()
    timer.start()
    qtbot.waitUntil(lambda: not timer.isActive())
    assert calls == ["timeout"]
