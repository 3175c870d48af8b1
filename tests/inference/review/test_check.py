from dataclasses import replace

import numpy as np
import pytest

from maskcount.annotation import index
from maskcount.annotation.errors import DownloadError, EditError
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, Origin
from maskcount.annotation.project import Project, write_project
from maskcount.annotation.regions import Region
from maskcount.annotation.store import edit_annotation_file
from maskcount.inference.review.dataset_checks import is_misspelling
from maskcount.inference.review.findings import apply_fix, dismiss_finding
from maskcount.inference.review.proposal_checks import check_against_proposal


def create_faulty_annotation(fakes, kind):
    points, annotation = fakes.CENTERS[3:].tolist(), fakes.create_annotation()
    accepted = replace(
        annotation.objects, origins=np.where(annotation.objects.is_box, 0, Origin.MODEL).astype(np.uint8)
    )
    return {
        "missing": fakes.create_annotation(points[:-1]),
        "spurious": fakes.create_annotation([*points, (80, 215)]),
        "misplaced": fakes.create_annotation([*points[:-1], (280, 165)]),
        "duplicate": fakes.create_annotation([*points, (282, 151)]),
        "outside_image": fakes.create_annotation([*points, (400, 10)]),
        "unsure": replace(annotation, objects=annotation.objects.assign(np.array([11]), is_unsure=True)),
        "too_few_exemplars": fakes.create_annotation(fakes.CENTERS[1:], box_count=1),
        "label_spelling": fakes.create_annotation(label="bery"),
        "unchecked_proposal": replace(annotation, objects=accepted, editing_seconds=0.4),
    }[kind]


EXPECTED_POINTS = {
    "missing": (280, 150),
    "spurious": (80, 215),
    "misplaced": (280, 165),
    "duplicate": (282, 151),
    "outside_image": (400, 10),
    "unsure": (280, 150),
    "too_few_exemplars": None,
    "label_spelling": None,
    "unchecked_proposal": None,
}


@pytest.mark.parametrize("resolve", [apply_fix, dismiss_finding])
@pytest.mark.parametrize("kind", EXPECTED_POINTS)
def test_each_error_gives_one_finding_that_a_fix_or_dismissal_removes(tmp_path, fakes, kind, resolve):
    fakes.write_image(tmp_path, "a", fakes.create_annotation())
    write_project(Project(tmp_path, labels=("berry",)))
    record = fakes.write_image(tmp_path, "b", create_faulty_annotation(fakes, kind))
    content = record.annotation_path.read_bytes()
    [finding] = fakes.run_check(tmp_path).findings
    assert (finding.record, finding.kind, finding.point) == (record, kind, EXPECTED_POINTS[kind])
    assert 0.4 <= finding.score <= 1
    assert record.annotation_path.read_bytes() == content
    edit_annotation_file(record, lambda annotation: resolve(annotation, finding))
    assert fakes.run_check(tmp_path).findings == []
    if resolve is apply_fix:
        assert record.read_annotation().counts == {"berry": 12}


@pytest.mark.parametrize("kind", ["missing", "spurious", "misplaced", "duplicate"])
def test_fix_applies_only_once(tmp_path, fakes, kind):
    record = fakes.write_image(tmp_path, "a", create_faulty_annotation(fakes, kind))
    [finding] = fakes.run_check(tmp_path).findings
    with pytest.raises(EditError, match="no longer applies"):
        apply_fix(apply_fix(record.read_annotation(), finding), finding)


