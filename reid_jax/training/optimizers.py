"""Optimisers that work like PyTorch's, with a learning rate for each group of parameters."""

import dataclasses
import re

import jax
import optax
from jaxtyping import Array

from reid_jax.arrays import Tree


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Each top-level module has its own state, so a frozen one neither decays nor ages Adam's bias correction."""

    name: str
    weight_decay: float
    momentum: float
    backbone_scale: float = 1.0
    head_scale: float = 1.0
    layer_decay: float = 1.0

    def init(self, params: Tree) -> Tree:
        return {module: self._direction().init(values) for module, values in params.items()}

    def update(
        self, params: Tree, gradients: Tree, state: Tree, rate: Array | float, frozen: bool = False
    ) -> tuple[Tree, Tree]:
        params, state = dict(params), dict(state)
        for module in params:
            scale = self.backbone_scale if module == "backbone" else self.head_scale
            if not (frozen and module == "backbone"):
                direction, state[module] = self._direction().update(gradients[module], state[module], params[module])
                if module == "backbone" and self.layer_decay != 1:
                    direction = _slowed_by_depth(direction, self.layer_decay)
                params[module] = optax.tree.add_scale(params[module], -rate * scale, direction)
        return params, state

    def _direction(self) -> optax.GradientTransformation:
        # Checkpoints name this chain's state by position: keep the order.
        if self.name == "adamw":
            decay = optax.add_decayed_weights(self.weight_decay, mask=_is_kernel)
            return optax.chain(optax.scale_by_adam(self.momentum), decay)
        scaling = optax.scale_by_adam(self.momentum) if self.name == "adam" else optax.trace(self.momentum)
        return optax.chain(optax.add_decayed_weights(self.weight_decay), scaling)


def _is_kernel(params: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)


def _slowed_by_depth(direction: Tree, decay: float) -> Tree:
    """Each of a ViT's blocks moves `decay` times as fast as the layer after it, and so do the embeddings."""
    paths = [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in jax.tree.leaves_with_path(direction)]
    blocks = [re.search(r"\bblocks\.(\d+)/(attn|mlp|norm|ls)", path) for path in paths]
    if not any(blocks):
        return direction
    depth = 1 + max(int(block[1]) for block in blocks if block)
    below = [
        depth - int(b[1]) if b else 0 if "/norm/" in f"/{p}" else depth + 1 for p, b in zip(paths, blocks, strict=True)
    ]
    leaves, structure = jax.tree.flatten(direction)
    return jax.tree.unflatten(structure, [leaf * decay**layers for leaf, layers in zip(leaves, below, strict=True)])
