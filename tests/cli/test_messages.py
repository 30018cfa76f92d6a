"""Signals, locks, leftovers, and what reaches a terminal."""

import errno
import fcntl
import http.server
import io
import os
import signal
import subprocess
import sys
import threading
import xml.etree.ElementTree
import zipfile

import numpy as np
import pytest
from helpers import reid, reid_json, start_reid, tiny_arguments, tiny_config, write_image, write_people

import reid_jax
from reid_jax import ReidError
from reid_jax.reports import plots, tables
from reid_jax.storage import checkpoints, weight_files
from reid_jax.utils import downloads, files, locks
from tfds_builders import sources


def test_a_signal_during_the_last_checkpoint_stops_the_command(tmp_path, monkeypatch):
    def write_when_signalled(*arguments):
        write(*arguments)
        os.kill(os.getpid(), signal.SIGTERM)

    write = checkpoints.write
    monkeypatch.setattr(checkpoints, "write", write_when_signalled)
    with pytest.raises(SystemExit, match="143"):
        reid_jax.train(tiny_config(epochs=1), tmp_path, devices=1)
    assert checkpoints.saved_steps(tmp_path / "checkpoints") == [20]


def test_train_and_val_alone_are_scored_on_val_with_lines_of_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("reid_jax.utils.console.SECONDS_BETWEEN_LINES", 1e-3)
    write_people(tmp_path / "crops/train", "abcd", 16)
    write_people(tmp_path / "crops/val", "xyz")
    status, out, err = reid(*tiny_arguments(tmp_path / "run", epochs=1, data__train=tmp_path / "crops"), "--devices", 1)
    assert status == 0 and "val split" in out and "epoch 1/1 1/" in err and "\r" not in err
    assert "pass --split val" in reid("evaluate", tmp_path / "run", "--on", tmp_path / "crops")[2]


def test_a_run_resumes_when_more_of_its_labels_are_read(tmp_path):
    paths = sorted(write_people(tmp_path, "abcd").glob("*/*"))
    for epochs, column in ((1, "notes"), (2, "sequence")):
        rows = (f"{path},{path.parent.name},train,{path.stem}" for path in paths)
        (tmp_path / "list.csv").write_text("\n".join([f"path,identity,split,{column}", *rows]))
        reid_jax.train(tiny_config(epochs=epochs, data__train=tmp_path / "list.csv"), tmp_path / "run", devices=1)
    assert checkpoints.saved_steps(tmp_path / "run/checkpoints") == [1, 2]


def test_causes_are_named(tmp_path, monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 512)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("query_embeddings.npy", header.getvalue())
    assert "is damaged" in reid("score", tmp_path / "huge.npz")[2]

    (tmp_path / "long.csv").write_text(f"path,identity\na.png,{'x' * 200_000}\n")
    assert "line 2: a cell is longer" in reid("data", "stats", tmp_path / "long.csv")[2]

    (tmp_path / "loss.py").write_text("def pair(outputs, labels):\n    return outputs.pooled.mean(), {}\n")
    custom = {"loss__custom__function": f"{tmp_path}/loss.py:pair", "loss__custom__weight": 1}
    assert "must return one number" in reid(*tiny_arguments(tmp_path / "run", **custom))[2]

    monkeypatch.setenv("REID_CACHE_DIR", str(tmp_path / "long.csv"))
    assert "Set REID_CACHE_DIR" in reid("data", "stats", write_people(tmp_path / "crops", "ab"))[2]


def test_a_closed_pipe_ends_a_command_quietly(tmp_path):
    process = start_reid("data", "stats", write_people(tmp_path / "train", "ab").parent)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_labels_cannot_act_on_a_terminal_or_break_a_file(tiny_run, tmp_path):
    label, image = "a\x1b[2Jb", write_image(tmp_path / "a.png")
    outputs = [
        reid("index", "add", tmp_path / "index", image, "--identity", label, "--model", tiny_run, "--devices", 1)
    ]
    outputs += [reid("index", "list", tmp_path / "index"), reid("index", "remove", tmp_path / "index", label)]
    assert all("a\\x1b[2Jb" in out + err and "\x1b" not in out + err for _, out, err in outputs)
    assert reid_json("index", "list", tmp_path / "index")[0]["identity"] == label
    assert xml.etree.ElementTree.fromstring(plots.line_plot({label: ([1, 2], [1, 2])}, "x", "y")).tag.endswith("svg")
    failed = {"model": "[a|b]", "step": None, "dataset": "d", "error": label}
    assert r" {[}a\textbar{}b]" in tables.latex([failed]) and "\x1b" not in tables.latex([failed])


def test_what_a_kill_leaves_is_removed_and_what_is_being_written_is_not(tmp_path):
    program = f"""
import os, pathlib
from reid_jax.utils import files
with files.replacing(pathlib.Path("{tmp_path}/a")), files.replacing_folder(pathlib.Path("{tmp_path}/b")):
    os._exit(9)
"""
    subprocess.run([sys.executable, "-c", program])
    assert len(list(tmp_path.glob("*.partial"))) == 2
    with files.replacing(tmp_path / "c"):
        files.write_json(tmp_path / "d", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "d"]


def test_without_system_locks_a_dead_hosts_claim_runs_out(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    with locks.held(tmp_path / "lock", wait=False) as first, locks.held(tmp_path / "lock", wait=False) as second:
        claim = (tmp_path / "lock.lease").read_text()
    assert (first, second) == (True, False)
    (tmp_path / "lock.lease").write_text(claim.replace(os.uname().nodename, "another-node"))
    with locks.held(tmp_path / "lock", wait=False) as third:
        files.write_json(tmp_path / "file", 1)
    assert third


@pytest.mark.parametrize(("offset", "value", "message"), [(8, 1, "needs a password"), (10, 9, "not supported")])
def test_zips_that_python_cannot_unpack(tmp_path, offset, value, message):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("rgb/a.txt", "text")
    content = bytearray((tmp_path / "a.zip").read_bytes())
    content[content.index(b"PK\x01\x02") + offset] = value
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(ReidError, match=f"{message}.*Unpack it yourself"):
        sources.gather([tmp_path / "a.zip"], [["rgb"]], tmp_path)


def test_a_stalled_server_ends_a_download(tmp_path, monkeypatch, torch):
    class Stalling(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 1000\r\n\r\nPK")
            finished.wait(20)

    finished = threading.Event()
    for module in (sources, downloads):
        monkeypatch.setattr(module, "STALL_SECONDS", 0.2)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a"
        with pytest.raises(OSError, match="timed out"):
            sources.download(sources.Download("a.zip", address), tmp_path, tmp_path / "manual")
        with pytest.raises(ReidError, match="timed out"):
            weight_files.read_weights(address)
        finished.set()
        server.shutdown()
