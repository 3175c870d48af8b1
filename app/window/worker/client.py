"""The window's side of the worker process. No method blocks, and all callbacks run in the main thread."""

import itertools
import logging
import multiprocessing
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from ..directory import DirectoryState
from . import process
from .process import Priority, Reply, Task

DEFAULT_COUNTER_FACTORY = "maskcount.inference.counter:Counter"
_CRASH_MESSAGE = "The counting process stopped unexpectedly, possibly for lack of memory. No edit was lost."
_DEVICE_MESSAGE = "The GPU failed ({}). The next count restarts the counting process. No edit was lost."


def _ignore(*_values: object) -> None:
    """The default callback."""


class _Connection:
    """One worker process and the threads that keep its pipe from blocking the window."""

    def __init__(self, arguments: tuple[object, ...], on_message: Callable[[_Connection, object], None]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=process.run_worker, args=(child_pipe, *arguments), daemon=True)
        self._process.start()
        child_pipe.close()
        self._sender = ThreadPoolExecutor(1, "worker-sender")
        self._receiver = threading.Thread(target=self._receive, args=[on_message], name="worker-receiver", daemon=True)
        self._receiver.start()

    def send(self, message: object) -> None:
        self._sender.submit(self._pipe.send, message)  # The receiver reports a broken pipe.

    def _receive(self, on_message: Callable[[_Connection, object], None]) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    on_message(self, self._pipe.recv())
        finally:
            on_message(self, None)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._sender.shutdown(cancel_futures=True)
        self._receiver.join()
        self._pipe.close()
        self._process.close()


class WorkerClient(QObject):
    """Starts the process on the first request, and again after a crash or an error of the GPU."""

    download_progressed = Signal(str, object, object)
    """The file's name, completed bytes and total bytes."""
    _message_received = Signal(object, object)

    def __init__(self, state: DirectoryState, device: str, seed: int, counter_factory: str) -> None:
        """`counter_factory` is the `module:name` of a callable with the signature of `Counter`."""
        super().__init__()
        self._state = state
        self._arguments = counter_factory, device, seed
        self._connection: _Connection | None = None
        self.tasks: dict[int, WorkerTask] = {}
        """The running ones, by request ID."""
        self._is_shut_down = False
        self._request_ids = itertools.count()
        self._message_received.connect(self._dispatch_message, Qt.ConnectionType.QueuedConnection)

    def send_request(self, task: WorkerTask, payload: bytes) -> int:
        """Return the request's ID. See `process.Task` for `payload`."""
        request_id, state = next(self._request_ids), self._state
        if not self._is_shut_down:
            unsaved = state.store.get_unsaved_annotations()
            self._connection = self._connection or _Connection(self._arguments, self._message_received.emit)
            self._connection.send(
                Task(request_id, task.priority, state.opened_path, state.model_path, unsaved, payload)
            )
            self.tasks[request_id] = task
        return request_id

    def cancel_request(self, request_id: int) -> None:
        if self.tasks.pop(request_id, None) and self._connection:
            self._connection.send(request_id)

    def shut_down(self) -> None:
        """Stop the process for good. No task has a callback afterwards."""
        self._is_shut_down = True
        self._close_connection()

    def _close_connection(self) -> list[WorkerTask]:
        """Stop the process, and return the tasks that it did not complete."""
        connection, self._connection = self._connection, None
        tasks, self.tasks = self.tasks, {}
        if connection:
            connection.close()
        return list(tasks.values())

    def _fail_tasks(self, message: str) -> None:
        for task in self._close_connection():
            task.on_error(message)

    def _dispatch_message(self, connection: _Connection, message: tuple[int, Reply, Any] | None) -> None:
        if connection is not self._connection:
            return
        if message is None:
            self._fail_tasks(_CRASH_MESSAGE)
            return
        request_id, reply, value = message
        if reply in (Reply.FAILED, Reply.DEVICE_FAILED) and value[1]:
            logging.getLogger(__name__).error("Unexpected exception in the worker process:\n%s", value[1])
        match reply:
            case Reply.DEVICE_FAILED:
                self._fail_tasks(_DEVICE_MESSAGE.format(value[0].splitlines()[0]))
            case Reply.DOWNLOAD:
                self.download_progressed.emit(*value)
            case _ if request_id not in self.tasks:
                pass  # It was cancelled.
            case Reply.PROGRESS:
                self.tasks[request_id].on_progress(value)
            case Reply.VALUE:
                self.tasks[request_id].on_value(value)
            case Reply.FINISHED:
                self.tasks.pop(request_id).on_finished()
            case Reply.FAILED:
                self.tasks.pop(request_id).on_error(value[0])


@dataclass(eq=False)
class WorkerTask:
    """Runs one function at a time in the worker. A run ends with `on_error` or `on_finished`, unless cancelled."""

    client: WorkerClient
    on_value: Callable[[Any], object] = _ignore
    on_error: Callable[[str], object] = _ignore
    on_finished: Callable[[], object] = _ignore
    on_progress: Callable[[Any], object] = _ignore
    """It takes a `process.Progress`, or from `count_image` a Proposal of the tiles that are decoded so far."""
    priority: Priority = Priority.JOB
    _request_id: int = -1

    @property
    def is_running(self) -> bool:
        return self._request_id in self.client.tasks

    def start(self, function: Callable[..., Iterator[Any]], *arguments: object) -> None:
        """Cancel the earlier run and call `function(worker, *arguments)`, a generator function of `process`.

        Tasks of a higher priority and cancellation take effect between two of its values.
        """
        self.cancel()
        self._request_id = self.client.send_request(self, pickle.dumps((function, arguments)))

    def start_job(self, job: Callable[..., Iterator[Any]], *arguments: object) -> None:
        """Run the module-level generator function `job(pipeline, *arguments)` with the open directory's Pipeline."""
        self.start(process.run_pipeline_job, job, *arguments)

    def cancel(self) -> None:
        self.client.cancel_request(self._request_id)
