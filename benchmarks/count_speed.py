"""Times counting, stage by stage, beside the least that the published MaskCount method must compute.

The baseline is a ResNet-50 over every 512 px tile (stride 448) plus CLIP ViT-B/16 at 224 px per tile, in eager mode
on the same device. Its weights are random, which does not change its speed.

    python benchmarks/count_speed.py [--device cuda] [--cases hard small_image]
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import Objects
from maskcount.inference.count_settings import read_count_settings
from maskcount.inference.counter import Counter
from maskcount.inference.pipeline import Pipeline
from maskcount.inference.tiling import crop_with_padding, resize_pixels
from maskcount.training.synthetic.demo import generate_berry_bush

# Name: image size and object side.
CASES = {
    "small_image": ((640, 480), 32),
    "orchard": ((640, 640), 18),
    "1mp": ((1200, 840), 32),
    "12mp_large_objects": ((4000, 3000), 100),
    "hard": ((4000, 3000), 32),
    "120mp": ((12650, 9490), 32),
}


def write_case(directory, name, seed=1):
    """Write a mosaic of generated bushes with three exemplars, and return its record and a fourth box."""
    (width, height), side = CASES[name]
    pixels, objects = generate_berry_bush(seed)
    scale = side / 32
    pixels = resize_pixels(pixels, (round(pixels.shape[1] * scale), round(pixels.shape[0] * scale)))
    pixels = np.tile(pixels, (math.ceil(height / pixels.shape[0]), math.ceil(width / pixels.shape[1]), 1))
    Image.fromarray(pixels[:height, :width]).save(directory / f"{name}.jpg", quality=90)
    boxes = objects.boxes * scale
    boxes = boxes[(boxes[:, 2:] < (width, height)).all(1)]
    boxes = boxes[np.argsort(np.abs(boxes[:, 2:] - boxes[:, :2] - side).sum(1))[:4]]
    record = get_image_record(directory / f"{name}.jpg")
    record.write_annotation(Annotation((width, height), Objects.from_boxes(boxes[:3], "berry")))
    return record, Objects.from_boxes(boxes, "berry")


def count_images(counter, records):
    """Count each image from its own boxes, without the disk cache of proposals."""
    settings = read_count_settings(records[0].image_path, model_path=counter.model_path, use_learning=False)
    return Pipeline(settings, lambda: counter, use_cache=False).count_all(records)


def measure_seconds(function, device):
    synchronize = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    result = function()
    synchronize()
    return time.perf_counter() - start, result


@torch.no_grad()
def time_baseline(record, device, dtype, repeat_count):
    resnet = timm.create_model("resnet50", features_only=True).eval().to(device, dtype)
    clip = timm.create_model("vit_base_patch16_clip_224", num_classes=0).eval().to(device, dtype)
    batch_size = 16 if device.type == "cuda" else 1

    def run_tiles(tiles):
        images = torch.from_numpy(np.stack(tiles)).to(device).permute(0, 3, 1, 2).to(dtype) / 255
        resnet(images)
        clip.forward_features(F.interpolate(images, 224, mode="bilinear"))

    def run_file():
        pixels = record.read_pixels()
        origins = [(x - 32, y - 32) for y in range(0, len(pixels), 448) for x in range(0, pixels.shape[1], 448)]
        for start in range(0, len(origins), batch_size):
            run_tiles([crop_with_padding(pixels, origin, (512, 512)) for origin in origins[start : start + batch_size]])

    run_file() if device.type == "cuda" else run_tiles([np.zeros((512, 512, 3), np.uint8)])
    return median(measure_seconds(run_file, device)[0] for _ in range(repeat_count))


def time_stages(counter, record):
    """Return the seconds of one file in the backbone and the head, and in total."""
    seconds, originals = defaultdict(float), []
    stages = {
        "backbone": (counter.encoder, "_encode_pixels"),
        "head": (counter.network.head, "forward"),
    }
    for stage, (owner, name) in stages.items():
        function = getattr(owner, name)

        def run_timed(*arguments, stage=stage, function=function):
            elapsed, result = measure_seconds(lambda: function(*arguments), counter.device)
            seconds[stage] += elapsed
            return result

        setattr(owner, name, run_timed)
        originals.append((owner, name))
    counter.encoder.cache.clear()
    total, [result] = measure_seconds(lambda: list(count_images(counter, [record])), counter.device)
    for owner, name in originals:
        delattr(owner, name)
    return {"total": total, **seconds, "decoding_and_other": total - sum(seconds.values())}, result.count


def time_interaction(counter, record, boxes):
    """Return the seconds from the first box to the first points, and from a further box to its update."""
    pixels, key, times = record.read_pixels(), object(), []
    counter.encoder.cache.clear()
    start = time.perf_counter()
    counter.propose(
        pixels, crop_boxes(pixels, boxes[:1]), key=key, on_progress=lambda _: times.append(time.perf_counter())
    )
    first_points = (times or [time.perf_counter()])[0] - start
    counter.propose(pixels, crop_boxes(pixels, boxes[:3]), key=key)
    update = measure_seconds(lambda: counter.propose(pixels, crop_boxes(pixels, boxes), key=key), counter.device)[0]
    return {"first_points": first_points, "further_exemplar": update}


def time_process(record, arguments):
    """Return the seconds and the peak resident memory of `maskcount count` as a whole process."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "maskcount", "count", str(record.image_path), "--device", arguments.device]
    command += ["--model", str(arguments.model)] if arguments.model else []
    environment = os.environ | {"MASKCOUNT_CACHE_DIRECTORY": str(record.image_path.with_suffix(".cache"))}
    start = time.perf_counter()
    kibibytes = int(subprocess.check_output([sys.executable, "-c", script, *command], env=environment))
    return {"process": time.perf_counter() - start, "process_peak_gb": kibibytes * 1024 / 1e9}


