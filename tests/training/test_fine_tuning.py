import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from maskcount.annotation.errors import FileError
from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import Objects
from maskcount.annotation.proposal import Calibration, Proposal
from maskcount.inference.config import ModelConfig
from maskcount.inference.counter import Counter
from maskcount.inference.examples import collect_examples
from maskcount.inference.model_info import SHIPPED_MODEL_PATH, read_model_info
from maskcount.training import fine_tuning
from maskcount.training.calibration import calibrate_interval, select_threshold
from maskcount.training.evaluation import Metrics, Prediction, compute_sample_digest, predict_samples
from maskcount.training.fine_tuning_data import augment_sample
from maskcount.training.result import TrainingResult
from maskcount.training.samples import load_samples
from maskcount.training.schedule import check_output_path, is_fine_tuning_due, record_fine_tuning


@pytest.fixture
def write_samples(write_bush, tmp_path):
    def write_images(count):
        for seed in range(count):
            write_bush(tmp_path / "data" / f"{seed}.jpg", seed % 2, size=(200 + seed, 160))
        return load_samples([tmp_path / "data"], assume_finished=True).samples

    return write_images


def create_prediction(scores, true_count):
    """The first `true_count` of the candidates' positions, continued in a row, hold objects."""
    count = len(scores)
    points = np.c_[np.arange(max(count, true_count)) * 100 + 50.0, np.full(max(count, true_count), 50.0)]
    size = (100 * len(points), 100)
    proposal = Proposal(
        image_size=size,
        labels=("berry",),
        object_sides=(20.0,),
        points=points[:count],
        scores=np.array(scores),
        label_indices=np.zeros(count, int),
        sizes=np.full((count, 2), 20.0),
        descriptors=np.ones((count, 1)),
        score_samples=np.zeros((count, 0)),
        density_maps=np.zeros((1, 4, 4), np.float32),
    )
    return Prediction(Annotation(size, Objects.from_points(points[:true_count], "berry")), Annotation(size), proposal)


def measure_squared_error(counter, samples):
    errors = []
    for prediction in predict_samples(counter, samples):
        examples = collect_examples(prediction.proposal, prediction.truth, ["berry"])
        missed_count = len(prediction.truth.objects) - examples.is_object.sum()
        errors += [np.square(examples.is_object - 1 / (1 + np.exp(-examples.logits))).sum(), missed_count]
    return sum(errors)


def test_fine_tuning_fits_the_images_and_validates_on_each(run_maskcount, counter, write_samples, tmp_path):
    samples, path = write_samples(2), tmp_path / "model.safetensors"
    arguments = "--output", path, "--steps", 12, "--assume-finished", "--progress-json"
    status, [row], log = run_maskcount("train", tmp_path / "data", *arguments)
    info = read_model_info(path)
    assert (status, row["validation_image_count"], info.provenance["training_image_count"]) == (0, 2, 2)
    assert any(json.loads(line)["loss"] for line in log.splitlines() if line.startswith("{"))
    assert (info.labels, len(info.exemplars)) == (("berry",), 6)
    assert measure_squared_error(Counter(path, "cpu"), samples) < 0.9 * measure_squared_error(counter, samples)
    samples[0].record.annotation_path.unlink()
    [count_row] = run_maskcount("count", samples[0].record.image_path, "--model", path, "--no-learning")[1]
    assert count_row["count"] == pytest.approx(len(samples[0].annotation.objects), rel=0.3)


def test_model_that_is_not_better_replaces_nothing(write_samples, tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning, "encode_samples", lambda *arguments: [])  # Without views, no weight changes.
    path = Path(shutil.copy(SHIPPED_MODEL_PATH, tmp_path))
    result = fine_tuning.fine_tune_model(write_samples(2), path, model_path=path, device="cpu")
    assert (result.is_better, result.is_written, result.before) == (False, False, result.after)
    assert "not better and was not written" in result.summary
    assert path.read_bytes() == SHIPPED_MODEL_PATH.read_bytes()


def test_folds_partition_the_images_that_the_starting_model_has_not_seen(write_samples):
    samples = write_samples(7)
    assert fine_tuning.split_into_folds(samples) == [samples[:3], samples[3:5], samples[5:]]
    trained_digests = list(map(compute_sample_digest, samples[:5]))
    assert fine_tuning.split_into_folds(samples, trained_digests) == [samples[5:6], samples[6:]]
    assert fine_tuning.split_into_folds(samples[:1]) == []


def test_mirrored_view_moves_the_objects_with_the_pixels(write_samples):
    [sample] = write_samples(1)
    pixels, view = augment_sample(sample, 1, np.random.default_rng(0))
    np.testing.assert_array_equal(pixels[:, ::-1], sample.read_pixels())
    objects, mirrored = sample.annotation.counted_objects, view.annotation.objects
    np.testing.assert_allclose(mirrored.centers, objects.centers * (-1, 1) + (200, 0))
    np.testing.assert_allclose(mirrored.extent_sizes, objects.extent_sizes)


@pytest.mark.parametrize(
    ("relative_error", "f1", "expected"),
    [(0.1, 0.85, True), (0.2, 0.8, False), (0.05, 0.79, False), (0.4, 0.82, False), (0.22, 0.83, True)],
)
def test_better_model_loses_no_f1_and_gains_overall(relative_error, f1, expected):
    before = Metrics(5, 1, 1, 0.2, 0.8, 0.4, 0.9, 0.5)
    assert TrainingResult(Path(), before, replace(before, relative_error=relative_error, f1=f1)).is_better is expected
    assert not TrainingResult(Path(), before, None).is_better


@pytest.mark.parametrize(("object_score", "other_score"), [(0.37, 0.32), (0.68, 0.62)])
def test_threshold_separates_objects_from_other_candidates(object_score, other_score):
    predictions = [create_prediction([object_score] * 10 + [other_score] * 10, 10)] * 2
    assert other_score < select_threshold(predictions) < object_score


def test_threshold_does_not_undercount_the_total_for_the_sake_of_sparse_images():
    sparse, crowded = create_prediction([0.9] * 4 + [0.52], 4), create_prediction([0.9] * 30 + [0.52] * 10, 40)
    assert select_threshold([sparse] * 3 + [crowded]) < 0.52


def test_calibrated_interval_covers_ninety_percent():
    predictions = [create_prediction([0.9] * 60, 60 + error) for error in range(-30, 30)]
    scale = calibrate_interval(ModelConfig(), predictions).interval_scale
    estimates = [
        replace(p, proposal=replace(p.proposal, calibration=Calibration(scale))).estimate_count() for p in predictions
    ]
    is_covered = [e.low <= len(p.truth.objects) <= e.high for e, p in zip(estimates, predictions, strict=True)]
    assert 0.9 <= np.mean(is_covered) <= 0.95


def test_fine_tuning_is_due_as_the_finished_images_grow(tmp_path):
    due_counts = []
    for finished_count in range(20):
        if is_fine_tuning_due(tmp_path, finished_count):
            due_counts.append(finished_count)
            record_fine_tuning(tmp_path, finished_count)
    assert due_counts == [5, 8, 12, 18]


def test_unwritable_output_is_refused_before_training(run_maskcount, tmp_path):
    (tmp_path / "file").touch()
    status, _, errors = run_maskcount("train", tmp_path, "--output", tmp_path / "file" / "model.safetensors")
    assert (status, "model.safetensors: cannot write" in errors) == (1, True)
    with pytest.raises(FileError, match="directory"):
        check_output_path(tmp_path)
    check_output_path(tmp_path / "new" / "model.safetensors")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]
