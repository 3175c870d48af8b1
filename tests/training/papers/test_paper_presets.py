"""Small models of both presets, trained on generated images."""

import math

import cv2
import pytest
import torch

from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.objects import Objects
from maskcount.inference.config import ModelConfig
from maskcount.inference.counter import Counter
from maskcount.inference.model_info import read_model_info
from maskcount.training.evaluation import collect_predictions
from maskcount.training.papers.run import train_paper_preset
from maskcount.training.progress import ignore_progress
from maskcount.training.run import train_model
from maskcount.training.samples import load_samples

SMALL = {"working_side": 16, "max_tile_size": 64, "padding": 8}


def count_points(proposal):
    return (proposal.scores >= proposal.threshold).sum()


@pytest.fixture(scope="module")
def dataset(write_discs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("discs")
    for seed in range(6):
        write_discs(directory / f"{seed}.png", seed)
    return directory


@pytest.fixture(scope="module")
def bayesian_counter(dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    config = ModelConfig.from_preset("bayesian", SMALL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MASKCOUNT_CACHE_DIRECTORY", str(directory))
        train_model([dataset], directory / "model", from_scratch=True, config=config, step_count=120, device="cpu")
    return Counter(directory / "model", "cpu")


@pytest.mark.parametrize(("size", "resolution"), [((96, 96), 1), ((240, 192), 1), ((96, 96), 2.5)])
def test_bayesian_model_counts_other_extents_and_resolutions(bayesian_counter, write_discs, tmp_path, size, resolution):
    pixels, objects = write_discs(tmp_path / "new.png", 10, size)
    proposal = bayesian_counter.propose(cv2.resize(pixels, None, fx=resolution, fy=resolution), ())
    assert proposal.labels == ("disc",)
    assert proposal.object_sides[0] == pytest.approx(16 * resolution, rel=0.15)
    assert count_points(proposal) == pytest.approx(len(objects), rel=0.15)


@pytest.mark.parametrize("zoom", [0.7, 1.5])
def test_bayesian_model_corrects_the_side_at_the_training_size(bayesian_counter, write_discs, tmp_path, zoom):
    pixels = cv2.resize(write_discs(tmp_path / "new.png", 10, (144, 144))[0], None, fx=zoom, fy=zoom)[:96, :96]
    side = bayesian_counter.propose(pixels.copy(), ()).object_sides[0]
    assert abs(side - 16 * zoom) < 0.7 * abs(16 - 16 * zoom)


@pytest.mark.parametrize(("deadline", "expected_count"), [(0, 8), (math.inf, 10)])
def test_validation_ends_early_past_its_deadline(bayesian_counter, write_discs, tmp_path, deadline, expected_count):
    for seed in range(10):
        write_discs(tmp_path / f"{seed}.png", seed)
    predictions = collect_predictions(
        bayesian_counter, load_samples([tmp_path]).samples, ignore_progress, deadline=deadline
    )
    assert len(predictions) == expected_count


def test_bayesian_model_takes_the_scale_from_boxes(bayesian_counter, write_discs, tmp_path):
    pixels, objects = write_discs(tmp_path / "new.png", 10, (192, 144))
    pixels = cv2.resize(pixels, None, fx=4, fy=4)
    proposal = bayesian_counter.propose(pixels, crop_boxes(pixels, Objects.from_boxes(4 * objects.boxes[:3], "disc")))
    assert count_points(proposal) == pytest.approx(len(objects), rel=0.15)


def test_bayesian_model_probes_the_scale_at_the_boxes_of_a_sparse_image(bayesian_counter, write_discs, tmp_path):
    pixels, objects = write_discs(tmp_path / "new.png", 10, (192, 192))
    pixels = cv2.copyMakeBorder(pixels, 0, 0, 0, 700, cv2.BORDER_CONSTANT, value=(90, 90, 90))
    proposal = bayesian_counter.propose(pixels, crop_boxes(pixels, objects[:3]))
    assert proposal.object_sides[0] == pytest.approx(16, rel=0.15)


def test_paper_model_counts_a_new_image(run_maskcount, write_discs, tmp_path):
    dataset, path = tmp_path / "data", tmp_path / "model.safetensors"
    for seed in range(6):
        write_discs(dataset / f"{seed}.png", seed, (168, 168))
    settings = {"working_side": 20, "padding": 8, "embedding_width": 32, "use_mask": "false"}
    options = [option for name, value in settings.items() for option in ("--setting", f"{name}={value}")]
    arguments = ["--from-scratch", "--preset", "paper", "--steps", 60, "--output", path, *options]
    assert run_maskcount("train", dataset, *arguments)[0] == 0
    pixels, objects = write_discs(tmp_path / "new.png", 10, (168, 168))
    proposal = Counter(path, "cpu").propose(pixels, crop_boxes(pixels, objects[:3]))
    assert count_points(proposal) == pytest.approx(len(objects), rel=0.15)


def test_paper_training_fits_the_mask_and_the_head_and_freezes_the_backbone(dataset, tmp_path):
    config, samples = ModelConfig.from_preset("paper", SMALL | {"embedding_width": 32}), load_samples([dataset]).samples
    network, _ = train_paper_preset(samples, config, torch.device("cpu"), tmp_path, ignore_progress, step_count=1)
    assert not torch.equal(network.mask_projection.linear.weight, torch.eye(512))
    assert network.head.decoders[-1][-2].bias.item() != 0
    assert not list(network.backbone.parameters())


def test_bayesian_model_trains_on_whole_images_if_it_counts_them_as_one_tile(dataset, tmp_path):
    config = ModelConfig.from_preset("bayesian", {"crop_mode": "resize", "max_tile_size": 160})
    samples = load_samples([dataset]).samples
    _, info = train_paper_preset(samples, config, torch.device("cpu"), tmp_path, ignore_progress, step_count=1)
    assert (info.provenance["crop_size"], info.provenance["batch_size"]) == (160, 2)


def test_bayesian_model_trains_on_points_alone(run_maskcount, write_discs, tmp_path):
    for seed in range(2):
        write_discs(tmp_path / "data" / f"{seed}.png", seed, box_count=0)
    path = tmp_path / "model.safetensors"
    arguments = ["train", tmp_path / "data", "--from-scratch", "--assume-finished", "--steps", 1, "--output", path]
    status, _, errors = run_maskcount(*arguments, "--preset", "paper")
    assert (status, "rectangle" in errors) == (1, True)
    assert run_maskcount(*arguments, "--preset", "bayesian", "--setting", "working_side=12")[0] == 0
    assert read_model_info(path).labels == ("disc",)
