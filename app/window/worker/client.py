"""The window's side of the worker process. No method blocks, and all signals arrive in the main thread."""

import itertools
import logging
import multiprocessing
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.model import Annotation
from ....annotation.objects import Box
from ..directory import DirectoryState
from . import process
from .process import Priority, Reply, Task

DEFAULT_COUNTER_FACTORY = "maskcount.inference.counter:Counter"
_CRASH_MESSAGE = "The counting process stopped unexpectedly, possibly for lack of memory. No edit was lost."
_DEVICE_MESSAGE = "The GPU failed ({}). The next count restarts the counting process. No edit was lost."


class WorkerRequest(QObject):
    """One task. It ends with either `finished` or `failed`; after `cancel` it emits nothing."""

    partial_received = Signal(object)
    """A Proposal of the tiles that are decoded so far."""
    progressed = Signal(int, int)
    """The completed and all finished images that the pipeline learns from before the task begins."""
    value_received = Signal(object)
    finished = Signal()
    failed = Signal(str)

    def __init__(self, request_id: int, on_cancel: Callable[[int], None]) -> None:
        super().__init__()
        self._request_id, self._on_cancel = request_id, on_cancel

    def cancel(self) -> None:
        self._on_cancel(self._request_id)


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
        self._requests: dict[int, WorkerRequest] = {}
        self._is_shut_down = False
        self._request_ids = itertools.count()
        self._message_received.connect(self._dispatch_message, Qt.ConnectionType.QueuedConnection)

    def count(self, record: ImageRecord, annotation: Annotation, viewport: Box | None = None) -> WorkerRequest:
        """The value is the ImageResult, or None if there are no exemplars. Tiles in `viewport` come first."""
        return self._submit(Priority.PROPOSAL, process.count_image, record, annotation, viewport)

    def prefetch(self, record: ImageRecord) -> WorkerRequest:
        return self._submit(Priority.PREFETCH, process.prefetch_image, record)

    def measure_speeds(self, record: ImageRecord, model_paths: Sequence[Path | None]) -> WorkerRequest:
        """The value is each model's time in seconds on the image of `record`, whose annotation must have an object."""
        return self._submit(Priority.JOB, process.measure_speeds, record, model_paths)

    def load_model(self) -> WorkerRequest:
        """Load the model ahead. The value is a notice about an unused GPU, or None."""
        return self._submit(Priority.PROPOSAL, process.load_model)

    def suggest_words(self, record: ImageRecord, labels: Sequence[str], model_name: str) -> WorkerRequest:
        """The value is the background words that the vision-language model `model_name` sees in the image."""
        return self._submit(Priority.PROPOSAL, process.suggest_words, record, labels, model_name)

    def run_pipeline_job(self, job: Callable[..., Iterator[Any]], *arguments: object) -> WorkerRequest:
        """Run the module-level generator function `job(pipeline, *arguments)` with the open directory's Pipeline.

        Each yielded value is one `value_received`. Proposals and cancellation take effect between two values.
        """
        return self._submit(Priority.JOB, process.run_pipeline_job, job, *arguments)

    def shut_down(self) -> None:
        """Stop the process for good. No request emits a signal afterwards."""
        self._is_shut_down = True
        self._close_connection()

    def _close_connection(self) -> list[WorkerRequest]:
        """Stop the process, and return the requests that it did not complete."""
        connection, self._connection = self._connection, None
        requests, self._requests = self._requests, {}
        if connection:
            connection.close()
        return list(requests.values())

    def _fail_requests(self, message: str) -> None:
        for request in self._close_connection():
            request.failed.emit(message)

    def _submit(self, priority: Priority, function: Callable[..., object], *arguments: object) -> WorkerRequest:
        request_id, state = next(self._request_ids), self._state
        request = WorkerRequest(request_id, self._cancel_request)
        if not self._is_shut_down:
            unsaved, payload = state.store.get_unsaved_annotations(), pickle.dumps((function, arguments))
            self._connection = self._connection or _Connection(self._arguments, self._message_received.emit)
            self._connection.send(Task(request_id, priority, state.opened_path, state.model_path, unsaved, payload))
            self._requests[request_id] = request
        return request

    def _cancel_request(self, request_id: int) -> None:
        if self._requests.pop(request_id, None) and self._connection:
            self._connection.send(request_id)

    def _dispatch_message(self, connection: _Connection, message: tuple[int, Reply, Any] | None) -> None:
        if connection is not self._connection:
            return
        if message is None:
            self._fail_requests(_CRASH_MESSAGE)
            return
        request_id, reply, value = message
        if reply in (Reply.FAILED, Reply.DEVICE_FAILED) and value[1]:
            logging.getLogger(__name__).error("Unexpected exception in the worker process:\n%s", value[1])
        if reply is Reply.DEVICE_FAILED:
            self._fail_requests(_DEVICE_MESSAGE.format(value[0].splitlines()[0]))
        elif reply is Reply.DOWNLOAD:
            self.download_progressed.emit(*value)
        elif request := self._requests.get(request_id):
            match reply:
                case Reply.PARTIAL:
                    request.partial_received.emit(value)
                case Reply.PROGRESS:
                    request.progressed.emit(*value)
                case Reply.VALUE:
                    request.value_received.emit(value)
                case Reply.FINISHED:
                    del self._requests[request_id]
                    request.finished.emit()
                case _:
                    del self._requests[request_id]
                    request.failed.emit(value[0])
