import functools
import gc
import http.server
import os
import threading

import jax
import pytest
from helpers import tiny_config

import reid_jax
from reid_jax.runtime import hardware, process

# Tests spend their time compiling programs that then run only briefly, and two workers share the cores.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
jax.config.update("jax_num_cpu_devices", 4)

QUICK = {f"test_{name}" for name in ("layers", "config", "scoring", "images", "layouts", "audit", "builders")}
# Only with `--all`, which keeps CI within 20 minutes. Each trains for long, or repeats a shorter test's path.
SLOW = {
    "test_the_demos_unpaired_generator_beats_a_copy",
    "test_capsules_learn_among_hundreds_of_classes_under_the_default_decay",
    "test_the_real_study_runs_what_the_datasets_at_hand_allow",
    "test_from_an_idea_to_a_method",
    "test_the_memory_resumes_bit_for_bit_after_a_kill",
    "test_a_call_carries_on_where_the_last_stopped",
    "test_dropout_and_the_adversary_do_not_depend_on_the_devices",
    *(
        f"test_every_family_moves_all_its_parameters_and_overfits[{name}]"
        for name in ("googlenet", "inception_v3", "mobilenet_v2", "scnet50_v1d", "osnet_ain_x0_25", "resnext50_32x4d")
    ),
}


def use_data_dir(patch, folder):
    patch.setenv("TFDS_DATA_DIR", str(folder))
    patch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(folder))  # TFDS reads the variable only once.


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests never touch the user's datasets or caches. Parallel workers share theirs, as real runs do."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        use_data_dir(patch, shared / "tfds")
        patch.setenv("REID_CACHE_DIR", str(shared / "cache"))
        yield


@pytest.fixture(autouse=True)
def room_for_programs():
    process.release_programs_if_many()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REID_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/reid_jax"


@pytest.fixture
def own_data_dir(tmp_path, monkeypatch):
    use_data_dir(monkeypatch, tmp_path / "tfds")
    return tmp_path / "tfds"


@pytest.fixture
def native_bfloat16():
    if not (hardware.on_cpu() and hardware.has_fast_bfloat16()):
        pytest.skip("this is not a CPU that multiplies bfloat16")


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run. Copy it before changing it."""
    workdir = tmp_path_factory.mktemp("tiny_run")
    reid_jax.train(tiny_config(), workdir, devices=1)
    return workdir


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="run `scripts/setup.sh oracles` for the PyTorch comparisons")


@pytest.fixture(scope="session")
def peers(torch):
    return pytest.importorskip("peers")


@pytest.fixture(scope="session")
def timm(peers):
    return peers.timm


@pytest.fixture
def served(tmp_path_factory):
    """The address of a server on this machine, and the folder that it serves."""
    folder = tmp_path_factory.mktemp("served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", folder
        server.shutdown()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the fast tests that train nothing")
    parser.addoption("--all", action="store_true", help="the slow tests too")


def pytest_collection_modifyitems(config, items):
    for item in items if not config.getoption("--all") else ():
        if item.name in SLOW:
            item.add_marker(pytest.mark.skip(reason="it is slow: run `scripts/test.sh --all`"))
    if config.getoption("--quick"):
        slow_fixtures = {"tiny_run", "torch"}
        items[:] = [i for i in items if i.path.stem in QUICK and not slow_fixtures.intersection(i.fixturenames)]


@pytest.fixture(scope="session", autouse=True)
def rare_collections():
    """Tracing makes objects by the million and little garbage, and each collection goes through all of JAX's."""
    gc.freeze()
    gc.set_threshold(200_000)
