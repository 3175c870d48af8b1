"""Stage 1: train the mask projection on frozen CLIP tokens, then compute each image's mask once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from maskcount.annotation.objects import FloatArray
from maskcount.inference.background import SceneEncoder, SceneEncoding, select_background_word
from maskcount.inference.network.mask import MaskProjection
from maskcount.inference.source_image import reduce_for_clip
from maskcount.training.distributed import count_available_cores
from maskcount.training.loop import Schedule, optimize
from maskcount.training.losses import compute_mask_loss
from maskcount.training.progress import Progress, ProgressCallback
from maskcount.training.samples import Sample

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


def encode_scenes(samples: Sequence[Sample], device: torch.device, report: ProgressCallback) -> Iterator[SceneEncoding]:
    encoder = SceneEncoder(device)
    executor = ThreadPoolExecutor(min(count_available_cores(), 8))
    try:
        for index, pixels in enumerate(executor.map(lambda sample: reduce_for_clip(sample.read_pixels()), samples), 1):
            yield encoder.encode_scene(pixels)
            report(Progress("encoding backgrounds", index, len(samples)))
    finally:
        executor.shutdown(cancel_futures=True)


def train_mask_projection(
    projection: MaskProjection,
    samples: Sequence[Sample],
    scenes: Sequence[SceneEncoding],
    seed: int,
    report: ProgressCallback,
) -> list[FloatArray]:
    """Train `projection`, which is on the scenes' device, and return the mask of each sample that has a scene."""
    word_embeddings, patch_classes = [], []
    for sample, scene in zip(samples, scenes, strict=False):
        objects = sample.annotation.objects
        positions = objects.centers[objects.is_box][:3] / sample.annotation.image_size
        word_embeddings.append(select_background_word(scene, positions, objects.label_names)[1])
        patch_classes.append(_classify_patches(sample, scene.tokens.shape[1::-1]).to(scene.tokens.device))

    def load_batches(first_step: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for step in count(first_step):
            indices = np.random.default_rng([seed, step]).integers(len(scenes), size=_BATCH_SIZE)
            yield (
                pad_sequence([scenes[index].tokens.flatten(0, 1) for index in indices], batch_first=True),
                torch.stack([word_embeddings[index] for index in indices]),
                pad_sequence([patch_classes[index] for index in indices], batch_first=True, padding_value=-1),
            )

    schedule = Schedule(min(len(scenes), _MAX_STEP_COUNT), seed=seed, weight_decay=0)
    rates = [(projection.parameters(), _LEARNING_RATE)]
    optimize(_MaskObjective(projection), rates, load_batches, schedule, stage="training the mask", report=report)
    with torch.no_grad():
        return [
            projection.compute_mask(scene.tokens.float(), embedding).cpu().numpy()
            for scene, embedding in zip(scenes, word_embeddings, strict=True)
        ]


def _classify_patches(sample: Sample, grid_size: tuple[int, ...]) -> Tensor:
    """Return, per patch in row-major order, 0 if it holds an object's center and 1 otherwise."""
    cells = (sample.annotation.objects.centers / sample.annotation.image_size * grid_size).astype(int)
    columns, rows = cells.clip(0, np.array(grid_size) - 1).T
    classes = np.ones(grid_size[::-1], np.int64)
    classes[rows, columns] = 0
    return torch.from_numpy(classes.ravel())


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
