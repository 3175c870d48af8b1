"""The worker process: it owns the model and runs tasks in order of priority. It does not import Qt."""

import os
import pickle
import pkgutil
import re
import signal
import threading
import time
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from itertools import starmap
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ....annotation.cache import LruCache
from ....annotation.dataset import ImageRecord
from ....annotation.errors import MaskCountError, OperationCancelledError
from ....annotation.exemplars import crop_exemplars
from ....annotation.model import Annotation
from ....annotation.objects import Box
from ....annotation.platforms import lower_process_priority
from ....annotation.proposal import add_exemplar_boxes
from ....annotation.signatures import get_file_signature

# The window imports this module too, and must start without these.
if TYPE_CHECKING:
    from ....inference.counter import Counter
    from ....inference.pipeline import Pipeline

type Steps = Generator[Any]

# After such an error, every later CUDA call of the process fails.
_DEVICE_ERROR = re.compile(r"CUDA|cuDNN|CUBLAS")
_SPEED_RUN_COUNT = 3


class Progress(NamedTuple):
    """A step that is no value."""

    completed_count: int
    total_count: int


class Priority(IntEnum):
    PROPOSAL = 0
    PREFETCH = 1
    JOB = 2


class Reply(Enum):
    """The worker sends (request_id, Reply, value)."""

    PROGRESS = auto()
    VALUE = auto()
    FINISHED = auto()
    FAILED = auto()
    DEVICE_FAILED = auto()
    """The client must replace the process."""
    DOWNLOAD = auto()


@dataclass
class Task:
    """The client sends a Task to start it, and its `request_id` to cancel it."""

    request_id: int
    priority: Priority
    opened_path: Path | None
    model_path: Path | None
    unsaved: Mapping[ImageRecord, Annotation]
    payload: bytes
    """The pickled function and arguments. The function takes the Worker first and returns a generator."""
    is_cancelled: bool = False
    steps: Steps | None = field(default=None, repr=False)


class Worker:
    def __init__(self, connection: Connection, counter_factory: str, device: str, seed: int) -> None:
        self._connection = connection
        self._counter_factory = counter_factory
        self._device = device
        self._seed = seed
        self._tasks: dict[int, Task] = {}
        self._condition = threading.Condition()
        self.task: Task
        self._counters = LruCache[object, "Counter"](2)
        self._pipelines = LruCache[object, "Pipeline"](2)

    def load_counter(self, model_path: Path | None) -> Counter:
        def create_counter() -> Counter:
            factory = pkgutil.resolve_name(self._counter_factory)
            counter = factory(
                model_path, self._device, self._seed, on_download=lambda *progress: self.send(Reply.DOWNLOAD, progress)
            )
            return cast("Counter", counter)

        return self._counters.get_or_compute(
            (model_path, model_path and get_file_signature(model_path)), create_counter
        )

    def load_pipeline(self) -> Pipeline:
        """Return the current task's pipeline, which has read the directory as it is now."""
        from ....inference.count_settings import read_count_settings
        from ....inference.pipeline import Pipeline

        task = self.task
        if task.opened_path is None:
            raise MaskCountError("no directory is open")
        settings = read_count_settings(task.opened_path, model_path=task.model_path, seed=self._seed)
        pipeline = self._pipelines.get_or_compute(
            (settings.directory, settings.model_path),
            lambda: Pipeline(settings, lambda: self.load_counter(settings.model_path)),
        )
        pipeline.reload(settings, task.unsaved)
        return pipeline

    def is_cancelled(self) -> bool:
        """Return whether the current task must stop. A prefetch also gives way to any proposal."""
        with self._condition:
            is_preempted = self.task.priority is Priority.PREFETCH and self._select_task() is not self.task
        return self.task.is_cancelled or is_preempted

    def send(self, reply: Reply, value: object = None) -> None:
        self._connection.send((self.task.request_id, reply, value))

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
                self.task = task = self._select_task()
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
            step = next(task.steps)
            self.send(Reply.PROGRESS if isinstance(step, Progress) else Reply.VALUE, step)
        except StopIteration, OperationCancelledError:
            self.send(Reply.FINISHED)
        except MaskCountError as error:
            self.send(Reply.FAILED, (str(error), ""))
        except Exception as error:
            is_device_error = isinstance(error, RuntimeError) and _DEVICE_ERROR.search(str(error))
            reply = Reply.DEVICE_FAILED if is_device_error else Reply.FAILED
            self.send(reply, (f"{type(error).__name__}: {error}", traceback.format_exc()))
        else:
            return True
        return False


def run_worker(connection: Connection, counter_factory: str, device: str, seed: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    lower_process_priority()  # Inference must not take CPU time from the window.
    worker = Worker(connection, counter_factory, device, seed)
    threading.Thread(target=worker.receive_messages, daemon=True).start()
    worker.run_tasks()


def run_pipeline_job(worker: Worker, job: Callable[..., Steps], *arguments: object) -> Steps:
    pipeline = worker.load_pipeline()
    # One step per image to learn from lets the editor's counts pass in between.
    yield from starmap(Progress, pipeline.refresh(unsaved=worker.task.unsaved))
    yield from job(pipeline, *arguments)


def count_image(worker: Worker, record: ImageRecord, annotation: Annotation, viewport: Box | None) -> Steps:
    """Yield the ImageResult, or None if there are no exemplars. The tiles in `viewport` come first."""
    from ....inference.pipeline import MissingExemplarsError

    try:
        result = worker.load_pipeline().count(
            record,
            annotation,
            include_finished=True,
            viewport=viewport,
            on_progress=lambda proposal: worker.send(Reply.PROGRESS, proposal),
            is_cancelled=worker.is_cancelled,
        )
    except MissingExemplarsError:
        yield None
    else:
        _ = result.proposal  # The cached value is pickled too, which spares the window's thread the learner.
        yield result


def prefetch_image(worker: Worker, record: ImageRecord) -> Steps:
    worker.load_pipeline().count(record, is_cancelled=worker.is_cancelled)
    yield None


def measure_speeds(worker: Worker, record: ImageRecord, model_paths: Sequence[Path | None]) -> Steps:
    """Yield each model's shortest time in seconds on the decoded image, which leaves out its first, slower run."""
    annotation = record.read_annotation()
    annotation = add_exemplar_boxes(annotation, annotation.objects.label_names[0])
    pixels = record.read_pixels(annotation)
    exemplars = crop_exemplars(pixels, annotation)
    seconds: list[list[float]] = [[] for _ in model_paths]
    for model_path, model_seconds in zip(model_paths, seconds, strict=True):
        for _ in range(_SPEED_RUN_COUNT):
            counter = worker.load_counter(model_path)
            start_time = time.perf_counter()
            counter.propose(pixels, exemplars)
            model_seconds.append(time.perf_counter() - start_time)
            yield Progress(sum(map(len, seconds)), _SPEED_RUN_COUNT * len(model_paths))
    yield list(map(min, seconds))


def suggest_words(worker: Worker, record: ImageRecord, labels: Sequence[str], model_name: str) -> Steps:
    from ....inference.vision_language import suggest_background_words

    yield suggest_background_words(record.read_pixels(record.read_annotation(), min_side=1024), labels, model_name)


def load_model(worker: Worker) -> Steps:
    """Load the model, and yield a notice if an NVIDIA GPU is present but unused, else None."""
    from ....inference.devices import describe_unused_gpu

    yield describe_unused_gpu() if worker.load_counter(worker.task.model_path).device.type == "cpu" else None
