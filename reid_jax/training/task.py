"""A task: what the training loop needs of one kind of run."""

import abc
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from reid_jax.arrays import Tree
from reid_jax.data.samplers import Sampler
from reid_jax.runtime import parallel
from reid_jax.utils.prefetch import prefetched

type State = Any
"""A named tuple of arrays, whose field `model` has the network's variables."""


class StepSettings(NamedTuple):
    """The numbers that a step takes as arguments, so that changing them compiles nothing.

    Attributes:
        share_of_average: Under weight averaging, how much this step's weights count in the average.
    """

    seed: Any
    step: Any
    learning_rate: Any
    share_of_average: Any

    def key(self) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.key(self.seed), self.step)


def step_settings(seed: int, step: int, learning_rate: float, share_of_average: float = 1.0) -> StepSettings:
    return StepSettings(np.int32(seed), np.int32(step), np.float32(learning_rate), np.float32(share_of_average))


class Task(abc.ABC):
    has_epoch_hook = False

    def __init__(self, sampler: Sampler, batch_size: int, seed: int, devices: parallel.Devices) -> None:
        self.sampler = sampler
        self.steps_per_epoch = sampler.steps_per_epoch
        self.batch_size = batch_size
        self.seed = seed
        self.devices = devices

    @abc.abstractmethod
    def new_state(self, given: Tree) -> State:
        """The state at step 0: random but for the variables `given`. It can be traced."""

    @abc.abstractmethod
    def read(self, rows: np.ndarray) -> Tree:
        """The batch of these training images, on the host."""

    @abc.abstractmethod
    def step(self, state: State, batch: Tree, step: int) -> tuple[State, Mapping[str, Array]]:
        """The next state, and scalar metrics that include "loss"."""

    def augment_on_host(self, batch: Tree, step: int) -> Tree:
        """Any random changes to this process's share of a batch that the device does not make."""
        return batch

    def prepare_epoch(self, state: State, step: int) -> State:
        """With `has_epoch_hook`, this comes before each epoch, and before a run resumes within one."""
        return state

    def batches(self, start: int, stop: int) -> Generator[Tree, None, None]:
        """This process's share of these steps' batches, prefetched to its devices."""

        def on_devices(numbered: tuple[int, np.ndarray]) -> Tree:
            step, rows = numbered
            return self.devices.split(self.augment_on_host(self.read(self.devices.own_share(rows)), step))

        return prefetched(on_devices, enumerate(self.sampler.batches(self.seed, start, stop), start), workers=2)
