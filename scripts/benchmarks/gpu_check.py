"""All that only a GPU can show, most important first: correctness, then speed, then accuracy.

Each piece runs in a process of its own and writes its result as it ends, so the same command carries on where the last
one stopped. Without a GPU it is a rehearsal at small sizes, in which only correctness is judged.
"""

import contextlib
import dataclasses
import functools
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

import reid_jax
from benchmarks.cases import METHODS, MODELS, Cases
from reid_jax.config.overrides import override
from reid_jax.utils import files

Row = dict[str, Any]
UNFINISHED = 3  # The exit status while pieces remain.
SAVING_SECONDS = 30  # Kept back from a call's time, for a run to write its checkpoint.
REHEARSAL = {"epochs": 1, "batch_size": 256, "data.height": 28, "data.width": 14, "augment.pad": 1}
# Their parts need a few rows, and their networks are large.
REHEARSAL_OF_METHODS = {"batch_size": 32, "data.height": 48, "data.width": 28, "sampler.steps_per_epoch": 2}


@dataclasses.dataclass(frozen=True)
class Target:
    """A bound on one `column` of the row whose first values include `row`."""

    row: str
    column: str
    least: float = float("-inf")
    most: float = float("inf")

    def verdict(self, rows: Sequence[Row]) -> str:
        bound = f"at least {self.least:g}" if self.least > float("-inf") else f"at most {self.most:g}"
        values = [row[self.column] for row in rows if self.row in row.values() and self.column in row]
        if not values:
            return f"{self.row}, {self.column}, {bound}: not measured"
        outcome = "met" if self.least <= values[0] <= self.most else "MISSED"
        return f"{self.row}, {self.column}, {bound}: {outcome} at {values[0]:.2f}"


@dataclasses.dataclass(frozen=True)
class Piece:
    """`rows` takes whether there is a GPU, and a folder that lasts. It starts only with `minutes` in hand."""

    rows: Callable[[bool, Path], Iterable[Row]]
    minutes: float
    targets: tuple[Target, ...] = ()
    resumes: bool = False


def _agreement(check: str, *arguments: Any) -> Piece:
    def rows(_has_gpu: bool, _folder: Path) -> Iterable[Row]:
        from benchmarks.agreement import compared

        return compared(check, *arguments)

    return Piece(rows, 1.5)


def _speed(case: str, only: str | None, minutes: float, *targets: Target) -> Piece:
    def rows(has_gpu: bool, _folder: Path) -> Iterable[Row]:
        size = "market" if only == "msmt17" and not has_gpu else only
        cases = Cases(has_gpu, [size] if size else ())
        if not has_gpu:
            cases.rounds, cases.size = 1, (64, 32)
        return getattr(cases, case)()

    return Piece(rows, minutes, targets)


def _accuracy(recipe: str, *targets: Target) -> Piece:
    return Piece(functools.partial(_trained, recipe), 2, targets, resumes=True)


def _trained(recipe: str, has_gpu: bool, folder: Path) -> Iterable[Row]:
    """On real data, which must be prepared. The seconds leave out start-up and testing."""
    from reid_jax.storage.metrics_log import read_metrics

    config = reid_jax.recipe(recipe)
    if not has_gpu:
        override(config, REHEARSAL)
        if config.model.variant != "none" or config.sampler.steps_per_epoch:
            override(config, REHEARSAL_OF_METHODS)
    results = reid_jax.train(config, folder / recipe, devices=1)
    images = files.read_json(folder / recipe / "run.json")["steps_per_epoch"] * config.batch_size
    seconds = sum(images / row["images_per_second"] for row in read_metrics(folder / recipe) if "epoch" in row)
    for result in results:
        yield {"on": result["dataset"], "rank-1": result["rank1"], "mAP": result["map"], "training, s": seconds}


def _faster(peer: str, ratio: float) -> Target:
    return Target(peer, "ours over it", ratio)


_market = functools.partial(Target, "market1501")
PIECES = {
    "step-resnet": _agreement("step", "resnet18"),
    "embedding-resnet": _agreement("embedding", "resnet50"),
    "score": _agreement("score"),
    "attention-odd": _agreement("fused_attention", 129),
    "attention-even": _agreement("fused_attention", 130),
    "step-vit": _agreement("step", "vit_tiny_patch16"),
    "embedding-vit": _agreement("embedding", "dinov2_small_patch14"),
    **{f"embedding-{name}": _agreement("embedding", f"{name}_tiny") for name in ("convnext", "swin")},
    **{f"step-{name}": _agreement("method_step", name) for name in (*METHODS, "cpu")},
    "bnneck-fast-reid": _speed("bnneck", "fast-reid", 5, _faster("fast-reid", 3)),
    "bnneck-hand-tuned": _speed("bnneck", "hand-tuned", 5, _faster("hand-tuned", 1.2)),
    "scoring-msmt17": _speed("scoring", "msmt17", 3, Target("peer / reid-jax", "compiled, s", 200)),
    **{f"training-{name}": _speed("models", name, 4, _faster("eager", 2)) for name in MODELS},
    **{f"training-{name}": _speed("methods", name, 4, _faster("eager", 2)) for name in ("transreid", "pcl-clip")},
    **{f"training-{name}": _speed("methods", name, 4, _faster("fast-reid", 2)) for name in ("sbs", "mgn")},
    "files-to-map": _speed("test", None, 4, _faster("fast-reid", 4)),
    "launch": _speed("launch", None, 3, Target("second", "seconds", most=15)),
    "feeding": _speed("feeding", None, 3, _faster("bare", 0.9)),
    "cyclegan": _speed("cyclegan", "cyclegan", 5, _faster("eager", 2)),
    "market1501-fast": _accuracy("market1501-fast", _market("mAP", 86.1), _market("training, s", most=60)),
    "market1501-bnneck": _accuracy("market1501-bnneck", _market("rank-1", 94.0), _market("mAP", 85.4)),
    "cross-domain-best": _accuracy("cross-domain-best", Target("viper", "rank-1", 50)),
    "market1501-best": _accuracy("market1501-best", _market("mAP", 95)),
    # Within half a point of the published mAP.
    "market1501-transreid": _accuracy("market1501-transreid", _market("mAP", 88.5)),
    "market1501-pcl-clip": _accuracy("market1501-pcl-clip", _market("mAP", 90.9)),
    "market1501-sbs": _accuracy("market1501-sbs", _market("mAP", 88.8)),
    "market1501-mgn": _accuracy("market1501-mgn", _market("mAP", 89.3)),
}


