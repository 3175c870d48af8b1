"""The Bayesian counting paper's network: a truncated ResNet-18 with CBAM, which needs no exemplars."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import ModelConfig
from .backbone import Backbone, Features
from .bayesian_attention import BayesianChannelAttention
from .decoder import DecoderOutput
from .density_peaks import compute_window_masses, decode_peaks
from .head import Cells, Head, Reference
from .layers import NormalizedConvolution, resize_map
from .resnet import ResNetStem

_WIDTH = 256
# On held-out images, a count's error is about this many standard deviations of the draws.
_DRAW_SPREAD_FACTOR = 3


class ConvolutionalBlockAttention(nn.Module):
    """CBAM: channel attention, then spatial attention. With `kind` "bayesian" the channel weights are random."""

    def __init__(self, kind: str, weibull_shape: float = 1.0) -> None:
        super().__init__()
        self.kind = kind
        self.channel = BayesianChannelAttention(_WIDTH, weibull_shape)
        # Without normalization the sigmoid can saturate at zero early in training, and it does not recover.
        self.spatial = NormalizedConvolution(2, 1, 7, has_relu=False)

    def forward(self, x: Tensor, quantiles: Tensor | None = None) -> Tensor:
        """`quantiles` (C,) select one draw of the Bayesian weights."""
        if self.kind == "cbam":
            weights = self.channel.layers(x.mean((2, 3))).sigmoid()
        elif quantiles is None:
            weights = self.channel.select_weights(self.channel(x))
        else:
            weights = self.channel.compute_weights(self.channel(x), quantiles)
        x = x * weights[..., None, None].to(x)
        return torch.mul(x, self.spatial(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid())


class BayesianBackbone(Backbone):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.resnet = ResNetStem(has_third_stage=True)
        self.attention = nn.Identity() if config.attention == "none" else ConvolutionalBlockAttention("cbam")

    def forward(self, pixels: Tensor, word_embeddings: Tensor | None = None) -> Features:
        images, features = self.convert_pixels(pixels)
        fifth_block, sixth_block = self.resnet.stages[2].children()
        return features | {"last": sixth_block(self.attention(fifth_block(self.resnet(images)[1])))}


class BayesianHead(Head):
    attention_width = _WIDTH

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.object_side = config.working_side or config.object_side
        self._config = config
        self.attention = None
        if config.attention != "none":
            self.attention = ConvolutionalBlockAttention(config.attention, config.weibull_shape)
        self.decoder = nn.Sequential(nn.Conv2d(_WIDTH, 128, 1), nn.ReLU(), nn.Conv2d(128, 1, 1))
        if config.working_side:
            self.scale_probe = nn.Buffer(torch.zeros(_WIDTH + 1))
            """A linear model from `pool_object_features` to log(object side / working side)."""

    def pool_object_features(self, embedding: Tensor) -> Tensor:
        """Return the density-weighted mean feature at unit length, followed by a constant: (B, C + 1)."""
        weights = F.avg_pool2d(self.decode_density(embedding), 2)[:, None]
        return F.pad(F.normalize((embedding.float() * weights).sum((2, 3)), dim=1), (0, 1), value=1)

    def decode_density(self, embedding: Tensor, quantiles: Tensor | None = None) -> Tensor:
        """Return the density (B, H / 4, W / 4)."""
        x = self.attention(embedding, quantiles) if self.attention else embedding
        # The Bayesian loss first drives the density down. Behind ReLU or softplus it would stay at zero.
        density = self.decoder(x).float().abs() / 100
        return resize_map(density, (2 * x.shape[2], 2 * x.shape[3]))[:, 0]

    def forward(
        self, features: Features, embedding: Tensor, mask: Tensor, reference: Reference | None
    ) -> DecoderOutput:
        density, in_rounds = self.decode_density(embedding), bool(self._config.working_side)
        return decode_peaks(density, self.object_side, embedding, in_rounds=in_rounds)

    def sample_score_logits(self, output: DecoderOutput, cells: Cells, quantiles: Tensor) -> Tensor:
        """A draw scales each peak's score as it scales the mass around the peak, widened by _DRAW_SPREAD_FACTOR."""
        if self._config.attention != "bayesian":
            return super().sample_score_logits(output, cells, quantiles)
        densities = [output.density, *(self.decode_density(output.hidden, draw) for draw in quantiles)]
        masses = torch.stack([compute_window_masses(density, self.object_side)[cells] for density in densities], 1)
        ratios = masses[:, 1:] / masses[:, :1].clamp(min=1e-6)
        if self._config.working_side:  # Without one, the model file's interval was calibrated on the plain draws.
            ratios = ratios**_DRAW_SPREAD_FACTOR
        return (output.score_logits[cells][:, None].sigmoid() * ratios).logit(eps=1e-3)
