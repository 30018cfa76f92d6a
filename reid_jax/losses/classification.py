"""Losses on class scores."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

Scores = Float[Array, "B classes"]
Labels = Int[Array, "B"]
CAPSULE_MARGIN = 0.0013


def smoothed_cross_entropy(
    logits: Float[Array, "B *classifiers classes"], labels: Labels, smoothing: float
) -> Float[Array, ""]:
    """The mean over the batch, and over the classifiers if there are several."""
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), smoothing)
    by_classifier = logits.astype(jnp.float32).reshape(len(labels), -1, logits.shape[-1])
    return optax.softmax_cross_entropy(by_classifier, targets[:, None]).mean()


def circle_logits(cosines: Scores, labels: Labels, scale: float, margin: float) -> Scores:
    """Circle loss (Sun et al., 2020) as a softmax: each cosine is weighted by how far it is from its optimum."""
    cosines = cosines.astype(jnp.float32)
    fixed = jax.lax.stop_gradient(cosines)
    own, other = (
        jax.nn.relu(1 + margin - fixed) * (cosines - 1 + margin),
        jax.nn.relu(fixed + margin) * (cosines - margin),
    )
    return scale * jnp.where(_is_own(cosines, labels), own, other)


def arcface_logits(cosines: Scores, labels: Labels, scale: float, margin: float) -> Scores:
    """ArcFace (Deng et al., 2019): `margin` radians are added to the angle of the true class."""
    cosines = cosines.astype(jnp.float32)
    sines = jnp.sqrt(jnp.maximum(1 - cosines**2, 1e-12))
    # Past a half turn the cosine would rise again, so there the penalty is a constant.
    own = jnp.where(
        cosines > -jnp.cos(margin),
        cosines * jnp.cos(margin) - sines * jnp.sin(margin),
        cosines - margin * jnp.sin(margin),
    )
    return scale * jnp.where(_is_own(cosines, labels), own, cosines)


def capsule_margin(lengths: Scores, labels: Labels) -> Float[Array, ""]:
    """ReIDCaps's form, on the softmax of the lengths. With many classes it stays near 1 even as the model learns."""
    shares = jax.nn.softmax(lengths.astype(jnp.float32))
    own, other = jax.nn.relu(1 - CAPSULE_MARGIN - shares) ** 2, jax.nn.relu(shares - CAPSULE_MARGIN) ** 2 / 2
    return jnp.where(_is_own(lengths, labels), own, other).sum(1).mean()


def clothes_adversarial(
    logits: Float[Array, "B outfits"], outfits: Labels, is_owned: Bool[Array, "B outfits"], spread: float = 0.1
) -> Float[Array, ""]:
    """CAL (Gu et al., 2022): each of a person's outfits must beat all other people's, so they cannot be told apart.

    The outfit that is worn has most of the weight, and `spread` is shared among all of that person's.
    """
    logits = logits.astype(jnp.float32)
    strangers = jax.nn.logsumexp(logits, axis=1, keepdims=True, where=~is_owned)
    weights = (1 - spread) * _is_own(logits, outfits) + spread * is_owned / is_owned.sum(1, keepdims=True)
    return (weights * jax.nn.softplus(strangers - logits)).sum(1).mean()


def _is_own(scores: Scores, labels: Labels) -> Bool[Array, "B classes"]:
    return labels[:, None] == jnp.arange(scores.shape[1])
