import json
import subprocess
import sys

import pytest

import maskcount


def test_python_api_counts_from_boxes(counter, write_bush, tmp_path):
    record, objects = write_bush(tmp_path / "a.jpg", has_annotation=False)
    result = maskcount.count_image(record.image_path, boxes=objects.boxes[:3], counter=counter)
    assert result.count == pytest.approx(len(objects), rel=0.25)
    assert result.count == maskcount.count_image(record.read_pixels(), {"x": objects.boxes[:3]}, counter=counter).count


def test_labelme_opens_the_output(run_maskcount, write_bush, tmp_path):
    read_label_file = pytest.importorskip("labelme._label_file").read_label_file
    record = write_bush(tmp_path / "input" / "a.jpg", size=(200, 160), is_complete=False)[0]
    [row] = run_maskcount("count", record.image_path, "--output-directory", tmp_path / "output")[1]
    assert len(read_label_file(filename=str(tmp_path / "output" / "a.json")).shapes) == row["count"] > 3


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
