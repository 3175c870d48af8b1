import pytest

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.errors import FileError
from maskcount.annotation.model import Status
from maskcount.annotation.project import Project, read_project
from maskcount.inference.migration import open_directory
from maskcount.inference.review.qualification import (
    create_qualification_test,
    grade_qualification_test,
    select_references,
)


@pytest.fixture
def project(tmp_path, fakes):
    for name, status in {"a": Status.DRAFT, "b": Status.FINISHED, "c": Status.APPROVED}.items():
        fakes.write_image(tmp_path / "data", name, fakes.create_annotation(status=status))
    return Project(tmp_path / "data", guidelines="Only ripe ones.")


@pytest.fixture
def references(project):
    return select_references(list(open_directory(project.directory).summaries.values()), 15)


@pytest.fixture
def test_directory(tmp_path, project, references):
    create_qualification_test(project, references, "li", tmp_path / "test")
    return tmp_path / "test"


def test_references_are_finished_and_approved_ones_come_first(references):
    assert [record.image_path.stem for record in references] == ["c", "b"]


def test_candidate_receives_guidelines_but_no_annotation(test_directory):
    assert sorted(path.name for path in test_directory.rglob("*")) == ["01.png", "02.png", "maskcount-project.json"]
    assert (read_project(test_directory).guidelines, read_project(test_directory).labels) == (
        "Only ripe ones.",
        ("berry",),
    )


@pytest.mark.parametrize(("annotated_count", "is_passed", "relative_error"), [(2, True, 0), (1, False, 0.5)])
def test_grade_is_recorded(project, test_directory, fakes, annotated_count, is_passed, relative_error):
    for record in find_image_records(test_directory)[:annotated_count]:
        record.write_annotation(fakes.create_annotation(fakes.CENTERS[3:] + 2))
    result = grade_qualification_test(project, test_directory, "anna").result
    assert (result.annotator, result.reviewer) == ("li", "anna")
    assert (result.is_passed, result.relative_error) == (is_passed, relative_error)
    assert read_project(project.directory).qualifications == (result,)


def test_another_account_cannot_grade(project, test_directory, monkeypatch, tmp_path):
    monkeypatch.setenv("MASKCOUNT_DATA_DIRECTORY", str(tmp_path / "candidate"))
    with pytest.raises(FileError, match="that created the test"):
        grade_qualification_test(project, test_directory)
    with pytest.raises(FileError, match="not a qualification test"):
        grade_qualification_test(project, project.directory)


def test_output_directory_must_be_empty_and_outside_the_dataset(project, references, test_directory):
    with pytest.raises(FileError, match="not an empty directory"):
        create_qualification_test(project, references, "li", test_directory)
    with pytest.raises(FileError, match="inside"):
        create_qualification_test(project, references, "li", project.directory / "test")
