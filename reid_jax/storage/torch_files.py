"""Reading what `torch.save` wrote, without PyTorch. A file may name only tensors, plain values and layers.

Since PyTorch 1.6 it is a zip of one pickle and a file for each storage. Before that it was five pickles (three of
header, the object, and its storages' keys) and then each storage's length and bytes.
"""

import collections
import dataclasses
import math
import pickle
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
MOST_LAYERS = 100_000
STORAGE_TYPES: dict[str, Any] = {
    **{"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "BFloat16Storage": jnp.bfloat16},
    **{"LongStorage": "<i8", "IntStorage": "<i4", "ShortStorage": "<i2", "CharStorage": "i1"},
    **{"ByteStorage": "u1", "BoolStorage": "?"},
}
# Checkpoints hold their scores and settings as these, which nothing here needs.
SKIPPED = (
    *("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "_codecs.encode"),
    *("torch.Size", "torch.device", "torch.Tensor", "torch.nn.parameter.Parameter"),
    *("torch.float16", "torch.float32", "torch.float64", "torch.bfloat16", "torch.bool"),
    *("torch.int8", "torch.int16", "torch.int32", "torch.int64", "torch.uint8"),
    *("__builtin__.set", "builtins.set", "torch.nn.backends.thnn._get_thnn_function_backend"),
)
# Where the classes of a whole saved network come from. The second is reid-strong-baseline's, which may save one.
LAYER_MODULES = ("torch.nn.modules.", "modeling.", "torch.nn.parallel.")


@dataclasses.dataclass
class _Storage:
    dtype: np.dtype
    content: bytes = b""


@dataclasses.dataclass
class Tensor:
    """A view of a storage, whose bytes are read after the pickle."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def numpy(self) -> np.ndarray:
        """A float32 copy. NumPy itself refuses a view that leaves its buffer."""
        content, dtype = self.storage.content, self.storage.dtype
        if math.prod(self.shape) * dtype.itemsize > len(content):
            raise ValueError("a tensor is larger than its storage")
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, content, self.offset * dtype.itemsize, strides).astype(np.float32)


def read(file: IO[bytes]) -> Any:
    """The saved object, with a `Tensor` for each tensor. A whole network becomes its state dict."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    saved = _read_zip(file) if is_zip else _read_pickles(file)
    return Layer.state_dict(saved, iter(range(MOST_LAYERS))) if isinstance(saved, Layer) else saved


def _read_zip(file: IO[bytes]) -> Any:
    storages: dict[str, _Storage] = {}
    with zipfile.ZipFile(file) as archive:
        top = archive.namelist()[0].partition("/")[0]
        if f"{top}/byteorder" in archive.namelist() and archive.read(f"{top}/byteorder") != b"little":
            raise ValueError("its numbers are big-endian")
        saved = _Unpickler(archive.open(f"{top}/data.pkl"), storages).load()
        for key, storage in storages.items():
            storage.content = archive.read(f"{top}/data/{key}")
    return saved


def _read_pickles(file: IO[bytes]) -> Any:
    storages: dict[str, _Storage] = {}
    if _Unpickler(file, storages).load() != MAGIC_NUMBER:
        raise ValueError("it is not a PyTorch file")
    _version, _system, saved, keys = (_Unpickler(file, storages).load() for _ in range(4))
    for key in keys:
        size = int.from_bytes(file.read(8), "little") * storages[key].dtype.itemsize
        storages[key].content = file.read(size)
        if len(storages[key].content) != size:
            raise EOFError("it is cut short")
    return saved


class _Skipped:
    def __setstate__(self, _state: object) -> None:
        pass


class Layer:
    """Stands in for a saved `torch.nn.Module`. It holds its attributes, and none of its code."""

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.attributes = attributes

    def state_dict(self, budget: Iterator[int], prefix: str = "") -> dict[str, Tensor]:
        """Each layer takes an item of `budget`, since a small file can hold the same layer very many times."""
        next(budget)
        own = self.attributes["_parameters"] | self.attributes["_buffers"]
        tensors = {prefix + name: tensor for name, tensor in own.items() if tensor is not None}
        for name, layer in self.attributes["_modules"].items():
            if layer is not None:
                tensors |= Layer.state_dict(layer, budget, f"{prefix}{name}.")
        return tensors


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2's files need it.
        self._storages = storages

    def find_class(self, module: str, name: str) -> Callable[..., Any] | str:
        """A harmless substitute for what the pickle names. Each function is new, as a pickle can set its attributes."""
        if module in ("torch", "torch.cuda") and name in STORAGE_TYPES:
            return name
        if module.startswith(LAYER_MODULES):
            return type("Layer", (Layer,), {})
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return collections.OrderedDict
            case "collections.Counter":  # A scheduler's milestones.
                return lambda *items: dict(*items)
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda *parts: Tensor(*parts[:4])
            case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch._tensor._rebuild_from_type_v2":  # A tensor that was given attributes.
                return lambda _rebuild, _kind, parts, _attributes: Tensor(*parts[:4])
            case other if other in SKIPPED:
                return lambda *_: _Skipped()
        raise pickle.UnpicklingError(f"it names {module}.{name}")

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] == "module":  # Before 1.6, a layer's class came with its source text.
            return reference[1]
        _, storage_type, key, _device, _length, *view = reference
        if any(view):
            raise pickle.UnpicklingError("one of its storages is a view of another")
        return self._storages.setdefault(key, _Storage(np.dtype(STORAGE_TYPES[storage_type])))
