"""The description stored in a model file's header. Imports no torch, so the window can list models."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ..annotation.errors import FileError, describe_os_error
from ..annotation.exemplars import Exemplar, decode_exemplars, encode_exemplars
from ..annotation.storage import read_bytes
from .config import VERSION_1_SETTINGS, ModelConfig

RESOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "resources"
SHIPPED_MODEL_PATH = RESOURCE_DIRECTORY / "maskcount.safetensors"
MODEL_FORMAT_VERSION = 2
_METADATA_KEY = "maskcount"


@dataclass(frozen=True)
class ModelInfo:
    config: ModelConfig
    labels: tuple[str, ...] = ()
    """The labels that the model was fine-tuned on."""
    exemplars: list[Exemplar] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def preset(self) -> str:
        return self.config.preset

    def encode_metadata(self) -> dict[str, str]:
        document = {
            "version": MODEL_FORMAT_VERSION,
            "config": asdict(self.config),
            "labels": self.labels,
            "exemplars": encode_exemplars(self.exemplars),
            "provenance": self.provenance,
        }
        return {_METADATA_KEY: json.dumps(document)}


def read_model_info(path: Path | None = None) -> ModelInfo:
    """Read the header of the model file `path`, by default the shipped model."""
    path = path or SHIPPED_MODEL_PATH
    try:
        path.stat()
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
        if _METADATA_KEY not in metadata:
            raise FileError(path, "not a MaskCount model file")
        document = json.loads(metadata[_METADATA_KEY])
        if document["version"] not in (1, MODEL_FORMAT_VERSION):
            raise FileError(path, f"model format version {document['version']!r} is not supported; update MaskCount")
        defaults = VERSION_1_SETTINGS if document["version"] == 1 else {}
        return ModelInfo(
            ModelConfig(**{**defaults, **document["config"]}),
            tuple(document["labels"]),
            decode_exemplars(document["exemplars"], path),
            dict(document["provenance"]),
        )
    except OSError as error:
        raise FileError(path, f"cannot read the model: {describe_os_error(error)}") from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FileError(path, f"not a valid model file: {error}") from error


@cache
def read_background_words() -> tuple[str, ...]:
    """Return the built-in background words."""
    return tuple((RESOURCE_DIRECTORY / "background_words.txt").read_text(encoding="utf-8").splitlines())


def compute_model_digest(path: Path | None = None) -> str:
    """Return the SHA-256 of the model file `path`, by default the shipped model."""
    return hashlib.sha256(read_bytes(path or SHIPPED_MODEL_PATH)).hexdigest()
