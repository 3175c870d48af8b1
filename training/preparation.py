"""Generated scenes and CLIP's masks for the default preset's views. Both are cached, so that a run can resume."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ..annotation.platforms import count_usable_cpus, limit_process_count
from ..annotation.storage import open_atomically
from ..inference.background import SceneEncoder
from ..inference.config import ModelConfig
from ..inference.network.mask import MaskProjection
from .mask_training import encode_scenes, find_unrelated_groups, make_mask_example, train_mask_projection
from .progress import ProgressCallback
from .samples import Sample, interleave_groups
from .settings import TrainingSettings
from .synthetic.scenes import generate_scene_pairs
from .views import ViewSampler

_MAX_SCENE_PAIR_COUNT = 4000
_MAX_CLIP_IMAGE_COUNT = 250


def prepare_sampler(
    projection: MaskProjection,
    samples: Sequence[Sample],
    config: ModelConfig,
    settings: TrainingSettings,
    directory: Path,
    report: ProgressCallback,
) -> ViewSampler:
    """Train `projection` and return the source of the counting network's batches."""
    shuffled, path = interleave_groups(samples, settings.seed), directory / "masks.pt"
    if not path.exists():
        write_clip_masks(path, projection, shuffled, config, settings, report)
    state, masks, groups = torch.load(path, "cpu", weights_only=True)
    projection.load_state_dict(state)
    masked = [replace(sample, mask=mask.numpy()) for sample, mask in zip(shuffled, masks, strict=False)]
    # Unlabelled objects in a scene's background would teach the network to miss their kind.
    labelled = [sample for sample in samples if not set(sample.annotation.counts) & set(settings.appearance_labels)]
    pair_count = min(settings.planned_view_count // 4 + 1, _MAX_SCENE_PAIR_COUNT)
    generated = generate_scene_pairs(
        labelled or samples,
        directory / "scenes",
        pair_count,
        settings.seed,
        limit_process_count(count_usable_cpus()),
        report,
    )
    return ViewSampler(
        [*masked, *shuffled[len(masked) :]],
        generated,
        {Path(group): list(map(Path, others)) for group, *others in groups},
        settings.generated_fraction,
        settings.appearance_labels,
    )


def write_clip_masks(
    path: Path,
    projection: MaskProjection,
    samples: Sequence[Sample],
    config: ModelConfig,
    settings: TrainingSettings,
    report: ProgressCallback,
) -> None:
    """Store the trained `projection`, its masks of the first `samples`, and each directory's unrelated ones."""
    subset = samples[: min(settings.planned_view_count // 6 + 1, _MAX_CLIP_IMAGE_COUNT)]
    scenes = list(encode_scenes(SceneEncoder(next(projection.parameters()).device), subset, report))
    examples = [make_mask_example(*pair, config) for pair in zip(subset, scenes, strict=True)]
    train_mask_projection(projection, examples, settings.seed, report)
    with torch.no_grad():
        masks = [projection.compute_mask(example.tokens.float(), example.word_embedding).cpu() for example in examples]
    groups = [list(map(str, (group, *others))) for group, others in find_unrelated_groups(samples, scenes).items()]
    with open_atomically(path, create_parents=True) as file:
        torch.save([projection.state_dict(), masks, groups], file)
