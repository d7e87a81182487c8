"""Segmentation dataset directories: `images/NAME.jpg` (any format) and `labels/NAME.png`."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from lgflight.core.array_types import Pixels
from lgflight.core.errors import LgflightError
from lgflight.core.files import require_empty_directory
from lgflight.core.process_pool import parallel_map
from lgflight.perception.vision.segmentation import (
    PALETTE,
    SEGMENTATION_SIZE,
    SemanticClass,
    resize_area,
)
from lgflight.sensors.io.images import IMAGE_SUFFIXES, open_image, read_frames
from lgflight.tasks.corridor.config import make_forward_camera
from lgflight.tasks.corridor.rendering.camera import DatasetGenerator
from lgflight.vehicle.config import Vehicle

MAX_DATASET_IMAGES = 50_000
IGNORE_LABEL = 255
_IMAGE_DIRECTORY = "images"
_LABEL_DIRECTORY = "labels"
_LABEL_VALUES = np.array([*SemanticClass, IGNORE_LABEL], np.uint8)
# The two accepted colour encodings of _LABEL_VALUES, packed as 0xBBGGRR.
_WHITE = 0xFFFFFF
_PALETTE_COLORS = np.append(PALETTE @ np.array([1, 1 << 8, 1 << 16]), _WHITE)
_GRAY_COLORS = _LABEL_VALUES.astype(int) * 0x010101


def write_dataset(
    directory: Path,
    vehicle: Vehicle,
    map_count: int,
    images_per_map: int,
    seed: int,
    held_out: bool,
    on_progress: Callable[[int], None],
) -> None:
    """Render a dataset into `directory`. `on_progress` receives the number of completed maps."""
    if map_count * images_per_map > MAX_DATASET_IMAGES:
        raise LgflightError(
            f"{map_count:,} maps of {images_per_map:,} images exceed "
            f"the limit of {MAX_DATASET_IMAGES:,} images"
        )
    generator, done_count = DatasetGenerator(make_forward_camera(vehicle), held_out), 0
    require_empty_directory(directory)
    for subdirectory_name in (_IMAGE_DIRECTORY, _LABEL_DIRECTORY):
        (directory / subdirectory_name).mkdir(parents=True)

    def write_map(map_index: int) -> None:
        samples = generator.generate_samples(
            np.random.default_rng((seed, map_index)), 1, images_per_map
        )
        for index, (image, labels) in enumerate(zip(*samples, strict=True)):
            name, label_image = f"{map_index:05}-{index:03}.png", Image.fromarray(labels)
            label_image.putpalette(PALETTE.tobytes())
            Image.fromarray(image).save(
                directory / _IMAGE_DIRECTORY / name, compress_type=zlib.Z_RLE
            )
            label_image.save(directory / _LABEL_DIRECTORY / name)

    for _ in parallel_map(write_map, range(map_count), lambda: on_progress(done_count)):
        on_progress(done_count := done_count + 1)


def read_dataset(directory: Path) -> tuple[Pixels, Pixels]:
    """Return (N, 96, 128, 3) images and their (N, 96, 128) labels, sorted by name."""
    image_paths = _list_image_files(directory, _IMAGE_DIRECTORY)
    label_paths = _list_image_files(directory, _LABEL_DIRECTORY)
    for name in sorted(image_paths.keys() ^ label_paths.keys()):
        unpaired_path, other_directory = (
            (image_paths[name], _LABEL_DIRECTORY)
            if name in image_paths
            else (label_paths[name], _IMAGE_DIRECTORY)
        )
        raise LgflightError(f"{unpaired_path}: has no file of its name in {other_directory}")
    images = np.empty((len(image_paths), *SEGMENTATION_SIZE[::-1], 3), np.uint8)
    labels = np.empty(images.shape[:3], np.uint8)
    for index, name in enumerate(sorted(image_paths)):
        (frame,) = read_frames(image_paths[name])
        images[index] = resize_area(frame.pixels, SEGMENTATION_SIZE)
        labels[index] = _read_labels(label_paths[name], frame.pixels.shape[1::-1])
    return images, labels


def _list_image_files(directory: Path, subdirectory_name: str) -> dict[str, Path]:
    """Return the image files of `subdirectory_name` (in any letter case), by lowercase stem."""
    subdirectory = next(
        (path for path in directory.glob("*/") if path.name.lower() == subdirectory_name), None
    )
    if subdirectory is None:
        raise LgflightError(
            f"{directory}: must contain the directories {_IMAGE_DIRECTORY} and {_LABEL_DIRECTORY}"
        )
    files: dict[str, Path] = {}
    for path in subdirectory.iterdir():
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith("."):
            if (other := files.setdefault(path.stem.lower(), path)) is not path:
                raise LgflightError(f"{path}: has the same name as {other.name}")
            if len(files) > MAX_DATASET_IMAGES:
                raise LgflightError(
                    f"{subdirectory}: exceeds the limit of {MAX_DATASET_IMAGES:,} images"
                )
    if not files:
        raise LgflightError(f"{subdirectory}: contains no images")
    return files


def _read_labels(path: Path, image_size: tuple[int, ...]) -> Pixels:
    """Return (96, 128) labels. `image_size` is the (width, height) that the file must have."""
    with open_image(path) as image:
        if image.format == "JPEG":
            raise LgflightError(f"{path}: JPEG blurs labels; save them as PNG")
        if image.size != image_size:
            raise LgflightError(
                f"{path}: is not of the size of its image: {image.size}, expected {image_size}"
            )
        resized = image.resize(SEGMENTATION_SIZE, Image.Resampling.NEAREST)
    # An image editor may reorder a palette, so match the colours before trying the indices.
    colors = np.asarray(resized.convert("RGBX")).view("<u4")[..., 0] & _WHITE
    for encoding in (_PALETTE_COLORS, _GRAY_COLORS):
        sorted_indices = encoding.searchsorted(colors, sorter=(order := encoding.argsort())) % len(
            encoding
        )
        if np.array_equal(encoding[indices := order[sorted_indices]], colors):
            labels = _LABEL_VALUES[indices]
            break
    else:
        if not (
            resized.mode == "P" and np.isin(labels := np.asarray(resized), _LABEL_VALUES).all()
        ):
            raise LgflightError(
                f"{path}: each pixel must be a class from 0 to {max(SemanticClass)}, "
                f"{IGNORE_LABEL} for unlabelled, or the exact colour of a class"
            )
    if (labels == IGNORE_LABEL).all():
        raise LgflightError(f"{path}: labels nothing: every pixel is {IGNORE_LABEL}")
    return labels
