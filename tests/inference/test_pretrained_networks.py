"""Our transformer and ResNet stages against the libraries that published their weights."""

import open_clip
import pytest
import timm
import torch
from safetensors.torch import load_file

from maskcount.inference import background_words
from maskcount.inference.network.quantization import quantize_transformers, supports_quantization
from maskcount.inference.network.resnet import ResNetStem
from maskcount.inference.network.transformer import AdaptedLinear, ClipEncoder, DinoEncoder
from maskcount.inference.pretrained import CLIP, DINO, RESNET18, fetch_pretrained_file


@torch.no_grad()
def test_dino_matches_timm():
    path, images = fetch_pretrained_file(DINO), torch.randn(1, 3, 70, 98)
    oracle = timm.create_model("vit_small_patch14_dinov2", dynamic_img_size=True).eval()
    oracle.load_state_dict(load_file(path))
    expected = oracle.forward_intermediates(images, [5, 11], norm=True, intermediates_only=True)
    torch.testing.assert_close(DinoEncoder(path, 12, 0)(images), expected, atol=2e-3, rtol=0)


@torch.no_grad()
def test_resnet_stages_match_timm():
    path, images, stem = fetch_pretrained_file(RESNET18), torch.randn(1, 3, 64, 96), ResNetStem().eval()
    stem.load_pretrained(path)
    oracle = timm.create_model("resnet18", features_only=True, out_indices=(1, 2)).eval()
    oracle.load_state_dict(load_file(path), strict=False)
    torch.testing.assert_close(stem(images), oracle(images), atol=1e-4, rtol=0)


@torch.no_grad()
def test_clip_image_embedding_matches_open_clip():
    path, pixels = fetch_pretrained_file(CLIP), torch.rand(1, 3, 224, 224)
    oracle = open_clip.create_model("ViT-B-16-quickgelu", pretrained=str(path)).eval()
    mean, deviation = (
        torch.tensor(v).view(3, 1, 1) for v in (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    )
    expected = oracle.encode_image((pixels - mean) / deviation)
    torch.testing.assert_close(ClipEncoder(path)(pixels * 255)[0], expected, atol=2e-3, rtol=0)


@pytest.mark.skipif(not supports_quantization(torch.device("cpu")), reason="not an x86 processor")
@torch.no_grad()
def test_quantized_features_stay_close_to_float32(counter, crop_bush):
    pixels, backbone = torch.from_numpy(crop_bush()[0])[None], counter.network.backbone
    similarities = torch.cosine_similarity(quantize_transformers(backbone)(pixels)["last"], backbone(pixels)["last"])
    assert 0.97 < similarities.mean() < 1


def test_stored_word_embeddings_match_the_text_encoder():
    stored = background_words.get_word_embeddings(["soil"])[0]
    torch.testing.assert_close(stored, background_words.encode_word("soil"), atol=1e-3, rtol=0)


@torch.no_grad()
def test_merging_an_adapter_keeps_the_output():
    layer, x = AdaptedLinear(torch.randn(6, 4), torch.randn(6), 2, torch.rand(6)), torch.randn(3, 4)
    frozen_output = layer(x)
    layer.up.normal_()
    expected = frozen_output + x @ layer.down.T @ layer.up.T * layer.gain
    layer.merge_update()
    torch.testing.assert_close(layer(x), expected)
