"""What the benchmarks share: a stopwatch, and a line that names the hardware."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import jax


def seconds(work: Callable[[], object]) -> float:
    """`work` must wait for its device."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def steady_seconds(work: Callable[[], object], rounds: int = 3, at_least: float = 1.0) -> tuple[float, float]:
    """The first call's seconds, and the median of later ones."""
    first, times = seconds(work), list[float]()
    while len(times) < rounds or sum(times) < at_least:
        times.append(seconds(work))
    return first, statistics.median(times)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    accelerator = "" if jax.default_backend() == "cpu" else f"{jax.devices()[0].device_kind}; "
    return f"{accelerator}{os.cpu_count()} cores of {names[0] if names else platform.machine()}; jax {jax.__version__}"
