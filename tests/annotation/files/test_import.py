import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.errors import FileError
from maskcount.annotation.formats.importing import import_dataset
from maskcount.annotation.model import Status
from maskcount.annotation.objects import Objects

BOX = [12, 8, 36, 24]
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "width": 96, "height": 64}],
    "categories": [{"id": 3, "name": "berry"}],
    "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "bbox": [12, 8, 24, 16], "iscrowd": 0}],
}
FSC147 = {"a.jpg": {"points": [[34, 22]], "box_examples_coordinates": [[[12, 8], [12, 24], [36, 24], [36, 8]]] * 3}}
DOTDOTGOOSE = {"classes": ["berry"], "points": {"a.jpg": {"berry": [{"x": 24, "y": 16}]}}}
CVAT = """<?xml version="1.0" encoding="utf-8"?><annotations><image id="0" name="a.jpg" width="96" height="64">
<box label="berry" xtl="12" ytl="8" xbr="36" ybr="24"/>{}</image></annotations>"""
GWHD_2020 = 'image_id,width,height,bbox,source\na,96,64,"[12.0, 8.0, 24.0, 16.0]",usask_1\n'
GWHD_2021 = "image_name,BoxesString,domain\na.jpg,12 8 36 24,0\n"
YOLO = "0 0.25 0.25 0.25 0.25\n"
FILE_NAMES = {
    "coco": "annotations/instances.json",
    "fsc147": "annotation_FSC147_384.json",
    "dotdotgoose": "a.pnt",
    "cvat": "annotations.xml",
    "gwhd": "train.csv",
    "yolo": "labels/a.txt",
}
SAMPLES = [
    ("coco", COCO),
    ("fsc147", FSC147),
    ("dotdotgoose", DOTDOTGOOSE),
    ("cvat", CVAT.format("")),
    ("gwhd", GWHD_2020),
    ("gwhd", GWHD_2021),
    ("yolo", YOLO),
]


@pytest.fixture
def run_import(tmp_path, write_image):
    """Import a dataset whose only image is `images/a.jpg`, unless the test adds more."""
    write_image(tmp_path / "dataset/images/a.jpg")
    (tmp_path / "dataset/data.yaml").write_text("names: [berry]")

    def run(dataset_format, content, encoding="utf-8", output="out", **options):
        path = tmp_path / "dataset" / FILE_NAMES[dataset_format]
        path.parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        path.write_bytes(text.encode(encoding, "backslashreplace"))
        return import_dataset(tmp_path / "dataset", dataset_format, tmp_path / output, **options)

    return run


