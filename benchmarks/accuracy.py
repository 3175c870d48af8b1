"""Measures a model on annotated directories in every setting that the documentation reports.

    python benchmarks/accuracy.py DIRECTORY... [--settings own no_mask carried rescaled fine_tuned] [--model FILE]

It prints one JSON line per directory and setting, then each setting's mean over the directories.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.matching import MatchCounts, count_matches, match_points
from maskcount.annotation.objects import Objects
from maskcount.annotation.proposal import Calibration, mask_visible_candidates
from maskcount.inference.counter import Counter
from maskcount.inference.uncertainty import rank_uncertain_spots
from maskcount.training.evaluation import predict_samples, select_exemplar_boxes, summarize_predictions
from maskcount.training.fine_tuning import fine_tune_model
from maskcount.training.samples import load_samples
from maskcount.training.simulation import find_errors, simulate_corrections
from maskcount.training.synthetic.demo import generate_berry_bush

TRAINING_IMAGE_COUNT = 5
SETTINGS = ["own", "no_mask", "carried", "rescaled", "fine_tuned"]


def summarize(predictions):
    return asdict(summarize_predictions(predictions))


def measure_deviation_coverage(predictions, name):
    """Return the share of true counts within 1, 2 and 3 standard deviations."""
    estimates = [prediction.estimate_count() for prediction in predictions]
    errors = [abs(e.count - len(p.truth.counted_objects)) for e, p in zip(estimates, predictions, strict=True)]
    deviations = np.array([estimate.deviation for estimate in estimates])
    return {f"{name}_{factor}_sigma": np.mean(errors <= factor * deviations) for factor in (1, 2, 3)}


def measure_sampling_coverage(predictions):
    """The same from the spread of the Bayesian attention's draws alone, as in the paper."""
    ratios = []
    for prediction in predictions:
        counts = (prediction.proposal.score_samples >= prediction.proposal.threshold).sum(axis=0)
        ratios.append(abs(counts.mean() - len(prediction.truth.counted_objects)) / (counts.std() + 1e-9))
    return {f"sampling_{factor}_sigma": np.mean(np.array(ratios) <= factor) for factor in (1, 2, 3)}


def measure_spot_recall(predictions):
    """Return the share of errors in the top spots, as many as a fifth of the points.

    A spot is a square of one exemplar side, or (`radius`) a circle whose radius is one exemplar side.
    """
    found = []
    for prediction in predictions:
        shown = prediction.proposal.select_objects(mask_visible_candidates(prediction.start, prediction.proposal))
        missing, spurious_rows = find_errors(prediction, prediction.start, shown)
        errors = np.vstack([missing.centers, shown.centers[spurious_rows - len(prediction.start.objects)]])
        spots = rank_uncertain_spots(prediction.start, prediction.proposal)[
            : round(prediction.estimate_count().count / 5)
        ]
        offsets = (errors[:, None] - spots) / prediction.proposal.object_sides[0]
        found.append(np.c_[(np.abs(offsets).max(axis=2) <= 0.5).any(axis=1), (np.hypot(*offsets.T).T <= 1).any(axis=1)])
    return dict(zip(["spot_recall_square", "spot_recall_radius"], np.vstack(found).mean(axis=0), strict=True))


def measure_own(counter, samples, arguments):
    predictions = list(predict_samples(counter, samples))
    raw = [replace(p, proposal=replace(p.proposal, calibration=Calibration(1, 0))) for p in predictions]
    plain, rescored = (
        sum(simulate_corrections(p, 0, use_rescoring=flag) for p in predictions) for flag in (False, True)
    )
    return {
        **summarize(predictions),
        **measure_deviation_coverage(predictions, "calibrated"),
        **measure_deviation_coverage(raw, "uncalibrated"),
        **measure_sampling_coverage(predictions),
        **measure_spot_recall(predictions),
        "click_ratio": rescored / max(plain, 1),
    }