def gpu_check(has_gpu: bool, hardware: str, folder: Path, minutes: float, only: Sequence[str]) -> int:
    """Runs the pieces that have no result, for up to `minutes`. Those named in `only` run again if they have one."""
    if strange := set(only) - set(PIECES):
        raise SystemExit(f"There is no piece {strange.pop()}. Choose from: {', '.join(PIECES)}.")
    folder = (folder / ("gpu" if has_gpu else "rehearsal")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for name in only:
        (folder / f"{name}.json").unlink(missing_ok=True)
    deadline, is_first = time.monotonic() + 60 * minutes - SAVING_SECONDS, True
    for name in only or PIECES:
        if (path := folder / f"{name}.json").exists():
            continue
        if not is_first and deadline - time.monotonic() < 60 * PIECES[name].minutes:
            break
        print(f"\n{name}", flush=True)
        status = _in_time(name, has_gpu, hardware, folder, deadline)
        if not path.exists():
            # Another call gives it more time only if it resumes, or did not have all of this one.
            if status is None and (PIECES[name].resumes or not is_first):
                break
            cause = f"It took over {minutes:g} minutes." if status is None else f"Its process ended with {status}."
            files.write_json(path, {"hardware": hardware, "rows": [], "verdicts": [], "error": cause})
        is_first = False
    return _summarise(folder, only or list(PIECES))


def _in_time(name: str, has_gpu: bool, hardware: str, folder: Path, deadline: float) -> int | None:
    """The exit status of the piece's process, or None if it had to be stopped."""
    command = [sys.executable, "-m", "benchmarks.gpu_check", name, "gpu" if has_gpu else "cpu", hardware, str(folder)]
    search_path = os.pathsep.join(filter(None, (str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH"))))
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": search_path}, process_group=0) as process:
        try:
            return process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)  # A training run saves, and then stops.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SAVING_SECONDS)
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _run_piece(name: str, has_gpu: bool, hardware: str, folder: Path) -> None:
    piece, rows, error, start = PIECES[name], list[Row](), None, time.monotonic()
    try:
        rows.extend(piece.rows(has_gpu, folder))
    except Exception as failure:  # One piece's failure must not cost the others.
        traceback.print_exc()
        error = f"{type(failure).__name__}: {failure}"[:2000]
    if wrong := [f"{row['figure']} in {row['precision']}" for row in rows if row.get("ok") is False]:
        error = f"Not the CPU's result: {', '.join(wrong)}."
    verdicts = [target.verdict(rows) for target in piece.targets if has_gpu]
    result = {"hardware": hardware, "seconds": time.monotonic() - start, "rows": rows, "verdicts": verdicts}
    files.write_json(folder / f"{name}.json", result | {"error": error})
    print(tabulate(rows, "keys", floatfmt=",.4g"), *verdicts, sep="\n", flush=True)


def _summarise(folder: Path, names: Sequence[str]) -> int:
    results = {name: files.read_json(path) for name in names if (path := folder / f"{name}.json").exists()}
    files.write_json(folder / "all.json", {name: files.read_json(folder / f"{name}.json") for name in _done(folder)})
    lines = [
        (name, f"FAILED: {result['error'][:200]}" if result["error"] else "\n".join(result["verdicts"]) or "ok")
        for name, result in results.items()
    ]
    print(f"\n{tabulate(lines)}\nEvery result is in {folder / 'all.json'}.")
    if remaining := [name for name in names if name not in results]:
        print(f"Still to run: {', '.join(remaining)}. Call gpu-check again to carry on.")
    has_failed = any(result["error"] for result in results.values())
    return UNFINISHED if remaining else int(has_failed)


def _done(folder: Path) -> list[str]:
    return [name for name in PIECES if (folder / f"{name}.json").exists()]


if __name__ == "__main__":
    _run_piece(sys.argv[1], sys.argv[2] == "gpu", sys.argv[3], Path(sys.argv[4]))
