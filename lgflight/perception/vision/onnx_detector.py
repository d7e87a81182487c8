"""Runs an ONNX object detector that has the output layout of an Ultralytics YOLO or a DETR."""

import ast
import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lgflight.core.array_types import Floats, Ints, Pixels
from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.files import check_file, read_text
from lgflight.core.records import Detection

with require_extra("models"):
    import cv2
    import onnxruntime

CONFIG_FILENAME = "config.json"
PREPROCESSOR_FILENAME = "preprocessor_config.json"
MAX_MODEL_SIZE_MB = 2000
_MAX_CONFIG_SIZE_MB = 10

_MIN_SCORE = 0.5
_NMS_IOU_THRESHOLD = 0.6

# For a model with a dynamic input shape: the longer side, and what both sides are multiples of.
_DYNAMIC_INPUT_SIZE_PX = 640
_STRIDE_PX = 32

_YOLO_PADDING_VALUE = 114
_MAX_END_TO_END_BOXES = 1000  # from a YOLO that selects its own boxes, as v10 does
_DETR_OUTPUT_NAMES = ["logits", "pred_boxes"]
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class _Predictions(NamedTuple):
    """A model's boxes, before score thresholding and non-maximum suppression."""

    boxes_px: Floats  # (N, 4) centre column, centre row, width and height
    scores: Floats  # (N,)
    class_ids: Ints  # (N,)

    @classmethod
    def from_class_scores(cls, boxes_px: Floats, class_scores: Floats) -> Self:
        """Select the best class of each box from the (N, class count) `class_scores`."""
        return cls(boxes_px, class_scores.max(axis=1), class_scores.argmax(axis=1))


