"""A directory of generated images to try the application on."""

import io
from pathlib import Path

from PIL import Image

from ...annotation.storage import get_data_directory, write_atomically
from ...training.synthetic.demo import generate_berry_bush

_IMAGE_COUNT = 3


def create_demo_directory() -> Path:
    """Generate the demo images that are absent, and return their directory. Earlier annotations are kept."""
    directory = get_data_directory() / "demo"
    for seed in range(_IMAGE_COUNT):
        path = directory / f"berry-bush-{seed + 1}.jpg"
        if not path.exists():
            content = io.BytesIO()
            Image.fromarray(generate_berry_bush(seed)[0]).save(content, "JPEG", quality=95)
            write_atomically(path, content.getvalue(), create_parents=True)
    return directory
