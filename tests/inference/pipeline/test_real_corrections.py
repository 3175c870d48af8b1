"""Corrections on real images with the shipped model. Each of them once made the count worse."""

import numpy as np
import pytest

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.edits import add_box, add_point
from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.matching import match_points
from maskcount.annotation.model import Annotation
from maskcount.annotation.proposal import mask_visible_candidates
from maskcount.inference.count_settings import CountSettings
from maskcount.inference.exemplar_selection import select_exemplar_boxes
from maskcount.inference.pipeline import Pipeline
from maskcount.inference.questions import answer_question


@pytest.fixture
def read_image(shared_directory):
    def read_truth(name):
        [path] = (shared_directory / "data").glob(f"{name}*.jpg")
        record = get_image_record(path)
        return record, record.read_annotation()

    return read_truth


@pytest.fixture
def count_from(counter, read_image):
    """Return a function that counts an image with the boxes of the image `source`, and returns its truth too."""

    def count_image(name, source):
        record, truth = read_image(name)
        source_record, source_truth = read_image(source)
        exemplars = tuple(crop_boxes(source_record.read_pixels(), select_exemplar_boxes(source_truth)))
        return Pipeline(CountSettings(exemplars=exemplars), lambda: counter).count(
            record, Annotation(truth.image_size)
        ), truth

    return count_image


def test_negative_box_on_a_leaf_keeps_the_cherries(counter, read_image):
    record, truth = read_image("eval/cherry_green/IMGP8611_33")
    start = Annotation(truth.image_size, select_exemplar_boxes(truth))
    pipeline = Pipeline(CountSettings(), lambda: counter)
    edited = add_box(start, (91, 554, 108, 571), "cherry", is_negative=True)
    assert pipeline.count(record, edited).count >= pipeline.count(record, start).count - 2


def test_poor_exemplars_warn_and_clicking_the_misses_adds_no_point(count_from):
    result, truth = count_from("eval/cherry_green/IMGP8608_19", "eval/cherry_green/IMGP8611_33")
    centers, radius = truth.objects.centers, truth.get_object_side("cherry") / 2
    matched_rows = match_points(centers, result.get_points(), radius)[0]
    assert result.warnings or len(matched_rows) > 0.7 * len(centers)
    annotation = result.annotation
    shown = result.proposal.select_objects(mask_visible_candidates(annotation, result.proposal))
    for center in np.delete(centers, matched_rows, axis=0):
        annotation = add_point(annotation, center, "cherry", 2 * radius, shown)
    assert result.update(annotation).count == result.count + len(centers) - len(matched_rows)


def test_image_of_another_crop_warns(count_from):
    result = count_from("eval/global_wheat/0a3ff84a7", "eval/pear/DSC_1360_12kv2r9k_9")[0]
    assert result.warnings


def test_relabelling_a_tomato_spoils_no_other_label(count_from):
    result, truth = count_from("eval/tomato/0076", "eval_labels/tomato/0042")
    proposal = result.proposal
    shown_rows = np.flatnonzero(mask_visible_candidates(result.annotation, proposal))
    indices, true_rows = match_points(
        proposal.points[shown_rows], truth.objects.centers, max(proposal.object_sides) / 2
    )
    rows, (x, y) = shown_rows[indices], truth.objects.centers[true_rows].astype(int).T
    red, green, _ = result.record.read_pixels()[y, x].T.astype(int)
    true_labels = np.array(sorted(proposal.labels), object)[(red > 1.3 * green).astype(int)]  # Green sorts first.
    is_right = proposal.point_labels[rows] == true_labels
    index = is_right.argmin()
    edited = result.update(answer_question(result.annotation, proposal, rows[index], true_labels[index]))
    assert (edited.proposal.point_labels[rows] == true_labels)[is_right].all()
    np.testing.assert_array_equal(edited.update(result.annotation).proposal.point_labels, proposal.point_labels)
