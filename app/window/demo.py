"""A directory of generated images to try the application on."""

from pathlib import Path

from ...annotation.images import encode_jpeg
from ...annotation.storage import get_data_directory, write_atomically
from ...training.synthetic.demo import generate_berry_bush

_IMAGE_COUNT = 3


def create_demo_directory() -> Path:
    """Generate the demo images that are absent, and return their directory. Earlier annotations are kept."""
    directory = get_data_directory() / "demo"
    for seed in range(_IMAGE_COUNT):
        path = directory / f"berry-bush-{seed + 1}.jpg"
        if not path.exists():
            write_atomically(path, encode_jpeg(generate_berry_bush(seed)[0], quality=95), create_parents=True)
    return directory
