"""One step of re-identification training, as each device runs it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PRNGKeyArray

from reid_jax.arrays import Inputs, Tree
from reid_jax.data.augment import Augmentation
from reid_jax.data.labels import Labels
from reid_jax.data.modalities import with_edges
from reid_jax.errors import ReidError
from reid_jax.models.network import Network, Outputs
from reid_jax.ops.passes import row_major
from reid_jax.runtime import parallel
from reid_jax.training.optimizers import Optimizer
from reid_jax.training.task import StepSettings
from reid_jax.training.terms import Loss, LossTerm, Metrics, TermVariables, require_same_shapes, weighted_sum

# Makes the key for dropout and MixStyle. Each image's own key is made from its place in the batch, which is smaller.
BATCH_STREAM = 2**31 - 1
RESERVED_METRICS = {"step", "epoch", "loss", "learning_rate", "images_per_second"}


class Batch(NamedTuple):
    inputs: Inputs
    labels: Int[Any, "B 6"]  # `Labels`, as a table.


class TermState(NamedTuple):
    """A loss term's variables, and the optimiser's state for its params."""

    params: Tree
    state: Tree
    optimizer: Tree


class TrainState(NamedTuple):
    """All that a run needs to carry on. Every device has a copy. Checkpoints use the fields' names.

    Attributes:
        model: The network's variables. Under weight averaging, their average.
        unaveraged: Under weight averaging, the variables that the optimiser moves.
        identities: Under an epoch hook, those that it last gave the training images.
    """

    model: Tree
    optimizer: Tree
    terms: dict[str, TermState]
    unaveraged: Tree = None
    identities: Int[Array, "N"] | None = None

    @property
    def live_variables(self) -> Tree:
        """The variables that the optimiser moves."""
        return self.model if self.unaveraged is None else self.unaveraged


class Forward(NamedTuple):
    """What the forward pass gives besides the loss."""

    metrics: Metrics
    batch_statistics: Tree  # Flax's collection "batch_stats", under that name.
    term_states: dict[str, Tree]


@dataclasses.dataclass(frozen=True, eq=False)
class TrainStep:
    """Maps a state and this device's share of a batch to the next state.

    Attributes:
        terms: Those that count at this point of the run.
        frozen: The backbone neither learns nor updates its batch statistics.
    """

    network: Network
    augmentation: Augmentation
    terms: Mapping[str, LossTerm]
    optimizer: Optimizer
    frozen: bool = False

    def new_state(self, variables: Tree, seed: int) -> TrainState:
        terms = {}
        for name, term in self.terms.items():
            has_variables = type(term).init is not LossTerm.init  # Finding the width takes a trace of the network.
            params, state = term.init(jax.random.key(seed), self.network.embedding_width if has_variables else 0)
            terms[name] = TermState(params, state, self._new_term_optimizer(name, params))
        return TrainState(variables, self.optimizer.init(variables["params"]), terms)

    def __call__(self, state: TrainState, batch: Batch, settings: StepSettings) -> tuple[TrainState, Metrics]:
        key, rate = settings.key(), settings.learning_rate
        inputs = self._augmented(batch, key)
        params = state.live_variables["params"]
        term_params = {name: state.terms[name].params for name in self.terms}

        differentiate = jax.grad(self._loss, argnums=(0, 1), has_aux=True)
        with self.network.compute.full_precision():
            gradients, forward = differentiate(params, term_params, state, Batch(inputs, batch.labels), key)
        # Kernels' gradients take the optimiser's layout. XLA would otherwise convert its state to cuDNN's, and back.
        gradients = jax.tree.map(lambda leaf: row_major(leaf) if leaf.ndim == 4 else leaf, gradients)
        network_gradients, term_gradients = parallel.mean_over_devices(gradients)

        params, optimizer = self.optimizer.update(params, network_gradients, state.optimizer, rate, self.frozen)
        if len(self.terms) < len(state.terms):
            params = self._with_unused_heads_kept(params, state.live_variables["params"], network_gradients)
        variables = {**state.live_variables, **forward.batch_statistics, "params": params}
        terms = dict(state.terms)
        for name in self.terms:
            moved = self._trained_term(name, terms[name], term_gradients[name], rate)
            terms[name] = moved._replace(state=forward.term_states[name])

        if state.unaveraged is None:
            state = state._replace(model=variables)
        else:
            average = optax.incremental_update(variables, state.model, settings.share_of_average)
            state = state._replace(model=average, unaveraged=variables)
        return state._replace(optimizer=optimizer, terms=terms), forward.metrics | {"learning_rate": rate}

    def _augmented(self, batch: Batch, key: PRNGKeyArray) -> Inputs:
        inputs = {name: array for name, array in batch.inputs.items() if name != "camera"}
        if "edges" in self.network.architecture.modalities:
            inputs = with_edges(inputs)  # First, or the borders of crops and erased patches would count as edges.
        return batch.inputs | jax.vmap(self.augmentation)(parallel.example_keys(key, len(batch.labels)), inputs)

    def _loss(
        self, params: Tree, term_params: Mapping[str, Tree], state: TrainState, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Array, Forward]:
        outputs, batch_statistics = self.network.apply(
            state.live_variables | {"params": self.optimizer.without_frozen_gradients(params)},
            batch.inputs,
            train=True,
            frozen=self.frozen,
            rngs={"batch": jax.random.fold_in(key, BATCH_STREAM)},
            mutable=["batch_stats"],
        )
        # Every device sees the whole batch, so mining does not depend on how it was split.
        outputs, table = parallel.whole_batch((outputs, batch.labels))
        labels = Labels.from_table(table)

        metrics: Metrics = {}
        values, term_states = {}, {}
        for name, term in self.terms.items():
            variables = TermVariables(term_params[name], state.terms[name].state)
            loss = _checked_call(name, term, variables, outputs, labels)
            values[name] = term.weight, loss.value
            term_states[name] = variables.state if loss.state is None else loss.state
            own_metrics = loss.metrics or {}
            taken = RESERVED_METRICS | metrics.keys() | {f"{other}_loss" for other in self.terms}
            if clashes := taken & own_metrics.keys():
                raise ReidError(
                    f"The term '{name}' has a metric '{clashes.pop()}', which is logged already. Rename it."
                )
            metrics |= own_metrics
        metrics |= weighted_sum(values)
        return metrics["loss"], Forward(metrics, batch_statistics, term_states)

    def _with_unused_heads_kept(self, updated: Tree, params: Tree, gradients: Tree) -> Tree:
        """A head whose term has not begun gets no gradient, and weight decay alone would erase it."""
        kept = {}
        for name, _ in self.network.heads:
            if name in params:
                is_used = optax.tree.norm(gradients[name], ord=1) > 0
                kept[name] = optax.tree.where(is_used, updated[name], params[name])
        return updated | kept

    def _new_term_optimizer(self, name: str, params: Tree) -> Tree:
        if params is None:
            return None
        own = self.terms[name].optimizer()
        return own.init(params) if own else self.optimizer.init({name: params})

    def _trained_term(self, name: str, term: TermState, gradients: Tree, rate: Array) -> TermState:
        if term.params is None:
            return term
        if own := self.terms[name].optimizer():
            updates, optimizer = own.update(gradients, term.optimizer, term.params)
            return term._replace(params=optax.apply_updates(term.params, updates), optimizer=optimizer)
        params, optimizer = self.optimizer.update({name: term.params}, {name: gradients}, term.optimizer, rate)
        return term._replace(params=params[name], optimizer=optimizer)


def _checked_call(name: str, term: LossTerm, variables: TermVariables, outputs: Outputs, labels: Labels) -> Loss:
    loss = term(variables, outputs, labels)
    if not isinstance(loss, Loss):
        raise ReidError(f"The term '{name}' must return a reid_jax.methods.Loss.")
    for number in (loss.value, *(loss.metrics or {}).values()):
        if not isinstance(number, jax.typing.ArrayLike) or jnp.shape(number):
            raise ReidError(f"The term '{name}' must return one number, such as a mean over the batch.")
    if loss.state is not None:
        require_same_shapes(loss.state, variables.state, f"The state that the term '{name}' returns")
    return loss
