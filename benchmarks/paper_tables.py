"""Trains and evaluates the rows of the two papers' ablation tables, and prints one JSON line per row.

    python benchmarks/paper_tables.py --maskcount TRAINING EVALUATION --bayesian TRAINING EVALUATION

Each model is trained as by `maskcount train --from-scratch --preset`. A model that is already in the output directory
is only evaluated.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch

from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.matching import MatchCounts, count_matches, match_points
from maskcount.annotation.model import Annotation
from maskcount.annotation.storage import get_cache_directory
from maskcount.inference.config import OUTPUT_STRIDE, ModelConfig
from maskcount.inference.counter import Counter
from maskcount.inference.devices import select_device
from maskcount.inference.model_file import load_model, save_model
from maskcount.inference.tiling import compute_scaled_size, crop_with_padding, resize_pixels
from maskcount.inference.uncertainty import compute_uncertainty_map, estimate_count
from maskcount.training.papers.run import train_paper_preset
from maskcount.training.progress import ignore_progress
from maskcount.training.run import train_model
from maskcount.training.samples import load_samples

PRESETS = {"maskcount": "paper", "bayesian": "bayesian"}
OVERFIT_SETTINGS = {"use_augmentation": False, "crop_mode": "resize"}
"""With these, training and counting see the same five inputs."""
ROWS = {
    "bayesian": {},
    "maskcount": {},
    "maskcount-plain-tiles": {"crop_mode": "plain"},
    "bayesian-euclidean-loss": {"counting_loss": "euclidean"},
    "maskcount-no-mask": {"use_mask": False},
    "bayesian-no-attention": {"attention": "none"},
    "maskcount-no-contrastive-loss": {"use_contrastive_loss": False},
    "bayesian-no-augmentation": {"use_augmentation": False},
    "bayesian-overfit": OVERFIT_SETTINGS | {"max_tile_size": 256, "working_side": 20},
    "maskcount-overfit": OVERFIT_SETTINGS,
}
"""Row name -> settings. The name's first word is the paper."""
OVERFIT_IMAGE_COUNT = 5
DRAW_COUNT = 30
MASS_OFFSET = 0.01
"""Keeps the relative deviation low on empty ground."""
TIMED_IMAGE_COUNT = 3


def load_overfit_samples(directory):
    return load_samples([directory], assume_finished=True).samples[:OVERFIT_IMAGE_COUNT]


def prepare_model(row, training_directory, seed, arguments):
    """Return the path of the row's model, which is trained if it is absent."""
    path = arguments.output_directory / f"{row}-{seed}.safetensors"
    if path.exists():
        return path
    if row == "maskcount-plain-tiles":  # Tiling is a matter of inference, so this row shares the full model's weights.
        network, info = load_model(prepare_model("maskcount", training_directory, seed, arguments))
        save_model(path, network, replace(info, config=replace(info.config, **ROWS[row])))
        return path
    settings = dict(item.split("=") for item in arguments.setting) | ROWS[row]
    config = ModelConfig.from_preset(PRESETS[row.partition("-")[0]], settings)
    limits = {"seed": seed, "step_count": arguments.steps, "max_minutes": arguments.max_minutes}
    if row.endswith("overfit"):  # No image is held out, so the threshold stays at its default.
        samples, device = load_overfit_samples(training_directory), select_device(arguments.device)
        with TemporaryDirectory() as directory:
            save_model(path, *train_paper_preset(samples, config, device, Path(directory), ignore_progress, **limits))
        return path
    result = train_model(
        [training_directory],
        path,
        from_scratch=True,
        config=config,
        device=arguments.device,
        assume_finished=True,
        **limits,
    )
    print(f"{row}, seed {seed}, on the held-out training images: {result.after}", file=sys.stderr)
    return path


def summarize_errors(prefix, errors):
    return {f"{prefix}_mae": np.abs(errors).mean(), f"{prefix}_rmse": np.sqrt(np.square(errors).mean())}


def evaluate_counter(counter, samples, *, use_boxes):
    """With `use_boxes`, count from each image's first three boxes, and otherwise from the pixels alone."""
    integral_errors, point_errors, matches = [], [], MatchCounts()
    for sample in samples:
        pixels, objects = sample.read_pixels(), sample.annotation.counted_objects
        boxes = objects[objects.is_box][:3]
        proposal = counter.propose(pixels, crop_boxes(pixels, boxes) if use_boxes else ())
        points = proposal.points[proposal.scores >= proposal.threshold]
        integral_errors.append(proposal.density_maps.sum() - len(objects))
        point_errors.append(len(points) - len(objects))
        matches += count_matches(points, objects.centers, boxes.sides.mean() / 2)
    return summarize_errors("integral", integral_errors) | summarize_errors("point", point_errors) | {"f1": matches.f1}


@torch.no_grad()
def sample_density_maps(counter, pixels, object_side):
    """Return the densities (DRAW_COUNT, height / 4, width / 4) of the whole image at the working scale."""
    size = np.array(compute_scaled_size(pixels.shape[1::-1], counter.config.working_side / object_side / 16)) * 16
    padding, head = counter.config.tile_padding, counter.network.head
    tile = crop_with_padding(resize_pixels(pixels, size), (-padding, -padding), size + 2 * padding)
    embedding = head.embed_features(counter.network.backbone(torch.from_numpy(tile)[None].to(counter.device)))
    quantiles = torch.rand(DRAW_COUNT, head.attention_width, generator=torch.Generator().manual_seed(0))
    draws = torch.cat([head.decode_density(embedding, draw.to(counter.device)) for draw in quantiles]).cpu().numpy()
    start = padding // OUTPUT_STRIDE
    return draws[:, start : draws.shape[1] - start, start : draws.shape[2] - start]


