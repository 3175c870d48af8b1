"""This process's position among those that `torchrun` started. Imports no torch."""

import os


def get_rank() -> int:
    return int(os.environ.get("RANK", 0))


def get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))
