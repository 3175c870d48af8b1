"""The counter: from an image and exemplars to a proposal."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from ..annotation.errors import OperationCancelledError
from ..annotation.exemplars import Exemplar, crop_boxes
from ..annotation.images import Pixels
from ..annotation.objects import DEFAULT_LABEL, Objects, make_boxes
from ..annotation.proposal import Match, Proposal
from .background import Background, select_background_word
from .candidates import Candidates
from .decoding import EncodedQuery, TileDecoder
from .devices import select_device
from .encoding import FeatureEncoder
from .model_file import load_model
from .network.head import Head
from .network.model import prepare_for_inference
from .object_scale import select_object_side
from .pretrained import CLIP, DownloadCallback, fetch_pretrained_file
from .proposal_builder import ProposalBuilder
from .queries import Query, assign_scales, build_queries
from .source_image import SourceImage
from .tiling import TileGrid, select_scale

type CancellationCheck = Callable[[], bool] | None

_CACHE_BYTES = 512 * 1024**2
_GPU_BATCH_SIZE = 40
_PROGRESS_INTERVAL_SECONDS = 0.25

# The object side in a new image is estimated from at least this many detections, if it has them.
_PROBE_DETECTION_COUNT = 25
_PROBE_ROUND_COUNT = 3
_PROBE_TOLERANCE = 1.25
_MIN_PROBED_SIDE = 8.0
_ADOPTED_COUNT = 3
_MIN_ADOPTED_LOGIT = 1.0


class Counter:
    """A loaded model and its feature cache. Use it from one thread."""

    def __init__(
        self,
        model_path: Path | str | None = None,
        device: str = "auto",
        seed: int = 0,
        *,
        background_words: Sequence[str] = (),
        on_download: DownloadCallback | None = None,
        cache_bytes: int = _CACHE_BYTES,
    ) -> None:
        """With `background_words`, CLIP adds a mask of what they describe. `cache_bytes` limits the feature cache."""
        self.device = select_device(device)
        self.model_path = Path(model_path) if model_path else None
        self.seed = seed
        self.background_words = tuple(background_words)
        self._on_download = on_download
        self.network, self.info = load_model(self.model_path, on_download)
        prepare_for_inference(self.network, self.device)
        self.config = self.info.config
        self.exemplars = self.info.exemplars
        self.needs_exemplars = self.config.needs_exemplars
        self.encoder = FeatureEncoder(self.network.backbone, self.config, self.device, cache_bytes)
        self._decoder = TileDecoder(self.network.head, self.encoder, self.device, seed)
        self.batch_size = _GPU_BATCH_SIZE if self.device.type == "cuda" else 1

    def replace_head(self, head: Head) -> None:
        """Count with a copy of `head`, keeping the cached features."""
        self.network.head = copy.deepcopy(head)
        prepare_for_inference(self.network.head, self.device)
        self._decoder = TileDecoder(self.network.head, self.encoder, self.device, self.seed)

    @torch.no_grad()
    def propose(
        self,
        pixels: Pixels | SourceImage,
        exemplars: Sequence[Exemplar],
        carried_exemplars: Sequence[Exemplar] = (),
        *,
        match: Match = Match.KIND,
        key: Hashable = None,
        viewport: tuple[float, float, float, float] | None = None,
        background_words: Sequence[str] = (),
        on_progress: Callable[[Proposal], None] | None = None,
        is_cancelled: CancellationCheck = None,
    ) -> Proposal:
        """Return the candidates for each label of `exemplars` (from this image) and `carried_exemplars` (from others).

        `key` identifies the pixels in the feature cache. Tiles nearest the center of `viewport` are decoded first, and
        `on_progress` receives partial proposals.
        Raises OperationCancelledError once `is_cancelled` returns true.
        """
        image = pixels if isinstance(pixels, SourceImage) else SourceImage(pixels, key)
        queries = self._build_queries(image, exemplars, carried_exemplars)
        background = self.find_background(image, queries, background_words or self.background_words)
        if self.config.rescales_to_exemplars:
            queries = [q if q.own else self._adapt_query(image, q, background, is_cancelled) for q in queries]
        passes = []
        for scale, indices in assign_scales(queries, image.size, self.config).items():
            encoded = [self._decoder.encode_query(queries[index], index, scale, background.word) for index in indices]
            passes.append((self.encoder.make_grid(image, scale), encoded))
        builder = ProposalBuilder(
            self.config, image.size, queries, passes, background, self.network.head.matcher, Match(match)
        )
        report_time = 0.0
        for grid, encoded in passes:
            for origins, results in self._decode_grid(image, grid, background, encoded, viewport, is_cancelled):
                builder.add_tiles(origins, encoded, results)
                if on_progress and builder.progress < 1 and time.monotonic() > report_time:
                    on_progress(builder.build_proposal())
                    report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        return builder.build_proposal()

    def _build_queries(
        self, image: SourceImage, exemplars: Sequence[Exemplar], carried_exemplars: Sequence[Exemplar]
    ) -> list[Query]:
        if self.needs_exemplars:
            return build_queries(exemplars, carried_exemplars)
        label = next(iter([*(exemplar.label for exemplar in exemplars), *self.info.labels]), DEFAULT_LABEL)
        return [Query(label, (), (), (), select_object_side(self.network, self.config, image, exemplars))]

    @torch.no_grad()
    def find_background(self, image: SourceImage, queries: Sequence[Query], words: Sequence[str] = ()) -> Background:
        """Return CLIP's background word and mask. A network that predicts the mask needs them only for `words`."""
        if not (self.config.needs_clip or (self.config.use_mask and words)):
            return Background()
        fetch_pretrained_file(CLIP, self._on_download)
        scene, labels = self.encoder.encode_scene(image), [query.label for query in queries]
        positions = np.reshape([exemplar.source_center for query in queries for exemplar in query.own], (-1, 2))
        word = select_background_word(scene, positions / image.size, labels, words, self.config.prompt_type)
        return Background(word, self.network.mask_projection.compute_mask(scene.tokens, word.embedding))

    def _decode_grid(
        self,
        image: SourceImage,
        grid: TileGrid,
        background: Background,
        queries: Sequence[EncodedQuery],
        viewport: tuple[float, float, float, float] | None,
        is_cancelled: CancellationCheck,
    ) -> Iterator[tuple[list[tuple[int, int]], list[tuple[Candidates, Tensor]]]]:
        """Yield each batch of tile origins with its results. Running out of GPU memory halves the next batches."""
        focus = np.reshape(viewport or (0, 0, *image.size), (2, 2)).mean(axis=0) * grid.size / image.size
        origins = sorted(grid.origins, key=lambda origin: np.abs(origin + np.divide(grid.stride, 2) - focus).max())
        batch_size = self.batch_size
        while origins:
            if is_cancelled and is_cancelled():
                raise OperationCancelledError("counting was cancelled")
            batch = origins[:batch_size]
            try:
                results = self._decoder.decode_tiles(image, grid, batch, background, queries)
            except torch.OutOfMemoryError:
                if len(batch) == 1 and not self.encoder.cache.size:
                    raise
                batch_size = max(len(batch) // 2, 1)
                self.encoder.cache.clear()
                continue
            del origins[: len(batch)]
            yield batch, results

    def _adapt_query(
        self, image: SourceImage, query: Query, background: Background, is_cancelled: CancellationCheck
    ) -> Query:
        """Return a query from other images with the object side in `image` and its best detections as exemplars."""
        for _ in range(_PROBE_ROUND_COUNT):
            detected = self._probe_objects(image, query, background, is_cancelled)
            if not len(detected.points):
                break
            side = float(np.exp(np.average(np.log(detected.sides), weights=expit(detected.logits) ** 2)))
            if 1 / _PROBE_TOLERANCE < side / query.object_side < _PROBE_TOLERANCE or side < _MIN_PROBED_SIDE:
                break
            query = replace(query, object_side=side)
        best = detected[np.argsort(-detected.logits)[:_ADOPTED_COUNT]]
        best = best[(best.logits > _MIN_ADOPTED_LOGIT) & (best.sides > _MIN_PROBED_SIDE)]
        sizes = best.sizes if self.config.predicts_extents else best.sides[:, None]
        boxes = Objects.from_boxes(make_boxes(best.points, sizes), query.label)
        return replace(query, adopted=tuple(crop_boxes(image.pixels, boxes)))

    def _probe_objects(
        self, image: SourceImage, query: Query, background: Background, is_cancelled: CancellationCheck
    ) -> Candidates:
        """Detect objects at any size, in as many central tiles as it takes to find enough of them."""
        scale, parts = select_scale(image.size, query.object_side, self.config), []
        encoded = self._decoder.encode_query(query, 0, (scale, scale), background.word, is_scale_known=False)
        grid = self.encoder.make_grid(image, scale)
        for origins, [(candidates, _)] in self._decode_grid(image, grid, background, [encoded], None, is_cancelled):
            for tile_index in grid.get_tile_indices(origins):  # Tile by tile, so that the batch size has no effect.
                parts.append(candidates[(candidates.tile_indices == tile_index) & (candidates.logits > -1)])
                if sum(len(part.points) for part in parts) >= _PROBE_DETECTION_COUNT:
                    return Candidates.concatenate(parts)
        return Candidates.concatenate(parts)
