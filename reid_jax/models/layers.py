"""Layers that backbones share. They follow PyTorch's conventions, as the published weights do."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reid_jax.arrays import Maps, Padding
from reid_jax.ops.convolutions import convolve
from reid_jax.ops.normalisation import BatchNorm, InstanceNorm
from reid_jax.ops.passes import float32_product, rectified, with_bias
from reid_jax.runtime.hardware import implementation, on_cpu, uses_onednn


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

    def full_precision(self) -> contextlib.AbstractContextManager:
        """A context in which float32 products stay float32. GPUs would round them to TF32, and TPUs to bfloat16."""
        is_rounded = self.dtype == jnp.float32 and not on_cpu()
        return jax.default_matmul_precision("highest") if is_rounded else contextlib.nullcontext()

    def whole_batch_size(self, share: Array) -> int:
        return len(share) * (jax.lax.axis_size(self.axis_name) if self.axis_name else 1)

    def own_share(self, whole: Float[Array, "B ..."]) -> Float[Array, "b ..."]:
        """This device's rows of something that every device has drawn for the whole batch."""
        if not self.axis_name:
            return whole
        by_device = whole.reshape(jax.lax.axis_size(self.axis_name), -1, *whole.shape[1:])
        return by_device[jax.lax.axis_index(self.axis_name)]

    def dropout(self, key: PRNGKeyArray, x: Float[Array, "B ..."], rate: float) -> Float[Array, "B ..."]:
        """Dropout whose mask does not depend on how the batch is split. `key` must be equal on all devices."""
        kept = jax.random.bernoulli(key, 1 - rate, (self.whole_batch_size(x), *x.shape[1:]))
        return jnp.where(self.own_share(kept), x / (1 - rate), 0)


class Features(NamedTuple):
    """What a backbone returns.

    Attributes:
        map: Its last feature map.
        token: Its own vector for the whole image, such as a ViT's class token. The default pooling takes it.
        extras: Whatever else a head needs, such as earlier stages' maps or parts' tokens.
    """

    map: Maps
    token: Float[Array, "B D"] | None = None
    extras: dict[str, Array] = {}  # noqa: RUF012 (never changed in place)


class Conv(nn.Module):
    """A convolution in the dtype of its input. `padding` is by default half the kernel on every side."""

    features: int
    size: int | tuple[int, int] = 1
    stride: int = 1
    groups: int = 1
    padding: int | Padding | None = None
    use_bias: bool = False
    kernel_init: nn.initializers.Initializer = nn.initializers.variance_scaling(2.0, "fan_out", "uniform")

    @nn.compact
    def __call__(self, x: Maps, *, factor: Float[Array, "features"] | None = None) -> Float[Array, "B h w features"]:
        """A `factor` scales each output channel, which folds a batch norm into the kernel."""
        size = (self.size, self.size) if isinstance(self.size, int) else self.size
        padding = self.padding
        if not isinstance(padding, tuple):
            rows, columns = (side // 2 if padding is None else padding for side in size)
            padding = (rows, rows), (columns, columns)
        kernel = self.param("kernel", self.kernel_init, (*size, x.shape[-1] // self.groups, self.features))
        y = convolve(x, (kernel if factor is None else kernel * factor).astype(x.dtype), self.stride, padding)
        return with_bias(y, self.param("bias", nn.initializers.zeros, (self.features,))) if self.use_bias else y


class Dense(nn.Module):
    """A linear layer in the dtype of its input. Its result may stay `in_float32`."""

    features: int
    kernel_init: nn.initializers.Initializer
    in_float32: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "N C"]) -> Float[Array, "N features"]:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features)).astype(x.dtype)
        y = float32_product("nc,cf->nf", x, kernel) if self.in_float32 else x @ kernel
        return with_bias(y, self.param("bias", nn.initializers.zeros, (self.features,)))


@dataclasses.dataclass(frozen=True)
class Layers:
    """Makes and applies named layers inside a module's `__call__`. Other arguments are those of `Conv`."""

    compute: Compute
    train: bool
    epsilon: float = 1e-5

    def conv(self, x: Maps, name: str, features: int, *arguments: Any, **options: Any) -> Maps:
        return Conv(features, *arguments, **options, name=name)(x)

    def norm(
        self, x: Float[Array, "... C"], name: str, use_bias: bool = True, scale: float = 1.0, relu: bool = False
    ) -> Float[Array, "... C"]:
        """Batch normalisation, over all devices. `scale` is the initial one. A `relu` is cheaper here than after."""
        return BatchNorm(self.epsilon, self.compute.axis_name, use_bias, scale, name=name)(x, self.train, relu)

    def instance_norm(self, x: Maps, name: str) -> Maps:
        return InstanceNorm(self.epsilon, name=name)(x)

    def conv_norm(
        self, x: Maps, conv: str, norm: str, features: int, *arguments: Any, relu: bool = False, **options: Any
    ) -> Maps:
        """A convolution named `conv`, then a batch norm named `norm`."""
        convolution = Conv(features, *arguments, **options, name=conv)
        is_fused = implementation() == "gpu" or uses_onednn(x.dtype)
        if self.train or not is_fused or convolution.use_bias:
            return self.norm(convolution(x), norm, relu=relu)
        # With the factor in the kernel, cuDNN and oneDNN fuse the shift, a residual sum and a ReLU.
        factor, shift = BatchNorm(self.epsilon, name=norm).affine(features)
        y = convolution(x, factor=factor) + shift.astype(x.dtype)
        return rectified(y) if relu else y

    def unit(self, x: Maps, name: str, features: int, *arguments: Any, **options: Any) -> Maps:
        """A convolution `name`.conv, a batch norm `name`.bn and a ReLU."""
        return self.conv_norm(x, f"{name}.conv", f"{name}.bn", features, *arguments, relu=True, **options)

    def dense_unit(
        self, x: Float[Array, "B C"], name: str, features: int, relu: bool = True
    ) -> Float[Array, "B features"]:
        """A linear layer `name`.0, a batch norm `name`.1 and a ReLU, in float32."""
        dense = nn.Dense(features, kernel_init=nn.initializers.normal(0.01), name=f"{name}.0")
        y = self.norm(dense(x.astype(jnp.float32)), f"{name}.1")
        return nn.relu(y) if relu else y


def unit_length(x: Float[Array, "... D"]) -> Float[Array, "... D"]:
    """L2 normalisation that leaves zero at zero, with a finite gradient."""
    return x * jax.lax.rsqrt(jnp.maximum((x**2).sum(-1, keepdims=True), 1e-24))
