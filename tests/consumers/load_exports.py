"""Loads exports with the programs that users load them with, and writes every image and object that these see.

Usage: load_exports.py DIRECTORY, where DIRECTORY has the exports `yolo`, `coco` and `cvat`. The result is its
`loaded.json`: per reader, the `path`, `split` and `objects` of each image. An object is [label, x1, y1, x2, y2].
"""

import json
import os
import sys
from pathlib import Path


def load_with_ultralytics(directory):
    from ultralytics.data import utils
    from ultralytics.data.dataset import YOLODataset
    from ultralytics.utils.ops import xywhn2xyxy

    utils.check_font = lambda *arguments: None  # It downloads a font for plots.
    data = utils.check_det_dataset(str(directory / "data.yaml"), autodownload=False)
    for split in ("train", "val", "test"):
        for item in YOLODataset(data[split], data=data, augment=False).labels:
            boxes = xywhn2xyxy(item["bboxes"], *item["shape"][::-1]).tolist()
            labels = [data["names"][int(number)] for number in item["cls"].ravel()]
            yield item["im_file"], split, [[label, *box] for label, box in zip(labels, boxes, strict=True)]


def load_with_datumaro(directory, format_name):
    import datumaro

    dataset = datumaro.Dataset.import_from(str(directory), format_name)
    categories = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        assert item.media.data.shape[:2] == item.media.size
        rows = [[categories[shape.label].name, *shape.points[:2], *shape.points[-2:]] for shape in item.annotations]
        yield item.media.path, item.subset, rows


def load_with_pycocotools(directory):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    for split in ("train", "val", "test"):
        dataset = COCO(directory / "annotations" / f"instances_{split}.json")
        detections = [
            {key: annotation[key] for key in ("image_id", "category_id", "bbox")} | {"score": 1}
            for annotation in dataset.anns.values()
        ]
        evaluation = COCOeval(dataset, dataset.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        assert evaluation.stats[0] > 0.999
        for image_id, image in dataset.imgs.items():
            rows = [
                [dataset.cats[annotation["category_id"]]["name"], x, y, x + width, y + height]
                for annotation in dataset.imgToAnns[image_id]
                for x, y, width, height in [annotation["bbox"]]
            ]
            yield str(directory / "images" / image["file_name"]), split, rows


def refuse_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError(f"a reader tried to use the network: {event}")


def load_exports(directory):
    (directory / "settings").mkdir(exist_ok=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(directory / "settings"))
    sys.addaudithook(refuse_network_access)
    readers = {
        "ultralytics": load_with_ultralytics(directory / "yolo"),
        "datumaro-cvat": load_with_datumaro(directory / "cvat", "cvat"),
        "datumaro-coco": load_with_datumaro(directory / "coco", "coco_instances"),
        "pycocotools": load_with_pycocotools(directory / "coco"),
    }
    loaded = {
        name: [{"path": path, "split": split, "objects": objects} for path, split, objects in images]
        for name, images in readers.items()
    }
    (directory / "loaded.json").write_text(json.dumps(loaded, default=float))


if __name__ == "__main__":
    load_exports(Path(sys.argv[1]))
