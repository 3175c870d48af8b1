"""Background words from a local vision-language model, as in the MaskCount paper. Needs the `vlm` extra."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from PIL import Image

from ..annotation.errors import MaskCountError
from ..annotation.images import Pixels
from .pretrained import configure_hub_client

DEFAULT_MODEL_NAME = "Qwen/Qwen2.5-VL-7B-Instruct"
_MAX_WORD_COUNT = 10
_MAX_IMAGE_SIDE = 512
_PROMPT = (
    "List up to ten things that make up the background of this image, leaving out every {labels}. "
    "Answer only with single nouns, separated by commas."
)
_FILLER_WORDS = frozenset(["a", "an", "and", "answer", "background", "image", "none", "the", "yes", "no"])


def suggest_background_words(pixels: Pixels, labels: Sequence[str], model_name: str = DEFAULT_MODEL_NAME) -> list[str]:
    """Return up to ten words. `model_name` is a Hugging Face name or a directory; the image stays on this machine."""
    model, processor = _load_model(model_name)
    image = Image.fromarray(pixels)
    image.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    content = [{"type": "image", "image": image}, {"type": "text", "text": _PROMPT.format(labels=" and ".join(labels))}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    ).to(model.device)
    tokens = model.generate(**inputs, max_new_tokens=48, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    answer = processor.decode(tokens, skip_special_tokens=True)
    if not (words := parse_words(answer, labels)):
        raise MaskCountError(f"{model_name} named no background; it answered {answer.strip()!r}")
    return words


def parse_words(answer: str, labels: Sequence[str]) -> list[str]:
    """Return the last word of each list item in `answer`, without repeats and without the counted `labels`."""
    items = (re.findall(r"[^\W\d_]+", item) for item in re.split(r"[,;.\n]|\band\b", answer.lower()))
    excluded = _FILLER_WORDS | {label.lower() + ending for label in labels for ending in ("", "s")}
    return [word for word in dict.fromkeys(item[-1] for item in items if item) if word not in excluded][
        :_MAX_WORD_COUNT
    ]


@lru_cache(1)
def _load_model(name: str) -> tuple[Any, Any]:
    try:
        from transformers import AutoModelForImageTextToText, AutoProcessor
    except ImportError as error:
        raise MaskCountError(
            "a vision-language model needs MaskCount's `vlm` extra; see the installation page"
        ) from error
    import torch

    configure_hub_client()
    device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
    try:
        model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype, use_safetensors=True)
        processor = AutoProcessor.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise MaskCountError(f"cannot load the model {name!r}: {str(error).partition(chr(10))[0]}") from error
    if hasattr(processor.image_processor, "do_image_splitting"):  # It would enlarge the image into 17 crops.
        processor.image_processor.do_image_splitting = False
    return model.to(device).eval(), processor
