"""Scores proposals against finished annotations."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import crop_exemplars
from ..annotation.labels import LabelSet
from ..annotation.matching import MatchCounts, count_matches, estimate_object_side
from ..annotation.model import Annotation
from ..annotation.objects import FloatArray, Objects
from ..annotation.proposal import Proposal, accept_candidates
from ..inference.count_settings import CountSettings
from ..inference.exemplar_selection import select_exemplar_boxes
from ..inference.pipeline import Pipeline
from ..inference.proposer import ProposalRequest
from ..inference.uncertainty import CountEstimate, estimate_count, sum_estimates
from .progress import Progress, ProgressCallback
from .samples import Sample

if TYPE_CHECKING:
    from ..inference.counter import Counter

_MIN_PREDICTION_COUNT = 8


@dataclass(frozen=True)
class Prediction:
    """A proposal, the boxes that it started from, and the finished annotation that it should reach."""

    truth: Annotation
    start: Annotation
    proposal: Proposal

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.truth.counts, *self.proposal.labels]))

    def get_true_points(self, label: str) -> FloatArray:
        objects = self.truth.counted_objects
        return objects[objects.labels == label].centers

    def get_match_radius(self, label: str) -> float:
        """Return half the mean exemplar side."""
        boxes = self.start.objects[self.start.objects.is_box]
        objects = boxes if label in boxes.label_names else self.truth.objects
        return estimate_object_side(objects[objects.labels == label], self.truth.image_size) / 2

    def count_matches(self) -> MatchCounts:
        predicted, matches = accept_candidates(self.start, self.proposal).counted_objects, MatchCounts()
        for label in self.labels:
            points = predicted.centers[predicted.labels == label]
            matches += count_matches(points, self.get_true_points(label), self.get_match_radius(label))
        return matches

    def estimate_count(self) -> CountEstimate:
        return sum_estimates(estimate_count(self.start, self.proposal, label) for label in self.labels)


@dataclass(frozen=True)
class ImageScore:
    matches: MatchCounts
    estimate: CountEstimate

    @classmethod
    def from_prediction(cls, prediction: Prediction) -> ImageScore:
        return cls(prediction.count_matches(), prediction.estimate_count())


@dataclass(frozen=True)
class Metrics:
    image_count: int
    mae: float
    rmse: float
    relative_error: float
    f1: float
    correction_rate: float
    coverage: float
    relative_interval_width: float


def summarize_scores(scores: Sequence[ImageScore]) -> Metrics:
    """Pool `scores`, which must not be empty. An image with no object counts as one object in relative figures."""
    predicted, expected, low, high = np.array(
        [(s.matches.predicted_count, s.matches.expected_count, s.estimate.low, s.estimate.high) for s in scores]
    ).T
    errors, pooled = np.abs(predicted - expected), sum((score.matches for score in scores), MatchCounts())
    return Metrics(
        image_count=len(scores),
        mae=float(errors.mean()),
        rmse=float(np.sqrt(np.square(errors).mean())),
        relative_error=float((errors / expected.clip(1)).mean()),
        f1=pooled.f1,
        correction_rate=pooled.error_count / max(pooled.expected_count, 1),
        coverage=float(((low <= expected) & (expected <= high)).mean()),
        relative_interval_width=float(((high - low) / predicted.clip(1)).mean()),
    )


def predict_samples(
    counter: Counter,
    samples: Iterable[Sample],
    settings: CountSettings | None = None,
    *,
    training_samples: Sequence[Sample] = (),
    use_own_boxes: bool = True,
    use_cache: bool = False,
) -> Iterator[Prediction | FileError]:
    """Count each sample from its own boxes or, without `use_own_boxes`, from nothing in its file.

    The learner is trained on `training_samples` alone, and never on the counted image. An image without boxes takes
    the exemplars of `settings`, of `training_samples`, of the model, or else of the first sample that has boxes.
    `use_cache` requires that `counter` has the weights of its model file.
    """
    directory = training_samples[0].group if training_samples else None
    settings = replace(
        settings or CountSettings(), directory=directory, model_path=counter.model_path, seed=counter.seed
    )
    samples_by_record = {sample.record: sample for sample in samples}
    starts = {record: _create_start(sample, use_own_boxes) for record, sample in samples_by_record.items()}
    boxed_records = [record for record, start in starts.items() if len(start.objects)]
    other_records = [record for record, start in starts.items() if not len(start.objects)]
    if other_records and boxed_records and not (settings.exemplars or training_samples or counter.exemplars):
        with suppress(ExemplarError, FileError):  # Counting that image reports the cause.
            start = starts[boxed_records[0]]
            settings = replace(settings, exemplars=tuple(crop_exemplars(boxed_records[0].open_raster(start), start)))
    own_settings = replace(settings, exemplars=(), selects_exemplars=False)
    for records, group_settings in (boxed_records, own_settings), (other_records, settings):
        pipeline = Pipeline(group_settings, lambda: counter, use_cache=use_cache)
        pipeline.reload(records=[sample.record for sample in training_samples])
        for result in pipeline.count_all(records, read_annotation=starts.__getitem__):
            if isinstance(result, FileError):
                yield result
                continue
            assert result.record is not None
            assert result.proposal is not None
            truth = LabelSet(result.labels).respell(samples_by_record[result.record].annotation)
            yield Prediction(truth, result.annotation, result.proposal)


def compute_sample_digest(sample: Sample) -> str:
    return ProposalRequest(sample.record, sample.annotation).image_digest


def _create_start(sample: Sample, use_own_boxes: bool) -> Annotation:
    truth = sample.annotation
    boxes = select_exemplar_boxes(truth) if use_own_boxes else Objects.create_empty()
    return Annotation(truth.image_size, boxes, regions=truth.regions, source=truth.source)


def collect_predictions(
    counter: Counter,
    samples: Sequence[Sample],
    report: ProgressCallback,
    stage: str = "validating",
    settings: CountSettings | None = None,
    training_samples: Sequence[Sample] = (),
    deadline: float = math.inf,
) -> list[Prediction]:
    """Return the predictions of the validation `samples`, leaving out any whose boxes are unusable as exemplars.

    Once `time.monotonic()` is past `deadline`, _MIN_PREDICTION_COUNT predictions suffice.
    """
    predictions = []
    for index, outcome in enumerate(predict_samples(counter, samples, settings, training_samples=training_samples), 1):
        if isinstance(outcome, Prediction):
            predictions.append(outcome)
        report(Progress(stage, index, len(samples)))
        if len(predictions) >= _MIN_PREDICTION_COUNT and time.monotonic() > deadline:
            break
    return predictions


def summarize_predictions(predictions: Iterable[Prediction]) -> Metrics:
    return summarize_scores([ImageScore.from_prediction(prediction) for prediction in predictions])
