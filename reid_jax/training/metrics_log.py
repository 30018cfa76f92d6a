"""A run's metrics: every step as a line of JSON, and TensorBoard events."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from reid_jax import files

FILE_NAME = "metrics.jsonl"
STEPS_BETWEEN_EVENTS = 10


def read_metrics(folder: Path) -> list[dict[str, float]]:
    path = folder / FILE_NAME
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n")]  # A kill may have cut the last line short.


class MetricsLog:
    """Opening it at a step forgets whatever a killed run logged after that step."""

    def __init__(self, folder: Path, step: int) -> None:
        kept = [row for row in read_metrics(folder) if row["step"] <= step]
        with files.replacing(folder / FILE_NAME) as file:
            file.write("".join(json.dumps(row) + "\n" for row in kept).encode())
        self._lines = (folder / FILE_NAME).open("a", buffering=1)
        (folder / "tensorboard").mkdir(exist_ok=True)
        # SummaryWriter's background thread would die on a full disk, and leave training waiting for it.
        self._events = EventsWriter(str(folder / "tensorboard" / "events"), f".from-{step}")
        self._events.write_event(
            Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
        )

    def write(self, step: int, values: Mapping[str, float], *, routine: bool = False) -> None:
        """`routine` values come every step, and TensorBoard gets only some of them."""
        self._lines.write(json.dumps({"step": step, **values}) + "\n")
        if not routine or step % STEPS_BETWEEN_EVENTS == 1:
            for name, value in values.items():
                self._events.write_event(Event(wall_time=time.time(), step=step, summary=scalar(name, value)))
            self._events.flush()

    def close(self) -> None:
        self._lines.close()
        self._events.close()
