"""Stopwatches, and processes to use them in."""

import dataclasses
import multiprocessing
import os
import pkgutil
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

Work = Callable[[], object]
"""It must wait for its device."""


@dataclasses.dataclass(frozen=True)
class Rate:
    """`start_up` is what the first call took beyond a later one. Memory is the GPU's, or else the process's."""

    images_per_second: float
    start_up: float
    peak_gigabytes: float
    remark: str = ""


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def rate_of(work: Work, images: int, rounds: int = 3, at_least: float = 2.0, warm_up: int = 1) -> Rate:
    """By the median call."""
    first, times = [seconds(work) for _ in range(warm_up)], list[float]()
    while len(times) < rounds or sum(times) < at_least:
        times.append(seconds(work))
    steady = statistics.median(times)
    return Rate(images / steady, max(sum(first) - warm_up * steady, 0), peak_gigabytes())


def peak_gigabytes() -> float:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    if not torch and (jax := sys.modules.get("jax")) and (memory := jax.local_devices()[0].memory_stats()):
        return memory["peak_bytes_in_use"] / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def isolated(function: str, *arguments: Any, cores: int | None = None) -> Any:
    """Calls MODULE:FUNCTION of this package in a new process, which may be held to some `cores`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, function, arguments, cores).result()


def _call(function: str, arguments: tuple, cores: int | None) -> Any:
    os.dup2(2, 1)  # Peers print.
    multiprocessing.set_start_method("fork", force=True)  # As their data loaders would have it.
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    return pkgutil.resolve_name(f"benchmarks.{function}")(*arguments)


def hardware() -> tuple[bool, str]:
    """Whether there is a GPU, and a line that names it all."""
    import jax

    info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    processor = info.partition("model name")[2].partition("\n")[0].strip("\t :") or platform.machine()
    has_gpu = jax.default_backend() != "cpu"
    accelerator = f"one {jax.devices()[0].device_kind} in mixed precision" if has_gpu else "no GPU, float32"
    return has_gpu, f"{os.cpu_count()} cores of {processor}; {accelerator}; jax {jax.__version__}"
