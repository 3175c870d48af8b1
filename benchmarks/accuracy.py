"""Measures a model on annotated directories in every setting that the documentation reports.

    python benchmarks/accuracy.py DIRECTORY... [--settings NAME...] [--boxes DIRECTORY] [--model FILE] [--device NAME]

It prints one JSON line per directory and setting, then each setting's mean over the directories. Proposals are kept in
MaskCount's cache, so a second run takes seconds. The settings:

    own         each image's three boxes; also missed objects, the mask's AUC and, with --boxes, box overlap and size
    carried     the first image's boxes for the images after the fifth
    rescaled    the same, as if those images were taken at half or twice the size
    answers     three boxes and 20 answers
    learned     five finished images and no boxes on the rest
    learned_own five finished images, and three boxes on each of the rest
    fine_tuned  `learned` after fine-tuning on those five
    clicks      the clicks to label the directory in order, with and without learning
    negative    the share of true points that a "not this" box on the background costs
    latency     the time to update a result that has 2,000 confirmed points and 4,000 candidates
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from maskcount.annotation.edits import add_box
from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.matching import match_points
from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import Objects, build_point_tree, make_boxes, measure_box_overlaps
from maskcount.annotation.proposal import Calibration, Match, accept_candidates, mask_visible_candidates
from maskcount.inference.count_settings import CountSettings
from maskcount.inference.counter import Counter
from maskcount.inference.exemplar_selection import select_exemplar_boxes
from maskcount.inference.pipeline import Pipeline
from maskcount.inference.questions import QUESTION_COUNT, find_other_match_candidates
from maskcount.inference.result import ImageResult
from maskcount.inference.uncertainty import rank_uncertain_spots
from maskcount.training.evaluation import Prediction, predict_samples, summarize_predictions
from maskcount.training.fine_tuning import fine_tune_model
from maskcount.training.samples import load_samples
from maskcount.training.simulation import find_errors, simulate_answers, simulate_corrections

FINISHED_COUNT = 5
SETTINGS = [
    "own",
    "carried",
    "rescaled",
    "answers",
    "learned",
    "learned_own",
    "fine_tuned",
    "clicks",
    "negative",
    "latency",
]


def summarize(predictions):
    """Return the metrics, the share of images with a warning, and the label accuracy where there are several labels."""
    values = asdict(summarize_predictions(predictions))
    values["warned_share"] = np.mean([bool(prediction.proposal.warnings) for prediction in predictions])
    is_correct = []
    for prediction in predictions:
        found = accept_candidates(prediction.start, prediction.proposal).counted_objects
        truth = prediction.truth.counted_objects
        rows, true_rows = match_points(found.centers, truth.centers, get_radius(prediction))
        is_correct += (found.labels[rows] == truth.labels[true_rows]).tolist()
    if any(len(prediction.labels) > 1 for prediction in predictions):
        values["label_accuracy"] = np.mean(is_correct)
    return values


def get_radius(prediction):
    return np.mean([prediction.get_match_radius(label) for label in prediction.truth.counts])


def sample_background_points(prediction, count, min_distance):
    """Return up to `count` random positions that are over `min_distance` object sides from every object."""
    points = np.random.default_rng(0).random((20 * count, 2)) * prediction.truth.image_size
    distances = build_point_tree(prediction.truth.counted_objects.centers).query(points)[0]
    return points[distances > 2 * min_distance * get_radius(prediction)][:count]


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
        spot_count = round(prediction.estimate_count().count / 5)
        spots = rank_uncertain_spots(prediction.start, prediction.proposal)[:spot_count]
        offsets = (errors[:, None] - spots) / prediction.proposal.object_sides[0]
        found.append(np.c_[(np.abs(offsets).max(axis=2) <= 0.5).any(axis=1), (np.hypot(*offsets.T).T <= 1).any(axis=1)])
    return dict(zip(["spot_recall_square", "spot_recall_radius"], np.vstack(found).mean(axis=0), strict=True))


def measure_missed_share(predictions):
    """Return the share of true objects that no candidate matches, whatever its score."""
    matched_count = sum(
        len(match_points(p.truth.counted_objects.centers, p.proposal.points, get_radius(p))[0]) for p in predictions
    )
    return {"no_candidate_share": 1 - matched_count / sum(len(p.truth.counted_objects) for p in predictions)}


def measure_mask_auc(predictions):
    """Return the mean probability that the mask is higher at a background position than at an object's center."""
    areas = []
    for prediction in predictions:
        mask, background = prediction.proposal.background_mask, sample_background_points(prediction, 200, 1)
        if mask is not None and len(background):
            size = np.array(mask.shape[::-1])
            values = []
            for points in background, prediction.truth.counted_objects.centers:
                columns, rows = (points / prediction.truth.image_size * size).astype(int).clip(0, size - 1).T
                values.append(mask[rows, columns].astype(float))
            areas.append(mannwhitneyu(*values).statistic / len(values[0]) / len(values[1]))
    return {"mask_auc": np.mean(areas)} if areas else {}


