"""Normalisation in the fewest passes over memory: two forward and two backward. It keeps only its input."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reid_jax.models.passes import channel_sums
from reid_jax.runtime import forms

Activations = Float[Array, "B ... C"]
Channels = Float[Array, "C"]
MOMENTUM = 0.9


class BatchNorm(nn.Module):
    """Statistics are float32, and span the devices along `axis_name`. The running variance is the biased one."""

    epsilon: float = 1e-5
    axis_name: str | None = None
    use_bias: bool = True
    initial_scale: float = 1.0

    @nn.compact
    def __call__(self, x: Activations, train: bool) -> Activations:
        shape = x.shape[-1:]
        mean, variance = (
            self.variable("batch_stats", "mean", jnp.zeros, shape),
            self.variable("batch_stats", "var", jnp.ones, shape),
        )
        scale = self.param("scale", nn.initializers.constant(self.initial_scale), shape)
        bias = self.param("bias", nn.initializers.zeros, shape) if self.use_bias else jnp.zeros(shape)
        if not train:
            factor = scale * jax.lax.rsqrt(variance.value + self.epsilon)
            return (x * factor + (bias - mean.value * factor)).astype(x.dtype)  # ONNX folds this into a convolution.
        y, statistics = normalise_batch(x, scale, bias, self.epsilon, self.axis_name)
        for running, current in zip((mean, variance), jax.lax.stop_gradient(statistics), strict=True):
            running.value = MOMENTUM * running.value + (1 - MOMENTUM) * current
        return y


class InstanceNorm(nn.Module):
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        if forms() == "plain":
            mean = x.mean((1, 2), keepdims=True)
            variance = ((x - mean) ** 2).mean((1, 2), keepdims=True)
            return _normalised(x, mean, scale * jax.lax.rsqrt(variance + self.epsilon), bias)
        return jax.vmap(lambda image: normalise_batch(image, scale, bias, self.epsilon, None)[0])(x)


def _normalised(x: Activations, mean: Channels, factor: Channels, bias: Channels) -> Activations:
    return ((x - mean) * factor + bias).astype(x.dtype)


def _means(sums: list[Channels], x: Activations, axis_name: str | None) -> Float[Array, "2 C"]:
    own = jnp.stack(sums) / (x.size // x.shape[-1])
    return jax.lax.pmean(own, axis_name) if axis_name else own  # Stacked, they cost one collective.


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def normalise_batch(
    x: Activations, scale: Channels, bias: Channels, epsilon: float, axis_name: str | None
) -> tuple[Activations, tuple[Channels, Channels]]:
    """Also returns the mean and variance, which carry no gradient."""
    mean, mean_square = _means(channel_sums([x, x.astype(jnp.float32) ** 2]), x, axis_name)
    variance = jnp.maximum(mean_square - mean**2, 0)
    return _normalised(x, mean, scale * jax.lax.rsqrt(variance + epsilon), bias), (mean, variance)


def _forward(x: Activations, scale: Channels, bias: Channels, epsilon: float, axis_name: str | None) -> tuple:
    y, (mean, variance) = normalise_batch(x, scale, bias, epsilon, axis_name)
    return (y, (mean, variance)), (x, scale, mean, jax.lax.rsqrt(variance + epsilon))


def _backward(
    _epsilon: float, axis_name: str | None, saved: tuple, outer: tuple
) -> tuple[Activations, Channels, Channels]:
    (x, scale, mean, inverse_deviation), (gradient, _) = saved, outer
    total, covariation = channel_sums([gradient, gradient * (x - mean)])
    mean_gradient, covariance = _means([total, covariation], x, axis_name)
    centred = gradient - mean_gradient - (x - mean) * (covariance * inverse_deviation**2)
    return (centred * (scale * inverse_deviation)).astype(x.dtype), covariation * inverse_deviation, total


normalise_batch.defvjp(_forward, _backward)
