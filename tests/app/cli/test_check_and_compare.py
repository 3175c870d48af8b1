import importlib
import json
from pathlib import Path

import pytest

from maskcount.app import counting
from maskcount.app.cli.main import run_command_line


@pytest.fixture
def fakes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "inference" / "review")
    module = importlib.import_module("review_fakes")
    monkeypatch.setattr(counting, "load_counter", module.DiskCounter)
    return module


@pytest.fixture
def run_command(capsys):
    def run_arguments(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_command_line(list(map(str, arguments)))
        output = capsys.readouterr()
        rows = list(map(json.loads, output.out.splitlines())) if "--json" in arguments else output.out
        return exit_info.value.code, rows, output.err

    return run_arguments


@pytest.fixture
def directory(tmp_path, fakes):
    fakes.write_image(tmp_path / "data", "[b]a", fakes.create_annotation([*fakes.CENTERS[3:-1], (41, 91), (80, 215)]))
    return tmp_path / "data"


def test_check_prints_findings_by_score(run_command, directory):
    status, rows, _ = run_command("check", directory, "--json")
    assert status == 0
    assert {row["kind"]: row["point"] for row in rows} == {
        "duplicate": [41, 91],
        "spurious": [80, 215],
        "missing": [280, 150],
    }
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert rows[0]["image"] == str(directory / "[b]a.png")
    assert len(run_command("check", directory, "--json", "--limit", 2)[1]) == 2


def test_check_without_the_model_reports_a_broken_file_and_continues(run_command, directory, fakes):
    fakes.write_image(directory, "b").annotation_path.write_text("{")
    status, table, errors = run_command("check", directory, "--no-model")
    assert status == 1
    assert "[b]a.png" in table and "duplicate" in table and "missing" not in table
    assert errors.count("error:") == 1 and "b.json: invalid JSON" in errors


def test_check_prints_statistics(run_command, directory):
    assert run_command("check", directory, "--statistics", "--json")[1][0]["total_count"] == 13
    assert "3.33‰" in run_command("check", directory, "--statistics")[1]


def test_compare_writes_overlays(run_command, directory, fakes, tmp_path):
    fakes.write_image(tmp_path / "other", "[b]a", fakes.create_annotation())
    status, [row], _ = run_command(
        "compare", directory, tmp_path / "other", "--json", "--output-directory", tmp_path / "out"
    )
    assert (status, row["count_difference"], row["precision"], row["recall"]) == (0, -1, 11 / 12, 11 / 13)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["[b]a.comparison.jpg"]
    assert run_command("compare", directory, "--json")[1] == [row]
    assert run_command("compare", directory, "--output-directory", directory / "out")[0] == 2


@pytest.mark.parametrize("command", ["check", "compare"])
@pytest.mark.parametrize("name", ["absent", "."])
def test_directory_without_images_is_an_error(run_command, tmp_path, fakes, command, name):
    status, _, errors = run_command(command, tmp_path / name)
    assert (status, len(errors.splitlines())) == (1, 1)
