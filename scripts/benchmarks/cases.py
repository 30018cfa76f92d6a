"""What is compared with what. Each case yields the rows of its table."""

import dataclasses
import functools
import importlib.util
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import reid_jax
from benchmarks import data
from benchmarks.scoring import CASES as SCORING_CASES
from benchmarks.timing import Call, interleaved, isolated
from reid_jax.config.overrides import override

Rows = Iterator[dict[str, Any]]
FAMILIES = (
    *("resnet18", "resnet50", "resnext50_32x4d", "wide_resnet50_2", "densenet121", "mobilenet_v2"),
    *("mobilenet_v3_large", "mnasnet1_0", "googlenet", "inception_v3", "shufflenet_v2_x1_0", "squeezenet1_1"),
    *("scnet50", "osnet_x1_0", "vit_base_patch16", "dinov2_small_patch14", "clip_base_patch16"),
    *("convnext_tiny", "swin_tiny"),
)
MODELS: dict[str, dict[str, Any]] = {
    "vit_base_patch16": {"model.backbone": "vit_base_patch16"},
    "osnet_x1_0": {"model.backbone": "osnet_x1_0"},
    "densenet121": {"model.backbone": "densenet121", "model.last_stride": 2},
    "fusion": {"model.modalities": "rgb,grey,edges", "model.last_stride": 2},
}
METHODS = ("transreid", "pcl-clip", "sbs", "mgn")
EMBEDDERS = ("resnet34", "resnet50", "deit_small_patch16", "dinov2_small_patch14")
OURS = "reid_jax"
NEEDS = {"fast-reid": ("fastreid", "faiss", "pyximport"), "faiss": ("faiss",), "OpenVINO": ("openvino",)}


