"""Runs the head on cached features: references from exemplars, and candidates and density from tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..annotation.exemplars import Exemplar
from ..annotation.objects import FloatArray, IntArray
from .background import Background, Word
from .candidates import Candidates, extract_candidates
from .config import EMBEDDING_STRIDE, OUTPUT_STRIDE
from .encoding import FeatureEncoder
from .network.backbone import Features
from .network.decoder import DecoderOutput
from .network.head import Head, PrototypeHead, Reference
from .queries import Query
from .source_image import SourceImage
from .tiling import Scale, TileGrid

_ATTENTION_SAMPLE_COUNT = 16


@dataclass(frozen=True)
class EncodedQuery:
    label_index: int
    reference: Reference | None
    positive_descriptors: FloatArray
    negative_descriptors: FloatArray


def crop_mask_tiles(mask: Tensor | None, grid: TileGrid, origins: Sequence[tuple[int, int]]) -> Tensor:
    """Resample a whole-image `mask` (h, w) into the head's input (B, 1, tile height / 8, tile width / 8)."""
    width, height = (length // EMBEDDING_STRIDE for length in grid.tile_size)
    if mask is None:
        return torch.zeros(len(origins), 1, height, width)
    transforms = np.zeros((len(origins), 2, 3), np.float32)
    transforms[:, :, :2] = np.diag(np.divide(grid.tile_size, grid.size))
    transforms[:, :, 2] = (2 * np.array(origins) + grid.stride) / grid.size - 1
    shape = [len(origins), 1, height, width]
    positions = F.affine_grid(torch.from_numpy(transforms).to(mask.device), shape, align_corners=False)
    return F.grid_sample((mask - 0.5).expand(len(origins), 1, -1, -1), positions, align_corners=False)


class LabelMaps:
    """One label's maps at EMBEDDING_STRIDE, stitched from the kept regions of its tiles."""

    def __init__(self, grid: TileGrid, image_size: tuple[int, int], object_side: float) -> None:
        self._grid, self._scale = grid, np.divide(grid.size, image_size).astype(np.float32)
        shape = [math.ceil(length / EMBEDDING_STRIDE) for length in grid.size[::-1]]
        self._values = np.full((*shape, 4), (0, 1, *(object_side * self._scale)), np.float32)

    @staticmethod
    def reduce_output(output: DecoderOutput) -> Tensor:
        """Return the density, the background probability, the width and the height as (B, H / 8, W / 8, 4)."""
        factor = EMBEDDING_STRIDE // OUTPUT_STRIDE
        density, sizes = (F.avg_pool2d(maps, factor) for maps in (output.density[:, None], output.sizes))
        logits = output.background_logits
        background = torch.ones_like(density) if logits is None else logits.sigmoid()[:, None]
        return torch.cat([density * factor**2, background, sizes], 1).permute(0, 2, 3, 1)

    def add_tiles(self, maps: Tensor, origins: Sequence[tuple[int, int]]) -> None:
        starts, stops = (corners // EMBEDDING_STRIDE for corners in self._grid.get_kept_regions(origins))
        offsets: IntArray = starts - (np.array(origins) - self._grid.padding) // EMBEDDING_STRIDE
        for tile, start, stop, (x, y) in zip(maps.cpu().numpy(), starts, stops, offsets, strict=True):
            window = self._values[start[1] : stop[1], start[0] : stop[0]]
            window[:] = tile[y : y + window.shape[0], x : x + window.shape[1]]

    @property
    def density(self) -> FloatArray:
        return self._values[..., 0]

    @property
    def background(self) -> FloatArray:
        return self._values[..., 1]

    @property
    def sizes(self) -> FloatArray:
        """(height, width, 2) in pixels of the source image."""
        return self._values[..., 2:] / self._scale


class TileDecoder:
    def __init__(self, head: Head, encoder: FeatureEncoder, device: torch.device, seed: int) -> None:
        self._head, self._encoder, self._device = head, encoder, device
        # All tiles share the draws, so that each sample is one consistent model for the whole image.
        quantiles = np.random.default_rng(seed).random((_ATTENTION_SAMPLE_COUNT, head.attention_width), np.float32)
        self._quantiles = torch.from_numpy(quantiles).to(device)

    def encode_query(
        self, query: Query, label_index: int, scale: Scale, word: Word | None, *, is_scale_known: bool = True
    ) -> EncodedQuery:
        if not isinstance(self._head, PrototypeHead):
            return EncodedQuery(label_index, None, np.zeros((0, 0)), np.zeros((0, 0)))
        features, sizes = self._encoder.encode_exemplars(query.exemplars, query.compute_exemplar_scales(scale), word)
        reference = self._head.compute_reference(features, sizes, torch.tensor([is_scale_known], device=self._device))
        positives = self._describe_crops(features)[: len(query.drawn_exemplars)]
        negatives = (
            self._describe_negatives(query.negatives, geometric_mean(scale) * query.object_side, word)
            if query.negatives
            else None
        )
        return EncodedQuery(label_index, reference, positives, positives[:0] if negatives is None else negatives)

    def _describe_negatives(self, exemplars: Sequence[Exemplar], side: float, word: Word | None) -> FloatArray:
        scales = [side / exemplar.source_side for exemplar in exemplars]
        return self._describe_crops(self._encoder.encode_exemplars(exemplars, scales, word)[0])

    def _describe_crops(self, features: Features) -> FloatArray:
        return self._head.describe_crops(features).cpu().numpy()

    def decode_tiles(
        self,
        image: SourceImage,
        grid: TileGrid,
        origins: Sequence[tuple[int, int]],
        background: Background,
        queries: Sequence[EncodedQuery],
    ) -> list[tuple[Candidates, Tensor]]:
        """Return the candidates and the tiles' maps for `LabelMaps` per query."""
        features = self._encoder.encode_tiles(image, grid, origins, background.word)
        embedding, mask_tiles = self._head.embed_features(features), crop_mask_tiles(background.mask, grid, origins)
        results = []
        for query in queries:
            output = self._head(features, embedding, mask_tiles, query.reference)
            candidates = extract_candidates(
                self._head,
                output,
                features,
                embedding,
                self._quantiles,
                grid,
                origins,
                image.size,
                query.label_index,
            )
            results.append((candidates, LabelMaps.reduce_output(output)))
        return results
