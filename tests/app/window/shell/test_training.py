import json
import os
import shutil
import sys

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QInputDialog, QPushButton
from safetensors.numpy import save_file

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.annotation.project import read_project
from maskcount.app.window import library, training
from maskcount.inference.config import ModelConfig
from maskcount.inference.migration import open_directory
from maskcount.inference.model_info import SHIPPED_MODEL_PATH, ModelInfo

# Follows the protocol of `maskcount train --json --progress-json`. It waits while `pause_path` exists.
TRAIN_SCRIPT = """
import json, os, shutil, sys, time
pause_path, model_path, result = sys.argv[1:4]
for step in range(3):
    print(json.dumps({"stage": "training", "completed": step, "total": 3, "loss": 1 / (step + 1)}), file=sys.stderr)
while os.path.exists(pause_path):
    time.sleep(0.02)
if result == "null":
    sys.exit("error: no finished image")
shutil.copyfile(model_path, sys.argv[sys.argv.index("--output") + 1])
print(json.dumps(json.loads(result) | {"arguments": sys.argv[4:]}))
sys.exit("error: broken.jpg: truncated")
"""
METRICS = {"image_count": 2, "relative_error": 0.1, "f1": 0.9}
BETTER = {"is_better": True, "summary": "The error went from 20% to 10%.", "after": METRICS}


@pytest.fixture
def pause_path(tmp_path):
    return tmp_path / "pause"


@pytest.fixture
def set_result(monkeypatch, pause_path):
    def set_command(result):
        arguments = TRAIN_SCRIPT, str(pause_path), str(SHIPPED_MODEL_PATH), json.dumps(result)
        monkeypatch.setattr(training, "TRAIN_COMMAND", (sys.executable, "-S", "-c", *arguments))

    return set_command


@pytest.fixture
def finished_directory(image_directory, fakes):
    """Five finished images, and the new image z.png."""
    for name in "dez":
        shutil.copyfile(image_directory / "a.png", image_directory / f"{name}.png")
    objects = Objects.from_boxes(make_square_boxes(Objects.from_points(fakes.RED_CENTERS, "").centers, 24), "disc")
    for record in find_image_records(image_directory)[:5]:
        record.write_annotation(Annotation(fakes.IMAGE_SIZE, objects).record_status(Status.FINISHED))
    return image_directory


def improve_model(driver):
    driver.window.model_menu.improve_action.trigger()
    return driver.window.model_menu.training_dialog


@pytest.mark.parametrize("is_better", [True, False])
def test_directory_switches_only_to_a_better_model(driver, set_result, open_window, is_better, tmp_path, monkeypatch):
    set_result(BETTER | {"is_better": is_better})
    dialog = improve_model(driver)
    driver.wait_until(lambda: BETTER["summary"] in dialog.outcome_label.text())
    assert dialog.outcome_label.text().endswith("Left out: broken.jpg: truncated")
    assert dialog.chart.series[0].ys == [1, 1 / 2, 1 / 3]
    assert (driver.state.model_path is not None) == len(library.list_models()) == is_better
    driver.window.close()

    monkeypatch.setenv("MASKCOUNT_DATA_DIRECTORY", str(tmp_path / "colleague"))
    reopened = open_window(driver.state.path.rename(tmp_path / "renamed"))
    assert bool(reopened.state.model_path and reopened.state.model_path.is_file()) == is_better
    menu = reopened.window.model_menu.choice_menu
    menu.aboutToShow.emit()
    menu.actions()[0].trigger()
    assert reopened.state.model_path is read_project(tmp_path / "renamed").model_path is None


def test_model_goes_to_the_directory_in_which_training_started(driver, set_result, pause_path, tmp_path):
    pears, tomatoes = driver.state.path, shutil.copytree(driver.state.path, tmp_path / "tomatoes")
    set_result(BETTER)
    pause_path.touch()
    improve_model(driver).close()
    driver.window.open_path(tomatoes)
    pause_path.unlink()
    driver.wait_until(lambda: "model" in driver.window.notices.texts)
    assert read_project(pears).model_path.is_file()
    assert driver.state.model_path is read_project(tomatoes).model_path is None
    next(item for item in driver.window.notices.findChildren(QPushButton) if "Previous" in item.text()).click()
    assert read_project(pears).model_path is None


