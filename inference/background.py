"""The background word and its mask (MaskCount section 3.2), computed once on the reduced image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..annotation.images import Pixels
from ..annotation.objects import FloatArray
from .background_words import get_word_embeddings
from .model_info import read_background_words
from .network.model import prepare_for_inference
from .network.transformer import ClipEncoder
from .pretrained import CLIP, fetch_pretrained_file

# A word describes the exemplars when it matches their patches better than this fraction of all patches.
_EXEMPLAR_QUANTILE = 0.7


@dataclass(frozen=True)
class SceneEncoding:
    embedding: Tensor
    """(512,), of unit length."""
    tokens: Tensor
    """(rows, columns, 512), spanning the whole image."""


@dataclass(frozen=True)
class Word:
    text: str
    embedding: Tensor
    """(512,), of unit length."""


@dataclass(frozen=True)
class Background:
    word: Word | None = None
    mask: Tensor | None = None
    """(rows, columns) background probabilities over the whole image."""


class SceneEncoder:
    def __init__(self, device: torch.device) -> None:
        self._clip = ClipEncoder(fetch_pretrained_file(CLIP))
        prepare_for_inference(self._clip, device)

    @torch.no_grad()
    def encode_scene(self, reduced_pixels: Pixels) -> SceneEncoding:
        """Encode the result of `reduce_for_clip`."""
        embeddings, tokens = self._clip(torch.from_numpy(reduced_pixels)[None].permute(0, 3, 1, 2))
        return SceneEncoding(F.normalize(embeddings[0].float(), dim=0), tokens[0])


def select_background_word(
    scene: SceneEncoding,
    exemplar_positions: FloatArray,
    labels: Sequence[str],
    words: Sequence[str] = (),
    prompt_type: str = "top1",
) -> Word:
    """Return the word that best matches the image without describing the exemplars.

    `exemplar_positions` (K, 2) are fractions of the image's width and height. `words` defaults to the built-in list.
    """
    if prompt_type == "foreground":  # The background is what does not match the class name.
        return Word(f"not {labels[0]}", -get_word_embeddings(labels[:1])[0].to(scene.embedding.device))
    words = ["leaves"] if prompt_type == "leaf" else words or read_background_words()
    embeddings = get_word_embeddings(words).to(scene.embedding.device)
    label_stems = {_get_stem(label) for label in labels}
    is_excluded = torch.tensor([_get_stem(word) in label_stems for word in words], device=embeddings.device)
    if len(exemplar_positions):
        similarities = F.normalize(scene.tokens.float(), dim=2) @ embeddings.T
        grid_size = np.array(similarities.shape[1::-1])
        columns, rows = torch.from_numpy((exemplar_positions * grid_size).astype(int).clip(0, grid_size - 1)).T
        ranks = (similarities < similarities[rows, columns].mean(0)).float().mean((0, 1))
        is_excluded |= ranks > _EXEMPLAR_QUANTILE
    indices = (embeddings @ scene.embedding - 2 * is_excluded).argsort(descending=True)[
        : 3 if prompt_type == "top3" else 1
    ]
    return Word(", ".join(words[index] for index in indices.tolist()), F.normalize(embeddings[indices].mean(0), dim=0))


def _get_stem(phrase: str) -> str:
    """Return the last word without its plural ending, so that "Leaf" equals "leaves"."""
    word = phrase.lower().replace("_", " ").strip().rpartition(" ")[2]
    return word[:-3] + "f" if word.endswith("ves") else word.removesuffix("s").removesuffix("e")
