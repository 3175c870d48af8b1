import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.errors import FileError
from maskcount.annotation.formats.importing import guess_import_format, import_dataset
from maskcount.annotation.objects import ExtentOrigin, Objects
from maskcount.annotation.platforms import IS_WINDOWS
from maskcount.annotation.project import Completeness, read_project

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
CVAT_SHAPES = """<points label="Berry" points="1,2;3,4"/><tag label="sunny"/><polyline label="row" points="1,1;9,9"/>
<box label="berry" source="auto" xtl="50" ytl="20" xbr="70" ybr="30" rotation="90"/>
<ellipse label="berry" cx="80" cy="20" rx="8" ry="4" rotation="90"/>
<mask label="berry" rle="11, 5, 5, 5, 5, 4, 6, 3, 16" left="39" top="39" width="10" height="6"/>
<skeleton label="berry"><points label="tip" points="0,0" outside="1"/>
<points label="stem" points="9,50"/></skeleton>
<polygon label="leaf" points="60,40;70,42;64,50"/>"""
COCO_WITH_MASK_AND_KEYPOINTS = COCO | {
    "annotations": [
        {"image_id": 7, "category_id": 3, "segmentation": {"counts": "R43l12ji5", "size": [64, 96]}},
        {"image_id": 7, "category_id": 3, "keypoints": [20, 30, 2]},
    ]
}
GWHD_2020 = 'image_id,width,height,bbox,source\na,96,64,"[12.0, 8.0, 24.0, 16.0]",usask_1\n'
GWHD_2021 = "image_name,BoxesString,domain\na.jpg,12 8 36 24,0\n"
YOLO = "0 0.25 0.25 0.25 0.25\n"
VOC = """<annotation><filename>old name.jpg</filename><size><width>96</width><height>64</height></size><object>
<name>berry</name><part><name>stem</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
<bndbox><xmin>12</xmin><ymin>8</ymin><xmax>36</xmax><ymax>24.0</ymax></bndbox></object></annotation>"""
CELL_COUNTER = """<CellCounter_Marker_File><Image_Properties><Image_Filename>a.jpg</Image_Filename></Image_Properties>
<Marker_Data><Marker_Type><Type>1</Type><Name>berry</Name><Marker><MarkerX>24</MarkerX><MarkerY>16</MarkerY>
<MarkerZ>1</MarkerZ></Marker></Marker_Type><Marker_Type><Type>2</Type></Marker_Type></Marker_Data>
</CellCounter_Marker_File>"""
RECTANGLE = {"x": 12.5, "y": 12.5, "width": 25, "height": 25, "rotation": 0}
REGION = {"id": "r", "original_width": 96, "original_height": 64, "value": RECTANGLE | {"rectanglelabels": ["berry"]}}
LABEL_STUDIO = [{"data": {"image": "/data/upload/3/0f3a77c1-a.jpg"}, "annotations": [{"result": [REGION]}]}]
CSV = "image,label,x,y\na.jpg,berry,24,16\n"
FILE_NAMES = {
    "voc": "Annotations/a.xml",
    "cellcounter": "CellCounter_a.xml",
    "labelstudio": "project-1.json",
    "csv": "a.csv",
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
    ("voc", VOC),
    ("cellcounter", CELL_COUNTER),
    ("labelstudio", LABEL_STUDIO),
    ("csv", CSV),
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


@pytest.fixture
def import_annotation(tmp_path, run_import, read_directory):
    def import_single_image(dataset_format, content):
        assert run_import(dataset_format, content).failures == []
        return read_directory(tmp_path / "out")["a.jpg"]

    return import_single_image


def create_task(*results, **values):
    return [LABEL_STUDIO[0] | {"annotations": [{"result": list(results)}]} | values]


def create_coco_document(*annotations):
    return COCO | {"annotations": [{"image_id": 7, "category_id": 3} | values for values in annotations]}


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
        ("labelstudio", create_task(REGION, data={"url": "/data/local-files/?d=farm%20one/a.jpg"})),
        ("labelstudio", create_task(REGION, data={"id": 4, "photo": "https://example.com/b/a.jpg?token=1"})),
        ("labelstudio", create_task(REGION | {"value": RECTANGLE}, REGION, {"value": {"choices": ["sunny"]}})),
        ("labelstudio", [{"image": "a.jpg", "label": [REGION["value"]]}]),
        ("labelstudio", {"result": [REGION | {"from_name": "label"}], "task": {"data": {"image": "s3://b/a.jpg"}}}),
        ("csv", "Counts\r\n\r\nFile name;X (px);Y (px)\r\na.jpg;24,0;16\r\n;;\r\n"),
        ("csv", " ,Label,X,Y\n1,a.jpg:0016-0024,24.000,16.000\n"),
        ("csv", " ,Label,X,Y\n1,,24,16\n2,Mean,24,16\n3,SD,0,0\n"),
        ("csv", "Bild;X;Y\na.jpg;24;16\nTotal;24;16\n"),
        ("csv", "index,axis-0,axis-1\n0,16.0,24.0\n"),
        ("yolo", "0.0 0.25 0.25 0.25 0.25 0.93"),
        ("gwhd", 'Wheat\r\n\r\nImage Name;BoxesString;domain\r\na;"12 8 36 24;";0\r\n;;\r\n'),
    ],
)
def test_other_tools_file_gives_one_imported_object(
    tmp_path, run_import, read_directory, dataset_format, content, encoding
):
    assert run_import(dataset_format, content, encoding).failures == []
    annotation = read_directory(tmp_path / "out")["a.jpg"]
    has_points = dataset_format in ("dotdotgoose", "cellcounter", "csv")
    assert annotation.objects.boxes.tolist() == [[24, 16, 24, 16] if has_points else BOX]
    assert read_project(tmp_path / "out").get_completeness(annotation) is Completeness.IMPORTED