def test_failure_and_stop_keep_the_model(driver, set_result, pause_path):
    set_result(None)
    dialog, trainer = improve_model(driver), driver.window.model_menu.trainer
    driver.wait_until(lambda: dialog.outcome_label.text() == "The model was not changed. no finished image")
    pause_path.touch()
    improve_model(driver)
    driver.wait_until(lambda: trainer.run.losses)
    for key in (Qt.Key.Key_Space, Qt.Key.Key_Return, Qt.Key.Key_Escape):
        QTest.keyClick(dialog.focusWidget() or dialog, key)
    assert trainer.is_running
    driver.window.training_button.click()
    dialog.stop_button.click()
    assert (trainer.is_running, driver.state.model_path, library.list_models()) == (False, None, {})


def test_finishing_an_image_starts_fine_tuning_once(open_window, finished_directory, set_result, monkeypatch):
    monkeypatch.setattr(training, "AUTOMATIC_DELAY_MILLISECONDS", 0)
    set_result(BETTER)
    driver = open_window(finished_directory)
    trainer, last_record = driver.window.model_menu.trainer, driver.state.records[-1]
    trainer.set_automatic(True)

    def set_status(status):
        driver.state.edit_annotations({last_record: lambda annotation: annotation.record_status(status)})
        QTest.qWait(20)

    set_status(Status.DRAFT)
    assert trainer.run is None
    set_status(Status.FINISHED)
    driver.wait_until(lambda: driver.state.model_path)
    assert BETTER["summary"] in driver.window.notices.texts["model"]
    run = trainer.run
    set_status(Status.DRAFT)
    set_status(Status.FINISHED)
    assert trainer.run is run
    driver.state.set_model_path(None)
    assert "model" not in driver.window.notices.texts


def test_light_model_is_timed_and_used_only_on_request(open_window, finished_directory, set_result, monkeypatch):
    monkeypatch.setattr(QInputDialog, "getInt", lambda *_: (7, True))
    set_result(BETTER)
    driver = open_window(finished_directory)
    menu = driver.window.model_menu
    menu.train_light_model()
    driver.wait_until(lambda: "and the shipped model in" in menu.training_dialog.outcome_label.text())
    assert (
        "--from-scratch --preset bayesian --setting counting_loss=euclidean --steps 2000 --max-minutes 7"
        in " ".join(menu.trainer.run.result["arguments"])
    )
    assert "count error is 10.0%" in menu.training_dialog.outcome_label.text()
    assert driver.state.model_path is None
    menu.training_dialog.use_button.click()
    assert driver.state.model_path.name == menu.trainer.run.model_path.name


def test_light_model_is_not_fine_tuned(driver, image_directory):
    path = image_directory / "light.safetensors"
    save_file({}, path, ModelInfo(ModelConfig.from_preset("bayesian")).encode_metadata())
    driver.window.model_menu.use_model(path)
    improve_model(driver)
    assert "cannot be improved" in driver.dialog.text()
    assert driver.window.model_menu.trainer.run is None


def test_preferences_of_version_1_move_into_the_project(driver, open_window, image_directory):
    settings, get_key = driver.context.settings, driver.context.get_directory_key
    settings.setValue(get_key("model"), os.fspath(SHIPPED_MODEL_PATH))
    settings.setValue(get_key("image"), os.fspath(image_directory / "a.png"))
    settings.setValue("background_words", ["net", "soil"])
    driver.window.close()
    state, project = open_window(image_directory).state, read_project(image_directory)
    assert (project.model_path, project.background_words) == (state.model_path, ("net", "soil"))
    assert state.model_path.is_relative_to(image_directory)


def test_commands_import_the_background_words_of_version_1_after_the_window_has_run(
    driver, open_window, image_directory, tmp_path
):
    new_directory = shutil.copytree(image_directory, tmp_path / "new")
    driver.context.settings.setValue(driver.context.get_directory_key("image"), os.fspath(image_directory / "a.png"))
    driver.context.settings.setValue("background_words", ["net", "soil"])
    driver.window.close()
    open_window(new_directory).window.close()
    words = [open_directory(directory).project.background_words for directory in (image_directory, new_directory)]
    assert words == [("net", "soil"), ()]