class OnnxDetector:
    def __init__(self, path: Path) -> None:
        check_file(path, MAX_MODEL_SIZE_MB)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Spinning worker threads would take CPU time from the control loop.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            self._input = self._session.get_inputs()[0]
            output_names = {output.name for output in self._session.get_outputs()}
            self._is_detr = output_names.issuperset(_DETR_OUTPUT_NAMES)
            self._preprocessor_config = _read_sidecar_config(path, PREPROCESSOR_FILENAME)
            self._class_names = self._read_class_names(path)
            self.labels = tuple(self._class_names.values())
            self(np.zeros((64, 64, 3), np.uint8))  # checks the output layout
        except LgflightError:
            raise
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            raise LgflightError(f"{path}: not a YOLO or DETR detector: {error}") from None

    def __call__(self, pixels: Pixels) -> tuple[Detection, ...]:
        predictions = self._run_detr(pixels) if self._is_detr else self._run_yolo(pixels)
        boxes_px, scores, class_ids = predictions
        valid_mask = (scores >= _MIN_SCORE) & np.isfinite(boxes_px).all(axis=1)
        boxes_px = boxes_px[valid_mask]
        scores = scores[valid_mask]
        class_ids = class_ids[valid_mask]
        top_left_boxes_px = np.hstack((boxes_px[:, :2] - boxes_px[:, 2:] / 2, boxes_px[:, 2:]))
        selected_indices = cv2.dnn.NMSBoxesBatched(
            top_left_boxes_px.tolist(), scores.tolist(), class_ids.tolist(), 0.0, _NMS_IOU_THRESHOLD
        )
        return tuple(
            self._make_detection(boxes_px[index], scores[index], class_ids[index])
            for index in selected_indices
        )

    def _make_detection(self, box_px: Floats, score: float, class_id: int) -> Detection:
        column, row, width, height = box_px.tolist()
        label = self._class_names.get(int(class_id), str(class_id))
        return Detection(column - 0.5, row - 0.5, width, height, label, score=float(score))

    def _read_class_names(self, path: Path) -> dict[int, str]:
        if metadata := self._session.get_modelmeta().custom_metadata_map.get("names"):
            names = ast.literal_eval(metadata)
        else:
            names = _read_sidecar_config(path, CONFIG_FILENAME).get("id2label", {})
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        class_names = {int(class_id): str(name) for class_id, name in pairs}
        if not class_names:
            raise ValueError(
                f"no class names in its 'names' metadata or in 'id2label' of a {CONFIG_FILENAME} "
                "in its directory"
            )
        return class_names

    def _compute_input_size(self, pixels: Pixels) -> tuple[int, int]:
        """Return the width and height of the model's input for this image."""
        _, _, height, width = self._input.shape
        if isinstance(width, int) and isinstance(height, int):
            return width, height
        configured_size = self._preprocessor_config.get("size")
        if isinstance(configured_size, dict) and "width" in configured_size:
            return configured_size["width"], configured_size["height"]
        scaled_shape = np.array(pixels.shape[:2]) * _DYNAMIC_INPUT_SIZE_PX / max(pixels.shape)
        height, width = (np.ceil(scaled_shape / _STRIDE_PX) * _STRIDE_PX).astype(int).tolist()
        return width, height

    def _run_model(self, image: Floats, output_names: list[str] | None) -> list[Floats]:
        """Return the outputs for one (rows, columns, 3) image, without their batch axis."""
        dtype = np.float16 if "float16" in self._input.type else np.float32
        inputs = {self._input.name: image.transpose(2, 0, 1)[None].astype(dtype)}
        for mask_input in self._session.get_inputs()[1:]:  # DETR's mask of unpadded pixels
            sizes = zip(mask_input.shape, (1, *image.shape[:2]), strict=True)
            shape = [fixed if isinstance(fixed, int) else dynamic for fixed, dynamic in sizes]
            inputs[mask_input.name] = np.ones(shape, np.int64)
        return [output[0].astype(float) for output in self._session.run(output_names, inputs)]

    def _run_detr(self, pixels: Pixels) -> _Predictions:
        config = self._preprocessor_config
        size = self._compute_input_size(pixels)
        image = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) / 255
        if config.get("do_normalize", True):
            image -= config.get("image_mean", _IMAGENET_MEAN)
            image /= config.get("image_std", _IMAGENET_STD)
        logits, relative_boxes = self._run_model(image, _DETR_OUTPUT_NAMES)
        if logits.shape[1] == len(self._class_names):  # RT-DETR: sigmoid, with no background class
            class_scores = (1 + np.tanh(logits / 2)) / 2
        else:  # softmax, with the background class last
            exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
            class_scores = (exponentials / exponentials.sum(axis=1, keepdims=True))[:, :-1]
        boxes_px = relative_boxes * np.tile(pixels.shape[1::-1], 2)
        return _Predictions.from_class_scores(boxes_px, class_scores)

    def _run_yolo(self, pixels: Pixels) -> _Predictions:
        width, height = self._compute_input_size(pixels)
        scale = min(width / pixels.shape[1], height / pixels.shape[0])
        resized = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        padded = np.full((height, width, 3), _YOLO_PADDING_VALUE, np.uint8)
        padded[: len(resized), : resized.shape[1]] = resized
        (output,) = self._run_model(padded / 255, None)
        class_count = len(self._class_names)
        if len(output) == 4 + class_count:  # v8 and 11: one column per box
            return _Predictions.from_class_scores(output[:4].T / scale, output[4:].T)
        if output.shape[1] == 6 and len(output) <= _MAX_END_TO_END_BOXES:  # corners, score, class
            top_left, bottom_right = output[:, :2] / scale, output[:, 2:4] / scale
            boxes_px = np.hstack(((top_left + bottom_right) / 2, bottom_right - top_left))
            return _Predictions(boxes_px, output[:, 4], output[:, 5].astype(int))
        if output.shape[1] == 5 + class_count:  # v5: one row per box, with its objectness
            class_scores = output[:, 4:5] * output[:, 5:]
            return _Predictions.from_class_scores(output[:, :4] / scale, class_scores)
        raise ValueError(
            f"output shape {output.shape} matches no YOLO layout for {class_count} class names"
        )


def _read_sidecar_config(model_path: Path, filename: str) -> dict[str, Any]:
    """Read a JSON file from the model's directory, or return {} if there is none.

    For a model in a directory named `onnx`, as on the Hugging Face Hub, also search the parent.
    """
    directories = [model_path.parent]
    if model_path.parent.name == "onnx":
        directories.append(model_path.parent.parent)
    for directory in directories:
        if (directory / filename).is_file():
            return json.loads(read_text(directory / filename, _MAX_CONFIG_SIZE_MB))
    return {}
