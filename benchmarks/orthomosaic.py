"""Time and peak memory of opening, panning and counting generated GeoTIFF orthomosaics. Linux and macOS only.

Each step runs in its own process. With the model, `count` is the whole command `maskcount count`.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import tifffile

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.images import open_raster
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.annotation.platforms import IS_MACOS
from maskcount.annotation.proposal import Proposal
from maskcount.inference.config import ModelConfig
from maskcount.inference.windowed import propose_in_blocks

TILE_SIDE = 512
VIEW_SIZE = np.array([1920, 1080])
DESCRIPTOR_WIDTH = 400
# UTM zone 33 north, 1 cm per pixel.
GEOTIFF_TAGS = [
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
    (33550, "d", 3, (0.01, 0.01, 0)),
    (33922, "d", 6, (0, 0, 0, 500_000, 5_000_000, 0)),
]


def draw_tile(random, object_side):
    """Return a tile of soil with rows of plants, and the plants' centers."""
    noise = cv2.resize(random.normal(0, 9, (64, 64)), (TILE_SIDE, TILE_SIDE))
    pixels = (noise[..., None] + np.array([135, 105, 80])).astype(np.uint8)
    spacings = TILE_SIDE / (TILE_SIDE // (np.array([1.6, 2.5]) * object_side))
    grid = np.stack(np.meshgrid(*(np.arange(step / 2, TILE_SIDE, step) for step in spacings)), axis=-1).reshape(-1, 2)
    centers = grid[random.random(len(grid)) < 0.9]
    centers = centers + random.uniform(-0.15, 0.15, centers.shape) * object_side
    for center in centers:
        for angle in random.uniform(0, 360) + np.arange(0, 360, 60):
            offset = 0.25 * object_side * np.array([math.cos(math.radians(angle)), math.sin(math.radians(angle))])
            color = random.normal((60, 145, 55), 10).tolist()
            cv2.ellipse(
                pixels, (center + offset, (0.5 * object_side, 0.3 * object_side), angle), color, -1, cv2.LINE_AA
            )
    return pixels, centers


def write_mosaic(path, megapixels, arguments):
    """Write a square mosaic without overviews and an annotation with three boxes. Return the number of plants."""
    column_count = round(math.sqrt(megapixels * 1e6) / TILE_SIDE)
    data_side = math.ceil(column_count * math.sqrt(arguments.data_fraction))
    random = np.random.default_rng(0)
    variants = [draw_tile(random, arguments.object_side) for _ in range(16)]
    tiles = [
        variants[random.integers(len(variants))] if max(position) < data_side else (None, ())
        for position in np.ndindex(column_count, column_count)
    ]
    side = column_count * TILE_SIDE
    options = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (TILE_SIDE, TILE_SIDE), "compression": "jpeg"}
    tifffile.imwrite(path, (pixels for pixels, _ in tiles), bigtiff=True, extratags=GEOTIFF_TAGS, **options)
    boxes = Objects.from_boxes(make_square_boxes(tiles[0][1][-3:], arguments.object_side), "plant")
    get_image_record(path).write_annotation(Annotation((side, side), boxes, status=Status.DRAFT))
    return side**2 / 1e6, sum(len(centers) for _, centers in tiles)


class StubCounter:
    """Finds green blobs, and adds as many weak candidates. It isolates the cost of reading and merging."""

    config = ModelConfig()
    exemplars = ()

    def propose(self, pixels, exemplars, carried_exemplars, **options):
        is_plant = (pixels[::4, ::4, 1] > pixels[::4, ::4, 0]).astype(np.uint8)
        centers = cv2.connectedComponentsWithStats(is_plant)[3][1:] * 4
        count, side = 2 * len(centers), exemplars[0].source_side
        return Proposal(
            image_size=pixels.shape[1::-1],
            labels=("plant",),
            object_sides=(side,),
            points=np.concatenate([centers, centers + side * 0.7]),
            scores=np.repeat([0.9, 0.1], len(centers)),
            label_indices=np.zeros(count, int),
            sizes=np.full((count, 2), side),
            descriptors=np.ones((count, DESCRIPTOR_WIDTH), np.float32),
            score_samples=np.ones((count, 16), np.float32),
            density_maps=is_plant[None].astype(np.float32),
        )


def run_step(step, path):
    record = get_image_record(path)
    image = open_raster(path)
    if step == "stub_count":
        proposal = propose_in_blocks(StubCounter(), image, crop_boxes(image, record.read_annotation().objects))
        return {"count": int((proposal.scores >= proposal.threshold).sum())}
    image.read_overview()
    if step == "open":
        return {}
    durations = []
    for origin in np.random.default_rng(0).integers(0, VIEW_SIZE.max(), (20, 2)).tolist():
        start_time = time.perf_counter()
        open_raster(path).read_window((*origin, *(origin + VIEW_SIZE).tolist()))
        durations.append(time.perf_counter() - start_time)
    return {"uncached_view_ms": round(1000 * statistics.median(durations))}


def measure_process(arguments):
    """Return the JSON line that Python prints for `arguments`, its time and its peak resident memory."""
    start_time = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return {
        **{key: value for key, value in json.loads(output).items() if key in ("count", "uncached_view_ms")},
        "seconds": round(time.perf_counter() - start_time, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(usage.ru_maxrss * (1 if IS_MACOS else 1024) / 1e9, 2),
    }


def run_benchmark():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megapixels", type=float, nargs="+", default=[100, 1000], help="Each must exceed 64.")
    parser.add_argument("--object-side", type=int, default=64, help="Plant size in pixels, at most 200.")
    parser.add_argument("--data-fraction", type=float, default=1, help="The rest of the mosaic is nodata.")
    parser.add_argument("--stub", action="store_true", help="Count with a color threshold in place of the model.")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        print(json.dumps(run_step(arguments.step[0], Path(arguments.step[1]))))
        return
    for megapixels in arguments.megapixels:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["MASKCOUNT_CACHE_DIRECTORY"] = str(Path(directory, ".cache"))
            path = Path(directory, "field.tif")
            actual_megapixels, plant_count = write_mosaic(path, megapixels, arguments)
            commands = {step: [__file__, "--step", step, path] for step in ("open", "reopen_and_pan")}
            if arguments.stub:
                commands["stub_count"] = [__file__, "--step", "stub_count", path]
            else:
                commands["count"] = ["-m", "maskcount", "count", path, "--json", "--device", arguments.device]
            for step, command in commands.items():
                row = {"megapixels": round(actual_megapixels), "plants": plant_count, "step": step}
                print(json.dumps(row | measure_process(command)), flush=True)


if __name__ == "__main__":
    run_benchmark()