def rename_coco_image(name):
    return COCO | {"images": [COCO["images"][0] | {"file_name": name}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("dataset_format", "content"),
    [
        *SAMPLES,
        ("coco", rename_coco_image(r"C:\Users\ana\A.JPG")),
        (
            "coco",
            COCO | {"annotations": [{"image_id": "7", "category_id": 3, "segmentation": [[12, 8, 36, 9, 20, 24]]}]},
        ),
        ("yolo", "\r\n0\t0.125 0.125 0.375 0.2 0.2 0.375\r\n"),
        ("gwhd", GWHD_2020.replace("96,64", '9.60E+01,"64,0"')),
        ("yolo", "0.0 0.25 0.25 0.25 0.25 0.93"),
        ("gwhd", 'Wheat\r\n\r\nImage Name;BoxesString;domain\r\na;"12 8 36 24;";0\r\n;;\r\n'),
    ],
)
def test_other_tools_file_gives_one_finished_object(
    tmp_path, run_import, read_directory, dataset_format, content, encoding
):
    assert run_import(dataset_format, content, encoding).failures == []
    annotation = read_directory(tmp_path / "out")["a.jpg"]
    assert annotation.objects.boxes.tolist() == [[24, 16, 24, 16] if dataset_format == "dotdotgoose" else BOX]
    assert annotation.status is Status.FINISHED


@pytest.mark.parametrize(("dataset_format", "content"), SAMPLES)
def test_images_can_be_elsewhere(tmp_path, run_import, dataset_format, content):
    (tmp_path / "dataset/images").rename(tmp_path / "photos")
    assert "--images" in run_import(dataset_format, content).failures[0].cause
    assert run_import(dataset_format, content, image_directory=tmp_path / "photos").object_count == 1


@pytest.mark.parametrize("output", ["out", "dataset/out", "dataset/images", "dataset"])
@pytest.mark.parametrize(("dataset_format", "content"), SAMPLES[::2])
def test_correction_survives_another_import(tmp_path, run_import, dataset_format, content, output):
    run_import(dataset_format, content, output=output)
    [annotation_path] = tmp_path.rglob("a.json")
    record = get_image_record(annotation_path)
    corrected = replace(record.read_annotation(), objects=Objects.from_points([1, 1], "berry"))
    record.write_annotation(corrected)
    result = run_import(dataset_format, content, output=output)
    assert (result.image_count, result.failures, len(result.omissions)) == (0, [], 1)
    assert (record.read_annotation(), list(tmp_path.rglob("a.json"))) == (corrected, [annotation_path])


def test_another_image_with_the_same_name_is_kept(tmp_path, run_import, write_image):
    write_image(tmp_path / "out/a.jpg", seed=9)
    content = (tmp_path / "out/a.jpg").read_bytes()
    assert "another image has this name" in run_import("coco", COCO).failures[0].cause
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [content]


def test_equal_names_in_two_splits_stay_apart(tmp_path, write_image, read_directory):
    for seed, split in enumerate(["train", "valid"]):
        write_image(tmp_path / f"dataset/{split}/a.jpg", seed=seed)
        document = COCO | {"annotations": COCO["annotations"][:seed]}
        (tmp_path / f"dataset/{split}/_annotations.coco.json").write_text(json.dumps(document))
    import_dataset(tmp_path / "dataset", "coco", tmp_path / "out")
    counts = {name: annotation.counts["berry"] for name, annotation in read_directory(tmp_path / "out").items()}
    assert counts == {"train/a.jpg": 0, "valid/a.jpg": 1}


@pytest.mark.parametrize("name", ["../a.jpg", r"..\..\a.jpg", "{}/a.jpg", "../outside.jpg", "{}/outside.jpg"])
def test_declared_name_stays_inside_both_directories(tmp_path, run_import, write_image, name):
    write_image(tmp_path / "outside.jpg")
    result = run_import("coco", rename_coco_image(name.format(tmp_path)))
    assert (result.image_count, len(result.failures)) == ((0, 1) if "outside" in name else (1, 0))
    assert {path.name for path in tmp_path.iterdir()} <= {"dataset", "out", "outside.jpg"}


def test_link_in_the_output_directory_is_not_followed(tmp_path, run_import):
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/images").symlink_to(tmp_path / "elsewhere")
    assert "leads outside" in run_import("coco", rename_coco_image("images/a.jpg")).failures[0].cause
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_dotdotgoose_points_are_moved_to_the_upright_image(
    tmp_path, run_import, write_oriented_image, read_directory, orientation
):
    x, y = write_oriented_image(tmp_path / "dataset/images/a.jpg", orientation)
    run_import("dotdotgoose", {"points": {"a.jpg": {"berry": [{"x": x, "y": y}]}}})
    assert read_directory(tmp_path / "out")["a.jpg"].objects.centers.tolist() == [[12, 8]]


def test_cvat_point_lists_are_read_and_other_shapes_reported(tmp_path, run_import, read_directory):
    elements = '<points label="a" points="1,2;3,4"/><polygon label="b" points="1,1;2,2;1,3"/><ellipse label="c"/>'
    result = run_import("cvat", CVAT.format(elements))
    annotation = read_directory(tmp_path / "out")["a.jpg"]
    assert (annotation.counts, len(annotation.other_shapes), len(result.omissions)) == ({"berry": 1, "a": 2}, 1, 2)


def test_unannotated_image_is_not_ground_truth_but_no_box_is(tmp_path, run_import, write_image, read_directory):
    write_image(tmp_path / "dataset/images/b.jpg", seed=1)
    run_import("yolo", YOLO)
    run_import("gwhd", GWHD_2021 + "b.jpg,no_box,0", output="wheat")
    assert not read_directory(tmp_path / "out")["b.jpg"].is_ground_truth()
    assert read_directory(tmp_path / "wheat")["b.jpg"].counts == {"wheat head": 0}


@pytest.mark.parametrize(
    ("dataset_format", "content", "encoding", "cause"),
    [
        ("coco", COCO | {"categories": [{"id": 3, "name": "蓝莓"}]}, "gbk", "encoding is not UTF-8"),
        ("coco", COCO | {"categories": []}, "utf-8", "`category_id` 3"),
        ("coco", COCO | {"images": [COCO["images"][0] | {"width": 50}]}, "utf-8", "declared size 50×64"),
        ("coco", rename_coco_image("row2/a.jpg"), "utf-8", "is not under"),
        ("cvat", CVAT.format("<!-- 蓝莓 -->"), "gbk", "encoding is not UTF-8"),
        ("cvat", CVAT[:-20], "utf-8", "invalid XML"),
        ("cvat", "<annotations><track/></annotations>", "utf-8", "video tracks"),
        ("gwhd", GWHD_2020.replace('"', ""), "utf-8", "line 2 has 8 cells"),
        ("gwhd", GWHD_2021.replace(" 24", ""), "utf-8", "not a list of 4 numbers"),
        ("yolo", "0 24 16 24 16", "utf-8", "expected fractions"),
        ("yolo", "5 0.5 0.5 0.1 0.1", "utf-8", "line 1: class 5"),
        ("fsc147", {"a.jpg": {"points": [[1, None]]}}, "utf-8", "out of range"),
    ],
)
def test_bad_file_is_named_with_its_cause(tmp_path, run_import, dataset_format, content, encoding, cause):
    [failure] = run_import(dataset_format, content, encoding).failures
    assert (failure.path, cause in failure.cause) == (tmp_path / "dataset" / FILE_NAMES[dataset_format], True)
    assert not list(tmp_path.glob("out/*"))


def test_bad_entry_and_truncated_image_fail_alone(tmp_path, run_import):
    (tmp_path / "dataset/images/c.jpg").write_bytes((tmp_path / "dataset/images/a.jpg").read_bytes()[:-300])
    result = run_import("gwhd", GWHD_2021 + "b.jpg,1 2 x 4,0\nc.jpg,no_box,0")
    assert (result.image_count, [failure.path.name for failure in result.failures]) == (1, ["train.csv", "c.jpg"])


@pytest.mark.parametrize(("dataset_format", "content"), SAMPLES)
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_mutated_dataset_gives_a_result_or_a_file_error(
    tmp_path, run_import, read_directory, mutate_json, dataset_format, content, data
):
    shutil.rmtree(tmp_path / "out", ignore_errors=True)
    if isinstance(content, str):
        start = data.draw(st.integers(0, len(content)))
        insertion = data.draw(
            st.sampled_from(["", "\0", '"', "\n", "\r", "nan", "1e999", "-", ",", ";", " ", "<", "é"])
        )
        content = content[:start] + insertion + content[start + data.draw(st.integers(0, 6)) :]
    else:
        content = mutate_json(content, data)
    try:
        result = run_import(dataset_format, content)
    except FileError:
        return
    assert result.image_count or result.failures
    if result.image_count:
        assert len(read_directory(tmp_path / "out")) == result.image_count
