"""The window's side of the worker process. No method blocks, and all signals arrive in the main thread."""

import itertools
import logging
import multiprocessing
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.exemplars import Exemplar
from ....annotation.model import Annotation
from ..canvas.viewport import Box
from ..directory import DirectoryState
from . import process
from .process import Priority, Reply, Task

DEFAULT_COUNTER_FACTORY = "maskcount.inference.counter:Counter"
_CRASH_MESSAGE = "The counting process stopped unexpectedly, possibly for lack of memory. No edit was lost."


class WorkerRequest(QObject):
    """One task. It ends with either `finished` or `failed`; after `cancel` it emits nothing."""

    partial_received = Signal(object)
    """A Proposal of the tiles that are decoded so far."""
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
    """Starts the process on the first request, and again after a crash."""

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
        self._request_ids = itertools.count()
        self._message_received.connect(self._dispatch_message, Qt.ConnectionType.QueuedConnection)

    def propose(
        self,
        record: ImageRecord,
        annotation: Annotation | None = None,
        carried_exemplars: Sequence[Exemplar] = (),
        *,
        viewport: Box | None = None,
        background_words: Sequence[str] = (),
    ) -> WorkerRequest:
        """Request a Proposal from the boxes of `annotation` (by default the stored one) and `carried_exemplars`."""
        options = {"viewport": viewport, "background_words": tuple(background_words)}
        return self._submit(Priority.PROPOSAL, process.propose_objects, record, annotation, carried_exemplars, options)

    def prepare_image(self, record: ImageRecord, carried_exemplars: Sequence[Exemplar]) -> WorkerRequest:
        return self._submit(Priority.PREFETCH, process.prepare_image, record, carried_exemplars)

    def load_model(self) -> WorkerRequest:
        """Load the model ahead. The value is a notice about an unused GPU, or None."""
        return self._submit(Priority.PROPOSAL, process.load_model)

    def suggest_words(self, record: ImageRecord, labels: Sequence[str], model_name: str) -> WorkerRequest:
        """The value is the background words that the vision-language model `model_name` sees in the image."""
        return self._submit(Priority.PROPOSAL, process.suggest_words, record, labels, model_name)

    def run_job(self, job: Callable[..., Iterator[Any]], *arguments: object) -> WorkerRequest:
        """Run the module-level generator function `job(counter, *arguments)` with the current `model_path`.

        Each yielded value is one `value_received`. Proposals and cancellation take effect between two values.
        """
        return self._submit(Priority.JOB, process.run_job, job, *arguments)

    def shut_down(self) -> None:
        """Stop the process and drop all requests."""
        connection, self._connection, self._requests = self._connection, None, {}
        if connection:
            connection.close()

    def _submit(self, priority: Priority, function: Callable[..., object], *arguments: object) -> WorkerRequest:
        task = Task(next(self._request_ids), priority, self._state.model_path, pickle.dumps((function, arguments)))
        self._connection = self._connection or _Connection(self._arguments, self._message_received.emit)
        self._connection.send(task)
        request = self._requests[task.request_id] = WorkerRequest(task.request_id, self._cancel_request)
        return request

    def _cancel_request(self, request_id: int) -> None:
        if self._requests.pop(request_id, None) and self._connection:
            self._connection.send(request_id)

    def _dispatch_message(self, connection: _Connection, message: tuple[int, Reply, Any] | None) -> None:
        if connection is not self._connection:
            return
        if message is None:
            requests = self._requests
            self.shut_down()
            for request in requests.values():
                request.failed.emit(_CRASH_MESSAGE)
            return
        request_id, reply, value = message
        if reply is Reply.DOWNLOAD:
            self.download_progressed.emit(*value)
        elif request_id not in self._requests:
            return
        elif reply is Reply.PARTIAL:
            self._requests[request_id].partial_received.emit(value)
        elif reply is Reply.VALUE:
            self._requests[request_id].value_received.emit(value)
        elif reply is Reply.FINISHED:
            request = self._requests.pop(request_id)
            request.finished.emit()
        else:
            description, traceback = value
            if traceback:
                logging.getLogger(__name__).error("Unexpected exception in the worker process:\n%s", traceback)
            request = self._requests.pop(request_id)
            request.failed.emit(description)
