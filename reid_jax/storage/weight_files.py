"""Reading weights: from a file, from the Hugging Face hub or from their authors' address."""

import io
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from reid_jax.errors import ReidError, UnavailableError
from reid_jax.storage import torch_files
from reid_jax.utils import downloads, files

TORCH_FILE = re.compile(r"\.(pth|pyth|pt|bin|tar(-\d+)?)$")  # torchreid appends the epoch.
HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:/([\w.-]+))?")
HUB_PREFIX = "hf:"
WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")  # What DataParallel and torch.compile put before every name.


def read_weights(source: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """A state dict, and whichever of `mean`, `std` and `interpolation` timm's config.json beside it states."""
    path = fetch_weights(source)
    if TORCH_FILE.search(path.name):
        with path.open("rb") as file:
            tensors = _read_torch(file, path)
    else:
        tensors = _read_safetensors(path)
    config = path.with_name("config.json")
    # Only the hub's own file names are sure to belong with a config.json.
    is_described = path.name in ("model.safetensors", "pytorch_model.bin") and config.exists()
    stated = files.read_json(config).get("pretrained_cfg", {}) if is_described else {}
    state_dict = {
        WRAPPERS.sub("", name): tensor.astype(np.float32, copy=False)
        for name, tensor in tensors.items()
        if not name.endswith("num_batches_tracked")
    }
    return state_dict, {key: stated[key] for key in ("mean", "std", "interpolation") if key in stated}


def fetch_weights(source: str) -> Path:
    """The weights' local file, which is downloaded first if need be."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if source.startswith(("https://", "http://")):
        return downloads.fetched(source, ".pth", _if_state_dict)
    is_file_name = source.endswith(".safetensors") or TORCH_FILE.search(source)
    match = HUB_NAME.fullmatch(source.removeprefix(HUB_PREFIX))
    if not match or ((is_file_name or match[2]) and not source.startswith(HUB_PREFIX)):
        raise ReidError(
            f"The weights {source} are not a file, a model folder or a hub name like timm/resnet50.tv_in1k."
        )
    return _from_hub(match[1], match[2])


def _from_hub(repository: str, file: str | None) -> Path:
    import huggingface_hub

    try:
        if not file:
            huggingface_hub.hf_hub_download(repository, "config.json")
        return Path(huggingface_hub.hf_hub_download(repository, file or "model.safetensors"))
    except Exception as error:  # The hub lets its HTTP library's own kinds through.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UnavailableError(
            f"Cannot get {repository} from the Hugging Face hub: {cause}\nCheck the name and "
            f"the network, or fetch its {file or 'model.safetensors and config.json'} elsewhere and give the path."
        ) from error


def _if_state_dict(content: bytes) -> bytes:
    try:
        _read_torch(io.BytesIO(content), "it")
    except ReidError as error:
        raise ValueError("it gave something other than a PyTorch state dict") from error
    return content


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ReidError(f"{path} is not a complete safetensors file ({error}). Download it again.") from error


def _read_torch(file: IO[bytes], path: Path | str) -> dict[str, np.ndarray]:
    start = file.read(512)
    file.seek(0)
    if start[257:262] == b"ustar":
        raise ReidError(
            f"{path} is in PyTorch's first, tar format, which cannot be loaded safely. The hub has torchvision's "
            "weights of that time, such as timm/resnet50.tv_in1k. If you trust the file, load it in PyTorch with "
            "weights_only=False and save it again."
        )
    try:
        state = torch_files.read(file)
        tensors = state.get("state_dict", state.get("model", state))
        return {name: tensor.numpy() for name, tensor in tensors.items()}
    except Exception as error:  # A damaged pickle can fail in any way.
        raise ReidError(
            f"{path} is damaged, or holds more than tensors and plain values, which is unsafe to load. "
            "Save the model's state_dict() alone."
        ) from error
