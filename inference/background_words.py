"""Background words and their CLIP text embeddings. `python -m` on this module rewrites the stored embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from .model_info import RESOURCE_DIRECTORY, read_background_words
from .pretrained import CLIP, fetch_pretrained_file

_EMBEDDINGS_PATH: Path = RESOURCE_DIRECTORY / "background_words.safetensors"
_TEMPLATES = ("a photo of {}.", "a close-up photo of {}.", "{} in the background.")


def get_word_embeddings(words: Sequence[str]) -> Tensor:
    """Return unit embeddings (len(words), 512). The text encoder loads only for a word that is not built in."""
    stored = _load_stored_embeddings()
    return torch.stack([stored[word].float() if word in stored else encode_word(word) for word in words])


@cache
def encode_word(word: str) -> Tensor:
    model, tokenizer = _load_text_encoder()
    with torch.no_grad():
        embeddings = model.encode_text(tokenizer([template.format(word) for template in _TEMPLATES]), normalize=True)
    return F.normalize(embeddings.mean(0), dim=0)


@cache
def _load_stored_embeddings() -> dict[str, Tensor]:
    return load_file(_EMBEDDINGS_PATH)


@cache
def _load_text_encoder() -> tuple[Any, Any]:
    import open_clip

    name = "ViT-B-16-quickgelu"
    model = open_clip.create_model(name, pretrained=str(fetch_pretrained_file(CLIP))).eval()
    del model.visual
    return model, open_clip.get_tokenizer(name)


if __name__ == "__main__":
    save_file({word: encode_word(word).half() for word in read_background_words()}, _EMBEDDINGS_PATH)
