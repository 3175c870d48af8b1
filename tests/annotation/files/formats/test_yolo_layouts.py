"""YOLO datasets as Ultralytics, Roboflow, CVAT, Darknet and labelImg lay them out."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from maskcount import FileError, import_dataset

ROW = "0 0.5 0.5 0.2 0.2\n"
PEARS = {"pears/images/train/a.jpg": None, "pears/labels/train/a.txt": ROW}
WEEDS = {"weeds/images/train/b.jpg": None, "weeds/labels/train/b.txt": ROW}
TWO_SPLITS = {
    **dict.fromkeys(["images/train/a.jpg", "images/val/b.jpg"]),
    **dict.fromkeys(["labels/train/a.txt", "labels/val/b.txt"], ROW),
}


@pytest.fixture
def import_files(tmp_path, write_image, read_directory):
    """Write `files`, in which None stands for an image. Return the imported labels per image, and the failures."""

    def run_import(files, path=""):
        for seed, (name, text) in enumerate(files.items()):
            file_path = tmp_path / "dataset" / name
            file_path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                write_image(file_path, seed=seed)
            else:
                file_path.write_text(text.replace("ROOT", (tmp_path / "dataset").as_posix()))
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        (tmp_path / "out").mkdir()
        result = import_dataset(tmp_path / "dataset" / path, "yolo", tmp_path / "out")
        labels = {name: " ".join(item.objects.labels) for name, item in read_directory(tmp_path / "out").items()}
        return labels, [failure.cause for failure in result.failures]

    return run_import


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pears.yaml", "path: pears\ntrain: images/train\nval: images/train\ntest:"),
        ("pears.yaml", "path: ROOT/pears\ntrain: [images/train]"),
        ("pears.yaml", "path: /content/datasets/pears\ntrain: images/train"),
        ("pears.yaml", "train: C:\\Users\\ana\\pears\\images\\train"),
        ("pears.yaml", "train: ../pears/images/train\ntest: ../test/images"),
        ("pears.yaml", "train: train.txt"),
        ("configurations/pears.yml", "path: ../pears\ntrain: images/train"),
    ],
)
def test_yaml_selects_the_images(import_files, name, text):
    files = PEARS | WEEDS | {name: f"{text}\nnames:\n  0: no", "train.txt": "data/pears/images/train/a.jpg\n"}
    assert import_files(files, name) == ({"a.jpg": "no"}, [])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            TWO_SPLITS | {"labels/train/classes.txt": "pear\nleaf", "labels/val/classes.txt": "leaf\npear"},
            {"a.jpg": "pear", "b.jpg": "leaf"},
        ),
        (TWO_SPLITS | {"labels/train/classes.txt": "pear"}, {"a.jpg": "pear", "b.jpg": "pear"}),
        (
            TWO_SPLITS | {"data.yaml": "train: images/train\nval: images/val\nnc: 1", "classes.txt": "pear"},
            {"a.jpg": "pear", "b.jpg": "pear"},
        ),
        (
            {"train/a.jpg": None, "train/a.txt": ROW, "train/_darknet.labels": "pear", "README.txt": "Pears"},
            {"a.jpg": "pear"},
        ),
        (
            {"obj_train_data/a.jpg": None, "obj_train_data/a.txt": ROW, "obj.names": "pear", "train.txt": "a.jpg"},
            {"obj_train_data/a.jpg": "pear"},
        ),
        (
            {"images/classes.jpg": None, "labels/classes.txt": ROW, "classes.txt": "pear"},
            {"classes.jpg": "pear"},
        ),
        (
            {"images/train/labels/a.jpg": None, "labels/train/labels/a.txt": ROW, "data.yaml": "names: [pear]"},
            {"labels/a.jpg": "pear"},
        ),
    ],
)
def test_class_names_come_from_the_nearest_class_file(import_files, files, expected):
    assert import_files(files) == (expected, [])


def test_contradictory_class_names_and_a_missing_split_are_named(import_files):
    files = TWO_SPLITS | {"labels/val/classes.txt": "leaf\npear"}
    labels, causes = import_files(files | {"data.yaml": "train: images\nval: absent\nnames: [pear, leaf]"})
    assert labels == {"a.jpg": "pear"}
    assert "`val` is 'absent'" in causes[0]
    assert "class 'leaf' has another number in data.yaml" in causes[1]


def test_directory_with_two_datasets_is_refused(import_files):
    files = {f"{name}.yaml": f"path: {name}\ntrain: images/train\nnames: [{name}]" for name in ("pears", "weeds")}
    with pytest.raises(FileError, match=r"several dataset files \(pears.yaml, weeds.yaml\)"):
        import_files(PEARS | WEEDS | files)


def test_photographs_outside_the_dataset_are_not_copied(import_files):
    files = PEARS | {"private/images/c.jpg": None, "pears/data.yaml": "train: images/train\nval: ROOT/private"}
    labels, causes = import_files(files, "pears")
    assert (labels, len(causes)) == ({"a.jpg": "class 0"}, 1)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 60), st.integers(0, 8), st.sampled_from(["", "\0", "\n", "[", "- ", ": ", "*", "{a: b}", "x" * 300])
)
def test_mutated_yaml_gives_a_result_or_a_file_error(import_files, start, length, insertion):
    text = "path: pears\ntrain: [images/train]\nval: val.txt\nnames:\n  0: pear"
    files = PEARS | {
        "data.yaml": text[:start] + insertion + text[start + length :],
        "pears/val.txt": "images/train/a.jpg",
    }
    try:
        labels, causes = import_files(files)
    except FileError:
        return
    assert list(labels) == ["a.jpg"] or causes
