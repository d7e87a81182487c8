"""Camera models, detectors, target tracking and segmentation."""
