"""Rebuilds the ablation tables of the two papers on another dataset.

    python benchmarks/paper_tables.py maskcount TRAINING_DIRECTORY EVALUATION_DIRECTORY
    python benchmarks/paper_tables.py bayesian TRAINING_DIRECTORY EVALUATION_DIRECTORY

Counts are density integrals, as in the papers. Evaluation images are resized to the training images' object size,
because these presets do not rescale. Models are kept in the work directory, so a run resumes.
"""

import argparse
import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.objects import Objects
from maskcount.annotation.storage import get_cache_directory
from maskcount.inference.config import ModelConfig
from maskcount.inference.counter import Counter
from maskcount.inference.decoding import DensityMap
from maskcount.inference.devices import select_device
from maskcount.inference.model_file import load_model, save_model
from maskcount.inference.source_image import SourceImage
from maskcount.inference.tiling import compute_scaled_size, resize_pixels
from maskcount.training.evaluation import select_exemplar_boxes
from maskcount.training.samples import load_samples
from maskcount.training.scratch import train_from_scratch
from maskcount.training.settings import TrainingSettings

TILE_SIZE = 256
DRAW_COUNT = 30
_NO_CONTRAST = {"use_contrastive_loss": False}
_PLAIN = {"attention": "none"}
_FIXED = {"use_augmentation": False}

# Paper -> row name -> settings. Rows that several tables share appear once.
ROWS = {
    "maskcount": {
        "VM": {"use_mask": False, "crop_mode": "plain", **_NO_CONTRAST},
        "VM+Mask": {"crop_mode": "plain", **_NO_CONTRAST},
        "VM+Mask+Crop": _NO_CONTRAST,
        "VM+Mask+Crop+Con": {},
        "resize": {"crop_mode": "resize"},
        "general crop": {"crop_mode": "plain"},
        "padding 16": {"padding": 16},
        "padding 64": {"padding": 64},
    },
    "bayesian": {
        "Euclidean loss, no augmentation": {"counting_loss": "euclidean", **_PLAIN, **_FIXED},
        "Bayesian loss, no augmentation": {**_PLAIN, **_FIXED},
        "Euclidean loss": {"counting_loss": "euclidean", **_PLAIN},
        "Bayesian loss": _PLAIN,
        "Bayesian loss + CBAM, no augmentation": {"attention": "cbam", **_FIXED},
        "Bayesian loss + CBAM": {"attention": "cbam"},
        "Bayesian attention, k = 0.99": {"weibull_shape": 0.99},
        "Bayesian attention, k = 1": {},
        "Bayesian attention, k = 5": {"weibull_shape": 5.0},
    },
}


def load_row_model(config, seed, samples, arguments):
    """Train the row's model unless an earlier row did: padding and plain cropping change only inference."""
    training_config = replace(config, padding=32, crop_mode="resize" if config.crop_mode == "resize" else "edge_aware")
    path = arguments.work_directory / f"{zlib.crc32(repr(training_config).encode()):08x}-{seed}.safetensors"
    if not path.exists():
        device = select_device(arguments.device)
        settings = TrainingSettings.for_device(device.type, config.preset, arguments.steps, None, seed)
        settings = replace(settings, head_learning_rate=arguments.learning_rate or settings.head_learning_rate)
        train_from_scratch(samples, path, replace(settings, validates=False), device, training_config)
    network, info = load_model(path)
    row_path = arguments.work_directory / "row.safetensors"
    save_model(row_path, network, replace(info, config=replace(config, object_side=info.config.object_side)))
    return Counter(row_path, arguments.device)


@torch.no_grad()
def compute_draw_deviations(counter, pixels):
    """Return the count's standard deviation by the paper's eq. 9, and from the sums of the draws."""
    image, head = SourceImage(pixels), counter.network.head
    grid = counter.encoder.make_grid(image, 1.0)
    embedding, maps = head.embed_features(counter.encoder.encode_tiles(image, grid, grid.origins, None)), []
    generator = torch.Generator().manual_seed(0)
    for quantiles in torch.rand(DRAW_COUNT, head.attention_width, generator=generator).to(counter.device):
        maps.append(DensityMap(grid))
        maps[-1].add_tiles(head.decode_density(embedding, quantiles), grid.origins)
    draws = np.array([density_map.values for density_map in maps])
    return draws.var(axis=0).sum() ** 0.5, draws.sum(axis=(1, 2)).std()


def evaluate_counter(counter, samples, scale):
    errors, deviations = [], []
    for sample in samples:
        pixels = resize_pixels(sample.read_pixels(), compute_scaled_size(sample.annotation.image_size, scale))
        boxes = Objects.from_boxes(select_exemplar_boxes(sample.annotation).boxes * scale, "object")
        count = float(counter.propose(pixels, crop_boxes(pixels, boxes)).density_maps.sum())
        errors.append(abs(count - len(sample.annotation.counted_objects)))
        if counter.config.preset == "bayesian" and counter.config.attention == "bayesian":
            deviations.append(compute_draw_deviations(counter, pixels))
    result = {"mae": np.mean(errors), "rmse": np.sqrt(np.mean(np.square(errors)))}
    for name, values in zip(["equation_9", "summed_draws"], np.transpose(deviations), strict=False):
        result |= {f"{name}_{factor}_sigma": np.mean(errors <= factor * values) for factor in (1, 2, 3)}
    return {key: round(float(value), 3) for key, value in result.items()}


def compute_median_side(samples):
    objects = Objects.concatenate(sample.annotation.objects for sample in samples)
    return np.median(objects.sides[objects.is_box])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paper", choices=ROWS)
    parser.add_argument("training_directory", type=Path)
    parser.add_argument("evaluation_directory", type=Path)
    parser.add_argument("--steps", type=int, default=500, help="optimization steps per row")
    parser.add_argument("--learning-rate", type=float, help="of the head; default: the preset's")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--image-count", type=int, help="evaluate only the first images")
    parser.add_argument("--rows", nargs="+", help="run only these rows")
    parser.add_argument("--work-directory", type=Path, default=get_cache_directory() / "paper_tables")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    arguments.work_directory /= f"{arguments.training_directory.name}-{arguments.steps}-{arguments.learning_rate}"
    training = load_samples([arguments.training_directory], assume_finished=True).samples
    evaluation = load_samples([arguments.evaluation_directory]).samples[: arguments.image_count]
    scale = compute_median_side(training) / compute_median_side(evaluation)
    scale = 1.0 if 0.8 < scale < 1.25 else scale
    preset = "paper" if arguments.paper == "maskcount" else "bayesian"
    for seed in arguments.seeds:
        for name in arguments.rows or ROWS[arguments.paper]:
            config = ModelConfig.from_preset(preset, {"max_tile_size": TILE_SIZE, **ROWS[arguments.paper][name]})
            result = evaluate_counter(load_row_model(config, seed, training, arguments), evaluation, scale)
            print(json.dumps({"row": name, "seed": seed, "image_count": len(evaluation), **result}), flush=True)


if __name__ == "__main__":
    main()
