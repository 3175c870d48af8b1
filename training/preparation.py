"""What happens before stage 2: generated scenes and stage 1. The results are cached, so that a run can resume."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..annotation.storage import open_atomically
from ..inference.background import SceneEncoder
from ..inference.config import ModelConfig
from ..inference.network.mask import MaskProjection
from ..inference.network.paper_preset import CLIP_INPUT_SIZE
from ..inference.tiling import resize_pixels
from .distributed import count_available_cores
from .mask_training import (
    MaskExample,
    encode_scenes,
    find_unrelated_groups,
    make_mask_example,
    train_mask_projection,
)
from .progress import Progress, ProgressCallback
from .samples import Sample, interleave_groups
from .settings import TrainingSettings
from .synthetic.scenes import generate_scene_pairs
from .tiles import TileSampler, crop_tile
from .views import ViewSampler

_MAX_SCENE_PAIR_COUNT = 4000


def prepare_sampler(
    projection: MaskProjection,
    samples: Sequence[Sample],
    config: ModelConfig,
    settings: TrainingSettings,
    directory: Path,
    report: ProgressCallback,
) -> ViewSampler | TileSampler:
    """Train `projection` and return the source of stage 2's batches."""
    device = next(projection.parameters()).device
    shuffled = interleave_groups(samples, settings.seed)

    def run_once(train_stage: Callable[[], list[Any]]) -> list[Any]:
        path = directory / "masks.pt"
        if not path.exists():
            results = train_stage()
            with open_atomically(path, create_parents=True) as file:
                torch.save([projection.state_dict(), *results], file)
        state, *results = torch.load(path, "cpu", weights_only=True)
        projection.load_state_dict(state)
        return list(results)

    @torch.no_grad()
    def compute_masks(examples: Sequence[MaskExample]) -> list[torch.Tensor]:
        return [projection.compute_mask(example.tokens.float(), example.word_embedding).cpu() for example in examples]

    def train_on_images() -> list[Any]:
        # CLIP is slow on a CPU, so a short run gives only some images a mask.
        subset = shuffled[: settings.planned_view_count // 6 + 1]
        scenes = list(encode_scenes(SceneEncoder(device), subset, report))
        examples = [make_mask_example(*pair, config) for pair in zip(subset, scenes, strict=True)]
        train_mask_projection(projection, examples, settings.seed, report)
        groups = find_unrelated_groups(shuffled, scenes)
        return [compute_masks(examples), [list(map(str, (group, *others))) for group, others in groups.items()]]

    def train_on_tiles() -> list[Any]:
        encoder, rng, examples = SceneEncoder(device), np.random.default_rng(settings.seed), []
        subset = shuffled[: settings.planned_view_count // 6 + 1]
        for sample, scene in zip(subset, list(encode_scenes(encoder, subset, report)), strict=True):
            _, tile, positions = crop_tile(rng, sample, sample.exemplar_labels[0], config)
            tokens = encoder.encode_scene(resize_pixels(tile["pixels"], (CLIP_INPUT_SIZE, CLIP_INPUT_SIZE))).tokens
            examples.append(replace(make_mask_example(sample, scene, config), tokens=tokens, positions=positions))
            report(Progress("encoding tiles", len(examples), len(subset)))
        train_mask_projection(projection, examples, settings.seed, report)
        return [example.word_embedding.cpu() for example in examples]

    if config.preset != "default":
        shuffled = [sample for sample in shuffled if sample.exemplar_labels]
        words = [embedding.numpy() for embedding in run_once(train_on_tiles)] if config.use_mask else []
        # Images that a short run did not encode take the words of those that it did.
        return TileSampler(shuffled, words and [words[index % len(words)] for index in range(len(shuffled))], config)
    pair_count = min(settings.planned_view_count // 4 + 1, _MAX_SCENE_PAIR_COUNT)
    generated = generate_scene_pairs(
        samples, directory / "scenes", pair_count, settings.seed, count_available_cores(), report
    )
    masks, groups = run_once(train_on_images)
    masked = [replace(sample, mask=mask.numpy()) for sample, mask in zip(shuffled, masks, strict=False)]
    unrelated_groups = {Path(group): list(map(Path, others)) for group, *others in groups}
    return ViewSampler([*masked, *shuffled[len(masked) :]], generated, unrelated_groups, settings.generated_fraction)
