"""The default preset's head: the response map, similarity maps and the mask feed one decoder."""

from __future__ import annotations

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import ModelConfig
from ..descriptors import COLOR_WIDTH
from .backbone import Features
from .decoder import HIDDEN_WIDTH, STATE_WIDTH, Decoder, DecoderOutput
from .exemplar_attention import ExemplarAttention
from .head import Cells, PrototypeHead, Reference, gather_vectors
from .layers import NormalizedConvolution, resize_map
from .matcher import ExemplarMatcher
from .prototypes import SHAPE_WIDTH, compute_response_map
from .resnet import ResNetStem
from .similarity import SIMILARITY_CHANNEL_COUNT, compute_similarity_maps

_SIMILARITY_WIDTH = 32
_MASK_WIDTH = 32


class DefaultHead(PrototypeHead):
    """The parts that `config` can switch off are additions, so a model without them is the same network."""

    attention_width = HIDDEN_WIDTH

    def __init__(self, level_widths: dict[str, int], config: ModelConfig) -> None:
        width = config.embedding_width
        super().__init__(level_widths, width, starts_from_appearance=True)
        similarity_count = SIMILARITY_CHANNEL_COUNT * len(level_widths)
        # Dropping embedding channels makes the decoder rely on the exemplars instead of the training classes.
        self.dropout = nn.Dropout2d(0.2)
        self.similarity = NormalizedConvolution(similarity_count + 1, _SIMILARITY_WIDTH)
        self.decoder = Decoder(
            2 * width + _SIMILARITY_WIDTH,
            ResNetStem.FINE_WIDTH,
            SHAPE_WIDTH + len(level_widths),
            predicts_extents=config.predicts_extents,
        )
        self.exemplar_attention = None
        if config.attention_block_count:
            self.exemplar_attention = ExemplarAttention(level_widths["last"], STATE_WIDTH, config.attention_block_count)
        self.mask_predictor = None
        if config.use_mask and config.predicts_mask:
            self.mask_predictor = nn.Sequential(
                NormalizedConvolution(2 * width + similarity_count, _MASK_WIDTH, 1),
                NormalizedConvolution(_MASK_WIDTH, _MASK_WIDTH),
                NormalizedConvolution(_MASK_WIDTH, _MASK_WIDTH, dilation=2),
                nn.Conv2d(_MASK_WIDTH, 1, 1),
            )
        if config.has_matcher:
            appearance_input_width = ResNetStem.FINE_WIDTH + sum(level_widths.values()) + COLOR_WIDTH
            self.matcher = ExemplarMatcher(appearance_input_width, [width, level_widths["last"]])

    def forward(
        self, features: Features, embedding: Tensor, mask: Tensor, reference: Reference | None
    ) -> DecoderOutput:
        assert reference is not None
        maps = [
            resize_map(compute_similarity_maps(features[name], vectors), embedding.shape[2:])
            for name, vectors in reference.vectors.items()
        ]
        inputs = [self.dropout(embedding), compute_response_map(embedding, reference.prototypes[-1])]
        background_logits = None
        if self.mask_predictor is not None:
            background_logits = self.mask_predictor(_concatenate_channels([*inputs, *maps]))[:, 0].float()
            mask = mask.to(background_logits) + background_logits.detach().sigmoid()[:, None] - 0.5
        similarity = self.similarity(_concatenate_channels([*maps, mask.to(embedding)]))
        state = self.decoder.fuse_inputs(_concatenate_channels([*inputs, similarity]), reference.condition)
        if self.exemplar_attention is not None:
            state = state + self.exemplar_attention(state, features["last"], reference.patches, reference.shapes)
        output: DecoderOutput = self.decoder(state, features["fine"], reference.condition)
        return replace(output, background_logits=background_logits)

    def describe_parts(self, features: Features, embedding: Tensor, cells: Cells) -> list[Tensor]:
        *parts, color = super().describe_parts(features, embedding, cells)
        if self.matcher is not None:
            levels = [F.avg_pool2d(features["fine"], 2), *(features[name] for name in self.projections)]
            inputs = torch.cat([*(gather_vectors(features, level, cells) for level in levels), 4 * color], 1)
            parts.append(self.matcher.appearance_encoder(inputs.to(embedding.dtype)).float())
        return [*parts, color]

    def sample_score_logits(self, output: DecoderOutput, cells: Cells, quantiles: Tensor) -> Tensor:
        tiles, rows, columns = cells
        hidden = output.hidden[tiles, :, rows, columns].float()
        return self.decoder.sample_score_logits(hidden, output.attention_scales[tiles], quantiles)


def _concatenate_channels(maps: list[Tensor]) -> Tensor:
    """Concatenate in channels-last memory order, in which convolutions are fastest."""
    return torch.cat([x.permute(0, 2, 3, 1) for x in maps], 3).permute(0, 3, 1, 2)
