"""Evaluating a model on a directory, for the command line and the Python API."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..annotation.errors import FileError
from ..annotation.proposal import Match
from ..inference.count_settings import read_count_settings
from ..inference.counter import Counter
from ..inference.directory_model import TRAINING_DIGESTS_KEY
from .evaluation import ImageScore, Metrics, compute_sample_digest, predict_samples, summarize_scores
from .samples import load_samples, raise_failure
from .simulation import simulate_answers, simulate_corrections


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
    match: Match | str | None = None,
    learn_from: int = 0,
    answer_count: int = 0,
    interactive: bool = False,
    assume_finished: bool = False,
    seed: int = 0,
    on_note: Callable[[str], None] | None = None,
    on_failure: Callable[[FileError], None] = raise_failure,
    on_progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Score counts against the finished images of a directory. No image is learned from while it is scored.

    Args:
        directory: A directory tree of images with complete annotations.
        counter: The model to evaluate; by default the directory's.
        exemplars: A reference LabelMe file or an exemplar set, used instead of each image's own boxes.
        match: "kind" or "appearance"; by default the directory's setting.
        learn_from: Train the learner on this many first images, and score the others without their boxes.
        answer_count: Score each image after this many true answers to its questions.
        interactive: Also count a simulated annotator's clicks, whose order `seed` sets.
        assume_finished: Take every file of another tool as complete.
        on_note: Receives each assumption that was made.
        on_failure: Receives the error of each unusable image; by default it is raised.
        on_progress: Receives the completed and the total number of images.

    Returns:
        The pooled metrics, and the click counts if `interactive`.

    Example:
        >>> maskcount.evaluate_directory("pears", learn_from=5).metrics.f1
    """
    sample_set = load_samples([Path(directory)], assume_finished=assume_finished)
    sample_set.report_selection(on_note, on_failure)
    settings = read_count_settings(Path(directory), exemplars=exemplars, match=match)
    counter = counter or Counter(settings.model_path, seed=seed)
    training_samples, samples = sample_set.samples[:learn_from], sample_set.samples[learn_from:]
    trained_digests = counter.info.provenance.get(TRAINING_DIGESTS_KEY, ())
    if trained_digests and on_note and (count := sum(compute_sample_digest(s) in trained_digests for s in samples)):
        on_note(f"The model was fine-tuned on {count} of these images, so its scores on them are too good.")
    outcomes = predict_samples(
        counter, samples, settings, training_samples=training_samples, use_own_boxes=not (exemplars or learn_from)
    )
    scores, plain_clicks, rescored_clicks = [], 0, 0
    for index, outcome in enumerate(outcomes, 1):
        if isinstance(outcome, FileError):
            on_failure(outcome)
        else:
            scores.append(ImageScore.from_prediction(simulate_answers(outcome, answer_count)))
            if interactive:
                plain_clicks += simulate_corrections(outcome, seed, use_rescoring=False)
                rescored_clicks += simulate_corrections(outcome, seed, use_rescoring=True)
        if on_progress:
            on_progress(index, len(samples))
    if not scores:
        raise FileError(directory, "it has no finished image that can be evaluated")
    return Evaluation(summarize_scores(scores), ClickCounts(plain_clicks, rescored_clicks) if interactive else None)
