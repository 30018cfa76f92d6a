"""Optimisers that work like PyTorch's, with a learning rate for each group of parameters."""

import bisect
import dataclasses
import functools
import re
from collections.abc import Sequence

import jax
import optax
from jaxtyping import Array

from reid_jax.arrays import Tree
from reid_jax.errors import ReidError

_NUMBERED = re.compile(r"(?:block|layer|stage)s?[._]?\d+(?:[./]\d+)*(?=[./])", re.IGNORECASE)
_STEM = re.compile("stem|embed")
_FINAL_LAYER = re.compile(r"(^|[/.])((norm|head|fc_norm|(out|post|last)\w*)[/.]|final)")


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Each top-level module has its own state, so a frozen one neither decays nor ages Adam's bias correction.

    Attributes:
        layer_decay: Each of the backbone's blocks moves this many times as fast as the layer after it.
        frozen_layers: So many of the backbone's first layers never move: its stem, and then each block.
        frozen_names: Nor do its parameters that have one of these in their names.
        new_tensor: One of the stem's that is not pretrained, and so learns even among the frozen layers.
        undecayed: Top-level modules without weight decay.
    """

    name: str
    weight_decay: float
    momentum: float
    backbone_scale: float = 1.0
    head_scale: float = 1.0
    bias_scale: float = 1.0
    layer_decay: float = 1.0
    frozen_layers: int = 0
    frozen_names: tuple[str, ...] = ()
    new_tensor: str | None = None
    undecayed: tuple[str, ...] = ()

    def init(self, params: Tree) -> Tree:
        return {module: self._direction(module).init(values) for module, values in params.items()}

    def without_frozen_gradients(self, params: Tree) -> Tree:
        """The same values. The backward pass then ends at the first layer that learns, which saves its time."""
        if not self._freezes:
            return params
        backbone = params["backbone"]
        stopped = jax.tree.map(
            lambda leaf, learns: leaf if learns else jax.lax.stop_gradient(leaf), backbone, self._learns(backbone)
        )
        return params | {"backbone": stopped}

    def update(
        self, params: Tree, gradients: Tree, state: Tree, rate: Array | float, frozen: bool = False
    ) -> tuple[Tree, Tree]:
        params, state = dict(params), dict(state)
        for module in params:
            if frozen and module == "backbone":
                continue
            direction, state[module] = self._direction(module).update(gradients[module], state[module], params[module])
            step = -rate * (self.backbone_scale if module == "backbone" else self.head_scale)
            params[module] = jax.tree.map(
                lambda leaf, towards, share, step=step: leaf + step * (towards * share) if share else leaf,
                params[module],
                direction,
                self._shares_of_rate(module, params[module]),
            )
        return params, state

    def _direction(self, module: str) -> optax.GradientTransformation:
        weight_decay = 0.0 if module in self.undecayed else self.weight_decay
        # Checkpoints name this chain's state by position: keep the order.
        if self.name == "adamw":
            decay = optax.add_decayed_weights(weight_decay, mask=functools.partial(_is_named, "kernel"))
            chain = optax.chain(optax.scale_by_adam(self.momentum), decay)
        else:
            scaling = optax.scale_by_adam(self.momentum) if self.name == "adam" else optax.trace(self.momentum)
            chain = optax.chain(optax.add_decayed_weights(weight_decay), scaling)
        return optax.masked(chain, self._learns) if module == "backbone" and self._freezes else chain

    def _shares_of_rate(self, module: str, params: Tree) -> Tree:
        """A number for each parameter."""
        shares = jax.tree.map(lambda is_bias: self.bias_scale if is_bias else 1.0, _is_named("bias", params))
        if module != "backbone":
            return shares
        return jax.tree.map(
            lambda share, count, learns: share * self.layer_decay**count * learns,
            shares,
            _layer_counts(params),
            self._learns(params),
        )

    @property
    def _freezes(self) -> bool:
        return bool(self.frozen_layers or self.frozen_names)

    def _learns(self, backbone: Tree) -> Tree:
        """Whether each of its parameters is trained."""
        counts, paths = _layer_counts(backbone), _paths(backbone)
        stem = max(jax.tree.leaves(counts), default=0)
        if self.frozen_layers > stem:
            raise ReidError(
                f"optimizer.frozen_layers is {self.frozen_layers}, but the backbone has {stem} layers: its stem and "
                "its numbered blocks. Lower it."
            )
        for name in self.frozen_names:
            if not any(name in path for path in jax.tree.leaves(paths)):
                raise ReidError(f"optimizer.frozen_names has '{name}', which is in no name of the backbone's weights.")

        def learns(count: int, path: str) -> bool:
            is_early = stem - count < self.frozen_layers and path != self.new_tensor
            return not (is_early or any(name in path for name in self.frozen_names))

        return jax.tree.map(learns, counts, paths)


def _is_named(name: str, params: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, _: path[-1:] == (jax.tree_util.DictKey(name),), params)


def _paths(backbone: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path, simple=True, separator="/"), backbone)


def _layer_counts(backbone: Tree) -> Tree:
    paths, structure = jax.tree.flatten(_paths(backbone))
    return jax.tree.unflatten(structure, layers_after(paths))


def layers_after(paths: Sequence[str]) -> list[int]:
    """For each parameter of a backbone, how many blocks its own is from the end. Stages may number theirs afresh."""
    places = [_place(path) for path in paths]
    blocks = sorted({place for place, is_block in places if is_block})
    if not blocks:
        return [0] * len(paths)

    def count(path: str, place: tuple[int, ...]) -> int:
        if place:  # A stage's downsampling goes with the block after it.
            return len(blocks) - bisect.bisect_left(blocks, place)
        is_final = _FINAL_LAYER.search(path) and not _STEM.search(path)
        return 0 if is_final else len(blocks) + 1

    return [count(path, place) for path, (place, _) in zip(paths, places, strict=True)]


def _place(path: str) -> tuple[tuple[int, ...], bool]:
    """Its numbers, like (2, 5) for `layers.2/blocks.5/attn`, and whether it is within a block."""
    numbered = list(_NUMBERED.finditer(path))
    place = tuple(int(number) for match in numbered for number in re.findall(r"\d+", match[0]))
    return place, bool(place) and not (len(place) == 1 and "downsample" in path)
