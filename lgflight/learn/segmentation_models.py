"""Semantic segmentation networks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgflight.core.errors import LgflightError, require_extra
from lgflight.learn.stored_names import pin_stored_names

# Statistics of ImageNet's 8-bit pixel values, which pretrained weights expect.
_PIXEL_MEAN = 115.0
_PIXEL_STD = 58.0

# Channels of each feature map, from the highest resolution to the lowest.
_SMALL_CHANNELS = (16, 32, 48, 96)
_RESNET_DECODER_CHANNELS = (16, 32, 48, 64, 96)
_CONTEXT_CHANNELS = 16  # at the small encoder's fully connected layer


class Segmenter(nn.Module):
    """An encoder and a feature pyramid decoder with additive skip connections."""

    def __init__(
        self,
        encoder: nn.Module,
        encoder_channels: Sequence[int],
        decoder_channels: Sequence[int],
        class_count: int,
    ) -> None:
        """`encoder` returns feature maps at 1/2, 1/4, ... of the image size.

        `encoder_channels` and `decoder_channels` have one entry per feature map, in that order.
        """
        super().__init__()
        pin_stored_names(self)
        self.encoder = encoder
        self.skips = nn.ModuleList(
            nn.Identity()
            if in_channels == out_channels
            else _make_conv_block(in_channels, out_channels, kernel_size=1)
            for in_channels, out_channels in zip(encoder_channels, decoder_channels, strict=True)
        )
        self.channel_reductions = nn.ModuleList(
            nn.Conv2d(coarse_channels, fine_channels, 1)
            for fine_channels, coarse_channels in pairwise(decoder_channels)
        )
        self.merges = nn.ModuleList(
            _make_conv_block(channels, channels) for channels in decoder_channels[:-1]
        )
        self.head = nn.Sequential(
            nn.Conv2d(decoder_channels[0], 4 * class_count, 1), nn.PixelShuffle(2)
        )

    def compute_logits(self, images: Tensor) -> Tensor:
        """Map (B, rows, columns, 3) uint8 images to (B, class_count, rows, columns) logits."""
        normalised_images = (images.float() - _PIXEL_MEAN) / _PIXEL_STD
        feature_maps = self.encoder(normalised_images.permute(0, 3, 1, 2))
        *skip_maps, features = (
            skip(feature_map) for skip, feature_map in zip(self.skips, feature_maps, strict=True)
        )
        stages = list(zip(skip_maps, self.channel_reductions, self.merges, strict=True))
        for skip_map, reduce_channels, merge in reversed(stages):
            upsampled = functional.interpolate(reduce_channels(features), scale_factor=2.0)
            features = merge(skip_map + upsampled)
        return self.head(features)

    def forward(self, images: Tensor) -> Tensor:
        """Return (B, rows, columns) uint8 class labels."""
        return self.compute_logits(images).argmax(1).byte()


def make_small_segmenter(image_size: tuple[int, int], class_count: int) -> Segmenter:
    """Build an untrained segmenter for images of `image_size`, as (columns, rows)."""
    encoder = _SmallEncoder(image_size, _SMALL_CHANNELS)
    return Segmenter(encoder, _SMALL_CHANNELS, _SMALL_CHANNELS, class_count)


def make_resnet_segmenter(name_or_path: str, class_count: int) -> Segmenter:
    """Build a segmenter on a `transformers` ResNet, given by Hugging Face name or directory."""
    encoder = _ResNetEncoder(name_or_path)
    return Segmenter(encoder, encoder.channels, _RESNET_DECODER_CHANNELS, class_count)


class _SmallEncoder(nn.Module):
    """A CNN with a position embedding and a global context block.

    Both are needed because colour carries no information about a pixel's class.
    """

    def __init__(self, image_size: tuple[int, int], channels: Sequence[int]) -> None:
        super().__init__()
        self.stem = _make_conv_block(3, channels[0], kernel_size=4, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                _make_conv_block(in_channels, out_channels, stride=2),
                _Residual(_make_conv_block(out_channels, out_channels)),
            )
            for in_channels, out_channels in pairwise(channels)
        )
        # The size of the last stage's input.
        columns, rows = (length // 2 ** (len(channels) - 1) for length in image_size)
        self.position_embedding = nn.Parameter(torch.zeros(1, channels[-2], rows, columns))
        context_size = _CONTEXT_CHANNELS * rows * columns // 4
        self.context = _Residual(
            _make_conv_block(channels[-1], channels[-1]),
            nn.Conv2d(channels[-1], _CONTEXT_CHANNELS, 1),
            nn.Flatten(),
            nn.Linear(context_size, context_size),
            nn.Unflatten(1, (_CONTEXT_CHANNELS, rows // 2, columns // 2)),
            _make_conv_block(_CONTEXT_CHANNELS, channels[-1]),
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = [self.stem(images)]
        for stage in self.stages[:-1]:
            feature_maps.append(stage(feature_maps[-1]))
        features = feature_maps[-1] + self.position_embedding.to(feature_maps[-1].dtype)
        return [*feature_maps, self.context(self.stages[-1](features))]


class _ResNetEncoder(nn.Module):
    def __init__(self, name_or_path: str) -> None:
        with require_extra("resnet"):
            from transformers import ResNetModel
            from transformers.utils import logging

        super().__init__()
        logging.set_verbosity_error()  # suppresses the warning about the unused classifier weights
        logging.disable_progress_bar()
        try:
            model = ResNetModel.from_pretrained(
                name_or_path, use_safetensors=True, dtype=torch.float32
            )
        except (OSError, ValueError) as error:
            raise LgflightError(f"cannot load the ResNet {name_or_path}: {error}") from None
        self.stem = model.embedder.embedder
        self.pool = model.embedder.pooler
        self.stages = model.encoder.stages
        self.channels = (model.config.embedding_size, *(model.config.hidden_sizes or ()))

    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = [self.stem(images)]
        features = self.pool(feature_maps[0])
        for stage in self.stages:
            features = stage(features)
            feature_maps.append(features)
        return feature_maps


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)  # type: ignore[no-untyped-call]


def _make_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    padding = (kernel_size - 1) // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )
