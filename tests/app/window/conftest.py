import threading

import pytest

from maskcount.app.window.tasks import shut_down_tasks


@pytest.fixture(autouse=True)
def fail_on_leaked_threads():
    """Tasks end with their window. Any other thread that outlives a test is a leak."""
    earlier_threads = set(threading.enumerate())
    yield
    shut_down_tasks()
    leaked_threads = set(threading.enumerate()) - earlier_threads
    for thread in leaked_threads:
        thread.join(10)
    assert [thread.name for thread in leaked_threads if thread.is_alive()] == []
