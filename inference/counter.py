"""The counter: from an image and exemplars to a proposal."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from maskcount.annotation.errors import ExemplarError, OperationCancelledError
from maskcount.annotation.exemplars import Exemplar
from maskcount.annotation.images import Pixels
from maskcount.annotation.objects import FloatArray
from maskcount.annotation.proposal import Calibration, Proposal
from maskcount.inference.background import select_background_word
from maskcount.inference.candidates import Candidates, suppress_duplicates
from maskcount.inference.decoding import DensityMap, EncodedQuery, TileDecoder
from maskcount.inference.devices import select_device
from maskcount.inference.encoding import FeatureEncoder
from maskcount.inference.labelling import assign_labels
from maskcount.inference.model_file import load_model
from maskcount.inference.network.model import CountingHead, prepare_for_inference
from maskcount.inference.pretrained import DownloadCallback
from maskcount.inference.queries import Query, assign_scales, build_queries
from maskcount.inference.reliability import describe_problems
from maskcount.inference.source_image import SourceImage
from maskcount.inference.tiling import TileGrid, select_scale

type CancellationCheck = Callable[[], bool] | None

_GPU_BATCH_SIZE = 40
_PROGRESS_INTERVAL_SECONDS = 0.25

# The object side in a new image is estimated from at least this many detections, if it has them.
_PROBE_DETECTION_COUNT = 25
_PROBE_ROUND_COUNT = 3
_PROBE_TOLERANCE = 1.25


class Counter:
    """A loaded model and its feature cache. Use it from one thread."""

    def __init__(
        self,
        model_path: Path | str | None = None,
        device: str = "auto",
        seed: int = 0,
        *,
        on_download: DownloadCallback | None = None,
    ) -> None:
        self.device = select_device(device)
        self.network, self.info = load_model(Path(model_path) if model_path else None, on_download)
        prepare_for_inference(self.network, self.device)
        self.config, self.exemplars = self.info.config, self.info.exemplars
        self.needs_exemplars, self._seed = True, seed
        self.encoder = FeatureEncoder(self.network.backbone, self.config, self.device)
        self._decoder = TileDecoder(self.network.head, self.encoder, self.device, seed)
        self.batch_size = _GPU_BATCH_SIZE if self.device.type == "cuda" else 1

    def replace_head(self, head: CountingHead) -> None:
        """Count with a copy of `head`, keeping the cached features."""
        self.network.head = copy.deepcopy(head)
        prepare_for_inference(self.network.head, self.device)
        self._decoder = TileDecoder(self.network.head, self.encoder, self.device, self._seed)

    @torch.no_grad()
    def prepare_image(
        self,
        pixels: Pixels,
        key: Hashable,
        carried_exemplars: Sequence[Exemplar] = (),
        *,
        is_cancelled: CancellationCheck = None,
    ) -> None:
        """Fill the cache for an image that will be counted later."""
        if self.config.use_mask:
            self.encoder.encode_scene(SourceImage(pixels, key))
        if not all(exemplar.is_negative for exemplar in carried_exemplars):
            self.propose(pixels, (), carried_exemplars, key=key, is_cancelled=is_cancelled)

    @torch.no_grad()
    def propose(
        self,
        pixels: Pixels | SourceImage,
        exemplars: Sequence[Exemplar],
        carried_exemplars: Sequence[Exemplar] = (),
        *,
        key: Hashable = None,
        viewport: tuple[float, float, float, float] | None = None,
        background_words: Sequence[str] = (),
        on_progress: Callable[[Proposal], None] | None = None,
        is_cancelled: CancellationCheck = None,
    ) -> Proposal:
        """Return the candidates for each label of `exemplars` (from this image) and `carried_exemplars` (from others).

        `key` identifies the pixels in the feature cache. Tiles nearest the center of `viewport` are decoded first, and
        `on_progress` receives partial proposals. `carried_exemplars` default to those stored in the model.
        Raises OperationCancelledError once `is_cancelled` returns true.
        """
        image = pixels if isinstance(pixels, SourceImage) else SourceImage(pixels, key)
        queries = build_queries(exemplars, carried_exemplars or self.exemplars)
        word, mask = self.compute_mask(image, queries, background_words)
        queries = [
            query if query.own else self._estimate_object_side(image, query, mask, is_cancelled) for query in queries
        ]
        passes = []
        for scale, indices in assign_scales(queries, image.size).items():
            encoded = [self._decoder.encode_query(queries[index], index, scale) for index in indices]
            passes.append((self.encoder.make_grid(image, scale), encoded))
        builder = _ProposalBuilder(self, image.size, queries, passes, word, mask)
        report_time = 0.0
        for grid, encoded in passes:
            for origins, results in self._decode_grid(image, grid, mask, encoded, viewport, is_cancelled):
                builder.add_tiles(origins, encoded, results)
                if on_progress and builder.progress < 1 and time.monotonic() > report_time:
                    on_progress(builder.build_proposal())
                    report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        return builder.build_proposal()

    @torch.no_grad()
    def compute_mask(
        self, image: SourceImage, queries: Sequence[Query], words: Sequence[str] = ()
    ) -> tuple[str, Tensor | None]:
        """Return the background word and its mask over the whole image."""
        if not self.config.use_mask:
            return "", None
        scene = self.encoder.encode_scene(image)
        positions = np.reshape([exemplar.source_center for query in queries for exemplar in query.own], (-1, 2))
        word, embedding = select_background_word(scene, positions / image.size, [q.label for q in queries], words)
        return word, self.network.mask_projection.compute_mask(scene.tokens, embedding)

    def _decode_grid(
        self,
        image: SourceImage,
        grid: TileGrid,
        mask: Tensor | None,
        queries: Sequence[EncodedQuery],
        viewport: tuple[float, float, float, float] | None,
        is_cancelled: CancellationCheck,
    ) -> Iterator[tuple[list[tuple[int, int]], list[tuple[Candidates, Tensor]]]]:
        """Yield each batch of tile origins with its results. Running out of GPU memory halves the batch size."""
        origins = grid.origins
        if self.batch_size == 1:  # Larger batches keep their order, which is part of their cache key.
            focus = np.reshape(viewport or (0, 0, *image.size), (2, 2)).mean(axis=0) * grid.size / image.size
            origins.sort(key=lambda origin: float(np.abs(origin + np.divide(grid.stride, 2) - focus).max()))
        while origins:
            if is_cancelled and is_cancelled():
                raise OperationCancelledError("counting was cancelled")
            batch = origins[: self.batch_size]
            try:
                results = self._decoder.decode_tiles(image, grid, batch, mask, queries)
            except torch.OutOfMemoryError:
                if len(batch) == 1 and not self.encoder.cache.byte_count:
                    raise
                self.batch_size = max(len(batch) // 2, 1)
                self.encoder.cache.clear()
                continue
            del origins[: len(batch)]
            yield batch, results

    def _estimate_object_side(
        self, image: SourceImage, query: Query, mask: Tensor | None, is_cancelled: CancellationCheck
    ) -> Query:
        """Return `query` with the typical side of its objects in `image`, found by detecting them at any size."""
        for _ in range(_PROBE_ROUND_COUNT):
            scale = select_scale(image.size, query.object_side)
            encoded = self._decoder.encode_query(query, 0, scale, is_scale_known=False)
            log_sides, weights = np.zeros(0), np.zeros(0)
            grid = self.encoder.make_grid(image, scale)
            for _, [(candidates, _)] in self._decode_grid(image, grid, mask, [encoded], None, is_cancelled):
                detected = candidates[candidates.logits > -1]
                log_sides, weights = (
                    np.r_[log_sides, np.log(detected.sides)],
                    np.r_[weights, expit(detected.logits) ** 2],
                )
                if len(weights) >= _PROBE_DETECTION_COUNT:
                    break
            if not len(weights):
                break
            side = float(np.exp(np.average(log_sides, weights=weights)))
            if 1 / _PROBE_TOLERANCE < side / query.object_side < _PROBE_TOLERANCE:
                break
            try:
                select_scale(image.size, side)
            except ExemplarError:
                break
            query = replace(query, object_side=side)
        return query


class _ProposalBuilder:
    """Collects decoded tiles. It can build a proposal at any time from those that it has."""

    def __init__(
        self,
        counter: Counter,
        image_size: tuple[int, int],
        queries: Sequence[Query],
        passes: Sequence[tuple[TileGrid, list[EncodedQuery]]],
        word: str,
        mask: Tensor | None,
    ) -> None:
        self._config, self._image_size, self._queries, self._word = counter.config, image_size, queries, word
        self._mask = None if mask is None else mask.cpu().numpy()
        self._encoded = sorted(
            (query for _, encoded in passes for query in encoded), key=lambda query: query.label_index
        )
        self._density_maps = {query.label_index: DensityMap(grid) for grid, encoded in passes for query in encoded}
        self._parts: list[Candidates] = []
        self._tile_count, self._decoded_count = sum(len(grid.origins) for grid, _ in passes), 0
        problems = map(describe_problems, queries, (query.positive_descriptors for query in self._encoded))
        self._warnings = tuple(dict.fromkeys(warning for warnings in problems for warning in warnings))

    @property
    def progress(self) -> float:
        return self._decoded_count / self._tile_count

    def add_tiles(
        self, origins: list[tuple[int, int]], queries: list[EncodedQuery], results: list[tuple[Candidates, Tensor]]
    ) -> None:
        for query, (candidates, densities) in zip(queries, results, strict=True):
            self._parts.append(candidates)
            self._density_maps[query.label_index].add_tiles(densities, origins)
        self._decoded_count += len(origins)

    def build_proposal(self) -> Proposal:
        object_sides = tuple(query.object_side for query in self._queries)
        candidates = Candidates.concatenate(self._parts)
        candidates = assign_labels(
            candidates,
            suppress_duplicates(candidates, np.array(object_sides)),
            [query.positive_descriptors for query in self._encoded],
            [query.negative_descriptors for query in self._encoded],
        )
        candidates = candidates[np.lexsort(candidates.points.T)]
        return Proposal(
            image_size=self._image_size,
            labels=tuple(query.label for query in self._queries),
            object_sides=object_sides,
            points=candidates.points,
            scores=expit(candidates.logits),
            label_indices=candidates.label_indices,
            sides=candidates.sides,
            descriptors=candidates.descriptors,
            score_samples=expit(candidates.logit_samples),
            density_maps=self._stack_density_maps(),
            threshold=self._config.threshold,
            background_mask=self._mask,
            background_word=self._word,
            calibration=Calibration(self._config.interval_scale, self._config.shared_bias),
            warnings=self._warnings,
            progress=self.progress,
        )

    def _stack_density_maps(self) -> FloatArray:
        """Resize the labels' maps to the coarsest of them, preserving their sums."""
        maps = [self._density_maps[index].values for index in range(len(self._queries))]
        smallest = min(maps, key=lambda values: values.size)
        resized = (cv2.resize(values, smallest.shape[::-1], interpolation=cv2.INTER_AREA) for values in maps)
        return np.stack(
            [np.asarray(r, np.float32) * (m.size / smallest.size) for r, m in zip(resized, maps, strict=True)]
        )
