"""Attention and activation maps, against the arrays that the network itself computes with."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_model
from PIL import Image

from reid_jax.data.datasets import open_dataset
from reid_jax.inference.maps import maps_of
from reid_jax.models import network
from reid_jax.models.backbones import vit
from reid_jax.models.network import Architecture
from reid_jax.reports.pictures import overlaid

VIT = Architecture("vit_narrow_patch8")
TRANSREID = dataclasses.replace(VIT, variant="transreid", options=(("patch_stride", 6),), cameras=("demo/1", "demo/2"))


@pytest.fixture(scope="module")
def records():
    return open_dataset("demo/street-40").splits["query"][:9]  # One more than a batch.


def calls_of(model, records, module, name, monkeypatch):
    """The arguments of each call of a function, while the model embeds the records."""
    function, [inputs] = getattr(module, name), model.input_batches(records)

    def run(variables, inputs):
        calls = []
        monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
        model.network.apply(variables, inputs)
        return calls

    return jax.device_get(jax.jit(run)(model.variables, inputs))


@pytest.mark.parametrize(
    ("architecture", "grid", "last_blocks"),
    [(TRANSREID, (5, 2), [2]), (dataclasses.replace(VIT, modalities=("rgb", "grey")), (4, 2), [2, 6])],
)
def test_attention_is_the_class_tokens_in_each_last_block(architecture, grid, last_blocks, records, monkeypatch):
    monkeypatch.setattr(vit, "padded_for_attention", lambda x, *_: jnp.pad(x, ((0, 0), (0, 1), (0, 0))))  # As a GPU.
    model = random_model(architecture, (32, 16))
    kind, values = maps_of(model, records)
    calls, expected = calls_of(model, records, vit, "attention", monkeypatch), []
    for query, key, value, count in (calls[number] for number in last_blocks):
        weights = np.exp((query[:, :1] * key[:, :count]).sum(-1) / key.shape[-1] ** 0.5)
        weights *= np.linalg.norm(value[:, :count], axis=-1) / weights.sum(1, keepdims=True)
        expected.append(weights.mean(-1)[:, 1:].reshape(-1, *grid))
    assert kind == "attention"
    np.testing.assert_allclose(values, np.mean(expected, 0), rtol=1e-3)


def test_without_the_class_token_it_is_each_places_share_of_the_average(records, monkeypatch):
    model = random_model(dataclasses.replace(VIT, pooling="average"), (32, 16))
    kind, values = maps_of(model, records)
    [(features,)] = calls_of(model, records, network, "global_average", monkeypatch)
    assert kind == "activation"
    np.testing.assert_allclose(values, np.einsum("bhwc,bc->bhw", features, features.mean((1, 2))), rtol=1e-3)


def test_the_overlay_is_red_where_the_map_is_high():
    pixels = np.asarray(overlaid(Image.new("RGB", (20, 40)), np.array([[0, 0.9], [0, 0], [0, 0], [1, 0]])), int)
    is_red = pixels[..., 0] > pixels[..., 2] + 30
    assert is_red[0, -1] and is_red[-1, 0] and not is_red[0, 0] and not is_red[-1, -1]