@dataclasses.dataclass
class Cases:
    """A CPU gets smaller batches, fewer steps and a fiftieth of the test split. `only` narrows a case's list."""

    has_gpu: bool
    only: Sequence[str] = ()
    rounds: int = 5
    size: tuple[int, int] = data.SIZE

    def __post_init__(self) -> None:
        self.batch_size, self.steps = (64, 50) if self.has_gpu else (16, 2)

    def bnneck(self) -> Rows:
        """Images a second of BNNeck ResNet-50 training, as a whole pipeline. --only picks peers."""
        config = self._config()
        peers = {
            "bare": ("ours:bare_step", config, self.steps),
            "fast-reid": ("fast_reid:training", self._dataset, self.size, self.batch_size, self.steps),
            "eager": ("pytorch:eager", config, self.steps),
            "hand-tuned": ("pytorch:hand_tuned", config, self.steps),
        }
        chosen = {name: peers[name] for name in self.only or peers}
        yield from self._compared(("ours:training", config, self.steps), chosen)

    def floor(self) -> Rows:
        """The most images a second that this device's measured peaks allow the BNNeck step."""
        config = self._config()
        floor = isolated("floor:floor", config)
        remark = (
            f"{floor['operations'] / 1e9:,.0f} GFLOP at {floor['peak_operations'] / 1e9:,.0f} a second; "
            f"{floor['bytes'] / 1e9:.1f} GB at {floor['peak_bytes'] / 1e9:,.0f}"
        )
        yield {"a second": floor["images_per_second"], "remark": remark}

    def models(self) -> Rows:
        """Images a second of other models' training, as whole pipelines."""
        for name in self.only or MODELS:
            config = self._config(MODELS[name])
            peers = {"eager": ("pytorch:eager", config, self.steps)}
            yield from ({"model": name} | row for row in self._compared(("ours:training", config, self.steps), peers))

    def methods(self) -> Rows:
        """Images a second of each method's bare step, as in its Market-1501 recipe."""
        for name in self.only or METHODS:
            config, steps = reid_jax.recipe(f"market1501-{name}"), 10 if self.has_gpu else 1
            config.batch_size = config.batch_size if self.has_gpu else 8
            if self.size != data.SIZE:
                config.data.height, config.data.width = self.size
            is_fast_reids = name in ("sbs", "mgn")
            peers = {"fast-reid" if is_fast_reids else "eager": ("pytorch_methods:training", name, config, steps)}
            yield from ({"method": name} | row for row in self._compared(("methods:training", config, steps), peers))

    def test(self) -> Rows:
        """From Market-sized files to mAP, as a new process with compiled programs cached."""
        with tempfile.TemporaryDirectory() as folder:
            isolated("ours:save_random_model", self._config(), Path(folder, "model"))
            ours = isolated("ours:test_run", self._dataset, Path(folder))
        yield {"side": OURS, "seconds": ours}
        if _has(*NEEDS["fast-reid"]):
            start, is_compiled = time.perf_counter(), isolated("fast_reid:test_run", self._dataset)
            theirs, remark = time.perf_counter() - start, "" if is_compiled else "unfair: compile its rank_cylib"
            yield {"side": "fast-reid", "seconds": theirs, "ours over it": theirs / ours, "remark": remark}

    def launch(self) -> Rows:
        """From `reid train` to the end of the first step of BNNeck ResNet-50."""
        with tempfile.TemporaryDirectory() as folder:
            times = isolated("ours:launches", self._config({"model.weights": "default"}), Path(folder))
        yield from ({"launch": name, "seconds": s} for name, s in zip(("first", "second"), times, strict=True))

    def feeding(self) -> Rows:
        """Images a second of the loop at batch 64 with 2 CPU cores, around an idle step or, on a GPU, the BNNeck's."""
        config = self._config({"batch_size": 64})
        if self.has_gpu:
            ours, bare = ("ours:training", config, self.steps), ("ours:bare_step", config, self.steps)
            yield from self._compared(ours, {"bare": bare}, cores=2)
        else:
            yield from self._compared(("ours:feeding", config, 200), {}, cores=2)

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
        """The CycleGAN step, in pairs of images a second."""
        size = (640, 1280) if self.has_gpu else (64, 128)
        for recipe in self.only or ("cyclegan-demo", "cyclegan-authors", "cyclegan"):
            config = reid_jax.recipe(recipe)
            config.augment.zoom, steps = 0.0, 10 if self.has_gpu or "demo" in recipe else 1
            if "demo" not in recipe:
                config.data.height, config.data.width = size
            rows = self._compared(("ours:cyclegan", config, steps), {"eager": ("pytorch:cyclegan", config, steps)})
            yield from ({"recipe": f"{recipe}, {config.data.height}×{config.data.width}"} | row for row in rows)

    def embedding(self) -> Rows:
        """Images a second of embedding at 256×128, beside PyTorch and, on a CPU, OpenVINO."""
        for name in self.only or EMBEDDERS:
            arguments = name, 1024 if self.has_gpu else 32
            peers = {"eager": ("pytorch:embedding", *arguments)}
            if not self.has_gpu:
                peers["OpenVINO"] = ("open_vino:embedding", *arguments)
            yield from ({"backbone": name} | row for row in self._compared(("backbones:embedding", *arguments), peers))

    def backbones(self) -> Rows:
        """Images a second of each family's bare step and embedding at 256×128."""
        counts = {"training": self.batch_size, "embedding": 1024 if self.has_gpu else 32}
        for name, (job, count) in itertools.product(self.only or FAMILIES, counts.items()):
            rows = self._compared((f"backbones:{job}", name, count), {"eager": (f"pytorch:{job}", name, count)})
            yield from ({"backbone": name, "work": job} | row for row in rows)

    def scoring(self) -> Rows:
        """Scoring and re-ranking embeddings of real sizes, with no compilation cache."""
        for name in self.only or ("market", "msmt17", "deepchange", "rerank-market"):
            case = SCORING_CASES[name]
            yield {"case": name} | (ours := isolated("scoring:run_ours", case))
            if case.peer_fits and _has(*NEEDS["fast-reid"], *["torchreid"] * case.rerank):
                yield (peer := isolated("scoring:run_peer", case))
                ratios = {key: peer[key] / ours[key] for key in peer if key not in ("side", "mAP")}
                yield {"side": "peer / reid-jax"} | ratios

    def search(self) -> Rows:
        """The exact top 10 in an index of width 512, in queries a second. Start-up includes reading the index."""
        for items, count in itertools.product(map(int, self.only or (20_000, 500_000)), (1, 1000)):
            rows = self._compared(("search:ours", items, count), {"faiss": ("search:peer", items, count)})
            yield from ({"items": items, "queries": count} | row for row in rows)

    def shell_search(self) -> Rows:
        """Processor seconds of `reid search` for one image, as a new process."""
        image = next((self._dataset / "query").iterdir())
        for name in self.only or ("resnet50", "dinov2_small_patch14"):
            with tempfile.TemporaryDirectory() as folder:
                isolated("ours:save_random_model", self._config({"model.backbone": name}), Path(folder, "model"))
                first, *later = isolated("ours:search_run", Path(folder), image)
            yield {"backbone": name, "first": first, "later": statistics.median(later), "range": _range(later)}

    def _compared(self, ours: Call, peers: Mapping[str, Call], cores: int | None = None) -> Rows:
        """A row for each side. Its ratio is the median of the rounds' ratios."""
        present = {name: call for name, call in peers.items() if _has(*NEEDS.get(name, ()))}
        by_side = interleaved({OURS: ours, **present}, self.rounds, cores)
        for side, laps in by_side.items():
            rates = [lap.items_per_second for lap in laps]
            row: dict[str, Any] = {"side": side, "a second": statistics.median(rates), "range": _range(rates)}
            if side != OURS:
                ratios = [lap.items_per_second / rate for lap, rate in zip(by_side[OURS], rates, strict=True)]
                row |= {"ours over it": statistics.median(ratios), "its range": _range(ratios)}
            last = laps[-1]
            yield row | {"start-up, s": last.start_up, "peak GB": last.peak_gigabytes, "remark": last.remark}
        yield from ({"side": name, "remark": "not installed"} for name in peers.keys() - present.keys())

    @functools.cached_property
    def _dataset(self) -> Path:
        return data.market_like(1.0 if self.has_gpu else 0.02)

    def _config(self, changes: dict[str, Any] | None = None) -> ConfigDict:
        config = reid_jax.recipe("market1501-bnneck")
        config.batch_size, config.loss.centre.weight = self.batch_size, 0.0  # The peers have no centre loss.
        config.data.update(train=(str(self._dataset),), test=("none",), height=self.size[0], width=self.size[1])
        override(config, changes or {})
        return config


def _has(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


def _range(values: Sequence[float]) -> str:
    digits = 2 if max(values) < 10 else 1 if max(values) < 100 else 0
    return f"{min(values):,.{digits}f} to {max(values):,.{digits}f}"
