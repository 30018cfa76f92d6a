"""What is compared with what. Each case yields the rows of its table."""

import dataclasses
import functools
import importlib.util
import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import reid_jax
from benchmarks import data
from benchmarks.scoring import CASES as SCORING_CASES
from benchmarks.timing import Rate, isolated
from reid_jax.config.overrides import override

Rows = Iterator[dict[str, Any]]
FAMILIES = (
    *("resnet18", "resnet50", "resnext50_32x4d", "wide_resnet50_2", "densenet121", "mobilenet_v2"),
    *("mobilenet_v3_large", "mnasnet1_0", "googlenet", "inception_v3", "shufflenet_v2_x1_0", "squeezenet1_1"),
    *("scnet50", "osnet_x1_0", "vit_base_patch16", "dinov2_small_patch14"),
)
MODELS: dict[str, dict[str, Any]] = {
    "vit_base_patch16": {"model.backbone": "vit_base_patch16"},
    "osnet_x1_0": {"model.backbone": "osnet_x1_0"},
    "densenet121": {"model.backbone": "densenet121", "model.last_stride": 2},
    "fusion": {"model.modalities": "rgb,grey,edges", "model.last_stride": 2},
}
FAST_REID_IMAGES = 120 * (12_936 // 64) * 64  # Its recipe's epochs, steps and batch.


@dataclasses.dataclass
class Cases:
    """A CPU gets smaller batches, fewer steps and a fiftieth of the test split. `only` narrows a case's list."""

    has_gpu: bool
    only: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.batch_size, self.steps = (64, 200) if self.has_gpu else (16, 6)

    def bnneck(self) -> Rows:
        """Images of BNNeck ResNet-50 training. Targets on a GPU: 3× fast-reid, and 1.2× the hand-tuned step."""
        config = self._config()
        bare, whole = isolated("ours:training", config, self.steps)
        peers = {"fast-reid": self._fast_reid_rate, "eager PyTorch": isolated("pytorch:eager", config, self.steps)}
        peers["hand-tuned PyTorch step"] = isolated("pytorch:hand_tuned", config, self.steps)
        yield from _compared(whole, {"reid_jax, bare step": bare} | peers)
        floor = isolated("floor:floor", config)
        remark = (
            f"{floor['operations'] / 1e9:,.0f} GFLOP at {floor['peak_operations'] / 1e9:,.0f} a second; "
            f"{floor['bytes'] / 1e9:.1f} GB at {floor['peak_bytes'] / 1e9:,.0f}"
        )
        ratio = whole.images_per_second / floor["images_per_second"]
        yield {"side": "floor", "a second": floor["images_per_second"], "ours over it": ratio, "remark": remark}

    def models(self) -> Rows:
        """Other models' whole pipelines. Targets on a GPU: 2× eager PyTorch, and ViT level with the hand-tuned step."""
        for name in self.only or MODELS:
            config = self._config(MODELS[name])
            peers = {"eager PyTorch": isolated("pytorch:eager", config, self.steps)}
            if name.startswith("vit") and self.has_gpu:
                peers["hand-tuned PyTorch step"] = isolated("pytorch:hand_tuned", config, self.steps)
            whole = isolated("ours:training", config, self.steps)[1]
            yield from ({"model": name} | row for row in _compared(whole, peers))

    def test(self) -> Rows:
        """From Market-sized files to mAP, as a new process with compiled programs cached. Target on a GPU: 4×."""
        with tempfile.TemporaryDirectory() as folder:
            isolated("ours:save_random_model", self._config(), Path(folder, "model"))
            ours = isolated("ours:test_run", self._dataset, Path(folder))
        yield {"side": "reid_jax", "seconds": ours}
        if _has("fastreid", "faiss"):
            start, is_compiled = time.perf_counter(), isolated("fast_reid:test_run", self._dataset)
            theirs, remark = time.perf_counter() - start, "" if is_compiled else "unfair: compile its rank_cylib"
            yield {"side": "fast-reid", "seconds": theirs, "ours over it": theirs / ours, "remark": remark}

    def accuracy(self) -> Rows:
        """Recipes on real data, which must be prepared. Target: 86.1 mAP in a tenth of fast-reid's time."""
        for recipe in self.only or ["market1501-fast"]:
            with tempfile.TemporaryDirectory() as folder:
                run = isolated("ours:accuracy", recipe, Path(folder))
            for result in run["results"]:
                scores = {"on": result["dataset"], "rank-1": result["rank1"], "mAP": result["map"]}
                yield {"side": recipe, "training, s": run["training"], "in all, s": run["all"]} | scores
        if rate := self._fast_reid_rate:
            yield {
                "side": "fast-reid: its measured rate times its steps",
                "training, s": FAST_REID_IMAGES / rate.images_per_second,
            }

    def launch(self) -> Rows:
        """From `reid train` to the end of the first step of BNNeck ResNet-50. Target for the second launch: 15 s."""
        with tempfile.TemporaryDirectory() as folder:
            times = isolated("ours:launches", self._config({"model.weights": "default"}), Path(folder))
        yield from ({"launch": name, "seconds": s} for name, s in zip(("first", "second"), times, strict=True))

    def feeding(self) -> Rows:
        """The BNNeck pipeline at batch 64 with 2 CPU cores. Target on a GPU: 90% of the bare step."""
        config = self._config({"batch_size": 64})
        yield {"work": "the loop around an idle step", "a second": isolated("ours:feeding", config, 1000, cores=2)}
        if self.has_gpu:
            bare, whole = (r.images_per_second for r in isolated("ours:training", config, self.steps, cores=2))
            yield {"work": "the bare step", "a second": bare}
            yield {"work": "the whole pipeline", "a second": whole, "share of the bare step": whole / bare}

    def collectives(self) -> Rows:
        """What 8 simulated devices exchange in one compiled BNNeck step of 64 images each."""
        for kind, (count, size) in isolated("compiled:collectives", self._config({"batch_size": 512}), 8).items():
            yield {"collective": kind, "count": count, "MB": size / 1e6}

    def h100(self) -> Rows:
        """Kernels and memory traffic of one batch, as compiled for an H100. It needs jax[cuda], but no GPU."""
        if not _has("jax_plugins"):
            yield {"remark": "jax[cuda] is not installed"}
            return
        for name, job in itertools.product(self.only or ("resnet50", *MODELS), ("training", "embedding")):
            config = self._config({"batch_size": 64} | MODELS.get(name, {"model.backbone": name}))
            yield {"backbone": name, "work": job} | isolated("compiled:for_h100", config, job)

    def cyclegan(self) -> Rows:
        """The CycleGAN step, in pairs of images a second. Target on a GPU: 2× eager PyTorch."""
        size = (640, 1280) if self.has_gpu else (64, 128)
        for recipe in self.only or ("cyclegan-demo", "cyclegan-authors", "cyclegan"):
            config = reid_jax.recipe(recipe)
            config.augment.zoom, steps = 0.0, 10 if self.has_gpu or "demo" in recipe else 1
            if "demo" not in recipe:
                config.data.height, config.data.width = size
            peers = {"eager PyTorch": isolated("pytorch:cyclegan", config, steps)}
            label = {"recipe": f"{recipe}, {config.data.height}×{config.data.width}"}
            yield from (label | row for row in _compared(isolated("ours:cyclegan", config, steps), peers))

    def backbones(self) -> Rows:
        """Each family's bare step and embedding at 256×128, in images a second. Target on a CPU: level with PyTorch."""
        for name in self.only or FAMILIES:
            arguments, row = (name, 256 if self.has_gpu else 16, (256, 128), 450), dict[str, Any](backbone=name)
            sides = isolated("backbones:backbone", *arguments), isolated("pytorch:backbone", *arguments)
            for job, ours, theirs in zip(("training", "embedding"), *sides, strict=True):
                row |= {job: ours.images_per_second, f"PyTorch {job}": theirs.images_per_second}
                row[f"{job} ratio"] = ours.images_per_second / theirs.images_per_second
            yield row | {"compile, s": sides[0][0].start_up}

    def scoring(self) -> Rows:
        """Scoring and re-ranking embeddings of real sizes, with no compilation cache."""
        for name in self.only or ("market", "msmt17", "deepchange", "rerank-market"):
            case = SCORING_CASES[name]
            yield {"case": name} | (ours := isolated("scoring:run_ours", case))
            if case.peer_fits and _has(*["fastreid", "torchreid"][: 1 + case.rerank]):
                yield (peer := isolated("scoring:run_peer", case))
                yield {"side": "peer / reid-jax"} | {k: peer[k] / ours[k] for k in peer if k not in ("side", "mAP")}

    def search(self) -> Rows:
        """The exact top 10 in an index of width 512, in queries a second. Start-up includes reading the index."""
        for items in map(int, self.only or (20_000, 500_000)):
            counts = (1, 1000)
            peers = isolated("search:peer", items, counts) if _has("faiss") else [None] * len(counts)
            for count, ours, peer in zip(counts, isolated("search:ours", items, counts), peers, strict=True):
                yield from ({"items": items, "queries": count} | row for row in _compared(ours, {"faiss": peer}))

    @functools.cached_property
    def _dataset(self) -> Path:
        return data.market_like(1.0 if self.has_gpu else 0.02)

    @functools.cached_property
    def _fast_reid_rate(self) -> Rate | None:
        is_there = _has("fastreid", "faiss")
        return isolated("fast_reid:training", self._dataset, self.batch_size, self.steps) if is_there else None

    def _config(self, changes: dict[str, Any] | None = None) -> ConfigDict:
        config = reid_jax.recipe("market1501-bnneck")
        config.batch_size, config.loss.centre.weight = self.batch_size, 0.0  # The peers have no centre loss.
        config.data.update(train=(str(self._dataset),), test=("none",))
        override(config, changes or {})
        return config


def _has(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


def _compared(ours: Rate, others: dict[str, Rate | None]) -> Rows:
    for side, rate in ({"reid_jax": ours} | others).items():
        if not rate:
            yield {"side": side, "remark": "not installed"}
            continue
        ratio = None if rate is ours else ours.images_per_second / rate.images_per_second
        figures = {"a second": rate.images_per_second, "ours over it": ratio, "start-up, s": rate.start_up}
        yield {"side": side} | figures | {"peak GB": rate.peak_gigabytes, "remark": rate.remark}
