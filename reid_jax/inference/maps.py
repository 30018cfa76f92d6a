"""Where a model looks: a ViT's attention, or any other backbone's activation. The models need no code for it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from reid_jax.arrays import Inputs, Tree
from reid_jax.data.records import Records
from reid_jax.inference.model import Model
from reid_jax.models.layers import Features
from reid_jax.models.network import Network

BATCH_SIZE = 8
MEANINGS = {
    "attention": "the class token's attention to each patch in the last block, times the length of that patch's value "
    "vector, and averaged over the heads",
    "activation": "how much each place of the backbone's last feature map adds to that map's average: the dot "
    "product of its feature with the average one",
}


class Maps(NamedTuple):
    """A map for each image, on the grid of the backbone's last features. `kind` is a key of `MEANINGS`."""

    kind: str
    values: Float[np.ndarray, "N h w"]


class _Projection(NamedTuple):
    """What one transformer block's `attn.qkv` gave. Tokens after the first `token_count` are padding."""

    branch: tuple[str, ...]  # The path of the block's ViT. Late fusion has several.
    heads: int
    token_count: int
    qkv: Float[Array, "B*T 3*C"]


def maps_of(model: Model, records: Records) -> Maps:
    """The class token's attention if the model's embedding comes from that token, and otherwise the activation."""
    inputs = jax.tree.map(lambda *batches: np.concatenate(batches), *model.input_batches(records))
    variables = jax.device_put(model.embedding_variables)
    program = _compiled(model.network)
    parts = []
    for start in range(0, len(records), BATCH_SIZE):
        rows = np.arange(start, start + BATCH_SIZE) % len(records)  # The last batch is filled, so one shape compiles.
        [(kind, values)] = program(variables, {name: array[rows] for name, array in inputs.items()}).items()
        parts.append(np.asarray(values))
    return Maps(kind, np.concatenate(parts)[: len(records)])


@functools.cache
def _compiled(network: Network) -> Callable[[Tree, Inputs], dict[str, Array]]:
    return jax.jit(functools.partial(_maps, network), compiler_options=dict(network.compiler_options))


def _maps(network: Network, variables: Tree, inputs: Inputs) -> dict[str, Float[Array, "B h w"]]:
    """The batch's maps, under the name of their kind."""
    features, projections = _intercepted(network, variables, inputs)
    batch, height, width, _ = features.map.shape
    # Later blocks replace earlier ones. Those that see only some patches, as TransReID's jigsaw does, are left out.
    last_of_branch = {block.branch: block for block in projections if block.token_count > height * width}
    if last_of_branch and features.token is not None and network.architecture.pooling == "default":
        by_branch = [_class_attention(block, batch, height * width) for block in last_of_branch.values()]
        return {"attention": jnp.stack(by_branch).mean(0).reshape(batch, height, width)}
    # A feature's length would say little where the backbone ends in a layer norm, as Swin does.
    places = features.map.astype(jnp.float32)
    return {"activation": (places * places.mean((1, 2), keepdims=True)).sum(-1)}


def _intercepted(network: Network, variables: Tree, inputs: Inputs) -> tuple[Features, list[_Projection]]:
    """Runs the network, and returns the backbone's features and what its ViT blocks projected, in order."""
    features, projections = [], []

    def intercept(method: Callable[..., Any], arguments: tuple, options: dict, context: Any) -> Any:
        output = method(*arguments, **options)
        module = context.module
        if context.method_name != "__call__":
            return output
        if module.path == ("backbone",):
            features.append(output)
        elif module.name == "attn.qkv" and hasattr(module.parent, "token_count"):  # Swin's blocks have no class token.
            projections.append(_Projection(module.path[:-2], module.parent.heads, module.parent.token_count, output))
        return output

    with nn.intercept_methods(intercept):
        network.apply(variables, inputs)
    return features[0], projections


def _class_attention(block: _Projection, batch: int, patch_count: int) -> Float[Array, "B patches"]:
    """The softmax that the block's fused attention never writes out, for the first token alone."""
    qkv = block.qkv.astype(jnp.float32)
    query, key, value = rearrange(qkv, "(b t) (part heads c) -> part b heads t c", b=batch, part=3, heads=block.heads)
    scores = jnp.einsum("bhc,bhtc->bht", query[:, :, 0], key[:, :, : block.token_count], precision="highest")
    attention = jax.nn.softmax(scores / math.sqrt(query.shape[-1]))
    # Much attention can go to a few blank patches whose values are short, and so add little to the token.
    value_lengths = jnp.linalg.norm(value[:, :, : block.token_count], axis=-1)
    return (attention * value_lengths).mean(1)[:, -patch_count:]
