import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from labelme._label_file import read_label_file

import maskcount
from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.matching import count_matches
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects
from maskcount.inference.counter import Counter


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_python_api_counts_from_boxes(counter, write_bush, tmp_path):
    record, objects = write_bush(tmp_path / "a.jpg", has_annotation=False)
    result = maskcount.count_image(record.image_path, boxes=objects.boxes[:3], counter=counter)
    assert result.count == pytest.approx(len(objects), rel=0.25)
    assert result.count == maskcount.count_image(record.read_pixels(), {"x": objects.boxes[:3]}, counter=counter).count


def test_bad_inputs_get_one_line_each_and_the_batch_goes_on(run_maskcount, write_bush, tmp_path):
    record, objects = write_bush(tmp_path / "good.jpg", is_complete=False)
    for name, box in {"flat": [5, 5, 50, 5], "outside": [900, 900, 950, 950]}.items():
        write_bush(tmp_path / f"{name}.jpg")[0].write_annotation(Annotation((320, 240), Objects.from_boxes(box, "a")))
    write_bush(tmp_path / "plain.jpg", has_annotation=False)
    write_bush(tmp_path / "broken.jpg")[0].annotation_path.write_text("{")
    write_bush(tmp_path / "truncated.jpg", is_complete=False)[0].image_path.write_bytes(
        record.image_path.read_bytes()[:3000]
    )
    files = read_files(tmp_path)
    status, [row], errors = run_maskcount("count", tmp_path, tmp_path / "absent.jpg", "--no-learning")
    causes = ["absent.jpg: no such", "broken.json: invalid JSON", "flat.json: exemplar", "outside.json: exemplar"]
    causes += ["plain.jpg: no exemplars", "truncated.jpg: cannot"]
    assert all(cause in line for cause, line in zip(causes, errors.splitlines(), strict=True))
    assert (status, row["image"], row["label"], row["count"]) == (
        1,
        str(record.image_path),
        "berry",
        len(row["points"]),
    )
    assert row["interval"][0] <= row["count"] <= row["interval"][1]
    assert count_matches(np.array(row["points"]), objects.centers[:3], 0.01).recall == 1
    assert read_files(tmp_path) == files


def test_finished_image_keeps_its_count(run_maskcount, write_bush, tmp_path):
    record = write_bush(tmp_path / "a.jpg", is_complete=False)[0]
    record.write_annotation(record.read_annotation().record_status(Status.FINISHED))
    [row] = run_maskcount("count", record.image_path)[1]
    assert (row["count"], row["interval"]) == (3, [3, 3])


def test_output_mirrors_the_input_resumes_and_keeps_edits(run_maskcount, write_bush, tmp_path, monkeypatch):
    reference = write_bush(tmp_path / "reference.jpg")[0]
    for seed, name in enumerate(["a/1.jpg", "a/1.png", "b/1.jpg"]):
        write_bush(tmp_path / "input" / name, seed, size=(200, 160), has_annotation=False)
    output = tmp_path / "output"
    arguments = "count", tmp_path / "input", "--exemplars", reference.annotation_path, "--output-directory", output
    status, rows, _ = run_maskcount(*arguments)
    paths = [output / name for name in ("a/1.json", "a/1.png.json", "b/1.json")]
    assert status == 0
    assert [len(read_label_file(filename=str(path)).shapes) for path in paths] == [row["count"] for row in rows]
    assert len(list(output.rglob("*.overlay.jpg"))) == 3
    assert json.loads(paths[0].read_text())["maskcount"]["status"] == "unreviewed"

    paths[2].unlink()
    calls, propose = [], Counter.propose
    monkeypatch.setattr(Counter, "propose", lambda *arguments: calls.append(1) or propose(*arguments))
    assert (run_maskcount(*arguments)[1], len(calls)) == (rows, 1)

    record = get_image_record(paths[0])
    record.write_annotation(replace(record.read_annotation(), objects=Objects.from_points([[5, 5]], "berry")))
    files = read_files(output)
    status, _, errors = run_maskcount(*arguments, "--seed", 1)
    assert (status, paths[0].read_bytes()) == (1, files[paths[0]])
    assert "1.json: it holds work" in errors


def test_output_never_replaces_an_input_annotation(run_maskcount, write_bush, tmp_path):
    write_bush(tmp_path / "a.jpg", is_complete=False)
    files = read_files(tmp_path)
    assert run_maskcount("count", tmp_path, "--output-directory", tmp_path)[0] == 1
    assert read_files(tmp_path) == files


def test_two_processes_give_the_counts_of_one(run_maskcount, write_bush, tmp_path):
    for seed in range(3):
        write_bush(tmp_path / f"{seed}.jpg", seed, size=(200, 160), is_complete=False)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    output = subprocess.run(
        [*launcher, "-m", "maskcount", "count", tmp_path, "--json"], check=True, capture_output=True
    )
    sharded = sorted((row["image"], row["count"]) for row in map(json.loads, output.stdout.splitlines()))
    assert sharded == [(row["image"], row["count"]) for row in run_maskcount("count", tmp_path)[1]]


def test_evaluate_prints_the_documented_keys(run_maskcount, write_bush, tmp_path):
    object_count = sum(len(write_bush(tmp_path / f"{seed}.jpg", seed)[1]) for seed in range(2))
    status, [row], notes = run_maskcount("evaluate", tmp_path, "--interactive")
    assert {"directory", "image_count", "mae", "rmse", "relative_error", "f1", "correction_rate", "coverage"} < set(row)
    assert (status, row["image_count"]) == (0, 2)
    assert row["f1"] > 0.75
    assert row["clicks_without_rescoring"] == pytest.approx(row["correction_rate"] * object_count, abs=2)
    assert "taken as complete" in notes


def test_usage_error_has_status_2(run_maskcount):
    assert run_maskcount("count")[0] == 2
