from dataclasses import replace

import numpy as np
import pytest
import torch

from maskcount.annotation.errors import ExemplarError, OperationCancelledError
from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.matching import count_matches, match_points
from maskcount.annotation.objects import Objects
from maskcount.annotation.proposal import Match
from maskcount.inference.counter import Counter
from maskcount.inference.queries import assign_scales, build_queries
from maskcount.inference.source_image import SourceImage
from maskcount.inference.tiling import resize_pixels, select_scale
from maskcount.training.synthetic.canvas import Canvas
from maskcount.training.synthetic.sprites import Material, convert_hsv, render_fruit


def get_visible_points(proposal):
    return proposal.points[proposal.scores >= proposal.threshold]


def draw_berries(size, centers, sizes=(30, 30)):
    canvas = Canvas(np.full((size[1], size[0], 3), (60, 110, 50), np.float32))
    sprite = render_fruit(np.random.default_rng(0), convert_hsv(0.0, 0.8, 0.8), Material())
    for center, sprite_size in zip(centers, np.broadcast_to(sizes, (len(centers), 2)), strict=True):
        canvas.draw_sprite(sprite, np.array(center, float), sprite_size, label="berry")
    return canvas.render_pixels(), canvas.collect_objects()


@pytest.mark.parametrize("exemplar_count", [1, 3, 20])
def test_counts_a_bush(counter, crop_bush, exemplar_count):
    pixels, objects = crop_bush()
    proposal = counter.propose(pixels, crop_boxes(pixels, objects[:exemplar_count]))
    assert count_matches(get_visible_points(proposal), objects.centers, 16).f1 > (0.6 if exemplar_count == 1 else 0.8)
    assert proposal.density_maps.sum() == pytest.approx(len(objects), rel=0.4)
    assert 0 < proposal.background_mask.min() < proposal.background_mask.max() < 1


