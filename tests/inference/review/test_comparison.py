import json
from dataclasses import replace
from functools import reduce

from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from maskcount.annotation.errors import FileError
from maskcount.annotation.matching import MatchCounts
from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import Objects
from maskcount.annotation.regions import Region
from maskcount.inference.review.comparison import (
    Comparison,
    SkippedImage,
    compare_annotations,
    compare_directories,
    compare_with_proposal,
    describe_agreement,
    list_disagreements,
)
from maskcount.inference.review.findings import edit_annotation

POINT_LISTS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), max_size=15)


@given(POINT_LISTS, POINT_LISTS)
def test_every_object_is_agreed_or_disputed(points_a, points_b):
    first, second = (Annotation((400, 400), Objects.from_points(points, "a")) for points in (points_a, points_b))
    comparison = compare_annotations(None, first, second)
    assert (comparison.counts.expected_count, comparison.counts.predicted_count) == (len(points_a), len(points_b))
    assert comparison.count_difference == len(points_b) - len(points_a)
    assert compare_annotations(None, first, first).counts.f1 == 1


@given(*[st.dictionaries(st.tuples(st.integers(0, 3), st.integers(0, 3)), st.sampled_from("ab"))] * 2)
def test_taking_every_version_of_b_gives_b(labels_a, labels_b):
    first, second = (
        Annotation((400, 400), Objects.from_points([(50 * x, 50 * y) for x, y in labels], list(labels.values())))
        for labels in (labels_a, labels_b)
    )
    merged = reduce(edit_annotation, list_disagreements(compare_annotations(None, first, second)), first)
    assert merged.shapes_hash == second.shapes_hash


def test_labels_must_agree_except_in_case(fakes):
    reference, other = fakes.create_annotation(), fakes.create_annotation(label="object")
    assert compare_annotations(None, reference, fakes.create_annotation(label="Berry")).counts.f1 == 1
    assert compare_annotations(None, reference, other, ignore_labels=True).counts.f1 == 1
    hint = (
        "12 objects differ only in their label, most often 'berry' in A and 'object' in B; ignoring labels, F1 is 1.0"
    )
    assert hint in describe_agreement([compare_annotations(None, reference, other)])


def test_region_of_either_side_limits_the_comparison(fakes):
    top_row = Region("row", ((0, 0), (320, 0), (320, 60), (0, 60)))
    comparison = compare_annotations(
        None, fakes.create_annotation(), replace(fakes.create_annotation(), regions=(top_row,))
    )
    assert comparison.counts == MatchCounts(4, 4, 4)


def test_model_does_not_see_the_points(fakes):
    comparison = compare_with_proposal(None, fakes.create_annotation(), fakes.create_proposal(fakes.CENTERS[:10]))
    assert comparison.counts == MatchCounts(10, 12, 10)


def test_second_directory_needs_no_images(tmp_path, fakes):
    for name in ("row/a", "row/b", "row/c"):
        fakes.write_image(tmp_path / "first", name, fakes.create_annotation())
    other = fakes.create_annotation([*fakes.CENTERS[5:] + 3, (10, 220)])
    fakes.write_image(tmp_path / "second", "row/a", other).image_path.unlink()
    fakes.write_image(tmp_path / "second", "row/c", replace(other, image_size=(640, 480))).image_path.unlink()
    results = list(compare_directories(tmp_path / "first", tmp_path / "second"))
    assert list(map(type, results)) == [Comparison, SkippedImage, FileError]
    assert results[0].counts == MatchCounts(11, 12, 10)
    assert results[0].only_b.centers.tolist() == [[10, 220]]


def test_second_annotation_is_moved_to_the_upright_image(tmp_path, fakes):
    record = fakes.write_image(tmp_path / "first", "a", fakes.create_annotation([(10, 20)], box_count=0))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.new("RGB", fakes.IMAGE_SIZE).save(record.image_path, exif=exif)
    document = {"version": "2.4.0", "checked": False, "shapes": [{"label": "berry", "points": [[310, 220]]}]}
    (tmp_path / "second").mkdir()
    (tmp_path / "second/a.json").write_text(json.dumps(document))
    [comparison] = compare_directories(tmp_path / "first", tmp_path / "second")
    assert comparison.counts == MatchCounts(1, 1, 1)
