"""Fine-tuning the head on a user's finished images, judged by cross-validation."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..annotation.errors import MaskCountError
from ..annotation.project import read_project
from ..inference.count_settings import CountSettings
from ..inference.counter import Counter
from ..inference.directory_model import TRAINING_DIGESTS_KEY
from ..inference.model_file import load_model, save_model
from ..inference.model_info import SHIPPED_MODEL_PATH, ModelInfo, compute_model_digest
from ..inference.network.model import CountingNetwork, use_channels_last
from ..inference.pretrained import DownloadCallback
from .calibration import calibrate_interval
from .evaluation import Prediction, collect_predictions, compute_sample_digest, summarize_predictions
from .fine_tuning_data import LabelledView, encode_samples, load_batches, select_stored_exemplars
from .loop import Schedule, optimize
from .objective import DefaultObjective
from .progress import ProgressCallback, ignore_progress
from .result import TrainingResult, describe_provenance
from .samples import Sample
from .schedule import check_output_path
from .settings import FINE_TUNING_LEARNING_RATE

_FOLD_COUNT = 3
_MAX_VALIDATION_COUNT = 30
# Each model is validated as it is used: behind a learner, which is trained on this many images.
_LEARNER_IMAGE_COUNT = 5
_STEPS_PER_IMAGE = 25
_STEP_COUNT_RANGE = (120, 1000)
_ENCODING_TIME_SHARE = 0.25


def fine_tune_model(
    samples: Sequence[Sample],
    output_path: Path,
    *,
    model_path: Path | None = None,
    device: str = "auto",
    seed: int = 0,
    max_minutes: float | None = None,
    step_count: int | None = None,
    on_download: DownloadCallback | None = None,
    report: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Write a model fine-tuned on all `samples`, after cross-validating the procedure against the starting model.

    An existing file at `output_path` is kept if the new model is not better. `step_count` applies to each fold.
    """
    check_output_path(output_path)
    seconds = 60 * max_minutes if max_minutes else math.inf
    start_time = time.monotonic()
    counter = Counter(model_path, device, seed, on_download=on_download)
    info = counter.info
    if info.config.preset != "default":
        raise MaskCountError(f"a model of preset {info.config.preset!r} cannot be fine-tuned; use --from-scratch")
    trained_digests = info.provenance.get(TRAINING_DIGESTS_KEY, ())
    folds = split_into_folds(samples, trained_digests)
    views = encode_samples(
        counter, samples, np.random.default_rng(seed), start_time + _ENCODING_TIME_SHARE * seconds, report
    )
    settings = CountSettings(match=read_project(samples[0].group).match)

    def validate_fold(fold: Sequence[Sample], stage: str) -> list[Prediction]:
        others = [sample for sample in samples if sample not in fold][:_LEARNER_IMAGE_COUNT]
        return collect_predictions(counter, fold, report, stage, settings, others)

    def train_network(held_out: Sequence[Sample], stage: str, remaining_run_count: int) -> tuple[CountingNetwork, int]:
        remaining_seconds = start_time + seconds - time.monotonic() - validation_seconds * (remaining_run_count - 1)
        run_step_count = step_count or int(
            np.clip(_STEPS_PER_IMAGE * (len(samples) - len(held_out)), *_STEP_COUNT_RANGE)
        )
        max_seconds = max(remaining_seconds / remaining_run_count, 1) if max_minutes else None
        network = load_model(model_path)[0]
        training_views = [view for view in views if view.sample not in held_out]
        schedule = Schedule(run_step_count, max_seconds, seed, weight_decay=0)
        return network, _train_head(network, counter, training_views, schedule, stage, report)

    validation_start_time = time.monotonic()
    before = [prediction for fold in folds for prediction in validate_fold(fold, "measuring the current model")]
    validation_seconds = (time.monotonic() - validation_start_time) / max(len(folds), 1)
    after: list[Prediction] = []
    for index, fold in enumerate(folds):
        stage = f"cross-validation {index + 1} of {len(folds)}"
        counter.replace_head(train_network(fold, stage, len(folds) - index + 1)[0].head)
        after += validate_fold(fold, f"{stage}: measuring")
    result = TrainingResult(output_path, None, None)
    if before and after:
        result = TrainingResult(output_path, summarize_predictions(before), summarize_predictions(after))
    if (
        output_path.exists()
        and not result.is_better
        and (after or output_path.samefile(model_path or SHIPPED_MODEL_PATH))
    ):
        return replace(result, is_written=False)

    network, final_step_count = train_network((), "training", 1)
    exemplars = select_stored_exemplars(views)
    provenance = describe_provenance(samples, [sample for fold in folds for sample in fold]) | {
        "step_count": final_step_count,
        "seed": seed,
        "base_model_sha256": compute_model_digest(model_path),
        TRAINING_DIGESTS_KEY: sorted({*trained_digests, *map(compute_sample_digest, samples)}),
    }
    labels = tuple(dict.fromkeys(exemplar.label for exemplar in exemplars))
    config = calibrate_interval(info.config, after, is_new_class=not trained_digests)
    save_model(output_path, network, ModelInfo(config, labels, exemplars, provenance))
    return result


def split_into_folds(samples: Sequence[Sample], trained_digests: Collection[str] = ()) -> list[list[Sample]]:
    """Return disjoint validation sets of images that have exemplars. A single image gives none.

    Images that the starting model was trained on are left out if there are others, since they would flatter it.
    """
    candidates = [sample for sample in samples if sample.annotation.counted_objects.is_box.any()]
    if not candidates:
        raise MaskCountError("no finished image has a rectangle to serve as an exemplar")
    if len(candidates) == 1:
        return []
    if trained_digests:
        candidates = [s for s in candidates if compute_sample_digest(s) not in trained_digests] or candidates
    candidates = candidates[:: math.ceil(len(candidates) / _MAX_VALIDATION_COUNT)]
    # Each fold is a run of neighbors, which are often frames or tiles of one scene.
    index_groups = np.array_split(np.arange(len(candidates)), min(_FOLD_COUNT, len(candidates)))
    return [[candidates[index] for index in indices.tolist()] for indices in index_groups]


def _train_head(
    network: CountingNetwork,
    counter: Counter,
    views: Sequence[LabelledView],
    schedule: Schedule,
    stage: str,
    report: ProgressCallback,
) -> int:
    """Train the head of `network` in place, and return the number of steps."""
    if not views:
        return 0
    use_channels_last(network.head.to(counter.device))
    objective = DefaultObjective(network.head, counter.config, freezes_statistics=True)
    learning_rates = [(objective.parameters(), FINE_TUNING_LEARNING_RATE)]
    load_from_step = partial(load_batches, views, schedule.seed)
    return optimize(objective, learning_rates, load_from_step, schedule, stage=stage, report=report)
