"""Measures how close a spot check brings a total, and whether the intervals of totals and yields hold.

    python benchmarks/spot_checks.py DIRECTORY... [--runs 20] [--actions 150]

Each directory holds images with complete LabelMe files: three rectangles, and a point on every other object. The model
sees only the rectangles. A simulated checker corrects the squares from the points: a click per wrong or missing mark,
and a key press per square. The model runs once per image; its proposals are cached.
"""

import argparse
import json
import statistics
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from maskcount.annotation.dataset import ImageRecord, find_image_records
from maskcount.annotation.matching import match_points
from maskcount.annotation.model import Annotation, Square, Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.project import Project
from maskcount.inference.count_settings import CountSettings
from maskcount.inference.counter import Counter
from maskcount.inference.pipeline import Pipeline
from maskcount.inference.result import ImageResult
from maskcount.inference.survey.measuring import measure_result
from maskcount.inference.survey.model import ImageEntry, ImageState
from maskcount.inference.survey.settings import Planting
from maskcount.inference.survey.spot_check import confirm_square, draw_squares
from maskcount.inference.survey.totals import CorrectedCounts
from maskcount.inference.survey.yields import calibrate_picked_plants, estimate_yield

TOLERANCE = 0.07
YIELDS_PER_RUN = 20
PICKED_PLANT_COUNT = 4


@dataclass(frozen=True)
class ImageSet:
    pipeline: Pipeline
    results: dict[ImageRecord, ImageResult]
    truths: dict[ImageRecord, Objects]


def load_image_set(source: Path, directory: Path, model_path: Path | None) -> ImageSet:
    """Link the images of `source` into `directory`, with annotations that have only their rectangles."""
    truths = {}
    for source_record in find_image_records(source):
        annotation, image_path = source_record.read_annotation(), directory / source_record.image_path.name
        image_path.symlink_to(source_record.image_path.absolute())
        record = ImageRecord(image_path, image_path.with_suffix(".json"))
        boxes = annotation.objects[annotation.objects.is_box]
        record.write_annotation(Annotation(annotation.image_size, boxes, status=Status.DRAFT))
        truths[record] = annotation.counted_objects
    pipeline = Pipeline(CountSettings(directory, model_path), cache(lambda: Counter(model_path)))
    return ImageSet(pipeline, {record: pipeline.count(record) for record in truths}, truths)


def create_entries(results: dict[ImageRecord, ImageResult]) -> list[ImageEntry]:
    return [
        ImageEntry(
            record=record,
            name=record.image_path.name,
            group="",
            state=ImageState.AUTOMATIC,
            measurement=measure_result(result, Project(Path())),
            image_size=result.annotation.image_size,
            digest=record.image_path.name,
        )
        for record, result in results.items()
    ]


def check_squares(
    image_set: ImageSet, action_budget: int, seed: int
) -> tuple[dict[ImageRecord, ImageResult], list[int]]:
    """Return the results and the number of actions per square.

    The checker stops when an average square no longer fits into `action_budget`. Dropping a started square instead
    would select against those with many errors.
    """
    results, action_counts = dict(image_set.results), list[int]()
    for drawn in draw_squares(create_entries(results), seed):
        if action_counts and sum(action_counts) + statistics.fmean(action_counts) > action_budget:
            break
        record, square = drawn.entry.record, Square(drawn.box, tuple(drawn.entry.counts))
        result, truth = results[record], image_set.truths[record]
        marks = result.counted_annotation.counted_objects
        radius = float(truth.sides[truth.is_box].mean()) / 2
        mark_rows, truth_rows = match_points(marks.centers, truth.centers, radius)
        kept_rows = np.union1d(mark_rows, np.flatnonzero(marks.is_box))
        missed = truth.remove(np.union1d(truth_rows, np.flatnonzero(truth.is_box)))
        clicked = missed.append(marks.remove(kept_rows))
        action_counts.append(1 + int(square.mask_points(clicked.centers, clicked.labels).sum()))
        results[record] = result.update(
            confirm_square(result.annotation, square, result, marks[kept_rows].append(missed))
        )
    return results, action_counts


