"""Trains the segmenter on a thread of its own, while the policy trains on the calling thread."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from lgflight.core.array_types import Pixels, Struct
from lgflight.learn.segmentation_trainer import SegmenterLearner, SegmenterSettings
from lgflight.learn.trainer import FineTuningSettings
from lgflight.perception.vision.segmentation import (
    SEGMENTATION_SIZE,
    SemanticClass,
    compute_confusion_matrix,
    compute_segmentation_metrics,
)
from lgflight.policy.bundle import Bundle, get_shipped_bundle_path, load_bundle
from lgflight.policy.onnx_network import OnnxNetwork
from lgflight.tasks.corridor.config import NAME, make_forward_camera
from lgflight.tasks.corridor.dataset import read_dataset
from lgflight.tasks.corridor.rendering.camera import DatasetGenerator
from lgflight.tasks.training_spec import TrainingOptions
from lgflight.tasks.validation import VALIDATION_SEED, Scores
from lgflight.vehicle.config import Vehicle

_MAX_VALIDATION_IMAGE_COUNT = 200
_VALIDATION_STRIDE = 10  # every tenth image of a user's dataset is held out


class _Dataset(NamedTuple):
    images: Pixels  # (N, rows, columns, 3)
    labels: Pixels  # (N, rows, columns)


class SegmentationWorker:
    """Learns from rendered images, from the dataset `options.images`, or from both.

    A pretrained segmenter, whether shipped or from `origin`, is updated only if there is a dataset.
    """

    def __init__(
        self,
        settings: SegmenterSettings,
        fine_tuning: FineTuningSettings,
        vehicle: Vehicle,
        options: TrainingOptions,
        origin: Bundle | None,
        device: str,
        thread_count: int,
    ) -> None:
        is_pretrained = options.is_fine_tuning or settings.kind == "shipped"
        self.is_trainable = bool(options.images) or not is_pretrained
        self.step_interval = settings.policy_steps
        self._seed = options.seed
        self._batch_size = settings.batch
        self._generator = DatasetGenerator(make_forward_camera(vehicle))
        self._training_set: _Dataset | None = None
        self._rendered_count = settings.batch  # rendered images per batch
        self._learning_rate_scale = 1.0
        if options.images:
            dataset = _Dataset(*read_dataset(options.images))
            self._training_set, self._validation_set = _split_dataset(dataset)
            self._rendered_count = 0
            if is_pretrained:
                self._rendered_count = int(settings.batch * fine_tuning.rehearsal_share)
                self._learning_rate_scale = fine_tuning.rate_share
        else:
            rng = np.random.default_rng(VALIDATION_SEED)
            self._validation_set = self._render_samples(rng, _MAX_VALIDATION_IMAGE_COUNT)

        self._learner = SegmenterLearner(
            settings, SEGMENTATION_SIZE, len(SemanticClass), options.seed
        )
        if is_pretrained and not options.is_fine_tuning:
            origin = load_bundle(get_shipped_bundle_path(NAME))
        if origin and origin.segmenter:
            self._learner.load_weights(origin.segmenter)
        self._learner.to(device)
        self._executor = ThreadPoolExecutor(1, "segmenter", torch.set_num_threads, (thread_count,))
        self._pending_update: Future[float] | None = None
        self._exported_network: OnnxNetwork | None = None
        self._batch_count = 0  # submitted, including the pending one
        self._losses: list[float] = []

    @property
    def image_count(self) -> int:
        return self._batch_count * self._batch_size

    def step(self) -> None:
        """Prepare a batch while the previous update runs, then submit it."""
        batch = self._sample_batch(np.random.default_rng((self._seed, self._batch_count)))
        self._wait_for_update()
        self._pending_update = self._executor.submit(
            self._learner.train_step, *batch, self._learning_rate_scale
        )
        self._batch_count += 1
        self._exported_network = None

    def pop_losses(self) -> list[float]:
        """Return the losses of the updates that finished since the previous call."""
        losses, self._losses = self._losses, []
        return losses

    def validate(self) -> Scores:
        network, (images, labels) = self.export_network(), self._validation_set
        predictions = np.concatenate([network(image[None]) for image in images])
        metrics = compute_segmentation_metrics(compute_confusion_matrix(labels, predictions))
        return {"pixel_accuracy": metrics["pixel_accuracy"]}

    def export_network(self) -> OnnxNetwork:
        self._wait_for_update()
        self._exported_network = self._exported_network or self._learner.export()
        return self._exported_network

    def get_arrays(self) -> dict[str, Struct]:
        self._wait_for_update()
        return {key: tensor.numpy(force=True) for key, tensor in self._learner.state_dict().items()}

    def restore(self, arrays: dict[str, Struct]) -> None:
        self._learner.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
        self._batch_count = self._learner.update_count
        self._exported_network = None

    def close(self) -> None:
        self._executor.shutdown()

    def _wait_for_update(self) -> None:
        if update := self._pending_update:
            self._pending_update = None
            self._losses.append(update.result())

    def _render_samples(self, rng: np.random.Generator, count: int) -> _Dataset:
        return _Dataset(*self._generator.generate_samples(rng, count))

    def _sample_batch(self, rng: np.random.Generator) -> _Dataset:
        parts = [self._render_samples(rng, self._rendered_count)] if self._rendered_count else []
        if self._training_set:
            sample_count = self._batch_size - self._rendered_count
            indices = rng.integers(len(self._training_set.images), size=sample_count)
            images, labels = (array[indices] for array in self._training_set)
            images[::2], labels[::2] = images[::2, :, ::-1], labels[::2, :, ::-1]  # flip half
            parts.append(_Dataset(images, labels))
        return _Dataset(*map(np.concatenate, zip(*parts, strict=True)))


def _split_dataset(dataset: _Dataset) -> tuple[_Dataset, _Dataset]:
    """Return the training set and the validation set. A single image is in both."""
    images, labels = dataset
    indices = np.arange(len(images))
    validation_indices = indices[::_VALIDATION_STRIDE][:_MAX_VALIDATION_IMAGE_COUNT]
    training_indices = np.delete(indices, validation_indices) if len(images) > 1 else indices
    return (
        _Dataset(images[training_indices], labels[training_indices]),
        _Dataset(images[validation_indices], labels[validation_indices]),
    )
