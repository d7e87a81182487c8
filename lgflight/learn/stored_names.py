"""The spellings under which tensors are stored in checkpoints and ONNX files.

torch derives tensor keys from `nn.Module` attribute names. To rename an attribute without breaking
existing files, map the new name to the stored one in `_STORED_NAMES`.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from torch import Tensor, nn

from lgflight.core.array_types import Struct

# Attribute name -> stored name. An entry applies to every component of a dotted key, in any class.
_STORED_NAMES = {
    # Learner
    "update_count": "updates",
    # ActorCritic
    "ema_actor": "average_actor",
    "reference_actor": "anchor",
    # DQN
    "q_network": "values",
    "target_q_network": "target_values",
    "ema_q_network": "average_values",
    # ConvQNetwork
    "conv_layers": "looking",
    "dense_layers": "deciding",
    # Adam
    "first_moments": "means",
    "second_moments": "squares",
    "step_count": "steps",
    # EnsembleMLP
    "mirror_signs": "signs",
    # LinearLifeGuard
    "sample_count": "samples",
    # Segmenter and its small encoder
    "channel_reductions": "narrowings",
    "position_embedding": "places",
    # SegmenterLearner
    "ema_network": "average",
    # Fork
    "dynamics_model": "system",
    "dynamics_optimiser": "system_optimiser",
    "dynamics_loss": "system_error",
    "reward_model": "reward",
    # AbrRewardShaper
    "cosine_clusterer": "one_shot",
    "seen_return_levels": "stacks",
    # CosineClusterer and Psae
    "prototypes": "examples",
    "cluster_count": "count",
    "centroids": "centres",
    "inertias": "errors",
}


def pin_stored_names(module: nn.Module) -> None:
    """Make `state_dict` and `load_state_dict` of `module` use the stored names, at every depth.

    The ONNX exporter takes its weight names from `state_dict`, so this pins those too.
    """
    module.register_state_dict_post_hook(_rename_to_stored_keys)
    module.register_load_state_dict_pre_hook(_rename_to_attribute_keys)


def prefix_keys(prefix: str, arrays: Mapping[str, Struct]) -> dict[str, Struct]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def _get_stored_key(attribute_key: str) -> str:
    return ".".join(_STORED_NAMES.get(name, name) for name in attribute_key.split("."))


def _rename_to_stored_keys(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    # Unchanged keys are reinserted too, which preserves the order.
    for key in [key for key in state if key.startswith(prefix)]:
        state[prefix + _get_stored_key(key.removeprefix(prefix))] = state.pop(key)


def _rename_to_attribute_keys(
    module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    for attribute_key, _tensor in chain(module.named_parameters(), module.named_buffers()):
        if (stored_key := prefix + _get_stored_key(attribute_key)) in state:
            state[prefix + attribute_key] = state.pop(stored_key)
