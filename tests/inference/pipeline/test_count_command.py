import json
import shutil
from dataclasses import replace

import pytest
import tifffile

import maskcount
from maskcount.annotation import tiff
from maskcount.annotation.checks import exclude_annotation
from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.model import Status
from maskcount.annotation.objects import Objects, Origin
from maskcount.annotation.storage import get_cache_directory

pytestmark = pytest.mark.usefixtures("disc_counter")

RED = {"red": "berry"}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def edit_document(path, edit):
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


@pytest.fixture
def write_boxed(write_discs):
    """Return a function that writes another tool's file with three boxes."""
    return lambda path, **scene: write_discs(path, RED, Status.EXTERNAL, point_count=0, **scene)[0]


def test_command_and_api_agree(run_maskcount, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", {"red": "berry", "pink": "berry"}, red=8, pink=6, orange=4)
    record = write_discs(tmp_path / "b.png", red=5, pink=7, orange=3)[0]
    status, [finished, row], _ = run_maskcount("count", tmp_path)
    result = maskcount.count_image(record.image_path)
    estimate = result.estimate_count("berry")
    assert (status, finished["count"], finished["interval"], finished["questions"]) == (0, 14, [14, 14], [])
    assert (row["count"], row["interval"]) == (12, [estimate.low, estimate.high])
    assert row["boxes"] == result.get_boxes().tolist() == [[x - 12, y - 8, x + 12, y + 8] for x, y in row["points"]]
    assert run_maskcount("count", record.image_path)[1] == [row]
    assert run_maskcount("count", record.image_path, "--no-learning")[0] == 1


def test_match_is_an_option_and_a_warning(run_maskcount, write_boxed, tmp_path):
    write_boxed(tmp_path / "a.png", red=6, orange=5)
    options = [(), ("--match", "kind"), ("--match", "appearance")]
    rows = [run_maskcount("count", tmp_path, *option)[1][0] for option in options]
    assert [row["count"] for row in rows] == [11, 11, 6]
    assert ["--match appearance" in " ".join(row["warnings"]) for row in rows] == [True, False, False]
    assert run_maskcount("count", tmp_path, "--match", "color")[0] == 2


def test_questions_are_answered_in_the_file(run_maskcount, write_discs, tmp_path):
    record, centers = write_discs(tmp_path / "a.png", RED, Status.EXTERNAL, point_count=0, red=20, pink=12, orange=12)
    [row] = run_maskcount("count", record.image_path)[1]
    assert (row["count"], len(row["questions"])) == (32, 20)

    def add_answers(document):
        answers = [{"label": "berry", "points": [point], "shape_type": "point"} for point in row["questions"]]
        is_rejected = [point in centers["orange"].tolist() for point in row["questions"]]
        document["shapes"] += [answer for answer, flag in zip(answers, is_rejected, strict=True) if not flag]
        document["maskcount"] = {
            "rejected": [answer for answer, flag in zip(answers, is_rejected, strict=True) if flag]
        }

    edit_document(record.annotation_path, add_answers)
    [answered] = run_maskcount("count", record.image_path)[1]
    assert sorted(answered["points"]) == sorted([*centers["red"].tolist(), *centers["pink"].tolist()])
    assert not any(point in row["questions"] for point in answered["questions"])


@pytest.mark.parametrize(
    ("point_count", "expected_count", "has_warning"), [(10, 13, False), (1, 17, True), (0, 17, False)]
)
def test_other_tools_file_follows_the_completeness_rule(
    run_maskcount, write_discs, tmp_path, point_count, expected_count, has_warning
):
    write_discs(tmp_path / "a.png", RED, Status.EXTERNAL, point_count=point_count, red=17)
    [row] = run_maskcount("count", tmp_path)[1]
    assert (row["count"], "may be incomplete" in " ".join(row["warnings"])) == (expected_count, has_warning)


def test_checked_cells_of_an_unreviewed_image_are_kept(run_maskcount, write_discs, tmp_path):
    record, centers = write_discs(tmp_path / "a.png", RED, Status.UNREVIEWED, point_count=0, red=10)
    annotation = record.read_annotation()
    objects = annotation.objects.append(Objects.from_points(centers["red"][3:], "berry", Origin.MODEL))
    record.write_annotation(replace(annotation, objects=objects, checked_cells=((0.0, 0.0, 360.0, 480.0),)))
    assert run_maskcount("count", tmp_path)[1][0]["count"] == 10


def test_excluded_image_stays_excluded(run_maskcount, write_boxed, tmp_path):
    record = write_boxed(tmp_path / "input" / "a.png", red=6)
    record.write_annotation(exclude_annotation(record.read_annotation(), "blurred"))
    for _ in range(2):
        status, rows, notes = run_maskcount("count", tmp_path / "input", "--output-directory", tmp_path / "output")
        assert (status, rows, "a.png: excluded" in notes) == (0, [], True)
        assert get_image_record(tmp_path / "output" / "a.json").read_annotation().status is Status.EXCLUDED


def test_output_mirrors_the_input_and_resumes(run_maskcount, disc_counter, write_discs, write_boxed, tmp_path):
    reference = write_boxed(tmp_path / "reference.png", red=3)
    for index, name in enumerate(["a/1.bmp", "a/1.png", "b/1.png"]):
        write_discs(tmp_path / "input" / name, red=4 + index, pink=1)
    output = tmp_path / "output"
    arguments = "count", tmp_path / "input", "--exemplars", reference.annotation_path, "--output-directory", output
    status, rows, _ = run_maskcount(*arguments)
    paths = [output / name for name in ("a/1.json", "a/1.png.json", "b/1.json")]
    annotations = [get_image_record(path).read_annotation() for path in paths]
    assert status == 0
    assert [(len(a.objects), a.status) for a in annotations] == [(count, Status.UNREVIEWED) for count in (4, 5, 6)]
    assert len(list(output.rglob("*.overlay.jpg"))) == 3
    paths[2].unlink()
    shutil.rmtree(get_cache_directory())
    assert (run_maskcount(*arguments)[1], len(disc_counter.calls)) == (rows, 4)
    write_discs(tmp_path / "input" / "b/1.png", red=9)
    assert run_maskcount(*arguments)[1][2]["count"] == 9


EDITS = {
    "point": lambda document: document["shapes"].pop(),
    "polygon": lambda document: document["shapes"].append(
        {"label": "note", "shape_type": "linestrip", "points": [[0, 0], [9, 9], [0, 9]]}
    ),
    "flag": lambda document: document.update(flags={"wet": True}),
    "description": lambda document: document["shapes"][0].update(description="split"),
    "comment": lambda document: document["maskcount"].update(
        comments=[{"position": [1, 1], "text": "?", "author": "a", "time": "", "is_resolved": False}]
    ),
}


@pytest.mark.parametrize("is_version_1", [False, True])
@pytest.mark.parametrize("edit", [*EDITS, None])
def test_only_an_unedited_output_is_replaced(run_maskcount, write_discs, write_boxed, tmp_path, edit, is_version_1):
    write_boxed(tmp_path / "input" / "a.png", red=6)
    arguments = "count", tmp_path / "input", "--output-directory", tmp_path / "output"
    run_maskcount(*arguments)
    path = tmp_path / "output" / "a.json"
    if is_version_1:
        values = {"shapes_hash": get_image_record(path).read_annotation().shapes_hash, "written_status": "unreviewed"}
        edit_document(path, lambda document: document["maskcount"].update(values, content_digest=None, boxes_hash=None))
    edit_document(path, EDITS.get(edit, lambda document: None))
    content = path.read_bytes()
    write_discs(tmp_path / "input" / "a.png", red=7)
    status, rows, errors = run_maskcount(*arguments)
    if edit:
        assert (status, path.read_bytes(), "a.json: it holds work" in errors) == (1, content, True)
    else:
        assert (status, rows[0]["count"]) == (0, 7)


def test_output_of_another_directory_is_not_replaced(run_maskcount, write_boxed, tmp_path):
    write_boxed(tmp_path / "a" / "IMG_1.png", red=6)
    write_boxed(tmp_path / "b" / "IMG_1.png", red=9)
    output = tmp_path / "output"
    run_maskcount("count", tmp_path / "a", "--output-directory", output)
    files = read_files(output)
    status, _, errors = run_maskcount("count", tmp_path / "b", "--output-directory", output)
    assert (status, read_files(output), "it belongs to the image" in errors) == (1, files, True)
    (tmp_path / "a").rename(tmp_path / "c")
    assert run_maskcount("count", tmp_path / "c", "--output-directory", output)[0] == 0
    assert get_image_record(output / "IMG_1.json").image_path == tmp_path / "c" / "IMG_1.png"


def test_output_never_replaces_an_input_annotation(run_maskcount, write_boxed, tmp_path):
    write_boxed(tmp_path / "a.png", red=6)
    files = read_files(tmp_path)
    assert run_maskcount("count", tmp_path, "--output-directory", tmp_path)[0] == 1
    assert read_files(tmp_path) == files


def test_bad_inputs_get_one_line_each_and_the_batch_goes_on(run_maskcount, write_discs, write_boxed, tmp_path):
    record = write_boxed(tmp_path / "good.png", red=6)
    for name, box in {"flat": [5, 5, 50, 5], "outside": [900, 900, 950, 950]}.items():
        other = write_boxed(tmp_path / f"{name}.png", red=4)
        other.write_annotation(replace(other.read_annotation(), objects=Objects.from_boxes(box, "a")))
    write_boxed(tmp_path / "broken.png", red=4).annotation_path.write_text("{")
    write_boxed(tmp_path / "truncated.png", red=4).image_path.write_bytes(record.image_path.read_bytes()[:300])
    files = read_files(tmp_path)
    status, [row], errors = run_maskcount("count", tmp_path, tmp_path / "absent.png")
    causes = ["absent.png: no such", "broken.json: invalid JSON", "flat.json: exemplar", "outside.json: exemplar"]
    assert all(cause in line for cause, line in zip([*causes, "truncated.png: "], errors.splitlines(), strict=True))
    assert (status, row["image"], row["count"], read_files(tmp_path)) == (1, str(record.image_path), 6, files)


def test_orthomosaic_is_counted_by_windows_and_gets_geojson(run_maskcount, write_boxed, tmp_path, monkeypatch):
    record = write_boxed(tmp_path / "input" / "field.tif", red=30)
    tifffile.imwrite(record.image_path, record.read_pixels(), tile=(128, 128))
    record.image_path.with_suffix(".tfw").write_text("0.01\n0\n0\n-0.01\n500000\n4000000\n")
    monkeypatch.setattr(tiff, "MAX_DECODED_TIFF_PIXELS", 1000)
    assert isinstance(record.open_raster(), tiff.TiffImage)
    status, [row], _ = run_maskcount("count", record.image_path, "--output-directory", tmp_path / "output")
    features = json.loads((tmp_path / "output" / "field.geojson").read_text())["features"]
    assert (status, row["count"], len(features)) == (0, 30, 30)
    assert features[0]["properties"]["map_x"] == pytest.approx(500000.4, abs=0.01)
    arguments = "count", record.image_path, "--output-directory", tmp_path / "output"
    assert run_maskcount(*arguments, "--match", "kind")[0] == 0
    (tmp_path / "output" / "field.geojson").write_text("a field boundary")
    status, _, errors = run_maskcount(*arguments)
    assert (status, "field.geojson: it holds work" in errors) == (1, True)
    assert (tmp_path / "output" / "field.geojson").read_text() == "a field boundary"
