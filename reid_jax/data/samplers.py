"""Which images make up each batch. A batch depends on the seed and the step alone, so resuming needs no state."""

import abc
import math
from collections.abc import Iterator

import numpy as np
from einops import rearrange
from jaxtyping import Int

from reid_jax.errors import ReidError

type Cameras = Int[np.ndarray, "N"] | None


class Sampler(abc.ABC):
    steps_per_epoch: int

    @abc.abstractmethod
    def one_pass(self, rng: np.random.Generator) -> Int[np.ndarray, "steps B"]:
        """Batches that go through the data about once."""

    def exactly(self, steps: int, rng: np.random.Generator) -> Int[np.ndarray, "steps B"]:
        """That many batches, from as many passes as it takes."""
        passes = [self.one_pass(rng)]
        while sum(map(len, passes)) < steps:
            passes.append(self.one_pass(rng))
        return np.concatenate(passes)[:steps]

    def batches(self, seed: int, start: int, stop: int) -> Iterator[Int[np.ndarray, "B"]]:
        """The batches of steps `start` to `stop` - 1."""
        step = start
        while step < stop:
            epoch, offset = divmod(step, self.steps_per_epoch)
            # Passes differ in length by a few steps; epochs must not, or schedules would depend on the seed.
            batches = self.exactly(self.steps_per_epoch, np.random.default_rng([seed, epoch]))
            remaining = batches[offset:][: stop - step]
            yield from remaining
            step += len(remaining)


class PlainSampler(Sampler):
    """Shuffles all images and drops the last, incomplete batch."""

    def __init__(self, image_count: int, batch_size: int) -> None:
        if image_count < batch_size:
            raise ReidError(f"batch_size is {batch_size}, but there are {image_count} training images. Lower it.")
        self._image_count = image_count
        self._batch_size = batch_size
        self.steps_per_epoch = image_count // batch_size

    def one_pass(self, rng: np.random.Generator) -> Int[np.ndarray, "steps B"]:
        order = rng.permutation(self._image_count)
        return order[: self.steps_per_epoch * self._batch_size].reshape(-1, self._batch_size)


class IdentitySampler(Sampler):
    """P×K batches: P distinct identities with K images of each.

    Each identity's shuffled images are cut into groups of K, and P identities that have groups left are drawn
    until fewer remain. An identity with fewer than K images repeats some. Given the images' `cameras`, each
    group has as many of them as it can.
    """

    def __init__(
        self, labels: Int[np.ndarray, "N"], batch_size: int, images_per_identity: int, cameras: Cameras = None
    ) -> None:
        self._cameras = cameras
        if batch_size % images_per_identity:
            raise ReidError(
                f"batch_size ({batch_size}) must be a multiple of sampler.images_per_identity ({images_per_identity})."
            )
        counts = np.unique_counts(labels).counts
        self._members = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
        self._per_identity = images_per_identity  # K
        self._per_batch = batch_size // images_per_identity  # P
        if len(counts) < self._per_batch:
            raise ReidError(
                f"A batch_size of {batch_size} with sampler.images_per_identity {images_per_identity} needs "
                f"{self._per_batch} identities, and the training data has {len(counts)}. "
                f"Use --config.batch_size={len(counts) * images_per_identity} or less."
            )
        # With few, unequal identities a pass ends with the smallest of them, so an epoch takes several passes.
        self.steps_per_epoch = max(len(self.one_pass(np.random.default_rng(0))), 3 * len(labels) // (4 * batch_size))

    def one_pass(self, rng: np.random.Generator) -> Int[np.ndarray, "steps B"]:
        groups = [self._groups(members, rng) for members in self._members]
        groups_left = np.array([len(group) for group in groups])
        available = np.arange(len(groups))
        batches = []
        while len(available) >= self._per_batch:
            chosen = available[rng.choice(len(available), self._per_batch, replace=False)]
            groups_left[chosen] -= 1
            batches.append(np.concatenate([groups[identity][groups_left[identity]] for identity in chosen]))
            if not groups_left[chosen].all():
                available = available[groups_left[available] > 0]
        return np.stack(batches)

    def _groups(self, members: Int[np.ndarray, "n"], rng: np.random.Generator) -> Int[np.ndarray, "groups K"]:
        if len(members) < self._per_identity:
            return rng.choice(members, (1, self._per_identity))
        whole = len(members) - len(members) % self._per_identity
        shuffled = rng.permutation(members)[:whole]
        if self._cameras is None:
            return shuffled.reshape(-1, self._per_identity)
        # Sorted by camera and then dealt like cards, each camera's images go to different groups.
        by_camera = shuffled[np.argsort(self._cameras[shuffled], kind="stable")]
        return rng.permutation(by_camera.reshape(self._per_identity, -1).T)


def sampler_for(
    labels: Int[np.ndarray, "N"], batch_size: int, images_per_identity: int, cameras: Cameras = None
) -> Sampler:
    if images_per_identity:
        return IdentitySampler(labels, batch_size, images_per_identity, cameras)
    return PlainSampler(len(labels), batch_size)


class BalancedSampler(Sampler):
    """Every source fills an equal share of each batch, so small ones repeat. Any remainder goes to random sources."""

    def __init__(
        self,
        labels: Int[np.ndarray, "N"],
        sources: Int[np.ndarray, "N"],
        batch_size: int,
        images_per_identity: int,
        cameras: Cameras = None,
    ) -> None:
        self.steps_per_epoch = sampler_for(labels, batch_size, images_per_identity).steps_per_epoch
        self._rows = [np.flatnonzero(sources == source) for source in np.unique(sources)]
        self._group = max(images_per_identity, 1)
        self._batch_size = batch_size
        share = math.ceil(batch_size / self._group / len(self._rows)) * self._group
        try:
            self._samplers = [
                sampler_for(labels[rows], share, images_per_identity, None if cameras is None else cameras[rows])
                for rows in self._rows
            ]
        except ReidError as error:
            raise ReidError(
                f"With sampler.balance_sources, each source must fill {share} images of a batch, and one has too "
                "few images or identities. Lower batch_size, or leave that source out."
            ) from error

    def one_pass(self, rng: np.random.Generator) -> Int[np.ndarray, "steps B"]:
        steps = self.steps_per_epoch
        shares = [rows[sampler.exactly(steps, rng)] for rows, sampler in zip(self._rows, self._samplers, strict=True)]
        groups = rearrange(shares, "source step (turn k) -> step turn source k", k=self._group)
        # The sources take turns, in a new order for each batch, until it is full.
        order = rng.random((steps, 1, len(shares), 1)).argsort(axis=2)
        return np.take_along_axis(groups, order, axis=2).reshape(steps, -1)[:, : self._batch_size]


class SubsetSampler(Sampler):
    """What another sampler draws among some `rows`, in epochs of a given length."""

    def __init__(self, sampler: Sampler, rows: Int[np.ndarray, "N"], steps_per_epoch: int) -> None:
        self._sampler = sampler
        self._rows = rows
        self.steps_per_epoch = steps_per_epoch

    def one_pass(self, rng: np.random.Generator) -> Int[np.ndarray, "steps B"]:
        return self._rows[self._sampler.one_pass(rng)]
