"""The default preset's episodes, generated scenes and objective."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from maskcount.annotation.errors import MaskCountError
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.inference.config import ModelConfig
from maskcount.inference.network.decoder import DecoderOutput
from maskcount.training.episodes import HAS_LABEL, LOOKS_ALIKE, PROBE_COLUMN, PROBE_ROW, SURVIVES_NEGATIVES, UNKNOWN
from maskcount.training.losses import compute_answer_loss, compute_detection_loss
from maskcount.training.objective import NetworkObjective
from maskcount.training.samples import Sample
from maskcount.training.scratch import create_network, split_classes
from maskcount.training.settings import TrainingSettings
from maskcount.training.synthetic.cutouts import cut_out_object
from maskcount.training.synthetic.layouts import compute_cell_outlines, sample_pile
from maskcount.training.synthetic.recoloring import STAGE_SEPARATOR, recolor_objects
from maskcount.training.targets import HEAT, make_targets
from maskcount.training.views import ViewSampler


@pytest.fixture
def two_stage_sample(write_bush, tmp_path):
    """White and dark gray squares of one kind on black."""
    record = write_bush(tmp_path / "squares" / "a.png", has_annotation=False)[0]
    centers = np.array([(x, y) for x in range(30, 320, 52) for y in range(30, 240, 60)], float)
    boxes, pixels = make_square_boxes(centers, 30), np.zeros((240, 320, 3), np.uint8)
    for index, (left, top, right, bottom) in enumerate(boxes.astype(int)):
        pixels[top:bottom, left:right] = (255, 50)[index % 2]
    Image.fromarray(pixels).save(record.image_path)
    labels = [f"square{STAGE_SEPARATOR}{index % 2}" for index in range(len(boxes))]
    return Sample(record, Annotation((320, 240), Objects.from_boxes(boxes, labels), status=Status.EXTERNAL))


def test_every_stage_is_detected_and_only_the_exemplars_stage_looks_alike(two_stage_sample):
    batch = ViewSampler([], [two_stage_sample], {}, 1).make_batch([3, 0], 16)
    exemplar_count, agreements, is_alike_values = batch["sizes"].shape[1], [], set()
    for pixels, crops, probes, targets in zip(*map(batch.get, ["pixels", "crops", "probes", "targets"]), strict=True):
        probes = probes[probes[:, LOOKS_ALIKE] != UNKNOWN]
        rows, columns = probes[:, [PROBE_ROW, PROBE_COLUMN]].astype(int).T
        assert (targets[HEAT, rows, columns] > 0.02).all()
        exemplar_is_white = crops[:exemplar_count, 78:83, 78:83].mean((1, 2, 3)) > 135
        is_white = pixels[rows * 4 + 2, columns * 4 + 2].mean(1) > 135
        agreements += (np.isin(is_white, exemplar_is_white) == probes[:, LOOKS_ALIKE]).tolist()
        is_alike_values |= set(probes[:, LOOKS_ALIKE])
        if (probes[:, HAS_LABEL] == UNKNOWN).all():  # The negative exemplars show background.
            assert (probes[:, SURVIVES_NEGATIVES] == 1).all()
    assert np.mean(agreements) > 0.93
    assert is_alike_values == {0, 1}


def test_training_through_the_backbone_reaches_every_trained_tensor(two_stage_sample):
    """This is the path that a GPU takes."""
    config = ModelConfig(block_count=2, attention_block_count=1)
    objective = NetworkObjective(create_network(config, 0, None), config).train()
    batch = ViewSampler([two_stage_sample], [], {}, 0).make_batch([0, 0], 1)
    objective({name: torch.from_numpy(values) for name, values in batch.items()}, 0.5).backward()
    assert [name for name, p in objective.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


def test_unlabelled_detections_cost_nothing_where_one_appearance_is_labelled():
    targets = torch.from_numpy(make_targets(np.array([[8.0, 8, 28, 28]]), np.array([True]), (96, 48), 10))[None]
    logits, pairs = torch.full((1, 12, 24), -9.0), torch.zeros(1, 2, 12, 24)
    output = DecoderOutput(logits, logits, pairs[:, 0], pairs, pairs, pairs, pairs)
    detected = logits.clone()
    detected[0, 6, 20] = 3
    with_detection = replace(output, center_logits=detected, score_logits=detected)
    for is_exhaustive in True, False:
        before, after = (
            compute_detection_loss(x, targets, torch.tensor([is_exhaustive])) for x in (output, with_detection)
        )
        assert (after > before + 0.1) if is_exhaustive else (after == before)


def test_unknown_answers_have_no_loss():
    loss = compute_answer_loss(torch.tensor([[0.0, 0.0, 9.0]]), torch.tensor([[1.0, 0.0, UNKNOWN]]))
    assert loss == pytest.approx(2 * np.log(2) / 12)


def test_held_out_directories_are_never_trained_on(write_bush, tmp_path):
    paths = [tmp_path / name / f"{index}.jpg" for name in "ab" for index in range(3)]
    samples = [Sample.read_record(write_bush(path)[0]) for path in paths]
    assert split_classes(samples, ["b"]) == (samples[:2], samples[2:3], samples[3:])
    with pytest.raises(MaskCountError, match="'c'"):
        split_classes(samples, ["c"])


def test_cutout_and_recoloring_follow_the_object_instead_of_its_box():
    y, x = np.indices((80, 80))
    is_object = np.abs(x - 39.5) + np.abs(y - 39.5) < 24
    pixels = np.where(is_object[..., None], (200, 60, 50), (40, 120, 40)).astype(np.uint8)
    box = np.array([16.0, 16, 64, 64])
    assert cut_out_object(pixels, box)[1].sum() == pytest.approx(72**2 / 2, rel=0.15)
    recolor_objects(pixels, box[None], np.array([0.25, 1, 3], np.float32))
    assert pixels[40, 40].tolist() == [50, 60, 150]
    np.testing.assert_allclose(pixels[~is_object], np.broadcast_to((40, 120, 40), ((~is_object).sum(), 3)), atol=3)


def test_piles_keep_their_spacing_and_pressed_cells_share_a_wall():
    rng = np.random.default_rng(0)
    sides = rng.uniform(10, 50, 100)
    centers, indices = sample_pile(rng, (200, 200), sides, 0.9, np.array([200, 200]))
    distances = np.linalg.norm(centers - centers[:, None], axis=2) + 1000 * np.eye(len(centers))
    assert len(centers) > 30
    assert (distances >= 0.45 * (sides[indices] + sides[indices, None]) - 1e-6).all()
    left, right = compute_cell_outlines(np.array([[0.0, 0], [10, 0]]), np.array([20.0, 20]))
    assert (left[:, 0].max(), right[:, 0].min()) == pytest.approx((0.5, -0.5))


def test_settings_keep_the_time_limit_and_the_seed():
    settings = TrainingSettings.for_device("cpu", None, 10, 7)
    assert (settings.max_minutes, settings.seed, settings.is_fine_tuning) == (10, 7, False)
    assert settings.planned_view_count < 1000
