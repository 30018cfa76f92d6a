"""Reading published weights, from the Hugging Face hub or from a file."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from reid_jax import files
from reid_jax.errors import ReidError

TORCH_SUFFIXES = (".pth", ".pt", ".bin", ".tar")


def read_weights(source: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """A state dict, and whichever of `mean`, `std` and `interpolation` timm's config.json beside it states."""
    path = Path(source).expanduser()
    if not path.is_file():
        if path.suffix in (".safetensors", *TORCH_SUFFIXES) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
            raise ReidError(
                f"The weights {source} are not a file, a model folder or a hub name like timm/resnet50.tv_in1k."
            )
        path = _download(source)
    tensors = _read_torch(path) if path.suffix in TORCH_SUFFIXES else _read_safetensors(path)
    config = path.with_name("config.json")
    # Only the hub's own file names are sure to belong with a config.json.
    is_described = path.name in ("model.safetensors", "pytorch_model.bin") and config.exists()
    stated = files.read_json(config).get("pretrained_cfg", {}) if is_described else {}
    return (
        {
            name.removeprefix("module."): tensor.astype(np.float32, copy=False)
            for name, tensor in tensors.items()
            if not name.endswith("num_batches_tracked")
        },
        {key: stated[key] for key in ("mean", "std", "interpolation") if key in stated},
    )


def _download(repository: str) -> Path:
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download(repository, "config.json")
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise ReidError(
            f"Cannot get {repository} from the Hugging Face hub: {str(error).splitlines()[0]}\nCheck the name and "
            "the network, or fetch its model.safetensors and config.json elsewhere and give the former's path."
        ) from error


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ReidError(f"{path} is not a complete safetensors file ({error}). Download it again.") from error


def _read_torch(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError as error:
        raise ReidError(f"Reading {path} needs PyTorch: `pip install torch`, or use a safetensors file.") from error
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in state.get("state_dict", state).items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, LookupError) as error:
        raise ReidError(
            f"{path} is damaged, or holds more than a state dict of tensors, which is unsafe to load. "
            "Save the model's state_dict() alone."
        ) from error
