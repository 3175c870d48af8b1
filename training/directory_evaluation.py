"""Evaluating a model on a directory, for the command line and the Python API."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..annotation.errors import FileError
from ..annotation.exemplars import read_exemplars
from ..inference.counter import Counter
from .evaluation import ImageScore, Metrics, predict_samples, summarize_scores
from .samples import load_samples, raise_failure
from .simulation import simulate_corrections


@dataclass(frozen=True)
class ClickCounts:
    clicks_without_rescoring: int
    clicks_with_rescoring: int


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    clicks: ClickCounts | None


def evaluate_directory(
    directory: Path | str,
    counter: Counter | None = None,
    *,
    exemplars: Path | str | None = None,
    interactive: bool = False,
    assume_finished: bool = False,
    seed: int = 0,
    on_note: Callable[[str], None] | None = None,
    on_failure: Callable[[FileError], None] = raise_failure,
    on_progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Score the finished images in `directory`, each counted from its own boxes or else from `exemplars`."""
    sample_set = load_samples([Path(directory)], assume_finished=assume_finished)
    sample_set.report_selection(on_note, on_failure)
    carried = read_exemplars(Path(exemplars)) if exemplars else []
    scores, plain_clicks, rescored_clicks = [], 0, 0
    for index, outcome in enumerate(predict_samples(counter or Counter(seed=seed), sample_set.samples, carried), 1):
        if isinstance(outcome, FileError):
            on_failure(outcome)
        else:
            scores.append(ImageScore.from_prediction(outcome))
            if interactive:
                plain_clicks += simulate_corrections(outcome, seed, use_rescoring=False)
                rescored_clicks += simulate_corrections(outcome, seed, use_rescoring=True)
        if on_progress:
            on_progress(index, len(sample_set.samples))
    if not scores:
        raise FileError(directory, "it has no finished image that can be evaluated")
    return Evaluation(summarize_scores(scores), ClickCounts(plain_clicks, rescored_clicks) if interactive else None)
