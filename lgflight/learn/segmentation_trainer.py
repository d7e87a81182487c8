"""Supervised training of a segmenter with a per-pixel cross-entropy loss."""

from copy import deepcopy
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from lgflight.core.array_types import Pixels
from lgflight.core.errors import LgflightError
from lgflight.core.schema import PositiveFraction, Schema
from lgflight.learn.adam import Adam
from lgflight.learn.networks import has_bfloat16
from lgflight.learn.onnx_io import export_onnx, load_onnx_weights
from lgflight.learn.polyak import compute_averaging_rate, polyak_update
from lgflight.learn.segmentation_models import make_resnet_segmenter, make_small_segmenter
from lgflight.learn.stored_names import pin_stored_names
from lgflight.policy.onnx_network import OnnxNetwork

_WARM_UP_UPDATES = 50  # length of the linear learning rate warm-up


class SegmenterSettings(Schema):
    kind: Literal["small", "resnet", "shipped"] = "small"  # "shipped" is not trained further
    pretrained: str = "microsoft/resnet-50"  # model name or directory, for kind = "resnet"
    batch: Annotated[int, Field(ge=2, le=1024)] = 16  # batch size
    learning_rate: PositiveFraction = 4e-3
    # The learning rate decays as 1 / (1 + updates / rates_halve_after).
    rates_halve_after: Annotated[int, Field(ge=1)] = 3000
    averaging_rate: PositiveFraction = 0.002  # Polyak rate of the exported EMA network
    policy_steps: Annotated[int, Field(ge=1, le=1000)] = 3  # vector steps per segmenter update


class SegmenterLearner(nn.Module):
    """A segmenter, its exponential moving average (EMA) and its optimiser."""

    def __init__(
        self, settings: SegmenterSettings, image_size: tuple[int, int], class_count: int, seed: int
    ) -> None:
        """`image_size` is (columns, rows)."""
        super().__init__()
        pin_stored_names(self)
        self._settings = settings
        self._image_size = image_size
        with torch.random.fork_rng(devices=()):
            torch.manual_seed(seed)
            self.network = (
                make_resnet_segmenter(settings.pretrained, class_count)
                if settings.kind == "resnet"
                else make_small_segmenter(image_size, class_count)
            ).train()
        self.ema_network = deepcopy(self.network).eval().requires_grad_(False)
        self.optimiser = Adam(self.network)

    @property
    def update_count(self) -> int:
        return int(self.optimiser.step_count)

    @property
    def _device(self) -> torch.device:
        return self.optimiser.step_count.device

    def train_step(self, images: Pixels, labels: Pixels, rate_scale: float = 1.0) -> float:
        """Take one gradient step and return the loss before it.

        `images` is (B, rows, columns, 3) and `labels` is (B, rows, columns). Labels of
        `class_count` or more are ignored. `rate_scale` multiplies the learning rate.
        """
        settings, device = self._settings, self._device
        update_count = self.update_count + 1
        uses_bfloat16 = device.type == "cpu" and has_bfloat16()
        with torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16):
            logits = self.network.compute_logits(torch.from_numpy(images).to(device))
        class_count = logits.shape[1]
        targets = torch.from_numpy(labels).to(device).long().clamp(max=class_count)
        loss = functional.cross_entropy(logits.float(), targets, ignore_index=class_count)
        if not loss.isfinite():
            raise LgflightError(
                f"segmenter training diverged at update {update_count:,}; "
                f"lower segmenter.learning_rate from {settings.learning_rate:g}"
            )

        warm_up_scale = update_count / _WARM_UP_UPDATES
        decay_scale = 1 / (1 + update_count / settings.rates_halve_after)
        rate_scale *= min(warm_up_scale, decay_scale)
        self.optimiser.step(loss, settings.learning_rate * rate_scale)
        averaging_rate = compute_averaging_rate(settings.averaging_rate, update_count)
        polyak_update(self.ema_network, self.network, averaging_rate)
        return loss.item()

    def export(self) -> OnnxNetwork:
        """Export the EMA network, which maps (B, rows, columns, 3) uint8 images to labels."""
        columns, rows = self._image_size
        example_input = torch.zeros((1, rows, columns, 3), dtype=torch.uint8, device=self._device)
        return export_onnx(self.ema_network, example_input)

    def load_weights(self, exported: OnnxNetwork) -> None:
        for network in (self.network, self.ema_network):
            load_onnx_weights(network, exported)
