"""Input limits. Input past a limit is refused before it is decoded or processed."""

MAX_IMAGE_PIXELS = 300_000_000
MAX_IMAGE_FILE_BYTES = 2 * 1024**3
MAX_ANNOTATION_FILE_BYTES = 256 * 1024**2
MAX_DATASET_FILE_BYTES = 1024**3
MAX_SHAPE_COUNT = 200_000
MAX_COORDINATE = 1e7

# Exemplar side = sqrt(width * height), in image pixels.
MIN_EXEMPLAR_SIDE = 3.0
MAX_EXEMPLAR_ASPECT_RATIO = 50.0
MAX_EXEMPLARS_PER_LABEL = 20
