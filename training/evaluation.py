"""Scores proposals against finished annotations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar
from ..annotation.matching import MatchCounts, count_matches, estimate_object_side
from ..annotation.model import Annotation
from ..annotation.objects import FloatArray, Objects
from ..annotation.proposal import Proposal, accept_candidates
from ..inference.batch import CountingInput, map_ahead, prepare_input, select_thread_count
from ..inference.uncertainty import CountEstimate, estimate_count, sum_estimates
from .progress import Progress, ProgressCallback
from .samples import Sample

if TYPE_CHECKING:
    from ..inference.counter import Counter

_EXEMPLAR_COUNT = 3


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
        objects = self.start.objects if label in self.start.objects.label_names else self.truth.objects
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


def select_exemplar_boxes(annotation: Annotation) -> Objects:
    """Return each label's boxes. Where every object has one, only the three of most typical size are exemplars."""
    objects, parts = annotation.counted_objects, []
    for label in objects.label_names:
        members = objects[objects.labels == label]
        if members.is_box.all():
            deviations = np.abs(members.sides - np.median(members.sides))
            members = members[np.sort(np.argsort(deviations, kind="stable")[:_EXEMPLAR_COUNT])]
        parts.append(members[members.is_box])
    return Objects.concatenate(parts)


def predict_samples(
    counter: Counter, samples: Iterable[Sample], exemplars: Sequence[Exemplar] = ()
) -> Iterator[Prediction | FileError]:
    """Count each sample from its own boxes or, if `exemplars` are given, from those and nothing in its file.

    An image with no box takes the model's stored exemplars, or else those of the latest image that had boxes.
    """

    def read_input(sample: Sample) -> tuple[Annotation, CountingInput]:
        truth = sample.annotation
        boxes = Objects.create_empty() if exemplars else select_exemplar_boxes(truth)
        start = Annotation(truth.image_size, boxes, regions=truth.regions, source=truth.source)
        source = prepare_input(sample.record, start, counter.config)
        source.image.key = sample
        return truth, source

    ordered = sorted(samples, key=lambda sample: not sample.annotation.objects.is_box.any())
    latest_exemplars: Sequence[Exemplar] = ()
    for outcome in map_ahead(read_input, ordered, select_thread_count(counter)):
        if isinstance(outcome, FileError):
            yield outcome
            continue
        truth, source = outcome
        carried = () if source.exemplars else exemplars or counter.exemplars or latest_exemplars
        latest_exemplars = source.exemplars or latest_exemplars
        try:
            yield Prediction(truth, source.annotation, counter.propose(source.image, source.exemplars, carried))
        except ExemplarError as error:
            assert source.record is not None
            yield FileError(source.record.annotation_path, str(error))


def collect_predictions(
    counter: Counter, samples: Sequence[Sample], report: ProgressCallback, stage: str = "validating"
) -> list[Prediction]:
    """Return the predictions of the validation `samples`, leaving out any whose boxes are unusable as exemplars."""
    predictions = []
    for index, outcome in enumerate(predict_samples(counter, samples), 1):
        if isinstance(outcome, Prediction):
            predictions.append(outcome)
        report(Progress(stage, index, len(samples)))
    return predictions


def summarize_predictions(predictions: Iterable[Prediction]) -> Metrics:
    return summarize_scores([ImageScore.from_prediction(prediction) for prediction in predictions])
