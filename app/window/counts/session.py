"""Keeps a survey of the open directory current, and counts the images that it lacks."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from PySide6.QtCore import QObject, Signal

from ....annotation.concurrency import ProgressCallback
from ....annotation.dataset import ImageRecord
from ....annotation.history import StepResult
from ....annotation.store import Edit
from ....inference.count_settings import CountSettings, read_count_settings
from ....inference.pipeline import MissingExemplarsError, NotCachedError, Pipeline
from ....inference.result import ImageResult
from ....inference.survey.counting import CountOutcome, CountRequest, add_counts, plan_counts, run_counts
from ....inference.survey.inventory import read_inventory, read_stored_result
from ....inference.survey.model import Measurement
from ....inference.survey.settings import SURVEY_SECTION, SurveySettings
from ....inference.survey.snapshot import SurveySnapshot
from ...reports.messages import describe_time_left, format_quantity
from ..context import WindowContext
from ..tasks import BackgroundTask, WindowTimer
from ..worker.client import WorkerTask

_PUBLISH_INTERVAL_MILLISECONDS = 400


class SurveySession(QObject):
    """Cached counts are read in a thread; only the others need the worker process."""

    changed = Signal()
    """`survey` or `is_busy` changed."""
    progressed = Signal(str, int, int)
    """A description, the completed steps and all steps; 0 steps if their number is unknown."""

    def __init__(self, context: WindowContext, parent: QObject) -> None:
        super().__init__(parent)
        self._context = context
        self.state = context.directory_state
        self.survey: SurveySnapshot | None = None
        self.is_cancelled = False
        """The user has stopped the counting, so it does not start by itself."""
        self._is_active = False
        self._is_stale = True
        self._base_survey: SurveySnapshot | None = None
        """The newest survey, without the model's counts."""
        self._pipeline: Pipeline | None = None
        self._outcomes: dict[CountRequest, CountOutcome] = {}
        self._count_task = WorkerTask(context.worker, self._add_count, self._fail, self._publish)
        self._request_count = 0
        self._count_times: list[float] = []
        self._task = BackgroundTask("counts")
        self._summary_task = BackgroundTask("counts-summary")
        self._reload_timer = WindowTimer(self, 0, self._reload)
        self._publish_timer = WindowTimer(self, _PUBLISH_INTERVAL_MILLISECONDS, self._publish)
        self.state.replaced.connect(self._reset)
        for signal in (self.state.project_changed, self.state.model_changed, self.state.summaries_changed):
            signal.connect(self.invalidate)
        self.state.scan_finished.connect(self._schedule_reload)
        context.worker.download_progressed.connect(self._report_download)

    @property
    def is_counting(self) -> bool:
        return self._count_task.is_running

    @property
    def is_busy(self) -> bool:
        """Whether `survey` is about to change."""
        is_due = self._is_active and self._is_stale and self.state.index is not None
        is_summarizing = self._publish_timer.isActive() or self._summary_task.is_running
        return is_due or is_summarizing or self.is_counting or self._task.is_running

    @property
    def lacks_exemplars(self) -> bool:
        """Whether an image is not counted because nothing says what to count."""
        stored = self.survey.inventory.measurements if self.survey else {}
        return any(
            isinstance(outcome.value, MissingExemplarsError) and request.record not in stored
            for request, outcome in self._outcomes.items()
        )

    def set_active(self, is_active: bool) -> None:
        """While inactive, changes to the directory are noted but not read."""
        self._is_active = is_active
        self._schedule_reload()

    def invalidate(self) -> None:
        self._is_stale = True
        self._schedule_reload()

    def start_counting(self) -> None:
        """Count what is not counted yet, including images that failed or were added."""
        self.is_cancelled = False
        self._outcomes = {
            key: outcome for key, outcome in self._outcomes.items() if isinstance(outcome.value, Measurement)
        }
        self.state.refresh()
        self.invalidate()

    def cancel_counting(self) -> None:
        self.is_cancelled = True
        self._count_task.cancel()
        self._publish()

    def edit_settings(self, change: Callable[[SurveySettings], SurveySettings]) -> None:
        self.state.update_project(lambda project: SURVEY_SECTION.set(project, change(SURVEY_SECTION.read(project))))

    def edit_annotations(self, edits: Mapping[ImageRecord, Edit], description: str) -> StepResult:
        return self.state.edit_annotations(edits, description, can_defer=True)

    def undo_edit(self) -> None:
        if step := self.state.history.undo():
            self.state.announce_step(step)

    def read_result(self, record: ImageRecord) -> ImageResult:
        """Return the current result of a counted image. Call it in one thread, while inactive. Raises FileError."""
        index = self.state.index
        assert index is not None and self._pipeline is not None
        if self.survey and isinstance(self.survey.measurements.get(record), Measurement):
            return self._pipeline.count(record)
        return read_stored_result(index, record)

    def _reset(self) -> None:
        self._count_task.cancel()
        self._task.cancel()
        self._summary_task.cancel()
        self.survey = self._base_survey = self._pipeline = None
        self.is_cancelled = False
        self._outcomes = {}
        self.invalidate()

    def _schedule_reload(self) -> None:
        if self._is_active and self._is_stale:
            self._reload_timer.start()

    def _reload(self) -> None:
        index = self.state.index
        if index and self._is_active:
            self.progressed.emit("Reading images…", 0, 0)
        if index and self._is_active and self.state.is_loaded:
            self._is_stale = False
            self._count_task.cancel()
            previous = self.survey.inventory if self.survey else None

            def read_survey(on_progress: ProgressCallback) -> tuple[SurveySnapshot, list[CountRequest]]:
                inventory = read_inventory(index, previous, on_progress)
                survey = SurveySnapshot(inventory, SURVEY_SECTION.read(inventory.project))
                return survey, plan_counts(survey, self._context.seed)

            self._task.start(
                read_survey,
                lambda completed, total: self.progressed.emit("Reading images…", completed, total),
                lambda values: self._read_cached_counts(*values),
                self._fail,
            )
        self.changed.emit()

    def _read_cached_counts(self, survey: SurveySnapshot, requests: Sequence[CountRequest]) -> None:
        """The earlier counts of unchanged images stay on display until their new ones arrive."""
        self._base_survey = survey
        self._outcomes = {request: self._outcomes[request] for request in requests if request in self._outcomes}
        known_keys = {request: outcome.pipeline_key for request, outcome in self._outcomes.items()}
        missing: list[CountRequest] = []
        path, model_path = self.state.opened_path or survey.directory, self.state.model_path
        self._pipeline = pipeline = self._pipeline or Pipeline(CountSettings(), None)

        def read_counts() -> Iterator[CountOutcome]:
            if requests:
                pipeline.reload(read_count_settings(path, model_path=model_path, seed=self._context.seed))
                yield from run_counts(pipeline, [item for item in requests if known_keys.get(item) != pipeline.key])

        def add_batch(outcomes: Sequence[CountOutcome]) -> None:
            for outcome in outcomes:
                if isinstance(outcome.value, NotCachedError):
                    missing.append(outcome.request)
                    self._outcomes.pop(outcome.request, None)
                else:
                    self._outcomes[outcome.request] = outcome
                    self._publish_timer.schedule()

        self._task.iterate(read_counts(), add_batch, lambda: self._count(missing), self._fail)
        self._publish_timer.start()

    def _count(self, requests: Sequence[CountRequest]) -> None:
        if requests and not self.is_cancelled:
            self._request_count = len(requests)
            self._count_times = []
            self._count_task.start_job(run_counts, requests)
            self.progressed.emit(f"Counting the first of {format_quantity(len(requests), 'image')}…", 0, 0)
        self._publish()

    def _add_count(self, outcome: CountOutcome) -> None:
        self._outcomes[outcome.request] = outcome
        self._publish_timer.schedule()
        times, total_count = self._count_times, self._request_count
        times.append(time.monotonic())
        description = f"{len(times):,} of {format_quantity(total_count, 'image')} counted"
        if len(times) > 1:  # The first result's time includes loading the model.
            seconds_per_image = (times[-1] - times[0]) / (len(times) - 1)
            description += ", " + describe_time_left(seconds_per_image * (total_count - len(times)))
        self.progressed.emit(description, len(times), total_count)

    def _publish(self) -> None:
        self._publish_timer.stop()
        if self._base_survey is None:
            return
        survey = add_counts(self._base_survey, self._outcomes.values())

        def adopt_survey(_summaries: object) -> None:
            self.survey = survey
            self.changed.emit()

        self._summary_task.submit(lambda: survey.summaries, adopt_survey)

    def _report_download(self, _name: str, completed_bytes: int, total_bytes: int) -> None:
        if self.is_counting and completed_bytes == total_bytes:
            self.progressed.emit("Counting the first image…", 0, 0)
        elif self.is_counting:
            self.progressed.emit("Downloading files for the first use…", completed_bytes >> 20, total_bytes >> 20)

    def _fail(self, message: str) -> None:
        self.cancel_counting()
        self.state.error_reported.emit(message)
        self.changed.emit()