def compute_flip_map(proposal):
    """Return, per pixel, the expected number of nearby points on which a draw and the mean attention disagree."""
    is_visible = proposal.scores >= proposal.threshold
    flip_rates = ((proposal.score_samples >= proposal.threshold) != is_visible[:, None]).mean(axis=1)
    values = np.zeros(proposal.image_size[::-1], np.float32)
    np.add.at(values, tuple(proposal.points.astype(int).T[::-1]), flip_rates)
    return cv2.boxFilter(values, -1, (round(proposal.object_sides[0]),) * 2, normalize=False).round(4)


def mask_uncertain_points(uncertainty_map, points, image_size):
    """Return which `points` lie in the most uncertain tenth of the image."""
    map_size = np.array(uncertainty_map.shape[::-1])
    columns, rows = (points / image_size * map_size).astype(int).clip(0, map_size - 1).T
    return uncertainty_map[rows, columns] > np.quantile(uncertainty_map, 0.9)


def evaluate_uncertainty(counter, samples):
    """Return the coverage of the count's intervals, and how much of the points' errors each uncertainty map marks."""
    outcomes = defaultdict(list)
    for sample in samples:
        pixels, objects = sample.read_pixels(), sample.annotation.counted_objects
        proposal, start = counter.propose(pixels, ()), Annotation(sample.annotation.image_size)
        draws = sample_density_maps(counter, pixels, proposal.object_sides[0])
        sums, variance_map = draws.sum(axis=(1, 2)), draws.var(axis=0)
        estimate = estimate_count(start, proposal, proposal.labels[0])
        for name, center, deviation in [
            ("equation_9", sums.mean(), variance_map.sum() ** 0.5),
            ("summed_draws", sums.mean(), sums.std()),
            ("calibrated", estimate.count, estimate.deviation),
        ]:
            for factor in (1, 2, 3):
                outcomes[f"{name}_{factor}_sigma"].append(abs(center - len(objects)) <= factor * deviation)
        points = proposal.points[proposal.scores >= proposal.threshold]
        matched, found = match_points(points, objects.centers, objects[objects.is_box].sides.mean() / 2)
        errors = np.vstack([np.delete(points, matched, 0), np.delete(objects.centers, found, 0)])
        window = (counter.config.working_side // OUTPUT_STRIDE - 1,) * 2
        masses = np.array([cv2.boxFilter(draw, -1, window, normalize=False) for draw in draws])
        maps = {
            "equation_8": cv2.blur(variance_map, window),
            "relative_deviation": masses.std(axis=0) / (masses.mean(axis=0) + MASS_OFFSET),
            "flip_map": compute_flip_map(proposal),
            "displayed_map": compute_uncertainty_map(start, proposal),
        }
        for name, values in maps.items():
            outcomes[f"{name}_errors"].extend(mask_uncertain_points(values, errors, start.image_size))
            outcomes[f"{name}_correct"].extend(mask_uncertain_points(values, points[matched], start.image_size))
    return {name: np.mean(values) for name, values in outcomes.items()}


def compare_speed(counter, samples):
    """Return the median CPU seconds per image of `counter` and of the shipped model, after one image of warm-up."""
    figures = {}
    for name, model in [("cpu_seconds", counter), ("default_cpu_seconds", Counter(device=counter.device.type))]:
        durations = []
        for sample in samples[: 1 + TIMED_IMAGE_COUNT]:
            pixels, objects = sample.read_pixels(), sample.annotation.counted_objects
            exemplars = crop_boxes(pixels, objects[objects.is_box][:3]) if model.needs_exemplars else ()
            start_time = time.process_time()
            model.propose(pixels, exemplars)
            durations.append(time.process_time() - start_time)
        figures[name] = np.median(durations[1:])
    return figures


def run_row(row, seed, arguments):
    training_directory, evaluation_directory = getattr(arguments, row.partition("-")[0])
    start_time = time.monotonic()
    counter = Counter(prepare_model(row, training_directory, seed, arguments), arguments.device)
    seconds = time.monotonic() - start_time
    if row.endswith("overfit"):
        samples = load_overfit_samples(training_directory)
    else:
        samples = load_samples([evaluation_directory], assume_finished=True).samples
    figures = evaluate_counter(counter, samples, use_boxes=counter.needs_exemplars) | {"training_seconds": seconds}
    figures["mean_count"] = np.mean([len(sample.annotation.counted_objects) for sample in samples])
    if not counter.needs_exemplars:
        with_boxes = evaluate_counter(counter, samples, use_boxes=True)
        figures |= {f"{name}_with_boxes": value for name, value in with_boxes.items()}
    if row == "bayesian":
        figures |= evaluate_uncertainty(counter, samples)
        if counter.device.type == "cpu":
            figures |= compare_speed(counter, samples)
    result = {"row": row, "seed": seed, "step_count": counter.info.provenance["step_count"]}
    print(json.dumps(result | {name: round(float(value), 3) for name, value in figures.items()}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for paper in PRESETS:
        parser.add_argument(f"--{paper}", nargs=2, type=Path, metavar=("TRAINING", "EVALUATION"), help="directories")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="default: all that have directories")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, help="optimization steps per row; default: the preset's")
    parser.add_argument("--max-minutes", type=float, help="training time limit per row")
    parser.add_argument("--setting", action="append", default=[], metavar="NAME=VALUE", help="applies to every row")
    parser.add_argument("--output-directory", type=Path, default=get_cache_directory() / "paper_tables")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    rows = [row for row in arguments.rows if getattr(arguments, row.partition("-")[0])]
    if not rows:
        parser.error("the selected rows need the directories of --maskcount or --bayesian")
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for seed in arguments.seeds:
        for row in rows:
            run_row(row, seed, arguments)


if __name__ == "__main__":
    main()
