"""Semantic classes, image sizes, resizing and metrics for the forward camera's segmentation."""

from enum import IntEnum

import numpy as np
from PIL import Image

from lgflight.core.array_types import Ints, Pixels

# Columns and rows. Images are resized to these without preserving their aspect ratio.
SEGMENTATION_SIZE = 128, 96  # of a segmenter's input and output
THUMBNAIL_SIZE = 32, 24  # of the input of the paper's network


class SemanticClass(IntEnum):
    SKY = 0
    PILLAR = 1  # also a wall across the corridor
    GRASS = 2
    WALL = 3  # a side wall, with the road shoulder at its base
    ROAD = 4


PALETTE = np.array(  # RGB, by class
    [(135, 190, 235), (220, 60, 50), (80, 170, 70), (240, 190, 60), (90, 90, 100)], np.uint8
)


def resize_area(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize an RGB image to `size`, which is (columns, rows), by area averaging."""
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))


def resize_nearest(labels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize a label image to `size`, which is (columns, rows), by nearest-neighbour sampling."""
    return np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))


def compute_confusion_matrix(true_labels: Pixels, predicted_labels: Pixels) -> Ints:
    """Count pixels by true class (rows) and predicted class (columns).

    Ignores the pixels whose true label is not a `SemanticClass`.
    """
    class_count = len(SemanticClass)
    labelled_mask = true_labels < class_count
    flat_indices = true_labels[labelled_mask] * class_count + predicted_labels[labelled_mask]
    return np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, class_count)


def compute_segmentation_metrics(confusion_matrix: Ints) -> dict[str, float]:
    """Return `pixel_accuracy`, and the IoU of each class that occurs as `overlap_CLASS`."""
    intersections = confusion_matrix.diagonal()
    unions = confusion_matrix.sum(axis=0) + confusion_matrix.sum(axis=1) - intersections
    ratios = {"pixel_accuracy": (intersections.sum(), confusion_matrix.sum())}
    for label in SemanticClass:
        ratios[f"overlap_{label.name.lower()}"] = intersections[label], unions[label]
    return {
        name: round(float(numerator / denominator), 4)
        for name, (numerator, denominator) in ratios.items()
        if denominator
    }
