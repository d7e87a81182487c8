"""Inference on a network of any architecture, with ONNX Runtime."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from lgflight.core.errors import LgflightError, require_extra


@dataclass(frozen=True, slots=True)
class OnnxNetwork:
    """A serialised model with one input and one output, each with a leading batch axis."""

    model: bytes = field(repr=False)

    def __call__(self, inputs: NDArray[Any]) -> NDArray[Any]:
        session = _get_session(self.model)
        return session.run(None, {session.get_inputs()[0].name: inputs})[0]

    @property
    def input_size(self) -> int:
        """The length of the input's last axis."""
        return _get_session(self.model).get_inputs()[0].shape[-1]

    @property
    def output_size(self) -> int:
        return _get_session(self.model).get_outputs()[0].shape[-1]


@lru_cache(maxsize=4)
def _get_session(model: bytes) -> Any:
    with require_extra("models"):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a thread pool adds latency jitter on a busy computer
    options.log_severity_level = 4  # fatal errors only
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no narrower common base
        raise LgflightError(f"the policy is damaged: ONNX Runtime rejects it: {error}") from None
