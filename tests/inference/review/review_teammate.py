"""One member of a team: `python review_teammate.py DIRECTORY NAME ROUND_COUNT`."""

import sys
from dataclasses import replace
from pathlib import Path

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.locks import ImageLock
from maskcount.annotation.model import Comment
from maskcount.annotation.project import update_project


def add_comment(record, name):
    with ImageLock(record, name).hold(timeout_seconds=60):
        annotation = record.read_annotation()
        record.write_annotation(replace(annotation, comments=(*annotation.comments, Comment((1, 1), "x", name, ""))))


def add_label(directory, label):
    update_project(directory, lambda project: replace(project, labels=(*project.labels, label)))


if __name__ == "__main__":
    directory, name = Path(sys.argv[1]), sys.argv[2]
    records = find_image_records(directory)
    print("ready", flush=True)
    sys.stdin.readline()
    for index in range(int(sys.argv[3])):
        for record in records:
            add_comment(record, name)
        add_label(directory, f"{name} {index}")
