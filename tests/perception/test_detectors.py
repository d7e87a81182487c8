import json
import math
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from lgflight.core.errors import LgflightError
from lgflight.perception.vision.fiducial_detector import generate_marker_image
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.runtime.detector_factory import load_detector
from lgflight.sensors.io.images import read_frames
from tests.support.helpers import require_shared_path, run_cli, run_cli_json


def render_marker(family, marker_id, column, row):
    """Return a white 640 by 480 image with a marker centred on (column, row)."""
    image = np.full((480, 640, 3), 255, np.uint8)
    marker = generate_marker_image(family, marker_id).repeat(8, 0).repeat(8, 1)
    top, left = row - len(marker) // 2, column - len(marker) // 2
    image[top : top + len(marker), left : left + len(marker)] = marker[..., None]
    return image


def read_sample_image(filename):
    (frame,) = read_frames(require_shared_path(f"samples/images/{filename}"))
    return frame.pixels


@pytest.mark.parametrize(
    ("detector_name", "family"),
    [("DICT_4X4_50", "4x4_50"), ("tag36h11", "apriltag_36h11"), (None, "6x6_1000")],
)
def test_marker_is_detected_with_its_family_id_and_centre(detector_name, family):
    (detection,) = load_detector(detector_name, Wanted())(render_marker(family, 7, 200, 300))
    assert detection.label == family
    assert detection.marker == 7
    assert detection[:2] == pytest.approx((199.5, 299.5))


def test_marker_is_detected_in_a_real_image():
    (result,) = run_cli_json("observe", require_shared_path("samples/images/aruco_403.jpg"))
    (detection,) = result["detections"]
    assert detection["marker"] == 403
    assert detection["pixel"] == [620.75, 514.25]
    assert result["target"] == 0


@pytest.mark.parametrize("filename", ["cars.jpg", "person.png"])
def test_real_image_without_markers_gives_no_detection(filename):
    assert load_detector(None, Wanted())(read_sample_image(filename)) == ()


def test_observe_tracks_the_selected_target_through_a_video(tmp_path):
    video_path = tmp_path / "video.AVI"
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (640, 480))
    distractor_image = render_marker("4x4_50", 1, 320, 240)
    for frame_index in range(20):
        target_image = render_marker("4x4_50", 1, 100 + 5 * frame_index, 100)
        writer.write(np.minimum(target_image, distractor_image))
    writer.release()
    results = run_cli_json("observe", video_path, "--pixel", "90,110", "--out", tmp_path)
    columns = [result["detections"][result["target"]]["pixel"][0] for result in results]
    assert columns == pytest.approx(np.arange(100, 200, 5), abs=1.5)
    assert cv2.imread(str(tmp_path / "video.png")).shape == (480, 640, 3)


@pytest.mark.parametrize("filename", ["a.jpg", "a.mp4"])
def test_corrupt_image_or_video_exits_1_with_one_line_error(tmp_path, filename):
    (tmp_path / filename).write_bytes(b"not an image")
    process = run_cli("observe", tmp_path / filename)
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "damaged" in process.stderr


def write_constant_model(directory, output):
    """Write a two-class model with a 320 by 320 input and a constant output; return its path."""
    input_info = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [1, 3, 320, 320])
    output_info = helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, None)
    tensor = numpy_helper.from_array(np.float32(output)[None])
    node = helper.make_node("Constant", [], ["output0"], value=tensor)
    graph = helper.make_graph([node], "constant", [input_info], [output_info])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {"names": str({0: "person", 1: "car"})})
    path = directory / "model.onnx"
    onnx.save(model, path)
    return str(path)


@pytest.mark.parametrize(
    "output",
    [
        np.transpose([(100, 50, 20, 10, 0, 0.9), (101, 50, 20, 10, 0, 0.8), (9, 9, 5, 5, 0.2, 0)]),
        [(100, 50, 20, 10, 1, 0, 0.9), (101, 50, 20, 10, 1, 0, 0.8), (9, 9, 5, 5, 0.2, 1, 0)],
        [(90, 45, 110, 55, 0.9, 1), (0, 0, 5, 5, 0.1, 0)],
    ],
    ids=["v8", "v5", "v10"],
)
def test_each_yolo_output_layout_is_decoded(tmp_path, output):
    detector = load_detector(write_constant_model(tmp_path, output), Wanted(label="Car"))
    (detection,) = detector(np.zeros((480, 640, 3), np.uint8))
    assert detection[:4] == pytest.approx((199.5, 99.5, 40, 20))
    assert detection.label == "car"


