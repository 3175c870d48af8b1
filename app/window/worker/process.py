"""The worker process: it owns the model and runs tasks in order of priority. It does not import Qt."""

import os
import pickle
import pkgutil
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import lru_cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ....annotation.dataset import ImageRecord
from ....annotation.errors import MaskCountError, OperationCancelledError
from ....annotation.exemplars import Exemplar, crop_exemplars
from ....annotation.images import Pixels
from ....annotation.model import Annotation

if TYPE_CHECKING:
    from ....inference.counter import Counter

type Steps = Generator[Any]


class Priority(IntEnum):
    PROPOSAL = 0
    PREFETCH = 1
    JOB = 2


class Reply(Enum):
    """The worker sends (request_id, Reply, value)."""

    PARTIAL = auto()
    VALUE = auto()
    FINISHED = auto()
    FAILED = auto()
    DOWNLOAD = auto()


@dataclass
class Task:
    """The client sends a Task to start it, and its `request_id` to cancel it."""

    request_id: int
    priority: Priority
    model_path: Path | None
    payload: bytes
    """The pickled function and arguments. The function takes the Worker first and returns a generator."""
    is_cancelled: bool = False
    steps: Steps | None = field(default=None, repr=False)


class Worker:
    def __init__(self, connection: Connection, counter_factory: str, device: str, seed: int) -> None:
        self._connection = connection
        self._counter_factory, self._device, self._seed = counter_factory, device, seed
        self._tasks: dict[int, Task] = {}
        self._condition = threading.Condition()
        self._task: Task
        self._load_counter = lru_cache(maxsize=2)(self._create_counter)
        self._decoded_images: dict[Hashable, Pixels] = {}

    @property
    def counter(self) -> Counter:
        """The current task's model, loaded on first use."""
        return self._load_counter(self._task.model_path)

    def _create_counter(self, model_path: Path | None) -> Counter:
        factory = pkgutil.resolve_name(self._counter_factory)
        counter = factory(
            model_path, self._device, self._seed, on_download=lambda *progress: self.send(Reply.DOWNLOAD, progress)
        )
        return cast("Counter", counter)

    def read_pixels(self, record: ImageRecord, annotation: Annotation) -> tuple[Pixels, Hashable]:
        """Return the pixels and their identity. The two most recent images stay decoded."""
        key: Hashable = record
        with suppress(OSError):  # The decoder reports a missing file.
            status = record.image_path.stat()
            key = record, status.st_mtime_ns, status.st_size
        pixels = self._decoded_images.pop(key, None)
        if pixels is None:
            pixels = record.read_pixels(annotation)
        self._decoded_images = dict([*self._decoded_images.items(), (key, pixels)][-2:])
        return pixels, key

    def is_cancelled(self) -> bool:
        """Return whether the current task must stop. A prefetch also gives way to any proposal."""
        with self._condition:
            is_preempted = self._task.priority is Priority.PREFETCH and self._select_task() is not self._task
        return self._task.is_cancelled or is_preempted

    def send(self, reply: Reply, value: object = None) -> None:
        self._connection.send((self._task.request_id, reply, value))

    def _select_task(self) -> Task:
        return min(self._tasks.values(), key=lambda task: (not task.is_cancelled, task.priority, task.request_id))

    def receive_messages(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                message = self._connection.recv()
                with self._condition:
                    if isinstance(message, Task):
                        self._tasks[message.request_id] = message
                        self._condition.notify()
                    elif message in self._tasks:
                        self._tasks[message].is_cancelled = True
        os._exit(0)  # The window has closed or was killed; do not finish the current inference.

    def run_tasks(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._tasks)
                self._task = task = self._select_task()
            if not self._advance_task(task):
                with self._condition:
                    del self._tasks[task.request_id]

    def _advance_task(self, task: Task) -> bool:
        """Run `task` until it yields, and return whether it has further steps."""
        try:
            if task.is_cancelled:
                if task.steps:
                    task.steps.close()
                return False
            if task.steps is None:
                function, arguments = pickle.loads(task.payload)
                task.steps = cast("Steps", function(self, *arguments))
            self.send(Reply.VALUE, next(task.steps))
        except StopIteration, OperationCancelledError:
            self.send(Reply.FINISHED)
        except MaskCountError as error:
            self.send(Reply.FAILED, (str(error), ""))
        except Exception as error:
            self.send(Reply.FAILED, (f"{type(error).__name__}: {error}", traceback.format_exc()))
        else:
            return True
        return False


def run_worker(connection: Connection, counter_factory: str, device: str, seed: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)  # Inference must not take CPU time from the window.
    worker = Worker(connection, counter_factory, device, seed)
    threading.Thread(target=worker.receive_messages, daemon=True).start()
    worker.run_tasks()


def run_job(worker: Worker, job: Callable[..., Steps], *arguments: object) -> Steps:
    yield from job(worker.counter, *arguments)


def propose_objects(
    worker: Worker,
    record: ImageRecord,
    annotation: Annotation | None,
    carried_exemplars: Sequence[Exemplar],
    options: dict[str, Any],
) -> Steps:
    annotation = annotation or record.read_annotation()
    pixels, key = worker.read_pixels(record, annotation)
    exemplars = crop_exemplars(pixels, annotation)
    yield worker.counter.propose(
        pixels,
        exemplars,
        carried_exemplars,
        key=key,
        on_progress=lambda proposal: worker.send(Reply.PARTIAL, proposal),
        is_cancelled=worker.is_cancelled,
        **options,
    )


def prepare_image(worker: Worker, record: ImageRecord, carried_exemplars: Sequence[Exemplar]) -> Steps:
    pixels, key = worker.read_pixels(record, record.read_annotation())
    worker.counter.prepare_image(pixels, key, carried_exemplars, is_cancelled=worker.is_cancelled)
    yield None


def suggest_words(worker: Worker, record: ImageRecord, labels: Sequence[str], model_name: str) -> Steps:
    from ....inference.vision_language import suggest_background_words

    yield suggest_background_words(worker.read_pixels(record, record.read_annotation())[0], labels, model_name)


def load_model(worker: Worker) -> Steps:
    """Load the model, and yield a notice if an NVIDIA GPU is present but unused, else None."""
    from ....inference.devices import describe_unused_gpu

    yield describe_unused_gpu() if worker.counter.device.type == "cpu" else None
