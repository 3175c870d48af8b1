import subprocess
import sys

import pytest

from maskcount.inference.model_info import SHIPPED_MODEL_PATH, read_model_info


@pytest.fixture
def dataset(write_bush, tmp_path):
    for seed in range(3):
        write_bush(tmp_path / "data" / f"{seed}.jpg", seed, size=(200, 160))
    return tmp_path / "data"


def test_two_processes_train_one_model_from_scratch(run_maskcount, dataset, tmp_path):
    path = tmp_path / "model.safetensors"
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    arguments = ["train", dataset, "--from-scratch", "--steps", "2", "--output", path, "--setting", "block_count=2"]
    subprocess.run([*launcher, "-m", "maskcount", *arguments], check=True)
    assert read_model_info(path).provenance.items() >= {"process_count": 2, "step_count": 2}.items()
    assert run_maskcount("count", dataset / "0.jpg", "--model", path)[0] == 0


def test_killed_training_leaves_the_annotations_and_the_earlier_model(dataset, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(SHIPPED_MODEL_PATH.read_bytes())
    files = {file: file.read_bytes() for file in [path, *dataset.iterdir()]}
    command = [
        sys.executable,
        "-m",
        "maskcount",
        "train",
        dataset,
        "--output",
        path,
        "--steps",
        "50",
        "--progress-json",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any('"stage": "cross-validation' in line for line in process.stderr)
        process.kill()
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == files


def test_training_without_finished_images_is_refused(run_maskcount, write_bush, tmp_path):
    write_bush(tmp_path / "a.jpg", is_complete=False)
    status, _, errors = run_maskcount("train", tmp_path, "--output", tmp_path / "model.safetensors")
    assert status == 1
    assert "--assume-finished" in errors
    assert not (tmp_path / "model.safetensors").exists()