def test_file_that_is_not_a_model_is_rejected(tmp_path):
    (tmp_path / "text.onnx").write_text("hello")
    with pytest.raises(LgflightError, match="not a YOLO or DETR"):
        load_detector(str(tmp_path / "text.onnx"), Wanted())


def test_unknown_output_layout_is_rejected(tmp_path):
    with pytest.raises(LgflightError, match=r"shape \(3, 3\) matches no YOLO layout for 2 class"):
        load_detector(write_constant_model(tmp_path, np.zeros((3, 3))), Wanted())


def test_unknown_class_is_rejected_with_a_suggestion(tmp_path):
    with pytest.raises(LgflightError, match="mean 'person'"):
        load_detector(write_constant_model(tmp_path, np.zeros((6, 9))), Wanted("persn"))


def test_unknown_marker_family_is_rejected():
    with pytest.raises(LgflightError, match="not a family"):
        load_detector("4x5", Wanted())


def make_resnet_key_mapping():
    """Map timm's ResNet weight names to those of transformers' own, which needs no torchvision."""
    source = r"backbone\.(?:conv_encoder\.)?model\."
    target = "backbone.model."
    mapping = {}
    for module, timm_module, shortcut_index in (
        ("convolution", "conv", 0),
        ("normalization", "bn", 1),
    ):
        mapping[rf"{source}{timm_module}1\."] = f"{target}embedder.embedder.{module}."
        for stage in range(4):
            source_block = rf"{source}layer{stage + 1}\.(\d+)\."
            target_block = rf"{target}encoder.stages.{stage}.layers.\1."
            shortcut_pattern = rf"{source_block}downsample\.{shortcut_index}\."
            mapping[shortcut_pattern] = f"{target_block}shortcut.{module}."
            for layer in range(3):
                layer_pattern = rf"{source_block}{timm_module}{layer + 1}\."
                mapping[layer_pattern] = f"{target_block}layer.{layer}.{module}."
    return mapping


@pytest.fixture(scope="module")
def detr_detector(tmp_path_factory):
    """Export facebook/detr-resnet-50 in the Hugging Face Hub's directory layout, and load it."""
    import torch
    from huggingface_hub import snapshot_download
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    try:
        snapshot_directory = snapshot_download(
            "facebook/detr-resnet-50", allow_patterns=["*.json", "*.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"the model hub is unreachable: {error}")
    class_names = json.loads((Path(snapshot_directory) / "config.json").read_text())["id2label"]
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), id2label=class_names)
    model, loading_info = DetrForObjectDetection.from_pretrained(
        snapshot_directory,
        config=config,
        key_mapping=make_resnet_key_mapping(),
        output_loading_info=True,
    )
    assert not loading_info["missing_keys"]
    directory = tmp_path_factory.mktemp("detr")
    (directory / "config.json").write_text(json.dumps({"id2label": class_names}))
    model_path = directory / "onnx" / "model.onnx"
    model_path.parent.mkdir()
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 480, 640),),
        model_path,
        dynamo=False,
        input_names=["pixel_values"],
        output_names=["logits", "pred_boxes"],
    )
    return load_detector(str(model_path), Wanted())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("filename", "label", "expected_corners"),
    [
        ("cars.jpg", "car", [(815, 410, 943, 493), (1052, 405, 1270, 506)]),
        ("person.png", "person", [(0, 63, 333, 512)]),
    ],
)
def test_pretrained_detr_detects_objects_in_real_images(request, filename, label, expected_corners):
    pixels = read_sample_image(filename)  # skips before the slow export if the sample is missing
    detections = request.getfixturevalue("detr_detector")(pixels)
    boxes = [detection[:4] for detection in detections if detection.label == label]
    for left, top, right, bottom in expected_corners:
        expected_box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        assert min(math.dist(box, expected_box) for box in boxes) < 0.1 * (right - left)
