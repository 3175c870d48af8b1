"""Obtains the network's proposal for an image, from the disk cache if possible. Imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..annotation.cache import LruCache
from ..annotation.dataset import ImageRecord
from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar, crop_exemplars
from ..annotation.model import Annotation, compute_json_hash
from ..annotation.proposal import Match, Proposal
from ..annotation.signatures import compute_content_digest, compute_image_digest
from ..annotation.tiff import TiffImage
from ..annotation.version import VERSION
from .count_settings import CountSettings
from .model_info import compute_model_digest, read_model_info
from .proposal_cache import ProposalCache
from .source_image import SourceImage
from .windowed import propose_in_blocks

if TYPE_CHECKING:
    from .counter import Counter


class NotCachedError(FileError):
    """A proposal is needed that is not in the cache, and there is no counter."""


@dataclass(frozen=True, eq=False)
class ProposalRequest:
    record: ImageRecord | None
    annotation: Annotation
    """Its boxes are the image's own exemplars."""
    carried: Sequence[Exemplar] = ()
    image: SourceImage | None = None
    """The decoded image, if the caller has it. Required without `record`."""

    @cached_property
    def image_digest(self) -> str:
        assert self.record is not None
        path, content = self.record.get_image_source(self.annotation)
        return compute_content_digest(content) or compute_image_digest(path)


@dataclass(frozen=True, eq=False)
class DecodedRequest:
    request: ProposalRequest
    image: SourceImage | TiffImage
    exemplars: list[Exemplar]


class Proposer:
    def __init__(self, settings: CountSettings, get_counter: Callable[[], Counter] | None, use_cache: bool) -> None:
        self.model_info = read_model_info(settings.model_path)
        self._get_counter = get_counter
        self._cache = ProposalCache() if use_cache else None
        # Each new box of an image is a request, and the next image is requested ahead.
        self._recent_images = LruCache[str, SourceImage | TiffImage](2)
        self._options: dict[str, Any] = {
            "match": settings.match or Match.KIND,
            "background_words": settings.background_words,
        }
        self.key = compute_json_hash([VERSION, compute_model_digest(settings.model_path), settings.seed, self._options])
        """A digest of the inputs that all requests share."""

    def _compute_cache_key(self, request: ProposalRequest) -> str:
        tables = (table[table.is_box] for table in (request.annotation.objects, request.annotation.rejected))
        boxes = [(table.labels.tolist(), table.boxes.round(2).tolist()) for table in tables]
        carried = [(exemplar.label, exemplar.digest, exemplar.source_side) for exemplar in request.carried]
        return compute_json_hash([self.key, request.image_digest, boxes, carried])

    def load_request(self, request: ProposalRequest) -> Proposal | DecodedRequest:
        """Return the cached proposal, or else the decoded input. It is safe to call from several threads."""
        record = request.record
        cached = self._cache.read_proposal(self._compute_cache_key(request)) if self._cache and record else None
        if cached is not None:
            return cached
        if record and self._get_counter is None:
            raise NotCachedError(record.image_path, "it has not been counted yet")
        image: SourceImage | TiffImage | None = request.image
        if image is None and (image := self._recent_images.get(request.image_digest)) is None:
            assert record is not None
            raster = record.open_raster(request.annotation)
            image = raster if isinstance(raster, TiffImage) else SourceImage(raster, request.image_digest)
        try:
            exemplars = crop_exemplars(image if isinstance(image, TiffImage) else image.pixels, request.annotation)
            if isinstance(image, SourceImage):
                image.resize_ahead(exemplars, self.model_info.config)
        except ExemplarError as error:
            if record is None:
                raise
            raise FileError(record.annotation_path, str(error)) from error
        return DecodedRequest(request, image, exemplars)

    def propose(self, source: ProposalRequest | DecodedRequest | Proposal, **options: Any) -> Proposal:
        """Return the proposal for a request, or for what `load_request` made of it. `options` go to the counter."""
        if isinstance(source, ProposalRequest):
            source = self.load_request(source)
            if isinstance(source, DecodedRequest) and source.request.record:
                self._recent_images[source.request.image_digest] = source.image
        if isinstance(source, Proposal):
            return source
        assert self._get_counter is not None
        counter, request = self._get_counter(), source.request
        # A network without a matcher was not trained with negatives, so only the learner uses them.
        exemplars, carried = (
            [exemplar for exemplar in group if self.model_info.config.has_matcher or not exemplar.is_negative]
            for group in (source.exemplars, request.carried)
        )
        options |= self._options
        if isinstance(source.image, TiffImage):
            proposal = propose_in_blocks(counter, source.image, exemplars, carried, key=request.image_digest, **options)
        else:
            proposal = counter.propose(source.image, exemplars, carried, **options)
        if self._cache and request.record:
            self._cache.write_proposal(self._compute_cache_key(request), proposal)
        return proposal