def measure_boxes(predictions, boxes_by_name):
    """Return the mean IoU of matched proposed objects and of clicks on every object, and the ratio of median sides."""
    proposed_overlaps, clicked_overlaps, sides, true_sides = [], [], [], []
    for prediction in predictions:
        name = Path(prediction.truth.source["imagePath"])
        true_boxes = np.reshape(boxes_by_name.get(name.name) or boxes_by_name[name.stem], (-1, 4))
        centers, limits = (true_boxes[:, :2] + true_boxes[:, 2:]) / 2, np.tile(prediction.truth.image_size, 2)
        counted = accept_candidates(prediction.start, prediction.proposal)
        rows, true_rows = match_points(counted.counted_objects.centers, centers, get_radius(prediction))
        is_proposed = ~counted.counted_objects.is_box[rows]
        overlaps = measure_box_overlaps(counted.counted_extents[rows], true_boxes[true_rows])
        proposed_overlaps += overlaps[is_proposed].tolist()
        sizes = prediction.proposal.estimate_sizes(centers, prediction.proposal.labels[0])
        clicked_overlaps += measure_box_overlaps(make_boxes(centers, sizes).clip(0, limits), true_boxes).tolist()
        sides += counted.extent_sides[counted.is_counted].tolist()
        true_sides += np.sqrt((true_boxes[:, 2:] - true_boxes[:, :2]).prod(axis=1)).tolist()
    return {
        "proposed_iou": np.mean(proposed_overlaps),
        "clicked_iou": np.mean(clicked_overlaps),
        "median_size_ratio": np.median(sides) / np.median(true_sides),
    }