def test_objects_on_tile_seams_are_counted_once(counter):
    size = (640, 560)
    scale = select_scale(size, 30, counter.config)
    grid = counter.encoder.make_grid(SourceImage(np.zeros((size[1], size[0], 3), np.uint8)), scale)
    assert len(grid.origins) == 4
    seam_x, seam_y = np.divide(grid.origins[-1], scale)
    shifts = enumerate([-3, -1.5, 0, 1.5, 3, 0.5, -0.5, 2])
    steps = [(shift, 50 * (index // 2 + 1) * (-1) ** index) for index, shift in shifts]
    centers = [
        (seam_x, seam_y),
        *((seam_x + a, seam_y + b) for a, b in steps),
        *((seam_x + b, seam_y + a) for a, b in steps),
    ]
    pixels, objects = draw_berries(size, centers)
    matches = count_matches(
        get_visible_points(counter.propose(pixels, crop_boxes(pixels, objects[:3]))), objects.centers, 8
    )
    assert (matches.predicted_count, matches.matched_count) == (17, 17)


def test_result_depends_on_neither_tile_order_nor_cache(counter, crop_bush):
    pixels, objects = crop_bush(size=(700, 200))
    exemplars, partial = crop_boxes(pixels, objects[:3]), []
    first = counter.propose(pixels, exemplars, key="wide", viewport=(650, 0, 700, 200), on_progress=partial.append)
    second = counter.propose(pixels, exemplars, key="wide", viewport=(0, 0, 50, 200))
    np.testing.assert_array_equal(first.points, second.points)
    np.testing.assert_array_equal(first.score_samples, second.score_samples)
    assert 0 < partial[0].progress < 1
    assert (partial[0].points[:, 0] > 300).all()


@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_exemplars_carry_over_to_another_camera_distance(counter, crop_bush, factor):
    reference, reference_objects = crop_bush(0)
    pixels, objects = crop_bush(1)
    pixels = resize_pixels(pixels, (int(320 * factor), int(240 * factor)))
    proposal = counter.propose(pixels, [], crop_boxes(reference, reference_objects[:3]))
    assert proposal.object_sides[0] == pytest.approx(31 * factor, rel=0.3)
    assert count_matches(get_visible_points(proposal), objects.centers * factor, 16 * factor).f1 > 0.75


def test_image_without_the_object_counts_zero(counter, crop_bush):
    reference, objects = crop_bush()
    pixels = draw_berries((200, 200), [])[0]
    assert not len(get_visible_points(counter.propose(pixels, [], crop_boxes(reference, objects[:3]))))


@pytest.mark.parametrize("is_carried", [False, True])
def test_labels_that_differ_only_in_color(counter, crop_bush, is_carried):
    pixels, objects = crop_bush(label=None, size=(400, 300))
    boxes = Objects.concatenate(objects[objects.labels == label][:3] for label in ("ripe", "unripe"))
    own, carried = crop_boxes(pixels, boxes), []
    if is_carried:
        own, carried, (pixels, objects) = [], own, crop_bush(1, label=None, size=(400, 300))
    proposal = counter.propose(pixels, own, carried)
    visible = proposal.select_objects(proposal.scores >= proposal.threshold)
    rows, true_rows = match_points(visible.centers, objects.centers, 16)
    assert len(rows) > 0.75 * len(objects)
    assert len(visible) < 1.15 * len(objects)
    assert (visible.labels[rows] == objects.labels[true_rows]).mean() >= 0.95


def test_negative_exemplars_remove_similar_objects(counter, crop_bush):
    pixels, objects = crop_bush(label=None, size=(400, 300))
    ripe, unripe = (objects[objects.labels == label] for label in ("ripe", "unripe"))
    negatives = [replace(exemplar, label="ripe") for exemplar in crop_boxes(pixels, unripe[:2], is_negative=True)]
    points = get_visible_points(counter.propose(pixels, crop_boxes(pixels, ripe[:3]) + negatives))
    assert count_matches(points, unripe.centers, 8).recall < 0.15
    assert count_matches(points, ripe.centers, 16).recall > 0.7


def test_appearance_keeps_only_the_exemplars_stage_and_kind_keeps_both(counter, crop_bush):
    pixels, objects = crop_bush(label=None, size=(400, 300))
    ripe, unripe = (objects[objects.labels == label] for label in ("ripe", "unripe"))
    exemplars = crop_boxes(pixels, ripe[:3])
    kind, appearance = (counter.propose(pixels, exemplars, key="stages", match=match) for match in Match)
    assert count_matches(get_visible_points(kind), objects.centers, 16).f1 > 0.85
    assert count_matches(get_visible_points(appearance), ripe.centers, 16).f1 > 0.85
    assert count_matches(get_visible_points(appearance), unripe.centers, 8).recall < 0.15
    np.testing.assert_array_equal(kind.other_match_scores, appearance.scores)


def test_objects_from_a_third_to_three_times_the_exemplars_get_their_own_boxes(counter):
    sizes = np.array([(30, 30)] * 3 + [(11, 11), (18, 18), (54, 40), (40, 54), (88, 88)])
    centers = np.array([(30, 30), (90, 40), (150, 30), (210, 40), (270, 30), (50, 140), (140, 150), (250, 150)])
    pixels, objects = draw_berries((320, 220), centers, sizes)
    proposal = counter.propose(pixels, crop_boxes(pixels, objects[:3]))
    is_visible = proposal.scores >= proposal.threshold
    rows, true_rows = match_points(proposal.points[is_visible], objects.centers, 8)
    assert len(rows) == is_visible.sum() == len(sizes)
    np.testing.assert_allclose(proposal.sizes[is_visible][rows], sizes[true_rows], rtol=0.2)
    np.testing.assert_allclose(proposal.estimate_sizes(objects.centers, "berry"), sizes, rtol=0.25)


def test_mask_separates_objects_from_background_without_clip(counter, crop_bush, monkeypatch):
    monkeypatch.setattr(counter.encoder, "encode_scene", None)
    pixels, objects = crop_bush()
    mask = counter.propose(pixels, crop_boxes(pixels, objects[:3])).background_mask
    rows, columns = np.indices(mask.shape).reshape(2, -1)
    positions = (np.c_[columns, rows] + 0.5) / mask.shape[::-1] * pixels.shape[1::-1]
    distances = np.linalg.norm(positions[:, None] - objects.centers, axis=2).min(1)
    assert (mask.ravel()[distances < 8] < 0.5).mean() > 0.9
    assert (mask.ravel()[distances > 32] > 0.5).mean() > 0.9


def test_custom_words_change_the_scores_and_never_name_the_counted_class(counter, crop_bush):
    pixels, objects = crop_bush()
    exemplars = crop_boxes(pixels, objects[:3])
    leaves, sky = (counter.propose(pixels, exemplars, key="mask", background_words=[w]) for w in ("leaves", "sky"))
    assert leaves.scores.sum() != sky.scores.sum()
    leaf_exemplars = [replace(exemplar, label="Leaf") for exemplar in exemplars]
    assert (
        counter.propose(pixels, leaf_exemplars, key="mask", background_words=["leaves", "sky"]).background_word == "sky"
    )


def test_cancellation_and_exemplar_limits(counter, crop_bush):
    pixels, objects = crop_bush()
    exemplars = crop_boxes(pixels, objects[:1])
    with pytest.raises(OperationCancelledError):
        counter.propose(pixels, exemplars, is_cancelled=lambda: True)
    with pytest.raises(ExemplarError, match="no exemplars"):
        counter.propose(pixels, [])
    with pytest.raises(ExemplarError, match="limit is 20"):
        counter.propose(pixels, exemplars * 21)


def test_out_of_memory_shrinks_the_batch(counter, crop_bush, monkeypatch):
    pixels, objects = crop_bush(size=(700, 200))
    exemplars, encode_tiles = crop_boxes(pixels, objects[:3]), counter.encoder.encode_tiles
    expected = counter.propose(pixels, exemplars, key="wide")

    def encode_single_tiles(image, grid, origins, word):
        if len(origins) > 1:
            raise torch.OutOfMemoryError
        return encode_tiles(image, grid, origins, word)

    monkeypatch.setattr(counter, "batch_size", 8)
    monkeypatch.setattr(counter.encoder, "encode_tiles", encode_single_tiles)
    np.testing.assert_array_equal(counter.propose(pixels, exemplars).points, expected.points)
    assert counter.batch_size == 8


def test_batch_size_of_a_gpu_changes_neither_the_adopted_exemplars_nor_the_first_tile(counter, crop_bush, monkeypatch):
    reference, objects = crop_bush(1)
    pixels, carried = crop_bush(size=(1000, 200))[0], crop_boxes(reference, objects[:3])
    expected, partial = counter.propose(pixels, [], carried, key="strip"), []
    monkeypatch.setattr(counter, "batch_size", 40)
    actual = counter.propose(pixels, [], carried, key="strip")
    np.testing.assert_allclose(get_visible_points(actual), get_visible_points(expected), atol=0.11)
    monkeypatch.setattr(counter, "batch_size", 2)
    counter.propose(pixels, [], carried, key="strip", viewport=(950, 0, 1000, 200), on_progress=partial.append)
    assert partial[0].points[:, 0].max() > 800


def test_warns_about_blur_and_tiny_objects(counter, crop_bush):
    pixels, objects = crop_bush(size=(200, 160))
    assert counter.propose(pixels, crop_boxes(pixels, objects[:3])).warnings == ()
    small = resize_pixels(pixels, (50, 40))
    tiny_boxes = Objects.from_boxes(objects.boxes[:3] / 4, "berry")
    assert "pixels wide" in counter.propose(small, crop_boxes(small, tiny_boxes)).warnings[0]
    blurred = resize_pixels(resize_pixels(pixels, (20, 16)), (200, 160))
    assert "blurred" in counter.propose(blurred, crop_boxes(blurred, objects[:3])).warnings[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_agrees_with_the_cpu(counter, crop_bush):
    pixels, objects = crop_bush(size=(1200, 800))
    exemplars, cuda_counter = crop_boxes(pixels, objects[:3]), Counter(device="cuda")
    assert next(cuda_counter.network.head.parameters()).dtype == torch.float16
    expected, actual = (get_visible_points(model.propose(pixels, exemplars)) for model in (counter, cuda_counter))
    assert len(actual) == pytest.approx(len(expected), rel=0.015)


def test_stacked_thin_objects_stretch_the_image(counter, crop_bush):
    pixels = crop_bush()[0]
    books, mixed = ([[10, 10, 20, 90], second] for second in ([30, 10, 40, 90], [30, 10, 110, 20]))
    [(x_scale, y_scale)], [mixed_scale] = (
        assign_scales(build_queries(crop_boxes(pixels, Objects.from_boxes(boxes, "a")), ()), (320, 240), counter.config)
        for boxes in (books, mixed)
    )
    assert x_scale > 4 * y_scale
    assert mixed_scale[0] == mixed_scale[1]