@pytest.mark.parametrize(("dataset_format", "content"), [sample for sample in SAMPLES if sample[0] != "yolo"])
def test_format_is_recognized_from_the_file(tmp_path, run_import, dataset_format, content):
    run_import(dataset_format, content)
    assert guess_import_format(tmp_path / "dataset" / FILE_NAMES[dataset_format]) == dataset_format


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


@pytest.mark.skipif(IS_WINDOWS, reason="creating a link needs a privilege")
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


def test_dotdotgoose_points_on_a_rotated_tiff_are_already_upright(
    tmp_path, run_import, write_oriented_image, read_directory
):
    write_oriented_image(tmp_path / "dataset/images/b.tif", 6)
    run_import("dotdotgoose", {"points": {"b.tif": {"berry": [{"x": 12, "y": 8}]}}})
    assert read_directory(tmp_path / "out")["b.tif"].objects.centers.tolist() == [[12, 8]]


def test_cvat_shapes_are_objects_with_their_extents(import_annotation):
    annotation = import_annotation("cvat", CVAT.format(CVAT_SHAPES))
    assert (annotation.counts, len(annotation.other_shapes)) == ({"berry": 7, "leaf": 1}, 1)
    origins = annotation.objects.extent_origins
    assert annotation.extents[origins == ExtentOrigin.PREDICTED].tolist() == [[55, 15, 65, 35]]
    expected = [BOX, [76, 12, 84, 28], [40, 40, 45, 44], [60, 40, 70, 50]]
    assert annotation.extents[origins == ExtentOrigin.DRAWN].tolist() == expected
    assert annotation.objects.centers[origins == ExtentOrigin.ASSUMED].tolist() == [[1, 2], [3, 4], [9, 50]]


@pytest.mark.parametrize("name", ["frame_000000.jpg", "frame_000000"])
def test_cvat_project_has_one_name_in_two_subsets(tmp_path, run_import, write_image, read_directory, name):
    images = ""
    for seed, subset in enumerate(["Train", "Field test"], 1):
        write_image(tmp_path / f"dataset/images/{subset}/frame_000000.jpg", seed=seed)
        points = '<points label="berry" points="1,2"/>' * seed
        images += f'<image id="0" name="{name}" subset="{subset}" width="96" height="64">{points}</image>'
    run_import("cvat", f"<annotations>{images}</annotations>")
    counts = {name.split("/")[-2]: item.counts["berry"] for name, item in read_directory(tmp_path / "out").items()}
    assert counts == {"Train": 1, "Field test": 2}


def test_label_studio_regions_are_objects_with_their_extents(import_annotation):
    values = [
        {"x": 50, "y": 25, "width": 25, "height": 12.5, "rotation": 90, "rectanglelabels": ["a"]},
        {"x": 75, "y": 50, "radiusX": 12.5, "radiusY": 6.25, "rotation": 90, "ellipselabels": ["a"]},
        {"points": [[0, 0], [25, 10], [10, 25]], "polygonlabels": ["a"]},
        {"x": 25, "y": 75, "width": 0.3, "keypointlabels": ["b"]},
    ]
    results = [REGION | {"id": index, "value": value} for index, value in enumerate(values)]
    annotations = [
        {"result": results, "updated_at": "2026-02"},
        {"result": [REGION], "updated_at": "2026-01"},
        {"result": [], "updated_at": "2026-03", "was_cancelled": True},
    ]
    objects = import_annotation("labelstudio", create_task(annotations=annotations)).objects
    assert objects.boxes.tolist() == [[40, 16, 48, 40], [68, 20, 76, 44], [0, 0, 24, 16], [24, 48, 24, 48]]
    assert objects.labels.tolist() == ["a", "a", "a", "b"]


