"""Jobs that the worker process imports."""

import os


def get_process_id(pipeline):
    yield os.getpid()


def raise_error(pipeline, message):
    raise RuntimeError(message)
    yield
