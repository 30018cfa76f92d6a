"""What a codebase's reader is given, and what it returns."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from reid_jax.errors import ReidError

type Tensors = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Given:
    """What the user has said of a file. None leaves it to the reader. `reid import --help` explains each."""

    backbone: str | None = None
    codebase: str | None = None
    height: int | None = None
    width: int | None = None
    last_stride: int | None = None
    pooling: str | None = None
    feature: str | None = None
    normalisation: str | None = None
    cameras: str | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Source:
    tensors: Tensors
    path: Path
    given: Given

    def settings(self, name: str) -> dict[str, Any]:
        """The YAML file of this name beside the weights, if there is one. Its values are all text."""
        path = self.path.with_name(name)
        try:
            content = yaml.load(path.read_bytes(), yaml.BaseLoader) if path.is_file() else {}
        except yaml.YAMLError as error:
            raise ReidError(f"{path} is not valid YAML. Mend it, or move it away from the weights.") from error
        return content if isinstance(content, dict) else {}


@dataclasses.dataclass
class Reading:
    """What a file turns out to hold.

    Attributes:
        head: The tensors after the backbone, under this library's names.
        size: The height and width that the codebase's own configs use for such a model.
        assumptions: What the tensors do not show, and the reader took from the codebase's own configs.
        understood: The fields of `Given` that the reader has made use of, besides those that apply to every file.
    """

    description: str
    backbone: Tensors
    head: Tensors = dataclasses.field(default_factory=dict)
    architecture: dict[str, Any] = dataclasses.field(default_factory=dict)
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    preprocessing: dict[str, Any] = dataclasses.field(default_factory=dict)
    size: tuple[int, int] = (256, 128)
    assumptions: list[str] = dataclasses.field(default_factory=list)
    understood: list[str] = dataclasses.field(default_factory=list)

    def take_bnneck(self, neck: Tensors, given: Given, usual_feature: str) -> None:
        """Keeps or drops a BNNeck's tensors, as the test feature comes "after" or "before" it."""
        if not neck:
            return
        self.understood.append("feature")
        if not given.feature:
            self.assumptions.append(f"the feature {usual_feature} the BNNeck (--feature)")
        if (given.feature or usual_feature) == "after":
            self.architecture["neck"] = "bnneck"
            self.head |= prefixed(without_zero_bias(neck), "neck.")


def under(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def without(tensors: Tensors, *prefixes: str) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(prefixes)}


def prefixed(tensors: Tensors, prefix: str) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def renamed(tensors: Tensors, patterns: Mapping[str, str]) -> Tensors:
    """Each pattern is replaced at the start of a name, in turn."""
    for pattern, replacement in patterns.items():
        tensors = {re.sub(f"^{pattern}", replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def without_zero_bias(neck: Tensors) -> Tensors:
    """A BNNeck's bias is frozen at zero. Any other is kept, for strict loading to name."""
    return {name: tensor for name, tensor in neck.items() if name != "bias" or tensor.any()}


def joined_norms(norms: list[Tensors]) -> Tensors:
    """Batch norms side by side are one batch norm."""
    return {name: np.concatenate([norm[name] for norm in norms]) for name in norms[0]}


def refuse_others(source: Source, *known: str) -> None:
    """A tensor that nothing reads may belong to a layer that changes the embedding."""
    if others := list(without(source.tensors, *known)):
        raise ReidError(f"{source.path} has layers that cannot be imported, such as {others[0]}.")