def apply_learning(image_set: ImageSet, results: dict[ImageRecord, ImageResult]) -> dict[ImageRecord, ImageResult]:
    annotations = {record: result.annotation for record, result in results.items()}
    image_set.pipeline.reload(unsaved=annotations)
    return {record: image_set.pipeline.count(record, annotation) for record, annotation in annotations.items()}


def is_yield_covered(corrected: CorrectedCounts, true_counts: np.ndarray, generator: np.random.Generator) -> bool:
    """Each image is one plant of a block. Two thirds of them are photographed, and some of those are picked.

    A plant has 1.6 times its visible objects, give or take 20%, and the entered weight is wrong as the default assumes.
    """
    plant_count = len(true_counts)
    plant_totals = true_counts * 1.6 * generator.lognormal(-0.02, 0.2, plant_count)
    rows = generator.permutation(plant_count)[: 2 * plant_count // 3]
    entries, picked_rows = [corrected.entries[row] for row in rows], rows[:PICKED_PLANT_COUNT]
    calibration = calibrate_picked_plants(
        plant_totals[picked_rows].round().tolist(), corrected.values[picked_rows].tolist(), None
    )
    planting = Planting(plant_count, object_grams=1000)
    estimate = estimate_yield(corrected.values[rows], corrected.estimate_total(entries), planting, calibration, None)
    assert estimate.kilograms and estimate.kilograms.interval
    low, high = estimate.kilograms.interval
    return bool(low <= plant_totals.sum() * generator.normal(1, 0.1 / 1.645) <= high)


def measure_run(image_set: ImageSet, results: dict[ImageRecord, ImageResult], seed: int) -> dict[str, float]:
    entries = create_entries(results)
    corrected = CorrectedCounts(entries, next(iter(entries[0].counts)))
    true_counts = np.array([len(image_set.truths[entry.record]) for entry in corrected.entries])
    total, true_total, generator = corrected.estimate_total(entries), true_counts.sum(), np.random.default_rng(seed)
    error = abs(total.count - true_total) / true_total
    return {
        "error": error,
        "within_tolerance": error <= TOLERANCE,
        "half_width": (total.high - total.low) / 2 / true_total,
        "total_coverage": total.low <= true_total <= total.high,
        "yield_coverage": np.mean([is_yield_covered(corrected, true_counts, generator) for _ in range(YIELDS_PER_RUN)]),
    }


def measure_set(image_set: ImageSet, run_count: int, action_budget: int, *, use_learning: bool) -> dict[str, float]:
    runs = []
    for seed in range(run_count):
        results, action_counts = check_squares(image_set, action_budget, seed)
        results = apply_learning(image_set, results) if use_learning else results
        runs.append(
            {"squares": len(action_counts), "actions": sum(action_counts), **measure_run(image_set, results, seed)}
        )
    return {"error_before": measure_run(image_set, image_set.results, 0)["error"], **average_rows(runs)}


def average_rows(rows: list[dict[str, float]]) -> dict[str, float]:
    return {key: round(statistics.fmean(float(row[key]) for row in rows), 3) for key in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--actions", type=int, default=150, help="Clicks and key presses per run.")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--no-learning", action="store_true")
    arguments = parser.parse_args()
    rows = []
    for source in arguments.directories:
        with tempfile.TemporaryDirectory() as directory:
            image_set = load_image_set(source, Path(directory), arguments.model)
            rows.append(
                measure_set(image_set, arguments.runs, arguments.actions, use_learning=not arguments.no_learning)
            )
        print(json.dumps({"set": source.name, **average_rows(rows[-1:])}), flush=True)
    print(json.dumps({"set": "mean", **average_rows(rows)}))


if __name__ == "__main__":
    main()
