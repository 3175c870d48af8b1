"""Times everything but the model on generated datasets.

The FSC-147 export of 6,265 images needs 12 GB in the temporary directory for its density maps.
"""

import argparse
import contextlib
import io
import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from maskcount.annotation.dataset import ImageRecord, find_image_records
from maskcount.annotation.formats.options import ExportFormat, ImportFormat
from maskcount.annotation.labelme import read_labelme_annotation
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.app.cli.main import run_command_line

IMAGE_SIZE = (320, 240)
OBJECT_COUNT = 108
OBJECT_SIDE = 12


def generate_dataset(directory, image_count, jitter):
    """Write finished images of three boxes and 105 points. `jitter` is the annotator's error in pixels."""
    directory.mkdir()
    grid = np.stack(np.meshgrid(np.arange(12, 310, 14), np.arange(12, 230, 14)), axis=-1).reshape(-1, 2)
    for index in range(image_count):
        generator = np.random.default_rng(index)
        pixels = cv2.resize(generator.integers(0, 120, (15, 20, 3), np.uint8), IMAGE_SIZE)
        centers = generator.permutation(grid)[:OBJECT_COUNT] + generator.uniform(-1, 1, (OBJECT_COUNT, 2))
        for center in centers.astype(int).tolist():
            cv2.circle(pixels, center, OBJECT_SIDE // 2, (200, 90, 90), -1)
        centers = (centers + generator.normal(0, jitter, centers.shape)).round(2)
        boxes = Objects.from_boxes(make_square_boxes(centers[:3], OBJECT_SIDE), "berry")
        annotation = Annotation(IMAGE_SIZE, Objects.concatenate([boxes, Objects.from_points(centers[3:], "berry")]))
        record = ImageRecord(directory / f"{index:05}.jpg", directory / f"{index:05}.json")
        cv2.imwrite(str(record.image_path), pixels)
        record.annotation_path.write_bytes(record.encode_annotation(annotation.record_status(Status.FINISHED)))


def run_subcommand(*arguments):
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            run_command_line([*map(str, arguments), "--json"])
        except SystemExit as exit_request:
            if exit_request.code:
                raise RuntimeError(f"{arguments[0]} failed: {output.getvalue()[-500:]}") from None


def read_annotations(directory):
    for record in find_image_records(directory):
        record.read_annotation()


def save_annotations(directory):
    records = find_image_records(directory)
    annotation = read_labelme_annotation(records[0].annotation_path)
    for record in records:
        record.write_annotation(annotation)


def list_operations(root):
    """Yield the name and the function of each operation. The caller runs each before it takes the next."""
    first, second, output = root / "first", root / "second", root / "output"
    yield "open: list the directory", partial(find_image_records, first)
    yield "open: read every annotation", partial(read_annotations, first)
    yield "compare", partial(run_subcommand, "compare", first, second)
    yield "save every annotation", partial(save_annotations, second)
    yield "check --no-model", partial(run_subcommand, "check", first, "--no-model")
    for suffix in ("html", "csv"):
        yield f"report .{suffix}", partial(run_subcommand, "report", first, "--output", root / f"report.{suffix}")
    yield "export --preview", partial(run_subcommand, "export", first, "--format", "coco", "--preview")
    for name in ExportFormat:
        if name is ExportFormat.GEOJSON:
            continue  # These images are not georeferenced.
        yield f"export {name}", partial(run_subcommand, "export", first, "--format", name, "--output", output / name)
        if name in list(ImportFormat):
            arguments = ("import", output / name, "--format", name, "--output", output / "import")
            yield f"import {name}", partial(run_subcommand, *arguments)
        shutil.rmtree(output, ignore_errors=True)


def time_operations(image_count, name_filter):
    """Yield each operation's name, wall seconds and CPU seconds. Every operation starts with empty caches."""
    with tempfile.TemporaryDirectory() as directory_name:
        root = Path(directory_name)
        os.environ["MASKCOUNT_DATA_DIRECTORY"] = os.environ["MASKCOUNT_CACHE_DIRECTORY"] = str(root / "user")
        generate_dataset(root / "first", image_count, jitter=0)
        generate_dataset(root / "second", image_count, jitter=1)
        for name, operation in list_operations(root):
            if name_filter in name:
                shutil.rmtree(root / "user", ignore_errors=True)
                wall_start, cpu_start = time.perf_counter(), time.process_time()
                operation()
                yield name, time.perf_counter() - wall_start, time.process_time() - cpu_start


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-counts", type=int, nargs="+", default=[100, 6265])
    parser.add_argument("--only", default="", help="Run only the operations whose name contains this, such as coco.")
    arguments = parser.parse_args()
    list(time_operations(2, arguments.only))  # Imports the modules, so that no timing includes them.
    print("| operation | images | seconds | CPU seconds | ms per image |\n|---|---:|---:|---:|---:|")
    for image_count in arguments.image_counts:
        for name, seconds, cpu_seconds in time_operations(image_count, arguments.only):
            milliseconds = 1000 * seconds / image_count
            print(f"| {name} | {image_count:,} | {seconds:.2f} | {cpu_seconds:.2f} | {milliseconds:.2f} |", flush=True)


if __name__ == "__main__":
    run_benchmark()