def measure_no_mask(counter, samples, arguments):
    config, counter.config = counter.config, replace(counter.config, use_mask=False)
    predictions = list(predict_samples(counter, samples))
    counter.config = config
    return summarize(predictions)


def measure_carried(counter, samples, arguments, factors=(1,)):
    """Count the later images with the first image's exemplars, as if taken at `factors` times their size."""
    exemplars = crop_boxes(samples[0].read_pixels(), select_exemplar_boxes(samples[0].annotation))
    predictions, later_samples = [], samples[TRAINING_IMAGE_COUNT:]
    for index, factor in enumerate(factors):
        scaled = [replace(exemplar, source_side=exemplar.source_side * factor) for exemplar in exemplars]
        predictions += predict_samples(counter, later_samples[index :: len(factors)], scaled)
    return summarize(predictions)


def measure_rescaled(counter, samples, arguments):
    return measure_carried(counter, samples, arguments, (0.5, 2))


def measure_fine_tuned(counter, samples, arguments):
    with tempfile.TemporaryDirectory() as directory:
        path, start = Path(directory) / "model.safetensors", time.perf_counter()
        result = fine_tune_model(
            samples[:TRAINING_IMAGE_COUNT], path, model_path=arguments.model, device=arguments.device
        )
        seconds = time.perf_counter() - start
        after = summarize(predict_samples(Counter(path, arguments.device), samples[TRAINING_IMAGE_COUNT:]))
    before = summarize(predict_samples(counter, samples[TRAINING_IMAGE_COUNT:]))
    extras = {"is_better": result.is_better, "training_seconds": seconds}
    return after | {f"{key}_before": before[key] for key in ("relative_error", "f1")} | extras


def measure_color_labels(counter):
    """Return how often a matched point has the right label, on bushes with two classes that differ only in color."""
    color_pairs = [
        [(0.63, 0.55, 0.62), (0.2, 0.45, 0.8)],
        [(0.0, 0.85, 0.75), (0.24, 0.7, 0.6)],
        [(0.98, 0.8, 0.6), (0.08, 0.8, 0.9)],
        [(0.66, 0.5, 0.45), (0.93, 0.5, 0.6)],
    ]
    is_correct, matches = [], MatchCounts()
    for seed, colors in enumerate(color_pairs, 100):
        pixels, objects = generate_berry_bush(seed, dict(zip(["ripe", "unripe"], colors, strict=True)))
        order = np.argsort(np.abs(objects.sides - np.median(objects.sides)))
        boxes = Objects.concatenate(objects[order[objects.labels[order] == label][:3]] for label in objects.label_names)
        proposal = counter.propose(pixels, crop_boxes(pixels, boxes))
        visible = proposal.select_objects(proposal.scores >= proposal.threshold)
        rows, true_rows = match_points(visible.centers, objects.centers, 16)
        is_correct += (visible.labels[rows] == objects.labels[true_rows]).tolist()
        matches += count_matches(visible.centers, objects.centers, 16)
    return {"label_accuracy": np.mean(is_correct), "matched_count": len(is_correct), "f1": matches.f1}


def print_row(directory, setting, values):
    rounded = {key: round(float(value), 3) for key, value in values.items()}
    print(json.dumps({"directory": directory, "setting": setting, **rounded}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--color-labels", action="store_true", help="also measure labelling on generated scenes")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    counter, results = Counter(arguments.model, arguments.device), defaultdict(list)
    counter.encoder.cache.max_bytes = 4 * 1024**3  # The settings share one directory's features.
    for directory in arguments.directories:
        samples = load_samples([directory], assume_finished=True).samples
        for setting in arguments.settings:
            results[setting].append(globals()[f"measure_{setting}"](counter, samples, arguments))
            print_row(directory.name, setting, results[setting][-1])
        counter.encoder.cache.clear()
    for setting, rows in results.items():
        print_row("mean", setting, {key: np.mean([row[key] for row in rows]) for key in rows[0]})
    if arguments.color_labels:
        print_row("generated", "color_labels", measure_color_labels(counter))


if __name__ == "__main__":
    main()
