"""MaskCount 0.1 wrote every file under `version1/`, for generated images in /tmp/farm/orchard."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from maskcount.annotation.dataset import find_image_records, get_image_record
from maskcount.annotation.exemplars import read_exemplars
from maskcount.annotation.formats.options import ExportOptions
from maskcount.annotation.model import Comment, Status, compute_json_hash
from maskcount.annotation.objects import ExtentOrigin, Origin
from maskcount.annotation.project import Project, QualificationResult, read_project
from maskcount.annotation.storage import get_data_directory
from maskcount.inference.count_settings import read_count_settings
from maskcount.inference.migration import open_directory

FIXTURE_DIRECTORY = Path(__file__).with_name("version1")
ORIGINAL_ROOT = "/tmp/farm"
IMAGE_MODIFICATION_TIME = 1_780_000_000


def hash_path(path):
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def directory(tmp_path, count_fakes):
    """The stored files, with the paths and the hashes of paths that they would have had in this location."""
    directory, data_directory = tmp_path.resolve() / "orchard", get_data_directory()
    for name, target in {"orchard": directory, "counted": tmp_path / "counted", "data": data_directory}.items():
        shutil.copytree(FIXTURE_DIRECTORY / name, target)
    for path in directory.rglob("*.jpg"):
        os.utime(path, (IMAGE_MODIFICATION_TIME,) * 2)
    old_hash, new_hash = hash_path(f"{ORIGINAL_ROOT}/orchard"), hash_path(directory)
    for path in data_directory.glob("*/*"):
        path.rename(
            path.with_name(path.name.replace(old_hash[:24], new_hash[:24]).replace(old_hash[:16], new_hash[:16]))
        )
    [history_path] = data_directory.glob("splits/*")
    history = json.loads(history_path.read_bytes()) | {"directory": str(directory)}
    key = compute_json_hash([str(directory), 3, ExportOptions(split_weights=(40.0, 30.0, 30.0)).split_fractions])
    history_path.rename(history_path.with_stem(key)).write_text(json.dumps(history))
    settings = (data_directory / "settings.ini").read_text("utf-8").replace(old_hash[:16], new_hash[:16])
    (data_directory / "settings.ini").write_text(
        settings.replace(ORIGINAL_ROOT, data_directory.parent.as_posix()), "utf-8"
    )
    (data_directory / "models").mkdir()
    count_fakes.write_model(data_directory / "models/poires, été.safetensors")
    return directory


def test_annotations_open_whole_and_survive_a_save(directory):
    approved = get_image_record(directory / "east/approved.jpg").read_annotation()
    assert (approved.status, approved.counts) == (Status.APPROVED, {"Pear": 12, "wasp": 0})
    assert [event.author for event in approved.events] == ["ana", "ben"]
    assert approved.objects.origins.tolist() == [Origin.USER] * 3 + [Origin.MODEL] * 9
    assert (approved.objects.is_unsure.sum(), approved.rejected.is_box.tolist()) == (1, [False, True])
    assert (approved.regions[0].name, approved.checked_cells) == ("path", ((0, 0, 96, 64),))
    assert approved.comments == (Comment((4, 5), "leaf?", "ana", "2026-07-01T00:00:00+00:00"),)
    assert (approved.editing_seconds, approved.other_shapes[0]["label"]) == (12.5, "row")
    finished = get_image_record(directory / "east/finished.jpg").read_annotation()
    assert finished.objects.extent_origins[finished.objects.is_box].tolist() == [ExtentOrigin.ASSUMED] * 3
    for record in find_image_records(directory):
        if record.annotation_path.exists():
            annotation = record.read_annotation()
            record.write_annotation(annotation)
            assert record.read_annotation() == annotation


def test_project_file_and_exemplar_set_open_whole(directory):
    qualification = QualificationResult("ana", "ben", "2026-07-01T00:00:00+00:00", 0.95, 0.02, True)
    assert read_project(directory) == Project(
        directory, ("Pear", "wasp"), "Count ripe pears.", {"west/plain.jpg": "ana"}, True, 1, (qualification,)
    )
    exemplars = read_exemplars(get_data_directory() / "exemplar_sets/pears.json")
    assert [(exemplar.label, exemplar.source_side) for exemplar in exemplars] == [("Pear", 16)] * 3


def test_output_of_count_is_reported_and_can_be_replaced(directory, read_counts, run_maskcount):
    output_directory = directory.with_name("counted")
    assert read_counts("report", output_directory) == {("plain.jpg", "Pear"): 12}
    status, [row], _ = run_maskcount("count", directory / "west/plain.jpg", "--output-directory", output_directory)
    assert (status, row["count"]) == (0, 12)


@pytest.mark.parametrize("command", ["count", "report", "export", "check"])
def test_first_command_moves_the_per_path_state_into_the_directory(
    directory, command, read_counts, run_maskcount, read_table, monkeypatch, tmp_path
):
    old_files = read_files(get_data_directory())
    run_maskcount(command, directory) if command == "check" else read_counts(command, directory)
    assert old_files.items() <= read_files(get_data_directory()).items()

    monkeypatch.setenv("MASKCOUNT_DATA_DIRECTORY", str(tmp_path / "colleague"))
    directory = directory.rename(tmp_path / "renamed")
    (directory / "east").rename(directory / "hill")
    rows = {row["image"]: row for row in read_table("report", directory) if row["label"] != "wasp"}
    assert {name: (row["group"], row["status"]) for name, row in rows.items()} == {
        "hill/approved.jpg": ("Block A", "checked"),
        "hill/draft.jpg": ("Block A", "unchecked"),
        "hill/finished.jpg": ("Block A", "checked"),
        "west/checked.jpg": ("west", "unchecked"),
        "west/dropped.jpg": ("west", "excluded"),
        "west/excluded.jpg": ("west", "excluded"),
        "west/imported.jpg": ("Trial", "imported"),
        "west/plain.jpg": ("west", "unchecked"),
    }
    hand_count = get_image_record(directory / "west/checked.jpg").read_annotation()
    assert (hand_count.counts, hand_count.squares[0].box) == ({"Pear": 12}, (0, 0, 192, 128))
    settings = read_count_settings(directory)
    assert (len(settings.exemplars), settings.background_words) == (3, ("hail net", "soil, dry"))
    assert settings.model_path.is_file()
    assert settings.model_path.relative_to(directory).name == "poires, été.safetensors"
    rows = read_table("export", directory, "--format", "csv", "--split", "40,30,30", "--seed", "3")
    splits = {Path(row["image"]).stem: row["split"] for row in rows}
    assert splits == {"approved": "train", "finished": "test", "imported": "train"}


def test_state_is_imported_only_once(directory):
    open_directory(directory)
    (directory / "west/dropped.json").unlink()
    index = open_directory(directory)
    assert index.summaries[get_image_record(directory / "west/dropped.jpg")].status is Status.NEW