def test_exact_duplicates_keep_one_point(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a", fakes.create_annotation([*fakes.CENTERS[3:], *[fakes.CENTERS[5]] * 2]))
    annotation = record.read_annotation()
    for finding in fakes.run_check(tmp_path).findings:
        annotation = apply_fix(annotation, finding)
    assert annotation.counts == {"berry": 12}


def test_point_that_repeats_a_box_is_no_error(tmp_path, fakes):
    annotation = fakes.create_annotation(fakes.CENTERS)
    fakes.write_image(tmp_path, "a", annotation)
    assert fakes.run_check(tmp_path).findings == []


def test_point_just_outside_is_moved_to_the_border(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a", fakes.create_annotation([(-2, 100)]))
    [finding] = fakes.run_check(tmp_path, None).findings
    assert apply_fix(record.read_annotation(), finding).objects.centers[-1].tolist() == [0, 100]


def test_project_spelling_beats_the_majority(tmp_path, fakes):
    write_project(Project(tmp_path, labels=("Berry",)))
    fakes.write_image(tmp_path, "a", fakes.create_annotation())
    assert [finding.replacement for finding in fakes.run_check(tmp_path, None).findings] == ["Berry"]


def test_duplicate_image_keeps_the_annotated_copy_and_is_cached(tmp_path, fakes, monkeypatch):
    copy = fakes.write_image(tmp_path, "a", seed=1)
    fakes.write_image(tmp_path, "b", fakes.create_annotation(), seed=1)
    fakes.write_image(tmp_path, "c", seed=2)
    [finding] = fakes.run_check(tmp_path, None).findings
    assert (finding.record, finding.kind) == (copy, "duplicate_image")
    monkeypatch.setattr(index, "compute_image_fingerprint", lambda _: pytest.fail("decoded again"))
    assert fakes.run_check(tmp_path, None).findings == [finding]
    edit_annotation_file(copy, lambda annotation: apply_fix(annotation, finding))
    assert copy.read_annotation().events[-1].reason == "duplicate of b.png"
    assert fakes.run_check(tmp_path, None).findings == []


def test_model_is_not_loaded_for_drafts(tmp_path, fakes):
    fakes.write_image(tmp_path, "a", fakes.create_annotation([], status=Status.DRAFT))
    report = fakes.run_check(tmp_path, lambda: pytest.fail("loaded"))
    assert (report.findings, len(report.skipped)) == ([], 1)


def test_image_without_boxes_takes_the_exemplars_of_another(tmp_path, fakes):
    fakes.write_image(tmp_path, "a", fakes.create_annotation(fakes.CENTERS[:-1], box_count=0))
    assert len(fakes.run_check(tmp_path).skipped) == 1
    fakes.write_image(tmp_path, "b", fakes.create_annotation())
    assert [item.point for item in fakes.run_check(tmp_path).findings if item.kind == "missing"] == [(280, 150)]


def test_point_far_from_an_unmarked_object_is_not_moved(fakes):
    """The model misses the marked object at (280, 185), and sees an unmarked one two object sides away."""
    annotation = fakes.create_annotation([*fakes.CENTERS[3:-1], (280, 185)])
    findings = check_against_proposal(None, annotation, fakes.create_proposal())
    assert {item.kind: item.point for item in findings} == {"spurious": (280, 185), "missing": (280, 150)}
    assert [item.destination for item in findings] == [None, None]


def test_half_annotated_image_gives_one_finding(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a", fakes.create_annotation(fakes.CENTERS[3:6]))
    [finding] = fakes.run_check(tmp_path).findings
    assert (finding.kind, len(finding.unmarked)) == ("incomplete", 6)
    assert apply_fix(record.read_annotation(), finding).status is Status.NEEDS_REWORK
    edit_annotation_file(record, lambda annotation: dismiss_finding(annotation, finding))
    assert fakes.run_check(tmp_path).findings == []


def test_mistyped_labels_are_renamed_to_the_label_of_the_project(tmp_path, fakes):
    write_project(Project(tmp_path, labels=("wheat head",)))
    labels = ["wheat haed", "wheat_head", "Wheat Head", "wheat head", "weed"]
    records = [
        fakes.write_image(tmp_path, str(i), fakes.create_annotation(label=label)) for i, label in enumerate(labels)
    ]
    findings = fakes.run_check(tmp_path, None).findings
    assert [(item.label, item.replacement) for item in findings] == [(label, "wheat head") for label in labels[:3]]
    for finding in findings:
        edit_annotation_file(finding.record, lambda annotation, finding=finding: apply_fix(annotation, finding))
    assert [list(record.read_annotation().counts) for record in records] == [["wheat head"]] * 4 + [["weed"]]


@pytest.mark.parametrize(
    ("label", "other_label", "expected"),
    [
        ("pears", "pear", True),
        ("tomatto", "tomato", True),
        ("wheathead", "wheat-head", True),
        ("stage1", "stage 1", True),
        ("ripe", "unripe", False),
        ("pear", "peas", False),
        ("stage 1", "stage 2", False),
        ("grade a", "grade b", False),
        ("grade a+", "grade a", False),
    ],
)
def test_only_typing_errors_are_misspellings(label, other_label, expected):
    assert is_misspelling(label, other_label) is is_misspelling(other_label, label) is expected


def test_failures_leave_the_other_findings(tmp_path, fakes):
    def fail_to_load():
        raise DownloadError("no network")

    fakes.write_image(tmp_path, "a").annotation_path.write_text("{")
    fakes.write_image(tmp_path, "b", create_faulty_annotation(fakes, "duplicate"))
    report = fakes.run_check(tmp_path, fail_to_load)
    assert [finding.kind for finding in report.findings] == ["duplicate"]
    assert ["a.json" in str(report.failures[0]), str(report.failures[1])] == [True, "no network"]


def test_excluded_region_has_no_missing_point(fakes):
    region = Region("pole", ((260, 130), (300, 130), (300, 170), (260, 170)), is_excluded=True)
    annotation = replace(create_faulty_annotation(fakes, "missing"), regions=(region,))
    assert check_against_proposal(None, annotation, fakes.create_proposal()) == []


def test_missing_points_are_ranked_by_the_model_score(fakes):
    proposal = fakes.create_proposal(scores=[0.9] * 10 + [0.6, 0.95])
    findings = check_against_proposal(None, fakes.create_annotation(fakes.CENTERS[3:10]), proposal)
    assert [item.point for item in sorted(findings, key=lambda item: item.score)] == [(200, 150), (280, 150)]


def test_rejected_point_and_unfinished_label_are_not_missing(fakes):
    annotation = create_faulty_annotation(fakes, "missing")
    rejected = replace(annotation, rejected=Objects.from_points([(280, 150)], "berry"))
    assert check_against_proposal(None, rejected, fakes.create_proposal()) == []
    assert check_against_proposal(None, annotation, fakes.create_proposal(label="leaf")) == []


def test_close_pair_is_less_suspect_when_the_model_sees_two_objects(fakes):
    annotation = fakes.create_annotation([*fakes.CENTERS[3:], (284, 150)])
    [one] = check_against_proposal(None, annotation, fakes.create_proposal())
    [two] = check_against_proposal(None, annotation, fakes.create_proposal([*fakes.CENTERS, (284, 150)]))
    assert two.score < 0.5 < one.score


def test_missing_point_is_found_among_a_thousand(fakes):
    points = np.mgrid[4:320:8, 4:240:8].reshape(2, -1).T
    objects = Objects.concatenate(
        [Objects.from_boxes([(0, 0, 8, 8)], "berry"), Objects.from_points(points[1:-1], "berry")]
    )
    proposal = replace(fakes.create_proposal(points), object_sides=(8,), sizes=np.full((len(points), 2), 8.0))
    [finding] = check_against_proposal(None, Annotation(fakes.IMAGE_SIZE, objects), proposal)
    assert (finding.kind, finding.point) == ("missing", (316, 236))
    assert finding.score > 0.9


def test_empty_proposal_and_empty_annotation(fakes):
    assert all(
        item.score < 0.5 for item in check_against_proposal(None, fakes.create_annotation(), fakes.create_proposal([]))
    )
    empty = Annotation(fakes.IMAGE_SIZE).record_status(Status.FINISHED)
    assert [item.kind for item in check_against_proposal(None, empty, fakes.create_proposal())] == ["incomplete"]


def test_subdirectory_is_checked_by_its_own_project(tmp_path, fakes):
    fakes.write_image(tmp_path / "east", "b", fakes.create_annotation(status=Status.EXTERNAL, box_count=0))
    assert [finding.kind for finding in fakes.run_check(tmp_path, None).findings] == ["too_few_exemplars"]
    write_project(Project(tmp_path / "east", external_files_complete=False))
    assert fakes.run_check(tmp_path, None).findings == []
