"""What the benchmarks share: a stopwatch, and a line that names the hardware."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import jax


def seconds(work: Callable[[], object]) -> float:
    """`work` must wait for its device."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(works: Mapping[str, Callable[[], object]], rounds: int = 3, at_least: float = 0.3) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that a change in the machine's load falls on all alike."""
    repeats = {name: max(1, round(at_least / seconds(work))) for name, work in works.items()}
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            time.sleep(0.05)  # The other library's threads spin for a while after their work.
            times[name].append(sum(seconds(work) for _ in range(repeats[name])) / repeats[name])
    return {name: statistics.median(values) for name, values in times.items()}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    accelerator = "" if jax.default_backend() == "cpu" else f"{jax.devices()[0].device_kind}; "
    return f"{accelerator}{os.cpu_count()} cores of {names[0] if names else platform.machine()}; jax {jax.__version__}"
