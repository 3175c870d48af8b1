"""Stage 1: train the mask projection on frozen CLIP tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..annotation.objects import DEFAULT_LABEL, FloatArray
from ..annotation.platforms import count_usable_cpus
from ..inference.background import SceneEncoder, SceneEncoding, select_background_word
from ..inference.config import ModelConfig
from ..inference.network.mask import MaskProjection
from ..inference.source_image import reduce_for_clip
from .loop import Schedule, optimize
from .losses import compute_mask_loss
from .progress import Progress, ProgressCallback
from .samples import Sample

_BATCH_SIZE = 32
_MAX_STEP_COUNT = 400
_LEARNING_RATE = 1e-4


class _MaskObjective(nn.Module):
    def __init__(self, projection: MaskProjection) -> None:
        super().__init__()
        self.projection = projection

    def forward(self, batch: tuple[Tensor, Tensor, Tensor], progress: float) -> Tensor:
        tokens, word_embeddings, patch_classes = batch
        return compute_mask_loss(
            self.projection(tokens.float(), word_embeddings), patch_classes == 1, patch_classes >= 0
        )


@dataclass(frozen=True)
class MaskExample:
    tokens: Tensor
    """(rows, columns, 512)."""
    word_embedding: Tensor
    positions: FloatArray
    """The objects' centers (N, 2) as fractions of the width and height."""

    def classify_patches(self) -> Tensor:
        """Return, per patch in row-major order, 0 if it holds an object's center and 1 otherwise."""
        grid_size = np.array(self.tokens.shape[1::-1])
        columns, rows = (self.positions * grid_size).astype(int).clip(0, grid_size - 1).T
        classes = np.ones(grid_size[::-1], np.int64)
        classes[rows, columns] = 0
        return torch.from_numpy(classes.ravel()).to(self.tokens.device)


def make_mask_example(sample: Sample, scene: SceneEncoding, config: ModelConfig) -> MaskExample:
    objects = sample.annotation.objects
    positions, labels = objects.centers / sample.annotation.image_size, objects.label_names or [DEFAULT_LABEL]
    word = select_background_word(scene, positions[objects.is_box][:3], labels, prompt_type=config.prompt_type)
    return MaskExample(scene.tokens, word.embedding, positions)


def encode_scenes(
    encoder: SceneEncoder, samples: Sequence[Sample], report: ProgressCallback
) -> Iterator[SceneEncoding]:
    executor = ThreadPoolExecutor(min(count_usable_cpus(), 8))
    try:
        for index, pixels in enumerate(executor.map(lambda sample: reduce_for_clip(sample.read_pixels()), samples), 1):
            yield encoder.encode_scene(pixels)
            report(Progress("encoding backgrounds", index, len(samples)))
    finally:
        executor.shutdown(cancel_futures=True)


def train_mask_projection(
    projection: MaskProjection, examples: Sequence[MaskExample], seed: int, report: ProgressCallback
) -> None:
    patch_classes = [example.classify_patches() for example in examples]

    def load_batches(first_step: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for step in count(first_step):
            indices = np.random.default_rng([seed, step]).integers(len(examples), size=_BATCH_SIZE).tolist()
            yield (
                pad_sequence([examples[index].tokens.flatten(0, 1) for index in indices], batch_first=True),
                torch.stack([examples[index].word_embedding for index in indices]),
                pad_sequence([patch_classes[index] for index in indices], batch_first=True, padding_value=-1),
            )

    schedule = Schedule(min(len(examples), _MAX_STEP_COUNT), seed=seed, weight_decay=0)
    rates = [(projection.parameters(), _LEARNING_RATE)]
    optimize(_MaskObjective(projection), rates, load_batches, schedule, stage="training the mask", report=report)


def find_unrelated_groups(samples: Sequence[Sample], scenes: Sequence[SceneEncoding]) -> dict[Path, list[Path]]:
    """Return, per directory, the half of the others that look least like it to CLIP and share no label with it.

    Their images serve as examples without the object. Similar scenes, such as two orchards, would not be safe.
    """
    embeddings: dict[Path, Tensor] = {}
    labels: dict[Path, set[str]] = {}
    for sample, scene in zip(samples, scenes, strict=False):
        embeddings[sample.group] = embeddings.get(sample.group, 0) + scene.embedding
    for sample in samples:
        labels.setdefault(sample.group, set()).update(sample.annotation.counts)
    groups = list(embeddings)
    vectors = F.normalize(torch.stack(list(embeddings.values())), dim=1)
    rankings = (vectors @ vectors.T).argsort(1)[:, : len(groups) // 2].tolist()
    return {
        group: [groups[index] for index in ranking if not labels[group] & labels[groups[index]]]
        for group, ranking in zip(groups, rankings, strict=True)
    }
