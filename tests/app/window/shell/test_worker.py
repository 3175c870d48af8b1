import importlib
from pathlib import Path

from maskcount.app.window.worker.client import WorkerTask


def test_only_an_error_of_the_gpu_restarts_the_process(open_window, image_directory, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    jobs, driver = importlib.import_module("worker_jobs"), open_window(image_directory)

    def run_job(*arguments):
        outcomes = []
        WorkerTask(driver.context.worker, outcomes.append, outcomes.append).start_job(*arguments)
        driver.wait_until(lambda: outcomes)
        return outcomes[0]

    process_id = run_job(jobs.get_process_id)
    assert run_job(jobs.raise_error, "shape mismatch") == "RuntimeError: shape mismatch"
    assert run_job(jobs.get_process_id) == process_id
    assert run_job(jobs.raise_error, "CUDA error: an illegal memory access").startswith("The GPU failed")
    assert run_job(jobs.get_process_id) not in (process_id, None)
