from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from maskcount.annotation.matching import MatchCounts
from maskcount.annotation.model import Status
from maskcount.annotation.regions import Region
from maskcount.inference.uncertainty import CountEstimate
from maskcount.training.evaluation import ImageScore, summarize_scores
from maskcount.training.progress import ignore_progress
from maskcount.training.samples import Sample, load_samples
from maskcount.training.synthetic.scenes import generate_scene_pairs
from maskcount.training.targets import HEAT
from maskcount.training.views import ViewSampler


def test_only_finished_images_are_ground_truth(write_bush, tmp_path):
    for status in Status.EXTERNAL, Status.DRAFT, Status.UNREVIEWED, Status.FINISHED, Status.EXCLUDED:
        record = write_bush(tmp_path / f"{status}.jpg")[0]
        record.write_annotation(replace(record.read_annotation(), status=status))
    write_bush(tmp_path / "boxes.jpg", is_complete=False)

    def list_stems(**options):
        return [sample.record.image_path.stem for sample in load_samples([tmp_path], **options).samples]

    assert list_stems() == ["external", "finished"]
    assert list_stems(assume_finished=True) == ["boxes", "external", "finished"]


def test_excluded_region_has_no_pixels_and_no_objects(write_bush, tmp_path):
    record, objects = write_bush(tmp_path / "a.jpg")
    region = Region("next row", ((0, 0), (160, 0), (160, 240), (0, 240)), is_excluded=True)
    sample = Sample(record, replace(record.read_annotation(), regions=(region,)))
    assert sample.read_pixels()[:, :159].max() == 0 < sample.read_pixels()[:, 161:].max()
    assert 0 < len(sample.get_boxes("berry")[0]) == (objects.centers[:, 0] >= 160).sum() < len(objects)


def test_views_are_seeded_and_their_targets_lie_on_objects(write_bush, tmp_path):
    record, objects = write_bush(tmp_path / "a.png")
    pixels = np.zeros((240, 320, 3), np.uint8)
    for x, y in objects.centers.astype(int):
        pixels[max(y - 7, 0) : y + 8, max(x - 7, 0) : x + 8] = 255
    Image.fromarray(pixels).save(record.image_path)
    sampler = ViewSampler([], [Sample.read_record(record)], {}, 1)  # Generated scenes are not recolored.
    batch = sampler.make_batch([1], 8)
    np.testing.assert_array_equal(batch["pixels"], sampler.make_batch([1], 8)["pixels"])
    views, rows, columns = np.nonzero(batch["targets"][:, HEAT] == 1)
    assert (batch["pixels"][views, rows * 4 + 2, columns * 4 + 2].max(axis=1) > 100).mean() > 0.95
    assert batch["crops"][:, : batch["sizes"].shape[1], 80, 80].max(axis=2).min() > 100


def test_generated_scenes_are_seeded(write_bush, tmp_path):
    samples = [Sample.read_record(write_bush(tmp_path / "a.jpg")[0])]
    first, second = (generate_scene_pairs(samples, tmp_path / name, 3, 0, 1, ignore_progress) for name in "xy")
    assert [scene.annotation for scene in first] == [scene.annotation for scene in second]
    assert sum(len(scene.annotation.objects) for scene in first) > 20


def test_metrics_follow_their_definitions():
    metrics = summarize_scores(
        [
            ImageScore(MatchCounts(8, 10, 7), CountEstimate(8, 6, 10)),
            ImageScore(MatchCounts(24, 20, 19), CountEstimate(24, 21, 27)),
        ]
    )
    assert (metrics.mae, metrics.rmse, metrics.relative_error) == pytest.approx((3, 10**0.5, 0.2))
    assert (metrics.f1, metrics.correction_rate, metrics.coverage) == pytest.approx((52 / 62, 10 / 30, 0.5))
