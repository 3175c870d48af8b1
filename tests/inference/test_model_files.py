import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from maskcount.annotation.errors import FileError
from maskcount.inference.config import ModelConfig
from maskcount.inference.model_file import load_model
from maskcount.inference.model_info import SHIPPED_MODEL_PATH, read_model_info
from maskcount.inference.vision_language import parse_words, suggest_background_words


def test_shipped_model_is_small_and_has_provenance():
    assert SHIPPED_MODEL_PATH.stat().st_size < 16e6
    assert read_model_info().provenance["training_image_count"] > 1000


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("truncated", "not a valid"), ("newer", "update MaskCount"), ("foreign", "not a MaskCount"), ("nan", "not finite"),
     ("missing_tensor", "do not match"), ("absent", "cannot read")],
)  # fmt: skip
def test_bad_model_file_names_the_file_and_the_cause(tmp_path, fault, cause):
    path, tensors = tmp_path / "model.safetensors", load_file(SHIPPED_MODEL_PATH)
    document = json.loads(read_model_info().encode_metadata()["maskcount"]) | (
        {"version": 3} if fault == "newer" else {}
    )
    name, tensor = next(item for item in tensors.items() if item[1].ndim == 2)
    if fault == "nan":
        tensors[name] = tensor * np.nan
    if fault == "missing_tensor":
        del tensors[name]
    if fault != "absent":
        save_file(tensors, path, {"other" if fault == "foreign" else "maskcount": json.dumps(document)})
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FileError, match=rf"model\.safetensors: .*{cause}"):
        load_model(path)


@pytest.mark.parametrize("settings", [{"padding": "7"}, {"use_mask": "maybe"}, {"colour": "1"}, {"crop_mode": "x"}])
def test_invalid_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ModelConfig.from_preset("paper", settings)


def test_words_are_parsed_from_a_chatty_answer():
    assert parse_words("1. Green leaves, branches and soil.\n2. Pears; leaves", ["pear"]) == [
        "leaves",
        "branches",
        "soil",
    ]


def test_vision_language_model_suggests_words(crop_bush):
    pytest.importorskip("transformers")
    words = suggest_background_words(crop_bush()[0], ["berry"], "HuggingFaceTB/SmolVLM-256M-Instruct")
    assert 1 <= len(words) <= 10
    assert "berry" not in words
