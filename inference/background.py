"""The background word and its mask (MaskCount section 3.2), computed once on the reduced image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskcount.annotation.images import Pixels
from maskcount.annotation.objects import FloatArray
from maskcount.inference.background_words import get_word_embeddings
from maskcount.inference.model_info import read_background_words
from maskcount.inference.network.model import prepare_for_inference
from maskcount.inference.network.transformer import ClipEncoder
from maskcount.inference.pretrained import CLIP, fetch_pretrained_file

_MEAN, _DEVIATION = (122.771, 116.746, 104.094), (68.501, 66.632, 70.323)

# A word describes the exemplars when it matches their patches better than this fraction of all patches.
_EXEMPLAR_QUANTILE = 0.7


@dataclass(frozen=True)
class SceneEncoding:
    embedding: Tensor
    """(512,), of unit length."""
    tokens: Tensor
    """(rows, columns, 512), spanning the whole image."""


class SceneEncoder:
    def __init__(self, device: torch.device) -> None:
        self._clip = ClipEncoder(fetch_pretrained_file(CLIP))
        prepare_for_inference(self._clip, device)
        self._mean, self._deviation = (torch.tensor(values, device=device) for values in (_MEAN, _DEVIATION))

    @torch.no_grad()
    def encode_scene(self, reduced_pixels: Pixels) -> SceneEncoding:
        """Encode the result of `reduce_for_clip`."""
        images = (torch.from_numpy(reduced_pixels).to(self._mean.device) - self._mean) / self._deviation
        embeddings, tokens = self._clip(images[None].permute(0, 3, 1, 2).to(self._clip.projection.dtype))
        return SceneEncoding(F.normalize(embeddings[0].float(), dim=0), tokens[0])


def select_background_word(
    scene: SceneEncoding, exemplar_positions: FloatArray, labels: Iterable[str] = (), words: Sequence[str] = ()
) -> tuple[str, Tensor]:
    """Return the word that best matches the image without describing the exemplars, and its embedding.

    `exemplar_positions` (K, 2) are fractions of the image's width and height. `words` defaults to the built-in list.
    """
    words = words or read_background_words()
    embeddings = get_word_embeddings(words).to(scene.embedding.device)
    label_stems = {_get_stem(label) for label in labels}
    is_excluded = torch.tensor([_get_stem(word) in label_stems for word in words], device=embeddings.device)
    if len(exemplar_positions):
        similarities = F.normalize(scene.tokens.float(), dim=2) @ embeddings.T
        grid_size = np.array(similarities.shape[1::-1])
        columns, rows = torch.from_numpy((exemplar_positions * grid_size).astype(int).clip(0, grid_size - 1)).T
        ranks = (similarities < similarities[rows, columns].mean(0)).float().mean((0, 1))
        is_excluded |= ranks > _EXEMPLAR_QUANTILE
    index = int((embeddings @ scene.embedding - 2 * is_excluded).argmax())
    return words[index], embeddings[index]


def _get_stem(phrase: str) -> str:
    """Return the last word without its plural ending, so that "Leaf" equals "leaves"."""
    word = phrase.lower().replace("_", " ").strip().rpartition(" ")[2]
    return word[:-3] + "f" if word.endswith("ves") else word.removesuffix("s").removesuffix("e")