class DirectoryBenchmark:
    def __init__(self, counter, directory, arguments):
        self.counter, self.directory, self.arguments = counter, directory, arguments
        self.samples = load_samples([directory], assume_finished=True).samples[: arguments.limit]
        self.finished, self.later = self.samples[:FINISHED_COUNT], self.samples[FINISHED_COUNT:]
        self.settings = CountSettings(model_path=arguments.model, match=arguments.match)

    def predict(self, samples, *, counter=None, exemplars=(), training_samples=(), use_own_boxes=False):
        outcomes = predict_samples(
            counter or self.counter,
            samples,
            replace(self.settings, exemplars=tuple(exemplars), selects_exemplars=not exemplars),
            training_samples=training_samples,
            use_own_boxes=use_own_boxes or not (exemplars or training_samples),
            use_cache=True,
        )
        predictions = list(outcomes)
        for prediction in predictions:
            if not isinstance(prediction, Prediction):
                raise prediction
        return predictions

    def crop_first_exemplars(self):
        """Return each label's boxes from the first image that has it."""
        exemplars = []
        for sample in self.finished:
            boxes = select_exemplar_boxes(sample.annotation)
            is_new = ~np.isin(boxes.labels, [exemplar.label for exemplar in exemplars])
            exemplars += crop_boxes(sample.read_pixels(), boxes[is_new]) if is_new.any() else []
        return exemplars

    def measure_own(self):
        predictions = self.predict(self.samples)
        raw = [replace(p, proposal=replace(p.proposal, calibration=Calibration(1, 0))) for p in predictions]
        values = {
            **summarize(predictions),
            **measure_missed_share(predictions),
            **measure_mask_auc(predictions),
            "ambiguous_share": np.mean(
                [len(find_other_match_candidates(p.start, p.proposal)) > 0 for p in predictions]
            ),
            **measure_deviation_coverage(predictions, "calibrated"),
            **measure_deviation_coverage(raw, "uncalibrated"),
            **measure_sampling_coverage(predictions),
            **measure_spot_recall(predictions),
        }
        if self.arguments.boxes and (path := self.arguments.boxes / f"{self.directory.name}.json").exists():
            values |= measure_boxes(predictions, json.loads(path.read_text()))
        return values

    def measure_carried(self, factors=(1,)):
        exemplars, predictions = self.crop_first_exemplars(), []
        for index, factor in enumerate(factors):
            scaled = [replace(exemplar, source_side=exemplar.source_side * factor) for exemplar in exemplars]
            predictions += self.predict(self.later[index :: len(factors)], exemplars=scaled)
        return summarize(predictions)

    def measure_rescaled(self):
        return self.measure_carried((0.5, 2))

    def measure_answers(self):
        return summarize([simulate_answers(prediction, QUESTION_COUNT) for prediction in self.predict(self.samples)])

    def measure_learned(self):
        return summarize(self.predict(self.later, training_samples=self.finished))

    def measure_learned_own(self):
        values = summarize(self.predict(self.later, training_samples=self.finished, use_own_boxes=True))
        plain = summarize(self.predict(self.later))
        return values | {f"{key}_without": plain[key] for key in ("relative_error", "f1", "relative_interval_width")}

    def measure_fine_tuned(self):
        """The fine-tuned model is used only if cross-validation prefers it, as in the window."""
        with tempfile.TemporaryDirectory() as directory:
            path, device, start = Path(directory) / "model.safetensors", self.arguments.device, time.perf_counter()
            result = fine_tune_model(self.finished, path, model_path=self.arguments.model, device=device)
            extras = {"is_better": result.is_better, "training_seconds": time.perf_counter() - start}
            tuned = summarize(self.predict(self.later, counter=Counter(path, device), training_samples=self.finished))
        extras |= {f"{key}_if_always_used": tuned[key] for key in ("relative_error", "f1")}
        return (tuned if result.is_better else self.measure_learned()) | extras

    def measure_clicks(self):
        """The first image has its own boxes. Without learning, the others take those."""
        first = self.predict(self.samples[:1])
        plain = [*first, *self.predict(self.samples[1:], exemplars=self.crop_first_exemplars())]
        learned = list(first)
        for index in range(1, len(self.samples)):
            learned += self.predict(self.samples[index : index + 1], training_samples=self.samples[:index])
        plain_count = sum(simulate_corrections(prediction, 0, use_rescoring=False) for prediction in plain)
        learned_count = sum(simulate_corrections(prediction, 0, use_rescoring=True) for prediction in learned)
        return {"without_learning": plain_count, "with_learning": learned_count, "ratio": learned_count / plain_count}

    def measure_negative(self):
        pipeline, before_count, after_count = Pipeline(self.settings, lambda: self.counter), 0, 0
        for sample in self.samples:
            [prediction] = self.predict([sample])
            for point in sample_background_points(prediction, 5, 1.5)[:1]:
                label = prediction.proposal.labels[0]
                box = make_boxes(point[None], np.full((1, 2), prediction.proposal.get_object_side(label)))[0]
                result = pipeline.count(sample.record, add_box(prediction.start, box, label, is_negative=True))
                before_count += prediction.count_matches().matched_count
                after_count += (
                    Prediction(prediction.truth, result.annotation, result.proposal).count_matches().matched_count
                )
        return {"lost_share": 1 - after_count / max(before_count, 1)}

    def measure_latency(self):
        """The directory's size has no effect, since its learner is applied once, when the image is counted."""
        [prediction], rng = self.predict(self.samples[:1]), np.random.default_rng(0)
        proposal, rows = prediction.proposal, rng.integers(len(prediction.proposal), size=4000)
        names = ("scores", "label_indices", "sizes", "descriptors", "score_samples", "other_match_scores")
        columns = {name: getattr(proposal, name)[rows] for name in names if getattr(proposal, name) is not None}
        points = rng.random((len(rows), 2)) * 100 * proposal.object_sides[0]
        size = (round(points.max()) + 1,) * 2
        proposal = replace(proposal, image_size=size, points=points, **columns)
        result, durations = ImageResult(None, Annotation(size), proposal, proposal), []
        for point_count in range(2000, 2009):
            annotation = Annotation(size, Objects.from_points(points[:point_count] + 1, proposal.labels[0]))
            start = time.process_time()
            result.update(annotation).estimate_count(proposal.labels[0])
            durations.append(time.process_time() - start)
        return {"cpu_milliseconds": 1000 * np.median(durations)}


def print_row(directory, setting, values):
    rounded = {key: round(float(value), 3) for key, value in values.items()}
    print(json.dumps({"directory": directory, "setting": setting, **rounded}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--boxes", type=Path, help="a directory with NAME.json, from image name to all its boxes")
    parser.add_argument("--match", type=Match, choices=list(Match))
    parser.add_argument("--limit", type=int, help="use only this many images of each directory")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    # The settings share one directory's features.
    counter, results = Counter(arguments.model, arguments.device, cache_bytes=4 * 1024**3), defaultdict(list)
    for directory in arguments.directories:
        benchmark = DirectoryBenchmark(counter, directory, arguments)
        for setting in arguments.settings:
            results[setting].append(getattr(benchmark, f"measure_{setting}")())
            print_row(directory.name, setting, results[setting][-1])
        counter.encoder.cache.clear()
    for setting, rows in results.items():
        keys = dict.fromkeys(key for row in rows for key in row)
        print_row("mean", setting, {key: np.mean([row[key] for row in rows if key in row]) for key in keys})


if __name__ == "__main__":
    main()
