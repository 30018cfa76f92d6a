"""Re-identification as a task for the loop."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from reid_jax.arrays import Inputs, Tree
from reid_jax.data.auto_augment import auto_augmented
from reid_jax.data.labels import UNKNOWN, Labels, camera_numbers
from reid_jax.data.mixture import MixtureInputs
from reid_jax.data.samplers import Sampler, SubsetSampler
from reid_jax.errors import ReidError, unknown
from reid_jax.inference.model import Model
from reid_jax.models.network import Architecture, Preprocessing
from reid_jax.runtime import parallel
from reid_jax.training.components import build_sampler, build_step
from reid_jax.training.method import EpochChanges, EpochStart, Method
from reid_jax.training.run_data import RunData
from reid_jax.training.schedule import Schedule
from reid_jax.training.step import Batch, TrainState
from reid_jax.training.task import Task, step_settings
from reid_jax.training.terms import Metrics, require_same_shapes

HOOK_STREAM, AUGMENT_STREAM = 1, 2  # These keep their random numbers apart from the sampler's.


def sampler_of(config: ConfigDict, method: Method, labels: Labels) -> Sampler:
    sampler = method.sampler(labels) if method.sampler else build_sampler(config, labels)
    steps = config.sampler.steps_per_epoch
    return SubsetSampler(sampler, np.arange(len(labels.row)), steps) if steps else sampler


class ReidTask(Task):
    def __init__(
        self,
        config: ConfigDict,
        data: RunData,
        method: Method,
        sampler: Sampler,
        architecture: Architecture,
        preprocessing: Preprocessing,
        devices: parallel.Devices,
    ) -> None:
        self._labels = data.mixture.labels
        super().__init__(sampler, config.batch_size, config.seed, devices)
        self.has_epoch_hook = method.before_epoch is not None
        self._config = config
        self._method = method
        self._label_table = self._labels.as_table()
        self._inputs = MixtureInputs(data.mixture, {"pixels": preprocessing.resize, **data.sources})
        self._schedule = Schedule(config.optimizer.learning_rate, config.epochs, **config.schedule)
        self._cameras = (
            camera_numbers(data.mixture.camera_keys(), architecture.cameras) if architecture.cameras else None
        )
        self._train_step = build_step(config, method, architecture, preprocessing)
        self._cached_mapped_step = functools.cache(self._mapped_step)

    def new_state(self, given: Tree) -> TrainState:
        random = self._train_step.network.initialise(self.seed)
        variables = {collection: modules | given.get(collection, {}) for collection, modules in random.items()}
        state = self._train_step.new_state(variables, self.seed)
        if self._config.optimizer.average_from_epoch:
            state = state._replace(unaveraged=variables)
        if self.has_epoch_hook:
            state = state._replace(identities=jnp.asarray(self._labels.identity))
        return state

    def read(self, rows: np.ndarray) -> Batch:
        return Batch(self._read_inputs(rows), self._label_table[rows])

    def _read_inputs(self, rows: np.ndarray) -> Inputs:
        inputs = self._inputs.read(rows)
        return inputs if self._cameras is None else inputs | {"camera": self._cameras[rows]}

    def augment_on_host(self, batch: Batch, step: int) -> Batch:
        if not (probability := self._config.augment.auto_augment):
            return batch
        places = self.devices.own_share(np.arange(self.batch_size)).tolist()
        seeds = [(self.seed, step, AUGMENT_STREAM, place) for place in places]
        return batch._replace(
            inputs=batch.inputs | {"pixels": auto_augmented(batch.inputs["pixels"], probability, seeds)}
        )

    def step(self, state: TrainState, batch: Batch, step: int) -> tuple[TrainState, Metrics]:
        epoch = step / self.steps_per_epoch
        first_averaged_step = (self._config.optimizer.average_from_epoch - 1) * self.steps_per_epoch
        steps_averaged = max(step - first_averaged_step + 1, 1)
        settings = step_settings(self.seed, step, self._schedule(epoch), share_of_average=1 / steps_averaged)
        return self.mapped_step_for(epoch)(state, batch, settings)

    def mapped_step_for(self, epoch: float) -> Any:
        """The step over all devices. It is compiled anew when the backbone thaws, and when a term joins."""
        terms = tuple(name for name, term in self._method.terms.items() if epoch >= term.first_epoch)
        return self._cached_mapped_step(terms, frozen=epoch < self._config.optimizer.freeze_backbone_epochs)

    def _mapped_step(self, terms: tuple[str, ...], frozen: bool) -> Any:
        step = dataclasses.replace(
            self._train_step, terms={name: self._method.terms[name] for name in terms}, frozen=frozen
        )
        return self.devices.map_step(step, step.network.compiler_options)

    def prepare_epoch(self, state: TrainState, step: int) -> TrainState:
        epoch, steps_done = divmod(step, self.steps_per_epoch)
        if not steps_done:  # Within an epoch, the checkpoint already holds what the hook did.
            state = self._run_hook(state, epoch)
        labels = self._labels._replace(identity=parallel.to_host(state.identities))
        self._label_table = labels.as_table()
        in_use = np.flatnonzero(labels.identity != UNKNOWN)
        sampler = sampler_of(self._config, self._method, Labels.from_table(self._label_table[in_use]))
        self.sampler = SubsetSampler(sampler, in_use, self.steps_per_epoch)
        return state

    def _run_hook(self, state: TrainState, epoch: int) -> TrainState:
        assert self._method.before_epoch
        start = EpochStart(
            epoch,
            labels=self._labels._replace(identity=parallel.to_host(state.identities)),
            states={name: parallel.to_host(term.state) for name, term in state.terms.items()},
            embed=functools.partial(self._embed_training_set, state.live_variables),
            rng=np.random.default_rng([self.seed, epoch, HOOK_STREAM]),
        )
        changes = self._method.before_epoch(start)
        if not isinstance(changes, EpochChanges):
            raise ReidError("The epoch hook must return a reid_jax.methods.EpochChanges.")

        terms = dict(state.terms)
        for name, new in changes.states.items():
            if name not in terms:
                raise unknown("term in the epoch hook's states:", name, terms)
            require_same_shapes(new, terms[name].state, f"The epoch hook's state for '{name}'")
            terms[name] = terms[name]._replace(state=self._on_devices(new))
        if changes.identities is not None:
            state = state._replace(identities=self._on_devices(self._checked(changes.identities)))
        return state._replace(terms=terms)

    def _on_devices(self, tree: Tree) -> Tree:
        """Processes must agree even if their hooks did not. And the step must not donate an array that a hook keeps."""
        return self.devices.replicate(parallel.as_on_leader(tree))

    def _checked(self, identities: Int[np.ndarray, "N"]) -> Int[np.ndarray, "N"]:
        """JAX raises no error for an index that is out of range."""
        identities, count = np.asarray(identities), len(self._labels.row)
        if identities.shape != (count,) or identities.dtype.kind not in "iu" or identities.min() < UNKNOWN:
            raise ReidError(f"The epoch hook's identities must be {count:,} whole numbers from -1, one for each image.")
        if identities.max() == UNKNOWN:
            raise ReidError("The epoch hook has left out every training image.")
        if identities.max() >= self._method.class_limit:
            raise ReidError(
                f"The epoch hook has made {identities.max() + 1:,} classes, and the losses have room for "
                f"{self._method.class_limit:,}. Make fewer, or switch off the losses that have a weight for each class."
            )
        is_relabelled = (identities != UNKNOWN) & (identities != self._labels.identity)
        if self._method.needs_true_identities and is_relabelled.any():
            raise ReidError(
                "The epoch hook changes identities, and another part of the method relies on the true ones."
            )
        return identities.astype(np.int32)

    def _embed_training_set(self, variables: Tree) -> Float[np.ndarray, "N D"]:
        network = self._train_step.network
        model = Model(
            dataclasses.replace(network.architecture, flip=False),  # As the losses see embeddings.
            network.preprocessing,
            parallel.to_host(variables),
            precision=self._config.precision,
            device_count=len(self.devices.local),
        )
        return model.embed_rows(self._read_inputs, len(self._labels.row))
