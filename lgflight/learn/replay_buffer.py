"""The replay buffer, for a vector environment with next-step autoreset."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgflight.core.array_types import Bools, Floats, Ints, Struct
from lgflight.core.jit import kernel

# Checkpoints store these records as raw bytes: never reorder or resize the fields.
_STEP_DTYPE = np.dtype(
    [
        ("reward", np.float32),
        ("terminated", bool),
        ("done", bool),  # terminated or truncated
        ("collided", bool),
        ("is_transition", bool),  # False for an autoreset step
        ("excluded", bool),  # from sampling
    ]
)
# After this many consecutive rejections an excluded step is accepted, as there may be no other.
_MAX_REJECTIONS = 1000


class Batch(NamedTuple):
    """B sampled n-step transitions."""

    observations: Tensor  # (B, observation_size)
    actions: Tensor  # (B, action_size)
    returns: Tensor  # (B,) discounted sum of the rewards of up to n steps
    next_observations: Tensor  # (B, observation_size) after those steps
    discounts: Tensor  # (B,) factor on the value of the next observation; 0 after a termination
    collision_labels: Tensor  # (B,) 1 if a collision occurs within the horizon, otherwise 0

    @classmethod
    def concatenate(cls, batches: Iterable[Batch]) -> Batch:
        first, *rest = batches
        return cls(*map(torch.cat, zip(first, *rest, strict=True))) if rest else first

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device) for tensor in self))


class ReplayBuffer:
    """A ring buffer with one row per vector step. Each observation is stored once, in float16.

    An autoreset step keeps its row, which holds the final observation of the previous episode and
    is never sampled. So the row after a transition always holds its true next observation.
    """

    def __init__(
        self, capacity: int, env_count: int, observation_size: int, action_size: int
    ) -> None:
        """`capacity` is in transitions, over all environments."""
        shape = (capacity // env_count, env_count)
        self.observations = torch.zeros((*shape, observation_size), dtype=torch.float16)
        self._actions = torch.zeros((*shape, action_size))
        self.steps = np.zeros(shape, _STEP_DTYPE)
        self.rows_added = 0  # including those that have been overwritten

    def add(
        self,
        observations: Floats,
        actions: Floats,
        rewards: Floats,
        *,
        terminated: Bools,
        truncated: Bools,
        collided: Bools,
    ) -> None:
        """Store one vector step. `observations` are those from before the step."""
        row = self.rows_added % len(self.steps)
        self.observations[row] = torch.from_numpy(observations)
        self._actions[row] = torch.from_numpy(actions)
        steps = self.steps[row]
        steps["is_transition"] = ~self.steps[row - 1]["done"]
        steps["excluded"] = False
        steps["reward"] = rewards
        steps["collided"] = collided
        steps["terminated"] = terminated
        steps["done"] = terminated | truncated
        self.rows_added += 1

    def truncate_episodes(self, final_observations: Floats) -> None:
        """End the current episode of every environment, as a time limit would."""
        if not self.rows_added:
            return
        self.steps[(self.rows_added - 1) % len(self.steps)]["done"] = True
        env_count = len(final_observations)
        all_false = np.zeros(env_count, bool)
        self.add(
            final_observations,
            actions=np.zeros(self._actions.shape[1:]),
            rewards=np.zeros(env_count),
            terminated=all_false,
            truncated=all_false,
            collided=all_false,
        )

    def sample(
        self,
        rng: np.random.Generator,
        batch_size: int,
        return_steps: int,
        discount: float,
        horizon_steps: int,
    ) -> Batch:
        """Sample transitions uniformly, with replacement.

        Each spans up to `return_steps` steps and is labelled by collisions within `horizon_steps`.
        """
        lookahead_steps = max(return_steps, horizon_steps)
        first_row, last_row = self._oldest_row, self.rows_added - 1 - lookahead_steps
        if last_row < first_row:
            raise ValueError(
                f"the replay buffer has {self.rows_added - first_row} rows, "
                f"but a transition needs {lookahead_steps + 1}"
            )
        flat_indices, outcomes = _sample_transitions(
            rng, self.steps, first_row, last_row, batch_size, return_steps, discount, horizon_steps
        )
        indices = torch.from_numpy(flat_indices)
        observations = self.observations.flatten(0, 1).index_select(0, indices).float()
        actions = self._actions.flatten(0, 1).index_select(0, indices[:batch_size])
        returns, discounts, collision_labels = torch.from_numpy(outcomes)
        return Batch(
            observations[:batch_size],
            actions,
            returns,
            observations[batch_size:],
            discounts,
            collision_labels,
        )

    def get_last_episode_index(self, env_index: int) -> tuple[Ints, int]:
        """Return a (rows, env_index) index of the episode that has just ended, in time order.

        Rows that have been overwritten are left out.
        """
        length = _count_last_episode_steps(self.steps[:, env_index], self.rows_added)
        return np.arange(self.rows_added - length, self.rows_added) % len(self.steps), env_index

    def sample_triplets(self, rng: np.random.Generator, max_count: int) -> Tensor:
        """Sample triplets of consecutive observations of one episode, without replacement.

        Returns shape (3, N, observation_size), where N <= `max_count`.
        """
        rows = np.arange(self._oldest_row, self.rows_added - 1)
        is_transition = self.steps["is_transition"][rows % len(self.steps)]
        candidates = np.argwhere(is_transition[:-1] & is_transition[1:])
        start_indices, env_indices = rng.permutation(candidates)[:max_count].T
        triplet_rows = (rows[start_indices] + np.arange(3)[:, None]) % len(self.steps)
        return self.observations[triplet_rows, env_indices]

    def arrays(self) -> dict[str, Struct]:
        """Return views of the rows in use. To restore, set `rows_added` and write into them."""
        return {
            "observations": self.observations.numpy()[: self.rows_added],
            "actions": self._actions.numpy()[: self.rows_added],
            "steps": self.steps[: self.rows_added],
        }

    @property
    def _oldest_row(self) -> int:
        return max(self.rows_added - len(self.steps), 0)


@kernel
def _count_last_episode_steps(steps: Struct, rows_added: int) -> int:
    max_length = min(rows_added, len(steps))
    length = 0
    while length < max_length and steps[(rows_added - 1 - length) % len(steps)].is_transition:
        length += 1
    return length


@kernel
def _sample_transitions(
    rng: np.random.Generator,
    steps: Struct,
    first_row: int,
    last_row: int,
    batch_size: int,
    return_steps: int,
    discount: float,
    horizon_steps: int,
) -> tuple[Ints, Floats]:
    """Sample transitions that start in rows `first_row` to `last_row`, by rejection.

    Returns the (2 B,) flat indices of the observations followed by the next observations, and the
    (3, B) returns, discounts and collision labels.
    """
    row_count, env_count = steps.shape
    indices = np.empty(2 * batch_size, np.int64)
    outcomes = np.zeros((3, batch_size), np.float32)
    returns, discounts, collision_labels = outcomes[0], outcomes[1], outcomes[2]
    sample_index = attempt_count = 0
    while sample_index < batch_size:
        row = first_row + int(rng.random() * (last_row - first_row + 1))
        env_index = int(rng.random() * env_count)
        first_step = steps[row % row_count, env_index]
        attempt_count += 1
        if not first_step.is_transition:
            continue
        if first_step.excluded and attempt_count < _MAX_REJECTIONS:
            continue
        attempt_count = 0

        cumulative_discount = 1.0
        for offset in range(max(return_steps, horizon_steps)):
            step = steps[(row + offset) % row_count, env_index]
            if offset < return_steps:
                returns[sample_index] += cumulative_discount * step.reward
                cumulative_discount *= 0.0 if step.terminated else discount
                next_row = (row + offset + 1) % row_count
                indices[batch_size + sample_index] = next_row * env_count + env_index
            if offset < horizon_steps and step.collided:
                collision_labels[sample_index] = 1.0
            if step.done:
                break
        indices[sample_index] = row % row_count * env_count + env_index
        discounts[sample_index] = cumulative_discount
        sample_index += 1
    return indices, outcomes
