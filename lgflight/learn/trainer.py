"""The off-policy training loop: collect transitions and update the learner."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from loky import cpu_count  # unlike os.cpu_count, it respects a container's CPU quota
from pydantic import Field
from torch import Tensor

from lgflight.core.array_types import Floats, Struct
from lgflight.core.errors import LgflightError
from lgflight.core.schema import NonNegative, PositiveFraction, Schema
from lgflight.learn.dqn import DQN, DQNSettings
from lgflight.learn.experience import LoopSettings
from lgflight.learn.extensions.abr import AbrRewardShaper, AbrSettings, ClusterDiagnostics
from lgflight.learn.extensions.factory import make_trainer_extensions
from lgflight.learn.learner import Learner, SpaceSpec
from lgflight.learn.replay_buffer import Batch
from lgflight.learn.rollout import EnvStepResult, EpisodeResult, RolloutCollector
from lgflight.learn.sac import SAC, SACSettings
from lgflight.learn.stored_names import prefix_keys
from lgflight.learn.td3 import TD3, TD3Settings

# Per layer. With less work per thread, the dispatch overhead exceeds the gain.
_MIN_MULTIPLICATIONS_PER_THREAD = 2**20
_AUXILIARY_KEY = "rehearsal"  # of the auxiliary environment's collector, in a checkpoint

AlgorithmSettings = TD3Settings | SACSettings | DQNSettings


class FineTuningSettings(Schema):
    """Settings for a run that starts from a trained actor."""

    # Critic warm-up: updates with the actor frozen, since untrained critics would degrade it.
    head_start_updates: Annotated[int, Field(ge=0)] = 4000
    rate_share: PositiveFraction = 0.25  # learning rate scale of the actor and of LifeGuard
    # Weight of the penalty on deviating from the initial actor, so that the actor changes only
    # where the critics' gradient is strong.
    anchor_weight: NonNegative = 2.5
    # Fraction of each batch from the auxiliary environment. The few transitions of a slow
    # environment alone would cause catastrophic forgetting.
    rehearsal_share: Annotated[float, Field(ge=0, lt=1)] = 0.75


class Trainer:
    def __init__(
        self,
        env: VectorEnv[Floats, Floats, Any],
        loop: LoopSettings,
        settings: AlgorithmSettings,
        seed: int,
        *,
        backward: AbrSettings | None = None,
        fine_tuning: FineTuningSettings | None = None,
        auxiliary_env: VectorEnv[Floats, Floats, Any] | None = None,
        device: str = "cpu",
        core_count: int | None = None,
    ) -> None:
        """Build the learner that the type of `settings` selects.

        `env` must meet the requirements of `RolloutCollector`. `backward` configures the ABR
        extension. `auxiliary_env` is a fast surrogate of a slow `env`, for fine-tuning.
        `core_count` applies if `loop.threads` is 0, and defaults to all cores.
        """
        thread_count = loop.threads or core_count or cpu_count()
        layer_multiplications = loop.batch * max(settings.hidden, default=1) ** 2
        useful_thread_count = layer_multiplications // _MIN_MULTIPLICATIONS_PER_THREAD
        torch.set_num_threads(max(min(thread_count - 1, useful_thread_count), 1))
        self._env_executor = ThreadPoolExecutor(1, "simulator")
        # The executor steps the environments during the update; the lazy `map` does so after it.
        self._map_env_steps: Callable[..., Iterator[EnvStepResult]] = (
            self._env_executor.map if thread_count > 1 else map
        )

        self._device = torch.device(device)
        self._loop = loop
        self._fine_tuning = fine_tuning or FineTuningSettings(
            head_start_updates=0, rate_share=1.0, anchor_weight=0.0
        )
        env_seed, loop_seed, torch_seed = map(int, np.random.SeedSequence(seed).generate_state(3))
        self._rng = np.random.default_rng(loop_seed)
        self._torch_rng = torch.Generator().manual_seed(torch_seed)
        self._collector = RolloutCollector(env, loop, env_seed)
        self._auxiliary_collector = (
            RolloutCollector(auxiliary_env, loop, env_seed + 1) if auxiliary_env else None
        )

        observation_size = self._collector.observation_size
        spaces = SpaceSpec(
            observation_size,
            self._collector.action_size,
            env.frame_size if hasattr(env, "frame_size") else observation_size,
            getattr(env, "symmetry", None),
            getattr(env, "image_shape", None),
        )
        self.learner = _make_learner(
            settings, spaces, self._torch_rng, self._fine_tuning.anchor_weight
        )
        self.learner.move_to(self._device)
        self._extensions = make_trainer_extensions(backward, spaces, torch_seed)
        self._metrics: dict[str, list[float]] = defaultdict(list)

    @property
    def steps(self) -> int:
        """The number of steps collected from `env`, summed over its environments."""
        return self._collector.steps

    @property
    def is_actor_updated(self) -> bool:
        return int(self.learner.update_count) > self._fine_tuning.head_start_updates

    @property
    def _is_critic_warm_up(self) -> bool:
        return int(self.learner.update_count) < self._fine_tuning.head_start_updates

    @property
    def _largest_collector(self) -> RolloutCollector:
        return self._auxiliary_collector or self._collector

    def step(self) -> None:
        """Step the environments once, and concurrently update the learner on stored transitions.

        If an extension has pending work, run a few seconds of that instead.
        """
        largest = self._largest_collector
        for extension in self._extensions.values():
            if extension.run_pending_work(largest.replay, largest.steps):
                return

        batch_fractions = self._get_batch_fractions()
        actions = {
            collector: collector.select_actions(self._compute_actions, self._rng)
            for collector in batch_fractions
        }
        step_results = self._map_env_steps(RolloutCollector.step_env, actions, actions.values())
        self._update_learner(batch_fractions)
        for collector, step_result in zip(actions, step_results, strict=True):
            for episode in collector.store_transitions(actions[collector], step_result, self._rng):
                for extension in self._extensions.values():
                    extension.handle_episode_end(episode, collector.replay)
                if collector is self._collector:
                    self._record_episode(episode)

    def pop_mean_metrics(self) -> dict[str, float]:
        """Return the mean losses and episode results since the previous call."""
        means = {name: float(np.mean(values)) for name, values in self._metrics.items()}
        self._metrics.clear()
        return means

    def compute_cluster_diagnostics(self) -> ClusterDiagnostics:
        """Return the diagnostics of ABR's clusters, which are empty if ABR is disabled."""
        for extension in self._extensions.values():
            if isinstance(extension, AbrRewardShaper):
                return extension.compute_cluster_diagnostics(self._largest_collector.replay)
        return ClusterDiagnostics({}, [])

    def get_counters(self) -> dict[str, Any]:
        """Return the JSON-serialisable state. With `arrays`, it resumes a run bit-exactly."""
        auxiliary = self._auxiliary_collector
        return self._collector.get_counters() | {
            "rng": self._rng.bit_generator.state,
            "torch_rng": self._torch_rng.get_state().numpy().tobytes().hex(),
            _AUXILIARY_KEY: auxiliary.get_counters() if auxiliary else None,
        }

    def arrays(self) -> dict[str, Struct]:
        """Return the state arrays by checkpoint key: views, or copies of tensors on a GPU."""
        arrays = self._collector.arrays()
        for name, module in {"learner": self.learner, **self._extensions}.items():
            for key, tensor in module.state_dict(prefix=f"{name}.").items():
                arrays[key] = tensor.numpy(force=True)
        if self._auxiliary_collector:
            arrays |= prefix_keys(_AUXILIARY_KEY, self._auxiliary_collector.arrays())
        return arrays

    def restore(
        self, counters: dict[str, Any], fill_arrays: Callable[[dict[str, Struct]], None]
    ) -> None:
        """Restore a saved state. `fill_arrays` writes the saved values into the given arrays."""
        self._collector.restore_counters(counters)
        if self._auxiliary_collector:
            self._auxiliary_collector.restore_counters(counters[_AUXILIARY_KEY])
        self._rng.bit_generator.state = counters["rng"]
        self._torch_rng.set_state(torch.tensor(list(bytes.fromhex(counters["torch_rng"]))).byte())
        arrays = self.arrays()
        fill_arrays(arrays)
        # The arrays of tensors on a GPU are copies, so write them back.
        for key, tensor in self.learner.state_dict(prefix="learner.").items():
            tensor.copy_(torch.from_numpy(arrays[key]))

    def truncate_episodes(self) -> None:
        """End the current episodes. Call after `restore` if the state of `env` was not restored."""
        self._collector.truncate_episodes()

    def close(self) -> None:
        self._env_executor.shutdown()

    def _get_batch_fractions(self) -> dict[RolloutCollector, float]:
        """Return the active collectors, each with the fraction of a batch that it supplies."""
        if not self._auxiliary_collector:
            return {self._collector: 1.0}
        if self._is_critic_warm_up:
            return {self._auxiliary_collector: 1.0}
        fraction = self._fine_tuning.rehearsal_share
        return {self._collector: 1 - fraction, self._auxiliary_collector: fraction}

    def _compute_actions(self, observations: Tensor) -> Tensor:
        return self.learner.act(observations.to(self._device)).cpu()

    def _update_learner(self, batch_fractions: dict[RolloutCollector, float]) -> None:
        loop, settings = self._loop, self.learner.settings
        return_steps, horizon_steps = settings.return_steps, settings.lifeguard.horizon_steps
        min_rows = max(return_steps, horizon_steps) + 1
        for collector in batch_fractions:
            if collector.steps < loop.warm_up_steps or collector.replay.rows_added < min_rows:
                return

        for _ in range(loop.updates_per_step):
            batch = Batch.concatenate(
                collector.replay.sample(
                    self._rng,
                    round(fraction * loop.batch),
                    return_steps,
                    settings.discount,
                    horizon_steps,
                )
                for collector, fraction in batch_fractions.items()
            ).to(self._device)
            actor_rate_scale = 0.0 if self._is_critic_warm_up else self._fine_tuning.rate_share
            for name, loss in self.learner.update(batch, actor_rate_scale).items():
                if not math.isfinite(loss_value := loss.item()):
                    raise LgflightError(
                        f"training diverged at step {self.steps:,}: the {name} loss is "
                        f"{loss_value}; lower the learning rates"
                    )
                self._metrics[f"loss/{name}"].append(loss_value)

    def _record_episode(self, episode: EpisodeResult) -> None:
        self._metrics["episode/return"].append(episode.episode_return)
        self._metrics["episode/success"].append(episode.is_success)
        self._metrics["episode/collision"].append(episode.collided)
        self.learner.record_episode_return(episode.episode_return)


def _make_learner(
    settings: AlgorithmSettings, spaces: SpaceSpec, rng: torch.Generator, anchor_weight: float
) -> Learner:
    if isinstance(settings, DQNSettings):
        return DQN(settings, spaces, rng)
    if isinstance(settings, SACSettings):
        return SAC(settings, spaces, rng, anchor_weight)
    return TD3(settings, spaces, rng, anchor_weight)
