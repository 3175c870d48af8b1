"""The default preset's head: the response map, similarity maps and the mask feed one decoder."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .backbone import Features
from .decoder import HIDDEN_WIDTH, Decoder, DecoderOutput
from .head import Cells, PrototypeHead, Reference
from .layers import NormalizedConvolution, resize_map
from .prototypes import SHAPE_WIDTH, compute_response_map
from .resnet import ResNetStem
from .similarity import SIMILARITY_CHANNEL_COUNT, compute_similarity_maps

_SIMILARITY_WIDTH = 32


class DefaultHead(PrototypeHead):
    attention_width = HIDDEN_WIDTH

    def __init__(self, level_widths: dict[str, int], width: int) -> None:
        super().__init__(level_widths, width, starts_from_appearance=True)
        # Dropping embedding channels makes the decoder rely on the exemplars instead of the training classes.
        self.dropout = nn.Dropout2d(0.2)
        self.similarity = NormalizedConvolution(SIMILARITY_CHANNEL_COUNT * len(level_widths) + 1, _SIMILARITY_WIDTH)
        self.decoder = Decoder(2 * width + _SIMILARITY_WIDTH, ResNetStem.FINE_WIDTH, SHAPE_WIDTH + len(level_widths))

    def forward(
        self, features: Features, embedding: Tensor, mask: Tensor, reference: Reference | None
    ) -> DecoderOutput:
        assert reference is not None
        maps = [
            resize_map(compute_similarity_maps(features[name], vectors), embedding.shape[2:])
            for name, vectors in reference.vectors.items()
        ]
        similarity = self.similarity(_concatenate_channels([*maps, mask.to(embedding)]))
        response = compute_response_map(embedding, reference.prototypes[-1])
        inputs = _concatenate_channels([self.dropout(embedding), response, similarity])
        output: DecoderOutput = self.decoder(inputs, features["fine"], reference.condition)
        return output

    def sample_score_logits(self, output: DecoderOutput, cells: Cells, quantiles: Tensor) -> Tensor:
        tiles, rows, columns = cells
        hidden = output.hidden[tiles, :, rows, columns].float()
        return self.decoder.sample_score_logits(hidden, output.attention_scales[tiles], quantiles)


def _concatenate_channels(maps: list[Tensor]) -> Tensor:
    """Concatenate in channels-last memory order, in which convolutions are fastest."""
    return torch.cat([x.permute(0, 2, 3, 1) for x in maps], 3).permute(0, 3, 1, 2)