@pytest.mark.parametrize(
    ("values", "expected_box"),
    [
        ({"iscrowd": 1, "bbox": [12, 8, 24, 16], "segmentation": {"counts": [9, 9], "size": [64, 96]}}, BOX),
        ({"iscrowd": 1, "segmentation": {"counts": [130, 3, 60, 5, 5946], "size": [64, 96]}}, [2, 1, 4, 6]),
        ({"segmentation": {"counts": "R43l12ji5", "size": [64, 96]}}, [2, 1, 4, 6]),
        ({"keypoints": [0, 0, 0, 20, 30, 2]}, [20, 30, 20, 30]),
        ({"keypoints": [0, 0, 0, 20, 30, 2], "bbox": [0, 0, 0, 0], "segmentation": []}, [20, 30, 20, 30]),
        ({"keypoints": [0, 0, 0, 20, 20, 1], "bbox": [12, 8, 24, 16]}, BOX),
    ],
)
def test_coco_masks_and_keypoints_are_objects(import_annotation, values, expected_box):
    annotation = import_annotation("coco", create_coco_document(*[values] * 5))
    assert (annotation.counts, annotation.objects.boxes[0].tolist()) == ({"berry": 5}, expected_box)


def test_coco_crowd_is_told_from_a_cvat_mask(import_annotation):
    crowd = {"iscrowd": 1, "bbox": [50, 8, 24, 16], "segmentation": {"counts": [9, 9], "size": [64, 96]}}
    document = create_coco_document(COCO["annotations"][0], crowd, crowd | {"attributes": {"occluded": False}})
    annotation = import_annotation("coco", document)
    assert (annotation.counts, len(annotation.other_shapes), annotation.status) == ({"berry": 2}, 1, "draft")


@pytest.mark.parametrize(
    ("dataset_format", "content"),
    [
        ("labelstudio", create_task(annotations=[], predictions=[{"result": [REGION]}])),
        ("labelstudio", create_task(REGION, {"value": {"rle": [0, 1], "brushlabels": ["berry"]}})),
        ("cvat", CVAT.format('<cuboid label="berry"/>')),
        (
            "cellcounter",
            CELL_COUNTER.replace(
                "<Type>2</Type>",
                "<Type>2</Type><Marker><MarkerX>1</MarkerX><MarkerY>1</MarkerY><MarkerZ>2</MarkerZ></Marker>",
            ),
        ),
    ],
)
def test_image_that_may_have_more_objects_is_a_draft(import_annotation, dataset_format, content):
    assert import_annotation(dataset_format, content).status == "draft"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('x,y\n"1,234.5",7.125\n"1,234",8', [[1234.5, 7.125], [1234, 8]]),
        ("x;y\n1.234,5;7,125\n1.234;8", [[1234.5, 7.125], [1234, 8]]),
        ("x;y\n1 234,500;7,125\n12,125;8", [[1234.5, 7.125], [12.125, 8]]),
        ("x\ty\n1234,5\t7,125\n1,2E+01\t8", [[1234.5, 7.125], [12, 8]]),
    ],
)
def test_csv_numbers_follow_the_files_locale(tmp_path, import_annotation, write_image, rows, expected):
    write_image(tmp_path / "dataset/images/a.jpg", (1300, 16))
    np.testing.assert_array_equal(import_annotation("csv", rows).objects.centers, expected)


def test_unannotated_image_is_not_ground_truth_but_no_box_is(tmp_path, run_import, write_image, read_directory):
    write_image(tmp_path / "dataset/images/b.jpg", seed=1)
    run_import("yolo", YOLO)
    run_import("gwhd", GWHD_2021 + "b.jpg,no_box,0", output="wheat")
    assert read_directory(tmp_path / "out")["b.jpg"].status == "draft"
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
        ("gwhd", GWHD_2020.replace('"', ""), "utf-8", "line 2: invalid CSV: it has 8 cells"),
        ("gwhd", GWHD_2021.replace(" 24", ""), "utf-8", "not a list of 4 numbers"),
        ("yolo", "0 24 16 24 16", "utf-8", "expected fractions"),
        ("yolo", "5 0.5 0.5 0.1 0.1", "utf-8", "line 1: class 5"),
        ("voc", VOC.replace("<xmin>12</xmin>", ""), "utf-8", "missing '<bndbox/xmin>'"),
        ("csv", CSV + "a.jpg,berry,5", "utf-8", "line 3: `y` is empty"),
        ("csv", CSV.replace("24", "n/a"), "utf-8", "line 2: `x` is 'n/a'"),
        ("csv", "x;y\n1.234;16", "utf-8", "may be a fraction or thousands"),
        ("csv", "x,y\n0.25,0.25", "utf-8", "instead of fractions"),
        ("csv", "x,y\n500000,5000000", "utf-8", "outside the 96×64 image"),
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


@pytest.mark.parametrize(
    ("dataset_format", "content"),
    [*SAMPLES, ("cvat", CVAT.format(CVAT_SHAPES)), ("coco", COCO_WITH_MASK_AND_KEYPOINTS)],
)
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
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