def check_cuda(counter, record, model_path, count):
    """Measure throughput, agreement with the CPU, and a run limited to 4 GB of GPU memory."""
    seconds, _ = measure_seconds(lambda: sum(1 for _ in count_images(counter, [record] * 100)), counter.device)
    [cpu_result] = count_images(Counter(model_path, "cpu"), [record])
    counter.encoder.cache.clear()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(3.5e9 / torch.cuda.get_device_properties(0).total_memory)
    [limited_result] = count_images(counter, [record])
    torch.cuda.set_per_process_memory_fraction(1.0)
    return {
        "files_per_second": 100 / seconds,
        "cpu_count": cpu_result.count,
        "relative_difference_from_cpu": abs(count - cpu_result.count) / cpu_result.count,
        "count_in_4_gb": limited_result.count,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[name for name in CASES if name != "120mp"])
    parser.add_argument("--no-process", action="store_true", help="skip the timing of the whole process")
    arguments = parser.parse_args()
    counter = Counter(arguments.model, arguments.device)
    is_cuda = counter.device.type == "cuda"
    with tempfile.TemporaryDirectory() as directory:
        list(count_images(counter, [write_case(Path(directory), "small_image")[0]]))
        for name in arguments.cases:
            record, boxes = write_case(Path(directory), name)
            row = {"case": name, "device": torch.cuda.get_device_name() if is_cuda else "cpu"}
            if name != "120mp":
                repeat_count = 5 if is_cuda or math.prod(CASES[name][0]) < 2e6 else 1
                runs = sorted(
                    (time_stages(counter, record) for _ in range(repeat_count)), key=lambda run: run[0]["total"]
                )
                stages, row["count"] = runs[repeat_count // 2]
                row |= stages | {"baseline": time_baseline(record, counter.device, torch.float32, repeat_count)}
                row["speedup"] = row["baseline"] / row["total"]
                if is_cuda:
                    row["baseline_half"] = time_baseline(record, counter.device, torch.float16, repeat_count)
                row |= time_interaction(counter, record, boxes)
            if is_cuda and name == "hard":
                row |= check_cuda(counter, record, arguments.model, row["count"])
            if not arguments.no_process:
                row |= time_process(record, arguments)
            print(json.dumps({key: round(v, 3) if isinstance(v, float) else v for key, v in row.items()}), flush=True)


if __name__ == "__main__":
    main()
