"""Settings of JAX that hold for a whole process."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp

from reid_jax import files
from reid_jax.errors import ReidError, unknown

PRECISIONS = ("auto", "float32", "bfloat16")


_PLAIN = contextvars.ContextVar("plain", default=False)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cuda_capability() -> float:
    """8 for an A100 and 9 for an H100. Other makers' devices have 0."""
    device = jax.local_devices()[0]
    return float(device.compute_capability) if "cuda" in device.client.platform_version else 0


def forms() -> str:
    """Which of their equal forms layers take: those that are fastest on a "cpu" or a "gpu", or the "plain" ones."""
    return "plain" if _PLAIN.get() else jax.default_backend()


@contextlib.contextmanager
def plain_forms() -> Iterator[None]:
    """Goes around tracing for another runtime, which has fast paths of its own."""
    token = _PLAIN.set(True)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def compute_dtype(precision: str) -> jnp.dtype:
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if precision == "auto":
        precision = "float32" if on_cpu() else "bfloat16"
    return jnp.dtype(precision)


def set_up() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has. Call it before anything computes."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # `memory.recycling` reaches only the main thread.
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@contextlib.contextmanager
def explaining_lack_of_memory(cure: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        cause = str(error).partition("\n")[0]
        raise ReidError(f"Out of memory ({cause}). {cure}") from error
