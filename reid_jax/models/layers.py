"""Layers that backbones share. They follow PyTorch's conventions, as the published weights do."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from reid_jax.models.convolutions import convolve


@dataclasses.dataclass(frozen=True)
class Compute:
    """How a network runs, as opposed to what it is. Weights are float32 whatever is set here.

    Attributes:
        dtype: Of the backbone's activations.
        axis_name: The device axis that batch statistics span.
        rematerialise: Recompute each block in the backward pass, trading time for memory.
    """

    dtype: Any = jnp.float32
    axis_name: str | None = None
    rematerialise: bool = False

    def block(self, module: type[nn.Module]) -> Any:
        """`module`, which is called as `(x, train)`, rematerialised if that is asked for."""
        return nn.remat(module, static_argnums=(2,)) if self.rematerialise else module

    def batch_norm(self, name: str, train: bool, **options: Any) -> nn.BatchNorm:
        return nn.BatchNorm(
            not train,
            momentum=0.9,
            epsilon=1e-5,
            dtype=self.dtype,
            axis_name=self.axis_name,
            name=name,
            **options,
        )


class Features(NamedTuple):
    """What a backbone returns: its last map and, if it has one, a token that sums up the image."""

    map: Float[Array, "B H W C"]
    token: Float[Array, "B C"] | None = None


class Conv(nn.Module):
    """A convolution without bias, padded equally on all sides, in the dtype of its input."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"], train: bool) -> Float[Array, "B h w features"]:
        init = nn.initializers.variance_scaling(2.0, "fan_out", "uniform")
        kernel = self.param("kernel", init, (self.size, self.size, x.shape[-1], self.features)).astype(x.dtype)
        return convolve(x, kernel, self.stride, train)
